"""Whatever a client sends, it gets an answer that says what was wrong, and the connection goes on."""

import json
import math

import trio
from hypothesis import example, given, settings
from hypothesis import strategies as st

from atomic import InvalidInput, open_runtime, workflow
from atomic.control.table import OPERATIONS
from atomic.journal import addresses
from atomic.serve import visitor
from atomic.serve.access import Access
from atomic.system.jsonrpc import INTERNAL_ERROR, Disconnected
from atomic.values.records import camel
from tests.support import finish

PIECES = [
    "workflow:",
    "group:",
    "run",
    "paid",
    "me",
    "/",
    "*",
    "**",
    "@",
    "%",
    "%2F",
    "%00",
    "%ff",
    "\0",
    "\n",
    " ",
    "é",
]
ADDRESSES = st.builds(
    "{}{}".format,
    st.sampled_from(["", "workflow:", "workflow:run/", "group:"]),
    st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=6).map("".join),
)
ATOMS = (
    st.sampled_from([None, True, 0, -1, 2**63, -(10**400), 1e308, 0.001, "run", "me", "x" * 5000, "\ud800"]) | ADDRESSES
)
VALUES = st.recursive(
    ATOMS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)
METHODS = {f"intercom.{name}": visitor._method(name) for name in visitor._ACTIONS} | {
    f"workflow.{name}": OPERATIONS[name]
    for name in ("status", "stages", "stage", "send", "observe", "stream", "answer")
}


@st.composite
def requests(draw):
    method = draw(st.sampled_from(sorted(METHODS)))
    fields = {True: {}, False: {"cursor": ATOMS} if METHODS[method].streams else {}}
    for each in METHODS[method].parameters:
        usual = {"run_id": st.just("run"), "to": ADDRESSES, "message": st.just("Hi.")}.get(each.name, ATOMS)
        fields[each.required][camel(each.name)] = draw(st.sampled_from([usual, usual, VALUES]))
    params = draw(st.fixed_dictionaries(fields[True], optional=fields[False]))
    return json.dumps({"id": 1, "method": method, "params": params}).encode()


ENVELOPES = st.fixed_dictionaries(
    {"id": VALUES, "method": VALUES | st.sampled_from(sorted(METHODS))}, optional={"params": VALUES}
)
FRAMES = st.one_of(
    requests(),
    st.builds(lambda frame, cut: frame[: cut % len(frame)], requests(), st.integers()),
    (ENVELOPES | VALUES).map(lambda value: json.dumps(value).encode()),
    st.binary() | st.sampled_from([b"[" * 100_000, b'{"id":1,"method":"x","params":%b}' % (b"9" * 5000)]),
)


@workflow
async def waits(ctx):
    await ctx.receive("never")


class Pipe:
    def __init__(self):
        (self.frames, self._frames), (self._replies, self.replies) = (trio.open_memory_channel(math.inf) for _ in "ab")

    async def send(self, message):
        if "id" in (reply := json.loads(message)):
            self._replies.send_nowait(reply)

    async def receive(self):
        async for frame in self._frames:
            return frame
        raise Disconnected("Closed.")


async def converse(frames):
    async with open_runtime(journal=":memory:") as runtime, trio.open_nursery() as nursery:
        await finish(runtime, waits, key="run")
        nursery.start_soon(visitor.Visitor(runtime, Access("full", None), {}).serve, pipe := Pipe())
        with pipe.frames:
            for frame in [b'{"id":0,"method":"intercom.register","params":{"name":"me"}}', *frames]:
                pipe.frames.send_nowait(frame)
                with trio.fail_after(30):
                    error = (await pipe.replies.receive()).get("error")
                assert not error or (error["code"] != INTERNAL_ERROR and error["message"]), (frame[:300], error)


@settings(max_examples=15)
@example([b"", b'{"id":1,"method":"workflow.status","params":{"limit":%d}}' % 2**63])
@given(st.lists(FRAMES, min_size=20, max_size=20))
def test_every_frame_gets_a_reply_and_none_an_internal_error(frames):
    trio.run(converse, frames)


@given(ADDRESSES)
def test_an_address_is_understood_or_named_in_the_error(address):
    try:
        _, segments = addresses.parse(address)
    except InvalidInput as error:
        assert repr(address) in str(error)
    else:
        assert addresses.matches(segments, [("é/", "stage:9f2c1a2b")]) <= any("*" in s or "é" in s for s in segments)
