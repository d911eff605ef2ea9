"""JSON-RPC messages as a websocket's text frames."""

import math

import trio
from trio_websocket import ConnectionClosed, WebSocketConnection
from wsproto.frame_protocol import FrameProtocol

from atomic.serve.wire import Wire
from atomic.system.jsonrpc import Disconnected
from atomic.values import limits


class Frames:
    def __init__(self, socket: WebSocketConnection) -> None:
        self._socket = socket

    async def send(self, message: bytes) -> None:
        try:
            await self._socket.send_message(message.decode())
        except ConnectionClosed as closed:
            raise _disconnected(closed) from None

    async def receive(self) -> bytes | str:
        try:
            return await self._socket.get_message()
        except ConnectionClosed as closed:
            raise _disconnected(closed) from None


class LimitedFrames(Frames):
    """The server's end. Without TLS it writes to the `wire` itself, which saves a lock and a task switch."""

    def __init__(self, socket: WebSocketConnection, wire: Wire | None = None) -> None:
        super().__init__(socket)
        self._wire, self._framing = wire, FrameProtocol(client=False, extensions=[])
        self._due = -math.inf
        """When the frames so far would have been read, at exactly the rate."""

    async def send(self, message: bytes) -> None:
        if self._wire is None or self._socket.closed:
            return await super().send(message)
        try:
            await self._wire.send_all(self._framing.send_data(message.decode()))
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            raise Disconnected("The connection closed.") from None

    async def receive(self) -> bytes | str:
        frame = await super().receive()
        now = trio.current_time()
        self._due = max(self._due, now - 1) + 1 / limits.WEBSOCKET_FRAMES_PER_SECOND
        if self._due > now:
            await trio.sleep_until(self._due)
        data = frame.encode() if isinstance(frame, str) else frame
        if len(data) > limits.WEBSOCKET_FRAME_BYTES:  # The library's own limit counts characters.
            with trio.move_on_after(1):
                await self._socket.aclose(1009, f"A frame may have {limits.WEBSOCKET_FRAME_BYTES} bytes.")
            raise Disconnected("The frame is too large.")
        return data


def _disconnected(closed: ConnectionClosed) -> Disconnected:
    why = closed.reason and closed.reason.reason
    return Disconnected(f"The connection closed{f': {why}' if why else '.'}")
