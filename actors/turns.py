"""Wakes a run's body one task at a time, in an order that replay can repeat.

Trio runs the tasks that are ready in random order. So a branch that waits in a `ctx` call is woken only here, and
only when the one woken before it has reached its next wait. Starts and joins go first, in the order in which they
arose, and then results, in the journal's order.
"""

import functools
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable

import trio
from trio.lowlevel import Abort, Task, current_task

from atomic.journal.replay import Turn

GRACE_TICKS = 16
"""Scheduler ticks after which a task is taken to be waiting outside `ctx`, and loses its turn."""

REPLAY_WAIT_SECONDS = 30.0
"""Seconds for which replay waits for a task that is in a wait outside `ctx`, before it passes a result over."""

_END_OF_REPLAY: Turn = -1
_LONGEST_STREAK = 512
"""Results that one task may take in a row, before it lets the event loop serve others."""
_MOST_AT_ONCE = 128
"""Tasks that start in one pass of the scheduler, during which nothing else is served."""


class Ticket:
    """One wait of one task."""

    __slots__ = ("task",)

    def __init__(self) -> None:
        self.task: Task | None = None


class Turns:
    """Decides which task of a run's body goes on next. A task that may run is said to hold the turn.

    Args:
        nursery: Where it starts its own short tasks.
        recorded: The turns that the body had before this process took the run up, in their order.
        optional: Those among them that the body may no longer ask for.
        replaying: Whether the run has a history, which may be so though it has no turns.
        on_replayed: Is called once, when the body has had every recorded turn.
        on_idle: Is called whenever no task holds the turn, and none can be given it.
    """

    def __init__(
        self,
        nursery: trio.Nursery,
        *,
        recorded: Iterable[Turn],
        optional: Collection[Turn],
        replaying: bool,
        on_replayed: Callable[[], None],
        on_idle: Callable[[], None],
    ) -> None:
        self._nursery = nursery
        self._on_replayed = on_replayed
        self._on_idle = on_idle
        self._results = deque(recorded)
        """The turns that are in the journal, and that the body has yet to have."""
        self.replaying = replaying or bool(self._results)
        if self.replaying:
            self._results.append(_END_OF_REPLAY)
        self._ready: deque[Ticket | Callable[[], int]] = deque()
        """Tasks to wake, and functions that start tasks and return how many. They go before any result."""
        self._claims: dict[Turn, Ticket] = {}
        """The tasks that wait for a turn which has yet to come."""
        self.passed: dict[Turn, None] = {}
        """Results that nobody was waiting for. They can still be claimed."""
        self.taken_early: set[Turn] = set()
        """Results that a lone task has had before their commit, because a crash would only have it get them again."""
        self._holders: set[Task] = set()
        self._asleep: set[Ticket] = set()
        self._abandoned: type[BaseException] | None = None
        self._starting = 0
        """How many tasks have been started, and have yet to call `begin`."""
        self._grants = 0
        """How often the turn has been given. While this changes, the body is getting on."""
        self._streak = 0
        self._watching = False
        self._optional = optional
        self.body: Task | None = None
        """The task that calls the workflow's function."""
        self._stalled = False
        """Whether replay is waiting for some task to ask for the next recorded result."""
        self._passing = False
        """Whether it has given that up, and passes over results until one is asked for."""
        self._replay_wait = REPLAY_WAIT_SECONDS

    def busy(self) -> bool:
        """Return whether the body is about to run again."""
        return bool(self._holders or self._starting or self._ready or self._results)

    def is_alone(self) -> bool:
        """Return whether the calling task holds the turn, and no other is about to run."""
        return not (self._ready or self._starting or self._results) and self._holders == {current_task()}

    def arrive(self, turn: Turn) -> None:
        """Queue a turn that has just been committed."""
        if turn in self.taken_early:
            self.taken_early.remove(turn)
        else:
            self._results.append(turn)

    async def take(self, turn: Turn) -> None:
        """Wait until this turn has come. A lone task whose turn is next goes on without yielding."""
        results = self._results
        if results and results[0] == turn and not (self._ready or self._starting) and self._holders == {current_task()}:
            results.popleft()
            self._grants += 1
            self._streak += 1
            if self._streak % _LONGEST_STREAK == 0:  # A long replay must not hold up the event loop.
                await trio.lowlevel.checkpoint()
            return
        ticket = Ticket()
        if turn in self.passed:
            del self.passed[turn]
            self._ready.append(ticket)
        else:
            self._claims[turn] = ticket
        await self.wait(ticket)

    async def wait(self, ticket: Ticket) -> None:
        """Give up the turn until `wake`. A task that is cancelled here has the turn while it unwinds."""
        if self._abandoned:
            with trio.CancelScope(shield=True):  # A body that catches everything must not starve the event loop.
                await trio.sleep(0.001)
            raise self._abandoned
        await trio.lowlevel.checkpoint_if_cancelled()
        task = ticket.task = current_task()

        def abort(_raise_cancel: object) -> Abort:
            ticket.task = None
            self._asleep.discard(ticket)
            self._holders.add(task)
            self._grants += 1
            return Abort.SUCCEEDED

        self._holders.discard(task)
        self.advance()
        if ticket.task and not self._abandoned:
            self._asleep.add(ticket)
            await trio.lowlevel.wait_task_rescheduled(abort)
        else:
            await trio.lowlevel.checkpoint()
        if self._abandoned:
            raise self._abandoned

    def abandon(self, error: type[BaseException]) -> None:
        """Make every wait raise `error`, from now on and even under a shield."""
        self._abandoned = error
        self._results.clear()
        self._ready.clear()
        for ticket in list(self._asleep):
            self._grant(ticket)

    def wake(self, ticket: Ticket) -> None:
        """Queue a waiting task, to be given the turn before any result."""
        self._ready.append(ticket)

    def spawn(self, nursery: trio.Nursery, work: Callable[[], Awaitable[None]], count: int = 1) -> None:
        """Start tasks when their turn comes. They run in any order, so must be alike. Each calls `begin` first."""

        def start(together: int) -> int:
            if nursery.cancel_scope.cancel_called or nursery not in nursery.parent_task.child_nurseries:
                return 0
            for _ in range(together):
                nursery.start_soon(work)
            return together

        for left in range(count, 0, -_MOST_AT_ONCE):
            self._ready.append(functools.partial(start, min(left, _MOST_AT_ONCE)))

    def begin(self) -> None:
        """Give the turn to the calling task, which `spawn` has just started."""
        self._starting -= 1
        self.body = self.body or current_task()
        self._holders.add(current_task())

    def keep(self) -> None:
        """Give the turn to the calling task, which was cancelled in the middle of its work, while it unwinds."""
        self._holders.add(current_task())
        self._grants += 1

    def leave(self) -> None:
        """Give up the turn, because the calling task ends or goes on to work whose timing replay will not repeat."""
        self._holders.discard(current_task())
        self.advance()

    def advance(self) -> None:
        """Give the turn to whichever task is next, unless one holds it."""
        held_up = bool(self._holders)
        while not (self._holders or self._starting or self._abandoned):
            if self._ready:
                self._grant(self._ready.popleft())
                continue
            if not self._results:
                self._on_idle()
                if not self._ready:
                    return
                continue
            turn = self._results.popleft()
            ticket = self._claims.pop(turn, None)
            if turn == _END_OF_REPLAY:
                self.replaying = False
                self._on_replayed()
            elif ticket and ticket.task:
                self._grant(ticket)
            elif ticket or self._passing or not self.replaying or turn in self._optional:
                self.passed[turn] = None
            else:
                self._results.appendleft(turn)
                if not self._stalled:
                    self._stalled = True
                    self._nursery.start_soon(self._wait_for_claim)
                return
        if not (self._watching or self._abandoned) and (held_up or self._results or self._ready):
            self._watching = True
            self._nursery.start_soon(self._watch)

    def _grant(self, entry: Ticket | Callable[[], int]) -> None:
        self._grants += 1
        self._passing = False
        if not isinstance(entry, Ticket):
            self._starting = entry()
        elif task := entry.task:
            entry.task = None
            self._holders.add(task)
            if entry in self._asleep:
                self._asleep.remove(entry)
                trio.lowlevel.reschedule(task)

    async def _watch(self) -> None:
        """Take the turn back from a task that has held it for `GRACE_TICKS`."""
        seen = self._grants
        ticks = 0
        while (self._holders or self._starting) and not self._abandoned:
            await trio.lowlevel.cancel_shielded_checkpoint()
            ticks = ticks + 1 if seen == self._grants else 0
            seen = self._grants
            if ticks >= GRACE_TICKS:
                self._holders.clear()
                self.advance()
        self._watching = False

    async def _wait_for_claim(self) -> None:
        """Wait for a task to ask for the next recorded result. If none can, as after an edit, pass the result over."""
        seen = self._grants
        since = trio.current_time()
        while self.replaying and not self._abandoned:
            for _ in range(GRACE_TICKS):
                await trio.lowlevel.checkpoint()
            if seen != self._grants:
                break
            if trio.current_time() - since > self._replay_wait:
                self._replay_wait = 0
            elif self.body and not self._is_idle(self.body, {ticket.task for ticket in self._asleep}):
                await trio.sleep(0.001)
                continue
            self._passing = True
            break
        self._stalled = False
        self.advance()

    def _is_idle(self, task: Task, asleep: set[Task | None]) -> bool:
        """Return whether the task, and every task that it started, waits in `ctx` or for those tasks."""
        joining = any(frame.f_code.co_qualname == "NurseryManager.__aexit__" for frame, _ in task.iter_await_frames())
        children = [child for nursery in task.child_nurseries for child in nursery.child_tasks]
        waits = task in asleep or (joining and bool(children))
        return waits and all(self._is_idle(child, asleep) for child in children)
