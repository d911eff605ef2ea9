"""Sessions for asyncio programs. Each member of a `Session` is used on the runtime's thread."""

import asyncio
import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, Any, cast

from atomic.aio.bridge import Bridge, open_bridge
from atomic.aio.runtime import BridgedChannel, BridgedRuntime, on_asyncio
from atomic.control.presenter import HumanInput
from atomic.control.runtime import Runtime

if TYPE_CHECKING:
    from atomic.sessions.events import Listener
    from atomic.sessions.session import Session

_MEMBERS_WITH_METHODS = ("library", "tasks", "subagents")
"""The members of a session whose own methods must cross the bridge too."""


def _on_this_loop(listener: "Listener") -> "Listener":
    """Return a listener that Trio's thread may call, and that passes each event to the caller's loop."""
    loop = asyncio.get_running_loop()
    return lambda event: loop.call_soon_threadsafe(listener, event)


class _BridgedObject:
    """Stands for an object of Trio's thread, where each of its attributes is read and each method is called."""

    def __init__(self, bridge: Bridge, target: Any) -> None:
        self._bridge = bridge
        self._target = target

    def __getattr__(self, name: str) -> Any:
        bridge = self._bridge
        member = bridge.now(lambda: getattr(self._target, name))

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await bridge.call(functools.partial(member, *args, **kwargs))

        def call_sync(*args: Any, **kwargs: Any) -> Any:
            return bridge.now(functools.partial(member, *args, **kwargs))

        if inspect.iscoroutinefunction(member):
            return functools.wraps(member)(call_async)
        if inspect.ismethod(member):
            return functools.wraps(member)(call_sync)
        if name in _MEMBERS_WITH_METHODS:
            return _BridgedObject(bridge, member)
        return member


class _BridgedSession(_BridgedObject):
    """A `Session` for asyncio. The members here are those that take a callback or give a Trio object."""

    @property
    def workflows(self) -> BridgedRuntime:
        """The runtime, acting for this session."""
        return BridgedRuntime(self._bridge, self._target.workflows)

    def bind_human_input(self, human_input: HumanInput | None) -> None:
        """Put the session's questions to this adapter from now on. It is called on the caller's loop."""
        self._bridge.now(lambda: self._target.bind_human_input(on_asyncio(human_input)))

    def subscribe(self, listener: "Listener") -> Callable[[], None]:
        """Call the listener on the caller's loop with every event, and return a function that unsubscribes it."""
        unsubscribe = self._bridge.now(functools.partial(self._target.subscribe, _on_this_loop(listener)))
        return lambda: self._bridge.soon(unsubscribe)

    @contextlib.contextmanager
    def events(self) -> Iterator[BridgedChannel]:
        """Give the events from now on, for `async for`, until the block ends or the session closes."""
        stack = contextlib.ExitStack()
        try:
            channel = self._bridge.now(lambda: stack.enter_context(self._target.events()))
            yield BridgedChannel(self._bridge, channel)
        finally:
            self._bridge.soon(stack.close)


@contextlib.asynccontextmanager
async def open_session(
    runtime: Runtime | None = None,
    *,
    human_input: HumanInput | None = None,
    on_event: "Listener | None" = None,
    **options: Any,
) -> AsyncIterator["Session[Runtime]"]:
    """Open a conversation with the agent from asyncio, for the length of an `async with` block.

    The session has the members of `atomic.Session`, and raises the same errors. Cancelling the task that awaits
    `prompt` aborts the turn. Reading a property holds up the caller's loop until the runtime's thread has answered.

    Args:
        runtime: A runtime from `atomic.aio.open_runtime` to share. Without one, the session has its own.
        human_input: Answers the session's questions. It is called on the caller's loop.
        on_event: A listener that also hears what happens while the session opens. It is called on the caller's loop.
        **options: The other options of `atomic.open_session`.
    """
    from atomic.sessions import opening

    options["human_input"] = on_asyncio(human_input)
    options["on_event"] = _on_this_loop(on_event) if on_event else None
    async with contextlib.AsyncExitStack() as stack:
        if runtime is None:
            bridge = await stack.enter_async_context(open_bridge())
            trio_runtime = None
        else:
            shared = cast(BridgedRuntime, runtime)
            bridge = shared.bridge
            trio_runtime = shared.runtime
        session = await stack.enter_async_context(bridge.enter(lambda: opening.open_session(trio_runtime, **options)))
        yield cast("Session[Runtime]", _BridgedSession(bridge, session))
