"""The table of operations over JSON-RPC, for every transport: `workflow.<operation>`."""

import contextlib
import itertools
import time
from collections.abc import AsyncGenerator, Callable
from typing import Any

import trio

from atomic.actors.core import lone
from atomic.control.table import OPERATIONS, Operation
from atomic.system.jsonrpc import Disconnected, Handler, Peer, RpcError, Transport, error_json, no_methods
from atomic.values import limits
from atomic.values.errors import InvalidInput
from atomic.values.records import Json, from_json, to_json


class Connection:
    """The serving side. A subscription replies with its number, and its items follow as `workflow.item`."""

    def __init__(
        self,
        transport: Transport,
        runtime_for: Callable[[Operation, Json], object],
        others: Handler = no_methods,
        *,
        shared: bool = False,
    ) -> None:
        """`runtime_for` is given the request's `_meta`, and may refuse. `others` handles every other method."""
        self.peer = Peer(transport, self._handle, shared=shared)
        self._runtime_for, self._others = runtime_for, others
        self._numbers = itertools.count(1)
        self._subscriptions: dict[int, trio.CancelScope] = {}
        self._nursery: trio.Nursery

    async def serve(self) -> None:
        async with trio.open_nursery() as self._nursery:
            await self.peer.run()
            self._nursery.cancel_scope.cancel()

    async def _handle(self, method: str, params: Json) -> Json:
        group, _, name = method.partition(".")
        if method == "workflow.unsubscribe":
            number = params.get("subscription") if isinstance(params, dict) else None
            if scope := self._subscriptions.get(number) if isinstance(number, int) else None:
                scope.cancel()
            return bool(scope)
        if group != "workflow" or name not in OPERATIONS:
            return await self._others(method, params)
        operation = OPERATIONS[name]
        runtime = self._runtime_for(operation, params.pop("_meta", None) if isinstance(params, dict) else None)
        if not operation.streams:
            try:
                return to_json(await operation(runtime, **operation.arguments(params)))
            except OverflowError:
                numbers = ", ".join(name for name, value in params.items() if isinstance(value, int | float))
                raise InvalidInput(f"A number is too large: {numbers}.") from None
        cursor = from_json(params.pop("cursor", None) if isinstance(params, dict) else None, int | None, "cursor")
        call = _subscribe(operation, runtime, operation.arguments(params), cursor)
        if len(self._subscriptions) >= limits.RPC_SUBSCRIPTIONS:
            raise InvalidInput(f"A connection may have {limits.RPC_SUBSCRIPTIONS} subscriptions. End one first.")
        self._subscriptions[number := next(self._numbers)] = trio.CancelScope()
        self._nursery.start_soon(self._publish, number, call)
        # A cursor does not advance: what the client has yet to read, or to catch up with, may be of any age.
        return {"subscription": number, "cursor": round(time.time() * 1000) if cursor is None else cursor}

    async def _publish(self, number: int, opened: contextlib.AbstractAsyncContextManager[Any]) -> None:
        ending: Json = {"subscription": number}
        try:
            with self._subscriptions[number]:
                async with opened as items:
                    async for item in items:
                        await self.peer.notify("workflow.item", {"subscription": number, "item": to_json(item)})
        except Exception as error:
            ending["error"] = error_json(lone(error))
        del self._subscriptions[number]
        with contextlib.suppress(Disconnected):
            await self.peer.notify("workflow.end", ending)


def _subscribe(operation: Operation, runtime: object, arguments: dict[str, Any], cursor: int | None) -> Any:
    """One run's `observe` and one stage's `stream` begin with all that there is, and have no use for a cursor."""
    if cursor is not None:
        from atomic.control import catching_up

        if operation.name == "observe" and not arguments:
            return catching_up.observe(runtime, cursor)
        if operation.name == "stream" and "stage_id" not in arguments:
            return catching_up.stream(runtime, cursor, **arguments)
    return operation(runtime, **arguments)


class Client:
    """The calling side."""

    def __init__(
        self, transport: Transport, meta: Json = None, others: Handler = no_methods, backlog: float = 64
    ) -> None:
        """A subscription with `backlog` unread items holds up the whole connection."""
        self.peer, self._backlog = Peer(transport, on_notice=self._notice), backlog
        self.cursor: int | None = None
        """The earliest of its subscriptions', which serves for all of them."""
        self._meta = {"_meta": meta} if meta else {}
        self._others = others
        self._subscribing = trio.Lock()
        self._subscriptions: dict[int, trio.MemorySendChannel[Json]] = {}

    async def run(self) -> None:
        try:
            await self.peer.run()
        finally:
            for items in self._subscriptions.values():
                items.close()

    async def call(self, operation: Operation, request: Json) -> Json:
        try:
            return await self.peer.call(f"workflow.{operation.name}", request | self._meta)
        except RpcError as error:
            raise error.typed() from None

    async def items(self, operation: Operation, request: Json) -> AsyncGenerator[Any, None]:
        """The items of a subscription. Raises `Disconnected` if the connection ends first."""
        send, receive = trio.open_memory_channel[Json](self._backlog)
        async with self._subscribing:
            begun = await self.call(operation, request)
            number = begun["subscription"]
            self.cursor = begun["cursor"] if self.cursor is None else min(self.cursor, begun["cursor"])
            self._subscriptions[number] = send
        try:
            async for notice in receive:
                if "item" in notice:
                    yield operation.reply(notice["item"])
                elif error := notice.get("error"):
                    raise RpcError(0, error["message"], error).typed()
                else:
                    return
            raise Disconnected("The connection closed.")
        finally:
            del self._subscriptions[number]
            receive.close()
            with trio.move_on_after(1, shield=True), contextlib.suppress(Disconnected):
                await self.peer.notify("workflow.unsubscribe", {"subscription": number})

    async def _notice(self, method: str, params: Json) -> Json:
        if method not in ("workflow.item", "workflow.end"):
            return await self._others(method, params)
        if params["subscription"] not in self._subscriptions:  # Its reply came first, and is about to be read.
            with trio.move_on_after(1):
                while self._subscribing.locked() and params["subscription"] not in self._subscriptions:
                    await trio.lowlevel.checkpoint()
        if items := self._subscriptions.get(params["subscription"]):
            with contextlib.suppress(trio.BrokenResourceError):
                await items.send(params)
