"""One chat over JSON-RPC: `session.<method>` beside `workflow.<operation>`, with events as `session.event`."""

import contextlib
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import trio

from atomic.actors.core import Overrun, Watched
from atomic.agent.protocol import Answer
from atomic.control.rpc import RpcConnection
from atomic.control.runtime import Runtime
from atomic.control.table import Operation
from atomic.control.views import PendingInput
from atomic.journal.chats import SessionInfo
from atomic.sessions.events import SessionEvent
from atomic.sessions.opening import open_session
from atomic.sessions.session import Disposition, Session, WhenBusy
from atomic.system.jsonrpc import Disconnected, Transport, no_methods
from atomic.values.messages import Image
from atomic.values.records import Json, camel, to_json

_SESSION_METHODS = (
    "abort",
    "withdraw",
    "hold_queue",
    "release_queue",
    "wait_until_idle",
    "settle",
    "transcript",
    "tree",
    "navigate",
    "fork",
    "compact",
    "set_model",
    "set_thinking_level",
    "set_name",
    "summarise",
    "reload",
)
"""The methods of `Session` whose arguments and results are already fit for JSON."""
_STATE_FIELDS = (
    "id",
    "info",
    "model",
    "thinking_level",
    "busy",
    "held",
    "queued",
    "questions",
    "context",
    "tools",
    "commands",
)
"""The properties of `Session` that `session.state` gives."""


class _Methods:
    """The requests that are not simply a method of `Session`. Each public method is one."""

    def __init__(self, server: "_SessionServer") -> None:
        self._server = server

    @property
    def _session(self) -> Session:
        return self._server.session

    async def prompt(
        self, text: str, images: list[Image] | None = None, schema: Json = None, when_busy: WhenBusy | None = None
    ) -> Answer | None:
        return await self._session.prompt(text, images=images or (), schema=schema, when_busy=when_busy)

    async def submit(self, text: str, images: list[Image] | None = None, when_busy: WhenBusy = "steer") -> Disposition:
        return await self._session.submit(text, images=images or (), when_busy=when_busy)

    async def steer(self, text: str, images: list[Image] | None = None) -> None:
        await self._session.steer(text, images=images or ())

    async def follow_up(self, text: str, images: list[Image] | None = None) -> None:
        await self._session.follow_up(text, images=images or ())

    def answer(self, prompt_id: str, response: Json = None) -> None:
        self._session.answer(prompt_id, response)

    def state(self) -> Json:
        return {camel(name): to_json(getattr(self._session, name)) for name in _STATE_FIELDS}

    def tasks(self) -> Json:
        return [{"id": task.id, "status": task.status, "summary": task.summary} for task in self._session.tasks.list()]

    async def cancel_task(self, task_id: str) -> None:
        await self._session.tasks.cancel(task_id)

    async def sessions(self) -> Sequence[SessionInfo]:
        return await self._session.library.list()

    async def open(self, session: str | None = None) -> Json:
        await self._server.switch(session)
        return self.state()

    def export(self, path: str) -> str:
        return str(self._session.export(path))

    async def import_(self, path: str) -> str:
        return await self._session.library.import_(path)


def _method_table() -> dict[str, Operation]:
    functions = {name: getattr(Session, name) for name in _SESSION_METHODS}
    functions |= {name: function for name, function in vars(_Methods).items() if not name.startswith("_")}
    return {f"session.{camel(name)}": Operation(camel(name), function) for name, function in functions.items()}


METHODS = _method_table()
"""Every `session.` request, by its name in JSON-RPC."""


async def _wait_for_answer(_request: PendingInput) -> None:
    """Leave a question open. The client sees a `question` event, and calls `session.answer`."""
    await trio.sleep_forever()


@attrs.frozen
class _SessionTask:
    """The task that holds a session open."""

    close: trio.Event = attrs.Factory(trio.Event)
    closed: trio.Event = attrs.Factory(trio.Event)


class _SessionServer:
    """Serves one client, whose current session `session.open` replaces."""

    session: Session

    def __init__(
        self, runtime: Runtime, transport: Transport, options: Mapping[str, Any], nursery: trio.Nursery
    ) -> None:
        self._runtime = runtime
        self._options = dict(options)
        self._nursery = nursery
        self.connection = RpcConnection(transport, lambda _operation, _meta: self.session.workflows, self._handle)
        self._methods = _Methods(self)
        self._current: _SessionTask | None = None
        self._events: trio.MemoryReceiveChannel[SessionEvent | Overrun]
        self._published = Watched(None)
        self._sending = trio.Lock()
        self._switching = trio.Lock()

    async def open(self, **chosen: Any) -> None:
        """Open a session with these options. The old one closes only once the new one has opened."""
        old = self._current
        self._current = await self._nursery.start(self._hold_open, self._options | chosen)
        if old:
            old.close.set()
            await old.closed.wait()

    async def switch(self, selector: str | None) -> None:
        """Go over to a stored session, or with `None` to a new one."""
        async with self._switching:
            library = self.session.library
            session_id = None if selector is None else await library.find(selector)
            if session_id != self.session.id:
                await self.open(resume=session_id, latest=False, storage=library)

    async def _hold_open(self, options: dict[str, Any], task_status: "trio.TaskStatus[object]") -> None:
        task = _SessionTask()
        async with open_session(self._runtime, **options) as session:
            session.bind_human_input(_wait_for_answer)
            session.subscribe(lambda _event: self._published.touch())
            with session.events() as self._events:
                self.session = session
                task_status.started(task)
                await task.close.wait()
        task.closed.set()

    async def publish(self) -> None:
        """Send the current session's events to the client, until it goes away."""
        with contextlib.suppress(Disconnected):
            while True:
                await self._published.until(lambda _: self._events.statistics().current_buffer_used)
                await self._flush()

    async def _flush(self) -> None:
        async with self._sending:
            events = self._events
            with contextlib.suppress(trio.WouldBlock):
                for _ in range(events.statistics().current_buffer_used):
                    event = events.receive_nowait()
                    data = {"type": "overrun"} if isinstance(event, Overrun) else to_json(event)
                    await self.connection.peer.notify("session.event", data)

    async def _handle(self, method: str, params: Json) -> Json:
        """Carry out a request. The events that led up to its reply are sent first."""
        operation = METHODS.get(method)
        if operation is None:
            return await no_methods(method, params)
        target = self.session if operation.function.__name__ in _SESSION_METHODS else self._methods
        try:
            result = operation(target, **operation.arguments(params))
            return to_json(await result if inspect.isawaitable(result) else result)
        finally:
            await self._flush()


async def serve(runtime: Runtime, transport: Transport, options: Mapping[str, Any]) -> None:
    """Serve one client until it goes away. `options` are those of `open_session`."""
    async with trio.open_nursery() as nursery:
        server = _SessionServer(runtime, transport, options, nursery)
        await server.open()
        nursery.start_soon(server.publish)
        await server.connection.serve()
        nursery.cancel_scope.cancel()
