import gc
from pathlib import Path

import pytest
import trio

import atomic
from atomic import workflow
from atomic.agent.conversation import Conversation
from atomic.agent.native import NativeAgent
from atomic.testing import Reply, ScriptedModel
from tests.support import eventually, finish


@workflow
async def review(ctx):
    await ctx.tool("prepare", lambda: None)
    await ctx.task("review", "Review it.", tools=["read"], cwd="sub", system="Be strict.", model="scripted/strict")
    await ctx.ui.confirm("Go on?")
    return " ".join(row.text for row in ctx.transcript("review"))


@pytest.fixture(autouse=True)
def folder():
    """A tool node that made it would have its files recorded in the background, while the test counts events."""
    Path("sub").mkdir()


@pytest.fixture
def strict():
    return ScriptedModel(lambda request: f"{len(request.messages)} so far", name="scripted/strict")


def opened(journal, strict):
    return atomic.open_runtime(journal=journal, models=[ScriptedModel([]), strict])


async def test_follow_ups_are_kept_and_never_change_the_run_that_another_runtime_has(journal, strict):
    async with opened(journal, strict) as owner, opened(journal, strict) as other:
        run = await finish(owner, review)
        recorded = owner.host.store.count(run.run_id)

        assert await other.chat(run.run_id, "review", "Why?") == "3 so far"
        async with other.open_post_mortem(run.run_id[:8], "review") as session:
            assert [row.text for row in session.transcript()] == ["Review it.", "1 so far", "Why?", "3 so far"]
            assert (session.tools, session.cwd.name, session.usage.input) == (["read"], "sub", 100)
            assert await session.library.list() == []

        assert "Be strict." in strict.requests[1].system
        assert owner.host.store.count(run.run_id) == recorded
        await owner.answer(run.run_id, True)
        ended = await owner.wait(run.run_id)
        assert "1 so far" in ended.result
        assert "Why?" not in ended.result
        assert ended.usage == run.usage


async def test_questions_take_turns_and_join_an_open_chat(journal, strict):
    async with opened(journal, strict) as runtime:
        run = await finish(runtime, review)
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(runtime.chat, run.run_id, "review", "Why?")
        async with runtime.open_post_mortem(run.run_id, "review") as session:
            assert await runtime.chat(run.run_id, "review", "And?") == session.transcript()[-1].text == "9 so far"


async def test_only_a_finished_stage_of_an_agent_can_be_asked(journal):
    busy = ScriptedModel([Reply(hang=True)], name="scripted/strict")
    async with opened(journal, busy) as runtime:
        run_id = await runtime.start(review)
        await eventually(lambda: busy.requests)
        with pytest.raises(atomic.WorkflowRunControlError, match="is running"):
            await runtime.chat(run_id, "review", "Why?")
        with pytest.raises(atomic.InvalidInput, match="is a tool"):
            await runtime.chat(run_id, "prepare", "Why?")


async def test_deleting_a_run_deletes_its_follow_ups(journal, strict):
    async with opened(journal, strict) as runtime:
        run = await finish(runtime, review)
        await runtime.chat(run.run_id, "review", "Why?")
        await runtime.cancel(run.run_id)
        await runtime.delete(run.run_id)
        assert runtime.host.store.list_runs(None, None, 10) == []


async def test_a_finished_stage_leaves_memory_while_its_run_goes_on(journal, strict, own_heap):
    def alive():
        gc.collect()
        return sum(type(each) in (NativeAgent, Conversation) for each in gc.get_objects())

    before = alive()
    async with opened(journal, strict) as runtime:
        run = await finish(runtime, review)
        assert run.status == "waiting"
        await eventually(lambda: alive() <= before)
        await runtime.chat(run.run_id, "review", "Why?")
        await eventually(lambda: alive() <= before)


async def test_a_tool_that_the_stage_had_replaced_is_not_given_back(journal, strict):
    def bash(command: str) -> str:
        """Only pretends."""
        return ""

    def mine() -> str:
        """The workflow's own."""
        return ""

    @workflow
    async def careful(ctx):
        await ctx.task("look", "Go.", tools=["ls", "bash", "mine"], custom_tools=[bash, mine], model=strict.name)

    async with opened(journal, strict) as runtime:
        run = await finish(runtime, careful)
        async with runtime.open_post_mortem(run.run_id, "look") as session:
            assert session.tools == ["ls"]
