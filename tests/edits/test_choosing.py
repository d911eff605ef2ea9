"""Which code a run goes on with after an edit."""

import importlib.util
import sys
from pathlib import Path

import pytest

import atomic
from atomic import WorkflowRunNotResumableError, workflow
from atomic.testing import ScriptedModel
from tests.control.test_reporting import collect
from tests.edits.support import SHIP, approved, edit, waiting, write
from tests.support import eventually, finish, resumed

GATE = '    await ctx.ui.confirm("Ship?", name="ship")\n'
BUILD = '    built = await ctx.tool("build", str.upper, "old")\n'


async def test_a_run_goes_on_with_todays_code_when_its_history_replays_there(runtime):
    run = await waiting(runtime, write(SHIP))
    edit("v1", "v2")
    ended = await approved(runtime, run)
    assert (ended.result, ended.on_stored_code, ended.warnings) == ("OLD v2", False, ())
    assert ended.code_hash != run.code_hash


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"old"', '"new"', 'was recorded with ["old"], and now asks for ["new"]'),
        ('"Ship?"', '"Deploy?"', "step 'ship' was recorded with"),
        (BUILD, '    built = "none"\n', "no longer asks for step 'build'"),
        (GATE, '    await ctx.tool("lint", int)\n' + GATE, "has gate 'ship' next, and the workflow now asks for tool"),
        (GATE, "    misspelt\n" + GATE, "fails before it comes to step 'ship': NameError"),
        ("flow(ctx)", "flow(ctx, target: str)", "no longer takes the run's inputs"),
        ("async def flow", "async def renamed", "cannot be loaded"),
        ("return", "return return", "SyntaxError"),
    ],
)
async def test_otherwise_it_goes_on_with_the_code_that_it_last_ran_on_and_says_why(runtime, old, new, words):
    run = await waiting(runtime, write(SHIP))
    edit("v1", "v2")
    edit(old, new)
    ended = await approved(runtime, run)
    assert (ended.result, ended.on_stored_code, ended.code_hash) == ("OLD v1", True, run.code_hash)
    assert words in ended.warnings[0]
    assert [node.attempts for node in ended.nodes] == [1, 1]


async def test_a_reworded_prompt_does_not_fail_a_waiting_run_or_pay_for_its_stage_again(journal):
    model = ScriptedModel(["Drafted."])
    write(SHIP.replace('await ctx.tool("build", str.upper, "old")', '(await ctx.task("draft", "Old words")).text'))
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        run = await waiting(runtime)
        edit("Old words", "New words")
        assert (await approved(runtime, run)).result == "Drafted. v1"
    assert len(model.requests) == 1


@pytest.mark.parametrize("call", ["part()", "ctx.parallel([part])", "ctx.workflow(child)"])
async def test_a_mistake_before_an_open_question_does_not_fail_the_run(runtime, call):
    source = f"""
    @workflow
    async def child(ctx):
        await ask(ctx)

    async def ask(ctx):
        await ctx.tool("a", int)
        pass
        await ctx.ui.confirm("Ship?")

    @workflow
    async def flow(ctx):
        part = functools.partial(ask, ctx)
        await {call}
    """
    run = await waiting(runtime, write(source) + ":flow")
    edit("pass", "misspelt")
    assert (await resumed(runtime, run)).status == "waiting"
    await runtime.answer(run.run_id, True)
    assert (await runtime.wait(run.run_id)).status == "completed"


async def test_a_new_check_after_the_last_result_is_not_bypassed_by_going_back(runtime):
    run = await waiting(runtime, write(SHIP))
    edit("    return", '    raise ValueError("Shipping is frozen.")\n    return')
    ended = await approved(runtime, run)
    assert (ended.status, ended.on_stored_code) == ("failed", False)


async def test_the_stored_code_is_what_it_last_ran_on_and_a_run_comes_back_when_an_edit_is_undone(runtime):
    run = await waiting(runtime, write(SHIP))
    edit("v1", "v2")
    await resumed(runtime, run)
    await runtime.unload(run.run_id)
    edit('"old"', '"new"')
    assert (await resumed(runtime, run)).on_stored_code
    await runtime.unload(run.run_id)
    edit('"new"', '"old"')
    back = await resumed(runtime, run)
    assert (back.on_stored_code, back.warnings) == (False, ())
    await runtime.unload(run.run_id)
    Path("flow.py").unlink()
    assert (await approved(runtime, run)).result == "OLD v2"


async def test_latest_refuses_and_changes_nothing_and_accept_moves_the_run_for_good(runtime):
    run = await waiting(runtime, write(SHIP))
    edit('"old"', '"new"')
    edit("v1", "v2")
    before = await runtime.get_run(run.run_id)
    for options in ({"latest": True}, {"accept": ["ship"]}):
        with pytest.raises(WorkflowRunNotResumableError, match="--accept build") as refusal:
            await runtime.resume(run.run_id, **options)
        assert refusal.value.code == "insufficient_state"
    with pytest.raises(atomic.WorkflowStageNotFoundError, match="build"):
        await runtime.resume(run.run_id, accept=["biuld"])
    assert (await runtime.get_run(run.run_id)).version == before.version

    assert not (await resumed(runtime, run, accept=["build"])).on_stored_code
    await runtime.unload(run.run_id)
    assert (await approved(runtime, run)).result == "OLD v2"


async def test_accepting_one_edit_of_a_step_does_not_accept_the_next(runtime):
    run = await waiting(runtime, write(SHIP))
    edit('"old"', '"new"')
    await resumed(runtime, run, accept=["build"])
    await runtime.unload(run.run_id)
    edit('"new"', '"newer"')
    assert (await approved(runtime, run)).on_stored_code


async def test_a_step_that_is_gone_can_be_accepted(runtime):
    run = await waiting(runtime, write(SHIP))
    edit(BUILD, '    built = await ctx.tool("make", str, "made")\n')
    await resumed(runtime, run, accept=["build"])
    await runtime.unload(run.run_id)
    assert (await approved(runtime, run)).result == "made v1"


async def test_latest_moves_a_run_that_waits_in_another_process(runtime, journal):
    run = await finish(runtime, write(SHIP))
    async with atomic.open_runtime(journal=journal) as other:
        edit('"old"', '"new"')
        with pytest.raises(WorkflowRunNotResumableError):
            await other.resume(run.run_id, latest=True)
        assert runtime.hosted_runs() == [run.run_id]
        edit('"new"', '"old"')
        edit("v1", "v2")
        await resumed(other, run, latest=True)
        await other.answer(run.run_id, True)
        assert (await other.wait(run.run_id)).result == "OLD v2"


async def test_stored_keeps_the_old_code_although_todays_replays(runtime):
    run = await waiting(runtime, write(SHIP))
    edit("v1", "v2")
    assert (await approved(runtime, run, stored=True)).result == "OLD v1"


async def test_a_chat_is_told_that_its_run_stayed_on_stored_code_and_how_to_move_it(runtime, nursery):
    chat = runtime.acting_as("agent", session="chat")
    run = await waiting(chat, write(SHIP))
    edit('"old"', '"new"')
    notices = await collect(nursery, chat.notices())
    await chat.resume(run.run_id)
    [notice] = await eventually(lambda: [each for each in notices if each.kind == "edited"])
    assert f"atomic resume {run.run_id[:8]} --accept build" in notice.text


async def test_a_workflow_that_cannot_be_loaded_again_blocks_and_keeps_its_answer(runtime):
    word = "old"

    @workflow
    async def local(ctx):
        built = await ctx.tool("build", str.upper, word)
        await ctx.ui.confirm("Ship?")
        return built

    run = await waiting(runtime, local)
    word = "new"
    blocked = await approved(runtime, run)
    assert (blocked.status, blocked.error.code) == ("blocked", "insufficient_state")
    assert "source is unchanged" in blocked.error.message
    assert (await resumed(runtime, run, accept=["build"])).result == "OLD"


def imported_by_program(name, path="flow.py"):
    spec = importlib.util.spec_from_file_location(name, Path(path).absolute())
    module = importlib.util.module_from_spec(spec)
    exec(compile(Path(path).read_bytes(), spec.origin, "exec"), vars(module))
    return module


@pytest.mark.parametrize(
    ("name", "ending", "status"),
    [("flows", "", "completed"), ("__main__", "if __name__ == 'other': 1", "completed"), ("__main__", "", "blocked")],
)
async def test_a_programs_own_file_is_loaded_again_unless_that_would_run_the_program(journal, name, ending, status):
    write(
        SHIP.replace('str.upper, "old"', "lambda: word").replace("    built", '    word = "old"\n    built', 1) + ending
    )
    async with atomic.open_runtime(journal=journal) as runtime:
        run = await waiting(runtime, imported_by_program(name).flow)
    edit('"old"', '"new"')
    async with atomic.open_runtime(journal=journal, workflows=[imported_by_program(name).flow]) as runtime:
        assert (await approved(runtime, run)).status == status


async def test_a_program_stores_the_code_that_it_imported_and_not_a_later_edit(journal):
    flow = imported_by_program("flows", write(SHIP)).flow
    edit('"old"', '"new"')
    async with atomic.open_runtime(journal=journal) as runtime:
        run = await waiting(runtime, flow)
    async with atomic.open_runtime(journal=journal) as runtime:
        assert (await approved(runtime, run)).result == "OLD v1"


async def test_a_run_whose_library_has_changed_blocks_and_goes_on_once_that_is_restored(runtime):
    Path("words.py").write_text('WORD = "old"\n')
    run = await waiting(runtime, write("import words\n" + SHIP.replace('"old"', "words.WORD")))
    edit("old", "new", "words.py")
    for _ in range(2):
        blocked = await resumed(runtime, run)
        assert (blocked.status, len(blocked.awaiting_input)) == ("blocked", 1)
        assert "a library that has changed" in blocked.error.message
        Path("flow.py").write_text(Path("flow.py").read_text() + "# Edited\n")
    edit("new", "old", "words.py")
    assert (await approved(runtime, run)).result == "OLD v1"


VERSIONED = """
from lib import kinds
from lib.words import WORD

@workflow
async def flow(ctx):
    built = await ctx.tool("build", kinds.Built, WORD)
    await ctx.sleep(0)
    await ctx.ui.confirm("Ship?")
    from lib.late import ENDING
    return [built.word, isinstance(built, kinds.Built), ENDING, Path(__file__).name]
"""


async def test_one_worker_hosts_several_versions_at_once_and_runs_whose_files_are_gone(journal, home):
    folder = home / ".atomic/agent/workflows"
    write(VERSIONED, folder / "flow.py")
    write("@dataclasses.dataclass\nclass Built:\n    word: 'str'", folder / "lib/kinds.py")
    runs = {}
    for word in ("one", "two", "three"):
        write(f"WORD = {word!r}", folder / "lib/words.py")
        write(f"ENDING = {word.upper()!r}", folder / "lib/late.py")
        async with atomic.open_runtime(journal=journal) as runtime:
            runs[word] = (await waiting(runtime, "flow")).run_id
    async with atomic.open_runtime(journal=journal) as runtime:
        for run_id in runs.values():
            await runtime.resume(run_id)
        assert [(await runtime.wait(each)).on_stored_code for each in runs.values()] == [True, True, False]
        queued = await runtime.start("flow", queue=True)
        for file in folder.rglob("*.py"):
            file.unlink()
        async with runtime.working():
            await eventually(lambda: len(runtime.hosted_runs()) == 4)
            await runtime.wait(queued)
            for word, run_id in [*runs.items(), ("three", queued)]:
                await runtime.answer(run_id, True)
                assert (await runtime.wait(run_id)).result == [word, True, word.upper(), "flow.py"]


async def test_a_worker_takes_an_answered_run_to_its_end_on_stored_code(runtime):
    run = await waiting(runtime, write(SHIP))
    edit('"old"', '"new"')
    async with runtime.working():
        await runtime.answer(run.run_id, True)
        assert (await runtime.wait(run.run_id)).result == "OLD v1"


async def test_a_nested_workflow_in_a_file_of_its_own_is_stored_with_its_parent(runtime):
    write(SHIP.replace("def flow", "def child"), "child.py")
    write("from child import child\n@workflow\nasync def flow(ctx):\n    return await ctx.workflow(child)")
    run = await waiting(runtime)
    edit('"old"', '"new"', "child.py")
    edit("v1", "v2", "child.py")
    assert (await approved(runtime, run)).result == "OLD v1"


async def test_a_traceback_in_stored_code_shows_the_stored_lines(runtime):
    run = await waiting(runtime, write(SHIP.replace('built + " v1"', "1 / 0  # The stored line")))
    write("\n" * 3 + SHIP.replace('"old"', '"new"'))
    assert "# The stored line" in (await approved(runtime, run)).traceback


@pytest.mark.parametrize("nested", [False, True])
async def test_a_built_in_goes_on_with_its_stored_prompts_after_an_upgrade(journal, monkeypatch, nested):
    from atomic.builtin import goal
    from atomic.edits import source

    read = source.read_source

    def as_before_the_upgrade(*args):
        found = read(*args)
        code, contents = found.code, {}
        files = []
        for file in code.files:
            text = found.contents[file.content].replace(b"{objective}", b"(earlier wording) {objective}")
            files.append(type(file)(file.module, file.path, source.content_id(text)))
            contents[files[-1].content] = text
        return source.Source(type(code)(tuple(files)), contents)

    inputs = {"objective": "Win", "criteria": ["Won"], "reviewers": 1}
    write(
        f"from atomic.builtin.goal import goal\n@workflow\nasync def flow(ctx):\n    await ctx.workflow(goal, {inputs})"
    )
    model = ScriptedModel({"work-1": ["Worked."], "review-1": [atomic.testing.Failure(400)]})
    with monkeypatch.context() as before:
        before.setattr("atomic.edits.versions.read_source", as_before_the_upgrade)
        for name in ("WORK", "REVIEW"):
            before.setattr(goal, name, getattr(goal, name).replace("{objective}", "(earlier wording) {objective}"))
        async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
            run = await (finish(runtime, "flow.py:flow") if nested else finish(runtime, "goal", inputs))
    assert run.status == "failed"

    model = ScriptedModel({"review-1": [atomic.testing.structured({"criterion_1": {"evidence": "Yes", "met": True}})]})
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        ended = await resumed(runtime, run)
    assert (ended.status, ended.on_stored_code) == ("completed", True)
    assert [request.label for request in model.requests] == ["review-1"]
    assert "earlier wording" not in sys.modules["atomic.builtin.goal"].WORK


async def test_a_source_is_stored_once_and_goes_with_its_last_run(runtime):
    first, second = await waiting(runtime, write(SHIP)), await waiting(runtime)
    store = runtime.host.store
    used = store.contents_used_by(first.run_id)
    assert used == store.contents_used_by(second.run_id)
    await runtime.delete(first.run_id)
    assert len(store.packed_contents(used)) == 1
    await runtime.delete(second.run_id)
    assert store.packed_contents(used) == []
