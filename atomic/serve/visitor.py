"""One client of the websocket. It can call the operations, and has a mailbox once it has registered."""

import functools
from typing import Any

import attrs
import msgspec
import trio

from atomic.control.operations.messaging import intercom_of
from atomic.control.rpc import RpcConnection
from atomic.control.runtime import Runtime
from atomic.control.table import Operation
from atomic.intercom.mailbox import Mailbox
from atomic.intercom.messages import ASK_TIMEOUT, as_json, checked_name
from atomic.journal.events import Attachment, Posted
from atomic.serve.access import Access, Forbidden, allows
from atomic.system.jsonrpc import Disconnected, Transport, no_methods, notification
from atomic.values.errors import InvalidInput
from atomic.values.records import Json, to_json

_ACTIONS = ("register", "list", "join", "leave", "send", "ask", "reply", "pending", "status")


@attrs.define(eq=False)
class Visitor:
    """Serves one connection, within what its token allows."""

    _runtime: Runtime
    _access: Access
    _registered: "dict[str, Visitor]"
    """The endpoint's clients, by name."""
    _mailbox: Mailbox | None = None
    _name: str | None = None
    _connection_scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    _closed: trio.Event = attrs.Factory(trio.Event)
    _transport: Transport = attrs.field(init=False)
    _nursery: trio.Nursery = attrs.field(init=False)

    async def serve(self, transport: Transport) -> None:
        """Answer the client's requests until it disconnects, or comes back on another connection."""
        self._transport = transport
        try:
            with self._connection_scope:
                async with trio.open_nursery() as self._nursery:
                    await RpcConnection(transport, self._runtime_for, self._intercom, shared=True).serve()
                    self._connection_scope.cancel()
        finally:
            if self._name and self._registered.get(self._name) is self:
                del self._registered[self._name]
            self._closed.set()

    def _runtime_for(self, operation: Operation, _meta: Json) -> Runtime:
        if not allows(self._access.scope, operation):
            raise Forbidden(f"A token limited to {self._access.scope} does not allow workflow.{operation.name}.")
        caller = self._runtime.acting_as(f"program:{self._name or 'websocket'}").caller
        is_full = self._access.scope == "full"
        return Runtime(self._runtime.host, msgspec.structs.replace(caller, may_see_secrets=is_full))

    async def _intercom(self, method: str, params: Json) -> Json:
        group, _, action = method.partition(".")
        if group != "intercom" or action not in _ACTIONS:
            return await no_methods(method, params)
        if self._access.scope == "read":
            raise Forbidden(f"A token limited to read does not allow {method}.")
        operation = _method(action)
        return await operation(self, **operation.arguments(params))

    @property
    def _own_mailbox(self) -> Mailbox:
        if self._mailbox is None:
            raise InvalidInput('Call intercom.register with {"name": …} first.')
        return self._mailbox

    async def _keep_mailbox_open(self, name: str, cursor: int | None, task_status: "trio.TaskStatus[Mailbox]") -> None:
        async def read(cursor: int, message: Posted) -> None:
            try:
                await self._transport.send(notification("intercom.message", as_json(message) | {"cursor": cursor}))
            except Disconnected:
                self._connection_scope.cancel()
                await trio.sleep_forever()  # To return would mark the message as read.

        intercom = intercom_of(self._runtime.host)
        async with intercom.open_program(name, "external", read, cursor=cursor, holder=self._access.holder) as mailbox:
            task_status.started(mailbox)
            await trio.sleep_forever()

    # The methods. Each one's signature is its request.

    async def on_register(self, name: str, cursor: int | None = None) -> Json:
        """Take a name, and send the client its messages after `cursor`, or else those that it has not been sent."""
        if self._name:
            raise InvalidInput(f"This connection is already registered as {self._name!r}.")
        if cursor is not None and cursor < 0:
            raise InvalidInput("cursor must be 0 or more.")
        self._name = checked_name(name)
        try:
            stale = self._registered.get(name)
            if cursor is not None and stale and self._access.holder in (None, stale._access.holder):
                stale._connection_scope.cancel()  # Its client is back before the server has noticed that it went.
                await stale._closed.wait()
            self._mailbox = await self._nursery.start(self._keep_mailbox_open, name, cursor)
        except BaseException:
            self._name = None
            raise
        self._registered[name] = self
        return await self._own_mailbox.status()

    async def on_send(
        self, to: str, message: str, attachments: list[Attachment] | None = None, id: str | None = None
    ) -> Json:
        """Send a message, without waiting for a reply."""
        return to_json(await self._own_mailbox.send(to, message, attachments, id))

    async def on_ask(
        self,
        to: str,
        message: str,
        attachments: list[Attachment] | None = None,
        id: str | None = None,
        timeout: float = ASK_TIMEOUT,
    ) -> Json:
        """Send a question, and return its reply. It waits for up to `timeout` seconds."""
        return as_json(await self._own_mailbox.ask(to, message, attachments, id, timeout))

    async def on_reply(self, reply_to: str, message: str, attachments: list[Attachment] | None = None) -> Json:
        """Answer the question that `reply_to` names."""
        return to_json(await self._own_mailbox.reply(reply_to, message, attachments))

    async def on_list(self) -> Json:
        """List the sessions that the client can write to."""
        return await self._own_mailbox.directory()

    async def on_join(self, group: str) -> Json:
        """Join a group."""
        return await self._own_mailbox.join(group)

    async def on_leave(self, group: str) -> Json:
        """Leave a group."""
        return await self._own_mailbox.leave(group)

    async def on_pending(self) -> Json:
        """List the questions that wait for the client's reply."""
        return [as_json(each) for each in await self._own_mailbox.pending()]

    async def on_status(self) -> Json:
        """Describe the client's own mailbox."""
        return await self._own_mailbox.status()


@functools.cache
def _method(action: str) -> Operation:
    function: Any = getattr(Visitor, f"on_{action}")
    return Operation(f"intercom.{action}", function)
