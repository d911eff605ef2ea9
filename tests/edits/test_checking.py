"""What is said before an edit is deployed, a run resumed, or a batch run again."""

import os
import pty
import runpy
from pathlib import Path

import pytest

import atomic
from atomic import WorkflowRunNotResumableError
from tests.edits.support import SHIP, edit, waiting, write
from tests.support import finish

BY_INPUT = """
@workflow
async def flow(ctx, build: bool = True):
    ctx.log("Begun")
    if build:
        await ctx.tool("build", str.upper, "old")
    await ctx.ui.confirm("Ship?", name="ship")
    await ctx.tool("ship", lambda: Path("shipped").touch())
"""


async def test_check_tells_which_runs_would_stay_behind_and_where_and_changes_nothing(runtime):
    built = await waiting(runtime, write(BY_INPUT))
    answered = await waiting(runtime, inputs={"build": False})
    await runtime.answer(answered.run_id, True)
    hosted = await finish(runtime, "flow.py")
    await runtime.cancel((await waiting(runtime)).run_id)
    other = await waiting(runtime, write(SHIP.replace("def flow", "def other"), "other.py"))
    before = await runtime.list_runs()
    edit('"old"', '"new"')
    edit("Begun", "Started")

    expected = [(built.run_id, False, "build"), (answered.run_id, True, None), (hosted.run_id, False, "build")]
    for target in ("flow", "flow.py", "flow.py:flow"):
        assert [(each.run_id, each.replays, each.step) for each in await runtime.check(target)] == expected
    assert (await runtime.check())[-1].run_id == other.run_id
    assert [each.version for each in await runtime.list_runs()] == [each.version for each in before]
    assert not Path("shipped").exists()
    for misspelt in ("flwo", "flwo.py"):
        with pytest.raises(atomic.WorkflowNotFound):
            await runtime.check(misspelt)


async def test_check_warns_that_answering_a_reworded_question_would_keep_the_old_code(runtime):
    await waiting(runtime, write(SHIP))
    edit("Ship?", "Deploy?")
    [check] = await runtime.check()
    assert (check.replays, "open question 'ship'" in check.reason) == (True, True)


async def test_check_does_not_run_a_program_to_get_at_its_workflow(journal):
    write(SHIP + 'Path("ran").touch()')
    async with atomic.open_runtime(journal=journal) as runtime:
        await waiting(runtime, runpy.run_path("flow.py", run_name="__main__")["flow"])
    Path("ran").unlink()
    async with atomic.open_runtime(journal=journal) as runtime:
        assert "only its own program" in (await runtime.check())[0].reason
    assert not Path("ran").exists()


def test_the_commands_exit_with_1_and_a_terminal_sees_the_difference_and_is_asked(cli):
    run_id = cli.json("run", write(SHIP), status=3)["runId"]
    edit('"old"', '"new"')
    [check] = cli.json("check", status=1)
    assert (check["runId"], check["replays"], check["step"]) == (run_id, False, "build")

    master, terminal = pty.openpty()
    process = cli.start("resume", run_id, stdin=terminal, stderr=terminal, start_new_session=True)
    os.close(terminal)
    shown = b""
    while b"[y/N]" not in shown:
        shown += os.read(master, 4096)
    os.write(master, b"n\n")
    assert process.wait() == 3
    os.close(master)
    assert b'-    built = await ctx.tool("build", str.upper, "old")' in shown
    assert b"--accept build" in shown


DOUBLE = "@workflow\nasync def flow(ctx, n: int):\n    return n * 2\n"


async def test_a_batch_does_not_pass_off_earlier_rows_as_the_edited_workflows(journal):
    async def results(*numbers, **options):
        rows = [{"n": number} for number in numbers]
        result = await atomic.run_batch("flow.py", rows, name="rows", journal=journal, **options)
        return [run.result for run in result.runs], result.on_earlier_code

    write(DOUBLE)
    await results(1)
    Path("flow.py").write_bytes(Path("flow.py").read_bytes().replace(b"\n", b"  # A remark\r\n"))
    assert await results(1, 2) == ([2, 4], 0)
    edit("n * 2", "n * 100")
    with pytest.raises(WorkflowRunNotResumableError, match=r"(?s)2 of this batch's 3 rows.*--fresh.*--keep-results"):
        await results(1, 2, 3)
    assert await results(1, 2, 3, keep_results=True) == ([2, 4, 300], 2)
    assert await results(1, 2, 3, fresh=True) == ([100, 200, 300], 0)


async def test_a_batch_moves_its_unfinished_rows_and_stops_for_those_that_would_stay_behind(journal):
    write(SHIP.replace("flow(ctx)", "flow(ctx, n: int)"))
    [first] = (await atomic.run_batch("flow.py", [{"n": 1}], journal=journal)).runs
    edit("v1", "v2")
    [moved] = (await atomic.run_batch("flow.py", [{"n": 1}], journal=journal)).runs
    assert (moved.run_id, moved.code_hash != first.code_hash) == (first.run_id, True)
    edit('"old"', '"new"')
    with pytest.raises(WorkflowRunNotResumableError, match="--keep-results"):
        await atomic.run_batch("flow.py", [{"n": 1}], journal=journal)
