"""Streams and requests as particular servers have them."""

import contextlib
import json

import pytest
import trio

from atomic.models.protocol import ModelFailed, Retrying
from atomic.models.providers import Provider
from atomic.testing import Failure, Reply, call, serve_model
from atomic.values.errors import Blocked
from atomic.values.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from atomic.values.usage import Usage
from tests.models.support import READ, ask, catalog, chunk, raw, served, sse, write_models

HELLO = UserMessage.of("Hello")
FINE = sse(chunk("stop", content="Fine"), "[DONE]")


def piece(arguments, name=None, **fields):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def follow(answer):
    return [HELLO, answer, *(ToolResult(made.id, made.name, (Text("ok"),)) for made in answer.tool_calls)]


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("{", "a", id="1", index=0), piece("}", index=0), piece("[", "b", id="2", index=0), piece("]", index=0)],
        [piece("{", "a", id="1", index=0), piece("[", "b", id="2", index=1), piece("}", index=0), piece("]", index=1)],
        [piece("{", "a", id="1", index=0), piece("[", "b", id="2", index=0), piece("}", id="1"), piece("]", id="2")],
        [piece("{", "a", id="1", index=0), piece("}", "a", id="1", index=0), piece("[]", "b", id="2", index=1)],
        [piece("{", "a", id="1", index=0), piece("}", id="new", index=0), piece("[]", "b", id="2", index=1)],
        [piece("{}", "a", id=""), piece("[]", "b", id="")],
        [piece("{}", "a", id="same", index=0), piece("[]", "b", id="same", index=1)],
    ],
    ids=["same index", "interleaved", "by id", "repeated name", "changing id", "no id or index", "same id"],
)
async def test_two_streamed_calls_are_two_calls(pieces):
    async with raw(sse(*pieces, chunk("stop"))) as (model, _):
        answer = await ask(model)
    assert [(made.name, made.arguments) for made in answer.tool_calls] == [("a", "{}"), ("b", "[]")]
    assert len({made.id for made in answer.tool_calls} - {""}) == 2
    assert answer.stop == "tool_use"


async def test_a_character_split_between_packets_or_events_arrives_whole():
    async def dribble(stream):
        first = json.dumps(chunk(content="漢\u2028字"), ensure_ascii=False)
        for byte in sse(first, chunk(content="\ud83d"), chunk("stop", content="\ude00 \ud83d")):
            await stream.send_all(bytes([byte]))

    async with raw(dribble) as (model, _):
        assert (await ask(model)).text == "漢\u2028字😀 \ufffd"


@pytest.mark.parametrize("beat", [b": keep-alive\n\n", b'event: ping\ndata: {"type": "ping"}\n\n'])
async def test_only_keep_alives_time_out_and_are_tried_again(beat, mock_clock):
    async def idle(stream):
        await stream.send_all(sse())
        for _ in range(4):
            await stream.send_all(beat)
            await trio.testing.wait_all_tasks_blocked()
            mock_clock.jump(100)

    shown = []
    async with raw(idle, FINE) as (model, _):
        assert (await ask(model, shown=shown)).text == "Fine"
    assert "Nothing came for 300 s" in shown[0].reason


@pytest.mark.parametrize(
    "broken",
    [
        sse(chunk(content="Half"), "[DONE]"),
        sse(chunk(content="Half"), {"error": {"message": "Overloaded", "code": 502}}),
        sse(chunk("error", content="Half")),
        sse("not json"),
        sse("[1]"),
        b"HTTP/1.1 502 Bad Gateway\r\n\r\n<html>",
        b"",
    ],
)
async def test_a_broken_stream_is_tried_again(broken):
    shown = []
    async with raw(broken, FINE) as (model, _):
        assert (await ask(model, shown=shown)).text == "Fine"
    assert sum(isinstance(event, Retrying) for event in shown) == 1


@pytest.mark.parametrize("status", ["200 OK", "404 Not Found", "307 Moved\r\nlocation: /elsewhere"])
async def test_a_wrong_url_is_named_and_not_followed(status):
    async with raw(f"HTTP/1.1 {status}\r\n\r\n<html>".encode()) as (model, bodies):
        with pytest.raises(
            ModelFailed, match=r"/v1/chat/completions (gave no stream|redirects to /elsewhere).*baseUrl"
        ):
            await ask(model)
    assert len(bodies) == 1


async def test_an_error_under_status_200_is_tried_again():
    async with raw(b'HTTP/1.1 200 OK\r\n\r\n{"error": {"code": 502, "message": "Down"}}', FINE) as (model, _):
        assert (await ask(model)).text == "Fine"


async def test_a_rate_limit_that_asks_for_no_retry_gets_none():
    async with raw(b"HTTP/1.1 429 No\r\nx-should-retry: false\r\n\r\n{}", FINE) as (model, bodies):
        with pytest.raises(Blocked, match="rate limited"):
            await ask(model)
    assert len(bodies) == 1


async def test_a_server_that_counts_nothing_still_spends_a_budget():
    async with raw(FINE) as (model, _):
        assert (await ask(model, UserMessage.of("word " * 800))).usage.input > 900


async def test_geminis_signature_goes_back_and_its_thinking_is_paid_for():
    signed = {"google": {"thought_signature": "abc"}}
    usage = {"usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}}
    stream = sse(piece("{}", "read", id="1", extra_content=signed), chunk("stop") | usage)
    async with raw(stream, FINE, vendor="google") as (model, bodies):
        answer = await ask(model)
        await ask(model, *follow(AssistantMessage((ToolCall("0", "read", "{}"),), "other/model")), *follow(answer))
    foreign, own = (message["tool_calls"][0] for message in bodies[1]["messages"] if "tool_calls" in message)
    assert (own["extra_content"], answer.usage.output) == (signed, 105)
    assert foreign["extra_content"]["google"]["thought_signature"] == "skip_thought_signature_validator"


async def test_openrouters_reasoning_goes_back_whole_and_its_cost_is_taken():
    def detail(**fields):
        return chunk(reasoning_details=[{"type": "reasoning.text", "index": 0, **fields}])

    usage = {"usage": {"prompt_tokens": 10, "completion_tokens": 5, "cost": 0.25}}
    stream = sse(detail(text="a"), detail(text="b"), detail(signature="s"), piece("{}", "read"), chunk("stop") | usage)
    async with raw(stream, FINE, vendor="openrouter") as (model, bodies):
        answer = await ask(model)
        await ask(model, *follow(answer))
    assert (model.priced, answer.usage.cost) == (True, 0.25)
    (sent,) = bodies[1]["messages"][2]["reasoning_details"]
    assert (sent["text"], sent["signature"]) == ("ab", "s")


async def test_a_responses_phase_goes_back():
    said = {"type": "message", "phase": "commentary", "content": [{"type": "output_text", "text": "Hi"}]}
    stream = sse({"type": "response.completed", "response": {"output": [said]}})
    async with raw(stream, stream, api="openai-responses") as (model, bodies):
        await ask(model, HELLO, await ask(model), HELLO)
    assert bodies[1]["input"][1]["phase"] == "commentary"


async def test_anthropic_gets_cache_breakpoints_unless_it_refuses_them():
    async with served([Failure(400, "cache_control: not permitted"), "Hi"], "anthropic-messages") as (model, server):
        await ask(model)
    assert "cache_control" in server.bodies[0] and "cache_control" in server.bodies[0]["system"][-1]
    assert "cache_control" not in json.dumps(server.bodies[1])


async def test_a_claude_that_must_think_gets_the_least_effort_in_place_of_none():
    refusal = Failure(400, '"thinking.type.disabled" is not supported for this model.')
    async with serve_model([refusal, "Hi"]) as server, contextlib.aclosing(catalog()) as models:
        write_models(lab={"baseUrl": server.url, "api": "anthropic-messages"})
        assert (await ask(models.resolve("lab/claude-opus-5-5:off"))).text == "Hi"
    assert [body["thinking"]["type"] for body in server.bodies] == ["disabled", "adaptive"]
    assert server.bodies[1]["output_config"] == {"effort": "low"}


async def test_a_hosts_headers_are_asked_for_at_each_attempt_and_never_go_to_a_projects_server():
    async def more(model, label):
        return {"X-Team": f"{model} {label} {len(server.headers)}"}

    async with serve_model([Failure(500), "Hi", "Hi"]) as server, contextlib.aclosing(catalog()) as models:
        models.more_headers = more
        models.register(Provider("theirs", server.url, from_project=True))
        write_models(lab={"baseUrl": server.url, "headers": {"x-team": "none"}})
        for name in ("lab/small", "theirs/small"):
            await ask(models.resolve(name), label="plan")
    assert [each.get("x-team") for each in server.headers] == ["lab/small plan 0", "lab/small plan 1", None]


async def test_anthropic_gets_alternating_turns_and_no_empty_block():
    calls = AssistantMessage((Text("\n"), ToolCall("a", "read", ""), ToolCall("b", "read", "[]")))
    async with served(["Hi"], "anthropic-messages") as (model, server):
        await ask(model, HELLO, AssistantMessage(()), *follow(calls), HELLO)
    turns = [[block["type"] for block in turn["content"]] for turn in server.bodies[0]["messages"]]
    assert turns == [["text", "text"], ["tool_use", "tool_use"], ["tool_result", "tool_result", "text"]]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("anthropic/claude-opus-5-6:xhigh", {"output_config": {"effort": "xhigh"}}),
        ("anthropic/claude-opus-5-6:off", {"output_config": {"effort": "low"}}),
        (
            "anthropic/claude-opus-4-5:low",
            {"thinking": {"type": "enabled", "budget_tokens": 2048}, "tool_choice": None},
        ),
        ("openai/gpt-6.2-sol:high", {"reasoning": {"effort": "high", "summary": "auto"}, "store": False}),
        ("openai/gpt-4.1", {"reasoning": None}),
        ("gemini/gemini-3.8-flash:xhigh", {"reasoning_effort": "high"}),
        ("openrouter/anthropic/claude-opus-5.6:low", {"reasoning": {"effort": "low"}}),
    ],
)
async def test_a_built_in_provider_gets_its_key_and_effort_and_has_published_prices(name, expected):
    provider = name.partition("/")[0]
    async with serve_model([Reply(call("read"), usage=Usage(1000)), Reply("Hi", usage=Usage(200, 0, 800))]) as server:
        write_models(**{provider: {"baseUrl": f"{server.url}/v1"}})
        models = catalog(api_keys={provider: "dummy"})
        fresh, cached = [await ask(models.resolve(name), tools=[READ], tool_choice="read") for _ in range(2)]
        await models.aclose()
    assert {key: server.bodies[0].get(key) for key in expected} == expected
    header, value = ("x-api-key", "dummy") if provider == "anthropic" else ("authorization", "Bearer dummy")
    assert server.headers[0][header] == value
    assert 0.2 * fresh.usage.cost < cached.usage.cost < 0.5 * fresh.usage.cost
