"""What a run's live steps are doing, and so whether the run works, waits, is blocked, is paused or is stopping."""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator

import trio

from atomic.actors.core import Ref
from atomic.actors.countdown import Countdown
from atomic.actors.journal_writer import RunLog
from atomic.actors.spending import Spending
from atomic.actors.step import Abort, Step, Stopping
from atomic.actors.turns import Ticket, Turns
from atomic.journal import events
from atomic.journal.events import Failure, RunChanged
from atomic.journal.replay import Key
from atomic.journal.statuses import StepStatus
from atomic.values.errors import Blocked


class Activity:
    def __init__(self, log: RunLog, turns: Turns, stop: Callable[[RunChanged], None]) -> None:
        self.log, self.state, self.turns, self.stop = log, log.state, turns, stop
        self.live: dict[int, tuple[Step, Ref[Abort]]] = {}
        self.stopping = False
        self.held = False
        self._thread, self._token = threading.get_ident(), trio.lowlevel.current_trio_token()
        self._count = len(log.state.nodes)
        self._settled: set[int] = set()
        """Steps whose result is queued and not yet committed."""
        self._working: set[int] = set()
        self._unwinding: set[int] = set()
        self._parked: dict[int, Blocked | None] = {}
        """Steps that wait for a person or a time, or with the block that they met."""
        self._tokens = itertools.count(-1, -1)
        """Stand in those three for what is no step."""
        self._unadmitted: list[tuple[Ticket, Key | None]] = []
        self._countdowns: set[Countdown] = set()
        self.spending = Spending(log)
        self.wrap_up_lock = trio.Lock()
        """Lets one stage at a time try the wrap-up that a spent budget allows."""

    # Recording.

    async def flushed(self) -> None:
        try:
            await self.log.flushed()
        except Exception:
            raise Stopping from None  # The log has told the run.

    def has_result(self, index: int) -> bool:
        return index in self._settled or (index < len(self.state.nodes) and bool(self.state.nodes[index].outcome))

    def settle(self, finished: events.StepFinished, *, sync: bool = True) -> None:
        """Queues a step's result. The first for a step wins."""
        if not self.has_result(finished.step):
            self._settled.add(finished.step)
            self._wake()
            self.log.append(finished, sync=sync)

    def mark(self, index: int, status: StepStatus, actor: str | None = None) -> None:
        if not (self.stopping or self.has_result(index)):
            self.log.append(events.StepMarked(time.time(), index, status, actor), sync=bool(actor))

    def soon(self, work: Callable[[], None]) -> None:
        """Runs `work` on the event loop, whichever thread asks."""
        if threading.get_ident() == self._thread:
            work()
        else:
            self._token.run_sync_soon(lambda: None if self.stopping else work())

    def record(self, fact: events.RunFact) -> None:
        if not self.stopping:
            self.log.append(fact, sync=False)

    # Waiting, blocking, pausing and stopping.

    def at_rest(self) -> bool:
        """Whether the body has taken every result that there is."""
        return not (self._settled or self.turns.busy())

    def _readmit(self) -> None:
        for ticket, _ in self._unadmitted:
            self.turns.wake(ticket)
        self._unadmitted.clear()

    def _wake(self) -> None:
        if self.log.status == "waiting":
            self.log.append(RunChanged(time.time(), "running"), sync=False)

    def review(self) -> None:
        """When nothing can go on by itself, the run is blocked or waiting."""
        if self._working or not self._parked or self._settled or self.stopping or self.held:
            return
        if self.turns.busy() or self.log.status != "running" or self._count > len(self.state.nodes):
            return
        if self._unwinding and not any(index < 0 or self.state.nodes[index].start.cleanup for index in self._parked):
            return
        if blocks := [block for block in self._parked.values() if block]:
            block = max(blocks, key=lambda each: each.until or math.inf)
            self.stop(RunChanged(0, "blocked", error=Failure(block.code, str(block)), until=block.until))
        elif any(self.state.nodes[index].start.kind != "timeout" for index in self._parked):
            soonest = min(self.live[index][0].wakes_in(self.state.nodes[index]) for index in self._parked)
            now = time.time()
            self.log.append(RunChanged(now, "waiting", until=now + soonest if soonest < math.inf else None))

    @contextlib.contextmanager
    def unwinding(self, *, yields: bool = False) -> Iterator[None]:
        """Something that is no step is at work, such as a cancelled branch, so the run is not waiting.

        With `yields`, the run does wait once a step of that branch's cleanup does.
        """
        tokens = self._unwinding if yields else self._working
        tokens.add(token := next(self._tokens))
        try:
            yield
        finally:
            tokens.discard(token)

    @contextlib.contextmanager
    def _not_working(self, index: int) -> Iterator[None]:
        worked = index in self._working
        self._working.discard(index)
        try:
            yield
        finally:
            if worked and index in self.live:
                self._working.add(index)

    def rest(self, index: int, resting: bool) -> None:
        """A stage that someone has paused does no work, and waits as a gate does."""
        if index not in self.live:
            return
        if resting:
            self._working.discard(index)
            self._parked[index] = None
            self.review()
        elif index in self._parked:
            self._working.add(index)
            del self._parked[index]
            self._wake()

    async def block(self, block: Blocked, index: int | None = None) -> None:
        """Waits until the block clears by itself. Other branches go on, and when none can, the run stops."""
        ticket = next(self._tokens) if index is None else index
        self._parked[ticket] = block
        try:
            with self._not_working(ticket):
                self.turns.leave()
                await trio.sleep(max(1, block.until - time.time()) if block.until else math.inf)
        finally:
            self._parked.pop(ticket, None)

    @contextlib.contextmanager
    def deadline(self, seconds: float | None) -> Iterator[Countdown]:
        """A timeout that stands still while the run is paused."""
        with trio.CancelScope() as scope:
            countdown = Countdown(scope, math.inf if seconds is None else seconds, paused=self.held)
            self._countdowns.add(countdown)
            try:
                yield countdown
            finally:
                self._countdowns.remove(countdown)

    async def unpaused(self) -> None:
        await self.log.watched.until(lambda _state: not self.held)

    def hold(self, held: bool) -> None:
        if held == self.held:
            return
        self.held = held
        for countdown in self._countdowns:
            countdown.set_paused(held)
        if not held:
            self._readmit()
            self.turns.advance()

    def halt(self) -> None:
        """Cancels every live step, even one under its author's shield, and refuses new ones."""
        self.stopping = True
        for step, _ in self.live.values():
            step.scope.cancel()
        self.turns.abandon(Stopping)
