"""The TCP and TLS connections under httpx2's client, for requests that have a timeout only while they connect.

An answer takes one read for each piece, so reads are most of what a stream costs. httpcore2's own connections enter a
cancel scope for each, and Trio's TLS stream passes through the scheduler three times. Here a read waits once.
"""

import contextlib
import math
import os
import ssl
from collections.abc import Iterable, Iterator

import anyio
import anyio.abc
import httpcore2
import trio
from anyio.streams.tls import TLSStream

_BROKEN = (OSError, trio.BrokenResourceError, trio.ClosedResourceError, anyio.BrokenResourceError)


class Network(httpcore2.AsyncNetworkBackend):
    """Opens connections whose reads and writes never time out."""

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[httpcore2.SOCKET_OPTION] | None = None,
    ) -> httpcore2.AsyncNetworkStream:
        with _connecting(timeout):
            stream = await trio.open_tcp_stream(host, port, local_address=local_address)
        return _Connection(_TcpStream(stream), stream.socket)


class _TcpStream(anyio.abc.ByteStream):
    """A Trio socket in the form that AnyIO's TLS stream wraps. It waits before it reads, as a piece is seldom there."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream

    async def receive(self, max_bytes: int = 1 << 16) -> bytes:
        while True:
            descriptor = self._stream.socket.fileno()
            if descriptor < 0:
                raise trio.ClosedResourceError
            await trio.lowlevel.wait_readable(descriptor)
            try:
                data = os.read(descriptor, max_bytes)
            except BlockingIOError:
                continue
            if not data:
                raise anyio.EndOfStream
            return data

    async def send(self, item: bytes) -> None:
        await self._stream.send_all(item)

    async def send_eof(self) -> None:
        await self._stream.send_eof()

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Connection(httpcore2.AsyncNetworkStream):
    def __init__(self, stream: anyio.abc.ByteStream, socket: trio.socket.SocketType) -> None:
        self._stream = stream
        self._socket = socket

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        try:
            return await self._stream.receive(max_bytes)
        except anyio.EndOfStream:
            return b""
        except _BROKEN as error:
            raise httpcore2.ReadError(error) from error

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if not buffer:
            return
        try:
            await self._stream.send(buffer)
        except _BROKEN as error:
            raise httpcore2.WriteError(error) from error

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore2.AsyncNetworkStream:
        try:
            with _connecting(timeout):
                encrypted = await TLSStream.wrap(
                    self._stream,
                    server_side=False,
                    hostname=server_hostname,
                    ssl_context=ssl_context,
                    standard_compatible=False,  # HTTP marks its own ends, and servers seldom close TLS in form.
                )
        except BaseException:
            with trio.CancelScope(shield=True):
                await self._stream.aclose()
            raise
        return _Connection(encrypted, self._socket)

    def get_extra_info(self, info: str) -> bool | None:
        """Answer the pool's question whether an idle connection is readable, which means that its server hung up."""
        return self._socket.is_readable() if info == "is_readable" else None


@contextlib.contextmanager
def _connecting(timeout: float | None) -> Iterator[None]:
    """Limit the time of a block that connects, and raise its errors as httpcore2's."""
    try:
        with trio.fail_after(math.inf if timeout is None else timeout):
            yield
    except trio.TooSlowError as error:
        raise httpcore2.ConnectTimeout(error) from error
    except anyio.EndOfStream:
        raise httpcore2.ConnectError("The server hung up during the TLS handshake (EOF).") from None
    except _BROKEN as error:
        raise httpcore2.ConnectError(error) from error
