"""A client's socket. Trio's own stream passes through the scheduler twice as often, which is most of a frame's cost."""

import contextlib
import os
import socket

import trio

from atomic.values import limits


def keep_alive(stream: trio.SocketStream) -> None:
    """Ends the connection once the other machine has been out of reach too long. It might never say so itself."""
    idle = "TCP_KEEPIDLE" if hasattr(socket, "TCP_KEEPIDLE") else "TCP_KEEPALIVE"
    options = {
        idle: limits.WEBSOCKET_STALL_SECONDS / 2,
        "TCP_KEEPINTVL": limits.WEBSOCKET_STALL_SECONDS / 12,
        "TCP_KEEPCNT": 6,
        "TCP_USER_TIMEOUT": limits.WEBSOCKET_STALL_SECONDS * 1000,
    }
    with contextlib.suppress(OSError, AttributeError):  # It has closed already, or only Linux has the last.
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in options.items():
            stream.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), int(value))


class Wire(trio.abc.Stream):
    """It cancels `connection` when the client has stopped reading."""

    def __init__(self, stream: trio.SocketStream, connection: trio.CancelScope) -> None:
        self._stream, self._socket, self._connection = stream, stream.socket, connection
        self._turn = trio.StrictFIFOLock()
        self._waiting = 0

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        """Several tasks may send at once. While there is room, it is no checkpoint."""
        try:
            sent = 0 if self._waiting else os.write(self._socket.fileno(), data)
        except OSError:  # The stream waits, or raises it as Trio's error.
            sent = 0
        if sent < len(data):
            await self._send_slowly(data[sent:])

    async def _send_slowly(self, data: bytes | bytearray | memoryview) -> None:
        self._waiting += 1
        try:
            async with self._turn:
                with trio.move_on_after(limits.WEBSOCKET_STALL_SECONDS):
                    return await self._stream.send_all(data)
        finally:
            self._waiting -= 1
        self._connection.cancel()
        raise trio.BrokenResourceError

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        try:
            await trio.lowlevel.wait_readable(self._socket.fileno())
            return os.read(self._socket.fileno(), max_bytes or 1 << 16)
        except (OSError, ValueError):
            return await self._stream.receive_some(max_bytes)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await self._stream.aclose()
