import socket

import httpx2
import trio
import trio.testing

from atomic.system.http_server import serve_on_loopback

REQUEST = b"GET / HTTP/1.1\r\nhost: here\r\n\r\n"


async def test_a_refusal_reaches_a_client_that_is_still_sending_and_nonsense_ends_only_its_own_connection():
    async def refuse(exchange):
        assert await exchange.read_body(limit=10) is None
        await exchange.respond(413, b'"Too long."')

    async with serve_on_loopback(refuse) as port, httpx2.AsyncClient(trust_env=False) as http:
        for nonsense in (b"\x00\xff\r\n\r\n", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\x00\x00\x01\x06" + bytes(6)):
            async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
                await stream.send_all(nonsense)
                async for _ in stream:
                    pass
        response = await http.post(f"http://127.0.0.1:{port}", content=bytes(4 << 20))
    assert (response.status_code, response.json()) == (413, "Too long.")


async def test_a_client_that_has_stopped_reading_does_not_keep_the_server_from_stopping(effects):
    async def flood(exchange):
        await exchange.start_stream("text/plain")
        try:
            while True:
                await exchange.write(bytes(1 << 20))
        finally:
            effects.append("stopped")

    async with serve_on_loopback(flood) as port:
        stream = await trio.open_tcp_stream("127.0.0.1", port)
        await stream.send_all(REQUEST)
        await stream.receive_some(1)
        await trio.testing.wait_all_tasks_blocked()
    await stream.aclose()
    assert effects == ["stopped"]


async def test_each_of_many_connections_that_arrive_together_is_answered():
    async def answer(exchange):
        await exchange.respond(200)

    async with serve_on_loopback(answer) as port:
        waiting = [socket.create_connection(("127.0.0.1", port)) for _ in range(40)]
        for connection in waiting:
            async with trio.SocketStream(trio.socket.from_stdlib_socket(connection)) as stream:
                await stream.send_all(REQUEST)
                assert (await stream.receive_some()).startswith(b"HTTP/1.1 200")
