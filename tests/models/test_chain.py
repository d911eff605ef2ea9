import email.utils
import time

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from atomic.models.failures import http_failure, stream_failure
from atomic.models.protocol import ContextOverflow, ModelFailed
from atomic.models.rate_limits import Limits
from atomic.testing import Failure, Reply, ScriptedModel
from atomic.values.errors import Blocked
from tests.models.support import APIS, ask, catalog, served

DAY = 86400


def chain(*scripts):
    models = [ScriptedModel(script, name=f"p{place}/m") for place, script in enumerate(scripts)]
    return catalog({}, models=models).resolve(None, [model.name for model in models])


async def test_passing_failures_are_tried_again_with_growing_waits(autojump_clock):
    shown = []
    assert (await ask(chain([Failure(500), Failure(529), Failure(408), "Hi"]), shown=shown)).text == "Hi"
    delays = [event.delay for event in shown[:3]]
    assert 0.5 <= delays[0] < delays[1] < delays[2]
    assert trio.current_time() == pytest.approx(sum(delays))


async def test_retries_end_with_the_providers_reason(autojump_clock):
    with pytest.raises(ModelFailed, match="p0/m failed: HTTP 409: Busy"):
        await ask(chain([Failure(409, "Busy")] * 6))


async def test_a_long_rate_limit_goes_to_the_fallback_which_then_keeps_the_conversation():
    model = chain([Failure(429, retry_after=DAY)], ["One", "Two"])
    assert [(await ask(model)).model for _ in range(2)] == ["p1/m", "p1/m"]
    assert model.name == "p1/m"


@pytest.mark.parametrize("api", APIS)
async def test_a_long_rate_limit_without_a_fallback_blocks_and_says_until_when(api):
    before = time.time()
    async with served([Failure(429, retry_after=DAY)], api) as (model, _):
        with pytest.raises(Blocked) as caught:
            await ask(model)
    assert caught.value.code == "rate_limited"
    assert before + DAY <= caught.value.until <= time.time() + DAY
    assert time.strftime("%Y-%m-%d %H:%M", time.localtime(caught.value.until)) in str(caught.value)


async def test_a_refused_key_blocks_names_the_fix_and_is_not_quoted(monkeypatch):
    monkeypatch.setenv("LAB_KEY", "dummy-lab-key")
    async with served([Failure(401, "Bad key dummy-lab-key")], apiKey="$LAB_KEY") as (model, _):
        with pytest.raises(Blocked, match="`atomic login scripted` or set LAB_KEY") as caught:
            await ask(model)
    assert caught.value.code == "auth_required"
    assert "dummy-lab-key" not in str(caught.value)


async def test_when_all_fail_the_block_that_clears_first_is_raised():
    model = chain([Failure(400)], [Failure(402)], [Failure(429, retry_after=DAY)], [Failure(429, retry_after=100)])
    with pytest.raises(Blocked, match=r"(?s)p0/m.*p1/m.*p2/m.*p3/m") as caught:
        await ask(model)
    assert caught.value.until < time.time() + 101


async def test_a_rate_limit_holds_back_the_providers_other_requests(autojump_clock):
    limited, other = ScriptedModel([Failure(429, retry_after=30), "A"]), ScriptedModel(["B"], name="scripted/other")
    models = catalog({}, models=[limited, other])
    async with trio.open_nursery() as nursery:
        nursery.start_soon(ask, models.resolve(limited))
        await trio.sleep(1)
        await ask(models.resolve(other))
        assert trio.current_time() >= 30


async def test_requests_keep_to_the_pace(autojump_clock):
    limits, starts = Limits(per_minute=30), []

    async def request():
        async with limits.request():
            starts.append(trio.current_time())

    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(request)
    assert starts == [0, 2, 4, 6]


async def test_no_more_requests_are_open_than_the_provider_allows():
    release, two_open = trio.Event(), trio.Event()

    def script(_):
        if len(server.requests) == 2:
            two_open.set()
        return Reply("Hi", hang=release)

    async with served(script, maxConcurrency=2) as (model, server):
        async with trio.open_nursery() as nursery:
            for _ in range(5):
                nursery.start_soon(ask, model)
            await two_open.wait()
            await trio.testing.wait_all_tasks_blocked(0.05)
            assert len(server.requests) == 2
            release.set()
        assert len(server.requests) == 5


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (429, {"code": "insufficient_quota", "message": "You exceeded your current quota"}, "quota_exceeded"),
        (400, {"message": "Your credit balance is too low to access the Anthropic API."}, "quota_exceeded"),
        (429, {"message": "You exceeded your current quota", "status": "RESOURCE_EXHAUSTED"}, "rate_limited"),
        (429, {"message": "Too many tokens per minute: reduce the length of the messages"}, "rate_limited"),
        (400, {"message": "API key not valid. Please pass a valid API key."}, "auth_required"),
        (400, {"code": "context_length_exceeded", "message": "Too long"}, "overflow"),
        (400, {"message": "The input token count (9) exceeds the maximum number of tokens allowed (8)."}, "overflow"),
        (400, {"type": "exceed_context_size_error"}, "overflow"),
        (413, "Payload Too Large", "overflow"),
        (429, {"message": "Request too large for m on tokens per min (TPM): Limit 3, Requested 4."}, "overflow"),
        (
            429,
            {"details": {"error_code": "enforced_spend_limit_reached"}},
            "quota_exceeded",
        ),
        (400, {"status": "FAILED_PRECONDITION", "message": "Please enable billing."}, "quota_exceeded"),
        (403, {"message": "The model requires moderation. Your input was flagged."}, "rejected"),
        (403, {"type": "permission_error"}, "auth_required"),
        (None, {"code": "data_residency_mismatch"}, "rejected"),
        (409, "", "transient"),
        (422, {"message": "No"}, "rejected"),
        (None, {"type": "overloaded_error", "message": "Overloaded"}, "transient"),
        (None, {"code": "rate_limit_exceeded"}, "rate_limited"),
        (None, {"code": "invalid_image"}, "rejected"),
    ],
)
def test_a_providers_error_is_understood(status, error, kind):
    failure = http_failure(status, {"error": error}, {}) if status else stream_failure(error)
    assert ("overflow" if isinstance(failure, ContextOverflow) else failure.kind) == kind


def test_every_way_to_ask_for_a_wait_is_understood():
    def wait(headers, body=""):
        return http_failure(429, body, headers).retry_after

    assert wait({"retry-after": "9", "retry-after-ms": "1500"}) == 1.5
    assert wait({}, "Rate limit reached. Please try again in 250ms.") == 0.25
    assert wait({}, [{"error": {"details": [{"retryDelay": "34s"}]}}]) == 34
    assert DAY - 600 < wait({"retry-after": email.utils.formatdate(time.time() + DAY, usegmt=True)}) <= DAY
    assert http_failure(500, "", {"x-should-retry": "false"}).final


JSON = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["error", "message", "code", "type"]), inner),
    max_leaves=5,
)


@given(status=st.integers(400, 599), body=JSON, wait=st.text("0123456789.-einf, "))
def test_any_error_becomes_one_line(status, body, wait):
    for failure in (http_failure(status, body, {"retry-after": wait}), stream_failure(body)):
        assert len(str(failure).splitlines()) == 1
