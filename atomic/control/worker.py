"""A worker: it takes its project's queued, crashed and due runs, lets waiting ones go, and fires the schedules."""

import contextlib
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING

import trio

from atomic.actors.core import ActorGone, Watched
from atomic.actors.journal_writer import RunLog, in_thread, read_state
from atomic.actors.requests import Halt, Resume
from atomic.control.endpoint import on_news
from atomic.control.host import Hosted, due_time
from atomic.control.launching import recorded_definition, take_up
from atomic.control.presenter import Presenter
from atomic.journal.events import CrashesCounted, Event, Failure, RunChanged
from atomic.journal.presence import remove_if_stale
from atomic.journal.state import RunState
from atomic.journal.store import Lease
from atomic.system.sockets import socket_folder
from atomic.values.errors import AtomicError, InvalidInput, WorkflowRunControlError, WorkflowRunStorageError

if TYPE_CHECKING:
    from atomic.control.runtime import Runtime

TICK = 0.5
"""Seconds between looks at what nobody announces: timers, schedules and leases that run out."""
SECOND_LOOK = 60.0
"""Seconds before it tries again what it could not run."""
MOST_SKIPS = 5000


class Worker:
    def __init__(self, runtime: "Runtime", concurrency: int | None) -> None:
        self._runtime, self._host = runtime.acting_as("program:worker"), runtime.host
        settings = runtime.host.settings
        self.concurrency = settings.get("worker.concurrency", int, 16) if concurrency is None else concurrency
        if self.concurrency < 1:
            raise InvalidInput("A worker's concurrency must be 1 or more.")
        self._most_crashes = settings.get("worker.maxCrashes", int, 5)
        self._unload_after = settings.get("worker.unloadSeconds", float, 5.0)
        self._skips: dict[str, float] = {}
        """The runs, and the kinds of run, that it leaves in the queue, and until when."""
        self._suspect: str | None = None
        self._look = Watched(True)
        self._full = self._stopping = False
        self._stopped = trio.Event()

    def _wake(self) -> None:
        self._look.set(True)

    def _committed(self, state: RunState, events: list[Event]) -> None:
        if self._full and state.status != "running":
            self._wake()

    def busy(self) -> int:
        return sum(hosted.log.status == "running" for hosted in self._host.runs.value.values())

    async def run(self) -> None:
        from atomic.control.schedules import fire_due

        unwatch, ticked = on_news(self._host.store, "due", self._wake), -TICK
        try:
            with self._host.watching(self._committed):
                while not self._stopping:
                    self._look.value = False
                    if time.monotonic() - ticked >= TICK:
                        ticked = time.monotonic()
                        await self._carefully(self._unload)
                        await self._carefully(lambda: fire_due(self._runtime, self._skips))
                    await self._carefully(self._take)
                    with trio.move_on_after(TICK):
                        await self._look.until(bool)
        finally:
            unwatch()
            self._stopped.set()

    async def stop(self) -> None:
        """Takes no more runs. Those that it has go on."""
        if not self._stopping:
            self._stopping = True
            self._wake()
            await self._stopped.wait()
            with contextlib.suppress(WorkflowRunStorageError):
                await in_thread(self._host.store.enlist, self._host.owner, None)

    async def _carefully(self, work: Callable[[], Awaitable[None]]) -> None:
        """A worker outlasts any one failure, such as a journal that is away."""
        try:
            await work()
        except Exception as error:
            self._host.services.diagnose("worker", str(error) if isinstance(error, AtomicError) else repr(error))
            await trio.sleep(1)

    async def _unload(self) -> None:
        now = time.time()
        async with trio.open_nursery() as nursery:
            for run_id, hosted in self._host.runs.value.items():
                last = hosted.log.state.last
                lasting = now - last.at >= self._unload_after and (not last.until or last.until - now > 2)
                if last.status == "waiting" and lasting and not self._host.feature(Presenter).is_asking(run_id):
                    nursery.start_soon(_let_go, hosted, Halt("unload"))

    async def _take(self) -> None:
        now = time.monotonic()
        for name in [name for name, until in self._skips.items() if until < now]:
            del self._skips[name]
        room = self.concurrency - self.busy()
        self._full = room <= 0
        if not (self._full or self._stopping):
            taken = await in_thread(self._take_and_read, room, list(self._skips)[-MOST_SKIPS:])
            async with trio.open_nursery() as nursery:
                for each in taken:
                    nursery.start_soon(self._adopt, *each)
            if len(self._skips) > MOST_SKIPS:  # It would take the same ones again at once.
                await trio.sleep(TICK)
            elif len(taken) == room:
                self._wake()

    def _take_and_read(self, room: int, skip: list[str]) -> list[tuple[Lease, str, RunState | None]]:
        """Saves each run a trip to a thread. One that cannot be read is read again by `claiming`, which says why."""
        host, taken = self._host, []
        for lease, needs, events in host.store.take(host.owner, host.project, room, skip):
            state = None
            with contextlib.suppress(AtomicError):
                state = read_state(host.store, lease.run_id, events)
            taken.append((lease, needs, state))
        return taken

    async def _adopt(self, lease: Lease, needs: str, state: RunState | None) -> None:
        run_id, host = lease.run_id, self._host
        while True:
            try:
                async with host.claiming(run_id, lease, state) as held:
                    if not isinstance(held, Hosted):
                        return await self._continue(held, needs)
            except Exception as error:
                return self._leave(run_id, run_id, error)
            await _let_go(held, Halt("release"))  # An older copy, which has lost its lease or is on its way out.
            await held.wait_until_released()

    async def _continue(self, log: RunLog, needs: str) -> None:
        state = log.state
        due = due_time(state)
        if due is None or (due > time.time() and state.status in ("waiting", "blocked")):
            if due:  # The journal's clock may be ahead of this host's.
                self._skips[state.run_id] = time.monotonic() + min(TICK, due - time.time())
            return
        try:
            if not os.path.isdir(state.created.cwd):
                raise InvalidInput(f"This host has no folder {state.created.cwd}.")
            recorded_definition(self._host, state)
        except AtomicError as error:
            return self._leave(state.run_id, needs, error)
        try:
            if state.status != "running" or self._may_retry(log):
                await take_up(self._host, self._runtime.caller, log, Resume())
        except WorkflowRunControlError as error:  # If it was the write that failed, nothing is wrong with the run.
            self._leave(state.run_id, state.run_id, error, 4 * TICK if log.failure else None)

    def _leave(self, run_id: str, skip: str, error: Exception, seconds: float | None = None) -> None:
        """Another host may be able to run it, or this one later."""
        if skip not in self._skips:
            self._host.services.diagnose("worker", f"Run {run_id[:8]} stays in the queue: {error}")
        self._skips[skip] = time.monotonic() + (seconds or SECOND_LOOK)

    def _may_retry(self, log: RunLog) -> bool:
        """Counts the crashes since the run last finished a step.

        It has only one run at a time that has crashed twice, so that a killer does not take its neighbours with it.
        """
        state, now = log.state, time.time()
        finished = sum(node.outcome is not None for node in state.nodes)
        count = 1
        if state.crashes and state.crashes.finished_steps == finished:
            count += state.crashes.crashes
        if count >= self._most_crashes:
            why = f"Its process died {count} times in a row without finishing a step, so workers have given up on it."
            log.append(RunChanged(state.updated_at, "running", "release"))
            log.append(CrashesCounted(now, finished, 0))
            log.append(RunChanged(now, "failed", error=Failure("crash_loop", why)))
            self._host.services.diagnose("worker", f"Run {state.run_id[:8]}: {why}")
            return False
        if count > 1:
            if self._suspect and self._host.has(self._suspect) and self._suspect != state.run_id:
                self._skips[state.run_id] = time.monotonic() + 2
                return False
            self._suspect = state.run_id
        log.append(CrashesCounted(state.updated_at, finished, count))
        return True


async def _let_go(hosted: Hosted, request: Halt) -> None:
    with contextlib.suppress(ActorGone, WorkflowRunControlError):
        await hosted.ref.ask(request)


def _sweep_sockets() -> None:
    """Removes those of killed processes. A new one is stale for an instant, between `bind` and `listen`."""
    for path in socket_folder().glob("*.sock"):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < time.time() - 3600:
                remove_if_stale(str(path))


@contextlib.asynccontextmanager
async def working(runtime: "Runtime", concurrency: int | None = None) -> AsyncIterator[Worker]:
    worker, host = Worker(runtime, concurrency), runtime.host
    host.listen()
    await in_thread(_sweep_sockets)
    await in_thread(host.store.enlist, host.owner, host.project)
    host.supervisor.start(worker.run)
    try:
        yield worker
    finally:
        with trio.CancelScope(shield=True):
            await worker.stop()
