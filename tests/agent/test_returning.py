"""A reply to a message never becomes the result of a stage or a subagent."""

import contextlib

import attrs
import pytest
import trio

import atomic
from atomic import open_session, workflow
from atomic.agent.loop import BEGIN_TASK, RETURN_TO_TASK
from atomic.agent.protocol import BudgetSpent, Incoming, Prompt
from atomic.agent.tools.function import function_tool
from atomic.testing import Reply, ScriptedModel, call, structured
from tests.agent.harness import ListHost, assert_valid, opened
from tests.support import eventually

FRENCH = "Write it in French."


@attrs.frozen
class Report:
    text: str


def writer(first, hand_in=str):
    """A model that acknowledges a message, and gives its report only when it is asked for its task."""

    def reply(request):
        assert_valid(request)
        if len(model.requests) == 1 and first:
            return first
        if FRENCH in request.messages[-1].text:
            return "Noted."
        return hand_in("LE RAPPORT" if any(FRENCH in each.text for each in request.messages) else "THE REPORT")

    model = ScriptedModel(reply)
    return model


async def steer(runtime, run_id):
    await runtime.steer(run_id, "work", FRENCH)


async def follow_up(runtime, run_id):
    await runtime.steer(run_id, "work", FRENCH, follow_up=True)


async def broadcast(runtime, run_id):
    await runtime.send(f"workflow:{run_id}/**", FRENCH)


async def resume_with_message(runtime, run_id):
    await runtime.quit(run_id)
    await runtime.resume(run_id, message=FRENCH)


@pytest.mark.parametrize("schema", [None, Report])
@pytest.mark.parametrize("send", [steer, follow_up, broadcast, resume_with_message])
async def test_a_message_during_the_last_answer_leads_to_a_full_corrected_result(journal, send, schema):
    @workflow
    async def report(ctx):
        result = await ctx.task("work", "Write the report.", schema=schema)
        return result.value.text if schema else result.text

    hand_in = (lambda text: structured(Report(text))) if schema else str
    sent = trio.Event()
    model = writer(Reply(hand_in("THE REPORT"), hang=sent), hand_in)
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        run_id = await runtime.start(report)
        await eventually(lambda: model.requests)
        await send(runtime, run_id)
        sent.set()
        assert (await runtime.wait(run_id)).result == "LE RAPPORT"

    assert all(request.tool_choice == "auto" for request in model.requests), "It may still have work to do."


@pytest.mark.parametrize("stopped_after", [1, 2, 3])
async def test_several_messages_in_mid_work_lead_to_one_return_wherever_the_work_is_stopped(stopped_after):
    async def act() -> str:
        agent.deliver(Incoming("a", "task-1 exited with status 0", sender="tasks"))
        agent.deliver(Incoming("b", FRENCH))
        return "ok"

    host, model, prompt = ListHost(allowance=stopped_after), writer(call("act")), Prompt("p", "Write the report.")
    async with opened(model, host, custom_tools=[act]) as agent:
        with contextlib.suppress(BudgetSpent):
            await agent.prompt(prompt)
    host.allowance = 9
    async with opened(model, host, custom_tools=[act]) as agent:
        assert (await agent.prompt(prompt)).text == "LE RAPPORT"

    assert len(model.requests) == 3
    assert sum(RETURN_TO_TASK in message.text for message in model.requests[-1].messages) == 1


async def test_a_message_that_comes_before_the_first_request_costs_no_turn():
    model = writer(None)
    async with opened(model) as agent:
        agent.deliver(Incoming("m", FRENCH, sender="user"))
        assert (await agent.prompt(Prompt("p", "Write the report."))).text == "LE RAPPORT"

    [request] = model.requests
    assert BEGIN_TASK in request.messages[-1].text


async def test_the_reply_to_a_background_subagents_report_is_not_the_result():
    waiting = trio.Event()

    def parent(request):
        last = request.messages[-1].text
        if len(request.messages) == 1:
            return call("subagent", task="Count.", background=True)
        if last.startswith("Started"):
            waiting.set()
            return "Waiting."
        return "There are 7." if RETURN_TO_TASK in last else "Thanks."

    model = ScriptedModel({"work": parent, "work/general": [Reply("7", hang=waiting)]})
    async with opened(model) as agent:
        assert (await agent.prompt(Prompt("p", "How many?"))).text == "There are 7."


async def test_a_subagent_that_gets_a_message_reports_its_full_answer():
    inboxes = []

    def intercom() -> str:
        """Stands in for the mailbox's tool."""
        return ""

    @attrs.frozen
    class Mailbox:
        tool = function_tool(intercom)

    def open_mailbox(_name, deliver):
        inboxes.append(deliver)
        return contextlib.nullcontext(Mailbox)

    def child(request):
        if len(request.messages) == 1:
            inboxes[0](Incoming("m", FRENCH, sender="reviewer"))
            return "THE REPORT"
        return "LE RAPPORT" if RETURN_TO_TASK in request.messages[-1].text else "Noted."

    model = ScriptedModel({"work": [call("subagent", task="Write."), "Done."], "work/general": child})
    async with opened(model, host_tools=[Mailbox.tool], child_mailbox=open_mailbox) as agent:
        await agent.prompt(Prompt("p", "Go."))
    assert model.requests[-1].messages[-1].text == "LE RAPPORT"


async def test_a_chat_stops_at_its_reply_to_the_user():
    sent = trio.Event()
    model = writer(Reply("THE REPORT", hang=sent))
    async with open_session(model=model, journal=":memory:") as session:
        await session.submit("Write the report.")
        await eventually(lambda: model.requests)
        await session.steer(FRENCH)
        sent.set()
        await session.wait_until_idle()
        assert [row.text for row in session.transcript() if row.role == "assistant"] == ["THE REPORT", "Noted."]
