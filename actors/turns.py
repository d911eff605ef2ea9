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

GRACE = 16
"""Scheduler ticks after which a task is taken to be waiting outside `ctx`, and loses its turn."""

PATIENCE = 30.0
"""Seconds for which replay waits for a task that is in a wait outside `ctx`, before it passes a result over."""

_END_OF_REPLAY: Turn = -1
_LONGEST_STREAK = 512
_MOST_AT_ONCE = 128
"""Tasks that start in one pass of the scheduler, during which nothing else is served."""


class Ticket:
    """One wait of one task."""

    __slots__ = ("task",)

    def __init__(self) -> None:
        self.task: Task | None = None


class Turns:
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
        self.replaying = replaying or bool(self._results)
        if self.replaying:
            self._results.append(_END_OF_REPLAY)
        self._ready: deque[Ticket | Callable[[], int]] = deque()
        self._claims: dict[Turn, Ticket] = {}
        self.passed: set[Turn] = set()
        """Results that nobody was waiting for. They can still be claimed."""
        self._holders: set[Task] = set()
        self._asleep: set[Ticket] = set()
        self._abandoned: type[BaseException] | None = None
        self._starting = 0
        self._grants = 0
        self._streak = 0
        self._watching = False
        self._optional = optional
        self._body: Task | None = None
        self._stalled = self._passing = False
        self._patience = PATIENCE

    def busy(self) -> bool:
        """Whether the body is about to run again."""
        return bool(self._holders or self._starting or self._ready or self._results)

    def arrive(self, turn: Turn) -> None:
        self._results.append(turn)

    async def take(self, turn: Turn) -> None:
        """Waits for a result's turn."""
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
            self.passed.remove(turn)
            self._ready.append(ticket)
        else:
            self._claims[turn] = ticket
        await self.wait(ticket)

    async def wait(self, ticket: Ticket) -> None:
        """Gives up the turn until `wake`. A task that is cancelled here has the turn while it unwinds."""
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
        """Every wait raises `error`, from now on and even under a shield."""
        self._abandoned = error
        self._results.clear()
        self._ready.clear()
        for ticket in list(self._asleep):
            self._grant(ticket)

    def wake(self, ticket: Ticket) -> None:
        self._ready.append(ticket)

    def spawn(self, nursery: trio.Nursery, work: Callable[[], Awaitable[None]], count: int = 1) -> None:
        """Starts tasks when their turn comes. They run in any order, so must be alike. Each calls `begin` first."""

        def start(together: int) -> int:
            if nursery.cancel_scope.cancel_called or nursery not in nursery.parent_task.child_nurseries:
                return 0
            for _ in range(together):
                nursery.start_soon(work)
            return together

        for left in range(count, 0, -_MOST_AT_ONCE):
            self._ready.append(functools.partial(start, min(left, _MOST_AT_ONCE)))

    def begin(self) -> None:
        self._starting -= 1
        self._body = self._body or current_task()
        self._holders.add(current_task())

    def keep(self) -> None:
        """The calling task was cancelled in the middle of its work, and has the turn while it unwinds."""
        self._holders.add(current_task())
        self._grants += 1

    def leave(self) -> None:
        """The calling task ends, or goes on to work whose timing replay will not repeat."""
        self._holders.discard(current_task())
        self.advance()

    def advance(self) -> None:
        held_up = bool(self._holders)
        while not (self._holders or self._starting or self._abandoned):
            if self._ready:
                self._grant(self._ready.popleft())
            elif not self._results:
                self._on_idle()
                if not self._ready:
                    return
            elif (turn := self._results.popleft()) == _END_OF_REPLAY:
                self.replaying = False
                self._on_replayed()
            elif (ticket := self._claims.pop(turn, None)) and ticket.task:
                self._grant(ticket)
            elif ticket or self._passing or not self.replaying or turn in self._optional:
                self.passed.add(turn)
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
        """Takes the turn back from a task that keeps it past its grace."""
        seen, ticks = self._grants, 0
        while (self._holders or self._starting) and not self._abandoned:
            await trio.lowlevel.cancel_shielded_checkpoint()
            seen, ticks = self._grants, ticks + 1 if seen == self._grants else 0
            if ticks >= GRACE:
                self._holders.clear()
                self.advance()
        self._watching = False

    async def _wait_for_claim(self) -> None:
        """The next recorded result belongs to a task that has yet to ask for it, unless the workflow was edited."""
        seen, since = self._grants, trio.current_time()
        while self.replaying and not self._abandoned:
            for _ in range(GRACE):
                await trio.lowlevel.checkpoint()
            if seen != self._grants:
                break
            if trio.current_time() - since > self._patience:
                self._patience = 0
            elif self._body and not self._is_idle(self._body, {ticket.task for ticket in self._asleep}):
                await trio.sleep(0.001)
                continue
            self._passing = True
            break
        self._stalled = False
        self.advance()

    def _is_idle(self, task: Task, asleep: set[Task | None]) -> bool:
        """Whether it, and every task that it started, waits in `ctx` or for those tasks."""
        joining = any(frame.f_code.co_qualname == "NurseryManager.__aexit__" for frame, _ in task.iter_await_frames())
        children = [child for nursery in task.child_nurseries for child in nursery.child_tasks]
        return (task in asleep or (joining and bool(children))) and all(
            self._is_idle(each, asleep) for each in children
        )
