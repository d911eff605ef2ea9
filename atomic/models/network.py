"""Trio's sockets, as httpcore2 wants them.

Its own back end sets up a timeout for every read, tries each read before it waits, and has Trio's TLS, which goes
through the scheduler several times for one record. That is most of the cost of a piece of a stream. Here only
connecting has a timeout: the caller's deadline covers the rest.
"""

import contextlib
import os
import ssl
from collections.abc import Iterator

import anyio
import anyio.abc
import httpcore2
import trio
from anyio.streams.tls import TLSStream

_BROKEN = (OSError, trio.BrokenResourceError, trio.ClosedResourceError, anyio.BrokenResourceError)
_CONNECT_SECONDS = 30


class Network(httpcore2.AsyncNetworkBackend):
    async def connect_tcp(self, host: str, port: int, *_: object, **_options: object) -> httpcore2.AsyncNetworkStream:
        with _connecting():
            stream = await trio.open_tcp_stream(host, port)
        return _Stream(_Tcp(stream), stream.socket)


@contextlib.contextmanager
def _connecting() -> Iterator[None]:
    try:
        with trio.fail_after(_CONNECT_SECONDS):
            yield
    except trio.TooSlowError:
        raise httpcore2.ConnectError(f"No answer in {_CONNECT_SECONDS} s.") from None
    except anyio.EndOfStream:
        raise httpcore2.ConnectError("The server hung up during the TLS handshake.") from None
    except _BROKEN as error:
        raise httpcore2.ConnectError from error


class _Tcp(anyio.abc.ByteStream):
    """What is sent is held until its reply is read, so that a request's head and body leave together."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self._unsent: list[bytes] = []

    async def send(self, item: bytes) -> None:
        self._unsent.append(item)

    async def receive(self, max_bytes: int = 1 << 16) -> bytes:
        if self._unsent:
            await self._flush()
        while True:
            await trio.lowlevel.wait_readable(descriptor := self._stream.socket.fileno())
            try:
                if data := os.read(descriptor, max_bytes):
                    return data
            except BlockingIOError:
                continue
            raise anyio.EndOfStream

    async def _flush(self) -> None:
        data, self._unsent = b"".join(self._unsent), []
        with contextlib.suppress(trio.BrokenResourceError):  # A server may refuse a request before it has read it all.
            await self._stream.send_all(data)

    async def send_eof(self) -> None:
        await self._flush()
        await self._stream.send_eof()

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Stream(httpcore2.AsyncNetworkStream):
    def __init__(self, stream: anyio.abc.ByteStream, socket: trio.socket.SocketType) -> None:
        self._stream, self._socket = stream, socket

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        try:
            return await self._stream.receive(max_bytes)
        except anyio.EndOfStream:
            return b""
        except _BROKEN as error:
            raise httpcore2.ReadError from error

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        try:
            if buffer:
                await self._stream.send(buffer)
        except _BROKEN as error:
            raise httpcore2.WriteError from error

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore2.AsyncNetworkStream:
        try:
            with _connecting():
                secure = await TLSStream.wrap(
                    self._stream,
                    server_side=False,
                    hostname=server_hostname,
                    ssl_context=ssl_context,
                    standard_compatible=False,  # HTTP marks its own ends, and servers seldom close TLS in form.
                )
        except BaseException:
            with trio.CancelScope(shield=True):
                await self.aclose()
            raise
        return _Stream(secure, self._socket)

    def get_extra_info(self, info: str) -> bool | None:
        """An idle connection that can be read has been closed by its server."""
        return self._socket.is_readable() if info == "is_readable" else None
