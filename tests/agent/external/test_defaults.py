import pytest

from atomic import workflow
from atomic.agent.loop import RETURN_TO_TASK
from atomic.agent.repeats import WARNING
from atomic.values.tool_limits import ToolLimit
from tests.support import finish, resumed

READ = ["act", "read", {"file": "a"}, "a"]


@workflow(agent="mine")
async def work(ctx):
    return (await ctx.task("work", "Write the report.", permissions="allow")).text


async def test_an_external_agent_that_repeats_is_told_and_then_blocked(mine):
    mine.script([*[READ] * 3, ["wait"]], [*[READ] * 7, ["wait"]], [["say", "Done."]])
    async with mine.runtime() as runtime:
        run = await finish(runtime, work)
        assert (run.status, run.error.code) == ("blocked", "repeating")
        assert (await resumed(runtime, run)).result == "Done."
    assert WARNING in mine.prompts[1]
    assert "kept repeating" in mine.prompts[2]


async def test_an_external_agent_returns_to_its_task_after_a_message(mine):
    mine.script([["wait", "go"], ["say", "THE REPORT"]], [["say", "Noted."]], [["say", "LE RAPPORT"]])
    async with mine.runtime() as runtime:
        run_id = await runtime.start(work)
        await mine.waiting()
        await runtime.steer(run_id, "work", "Write it in French.")
        (mine.folder / "go").touch()
        assert (await runtime.wait(run_id)).result == "LE RAPPORT"
    assert RETURN_TO_TASK in mine.prompts[2]


@pytest.mark.parametrize("limit", [ToolLimit(only=["read", "workflow"]), ToolLimit(excluded=["bash", "write", "edit"])])
async def test_an_external_agent_is_refused_the_tools_that_its_launcher_lacks(mine, limit):
    run_command, edit = ["act", "execute", {"command": "touch a"}], ["act", "edit", {}, "a"]
    mine.script([run_command, edit, READ, ["say", "Done."]], row={"restriction": "refusal"})
    async with mine.runtime() as runtime:
        assert (await finish(runtime.limited_to(limit), work)).result == "Done."
    assert mine.choices == ["reject_once!", "reject_once!", "allow_once!"]


async def test_an_external_agent_that_cannot_be_held_to_its_launchers_tools_does_not_start(mine):
    mine.script([["say", "Done."]])
    async with mine.runtime() as runtime:
        run = await finish(runtime.limited_to(ToolLimit(excluded=["bash"])), work)
    assert (run.status, mine.prompts) == ("failed", [])
    assert "cannot be held" in run.error.message
