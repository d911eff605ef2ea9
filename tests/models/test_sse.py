import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from atomic.models.failures import RequestFailed
from atomic.models.formats.sse import Events

LINES = st.tuples(
    st.sampled_from(["", "", "data: ", "data:", "data:  ", "event: ", ": ", "id: ", "datum: "]),
    st.sampled_from(["", "", "{}", "漢\u2028\x0b\x85字", "data: x"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
).map("".join)


@given(st.lists(LINES), st.lists(st.integers(0, 9)))
def test_events_are_those_that_httpx2_finds_however_the_stream_is_cut(lines, sizes):
    body = "".join([*lines, ": httpx2 takes a last CR for two.\n"]).encode()
    request, headers = httpx2.Request("POST", "http://127.0.0.1"), {"content-type": "text/event-stream"}
    expected = httpx2.EventSource(httpx2.Response(200, headers=headers, content=body, request=request))
    events, found = Events(1 << 20), []

    for size in [*sizes, len(body)]:
        found += events.feed(body[:size])
        body = body[size:]

    assert [data for data in found if data] == [event.data for event in expected if event.data]


def test_a_byte_order_mark_does_not_cost_the_first_event():
    events = Events(1 << 20)
    assert [*events.feed(b"\xef\xbb"), *events.feed(b"\xbfdata: a:b\n\n")] == ["a:b"]


@pytest.mark.parametrize("part", [b"x" * 1000, b"data: " + b"x" * 1000 + b"\n"], ids=["one line", "many lines"])
def test_the_limit_is_on_one_event_and_not_on_the_stream(part):
    events = Events(1 << 20)
    assert all(events.feed(b"data: " + part + b"\n\n") for _ in range(2000))

    with pytest.raises(RequestFailed, match="larger than 1 MiB"):
        for _ in range(2000):
            events.feed(part)
