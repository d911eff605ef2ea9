"""A worker takes its project's queued, crashed and due runs, lets waiting ones go, and fires the schedules."""

import contextlib
import functools
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import attrs
import trio

from atomic.actors.core import Watched
from atomic.actors.core.supervisor import run_service
from atomic.actors.journal_writer import RunLog, in_thread, read_state
from atomic.actors.requests import Resume
from atomic.control.caller import Caller
from atomic.control.forge_waits import ForgeWaits
from atomic.control.host import Host, due_time
from atomic.control.launching import take_up
from atomic.control.local_server import on_news
from atomic.control.moving import folder_here
from atomic.control.presenter import Presenter
from atomic.control.schedules import Scheduler
from atomic.journal.changes import CHECKOUT
from atomic.journal.events import CrashesCounted, Event, RecordedError, RunChanged
from atomic.journal.presence import remove_if_stale
from atomic.journal.state import RunState
from atomic.journal.store import Lease
from atomic.system.sockets import socket_folder
from atomic.triggers.polling import Poller
from atomic.triggers.table import Triggers
from atomic.values.errors import (
    AtomicError,
    InvalidDefinition,
    InvalidInput,
    WorkflowNotFound,
    WorkflowRunControlError,
    WorkflowRunStorageError,
)

POLL_SECONDS = 0.5
"""The time between looks at what nobody announces: timers, schedules and leases that run out."""
RETRY_SECONDS = 60.0
"""The time before a worker tries again a run that it could not start."""
MOST_SKIPS = 5000
"""The most runs, or kinds of run, that one query of the queue leaves out."""
_REST_PER_LOOK = 4
"""After a look that found nothing, a worker rests for this many times as long as the look took."""
_SHORTEST_UNLOADED_SECONDS = 2.0
"""A run whose timer ends sooner than this stays in memory."""


@attrs.frozen
class _TakenRun:
    lease: Lease
    needs: str
    """The same for all runs of one definition and folder."""
    state: RunState | None
    """`None` if it could not be read."""


class Worker:
    """Runs the service `worker`, which empties the queue, and `scheduler`, `forge` and the polls, which fill it."""

    def __init__(self, host: Host, concurrency: int | None) -> None:
        self._host = host
        self._caller = Caller("program:worker")
        self._clock = host.services.clock
        if concurrency is None:
            concurrency = host.settings.get("worker.concurrency", int, 16)
        if concurrency < 1:
            raise InvalidInput("A worker's concurrency must be 1 or more.")
        self.concurrency = concurrency
        self._most_crashes = host.settings.get("worker.maxCrashes", int, 5)
        self._unload_after = host.settings.get("worker.unloadSeconds", float, 5.0)
        self._skipped_until: dict[str, float] = {}
        """The runs, and the kinds of run, that it leaves in the queue, each with a time on Trio's clock."""
        self._suspect: str | None = None
        """The one run here that has crashed more than once."""
        self._should_look = Watched(True)
        self._is_full = False
        self._stopping = trio.Event()
        self._services_running = Watched(0)
        self.gave_up = trio.Event()
        """Set if taking runs has failed too often to be restarted."""

    def busy(self) -> int:
        """Return how many of this process's runs are at work."""
        return sum(hosted.log.status == "running" for hosted in self._host.runs.value.values())

    async def start(self) -> None:
        """Record in the journal that the project has this worker, and start the services."""
        host = self._host
        host.listen()
        await in_thread(_remove_stale_sockets)
        triggers = host.feature(Triggers)
        await in_thread(triggers.load)
        await in_thread(host.store.enlist, host.owner, host.project)
        for poll in triggers.polls:
            host.start_service(poll.name, Poller(host, poll, self._stopping).run)
        host.start_service("forge", ForgeWaits(host, self._stopping).run)
        if host.notifications:
            host.notifications.start_sending()
        self._services_running.value = 2
        host.supervisor.start(self._supervise_queue)
        host.supervisor.start(self._supervise_scheduler)

    async def stop(self) -> None:
        """Take no more runs, fire no more schedules, and poll no more. The runs that it has go on."""
        self._stopping.set()
        self._wake()
        await self._services_running.until(lambda count: count == 0)

    async def _supervise_scheduler(self) -> None:
        try:
            await run_service("scheduler", self._fire_schedules, self._host.services.diagnose)
        finally:
            self._services_running.set(self._services_running.value - 1)

    async def _supervise_queue(self) -> None:
        host = self._host
        try:
            failure = await run_service("worker", self._watch_queue, host.services.diagnose)
            with contextlib.suppress(WorkflowRunStorageError):  # So that nobody waits for this worker any longer.
                await in_thread(host.store.enlist, host.owner, None)
            if failure:
                self.gave_up.set()
        finally:
            self._services_running.set(self._services_running.value - 1)

    async def _outlasting_outages(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        """Do the work once. A foreseen error, such as a journal that is away, is reported and costs no restart."""
        try:
            await work()
        except AtomicError as error:
            self._host.services.diagnose(name, str(error))
            with trio.move_on_after(1):
                await self._stopping.wait()

    async def _fire_schedules(self) -> None:
        scheduler = Scheduler(self._host, self._caller)
        while not self._stopping.is_set():
            await self._outlasting_outages("scheduler", scheduler.fire_due)
            with trio.move_on_after(POLL_SECONDS):
                await self._stopping.wait()

    def _wake(self) -> None:
        self._should_look.set(True)

    def _wake_if_room(self, state: RunState, _events: list[Event]) -> None:
        if self._is_full and state.status != "running":
            self._wake()

    async def _watch_queue(self) -> None:
        next_unload = trio.current_time()
        with contextlib.ExitStack() as stack:
            stack.callback(on_news(self._host.store, "due", self._wake))
            stack.enter_context(self._host.watching(self._wake_if_room))
            while not self._stopping.is_set():
                self._should_look.value = False
                if trio.current_time() >= next_unload:
                    next_unload = trio.current_time() + POLL_SECONDS
                    await self._unload_waiting_runs()
                await self._outlasting_outages("worker", self._take_runs)
                with trio.move_on_after(POLL_SECONDS):
                    await self._should_look.until(bool)

    async def _unload_waiting_runs(self) -> None:
        now = self._clock()
        presenter = self._host.feature(Presenter)
        async with trio.open_nursery() as nursery:
            for run_id, hosted in self._host.runs.value.items():
                last = hosted.log.state.last
                has_waited = last.status == "waiting" and now - last.at >= self._unload_after
                wakes_soon = last.until and last.until - now <= _SHORTEST_UNLOADED_SECONDS
                if has_waited and not wakes_soon and not presenter.is_asking(run_id):
                    nursery.start_soon(hosted.let_go, "unload")

    async def _take_runs(self) -> None:
        now = trio.current_time()
        self._skipped_until = {name: until for name, until in self._skipped_until.items() if until >= now}
        room = self.concurrency - self.busy()
        self._is_full = room <= 0
        if self._is_full or self._stopping.is_set():
            return
        taken = await in_thread(self._take_and_read, room, list(self._skipped_until)[-MOST_SKIPS:])
        async with trio.open_nursery() as nursery:
            for run in taken:
                nursery.start_soon(self._adopt, run)
        if len(self._skipped_until) > MOST_SKIPS:  # It would take the same ones again at once.
            await trio.sleep(POLL_SECONDS)
        elif len(taken) == room:
            self._wake()
        elif not taken:
            # A look reads every run that waits for its group's turn, and each new one is a cause to look again.
            await trio.sleep(min(POLL_SECONDS, _REST_PER_LOOK * (trio.current_time() - now)))

    def _take_and_read(self, room: int, skip: list[str]) -> list[_TakenRun]:
        """Claim runs and read them in one trip to a thread. The host reads a damaged run again, and says why it is."""
        host = self._host
        taken = []
        for lease, needs, events in host.store.take(host.owner, host.project, room, skip):
            state = None
            with contextlib.suppress(AtomicError):
                state = read_state(host.store, lease.run_id, events)
            taken.append(_TakenRun(lease, needs, state))
        return taken

    async def _adopt(self, run: _TakenRun) -> None:
        try:
            await self._host.adopt(run.lease, run.state, functools.partial(self._continue, run.needs))
        except Exception as error:
            self._leave_in_queue(run.lease.run_id, error)

    async def _continue(self, needs: str, log: RunLog) -> None:
        """Host a run that was taken from the queue, if it is due and this machine can run it."""
        state = log.state
        due = due_time(state)
        if due is None:
            return
        early_by = due - self._clock()
        if early_by > 0 and state.status in ("waiting", "blocked"):  # The journal's clock is ahead of this host's.
            self._skip(state.run_id, min(POLL_SECONDS, early_by))
            return
        folder = folder_here(self._host, state)
        if not (os.path.isdir(folder) or state.files.worktree_named(CHECKOUT)):
            self._leave_in_queue(state.run_id, InvalidInput(f"This host has no folder {folder}."), needs=needs)
            return
        may_start = functools.partial(self._may_retry_after_crash, log) if state.status == "running" else None
        try:
            await take_up(self._host, self._caller, log, Resume(), may_start=may_start)
        except (WorkflowNotFound, InvalidDefinition) as error:
            # Where the code is stored, another run of the same file may have a version that does load.
            has_own_code = state.code.current is not None and state.code.current.stored
            self._leave_in_queue(state.run_id, error, needs=None if has_own_code else needs)
        except WorkflowRunControlError as error:
            # If it was the write that failed, nothing is wrong with the run.
            self._leave_in_queue(state.run_id, error, seconds=4 * POLL_SECONDS if log.failure else None)

    def _skip(self, run_id_or_needs: str, seconds: float) -> None:
        self._skipped_until[run_id_or_needs] = trio.current_time() + seconds

    def _leave_in_queue(
        self, run_id: str, error: Exception, *, needs: str | None = None, seconds: float | None = None
    ) -> None:
        """Leave a run for another host, or for later. With `needs`, leave all the runs that need the same."""
        skipped = needs or run_id
        if skipped not in self._skipped_until:
            self._host.services.diagnose("worker", f"Run {run_id[:8]} stays in the queue: {error}")
        self._skip(skipped, seconds or RETRY_SECONDS)

    def _may_retry_after_crash(self, log: RunLog) -> bool:
        """Count a crash of the run, and return whether to go on with it now. After too many, fail it.

        The count starts again whenever a step finishes. A worker has only one run at a time that has crashed twice,
        so that a run which kills its process does not get its neighbours failed too.
        """
        state = log.state
        now = self._clock()
        finished = sum(node.outcome is not None for node in state.nodes)
        count = 1
        if state.crashes and state.crashes.finished_steps == finished:
            count += state.crashes.crashes
        if count >= self._most_crashes:
            why = f"Its process died {count} times in a row without finishing a step, so workers have given up on it."
            log.append(RunChanged(state.updated_at, "running", "release"))
            log.append(CrashesCounted(now, finished, 0))
            log.append(RunChanged(now, "failed", error=RecordedError("crash_loop", why)))
            self._host.services.diagnose("worker", f"Run {state.run_id[:8]}: {why}")
            return False
        if count > 1:
            if self._suspect and self._suspect != state.run_id and self._host.has(self._suspect):
                self._skip(state.run_id, 2)
                return False
            self._suspect = state.run_id
        log.append(CrashesCounted(state.updated_at, finished, count))
        return True


def _remove_stale_sockets() -> None:
    """Remove the sockets of killed processes. A new one looks stale between `bind` and `listen`, so it is spared."""
    an_hour_ago = time.time() - 3600  # File times go by the real clock.
    for path in socket_folder().glob("*.sock"):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < an_hour_ago:
                remove_if_stale(str(path))


@contextlib.asynccontextmanager
async def working(host: Host, concurrency: int | None = None) -> AsyncIterator[Worker]:
    """Make the host a worker for its project while the block lasts. The default concurrency is the settings'."""
    worker = Worker(host, concurrency)
    await worker.start()
    try:
        yield worker
    finally:
        with trio.CancelScope(shield=True):
            await worker.stop()
