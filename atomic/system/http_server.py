"""HTTP servers, whose connections are served by hypercorn's Trio worker."""

import contextlib
import functools
import math
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState

from atomic.system.sockets import accept_forever

_IDLE_CONNECTION_SECONDS = 120
"""Longer than clients keep an idle connection, so that the server does not close one that is about to be used."""


class HttpExchange:
    """One request and its response. Header names are in lower case.

    If the handler returns from a stream without `end_stream`, the connection is dropped.
    """

    def __init__(
        self, scope: Mapping[str, Any], receive: Callable[[], Awaitable[Any]], send: Callable[[Any], Awaitable[None]]
    ) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.query: str = scope["query_string"].decode("latin-1")
        self.headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        self._receive = receive
        self._send = send
        self._more_body = True
        self._disconnected = False

    async def read_body(self, limit: float = float("inf")) -> bytes | None:
        """Return as much of the request's body as the client sent, or `None` as soon as it is over `limit` bytes."""
        body = bytearray()
        while self._more_body:
            body += await self._next_chunk()
            if len(body) > limit:
                return None
        return bytes(body)

    async def wait_until_disconnected(self) -> None:
        """Return when the client has gone, or the response has ended. What is left of the body is discarded."""
        while not self._disconnected:
            await self._next_chunk()

    async def respond(self, status: int, json: bytes = b"", headers: Mapping[str, str] | None = None) -> None:
        """Send a whole response, whose body is encoded JSON."""
        fields = {"content-type": "application/json", "content-length": str(len(json)), **(headers or {})}
        await self._start(status, fields)
        if not self._more_body:
            await self.end_stream(json)
            return
        await self.write(json)
        with trio.move_on_after(1):  # Closing with a body unread would reset the connection, and lose the response.
            while self._more_body:
                await self._next_chunk()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.wait_until_disconnected)  # Hypercorn cannot close while its queue is full.
            await self.end_stream()
            nursery.cancel_scope.cancel()

    async def start_stream(self, content_type: str, headers: Mapping[str, str] | None = None) -> None:
        """Begin a successful response whose body follows in pieces."""
        await self._start(200, {"content-type": content_type, **(headers or {})})

    async def write(self, data: bytes) -> None:
        """Send a piece of the response's body. It is discarded if the client has gone."""
        await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def end_stream(self, data: bytes = b"") -> None:
        """Send the last piece of the response's body."""
        await self._send({"type": "http.response.body", "body": data})

    async def _start(self, status: int, headers: Mapping[str, str]) -> None:
        fields = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": fields})

    async def _next_chunk(self) -> bytes:
        event = await self._receive()
        self._disconnected = event["type"] == "http.disconnect"
        self._more_body = event.get("more_body", False)
        chunk: bytes = event.get("body", b"")
        return chunk


@contextlib.asynccontextmanager
async def serve_on_loopback(handler: Callable[[HttpExchange], Awaitable[None]], port: int = 0) -> AsyncIterator[int]:
    """Give each request to `handler` until the block ends, and yield the port. Port 0 is any free one.

    Raises:
        OSError: The port cannot be listened on.
    """

    async def app(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "http":
            await handler(HttpExchange(scope, receive, send))

    (listener,) = await trio.open_tcp_listeners(port, host="127.0.0.1")
    async with listener, trio.open_nursery() as nursery:
        nursery.start_soon(serve_asgi, listener, app)
        yield listener.socket.getsockname()[1]
        nursery.cancel_scope.cancel()


async def serve_asgi(
    listener: trio.SocketListener, app: Any, tls: ssl.SSLContext | None = None, most_connections: float = math.inf
) -> None:
    """Serve an ASGI application until this is cancelled. Connections beyond `most_connections` are closed at once."""
    config = Config()
    config.errorlog = None  # It would print over the terminal app. The client gets status 500.
    config.keep_alive_timeout = _IDLE_CONNECTION_SECONDS
    # The worker is given one connection at a time. Under `hypercorn.trio.serve`, an error in one connection stops
    # the server, and a client that has stopped reading keeps it from ever being cancelled.
    worker = functools.partial(TCPServer, ASGIWrapper(app), config, WorkerContext(None), ConnectionState({}))
    connections: set[trio.SocketStream] = set()

    async def serve(socket: trio.SocketStream) -> None:
        if len(connections) >= most_connections:
            socket.socket.close()
            return
        connections.add(socket)
        stream: Any = socket
        if tls:
            stream = trio.SSLStream(socket, tls, server_side=True, https_compatible=True)
        with socket.socket, contextlib.suppress(Exception):  # Whatever a client sends, only its own connection ends.
            await worker(stream).run()
        connections.remove(socket)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(_close_when_cancelled, connections)
        await accept_forever(listener, serve)


async def _close_when_cancelled(connections: set[trio.SocketStream]) -> None:
    """Close the sockets on cancellation, which also ends the writes that hypercorn shields from it."""
    try:
        await trio.sleep_forever()
    finally:
        for connection in connections:
            connection.socket.close()
