"""The table of operations over JSON-RPC, for every transport: `workflow.<operation>`."""

import contextlib
import itertools
from collections.abc import AsyncGenerator, Callable
from typing import Any, Protocol

import trio

from atomic.actors.core import lone
from atomic.control.host import Host
from atomic.control.table import OPERATIONS, Operation
from atomic.system.jsonrpc import Disconnected, Handler, Peer, RpcError, Transport, error_json, no_methods
from atomic.values import limits
from atomic.values.errors import InvalidInput
from atomic.values.records import Json, from_json, to_json


class Served(Protocol):
    """A runtime that acts for one caller. It has a method for each operation."""

    @property
    def host(self) -> Host:
        """The runtime's host."""


class RpcConnection:
    """Serves the operations to one client. A subscription replies with its number, and its items follow.

    Args:
        transport: The connection to the client.
        runtime_for: Returns the runtime for a request, given its operation and its `_meta`. It may raise to refuse.
        others: Handles every method that is no operation.
        shared: Whether the transport takes several senders at once.
    """

    def __init__(
        self,
        transport: Transport,
        runtime_for: Callable[[Operation, Json], Served],
        others: Handler = no_methods,
        *,
        shared: bool = False,
    ) -> None:
        self.peer = Peer(transport, self._handle, shared=shared)
        self._runtime_for = runtime_for
        self._others = others
        self._numbers = itertools.count(1)
        self._subscriptions: dict[int, trio.CancelScope] = {}
        self._nursery: trio.Nursery

    async def serve(self) -> None:
        """Answer requests until the connection closes, which ends its subscriptions."""
        async with trio.open_nursery() as self._nursery:
            await self.peer.run()
            self._nursery.cancel_scope.cancel()

    async def _handle(self, method: str, params: Json) -> Json:
        group, _, name = method.partition(".")
        if method == "workflow.unsubscribe":
            return self._unsubscribe(params)
        if group != "workflow" or name not in OPERATIONS:
            return await self._others(method, params)
        operation = OPERATIONS[name]
        meta = params.pop("_meta", None) if isinstance(params, dict) else None
        runtime = self._runtime_for(operation, meta)
        if not operation.streams:
            try:
                return to_json(await operation(runtime, **operation.arguments(params)))
            except OverflowError:
                numbers = ", ".join(name for name, value in params.items() if isinstance(value, int | float))
                raise InvalidInput(f"A number is too large: {numbers}.") from None
        return self._subscribe(operation, runtime, params)

    def _subscribe(self, operation: Operation, runtime: Served, params: Json) -> Json:
        """Start a subscription, and return its number and cursor. Each accepts a cursor, and some have use for it."""
        cursor = None
        if isinstance(params, dict):
            cursor = from_json(params.pop("cursor", None), int | None, "cursor")
        arguments = operation.arguments(params)
        if any(parameter.name == "cursor" for parameter in operation.parameters):
            arguments["cursor"] = cursor
        if len(self._subscriptions) >= limits.RPC_SUBSCRIPTIONS:
            raise InvalidInput(f"A connection may have {limits.RPC_SUBSCRIPTIONS} subscriptions. End one first.")
        number = next(self._numbers)
        self._subscriptions[number] = trio.CancelScope()
        self._nursery.start_soon(self._publish, number, operation(runtime, **arguments))
        # A cursor does not advance: what the client has yet to read, or to catch up with, may be of any age.
        if cursor is None:
            cursor = round(runtime.host.services.clock() * 1000)
        return {"subscription": number, "cursor": cursor}

    def _unsubscribe(self, params: Json) -> bool:
        """End a subscription, and return whether there was one with that number."""
        number = params.get("subscription") if isinstance(params, dict) else None
        if not isinstance(number, int) or number not in self._subscriptions:
            return False
        self._subscriptions[number].cancel()
        return True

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


class Client:
    """Calls the operations of a runtime at the other end of a connection.

    Args:
        transport: The connection to the runtime.
        meta: Goes with every request, as its `_meta`.
        others: Handles every notification that is no part of a subscription.
        backlog: How many unread items a subscription may have before it holds up the whole connection.
    """

    def __init__(
        self, transport: Transport, meta: Json = None, others: Handler = no_methods, backlog: float = 64
    ) -> None:
        self.peer = Peer(transport, on_notice=self._notice)
        self._backlog = backlog
        self.cursor: int | None = None
        """The earliest cursor of its subscriptions, which serves to take up any of them again."""
        self._meta = {"_meta": meta} if meta else {}
        self._others = others
        self._subscribing = trio.Lock()
        self._subscriptions: dict[int, trio.MemorySendChannel[Json]] = {}

    async def run(self) -> None:
        """Read replies and items until the connection closes."""
        try:
            await self.peer.run()
        finally:
            for items in self._subscriptions.values():
                items.close()

    async def call(self, operation: Operation, request: Json) -> Json:
        """Return an operation's reply as JSON, or raise its error with its own type."""
        try:
            return await self.peer.call(f"workflow.{operation.name}", request | self._meta)
        except RpcError as error:
            raise error.typed() from None

    async def items(self, operation: Operation, request: Json) -> AsyncGenerator[Any, None]:
        """Give the items of a subscription. Raises `Disconnected` if the connection ends first."""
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
