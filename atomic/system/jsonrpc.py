"""JSON-RPC 2.0 in both directions, over anything that carries whole messages."""

import contextlib
import itertools
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

import msgspec
import trio

from atomic.values import errors, limits
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.records import Json, dump, load

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
REFUSED = -32000
"""The number of an `AtomicError`, whose own code is in the error's `data`."""

Handler = Callable[[str, Json], Awaitable[Json]]
"""A function that is given a method's name and its parameters, and returns the result."""

Send = Callable[[bytes], Awaitable[None]]
"""A function that sends one whole message, or raises `Disconnected`."""


class Disconnected(AtomicError):
    """The other side went away, perhaps after it had acted on the request."""

    code = "disconnected"


class RpcError(AtomicError):
    """An error reply. `number` is its JSON-RPC code, and `code` is Atomic's own, if its `data` has one."""

    def __init__(self, number: int, message: str, data: Json = None) -> None:
        super().__init__(message)
        self.number = number
        self.data = data
        self.code = data.get("code", "rpc_error") if isinstance(data, dict) else "rpc_error"

    def typed(self) -> AtomicError:
        """Return the error as the class that the other side raised, if that is one of Atomic's."""
        for kind in vars(errors).values():
            if isinstance(kind, type) and vars(kind).get("code") == self.code:
                if issubclass(kind, errors.WorkflowRunControlError):
                    return kind(str(self), self.data.get("runId"), self.data.get("failedRuns", ()))
                if kind is errors.FilesConflict:
                    return errors.FilesConflict(str(self), self.data.get("files", {}))
                if issubclass(kind, InvalidInput):
                    return kind(str(self))
        return self


def error_json(error: BaseException) -> Json:
    """Return the `data` of an error reply, which `--json` and the `workflow` tool give too."""
    if not isinstance(error, AtomicError):
        return {"code": "internal_error", "message": repr(error)}
    data: Json = {"code": error.code, "message": str(error)}
    if run_id := getattr(error, "run_id", None):
        data["runId"] = run_id
    if failed_runs := getattr(error, "failed_runs", ()):
        data["failedRuns"] = list(failed_runs)
    if isinstance(error, errors.FilesConflict):
        data["files"] = error.files
    return data


class Transport(Protocol):
    """Carries whole messages. Both methods raise `Disconnected` once the connection has ended."""

    async def send(self, message: bytes) -> None:
        """Send one message."""

    async def receive(self) -> bytes | str:
        """Wait for the next message, and return it."""


class Lines:
    """A transport with one message on each line of a byte stream. A line of over `limit` bytes ends the connection."""

    def __init__(self, stream: trio.abc.Stream, limit: int = limits.RPC_MESSAGE_BYTES) -> None:
        self._stream = stream
        self._limit = limit
        self._buffer = bytearray()

    async def send(self, message: bytes) -> None:
        """Write the message and a newline."""
        try:
            await self._stream.send_all(message + b"\n")
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            raise Disconnected("The connection closed.") from None

    async def receive(self) -> bytes:
        """Return the next line that is not blank."""
        while True:
            line = await self._next_line()
            if line.strip():
                return line

    async def _next_line(self) -> bytes:
        end = self._buffer.find(b"\n")
        while end < 0:
            searched = len(self._buffer)
            if searched > self._limit:
                raise Disconnected(f"A message is larger than {self._limit // 2**20} MiB.")
            with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                self._buffer += await self._stream.receive_some(1 << 16)
            if len(self._buffer) == searched:
                raise Disconnected("The connection closed.")
            end = self._buffer.find(b"\n", searched)
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        return line


async def no_methods(method: str, _params: Json) -> Json:
    """Refuse a request as one for an unknown method. This is the handler of a peer that serves nothing."""
    raise RpcError(METHOD_NOT_FOUND, f"There is no method {method[:200]!r}.")


def notification(method: str, params: Json) -> bytes:
    """Return an encoded message that asks for no reply."""
    return dump({"jsonrpc": "2.0", "method": method, "params": params})


def error_reply(request_id: Json, number: int, message: str, data: Json = None) -> bytes:
    """Return an encoded reply that refuses a request. `request_id` is `None` if the request's id is unknown."""
    error = {"code": number, "message": message}
    if data:
        error["data"] = data
    return dump({"jsonrpc": "2.0", "id": request_id, "error": error})


def _reply_for_error(request_id: Json, error: Exception) -> bytes:
    if isinstance(error, RpcError):
        return error_reply(request_id, error.number, str(error), error.data)
    if isinstance(error, InvalidInput):
        number = INVALID_PARAMS
    elif isinstance(error, AtomicError):
        number = REFUSED
    else:
        number = INTERNAL_ERROR
    data = error_json(error)
    return error_reply(request_id, number, data["message"], data)


class _Request(NamedTuple):
    id: str | int | float
    method: str
    params: Json
    scope: contextlib.AbstractContextManager[object]


class Peer:
    """One end of a connection, which both makes calls and serves them.

    Requests are handled side by side. Notifications are handled in order, and hold up what follows them.

    Args:
        transport: What `run` reads from, and where messages go unless they are given a `send` of their own.
        on_request: Answers each request. What it raises becomes an error reply.
        on_notice: Is given each notification. By default that is `on_request`.
        shared: Whether the transport takes several senders at once. Replies then go straight to it, and may
            overtake notifications.
        cancel_method: The notification by which either side withdraws a request, naming it in `requestId`.
            A withdrawn request is cancelled, and gets no reply.
    """

    def __init__(
        self,
        transport: Transport,
        on_request: Handler = no_methods,
        on_notice: Handler | None = None,
        *,
        shared: bool = False,
        cancel_method: str | None = None,
    ) -> None:
        self._transport = transport
        self._on_request = on_request
        self._on_notice = on_notice or on_request
        self._send_reply: Send = transport.send if shared else self._enqueue
        self._cancel_method = cancel_method
        self._ids = itertools.count(1)
        self._calls: dict[int, trio.MemorySendChannel[Json]] = {}
        """Where the reply goes for each of this side's calls, by its id."""
        self._cancellable: dict[str | int | float, trio.CancelScope] = {}
        """The other side's requests in progress, if it can withdraw them."""
        self._outgoing, self._to_send = trio.open_memory_channel[bytes](16)
        self._open_requests = 0
        self._ended: Disconnected | None = None

    async def run(self) -> None:
        """Serve the transport until the other side goes away, and then cancel its requests."""
        ended = Disconnected("The connection closed.")
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write, nursery.cancel_scope)
                try:
                    while True:
                        await self._read(await self._transport.receive(), nursery)
                except Disconnected as reason:
                    ended = reason
                    nursery.cancel_scope.cancel()
        finally:
            self._ended = ended
            self._to_send.close()
            for call in self._calls.values():
                call.close()

    async def handle(self, message: Json, send: Send) -> None:
        """Handle one decoded message in the calling task, and give any reply to `send`.

        This takes the place of `run` where each message comes with its own way back, as over HTTP.
        """
        if request := await self._dispatch(message, send):
            await self._serve(request, send)

    async def call(self, method: str, params: Json, *, send: Send | None = None) -> Json:
        """Send a request, by `send` if that is given, and return its result.

        Raises:
            RpcError: The other side replied with an error.
            Disconnected: The connection ended before the reply came.
        """
        send = send or self._enqueue
        request_id = next(self._ids)
        self._calls[request_id], replies = trio.open_memory_channel[Json](1)
        try:
            await send(dump({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}))
            reply = await replies.receive()
        except trio.EndOfChannel:
            raise Disconnected(str(self._ended)) from None
        except trio.Cancelled:
            if self._cancel_method:
                with trio.move_on_after(1, shield=True), contextlib.suppress(Disconnected):
                    await send(notification(self._cancel_method, {"requestId": request_id}))
            raise
        finally:
            del self._calls[request_id]
        error = reply.get("error")
        if isinstance(error, dict):
            raise RpcError(error.get("code", INTERNAL_ERROR), str(error.get("message")), error.get("data"))
        if error is not None:
            raise RpcError(INTERNAL_ERROR, str(error))
        return reply.get("result")

    async def notify(self, method: str, params: Json, *, send: Send | None = None) -> None:
        """Send a notification, by `send` if that is given. This waits while the other side is not reading."""
        send = send or self._enqueue
        await send(notification(method, params))

    async def _enqueue(self, data: bytes) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            try:
                self._outgoing.send_nowait(data)
            except trio.WouldBlock:
                await self._outgoing.send(data)
        except trio.BrokenResourceError:
            raise Disconnected(str(self._ended)) from None

    async def _write(self, connection: trio.CancelScope) -> None:
        """Send the queued messages. One task does it, so that cancelling a caller never cuts a message short."""
        with contextlib.suppress(Disconnected):
            async for message in self._to_send:
                await self._transport.send(message)
        connection.cancel()

    async def _read(self, data: bytes | str, nursery: trio.Nursery) -> None:
        try:
            message: Json = load(data)
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            await self._enqueue(error_reply(None, PARSE_ERROR, f"The message is not JSON: {error}"))
            return
        if request := await self._dispatch(message, self._enqueue):
            nursery.start_soon(self._serve, request, self._send_reply, name="request")

    async def _dispatch(self, message: Json, send: Send) -> _Request | None:
        """Return the message if it is a request that the caller must now `_serve`, and deal with any other."""
        match message:
            case {"method": str(method), "id": str() | int() | float() as request_id}:
                if self._open_requests < limits.RPC_OPEN_REQUESTS:
                    self._open_requests += 1
                    return _Request(request_id, method, message.get("params", {}), self._scope_for(request_id))
                busy = f"More than {limits.RPC_OPEN_REQUESTS} requests are in progress."
                await send(error_reply(request_id, REFUSED, busy))
            case {"method": str(method)} if "id" not in message:
                await self._take_notification(method, message.get("params", {}))
            case {"id": call_id} if "method" not in message and ("result" in message or "error" in message):
                if isinstance(call_id, int) and call_id in self._calls:
                    with contextlib.suppress(trio.WouldBlock):  # It is a second reply to one call.
                        self._calls[call_id].send_nowait(message)
            case _:
                given_id = message.get("id") if isinstance(message, dict) else None
                advice = "Send one JSON-RPC object, whose `method` is a string and whose `id` is a string or a number."
                await send(error_reply(given_id if isinstance(given_id, str | int) else None, INVALID_REQUEST, advice))
        return None

    def _scope_for(self, request_id: str | int | float) -> contextlib.AbstractContextManager[object]:
        """Return the scope to serve a request in. It is made now, since the very next message may withdraw it."""
        if not self._cancel_method:
            return contextlib.nullcontext()
        scope = trio.CancelScope()
        self._cancellable[request_id] = scope
        return scope

    async def _take_notification(self, method: str, params: Json) -> None:
        if method != self._cancel_method:
            with contextlib.suppress(AtomicError):  # A notification has no reply to carry the error.
                await self._on_notice(method, params)
            return
        match params:
            case {"requestId": str() | int() | float() as request_id} if request_id in self._cancellable:
                self._cancellable[request_id].cancel()

    async def _serve(self, request: _Request, send: Send) -> None:
        try:
            with request.scope:
                try:
                    result = await self._on_request(request.method, request.params)
                    reply = dump({"jsonrpc": "2.0", "id": request.id, "result": result})
                except Exception as error:
                    reply = _reply_for_error(request.id, error)
                await send(reply)
        except Disconnected:
            pass  # The reader finds that out too.
        finally:
            self._open_requests -= 1
            self._cancellable.pop(request.id, None)
