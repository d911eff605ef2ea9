"""The phase that a run is in, and what entering each phase does to its body and its steps."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import NoReturn

import trio

from atomic.actors.countdown import Countdown
from atomic.actors.journal_writer import RunLog
from atomic.actors.phases import TRANSITIONS, Phase
from atomic.actors.turns import Turns
from atomic.journal.events import RecordedError, RunChanged
from atomic.values.exits import Unwinding


class Stopping(Unwinding):
    """The run is stopping, and its body must unwind. It is no `Exception`, so that no handler mistakes it for one."""


class RunLifecycle:
    """Changes a run's phase. Nothing else does, and each change queues the event that tells the journal of it."""

    def __init__(self, log: RunLog, turns: Turns, clock: Callable[[], float], on_stopping: Callable[[], None]) -> None:
        self._log = log
        self._turns = turns
        self._clock = clock
        self._on_stopping = on_stopping
        self._countdowns: dict[Countdown, None] = {}
        self.phase = Phase.RUNNING
        self.waits_until: float | None = None
        """In `WAITING`, the time at which a wait ends by itself, if one does."""
        self.waits = 0
        """How many times the run has entered `WAITING` in this process."""
        self.ending: RunChanged | None = None
        """The event that will record how the run stopped. It is set from the moment that the run begins to stop."""
        self.scopes: set[trio.CancelScope] = set()
        """What stopping cancels. Each live step has its own, which reaches it even under its author's shield."""

    def _enter(self, phase: Phase) -> None:
        if phase not in TRANSITIONS[self.phase]:
            raise RuntimeError(f"A run cannot go from {self.phase} to {phase}.")
        self.phase = phase
        self.waits_until = None

    def wait(self, seconds: float) -> None:
        """Enter `WAITING`. `seconds` is the time until a wait ends by itself, which may be infinite."""
        self._enter(Phase.WAITING)
        self.waits += 1
        now = self._clock()
        if seconds < math.inf:
            self.waits_until = now + seconds
        self._log.append(RunChanged(now, "waiting", until=self.waits_until))

    def wake(self) -> None:
        """Enter `RUNNING` if the run is waiting, because something has happened that it can act on."""
        if self.phase is Phase.WAITING:
            self._enter(Phase.RUNNING)
            self._log.append(RunChanged(self._clock(), "running"), sync=False)

    def pause(self, event: RunChanged) -> None:
        """Enter `PAUSED`, in which timeouts stand still and `StepAdmission` lets no step start."""
        self._enter(Phase.PAUSED)
        self._log.append(event)
        for countdown in self._countdowns:
            countdown.set_paused(True)

    def unpause(self, event: RunChanged) -> None:
        """Go from `PAUSED` back to `RUNNING`."""
        self._enter(Phase.RUNNING)
        self._log.append(event)
        for countdown in self._countdowns:
            countdown.set_paused(False)

    def stop(self, ending: RunChanged) -> None:
        """Enter `STOPPING`: cancel the body and every live step, and refuse new ones.

        The first ending holds, so a body that catches its cancellation cannot turn a quit into a completion. The
        event gets its time when it is recorded, once the body has unwound.
        """
        if self.ending is not None:
            return
        self._enter(Phase.STOPPING)
        self.ending = ending
        self._turns.abandon(Stopping)
        for scope in self.scopes:
            scope.cancel()
        self._on_stopping()

    def fail(self, failure: RecordedError) -> NoReturn:
        """Stop the run as failed, and unwind the calling task in a way that the body cannot catch."""
        self.stop(RunChanged(self._clock(), "failed", error=failure))
        raise Stopping

    def record_ending(self) -> None:
        """Enter `STOPPED`, and queue the event that says how the run stopped."""
        assert self.ending is not None
        self._enter(Phase.STOPPED)
        self.ending.at = self._clock()
        self._log.append(self.ending)

    async def unpaused(self) -> None:
        """Wait for as long as the run is paused. Raises `Stopping` if it has begun to stop."""
        await self._log.watched.until(lambda _state: self.phase is not Phase.PAUSED)
        if self.ending is not None:
            raise Stopping

    @contextlib.contextmanager
    def deadline(self, seconds: float | None) -> Iterator[Countdown]:
        """Cancel the block after so many seconds, not counting the time in which the run is paused."""
        with trio.CancelScope() as scope:
            countdown = Countdown(scope, math.inf if seconds is None else seconds, paused=self.phase is Phase.PAUSED)
            self._countdowns[countdown] = None
            try:
                yield countdown
            finally:
                del self._countdowns[countdown]
