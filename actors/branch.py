"""Where in a run a task is: its workflow, its branch, and the steps that it comes after."""

import contextlib
import contextvars
import math
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator

import attrs
import trio

from atomic.actors.turns import Ticket, Turns
from atomic.journal.codec import Codec
from atomic.journal.failures import failed_steps
from atomic.journal.replay import Key
from atomic.journal.state import Node, RunState
from atomic.values import limits
from atomic.values.budget import Budget
from atomic.values.errors import NotReplayable
from atomic.values.storable import name_too_long

_DEEPEST_CONTEXT = 32


@attrs.define(eq=False, repr=False)
class Frame:
    """One call of a workflow: the run's own, or a nested one."""

    codec: Codec
    cwd: str
    node: int | None = None
    outer: "Frame | None" = None
    budget: Budget | None = None
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    spent: str | None = None
    """Why its own budget stopped it."""

    @property
    def depth(self) -> int:
        """How many workflows are around this one."""
        return self.outer.depth + 1 if self.outer else 0

    def outermost_first(self) -> "list[Frame]":
        """Return the frames around this one, and then this one."""
        return [*self.outer.outermost_first(), self] if self.outer else [self]


class Tail:
    """The steps that the next one comes after."""

    __slots__ = ("first", "steps")

    def __init__(self, steps: tuple[int, ...] = ()) -> None:
        self.steps = steps
        self.first: int | None = None
        """The first step that came after them."""

    @staticmethod
    def join(tails: Iterable["Tail"], before: "Tail") -> "Tail":
        steps = sorted({step for tail in set(tails) - {before} for step in tail.steps})
        return Tail(tuple(steps)) if steps else before


class Slot:
    """A branch's share of a `map`'s concurrency."""

    __slots__ = ("held", "pool")

    def __init__(self, pool: "Pool") -> None:
        self.pool, self.held = pool, True

    def free(self) -> None:
        if self.held:
            self.held = False
            self.pool.give_back()

    async def hold(self, *, force: bool) -> None:
        """Takes the slot back, with those of the maps around it. Replay forces, since it does no work."""
        slot: Slot | None = self
        while slot:
            pool = slot.pool
            if not slot.held and (force or pool.used < pool.limit):
                slot.held, pool.used = True, pool.used + 1
            elif not slot.held:
                pool.queue.append((slot, ticket := Ticket()))
                await pool.turns.wait(ticket)
                continue
            slot = pool.outer


class Pool:
    def __init__(self, turns: Turns, limit: int, items: int, outer: Slot | None, start: Callable[[int], None]) -> None:
        self.turns, self.limit, self.outer, self._start = turns, limit, outer, start
        self.unstarted = items
        self.unfinished = items
        self.used = 0
        self.queue: deque[tuple[Slot, Ticket]] = deque()

    def give_back(self) -> None:
        self.used -= 1
        self.fill()
        if self.outer and self.unfinished and not self.used:
            self.outer.free()

    def fill(self) -> None:
        while self.queue and (self.used < self.limit or self.queue[0][0].held):
            slot, ticket = self.queue.popleft()
            if ticket.task and not slot.held:
                slot.held, self.used = True, self.used + 1
            self.turns.wake(ticket)
        if (count := min(self.limit - self.used, self.unstarted)) > 0:
            self.used += count
            self.unstarted -= count
            self._start(count)


class Branch:
    """A line of steps, which belongs to one task. `path` names it the same way on every attempt."""

    __slots__ = (
        "_counts",
        "after_error",
        "cleanup",
        "ended",
        "frame",
        "open",
        "path",
        "slot",
        "tail",
        "task",
        "timeouts",
    )

    def __init__(self, path: str, frame: Frame, tail: Tail, slot: Slot | None, parent: "Branch | None") -> None:
        self.path, self.frame, self.tail, self.slot = path, frame, tail, slot
        self.timeouts: tuple[int, ...] = parent.timeouts if parent else ()
        self.cleanup: BaseException | None = parent.cleanup if parent else None
        """The cancellation that it is cleaning up after."""
        self.after_error: bool = parent.after_error if parent else False
        """Whether it was started from a `finally` or `except` block that a step's error was passing through."""
        self.task = trio.lowlevel.current_task()
        self._counts: dict[tuple[str, str], int] = {}
        self.open: set[str] = set()
        """The keys of the author's own branches from it, and in `ended` the tails of those that are done."""
        self.ended: list[Tail] = []

    def key(self, kind: str, name: str) -> Key:
        occurrence = self._counts[kind, name] = self._counts.get((kind, name), -1) + 1
        return self.path, kind, name, occurrence

    def next_key(self, kind: str, name: str) -> Key:
        """Return what `key` would, without counting the occurrence."""
        return self.path, kind, name, self._counts.get((kind, name), -1) + 1


class CurrentStep:
    """What a tool's function can know of its own call."""

    __slots__ = ("_node", "_state", "attempt", "cancelled")

    def __init__(self, state: RunState, node: Node) -> None:
        self._state, self._node = state, node
        self.attempt = node.attempts
        """Counts from 1, across retries and resumes."""
        self.cancelled = False
        """A sync function cannot be interrupted, so a long one should look here and return."""

    @property
    def name(self) -> str:
        return self._node.start.name

    @property
    def idempotency_key(self) -> str:
        """The same on every attempt of this step, and on no other step."""
        return self._state.node_id(self._node)


PLACE: contextvars.ContextVar[Branch | CurrentStep | None] = contextvars.ContextVar("place", default=None)


def current_step() -> CurrentStep:
    """The step that the calling tool function runs in."""
    if isinstance(place := PLACE.get(), CurrentStep):
        return place
    raise NotReplayable("current_step() works only inside a function that ctx.tool calls.")


def follows_error(branch: Branch) -> bool:
    """Return whether the caller is in a `finally` or `except` block for a step's error or a cancellation."""
    if branch.after_error or branch.cleanup is not None:
        return True
    error = sys.exception()
    return error is not None and next(failed_steps(error, implicit=True), None) is not None


def new_cancellation(branch: Branch) -> BaseException | None:
    """The cancellation that is passing through the caller's `finally` or `except` block, unless already shielded."""
    error = handled = sys.exception()
    for _ in range(_DEEPEST_CONTEXT):
        if error is None or error is branch.cleanup:
            break
        if contains(error, (trio.Cancelled,)):
            return error if error is handled or trio.current_effective_deadline() == -math.inf else None
        error = error.__context__
    return None


@contextlib.contextmanager
def cleanup_shielded(branch: Branch) -> Iterator[None]:
    """What a cancelled branch starts on its way out still runs, or a race's loser could not give back what it took."""
    if (cancellation := new_cancellation(branch)) is None:
        yield
        return
    before = branch.cleanup, branch.timeouts
    branch.cleanup, branch.timeouts = cancellation, ()
    try:
        with trio.CancelScope(shield=True):
            yield
    finally:
        branch.cleanup, branch.timeouts = before


def contains(error: BaseException, kinds: tuple[type[BaseException], ...]) -> bool:
    return bool(error.subgroup(kinds)) if isinstance(error, BaseExceptionGroup) else isinstance(error, kinds)


def nearest_branch(what: str) -> Branch:
    """The calling task's branch, or that of the task that started it."""
    place = PLACE.get()
    if isinstance(place, Branch):
        return place
    if place is None:
        raise NotReplayable(f"{what} is called outside its workflow's body.")
    raise NotReplayable(
        f"{what} is called inside the tool {place.name!r}, which replay skips. "
        "Call it from the workflow's body, or make the tool a nested workflow."
    )


def current_branch(kind: str, name: str) -> Branch:
    """Refuses a call that replay could not repeat."""
    if isinstance(name, str) and len(name) > limits.STEP_NAME_CHARACTERS:
        raise name_too_long(name)
    branch = PLACE.get()
    if type(branch) is not Branch:
        branch = nearest_branch(f"Step {name!r}")
    if branch.task is not trio.lowlevel.current_task():
        raise NotReplayable(
            f"The {kind} {name!r} is called from a task that has no branch, so replay could not tell it from others. "
            "Use ctx.map or ctx.parallel, or begin the task with `with ctx.branch(key):`."
        )
    if abs(trio.current_effective_deadline()) != math.inf:
        raise NotReplayable(
            f"The {kind} {name!r} is called under a Trio deadline, which the journal does not record. "
            "Use `async with ctx.timeout(seconds):`, or the step's own timeout."
        )
    return branch
