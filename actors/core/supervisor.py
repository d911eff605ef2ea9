"""A supervisor owns actors, and keeps one's failure from the others."""

import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

import trio

from atomic.actors.core.actor import Actor, Ref

M = TypeVar("M")


def lone(error: BaseException) -> BaseException:
    """The one error inside nested exception groups, or the group if it holds several."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


@contextlib.contextmanager
def unwrapped() -> Iterator[None]:
    """An error that is alone in its exception group leaves the block bare, so that `except` can catch it."""
    try:
        yield
    except BaseExceptionGroup as group:
        raise lone(group) from None


class Supervisor:
    """Its children live in one nursery, and their failures go to `on_failure`."""

    def __init__(self, nursery: trio.Nursery, on_failure: Callable[[BaseException], None]) -> None:
        self.nursery, self._on_failure = nursery, on_failure

    def start(self, work: Callable[[], Awaitable[object]]) -> None:
        self.nursery.start_soon(self._guard, work)

    def adopt(self, actor: Actor[M]) -> Ref[M]:
        """An address for an actor that the caller will run, with `Ref.live`."""
        return Ref(actor, self.start)

    def spawn(self, actor: Actor[M]) -> Ref[M]:
        ref = self.adopt(actor)
        self.start(ref.live)
        return ref

    def keep_alive(self, service: Callable[[], Awaitable[object]], restarts_per_minute: int = 5) -> None:
        """Starts the service again whenever it fails. The failure that exceeds the budget is reported."""

        async def restarting() -> object:
            failures: deque[float] = deque(maxlen=restarts_per_minute + 1)
            while True:
                try:
                    return await service()
                except Exception:
                    failures.append(trio.current_time())
                    if len(failures) > restarts_per_minute and failures[-1] - failures[0] < 60:
                        raise
                await trio.lowlevel.checkpoint()

        self.start(restarting)

    async def _guard(self, work: Callable[[], Awaitable[object]]) -> None:
        try:
            await work()
        except Exception as error:
            self._on_failure(lone(error))
