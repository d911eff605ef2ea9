"""Where in a run a task is: its workflow, its branch, and the steps that it comes after."""

import contextlib
import contextvars
import math
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator

import msgspec
import trio

from atomic.actors.turns import Ticket, Turns
from atomic.journal.codec import Codec
from atomic.journal.failures import failed_steps
from atomic.journal.replay import Key
from atomic.journal.state import Node, RunState
from atomic.values import limits
from atomic.values.budget import Budget
from atomic.values.checking import check
from atomic.values.errors import NotReplayable
from atomic.values.storable import name_too_long

_DEEPEST_CONTEXT = 32
"""How far an error's chain of contexts is followed, since an author's code can make it a loop."""


class WorkflowCall(msgspec.Struct, eq=False):
    """One call of a workflow: the run's own, or a nested one."""

    codec: Codec
    cwd: str
    node: int | None = None
    outer: "WorkflowCall | None" = None
    budget: Budget | None = None
    scope: trio.CancelScope = msgspec.field(default_factory=trio.CancelScope)
    spent: str | None = None
    """Why its own budget stopped it."""

    @property
    def depth(self) -> int:
        """How many workflows are around this one."""
        return self.outer.depth + 1 if self.outer else 0

    def outermost_first(self) -> "list[WorkflowCall]":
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
        """Return the tail of a branch that goes on after these branches, which all began at `before`."""
        steps = sorted({step for tail in set(tails) - {before} for step in tail.steps})
        return Tail(tuple(steps)) if steps else before


class Slot:
    """A branch's share of a `map`'s concurrency."""

    __slots__ = ("held", "pool")

    def __init__(self, pool: "Pool") -> None:
        self.pool = pool
        self.held = True

    def free(self) -> None:
        """Let another branch have the slot, because this one has ended or only waits."""
        if self.held:
            self.held = False
            self.pool.give_back()

    async def hold(self, *, force: bool) -> None:
        """Take the slot back, with those of the maps around it. Replay does no work, so it can `force` a full pool."""
        slot: Slot | None = self
        while slot:
            pool = slot.pool
            if not slot.held and (force or pool.used < pool.limit):
                slot.held = True
                pool.used += 1
            elif not slot.held:
                ticket = Ticket()
                pool.queue.append((slot, ticket))
                await pool.turns.wait(ticket)
                continue
            slot = pool.outer


class Pool:
    """Keeps a `map` to its concurrency. `start` is called with the number of new branches that there is room for."""

    def __init__(self, turns: Turns, limit: int, items: int, outer: Slot | None, start: Callable[[int], None]) -> None:
        self.turns = turns
        self.limit = limit
        self.outer = outer
        self._start = start
        self.unstarted = items
        self.unfinished = items
        self.used = 0
        self.queue: deque[tuple[Slot, Ticket]] = deque()

    def give_back(self) -> None:
        """Take a slot back. A map whose branches all wait gives up its own slot in the map around it."""
        self.used -= 1
        self.fill()
        if self.outer and self.unfinished and not self.used:
            self.outer.free()

    def fill(self) -> None:
        """Give free slots first to the branches that want theirs back, and then to new ones."""
        while self.queue and (self.used < self.limit or self.queue[0][0].held):
            slot, ticket = self.queue.popleft()
            if ticket.task and not slot.held:
                slot.held = True
                self.used += 1
            self.turns.wake(ticket)
        count = min(self.limit - self.used, self.unstarted)
        if count > 0:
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
        "item_key",
        "open",
        "path",
        "slot",
        "tail",
        "task",
        "timeouts",
    )

    def __init__(self, path: str, frame: WorkflowCall, tail: Tail, slot: Slot | None, parent: "Branch | None") -> None:
        self.path = path
        self.frame = frame
        self.tail = tail
        self.slot = slot
        self.timeouts: tuple[int, ...] = parent.timeouts if parent else ()
        """The `ctx.timeout` blocks that it is in."""
        self.cleanup: BaseException | None = parent.cleanup if parent else None
        """The cancellation that it is cleaning up after."""
        self.after_error: bool = parent.after_error if parent else False
        """Whether it was started from a `finally` or `except` block that a step's error was passing through."""
        self.item_key: str | None = parent.item_key if parent else None
        """What tells people its steps from those of the other items of a map."""
        self.task = trio.lowlevel.current_task()
        self._counts: dict[tuple[str, str], int] = {}
        self.open: dict[str, None] = {}
        """The keys of the `ctx.branch` blocks that began in it and are open."""
        self.ended: list[Tail] = []
        """The tails of those that have ended."""

    def key(self, kind: str, name: str) -> Key:
        """Count one more step of this kind and name in the branch, and return its key."""
        if not isinstance(name, str):  # The journal would store it, and could then not read the run.
            check(name, str, "A step's name")
        occurrence = self._counts[kind, name] = self._counts.get((kind, name), -1) + 1
        return self.path, kind, name, occurrence

    def next_key(self, kind: str, name: str) -> Key:
        """Return what `key` would, without counting the occurrence."""
        return self.path, kind, name, self._counts.get((kind, name), -1) + 1


class CurrentStep:
    """What a tool's function can know of its own call."""

    __slots__ = ("_branch", "_node", "_state", "attempt", "before_writing", "cancelled")

    def __init__(self, state: RunState, node: Node, branch: Branch) -> None:
        self._branch = branch
        self._state = state
        self._node = node
        self.attempt = node.attempts
        """Counts from 1, across retries and resumes."""
        self.cancelled = False
        """A sync function cannot be interrupted, so a long one should look here and return."""
        self.before_writing: Callable[..., None] | None = None
        """Is called, by `tool_writes.py` alone, just before the function does something that may change a file."""

    @property
    def name(self) -> str:
        """The name that the workflow gave the step."""
        return self._node.start.name

    @property
    def index(self) -> int:
        """The step's number in its run."""
        return self._node.index

    @property
    def idempotency_key(self) -> str:
        """A string that is the same on every attempt of this step, and on no other step."""
        return self._state.node_id(self._node)


PLACE: contextvars.ContextVar[Branch | CurrentStep | None] = contextvars.ContextVar("place", default=None)
"""Where the current task is: in a branch of a body, in a tool's function, or outside any run."""


def current_step() -> CurrentStep:
    """Return the step that the calling tool function runs in. Raises `NotReplayable` outside such a function."""
    if isinstance(place := PLACE.get(), CurrentStep):
        return place
    raise NotReplayable("current_step() works only inside a function that ctx.tool calls.")


def branch_of_current_step() -> Branch:
    """Return the branch that asked for the step in which the calling tool function runs."""
    return current_step()._branch


def node_of_current_step() -> Node:
    """Return the node of the step in which the calling tool function runs."""
    return current_step()._node


def follows_error(branch: Branch) -> bool:
    """Return whether the caller is in a `finally` or `except` block for a step's error or a cancellation."""
    if branch.after_error or branch.cleanup is not None:
        return True
    error = sys.exception()
    return error is not None and next(failed_steps(error, implicit=True), None) is not None


def new_cancellation(branch: Branch) -> BaseException | None:
    """Return the cancellation that is passing through the caller's `finally` or `except` block, if it is a new one."""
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
    """Shield the steps that a cancelled branch starts on its way out, so that a race's loser can still clean up."""
    cancellation = new_cancellation(branch)
    if cancellation is None:
        yield
        return
    before = branch.cleanup, branch.timeouts
    branch.cleanup = cancellation
    branch.timeouts = ()
    try:
        with trio.CancelScope(shield=True):
            yield
    finally:
        branch.cleanup, branch.timeouts = before


def contains(error: BaseException, kinds: tuple[type[BaseException], ...]) -> bool:
    """Return whether the error is of one of these kinds, or is a group that holds such an error."""
    return bool(error.subgroup(kinds)) if isinstance(error, BaseExceptionGroup) else isinstance(error, kinds)


def nearest_branch(what: str) -> Branch:
    """Return the calling task's branch, or that of the task that started it. `what` names the call in an error."""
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
    """Return the branch in which a step is to be taken. Raises `NotReplayable` if replay could not repeat the call."""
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
