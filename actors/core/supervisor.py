"""Supervision: a failure of one actor or service is reported, and never reaches the others."""

import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple, TypeVar

import trio

from atomic.actors.core.actor import Actor, Ref

M = TypeVar("M")


def lone(error: BaseException) -> BaseException:
    """Return the one error inside nested exception groups, or the group if it holds several."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


@contextlib.contextmanager
def unwrapped() -> Iterator[None]:
    """Raise an error that is alone in its exception group without the group, so that `except` can catch it."""
    try:
        yield
    except BaseExceptionGroup as group:
        raise lone(group) from None


class Supervisor:
    """Runs actors and tasks in one nursery. What one of them raises goes to `on_failure`, and the others go on."""

    def __init__(self, nursery: trio.Nursery, on_failure: Callable[[BaseException], None]) -> None:
        self.nursery = nursery
        self._on_failure = on_failure

    def start(self, work: Callable[[], Awaitable[object]]) -> None:
        """Start a task. It is not restarted if it fails: `run_service` does that."""
        self.nursery.start_soon(self._guard, work)

    def adopt(self, actor: Actor[M]) -> Ref[M]:
        """Return an address for an actor that the caller will run in its own task, with `Ref.live`."""
        return Ref(actor, self.start)

    def spawn(self, actor: Actor[M]) -> Ref[M]:
        """Start an actor in a task of its own, and return its address."""
        ref = self.adopt(actor)
        self.start(ref.live)
        return ref

    async def _guard(self, work: Callable[[], Awaitable[object]]) -> None:
        try:
            await work()
        except Exception as error:
            self._on_failure(lone(error))


class RestartBudget(NamedTuple):
    """How often a service may be restarted, and how soon."""

    restarts: int = 5
    """The most restarts within `seconds`. One more failure stops the service for good."""
    seconds: float = 60.0
    first_delay: float = 0.1
    """Seconds before a restart. It doubles with each earlier failure within `seconds`."""


DEFAULT_BUDGET = RestartBudget()


async def run_service(
    name: str,
    work: Callable[[], Awaitable[object]],
    diagnose: Callable[[str, str], None],
    budget: RestartBudget = DEFAULT_BUDGET,
) -> BaseException | None:
    """Run `work` until it returns, and call it again whenever it raises. Only a cancellation leaves this function.

    Args:
        name: What diagnostics call the service, such as `scheduler`.
        work: One life of the service. It must open what it needs, and close that as it ends.
        diagnose: Is given the name and a message at each failure.
        budget: When to give up.

    Returns:
        `None` if the work returned, or else the failure that exceeded the budget.
    """
    recent_failures: deque[float] = deque()
    while True:
        try:
            await work()
            return None
        except Exception as raised:
            error = lone(raised)
        now = trio.current_time()
        while recent_failures and now - recent_failures[0] >= budget.seconds:
            recent_failures.popleft()
        recent_failures.append(now)
        cause = f"{type(error).__name__}: {error}"
        if len(recent_failures) > budget.restarts:
            count = f"{len(recent_failures)} times within {budget.seconds:g} seconds"
            diagnose(name, f"It has failed {count}, and is not restarted again. {cause}")
            return error
        diagnose(name, f"It failed, and is being restarted. {cause}")
        await trio.sleep(budget.first_delay * 2 ** (len(recent_failures) - 1))
