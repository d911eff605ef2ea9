"""Server-sent events, as servers really write them."""

import pytest

from atomic.models.protocol import ModelFailed
from atomic.values.records import dump
from tests.models.support import ask, chunk, raw, sse

ONCE = {"retry": {"maxRetries": 0}}


def event(content, finish=None, newline=b"\n"):
    return b"data: " + dump(chunk(finish, content=content)) + newline * 2


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
async def test_only_the_protocols_line_ends_split_an_event(newline):
    text = "漢\u2028\x85字"
    body = b": a comment" + newline + event(text, newline=newline) + event("!", "stop", newline)
    async with raw(sse() + body, settings=ONCE) as (model, _):
        assert (await ask(model)).text == f"{text}!"


async def test_a_byte_order_mark_does_not_cost_the_first_event():
    async with raw(sse() + b"\xef\xbb\xbf" + event("First") + event("", "stop"), settings=ONCE) as (model, _):
        assert (await ask(model)).text == "First"


@pytest.mark.parametrize(
    "content_type", [b"text/event-stream; charset=latin-1", b"text/event-stream, text/event-stream"]
)
async def test_a_stream_is_utf_8_whatever_a_gateway_adds_to_its_type(content_type):
    head = sse().replace(b"text/event-stream", content_type)
    async with raw(head + event("é", "stop"), settings=ONCE) as (model, _):
        assert (await ask(model)).text == "é"


@pytest.mark.parametrize("part", [b"x" * 1000, b"data: " + b"x" * 1000 + b"\n"], ids=["one line", "many lines"])
async def test_the_limit_is_on_one_event_and_not_on_the_stream(part, monkeypatch):
    monkeypatch.setattr("atomic.values.limits.STREAM_EVENT_BYTES", 1 << 20)
    many_events = sse() + event("x" * 100_000) * 20 + event("", "stop")
    async with raw(many_events, sse() + part * 2000, settings=ONCE) as (model, _):
        assert len((await ask(model)).text) == 2_000_000
        with pytest.raises(ModelFailed, match="larger than 1 MiB"):
            await ask(model)
