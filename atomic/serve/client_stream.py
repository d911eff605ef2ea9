"""The stream of bytes between the websocket endpoint and one client."""

import contextlib
import os
import socket

import trio
from trio_websocket import WebSocketConnection
from wsproto.frame_protocol import CloseReason, FrameProtocol

from atomic.values import limits

_CLOSE_FRAME_START = b"\x88"
"""The first byte of every close frame: the bit for a final frame, and opcode 8."""
_READ_BYTES = 65536


def keep_alive(stream: trio.SocketStream) -> None:
    """Have the system end the connection once the other machine has been out of reach for too long."""
    idle = "TCP_KEEPIDLE" if hasattr(socket, "TCP_KEEPIDLE") else "TCP_KEEPALIVE"
    options = {
        idle: limits.WEBSOCKET_STALL_SECONDS / 2,
        "TCP_KEEPINTVL": limits.WEBSOCKET_STALL_SECONDS / 12,
        "TCP_KEEPCNT": 6,
        "TCP_USER_TIMEOUT": limits.WEBSOCKET_STALL_SECONDS * 1000,
    }
    with contextlib.suppress(OSError, AttributeError):  # It has closed already, or only Linux has the last option.
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in options.items():
            stream.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), int(value))


class ClientStream(trio.abc.Stream):
    """A stream on which several tasks may send whole frames at once, and which tells the client why it closes.

    Args:
        stream: The client's socket, or TLS over it.
        connection: Is cancelled when the client has stopped reading.
    """

    def __init__(self, stream: trio.abc.Stream, connection: trio.CancelScope) -> None:
        self.websocket: WebSocketConnection | None = None
        """The websocket that runs on this stream, once its handshake is done."""
        self._stream = stream
        self._connection = connection
        self._framing = FrameProtocol(client=False, extensions=[])
        self._send_lock = trio.StrictFIFOLock()
        self._waiting_senders = 0
        self._may_send_close = True
        """False once a close frame has been sent, or another frame may have been cut short."""

    async def send_text(self, text: str) -> None:
        """Send one text frame."""
        await self.send_all(self._framing.send_data(text))

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        """Send the data, after whatever other tasks are sending. While a plain socket has room, it is no checkpoint."""
        if data[:1] == _CLOSE_FRAME_START:
            self._may_send_close = False
        sent = self._send_without_waiting(data)
        if sent < len(data):
            await self._send_in_turn(data[sent:])

    def _send_without_waiting(self, data: bytes | bytearray | memoryview) -> int:
        """Return how many bytes the socket takes at once. This spares a task switch, most of a small frame's cost."""
        if self._waiting_senders or not isinstance(self._stream, trio.SocketStream):
            return 0
        try:
            return os.write(self._stream.socket.fileno(), data)
        except OSError:  # The stream will wait for room, or raise this as Trio's own error.
            return 0

    async def _send_in_turn(self, data: bytes | bytearray | memoryview) -> None:
        self._waiting_senders += 1
        try:
            async with self._send_lock:
                with trio.move_on_after(limits.WEBSOCKET_STALL_SECONDS):
                    return await self._stream.send_all(data)
            self._connection.cancel()
            raise trio.BrokenResourceError("The client has stopped reading.")
        except BaseException:
            self._may_send_close = False
            raise
        finally:
            self._waiting_senders -= 1

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        """Return the next bytes. Waiting before the read spares one that fails, since a socket is usually empty."""
        # A closed socket's descriptor is -1, and a wait for that would leave a waiter behind in Trio.
        if isinstance(self._stream, trio.SocketStream) and self._stream.socket.fileno() != -1:
            await trio.lowlevel.wait_readable(self._stream.socket)
            try:
                return os.read(self._stream.socket.fileno(), max_bytes or _READ_BYTES)
            except OSError:  # The stream will wait again, or report the end of the connection in Trio's own way.
                pass
        return await self._stream.receive_some(max_bytes)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def close_with(self, code: int, reason: str | None = None) -> None:
        """Send a close frame, if the client is still owed one, and close the stream. It works when cancelled too."""
        if self.websocket and self._may_send_close:
            gone = contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError)
            with trio.move_on_after(1, shield=True), gone:
                await self.send_all(self._framing.close(code, reason))
        await trio.aclose_forcefully(self._stream)

    async def aclose(self) -> None:
        """Close the stream for trio-websocket, which notes the code for a bad frame and does not send it."""
        noted = self.websocket.closed if self.websocket else None
        if noted and noted.code != CloseReason.ABNORMAL_CLOSURE:
            await self.close_with(noted.code, noted.reason)
        else:
            await self._stream.aclose()
