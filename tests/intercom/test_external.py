"""An external agent on Intercom."""

from atomic import workflow
from tests.agent.external.conftest import mine  # noqa: F401
from tests.support import eventually, mailbox


async def test_an_external_agent_hears_a_message_and_asks_its_supervisor(mine):  # noqa: F811
    @workflow(agent="mine")
    async def work(ctx):
        await ctx.ui.confirm("Go on?")
        await ctx.task("work", "Go.")
        return [row.text for row in ctx.transcript("work") if row.role == "tool_result"]

    mine.script([["tool", "intercom", {"action": "ask", "to": "supervisor", "message": "Which?"}], ["say", "Done."]])
    async with mine.runtime() as runtime, mailbox(runtime, "ann", print) as ann:
        run_id = (await runtime.wait(await runtime.acting_as("user:ann", session="ann").start(work))).run_id
        await ann.send(f"workflow:{run_id}/**", "Use v2.")
        await runtime.answer(run_id, True)
        await eventually(ann.pending)
        await ann.reply(None, "That one.")
        assert (await runtime.wait(run_id)).unwrap() == ["[Reply from ann]\nThat one."]
    assert [prompt.count("Use v2.") for prompt in mine.prompts] == [1]
