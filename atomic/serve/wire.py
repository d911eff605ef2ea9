"""A client's socket. Trio's own stream passes through the scheduler twice as often, which is most of a frame's cost."""

import os

import trio

PATIENCE = 60.0
"""Seconds for which a client may leave a frame unread."""


class Wire(trio.abc.Stream):
    """It cancels `connection` when the client has stopped reading."""

    def __init__(self, stream: trio.SocketStream, connection: trio.CancelScope) -> None:
        self._stream, self._socket, self._connection = stream, stream.socket, connection

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        """No checkpoint while there is room: the websocket has just passed one, for its lock."""
        try:
            sent = os.write(self._socket.fileno(), data)
        except OSError:  # The stream waits, or raises it as Trio's error.
            sent = 0
        if sent < len(data):
            with trio.move_on_after(PATIENCE):
                return await self._stream.send_all(data[sent:])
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
