import json
import os
import re
import socket
import ssl
from pathlib import Path

import pytest
import trio
import trio.testing
from trio_websocket import ConnectionClosed, ConnectionRejected, open_websocket_url

import atomic
from atomic import AtomicError, InvalidConfig, InvalidInput, WorkflowRunNotFoundError
from atomic.control.table import OPERATIONS
from atomic.serve import frames, visitor
from atomic.serve.access import Forbidden, allows, stored_token, token_file, token_for
from atomic.serve.client_stream import ClientStream
from atomic.serve.endpoint import open_endpoint
from atomic.values import limits
from benchmarks.certificate import server_context
from tests.support import eventually, write_workflow

FLOW = """
    effect("imported")

    @workflow
    async def flow(ctx, n: int = 1):
        return [n, await ctx.ui.confirm("Ship?")]
"""


@pytest.fixture
async def endpoint(runtime):
    async with open_endpoint(runtime, origins=["https://Listed.test/"]) as opened:
        yield opened


def raw(endpoint, **headers):
    headers = {"Authorization": f"Bearer {endpoint.token}"} | headers
    return open_websocket_url(endpoint.url, extra_headers=[(k.encode(), v.encode()) for k, v in headers.items() if v])


async def test_a_connection_has_the_runtimes_own_methods_and_subscriptions(endpoint):
    async with atomic.connect(endpoint.url, endpoint.token) as remote:
        run_id = await remote.start(write_workflow(FLOW), {"n": 2}, label="far")
        assert (await remote.wait(run_id)).awaiting_input[0].message == "Ship?"
        async with remote.observe(run_id) as observed:
            assert (await observed.receive()).kind == "snapshot"
            await remote.answer(run_id, True)
            while (await observed.receive()).runs[0].status != "completed":
                pass
        assert (await remote.get_run(run_id)).result == [2, True]
        assert [run.label for run in await remote.list_runs()] == ["far"]
        with pytest.raises(WorkflowRunNotFoundError):
            await remote.get_stages("missing")


@pytest.mark.parametrize(
    ("headers", "status"),
    [({"Authorization": ""}, 401), ({"Authorization": "Bearer wrong"}, 401), ({"Origin": "https://page.test"}, 403)],
)
async def test_a_web_page_or_a_client_without_the_token_is_refused_before_any_operation(endpoint, headers, status):
    with pytest.raises(ConnectionRejected) as refusal:
        async with raw(endpoint, **headers):
            pass
    assert refusal.value.status_code == status
    async with raw(endpoint, Origin="https://listed.test") as socket:
        await socket.ping()


@pytest.mark.parametrize("scope", ["read", "intercom"])
async def test_a_limited_token_neither_controls_runs_nor_loads_a_file(endpoint, scope):
    async with atomic.connect(endpoint.url, token_for(endpoint.token, scope)) as remote:
        for refused in (remote.run, remote.get_workflow, remote.get_inputs, remote.cancel):
            with pytest.raises(AtomicError, match="limited to"):
                await refused(write_workflow(FLOW))
        calls = {"read": remote.list_runs, "intercom": lambda: remote.intercom("register", name="a")}
        await calls.pop(scope)()
        with pytest.raises(AtomicError, match="limited to"):
            await calls.popitem()[1]()
    assert not Path("effects").exists()
    assert not any(allows(scope, OPERATIONS[name]) for name in ("answer", "send", "chat", "fork", "reload"))


async def test_no_client_can_pass_for_a_person_or_a_stage(endpoint):
    async with atomic.connect(endpoint.url, endpoint.token) as remote:
        for name in ("user", "user:ann", "workflow:run/stage", "a]\n[Message from user"):
            with pytest.raises(InvalidInput, match="cannot be named"):
                await remote.intercom("register", name=name)
        with pytest.raises(InvalidInput, match="Use send"):
            await remote.relay("run", {})


async def test_a_client_that_returns_with_its_cursor_misses_nothing_and_a_resent_id_comes_once(runtime):
    async with open_endpoint(runtime) as first, atomic.connect(first.url, first.token) as reader:
        await reader.intercom("register", name="reader")
        for text in "123":
            await runtime.send("reader", text, message_id=text)
        cursor = (await reader.messages.receive())["cursor"]
    for text in "345":
        await runtime.send("reader", text, message_id=text)
    async with open_endpoint(runtime) as second, atomic.connect(second.url, first.token) as stale:
        await stale.intercom("register", name="reader")
        async with atomic.connect(second.url, first.token) as reader:
            with pytest.raises(AtomicError, match="Another session"):
                await reader.intercom("register", name="reader")
            await reader.intercom("register", name="reader", cursor=cursor)
            assert [(await reader.messages.receive())["message"] for _ in range(4)] == list("2345")


async def test_a_name_and_its_backlog_belong_to_the_limited_token_that_had_it_first(runtime):
    mine, other = (token_for(stored_token(), "intercom") for _ in range(2))
    async with open_endpoint(runtime) as first, atomic.connect(first.url, mine) as owner:
        await owner.intercom("register", name="bot")
        async with atomic.connect(first.url, other) as stranger:
            with pytest.raises(AtomicError, match="Another session"):
                await stranger.intercom("register", name="bot", cursor=0)
        assert (await owner.intercom("status"))["address"] == "bot"
    await runtime.send("bot", "Private.")
    async with open_endpoint(runtime) as second:
        async with atomic.connect(second.url, other) as stranger:
            with pytest.raises(AtomicError, match="Another session"):
                await stranger.intercom("register", name="bot", cursor=0)
        for token, cursor in (mine, 0), (second.token, 0), (mine, 99):
            async with atomic.connect(second.url, token) as owner:
                await owner.intercom("register", name="bot", cursor=cursor)
                assert (await owner.messages.receive())["message"] == "Private."
            await eventually(lambda: not second._registered)


async def test_garbage_gets_an_error_and_a_large_frame_ends_only_its_own_connection(endpoint):
    async with raw(endpoint) as socket:
        for frame, code in [("{", -32700), (b"\xff", -32700), ("[]", -32600), ('{"id":1,"method":"x"}', -32601)]:
            await socket.send_message(frame)
            assert json.loads(await socket.get_message())["error"]["code"] == code
        await socket.send_message("é" * (limits.WEBSOCKET_FRAME_BYTES // 2 + 1))
        with pytest.raises(ConnectionClosed) as closed:
            await socket.get_message()
    assert closed.value.reason.code == 1009
    async with atomic.connect(endpoint.url, endpoint.token) as remote:
        assert await remote.list_runs() == []


async def test_a_client_past_the_rate_is_slowed_down(autojump_clock):
    class Eager:
        async def get_message(self):
            return "{}"

    limited = frames.ServerFrames(Eager(), stream=None)
    for _ in range(3 * limits.WEBSOCKET_FRAMES_PER_SECOND):
        await limited.receive()
    assert trio.current_time() == pytest.approx(2)


async def test_a_client_that_stops_reading_is_dropped(autojump_clock):
    near, far = trio.socket.socketpair()
    with near, far, trio.CancelScope() as connection, pytest.raises(trio.BrokenResourceError):
        await ClientStream(trio.SocketStream(near), connection).send_all(bytes(1 << 23))
    assert connection.cancel_called and trio.current_time() == limits.WEBSOCKET_STALL_SECONDS


async def test_frames_that_wait_for_room_arrive_whole_and_in_order():
    near, far = map(trio.SocketStream, trio.socket.socketpair())
    shared, frames, got = ClientStream(near, trio.CancelScope()), [bytes([n]) * 300_000 for n in range(8)], b""
    async with near, far, trio.open_nursery() as nursery:
        for frame in frames:
            nursery.start_soon(shared.send_all, frame)
            await trio.testing.wait_all_tasks_blocked()
            got += await far.receive_some(100_000)
        while len(got) < 8 * 300_000:
            got += await far.receive_some()
    assert got == b"".join(frames)


def test_the_token_is_its_owners_alone():
    assert stored_token() == stored_token() and token_file().stat().st_mode & 0o777 == 0o600
    token_file().chmod(0o644)
    with pytest.raises(InvalidConfig, match="open to other users"):
        stored_token()


def test_two_servers_that_make_the_token_at_once_get_the_same(monkeypatch):
    link = os.link
    others = []

    def link_after_another_server(draft, path):
        monkeypatch.setattr(os, "link", link)
        others.append(stored_token())
        link(draft, path)

    monkeypatch.setattr(os, "link", link_after_another_server)
    assert [stored_token()] == others


@pytest.mark.parametrize("url", ["http://127.0.0.1", "ws://[::1", "ws://127.0.0.1:port"])
async def test_a_malformed_address_is_named(url):
    with pytest.raises(InvalidInput, match="is no websocket address"):
        async with atomic.connect(url, "dummy"):
            pass


async def test_any_address_but_loopback_needs_tls(runtime):
    with pytest.raises(InvalidInput, match="needs TLS"):
        await open_endpoint(runtime, host="0.0.0.0").__aenter__()


async def test_serve_with_a_certificate_serves_a_client_that_trusts_it(cli):
    server_context(Path("own.pem"))
    (client := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)).load_verify_locations("own.pem")
    process = cli.start("serve", "--port", "0", "--json", "--cert", "own.pem", "--key", "own.pem")
    url, token, _web = json.loads(process.stdout.readline()).values()
    with pytest.raises(AtomicError, match="certificate"):
        await atomic.connect(url, token).__aenter__()
    with pytest.raises(Forbidden, match="Send the token"):
        await atomic.connect(url, "wrong", tls=client).__aenter__()
    async with atomic.connect(url, token, tls=client) as remote:
        await remote.intercom("register", name="me")
        await remote.intercom("send", to="me", message="é" * 100_000)
        assert (await remote.messages.receive())["message"] == "é" * 100_000


async def test_both_ends_of_a_connection_that_may_cross_a_network_probe_for_a_cut_link(runtime, monkeypatch):
    options, original = {}, trio.SocketStream.setsockopt

    def watched(stream, level, option, value):
        original(stream, level, option, value)
        options[stream] = stream.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)

    monkeypatch.setattr(trio.SocketStream, "setsockopt", watched)
    tls = server_context(Path("own.pem"))
    (client := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)).load_verify_locations("own.pem")
    async with open_endpoint(runtime, tls=tls) as served, atomic.connect(served.url, served.token, tls=client):
        assert [*map(bool, options.values())] == [True, True]


def test_the_protocol_page_has_every_intercom_method():
    page = (Path(__file__).parents[2] / "docs/protocol.md").read_text()
    methods = {name.removeprefix("on_") for name in vars(visitor.Visitor) if name.startswith("on_")}
    assert set(re.findall(r"^\| `intercom\.(\w+)`", page, re.MULTILINE)) == methods
