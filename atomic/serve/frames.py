"""Transports that carry JSON-RPC messages as a websocket's text frames."""

import math

import trio
from trio_websocket import CloseReason, ConnectionClosed, WebSocketConnection
from wsproto.frame_protocol import CloseReason as CloseCode

from atomic.serve.client_stream import ClientStream
from atomic.system.jsonrpc import Disconnected
from atomic.values import limits


class ClientFrames:
    """The client's end of a websocket."""

    def __init__(self, socket: WebSocketConnection) -> None:
        self._socket = socket

    async def send(self, message: bytes) -> None:
        """Send a message, or raise `Disconnected`."""
        try:
            await self._socket.send_message(message.decode())
        except ConnectionClosed as closed:
            raise _disconnected(closed.reason) from None

    async def receive(self) -> bytes | str:
        """Return the next message, or raise `Disconnected`."""
        return await _next_message(self._socket)


class ServerFrames:
    """The server's end of a websocket, which limits the size and the rate of the client's frames."""

    def __init__(self, socket: WebSocketConnection, stream: ClientStream) -> None:
        self._socket = socket
        self._stream = stream
        self._due = -math.inf
        """When the frames so far would have been read, at exactly the allowed rate."""

    async def send(self, message: bytes) -> None:
        """Send a message, or raise `Disconnected`. Several tasks may send at once."""
        if self._socket.closed:
            raise _disconnected(self._socket.closed)
        try:
            await self._stream.send_text(message.decode())  # Going through the library would cost a task switch.
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            raise _disconnected(None) from None

    async def receive(self) -> bytes:
        """Return the next message, or raise `Disconnected`. A client may run one second ahead of the rate."""
        frame = await _next_message(self._socket)
        now = trio.current_time()
        self._due = max(self._due, now - 1) + 1 / limits.WEBSOCKET_FRAMES_PER_SECOND
        if self._due > now:
            await trio.sleep_until(self._due)
        data = frame.encode() if isinstance(frame, str) else frame
        if len(data) > limits.WEBSOCKET_FRAME_BYTES:  # The library's own limit counts characters.
            rule = f"A frame may have {limits.WEBSOCKET_FRAME_BYTES} bytes."
            await self._stream.close_with(CloseCode.MESSAGE_TOO_BIG, rule)
            raise Disconnected("The frame is too large.")
        return data


async def _next_message(socket: WebSocketConnection) -> bytes | str:
    try:
        return await socket.get_message()
    except ConnectionClosed as closed:
        raise _disconnected(closed.reason) from None


def _disconnected(closed: CloseReason | None) -> Disconnected:
    if closed and closed.reason:
        return Disconnected(f"The connection closed: {closed.reason}")
    return Disconnected("The connection closed.")
