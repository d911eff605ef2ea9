"""Lets another process reach a `ToolServer`: over HTTP on loopback, or through a command that speaks stdio."""

import contextlib
import functools
import secrets
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import trio

from atomic.agent.mcp import relay
from atomic.agent.mcp.server import ClientSession, ToolServer, parse, serve_stream
from atomic.system.jsonrpc import INVALID_REQUEST, Disconnected, error_reply
from atomic.values import limits
from atomic.values.records import Json

if TYPE_CHECKING:
    from atomic.system.http_server import HttpExchange

_MOST_SESSIONS = 256
"""One more session makes the server forget the oldest."""


@attrs.frozen
class HttpAddress:
    """Where a client reaches the tools. It must send the header `Authorization: Bearer TOKEN`."""

    url: str
    token: str = attrs.field(repr=False)


@contextlib.asynccontextmanager
async def serve_command(server: ToolServer, inside: Path) -> AsyncIterator[list[str]]:
    """Yield a command whose standard input and output reach the server, for as long as the block lasts.

    Its socket is made under the folder `inside`, whose path must be short.
    """
    with tempfile.TemporaryDirectory(prefix="atomic-", dir=inside) as folder:
        path = f"{folder}/mcp"
        socket = trio.socket.socket(trio.socket.AF_UNIX)
        await socket.bind(path)
        socket.listen()
        async with trio.SocketListener(socket) as listener, trio.open_nursery() as nursery:
            nursery.start_soon(trio.serve_listeners, functools.partial(serve_stream, server), [listener])
            yield [sys.executable, "-I", "-S", relay.__file__, path]
            nursery.cancel_scope.cancel()


@contextlib.asynccontextmanager
async def serve_http(server: ToolServer, port: int = 0, token: str | None = None) -> AsyncIterator[HttpAddress]:
    """Serve MCP's streamable HTTP until the block ends, and yield its address. By default the token is a new one."""
    from atomic.system.http_server import serve_on_loopback  # Hypercorn loads slowly, and stdio does not need it.

    token = token or secrets.token_urlsafe(32)
    async with serve_on_loopback(_HttpSessions(server, token).serve, port) as bound_port:
        yield HttpAddress(f"http://127.0.0.1:{bound_port}/mcp", token)


class _NoSharedStream:
    """The transport of an HTTP session, where a message can travel only on the stream of one request."""

    async def send(self, message: bytes) -> None:
        raise Disconnected("No request is open to carry the message.")

    async def receive(self) -> bytes:
        raise Disconnected("Each message comes in a request of its own.")


@attrs.define
class _HttpSessions:
    """Checks each HTTP request, and passes its message to the client's session."""

    _server: ToolServer
    _token: str = attrs.field(repr=False)
    _sessions: dict[str, ClientSession] = attrs.Factory(dict)

    async def serve(self, exchange: "HttpExchange") -> None:
        """Answer a request. One without the token, or from a web page, is refused before its body is read."""
        authorization = exchange.headers.get("authorization", "").encode("latin-1")
        if _is_from_another_site(exchange):
            await _refuse(exchange, 403, "Web pages may not use this server.")
        elif not secrets.compare_digest(authorization, f"Bearer {self._token}".encode()):
            await _refuse(exchange, 401, "Send the header `Authorization: Bearer TOKEN`.")
        elif exchange.method == "POST":
            await self._post(exchange)
        elif exchange.method == "DELETE":
            self._sessions.pop(exchange.headers.get("mcp-session-id", ""), None)
            await exchange.respond(200)
        else:
            await _refuse(exchange, 405, "Send messages with POST.")

    async def _post(self, exchange: "HttpExchange") -> None:
        body = await exchange.read_body(limits.RPC_MESSAGE_BYTES)
        if body is None:
            return await _refuse(exchange, 413, f"The message is larger than {limits.RPC_MESSAGE_BYTES // 2**20} MiB.")
        message = parse(body)
        if not isinstance(message, dict):
            return await _refuse(exchange, 400, "Send one JSON-RPC object.")
        if message.get("method") == "initialize":
            session_id = self._begin_session()
        else:
            session_id = exchange.headers.get("mcp-session-id", "")
        if session_id not in self._sessions:
            return await _refuse(exchange, 404 if session_id else 400, "Begin a session with `initialize`.")
        if "method" in message and "id" in message:
            await exchange.start_stream("text/event-stream", {"mcp-session-id": session_id})
            await _stream_answer(exchange, self._sessions[session_id], message)
        else:
            await _acknowledge(exchange, self._sessions[session_id], message)

    def _begin_session(self) -> str:
        if len(self._sessions) == _MOST_SESSIONS:
            oldest = next(iter(self._sessions))
            del self._sessions[oldest]
        session_id = secrets.token_hex(16)
        self._sessions[session_id] = ClientSession(self._server, _NoSharedStream())
        return session_id


def _is_from_another_site(exchange: "HttpExchange") -> bool:
    """Tell whether a web page sent a request. This server has no pages, so a client may name it as its own origin."""
    origin = exchange.headers.get("origin")
    host = exchange.headers.get("host", "")
    is_loopback = host.rpartition(":")[0] in ("127.0.0.1", "localhost")
    return origin is not None and not (is_loopback and origin == f"http://{host}")


async def _stream_answer(exchange: "HttpExchange", session: ClientSession, request: Json) -> None:
    """Serve a request, and send its messages as server-sent events. It is cancelled if the client goes away."""
    outgoing, unsent = trio.open_memory_channel[bytes](16)

    async def send(message: bytes) -> None:
        try:
            await outgoing.send(message)
        except (trio.ClosedResourceError, trio.BrokenResourceError):
            raise Disconnected("The request has ended.") from None

    async def answer() -> None:
        with outgoing:
            await session.handle(request, send)

    async def cancel_when_disconnected() -> None:
        await exchange.wait_until_disconnected()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(answer)
        nursery.start_soon(cancel_when_disconnected)
        with unsent:
            async for message in unsent:
                await exchange.write(b"event: message\ndata: %s\n\n" % message)
        nursery.cancel_scope.cancel()
    await exchange.end_stream()


async def _acknowledge(exchange: "HttpExchange", session: ClientSession, message: Json) -> None:
    """Pass on a notification or a reply. The session answers such a message only to say that it is malformed."""
    errors: list[bytes] = []

    async def keep(error: bytes) -> None:
        errors.append(error)

    await session.handle(message, keep)
    if errors:
        await exchange.respond(400, errors[0])
    else:
        await exchange.respond(202)


async def _refuse(exchange: "HttpExchange", status: int, message: str) -> None:
    await exchange.respond(status, error_reply(None, INVALID_REQUEST, message))
