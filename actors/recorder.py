"""How the steps of a live run write to its journal."""

import threading
from collections.abc import Callable

import trio

from atomic.actors.journal_writer import RunLog
from atomic.actors.lifecycle import RunLifecycle, Stopping
from atomic.actors.phases import Phase
from atomic.actors.situation import Uncommitted
from atomic.journal.events import RunFact, StepFinished, StepMarked, StepRestarted, StepStarted
from atomic.journal.statuses import StepStatus
from atomic.journal.step_data import StepDetails


class RunRecorder:
    """Queues a run's events, and remembers those of them that a decision needs before they are committed."""

    def __init__(self, log: RunLog, lifecycle: RunLifecycle, clock: Callable[[], float]) -> None:
        self.log = log
        self.state = log.state
        self.clock = clock
        self.uncommitted = Uncommitted()
        self.step_count = len(log.state.nodes)
        """How many steps have started, counting those whose start is only queued."""
        self._lifecycle = lifecycle
        self._thread = threading.get_ident()
        self._token = trio.lowlevel.current_trio_token()

    @property
    def stopping(self) -> bool:
        """Whether the run has begun to stop. Facts and changes of status are then no longer recorded."""
        return self._lifecycle.ending is not None

    async def flushed(self) -> None:
        """Wait until everything queued is committed. Raises `Stopping` if the journal has failed."""
        try:
            await self.log.flushed()
        except Exception:
            raise Stopping from None  # The log has told the run's actor.

    def has_result(self, index: int) -> bool:
        """Return whether the step's result is queued or committed."""
        if index in self.uncommitted.results:
            return True
        nodes = self.state.nodes
        return index < len(nodes) and nodes[index].outcome is not None

    def start(self, started: StepStarted) -> int:
        """Queue the start of a new step, and return the step's index."""
        index = self.step_count
        self.step_count += 1
        self._lifecycle.wake()
        self.log.append(started, sync=False)
        return index

    def restart(self, index: int, details: StepDetails | None = None, *, sync: bool = False) -> None:
        """Queue the start of another attempt at a step."""
        self._lifecycle.wake()
        self.log.append(StepRestarted(self.clock(), index, details), sync=sync)

    def finish(self, result: StepFinished, *, sync: bool = True) -> None:
        """Queue a step's result, unless it already has one."""
        if not self.has_result(result.step):
            self.uncommitted.results[result.step] = result
            self._lifecycle.wake()
            self.log.append(result, sync=sync)

    def mark(self, index: int, status: StepStatus, actor: str | None = None) -> None:
        """Queue a change of status for a step that has no result. One that an `actor` asked for is synced."""
        if not self.stopping and not self.has_result(index):
            self.log.append(StepMarked(self.clock(), index, status, actor), sync=actor is not None)

    def record(self, fact: RunFact) -> None:
        """Queue an event that changes no status."""
        if not self.stopping:
            self.log.append(fact, sync=False)

    def record_effect(self, fact: RunFact) -> None:
        """Do what `record` does, even while the run is stopping. It is for what a step has done, however that ends."""
        if self._lifecycle.phase is not Phase.STOPPED:
            self.log.append(fact, sync=False)

    def record_from_any_thread(self, fact: RunFact) -> None:
        """Do what `record` does, for a caller that may be a sync tool in its thread."""
        if threading.get_ident() == self._thread:
            self.record(fact)
        elif not self.stopping:
            self._token.run_sync_soon(self.record, fact)
