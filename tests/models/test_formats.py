"""What holds in all three wire formats."""

import contextlib
import gc
import json

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from atomic.models.formats.registry import wire_for
from atomic.models.prices import Cost
from atomic.models.protocol import ContextOverflow, Delta, Request, Retrying
from atomic.models.providers import ModelSpec, Provider
from atomic.testing import Failure, Reply, ScriptedModel, call, serve_model, streams
from atomic.testing.requests import read_request
from atomic.values.messages import AssistantMessage, Image, Message, Text, Thinking, ToolCall, ToolResult, UserMessage
from atomic.values.records import dump, from_json, load, to_json
from atomic.values.usage import Usage
from tests.models.support import APIS, READ, ask, catalog, served

pytestmark = [pytest.mark.parametrize("api", APIS), pytest.mark.filterwarnings("error")]

HELLO = UserMessage.of("Hello")
PICTURE = Image("aGk=", "image/png")
STREAMS = dict(zip(APIS, (streams.completions, streams.messages, streams.responses), strict=True))


def wire(api, **spec):
    return wire_for(Provider("lab", "http://127.0.0.1/v1", api), ModelSpec("small", **spec), None)


def results(answer, text="done"):
    return [ToolResult(made.id, made.name, (Text(text),)) for made in answer.tool_calls]


async def test_thinking_text_and_calls_stream_and_arrive_whole(api):
    reply = Reply(["Looking.", call("read", path="a"), call("read", path="b")], thinking="Hmm.", chunk=3)
    shown = []
    async with served([reply], api) as (model, server):
        answer = await ask(model, tools=[READ], shown=shown)
    assert (answer.model, answer.stop, answer.text) == ("scripted/model", "tool_use", "Looking.")
    assert answer.content[0].text == "Hmm."
    assert [made.arguments for made in answer.tool_calls] == ['{"path":"a"}', '{"path":"b"}']
    assert shown[:3] == [Delta("thinking", "Hmm"), Delta("thinking", "."), Delta("text", "Loo")]
    assert (server.requests[0].system, server.requests[0].tools) == ("Be brief.", [READ])


async def test_cached_tokens_are_counted_and_priced_apart(api):
    script = ScriptedModel([Reply("Hi", usage=Usage(200, 10, 800))], price=Cost(10, 40, cache_read=1))
    async with served(script, api) as (model, _):
        assert (await ask(model)).usage == Usage(200, 10, 800, 0, (2000 + 400 + 800) / 1e6)


async def test_a_model_gets_its_own_reasoning_back_on_tool_turns(api):
    async with served([Reply(call("read"), thinking="Secret plan."), "Done"], api) as (model, server):
        first = await ask(model)
        await ask(model, HELLO, first, *results(first))
    assert server.requests[1].messages[1].content[0] == Thinking("Secret plan.")
    assert api == "openai-completions" or streams.SIGNATURE in json.dumps(server.bodies[1])


@pytest.mark.parametrize("second_api", APIS)
async def test_a_fallback_gets_no_reasoning_of_another_provider(api, second_api):
    odd = ToolCall("functions.read:0|" + "x" * 70, "read", "{}")
    script = ScriptedModel([Reply(odd, thinking="Secret plan."), Failure(402)], name="one/model")
    async with serve_model(script) as one, serve_model(["Done"]) as two, contextlib.aclosing(catalog()) as models:
        model = models.resolve(one.write_models_json(api), [two.write_models_json(second_api)])
        first = await ask(model)
        assert (await ask(model, HELLO, first, *results(first))).model == "scripted/model"
    _, made, result = two.requests[0].messages
    assert made.content == (ToolCall(result.call_id, "read", "{}"),)
    assert result.call_id.isidentifier() and len(result.call_id) <= 40
    assert streams.SIGNATURE not in json.dumps(two.bodies)


async def test_reasoning_that_the_provider_no_longer_accepts_is_left_out(api):
    stale = Failure(400, "Invalid `signature` in `thinking` block")
    async with served([Reply(call("read"), thinking="Plan."), stale, "Done", "Again"], api) as (model, server):
        first = await ask(model)
        for expected in ("Done", "Again"):
            assert (await ask(model, HELLO, first, *results(first))).text == expected
    assert "Plan." not in json.dumps(server.bodies[2:])


async def test_half_an_answer_is_not_the_answer(api):
    shown = []
    async with served([Reply("The half", die=True), "The whole"], api) as (model, _):
        assert (await ask(model, shown=shown)).text == "The whole"
    assert [type(event) for event in shown] == [Delta, Retrying, Delta]


async def test_a_call_cut_short_says_so_and_leaves_the_conversation_valid(api):
    async with served([Reply(ToolCall("c", "read", '{"path": "a'), stop="length"), "Sorry"], api) as (model, server):
        cut = await ask(model)
        await ask(model, HELLO, cut, *results(cut))
    assert (cut.stop, cut.tool_calls[0].arguments) == ("length", '{"path": "a')
    assert server.requests[1].messages[1].tool_calls[0].arguments == "{}"


async def test_a_call_without_arguments_is_a_call(api):
    async with served([ToolCall("c", "ls", "")], api) as (model, _):
        (made,) = (await ask(model)).content
    assert (made.id, made.name, made.arguments) == ("c", "ls", "")


async def test_an_id_that_the_server_repeats_is_made_unique(api):
    same = ToolCall("call_0", "read", "{}")
    async with served([same, same], api) as (model, _):
        first = await ask(model)
        second = await ask(model, HELLO, first, *results(first))
    assert first.tool_calls[0].id == "call_0" != second.tool_calls[0].id


async def test_line_separators_and_lone_surrogates_leave_the_session_usable(api):
    async with served([["a\u2028b\x85c", call("read")], "Done"], api) as (model, server):
        first = await ask(model)
        assert (await ask(model, HELLO, first, *results(first, "x\udc80é"))).text == "Done"
    assert first.text == "a\u2028b\x85c"
    assert server.requests[1].messages[-1].text == "x?é"


async def test_an_overflow_is_raised_at_once(api):
    async with served([Failure(400, "prompt is too long: 9 tokens > 8 maximum")], api) as (model, _):
        with pytest.raises(ContextOverflow):
            await ask(model)


async def test_a_model_that_cannot_be_forced_is_asked_instead(api):
    refusal = Failure(400, 'tool_choice: type "tool" and "any" are not supported for this model.')
    async with served([refusal, "One", "Two", "Three"], api) as (model, server):
        for choice in ("read", "read", "read"):
            await ask(model, tools=[READ], tool_choice=choice)
    assert [request.tool_choice for request in server.requests] == ["read", "auto", "auto", "auto"]


async def test_cancelling_in_mid_stream_leaves_the_model_usable(api):
    async with served([Reply("Half", hang=True), "Whole"], api) as (model, _):
        with trio.CancelScope() as scope:
            await model.complete(Request("", [HELLO]), lambda _: scope.cancel())
        assert scope.cancelled_caught
        assert (await ask(model)).text == "Whole"


async def test_the_stage_name_is_not_sent(api):
    async with served(["Hi"], api) as (model, server):
        await ask(model, label="private-stage")
    assert "private-stage" not in json.dumps([server.bodies, server.headers])


def test_images_follow_every_result_of_their_turn(api):
    made = AssistantMessage((ToolCall("a", "read", "{}"), ToolCall("b", "read", "{}")))
    history = [UserMessage((Text("See"), PICTURE)), made, ToolResult("a", "read", (PICTURE,)), results(made)[1]]
    sent = read_request(load(wire(api).body(Request("", history)))).messages
    assert [type(message) for message in sent[2:4]] == [ToolResult, ToolResult]
    assert sum(message.content.count(PICTURE) for message in sent) == 2
    assert PICTURE.data.encode() not in wire(api, input=("text",)).body(Request("", history))


async def test_a_request_starts_with_the_bytes_of_the_one_before_even_after_a_resume(api):
    async with served([Reply(["Look.", call("read", z=1, a=2)], thinking="Plan.")], api) as (model, _):
        first = await ask(model)
    history = [HELLO, first, *results(first)]
    resumed = from_json(load(dump(to_json(history, compact=True))), list[Message])
    provider = Provider("scripted", "http://127.0.0.1/v1", api)
    before, after = (
        wire_for(provider, ModelSpec("model"), "high").body(Request("Be brief.", messages, [READ]))
        for messages in (history, [*resumed, AssistantMessage((Text("Done"),), first.model), HELLO])
    )
    assert after.startswith(before.removesuffix(b"]}"))


def test_a_message_is_encoded_once_and_forgotten_with_its_conversation(api, monkeypatch):
    model, encoded = wire(api), []
    encode = model.encode
    monkeypatch.setattr(model, "encode", lambda message: encoded.append(message.text) or encode(message))
    history = []
    for text in "abc":
        history.append(UserMessage.of(text))
        model.body(Request("", history))
    assert encoded == list("abc")
    history.clear()
    gc.collect(0)
    assert not model._encoded


@given(text=st.text(min_size=1), thinking=st.text(), path=st.text(), size=st.integers(1, 9))
def test_any_answer_survives_any_chunking(api, text, thinking, path, size):
    reply = Reply([text, call("read", path=path)], thinking=thinking, chunk=size)
    stream, reader = STREAMS[api](reply, "m"), wire(api).reader(lambda _: None)
    for event in stream.content + stream.ending:
        reader.read(event if isinstance(event, str) else json.dumps(event))
    *said, made = reader.content()
    assert [part.text for part in said] == [thinking, text][not thinking :]
    assert json.loads(made.arguments) == {"path": path}
