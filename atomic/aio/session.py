"""A session's own members, each used on the runtime's thread."""

import asyncio
import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, Any, cast

from atomic.aio.bridge import Bridge, open_bridge
from atomic.aio.runtime import BridgedRuntime, Items, on_asyncio
from atomic.control.presenter import HumanInput
from atomic.control.runtime import Runtime

if TYPE_CHECKING:
    from atomic.sessions.events import Listener
    from atomic.sessions.session import Session

_HOLDERS = ("library", "tasks", "subagents")
"""The members that have methods of their own."""


def _on_this_loop(listener: "Listener") -> "Listener":
    loop = asyncio.get_running_loop()
    return lambda event: loop.call_soon_threadsafe(listener, event)


class _Bridged:
    def __init__(self, bridge: Bridge, target: Any) -> None:
        self._bridge, self._target = bridge, target

    def __getattr__(self, name: str) -> Any:
        bridge = self._bridge
        member = bridge.now(lambda: getattr(self._target, name))
        if inspect.iscoroutinefunction(member):

            async def call(*args: Any, **kwargs: Any) -> Any:
                return await bridge.call(functools.partial(member, *args, **kwargs))

            return call
        if inspect.ismethod(member):
            return lambda *args, **kwargs: bridge.now(functools.partial(member, *args, **kwargs))
        return _Bridged(bridge, member) if name in _HOLDERS else member


class _Session(_Bridged):
    @property
    def workflows(self) -> BridgedRuntime:
        return BridgedRuntime(self._bridge, self._target.workflows)

    def bind_human_input(self, human_input: HumanInput | None) -> None:
        self._bridge.now(lambda: self._target.bind_human_input(on_asyncio(human_input)))

    def subscribe(self, listener: "Listener") -> Callable[[], None]:
        unsubscribe = self._bridge.now(functools.partial(self._target.subscribe, _on_this_loop(listener)))
        return lambda: self._bridge.soon(unsubscribe)

    @contextlib.contextmanager
    def events(self) -> Iterator[Items]:
        stack = contextlib.ExitStack()
        try:
            yield Items(self._bridge, self._bridge.now(lambda: stack.enter_context(self._target.events())))
        finally:
            self._bridge.soon(stack.close)


@contextlib.asynccontextmanager
async def open_session(
    runtime: Runtime | None = None,
    *,
    human_input: HumanInput | None = None,
    on_event: "Listener | None" = None,
    **options: Any,
) -> AsyncIterator["Session"]:
    """`atomic.open_session`, on a runtime from `atomic.aio` or on its own. Callbacks run on the caller's loop."""
    from atomic.sessions import opening

    shared = cast(BridgedRuntime | None, runtime)
    options |= {"human_input": on_asyncio(human_input), "on_event": on_event and _on_this_loop(on_event)}
    async with (
        contextlib.nullcontext(shared.bridge) if shared else open_bridge() as bridge,
        bridge.enter(lambda: opening.open_session(shared.runtime if shared else None, **options)) as session,
    ):
        yield cast("Session", _Session(bridge, session))
