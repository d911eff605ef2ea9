"""The TCP and TLS connections under httpx2's client, for requests that have a timeout only while they connect.

httpcore2's own connections enter a cancel scope and three context managers for each read, even if it has no timeout.
An answer takes a read for each piece, and they would add a fifth to what a piece costs.
"""

import contextlib
import math
import ssl
from collections.abc import Iterable, Iterator

import httpcore2
import trio

_BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError)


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
        return _Connection(stream, stream.socket)


class _Connection(httpcore2.AsyncNetworkStream):
    def __init__(self, stream: trio.abc.Stream, socket: trio.socket.SocketType) -> None:
        self._stream = stream
        self._socket = socket

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        try:
            return bytes(await self._stream.receive_some(max_bytes))
        except _BROKEN as error:
            raise httpcore2.ReadError(error) from error

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if not buffer:
            return
        try:
            await self._stream.send_all(buffer)
        except _BROKEN as error:
            raise httpcore2.WriteError(error) from error

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore2.AsyncNetworkStream:
        encrypted = trio.SSLStream(self._stream, ssl_context, server_hostname=server_hostname, https_compatible=True)
        try:
            with _connecting(timeout):
                await encrypted.do_handshake()
        except BaseException:
            await trio.aclose_forcefully(self._stream)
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
    except (trio.BrokenResourceError, OSError) as error:
        raise httpcore2.ConnectError(error) from error
