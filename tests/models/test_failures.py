"""Refusals, outages and wrong counts, and what is made of them."""

import json

import pytest
import trio

import atomic
from atomic import workflow
from atomic.models import outages
from atomic.models.failures import http_failure
from atomic.models.protocol import ContextOverflow, ModelFailed
from atomic.testing import Failure, Reply, ScriptedModel
from atomic.values.errors import Blocked, StageFailed
from atomic.values.messages import UserMessage
from atomic.values.usage import Usage
from tests.agent import harness
from tests.models.support import READ, ask, catalog, chunk, raw, sse

FINE = sse(chunk("stop", content="Fine"), "[DONE]")
ONCE = {"retry": {"maxRetries": 0}}
OVERLOADED = Failure(529, "Overloaded")


def wrapped(error):
    return {"message": "Provider returned error", "metadata": {"raw": json.dumps({"error": error})}}


def gemini_quota(period):
    violation = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier"}
    return {
        "message": "You exceeded your current quota",
        "details": [{"violations": [violation]}, {"retryDelay": "9s"}],
    }


@pytest.mark.parametrize("wrap", [lambda error: error, wrapped], ids=["direct", "through OpenRouter"])
@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (400, {"message": "Your request exceeded model token limit: 262144 (requested: 300000)"}, "overflow"),
        (400, {"message": "Range of input length should be [1, 129024]"}, "overflow"),
        (400, {"code": "1261", "message": "Prompt too long"}, "overflow"),
        (400, {"message": "Prompt exceeds max length"}, "overflow"),
        (400, {"message": "prompt token count of 140000 exceeds the limit of 128000"}, "overflow"),
        (400, {"message": "Input length 9 exceeds the maximum allowed input length of 8 tokens."}, "overflow"),
        (429, {"code": "credit_balance_exhausted", "message": "No credits"}, "quota_exceeded"),
        (429, {"code": "1308", "message": "Wait five hours"}, "quota_exceeded"),
        (429, gemini_quota("Day"), "quota_exceeded"),
        (429, gemini_quota("Minute"), "rate_limited"),
    ],
)
def test_a_vendors_error_is_understood_and_quoted(status, error, kind, wrap):
    failure = http_failure(status, {"error": wrap(error)}, {})
    assert ("overflow" if isinstance(failure, ContextOverflow) else failure.kind) == kind
    assert error["message"] in str(failure)


async def test_a_refusal_inside_openrouters_error_is_recovered_from():
    error = wrapped({"message": "tool_choice is not supported"}) | {"code": 400}
    async with raw(sse({"error": error}), FINE) as (model, bodies):
        await ask(model, tools=[READ], tool_choice="read")
    assert ["tool_choice" in body for body in bodies] == [True, False]


@pytest.mark.parametrize(("own_key", "fee", "cost"), [(True, 0.05, 1.05), (True, 0, 1.0), (False, 1.0, 1.0)])
async def test_openrouters_cost_includes_what_the_vendor_bills_to_the_users_own_key(own_key, fee, cost):
    usage = {"prompt_tokens": 9, "cost": fee, "is_byok": own_key, "cost_details": {"upstream_inference_cost": 1}}
    async with raw(sse(chunk("stop", content="Hi") | {"usage": usage}), vendor="openrouter") as (model, _):
        assert (await ask(model)).usage.cost == cost


async def test_a_safety_refusal_goes_to_the_fallback_and_is_paid_for():
    first = ScriptedModel([Reply("No.", stop="refusal", usage=Usage(1000))], name="first/m")
    second = ScriptedModel([Reply("Yes.", usage=Usage(7))], name="second/m")
    host = harness.ListHost()
    assert (await harness.ask((first, second), host, fallback_models=["second/m"])).text == "Yes."
    assert host.spent.input == 1007
    assert [event.reason for event in host.events if event.tag == "retrying"] == ["first/m refused to answer: No."]


async def test_a_safety_refusal_without_a_fallback_gives_the_providers_reason():
    details = {"type": "refusal", "category": "cyber", "explanation": "It looks like malware."}
    ending = {"type": "message_delta", "delta": {"stop_reason": "refusal", "stop_details": details}}
    async with raw(sse(ending, {"type": "message_stop"}), api="anthropic-messages"):
        with pytest.raises(StageFailed, match="cyber: It looks like malware") as caught:
            await harness.ask((), model="lab/small")
    assert caught.value.code == "refused"


@pytest.mark.parametrize(("tokens", "is_cut"), [(4096, True), (6100, False)])
async def test_a_prompt_that_ollama_has_cut_is_noticed(tokens, is_cut):
    counted = {"system_fingerprint": "fp_ollama", "usage": {"prompt_tokens": tokens, "completion_tokens": 1}}
    models = [{"id": "small", "contextWindow": 32768}]
    async with raw(sse(chunk("stop", content="Hi") | counted), models=models) as (model, _):
        if is_cut:
            with pytest.raises(ModelFailed, match=r"only 4,096 tokens.*OLLAMA_CONTEXT_LENGTH=32768"):
                await ask(model, UserMessage.of("word " * 6000))
        else:
            assert (await ask(model, UserMessage.of("word " * 6000))).text == "Hi"


@workflow
async def work(ctx):
    return (await ctx.task("work", "Work.")).text


async def test_a_run_that_its_caller_awaits_goes_on_by_itself_after_an_outage(monkeypatch):
    monkeypatch.setattr(outages, "_SHORTEST_WAIT_SECONDS", 0.05)
    model = ScriptedModel([OVERLOADED, "Done."])
    assert (await atomic.run(work, models=[model], settings=ONCE)).unwrap() == "Done."


async def seconds_until_it_fails(model):
    began = trio.current_time()
    while True:
        try:
            await ask(model)
        except Blocked as blocked:
            assert blocked.code == "unavailable"
            await trio.sleep_until(blocked.until)
        except ModelFailed:
            return trio.current_time() - began


@pytest.mark.parametrize(("settings", "seconds"), [({}, 3600), ({"outageMs": 90_000}, 90), ({"outageMs": 0}, 0)])
async def test_an_outage_is_waited_out_for_as_long_as_the_setting_says_each_time(settings, seconds, autojump_clock):
    down = ScriptedModel(lambda _: OVERLOADED)
    model = catalog({"retry": settings}, models=[down], clock=trio.current_time).resolve(None)
    for _ in range(2):
        assert seconds <= await seconds_until_it_fails(model) < seconds + 40
        await trio.sleep(86400)
    assert len(down.requests) < 300


async def test_a_server_that_has_never_answered_fails_at_once_and_one_that_has_is_waited_for():
    async with raw(b"", FINE, b"", settings=ONCE) as (model, _):
        with pytest.raises(ModelFailed):
            await ask(model)
        await ask(model)
        with pytest.raises(Blocked, match="unavailable"):
            await ask(model)


async def test_answers_that_break_off_are_not_paid_for_again_and_again():
    async with raw(sse(chunk(content="Half"), {"error": {"code": 502}}), settings=ONCE) as (model, _):
        with pytest.raises(ModelFailed):
            await ask(model)
