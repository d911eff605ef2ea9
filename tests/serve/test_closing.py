"""How the endpoint's connections end, as a client that writes its own frames sees it."""

import ssl
from pathlib import Path

import pytest
import trio
import trio.testing
import wsproto
from wsproto.events import AcceptConnection, CloseConnection, Request

import atomic
from atomic.serve.endpoint import open_endpoint
from benchmarks.certificate import server_context

NO_MASK = bytes(4)


@pytest.fixture(params=["plain", "tls"])
def tls(request):
    return server_context(Path("own.pem")) if request.param == "tls" else None


async def shake_hands(endpoint):
    stream = await trio.open_tcp_stream("127.0.0.1", int(endpoint.url.rpartition(":")[2]))
    if endpoint.url.startswith("wss"):
        trusted = ssl.create_default_context(cafile="own.pem")
        stream = trio.SSLStream(stream, trusted, server_hostname="127.0.0.1", https_compatible=True)
    protocol = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)
    headers = [(b"authorization", f"Bearer {endpoint.token}".encode())]
    await stream.send_all(protocol.send(Request("127.0.0.1", "/", extra_headers=headers)))
    protocol.receive_data(await stream.receive_some())
    assert isinstance(next(protocol.events()), AcceptConnection)
    return stream, protocol


async def close_codes(stream, protocol):
    async with stream:
        protocol.receive_data(b"".join([chunk async for chunk in stream]))
    return [event.code for event in protocol.events() if isinstance(event, CloseConnection)]


@pytest.fixture
def problems():
    return []


@pytest.fixture
async def runtime(journal, problems):
    async with atomic.open_runtime(journal=journal, on_diagnostic=lambda *said: problems.append(said)) as opened:
        yield opened


async def test_a_connection_ends_with_the_code_for_its_cause_and_no_error_is_logged(runtime, tls, problems):
    frames = [
        (b"\x81\x02{}", 1002),  # It is not masked.
        (b"\x83\x80" + NO_MASK, 1002),  # Opcode 3 is reserved.
        (b"\x81\x81" + NO_MASK + b"\xff", 1007),
        (b"\x88\x82" + NO_MASK + (1000).to_bytes(2), 1000),
        (b"\x88\x82" + NO_MASK + (4000).to_bytes(2), 4000),
    ]
    async with open_endpoint(runtime, tls=tls) as endpoint:
        for frame, code in frames:
            stream, protocol = await shake_hands(endpoint)
            await stream.send_all(frame)
            assert await close_codes(stream, protocol) == [code]
        stream, protocol = await shake_hands(endpoint)
        await trio.testing.wait_all_tasks_blocked()
    assert await close_codes(stream, protocol) == [1001]
    assert problems == []


async def test_clients_that_come_and_go_log_no_error(runtime, problems):
    async with open_endpoint(runtime) as endpoint:
        for name in "abc":
            async with atomic.connect(endpoint.url, endpoint.token) as remote:
                assert (await remote.intercom("register", name=name))["address"] == name
    assert problems == []
