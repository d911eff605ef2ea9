"""Lets another process reach a `ToolServer`: over HTTP on loopback, or through a command that speaks stdio."""

import contextlib
import functools
import secrets
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import attrs
import h11
import trio

from atomic.agent.mcp import relay
from atomic.agent.mcp.server import Connection, ToolServer, parse, serve_stream
from atomic.system.jsonrpc import INVALID_REQUEST, refusal
from atomic.values import limits
from atomic.values.records import Json, dump

_MOST_SESSIONS = 256


@attrs.frozen
class Endpoint:
    url: str
    token: str = attrs.field(repr=False)
    """A client sends `Authorization: Bearer TOKEN`."""


@contextlib.asynccontextmanager
async def _accepting(listener: trio.SocketListener, serve: Callable[[Any], Awaitable[None]]) -> AsyncIterator[None]:
    async with listener, trio.open_nursery() as nursery:
        nursery.start_soon(trio.serve_listeners, serve, [listener])
        yield
        nursery.cancel_scope.cancel()


@contextlib.asynccontextmanager
async def serve_command(server: ToolServer) -> AsyncIterator[list[str]]:
    """A command whose standard input and output reach the server, for as long as the block lasts."""
    with tempfile.TemporaryDirectory(prefix="atomic-", dir="/tmp") as folder:  # A socket's path must be short.
        socket = trio.socket.socket(trio.socket.AF_UNIX)
        await socket.bind(f"{folder}/mcp")
        socket.listen()
        async with _accepting(trio.SocketListener(socket), functools.partial(serve_stream, server)):
            yield [sys.executable, "-I", "-S", relay.__file__, f"{folder}/mcp"]


@contextlib.asynccontextmanager
async def serve_http(server: ToolServer, port: int = 0, token: str | None = None) -> AsyncIterator[Endpoint]:
    """Streamable HTTP. A request without the token, or from a web page, is refused before its body is read."""
    (listener,) = await trio.open_tcp_listeners(port, host="127.0.0.1")
    url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}/mcp"
    endpoint = Endpoint(url, token or secrets.token_urlsafe(32))
    sessions: dict[bytes, Connection] = {}

    async def serve(stream: trio.SocketStream) -> None:
        with contextlib.suppress(trio.BrokenResourceError, h11.ProtocolError):
            await _Exchange(stream).serve(server, endpoint, sessions)

    async with _accepting(listener, serve):
        yield endpoint


class _Exchange:
    """One request, on a connection of its own."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream, self._http = stream, h11.Connection(h11.SERVER)

    async def serve(self, server: ToolServer, endpoint: Endpoint, sessions: dict[bytes, Connection]) -> None:
        if not isinstance(request := await self._next(), h11.Request):
            return
        headers = dict(request.headers)
        if b"origin" in headers:
            return await self._refuse(403, "Web pages may not use this server.")
        if not secrets.compare_digest(headers.get(b"authorization", b""), f"Bearer {endpoint.token}".encode()):
            return await self._refuse(401, "Send the header `Authorization: Bearer TOKEN`.")
        session = headers.get(b"mcp-session-id", b"")
        if request.method == b"DELETE":
            sessions.pop(session, None)
            return await self._respond(200)
        if request.method != b"POST":
            return await self._refuse(405, "Send messages with POST.")
        body = bytearray()
        while isinstance(event := await self._next(), h11.Data):
            body += event.data
            if len(body) > limits.RPC_MESSAGE_BYTES:
                return await self._refuse(413, f"The message is larger than {limits.RPC_MESSAGE_BYTES // 2**20} MiB.")
        if not isinstance(message := parse(bytes(body)), dict):
            return await self._refuse(400, "Send one JSON-RPC object.")
        if message.get("method") == "initialize":
            if len(sessions) == _MOST_SESSIONS:
                del sessions[next(iter(sessions))]
            sessions[session := secrets.token_hex(16).encode()] = Connection(server)
        if session not in sessions:
            return await self._refuse(404 if session else 400, "Begin a session with `initialize`.")
        await self._answer(sessions[session], session, message)

    async def _answer(self, connection: Connection, session: bytes, message: Json) -> None:
        outgoing, unsent = trio.open_memory_channel[Json](16)
        if not ("method" in message and "id" in message):
            await connection.handle(message, outgoing.send)
            return await self._respond(202)

        async def write() -> None:
            with contextlib.suppress(trio.BrokenResourceError):
                async for each in unsent:
                    await self._send(h11.Data(b"event: message\ndata: %s\n\n" % dump(each)))
                await self._send(h11.EndOfMessage())
            nursery.cancel_scope.cancel()

        async def until_gone() -> None:
            with contextlib.suppress(trio.BrokenResourceError):
                async for _ in self._stream:
                    pass
            nursery.cancel_scope.cancel()

        fields = [(b"content-type", b"text/event-stream"), (b"mcp-session-id", session), (b"connection", b"close")]
        await self._send(h11.Response(status_code=200, headers=fields))
        async with trio.open_nursery() as nursery, outgoing:
            nursery.start_soon(write)
            nursery.start_soon(until_gone)
            await connection.handle(message, outgoing.send)

    async def _next(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._stream.receive_some(1 << 16))
        return event

    async def _refuse(self, status: int, message: str) -> None:
        await self._respond(status, dump(refusal(None, INVALID_REQUEST, message)))
        await self._stream.send_eof()
        with trio.move_on_after(1):  # Closing with a body unread would reset the connection, and lose the reply.
            async for _ in self._stream:
                pass

    async def _respond(self, status: int, body: bytes = b"") -> None:
        fields = [("content-type", "application/json"), ("content-length", str(len(body))), ("connection", "close")]
        await self._send(h11.Response(status_code=status, headers=fields), h11.Data(body), h11.EndOfMessage())

    async def _send(self, *events: h11.Event) -> None:
        await self._stream.send_all(b"".join(self._http.send(event) or b"" for event in events))
