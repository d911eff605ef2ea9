"""JSON-RPC 2.0 in both directions, over anything that carries whole messages."""

import contextlib
import itertools
from collections.abc import Awaitable, Callable
from typing import Protocol

import msgspec
import trio

from atomic.values import errors, limits
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.records import Json, dump, load

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32601, -32602, -32603
REFUSED = -32000
"""An `AtomicError`, whose own code is in the error's `data`."""


Handler = Callable[[str, Json], Awaitable[Json]]


class Disconnected(AtomicError):
    """The other side went away, perhaps after it had acted on the request."""

    code = "disconnected"


class RpcError(AtomicError):
    def __init__(self, number: int, message: str, data: Json = None) -> None:
        super().__init__(message)
        self.number, self.data = number, data
        self.code = data.get("code", "rpc_error") if isinstance(data, dict) else "rpc_error"

    def typed(self) -> AtomicError:
        """The error as the class that the other side raised, if it is one of Atomic's."""
        for kind in vars(errors).values():
            if isinstance(kind, type) and vars(kind).get("code") == self.code:
                if issubclass(kind, errors.WorkflowRunControlError):
                    return kind(str(self), self.data.get("runId"), self.data.get("failedRuns", ()))
                if issubclass(kind, InvalidInput):
                    return kind(str(self))
        return self


def error_json(error: BaseException) -> Json:
    """The `data` of an error, which `--json` and the `workflow` tool give too."""
    if not isinstance(error, AtomicError):
        return {"code": "internal_error", "message": repr(error)}
    more = {"runId": getattr(error, "run_id", None), "failedRuns": list(getattr(error, "failed_runs", ()))}
    return {"code": error.code, "message": str(error)} | {key: value for key, value in more.items() if value}


class Transport(Protocol):
    """Both methods raise `Disconnected` at the end."""

    async def send(self, message: bytes) -> None: ...

    async def receive(self) -> bytes | str: ...


class Lines:
    """One message on each line of a byte stream."""

    def __init__(self, stream: trio.abc.Stream, limit: int = limits.RPC_MESSAGE_BYTES) -> None:
        self._stream, self._limit = stream, limit
        self._buffer = bytearray()

    async def send(self, message: bytes) -> None:
        try:
            await self._stream.send_all(message + b"\n")
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            raise Disconnected("The connection closed.") from None

    async def receive(self) -> bytes:
        while not (line := await self._line()).strip():
            pass
        return line

    async def _line(self) -> bytes:
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            if (searched := len(self._buffer)) > self._limit:
                raise Disconnected(f"A message is larger than {self._limit // 2**20} MiB.")
            with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                self._buffer += await self._stream.receive_some(1 << 16)
            if len(self._buffer) == searched:
                raise Disconnected("The connection closed.")
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        return line


async def no_methods(method: str, _params: Json) -> Json:
    raise RpcError(METHOD_NOT_FOUND, f"There is no method {method[:200]!r}.")


def notification(method: str, params: Json) -> bytes:
    return dump({"jsonrpc": "2.0", "method": method, "params": params})


def refusal(number: Json, code: int, message: str, data: Json = None) -> Json:
    error = {"code": code, "message": message} | ({"data": data} if data else {})
    return {"jsonrpc": "2.0", "id": number, "error": error}


def _refused(number: Json, code: int, message: str, data: Json = None) -> bytes:
    return dump(refusal(number, code, message, data))


class Peer:
    """Requests are handled side by side. Notifications are handled in order, and hold up what follows them."""

    def __init__(
        self,
        transport: Transport,
        on_request: Handler = no_methods,
        on_notice: Handler | None = None,
        *,
        shared: bool = False,
    ) -> None:
        """A `shared` transport takes several senders at once. Replies then go straight to it, past notifications."""
        self._reply: Callable[[bytes], Awaitable[None]] = transport.send if shared else self._send
        self._transport, self._on_request, self._on_notice = transport, on_request, on_notice or on_request
        self._ids = itertools.count(1)
        self._calls: dict[int, trio.MemorySendChannel[Json]] = {}
        self._outgoing, self._to_send = trio.open_memory_channel[bytes](16)
        self._requests = 0
        self._ended: Disconnected | None = None

    async def run(self) -> None:
        """Serves until the other side goes away, and then cancels its requests."""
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

    async def call(self, method: str, params: Json) -> Json:
        """Raises `RpcError` or `Disconnected`."""
        number = next(self._ids)
        self._calls[number], replies = trio.open_memory_channel[Json](1)
        try:
            await self._send(dump({"jsonrpc": "2.0", "id": number, "method": method, "params": params}))
            reply = await replies.receive()
        except trio.EndOfChannel:
            raise Disconnected(str(self._ended)) from None
        finally:
            del self._calls[number]
        if isinstance(error := reply.get("error"), dict):
            raise RpcError(error.get("code", INTERNAL_ERROR), str(error.get("message")), error.get("data"))
        if error is not None:
            raise RpcError(INTERNAL_ERROR, str(error))
        return reply.get("result")

    async def notify(self, method: str, params: Json) -> None:
        """Waits while the other side is not reading."""
        await self._send(notification(method, params))

    async def _send(self, data: bytes) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            try:
                self._outgoing.send_nowait(data)
            except trio.WouldBlock:
                await self._outgoing.send(data)
        except trio.BrokenResourceError:
            raise Disconnected(str(self._ended)) from None

    async def _write(self, scope: trio.CancelScope) -> None:
        """One task writes, so that cancelling a caller never leaves half a message on the wire."""
        with contextlib.suppress(Disconnected):
            async for message in self._to_send:
                await self._transport.send(message)
        scope.cancel()

    async def _read(self, data: bytes | str, nursery: trio.Nursery) -> None:
        try:
            message: Json = load(data)
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            return await self._send(_refused(None, PARSE_ERROR, f"The message is not JSON: {error}"))
        match message:
            case {"method": str(method), "id": str() | int() | float() as number}:
                if self._requests >= limits.RPC_OPEN_REQUESTS:
                    busy = f"More than {limits.RPC_OPEN_REQUESTS} requests are in progress."
                    return await self._send(_refused(number, REFUSED, busy))
                self._requests += 1
                nursery.start_soon(self._serve, number, method, message.get("params", {}), name="request")
            case {"method": str(method)} if "id" not in message:
                with contextlib.suppress(AtomicError):
                    await self._on_notice(method, message.get("params", {}))
            case {"id": number} if "method" not in message and ("result" in message or "error" in message):
                if isinstance(number, int) and (call := self._calls.get(number)):
                    with contextlib.suppress(trio.WouldBlock):
                        call.send_nowait(message)
            case _:
                number = message.get("id") if isinstance(message, dict) else None
                advice = "Send one JSON-RPC object, whose `method` is a string and whose `id` is a string or a number."
                await self._send(_refused(number if isinstance(number, str | int) else None, INVALID_REQUEST, advice))

    async def _serve(self, number: Json, method: str, params: Json) -> None:
        try:
            reply = dump({"jsonrpc": "2.0", "id": number, "result": await self._on_request(method, params)})
        except RpcError as error:
            reply = _refused(number, error.number, str(error), error.data)
        except Exception as error:
            known, data = REFUSED if isinstance(error, AtomicError) else INTERNAL_ERROR, error_json(error)
            reply = _refused(
                number, INVALID_PARAMS if isinstance(error, InvalidInput) else known, data["message"], data
            )
        try:
            await self._reply(reply)
        except Disconnected:  # The reader finds that out too.
            return
        self._requests -= 1
