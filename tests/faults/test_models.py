"""Providers' habits, from the bytes on the wire to a stage's result."""

import time

import pytest

import atomic
from atomic import workflow
from atomic.testing import Failure, Reply, ScriptedModel, call, serve_model
from atomic.values.messages import ToolCall
from atomic.values.usage import Usage
from tests.models.support import APIS, ask, chunk, raw, sse
from tests.support import finish, replayed

CACHED = {
    "openai-completions": [
        chunk("stop", content="Hi"),
        {
            "choices": [],
            "usage": {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 800}},
        },
    ],
    "openai-responses": [
        {"type": "response.output_item.added", "output_index": 0, "item": {"type": "message", "content": []}},
        {"type": "response.output_text.delta", "output_index": 0, "delta": "Hi"},
        {
            "type": "response.output_item.done",
            "output_index": 0,
            "item": {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]},
        },
        {
            "type": "response.completed",
            "response": {
                "status": "completed",
                "usage": {"input_tokens": 1000, "output_tokens": 10, "input_tokens_details": {"cached_tokens": 800}},
            },
        },
    ],
    "anthropic-messages": [  # It alone leaves cached tokens out of its count of input.
        {"type": "message_start", "message": {"usage": {"input_tokens": 200, "cache_read_input_tokens": 800}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Hi"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 10}},
        {"type": "message_stop"},
    ],
}


@pytest.mark.parametrize("api", APIS)
async def test_a_thousand_prompt_tokens_with_eight_hundred_cached_are_priced_apart(api):
    models = [{"id": "small", "cost": {"input": 10, "output": 40, "cacheRead": 1}}]
    async with raw(sse(*CACHED[api]), api=api, models=models) as (model, _):
        assert (await ask(model)).usage == Usage(200, 10, 800, 0, (2000 + 400 + 800) / 1e6)


@pytest.mark.parametrize("api", APIS)
async def test_odd_text_and_a_call_with_no_arguments_leave_a_stage_usable_after_a_resume(api, journal):
    def listing() -> str:
        return "a\u2028b \udc80 é"

    @workflow
    async def talk(ctx):
        async with ctx.stage("talk", custom_tools=[listing]) as stage:
            first = await stage.prompt("List.")
            await ctx.ui.confirm("More?")
            return [first.text, (await stage.prompt("Again.")).text]

    async with serve_model([ToolCall("c", "listing", ""), "漢\u2028字", "Still here."]) as server:
        server.write_models_json(api)
        async with atomic.open_runtime(journal=journal) as runtime:
            assert (await replayed(runtime, await finish(runtime, talk))).result == ["漢\u2028字", "Still here."]
    assert [request.messages[2].text for request in server.requests[1:]] == ["a\u2028b ? é"] * 2


async def test_reasoning_content_goes_back_under_its_own_name_on_a_tool_turn():
    @workflow
    async def think(ctx):
        return (await ctx.task("think", "Go.", model="lab/small")).text

    calling = chunk("tool_calls", tool_calls=[{"index": 0, "id": "c", "function": {"name": "ls", "arguments": "{}"}}])
    async with raw(sse(chunk(reasoning_content="Look first."), calling), sse(chunk("stop", content="Done."))) as (
        _,
        bodies,
    ):
        assert (await atomic.run(think)).unwrap() == "Done."
    assert bodies[1]["messages"][2]["reasoning_content"] == "Look first."


@pytest.mark.parametrize("fallback", [["other/model"], []])
async def test_a_wait_of_a_day_goes_to_the_fallback_or_blocks_the_run_until_then(fallback):
    @workflow
    async def limited(ctx):
        return (await ctx.task("work", "Go.", model=name, fallback_models=fallback)).text

    before, other = time.time(), ScriptedModel(["From the fallback."], name="other/model")
    async with serve_model([Failure(429, retry_after=86_400)]) as server:
        name = server.write_models_json()
        run = await atomic.run(limited, models=[other])
    assert len(server.requests) == 1
    if fallback:
        assert run.result == "From the fallback."
    else:
        assert run.status == "blocked" and before <= run.until - 86_400 <= time.time()
        assert time.strftime("%Y-%m-%d %H:%M", time.localtime(run.until)) in run.error.message


async def test_half_a_sentence_is_in_neither_a_stages_result_nor_its_next_request():
    @workflow
    async def cut(ctx):
        return (await ctx.task("work", "Go.")).text

    async with serve_model([call("ls"), Reply("The answer i", die=True), "It is 4."]) as server:
        server.write_models_json()
        assert (await atomic.run(cut, settings={"retry": {"baseDelayMs": 0}})).unwrap() == "It is 4."
    assert server.bodies[2] == server.bodies[1]
