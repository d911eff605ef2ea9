"""Trio's sockets, as httpcore2 wants them.

Its own back end sets up a timeout for every read, and tries each read before it waits. With a stream, whose next piece
has seldom come yet, that doubles the cost of a piece. Here only connecting has a timeout: the caller's deadline covers
the rest.
"""

import contextlib
import os
import ssl
from collections.abc import Iterator

import httpcore2
import trio

_BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)
_CONNECT_SECONDS = 30


class Network(httpcore2.AsyncNetworkBackend):
    async def connect_tcp(self, host: str, port: int, *_: object, **_options: object) -> httpcore2.AsyncNetworkStream:
        with _connecting():
            tcp = _Tcp(await trio.open_tcp_stream(host, port))
        return _Stream(tcp, tcp)


@contextlib.contextmanager
def _connecting() -> Iterator[None]:
    try:
        with trio.fail_after(_CONNECT_SECONDS):
            yield
    except trio.TooSlowError:
        raise httpcore2.ConnectError(f"No answer in {_CONNECT_SECONDS} s.") from None
    except _BROKEN as error:
        raise httpcore2.ConnectError from error


class _Tcp(trio.abc.Stream):
    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream, self.socket = stream, stream.socket

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while True:
            await trio.lowlevel.wait_readable(self.socket.fileno())
            try:
                return os.read(self.socket.fileno(), max_bytes or 1 << 16)
            except BlockingIOError:
                continue

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._stream.send_all(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Stream(httpcore2.AsyncNetworkStream):
    def __init__(self, stream: trio.abc.Stream, tcp: _Tcp) -> None:
        self._stream, self._tcp = stream, tcp
        self._unsent: list[bytes] = []

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._unsent:
            request, self._unsent = b"".join(self._unsent), []
            with contextlib.suppress(
                *_BROKEN
            ):  # A server may refuse a request, and hang up, before it has read it all.
                await self._stream.send_all(request)
        try:
            return bytes(await self._stream.receive_some(max_bytes))
        except _BROKEN as error:
            raise httpcore2.ReadError from error

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        """Held until the reply is read, so that a request's head and body leave together."""
        self._unsent.append(buffer)

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore2.AsyncNetworkStream:
        secure = trio.SSLStream(self._stream, ssl_context, server_hostname=server_hostname, https_compatible=True)
        try:
            with _connecting():
                await secure.do_handshake()
        except BaseException:
            await trio.aclose_forcefully(self._stream)
            raise
        return _Stream(secure, self._tcp)

    def get_extra_info(self, info: str) -> bool | None:
        """An idle connection that can be read has been closed by its server."""
        return self._tcp.socket.is_readable() if info == "is_readable" else None
