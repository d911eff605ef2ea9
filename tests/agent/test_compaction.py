import pytest
from hypothesis import given
from hypothesis import strategies as st

from atomic.agent import compaction, excerpt
from atomic.agent.conversation import Conversation, transcript
from atomic.agent.entries import InputEntry
from atomic.agent.protocol import Prompt
from atomic.models.protocol import Request
from atomic.testing import Failure, Reply, ScriptedModel, call, serve_model
from atomic.values.errors import StageFailed
from atomic.values.messages import AssistantMessage, Text, ToolCall, ToolResult
from atomic.values.usage import Usage
from tests.agent.harness import ListHost, ask, assert_valid, opened
from tests.models.support import write_models

TOO_LONG = Failure(400, "prompt is too long")
TASK = "Read every page.\nThen report."


async def page(n: int, lines: int = 100) -> str:
    return "\n".join(f"page {n}, line {line}: some ordinary output" for line in range(lines))


def size(request):
    return sum(map(excerpt.message_tokens, request.messages))


async def test_a_tool_loop_that_outgrows_the_window_compacts_and_goes_on():
    host = ListHost()
    model = ScriptedModel([*(call("page", n=n) for n in range(40)), "Read.", "Again."], context_window=10_000)
    assert (await ask(model, host, TASK, custom_tools=[page])).text == "Read."

    for n, request in enumerate(model.requests[1:]):
        assert_valid(request)
        assert size(request) < 7500
        assert TASK in request.messages[0].text
        assert request.messages[-1].text == await page(n)
    assert 2 < sum(event.tag == "compaction_end" for event in host.events) < 15
    assert sum(row.role == "tool_result" for row in transcript(host.history)) == 40
    assert Conversation(host.history).branch.messages[:-1] == list(model.requests[-1].messages)


async def test_an_overflow_is_followed_by_a_smaller_request():
    def script(request):
        if len(model.requests) == 1:
            return call("page", n=1, lines=5000)
        return TOO_LONG if size(request) > 15_000 else "Read."

    model = ScriptedModel(script)
    assert (await ask(model, custom_tools=[page])).text == "Read."
    assert "line 0:" in model.requests[-1].messages[0].text
    assert "line 4999:" in model.requests[-1].messages[0].text


async def test_a_prompt_that_cannot_fit_fails_and_is_not_cut():
    with pytest.raises(StageFailed, match="Shorten the prompt"):
        await ask([TOO_LONG], text=await page(1))


async def test_compaction_can_be_turned_off():
    with pytest.raises(StageFailed) as failure:
        settings = {"compaction": {"enabled": False}}
        await ask([call("page", n=1), TOO_LONG], custom_tools=[page], services={"settings": settings})
    assert failure.value.code == "context_overflow"


async def test_compacting_on_request_keeps_the_lines_asked_for():
    model = ScriptedModel([*(call("page", n=n) for n in range(4)), "Read.", "Yes."])
    async with opened(model, custom_tools=[page]) as agent:
        assert await agent.compact() is None
        await agent.prompt(Prompt("a", TASK))
        ended = await agent.compact("57:", share=0.1)
        await agent.prompt(Prompt("b", "Remember?"))

    assert ended.tokens_after < ended.tokens_before / 5
    assert "page 0, line 57: some ordinary output" in model.requests[-1].messages[0].text


blocks = st.lists(st.text("abc ", max_size=60), min_size=1, max_size=12).map("\n".join)


@given(blocks, st.lists(st.tuples(blocks, st.floats(0.05, 1.5)), max_size=8))
def test_compaction_only_drops_whole_lines(task, turns):
    conversation = Conversation()
    history = [conversation.add(InputEntry(task, "p"))]
    written = {*task.split("\n"), "tool {}", excerpt.GAP.text}
    for n, (output, share) in enumerate(turns):
        history.append(conversation.add(AssistantMessage((ToolCall(str(n), "tool", "{}"),))))
        history.append(conversation.add(ToolResult(str(n), "tool", (Text(output),))))
        written |= {*output.split("\n")}
        if entry := compaction.plan(conversation.branch, conversation.branch.estimate * share):
            history.append(conversation.add(entry))

    branch = conversation.branch
    assert {line.text for line in branch.excerpt} <= written
    assert task in branch.messages[0].text
    assert_valid(Request("", branch.messages))
    assert Conversation(history).branch.messages == branch.messages


@pytest.mark.parametrize(("settings", "compacts"), [({}, True), ({"beforeDearerPrice": False}, False)])
async def test_a_conversation_is_compacted_before_its_model_gets_dearer(settings, compacts):
    near_the_step = Reply(call("page", n=1), usage=Usage(input=270_000))
    host = ListHost()
    async with serve_model([call("page", n=0), near_the_step, "Read."]) as server:
        write_models(openai={"baseUrl": f"{server.url}/v1", "apiKey": "dummy"})
        services = {"settings": {"compaction": settings}}
        await ask((), host, model="openai/gpt-6.2-sol", custom_tools=[page], services=services)
    assert any(event.tag == "compaction_end" for event in host.events) == compacts
