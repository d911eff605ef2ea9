"""The HTTP proxy that is a confined command's only way out. It lets listed hosts through, and reads no TLS."""

import contextlib
from collections.abc import Callable
from urllib.parse import urlsplit

import attrs
import h11
import trio

from atomic.sandbox.allow_list import LOCALHOST, AllowList, HostRefused, host_and_port
from atomic.sandbox.upstream import Upstream, connect
from atomic.values.reasons import reason

_PIECE_BYTES = 2**18
_REPLACED_HEADERS = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")
_BROKEN = (OSError, ValueError, trio.BrokenResourceError, trio.ClosedResourceError, h11.ProtocolError)
"""What a peer can cause. It ends that one connection."""


@attrs.frozen
class Proxy:
    """A proxy serves the connections that commands make from a private network. None of them can make it raise."""

    _allowed: AllowList
    _on_refusal: Callable[[HostRefused], None]

    async def serve(self, client: trio.SocketStream) -> None:
        """Serve one request of a program that obeys the proxy variables."""
        try:
            async with client:
                await self._serve_request(client)
        except* _BROKEN:
            pass

    async def forward_local(self, port: int, client: trio.SocketStream) -> None:
        """Join a connection to the same port of the machine's own loopback."""
        try:
            async with client, (await connect(self._allowed, LOCALHOST, port, tunnel=True)).stream as server:
                await _join(client, server)
        except* _BROKEN:
            pass

    async def _serve_request(self, client: trio.SocketStream) -> None:
        http = h11.Connection(h11.SERVER)
        request = await _next_event(http, client)
        if not isinstance(request, h11.Request):
            return
        tunnel = request.method == b"CONNECT"
        target = request.target.decode("ascii")
        place = host_and_port(f"https://{target}" if tunnel else target)
        if place is None or not (tunnel or target.lower().startswith("http://")):
            return await _answer(client, 400, "Bad Request", "This is a proxy. Send it CONNECT, or an http:// URL.")
        try:
            upstream = await connect(self._allowed, *place, tunnel=tunnel)
        except HostRefused as refusal:
            self._on_refusal(refusal)
            return await _answer(client, 403, "Refused by the sandbox", str(refusal))
        except _BROKEN as error:
            return await _answer(client, 502, "Bad Gateway", f"Cannot reach {place[0]}: {reason(error)}")
        async with upstream.stream as server:
            if tunnel:
                await client.send_all(b"HTTP/1.1 200 Connection established\r\n\r\n")
                await server.send_all(http.trailing_data[0])
                await _join(client, server)
            else:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_send_request, request, http, client, upstream)
                    await _copy(server, client)
                    nursery.cancel_scope.cancel()


async def _send_request(
    request: h11.Request, http: h11.Connection, client: trio.SocketStream, upstream: Upstream
) -> None:
    """Pass on exactly one request. A second one on the same connection could name a host that was never checked."""
    url = urlsplit(request.target)
    authority = url.netloc.rpartition(b"@")[2]
    target = url._replace(scheme=b"", netloc=b"", path=url.path or b"/").geturl()
    headers = [(b"Host", authority), (b"Connection", b"close")]
    headers += [(name, value) for name, value in request.headers.raw_items() if name.lower() not in _REPLACED_HEADERS]
    if any(name == b"transfer-encoding" for name, _ in request.headers):
        # With two lengths, the next server might take a part of the body for another request.
        headers = [(name, value) for name, value in headers if name.lower() != b"content-length"]
    if upstream.proxy_headers is not None:
        target = b"http://" + authority + target
        headers += upstream.proxy_headers
    outgoing = h11.Connection(h11.CLIENT)
    event: h11.Event = h11.Request(method=request.method, target=target, headers=headers)
    with contextlib.suppress(trio.BrokenResourceError):  # A server may answer before it has read the whole body.
        while True:
            await upstream.stream.send_all(outgoing.send(event) or b"")
            if isinstance(event, h11.EndOfMessage):
                break
            event = await _next_event(http, client)


async def _next_event(http: h11.Connection, client: trio.SocketStream) -> h11.Event:
    while not isinstance(event := http.next_event(), h11.Event):
        http.receive_data(await client.receive_some(_PIECE_BYTES))
    return event


async def _answer(client: trio.SocketStream, status: int, phrase: str, text: str) -> None:
    body = f"{text}\n".encode(errors="replace")
    head = f"HTTP/1.1 {status} {phrase}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\n"
    await client.send_all(f"{head}Connection: close\r\n\r\n".encode() + body)


async def _join(client: trio.SocketStream, server: trio.abc.Stream) -> None:
    """Copy bytes both ways until both sides have finished."""
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_copy, client, server)
        await _copy(server, client)


async def _copy(source: trio.abc.ReceiveStream, sink: trio.abc.SendStream) -> None:
    while piece := await source.receive_some(_PIECE_BYTES):
        await sink.send_all(piece)
    if isinstance(sink, trio.SocketStream):
        await sink.send_eof()
    else:
        await sink.aclose()  # TLS cannot end one direction alone.
