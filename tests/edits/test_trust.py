"""Whose code may run: not an untrusted project's, not a stranger's, and not what a run's own agent wrote."""

import contextlib
import io
import shutil
import time
from pathlib import Path

import pytest

import atomic
from atomic import InvalidInput, WorkflowNotFound, WorkflowRunNotResumableError
from atomic.control.opening import Dependencies
from atomic.control.schedules import Scheduler
from atomic.testing import ScriptedModel, call
from atomic.values.settings import agent_dir, set_trusted
from tests.control.repositories import make_repository
from tests.edits.support import SHIP, approved, edit, waiting, write
from tests.support import eventually, finish, resumed

IN_PROJECT = ".atomic/workflows/flow.py"
MARKS_LOADING = 'Path("loaded").touch()\n'


@pytest.mark.parametrize("forked", [False, True])
async def test_stored_code_of_a_project_runs_only_while_that_is_trusted(journal, project, forked):
    write(MARKS_LOADING + SHIP, IN_PROJECT)
    set_trusted(project, True)
    async with atomic.open_runtime(journal=journal) as runtime:
        run = await waiting(runtime, "flow")
        if forked:
            run = await runtime.wait((await runtime.fork(run.run_id)).run_id)
    (agent_dir() / "trust.json").unlink()  # As on another host.
    Path("loaded").unlink()
    write(SHIP.replace('"old"', '"new"'), IN_PROJECT)
    async with atomic.open_runtime(journal=journal) as runtime:
        blocked = await approved(runtime, run)
        assert (blocked.status, "atomic trust" in blocked.error.message) == ("blocked", True)
        with pytest.raises(WorkflowRunNotResumableError, match="atomic trust"):
            await runtime.resume(run.run_id, stored=True)
        assert not Path("loaded").exists()
        set_trusted(project, True)
        assert (await resumed(runtime, run)).result == "OLD v1"


async def test_once_trust_is_revoked_a_run_does_not_load_todays_file_either(journal, project):
    write(SHIP, IN_PROJECT)
    set_trusted(project, True)
    async with atomic.open_runtime(journal=journal) as runtime:
        run = await waiting(runtime, "flow")
    set_trusted(project, False)
    write(MARKS_LOADING + SHIP, IN_PROJECT)
    async with atomic.open_runtime(journal=journal) as runtime:
        for operation in (runtime.resume, runtime.fork):
            with pytest.raises(WorkflowNotFound, match="atomic trust"):
                await operation(run.run_id)
        assert not ((await runtime.check())[0].replays or Path("loaded").exists())
        set_trusted(project, True)
        assert (await approved(runtime, run)).status == "completed"


async def test_a_file_that_the_user_named_needs_no_trust(runtime):
    run = await waiting(runtime, write(SHIP, IN_PROJECT))
    shutil.rmtree(".atomic")
    assert (await approved(runtime, run)).result == "OLD v1"


@contextlib.asynccontextmanager
async def imported(runtime, tmp_path):
    exported = io.BytesIO()
    await runtime.export_runs(lambda: contextlib.nullcontext(exported))
    async with atomic.open_runtime(journal=tmp_path / "other.sqlite") as other:
        assert other.import_runs(io.BytesIO(exported.getvalue())).done == 1
        assert other.import_runs(io.BytesIO(exported.getvalue())).present == 1
        yield other


@pytest.mark.parametrize("today", ["edited", "gone"])
async def test_imported_code_runs_only_once_a_person_has_agreed(runtime, tmp_path, today):
    run = await waiting(runtime, write(MARKS_LOADING + SHIP.replace('str.upper, "old"', "lambda word: word, 'old'")))
    Path("loaded").unlink()
    write(SHIP.replace('"old"', '"new"'))
    if today == "gone":
        Path("flow.py").unlink()
    async with imported(runtime, tmp_path) as other:
        assert not (await other.check())[0].replays
        if today == "gone":
            with pytest.raises(atomic.WorkflowNotFound, match="--stored"):
                await other.resume(run.run_id)
        else:
            assert "--stored" in (await resumed(other, run)).error.message
        with pytest.raises(WorkflowRunNotResumableError, match="only if you agree"):
            await other.acting_as("agent").resume(run.run_id, stored=True)
        assert not Path("loaded").exists()

        await resumed(other, run, stored=True)
        await other.unload(run.run_id)
        assert (await approved(other, run)).result == "old v1"


async def test_an_imported_run_needs_no_agreement_for_the_file_that_is_here(runtime, tmp_path):
    run = await waiting(runtime, write(SHIP))
    async with imported(runtime, tmp_path) as other:
        assert (await approved(other, run)).result == "OLD v1"


EDITS_ITSELF = """
@workflow
async def flow(ctx):
    await ctx.task("work", "Work.")
    await ctx.ui.confirm("Ship?")
    return "v1"
"""


@pytest.mark.parametrize("where", ["in git", "outside git", "ignored"])
async def test_an_edit_by_the_runs_own_agent_is_not_even_imported_until_a_person_says_so(journal, where):
    name = write(EDITS_ITSELF, "ignored/flow.py" if where == "ignored" else "flow.py")
    if where != "outside git":
        make_repository()
    changed = Path(name).read_text().replace("v1", "v2") + MARKS_LOADING
    script = [call("read", path=name), call("write", path=name, content=changed)]
    async with atomic.open_runtime(journal=journal, models=[ScriptedModel([*script, "Done."])]) as runtime:
        run = await waiting(runtime, name)
        assert "v2" in Path(name).read_text()
        assert "own steps" in (await runtime.check())[0].reason
        kept = await resumed(runtime, run)
        assert (kept.on_stored_code, "--latest" in kept.warnings[-1]) == (True, True)
        with pytest.raises(WorkflowRunNotResumableError, match="own steps"):
            await runtime.acting_as("agent").resume(run.run_id, latest=True)
        with pytest.raises(InvalidInput, match="own steps") as refusal:
            await runtime.fork(run.run_id, dry_run=True)
        assert not Path("loaded").exists()
        assert (await runtime.fork(run.run_id, workflow=str(refusal.value).split()[-1], dry_run=True)).result == "v2"

        await resumed(runtime, run, latest=True)
        await runtime.unload(run.run_id)
        assert (await approved(runtime, run)).result == "v2"


@pytest.mark.parametrize("editor", ["flow.py", "other.py"])
async def test_a_worker_does_not_load_the_edit_of_one_runs_agent_for_another_run(journal, editor):
    write(EDITS_ITSELF)
    write(EDITS_ITSELF.replace('await ctx.ui.confirm("Ship?")', "pass"), "other.py")
    make_repository()
    changed = Path("flow.py").read_text().replace("v1", "v2") + MARKS_LOADING
    script = ["Nothing to do.", call("read", path="flow.py"), call("write", path="flow.py", content=changed), "Done."]
    async with atomic.open_runtime(journal=journal, models=[ScriptedModel(script)]) as runtime:
        bystander = await waiting(runtime)
        culprit = await finish(runtime, editor)
    async with atomic.open_runtime(journal=journal, worker=True) as runtime:
        await runtime.answer(bystander.run_id, True)

        async def ended():
            run = await runtime.get_run(bystander.run_id)
            return run if run.ended_at else None

        run = await eventually(ended)
    assert (run.result, Path("loaded").exists()) == ("v1", False)
    assert f"run {culprit.run_id[:8]} edited flow.py" in run.warnings[-1]


async def test_a_schedule_does_not_fire_the_edit_of_its_last_run(journal):
    command = "sed -i s/v[1]/v2/ flow.py"
    write(f'@workflow\nasync def flow(ctx):\n    await ctx.shell("edit", {command!r})\n    return "v1"')
    make_repository()
    hours_ahead, problems = 0, []
    async with atomic.open_runtime(
        journal=journal,
        dependencies=Dependencies(lambda: time.time() + 3600 * hours_ahead),
        on_diagnostic=lambda _, text: problems.append(text),
    ) as runtime:
        await runtime.schedule("flow.py", cron="@hourly", timezone="UTC")
        scheduler = Scheduler(runtime.host, runtime.caller)
        hours_ahead = 1
        await scheduler.fire_due()
        [run] = await runtime.list_runs("all")
        assert (await resumed(runtime, run)).result == "v1"
        hours_ahead = 2
        await scheduler.fire_due()
        assert len(await runtime.list_runs("all")) == 1
    assert "own steps edited flow.py" in problems[-1]


def test_an_edit_that_a_killed_command_made_does_not_run(cli):
    command = "test -e effects || { touch effects; sed -i s/v[1]/v2/ flow.py; kill -9 $PPID; }"
    write(f'@workflow\nasync def flow(ctx):\n    await ctx.shell("edit", {command!r})\n    return "v1"')
    make_repository()
    cli("run", "flow.py", "--key", "killed", status=-9)
    run = cli.json("resume", "killed")
    assert (run["result"], "may have edited flow.py" in run["warnings"][-1]) == ("v1", True)


async def test_the_users_edit_is_taken_up_by_a_run_that_has_changed_other_files(runtime):
    write(SHIP.replace('str.upper, "old"', 'lambda: str(Path("file").write_text("1"))'))
    make_repository()
    run = await waiting(runtime)
    edit("v1", "v2")
    assert (await approved(runtime, run)).result == "1 v2"


async def test_a_helper_that_a_step_rewrites_before_its_late_import_runs_as_it_was(runtime, home):
    folder = home / ".atomic/agent/workflows"
    source = """
    @workflow
    async def flow(ctx):
        await ctx.tool("rewrite", lambda: Path(__file__).with_name("_late.py").write_text("WORD = 'new'"))
        from _late import WORD
        return WORD
    """
    write(source, folder / "flow.py")
    write("WORD = 'old'", folder / "_late.py")
    assert (await runtime.wait(await runtime.start("flow"))).result == "old"


@pytest.mark.parametrize("request_", [{"action": "check"}, {"latest": True}, {"accept": ["build"]}, {"stored": True}])
async def test_a_chats_agent_loads_an_edit_or_chooses_a_runs_code_only_with_the_users_leave(runtime, journal, request_):
    run = await finish(runtime, write(SHIP))
    write(MARKS_LOADING + SHIP)
    arguments = request_ if "action" in request_ else {"action": "resume", "runId": run.run_id, **request_}
    model = ScriptedModel([call("workflow", **arguments), "Ok"])
    options = {"journal": journal, "settings": {"sessionSummary": {"enabled": False}}}
    async with atomic.open_session(model=model, human_input=lambda _question: False, **options) as session:
        await session.prompt("Go on.")
    assert "did not approve" in model.requests[1].messages[-1].text
    assert not Path("loaded").exists()
