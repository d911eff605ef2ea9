"""A worker's watch over the pull requests of runs that no process has. An event puts its run back in the queue."""

import contextlib
from collections import defaultdict
from typing import TYPE_CHECKING

import trio

from atomic.actors.journal_writer import RunLog, in_thread, read_state
from atomic.control.host import Elsewhere, Host
from atomic.journal.events import RunChanged
from atomic.journal.state import RunState
from atomic.values.errors import AtomicError
from atomic.values.records import from_json

if TYPE_CHECKING:
    from atomic.forge.watching import Wait

_ALL = 1 << 30


def _waits_of(state: RunState) -> "list[Wait]":
    recorded = [node.details["forge"] for node in state.open_waits("timer") if "forge" in node.details]
    if not recorded:
        return []
    from atomic.forge.watching import Wait  # A project without pull requests never loads the forge's client.

    return [from_json(each, Wait) for each in recorded]


class ForgeWaits:
    """Reads each waiting run once, and asks the forge by repository."""

    def __init__(self, host: Host, stopping: trio.Event) -> None:
        self._host = host
        self._stopping = stopping
        self._known: dict[str, tuple[int, list[Wait]]] = {}
        """For each run, a hash of the summary that it had when it was read, and what it waits for."""

    async def run(self) -> None:
        """Look at the forge whenever that is due, until the worker stops."""
        every = self._host.settings.get("forge.pollSeconds", float, 30.0)
        while not self._stopping.is_set() and not self._host.services.forge_stand_in:
            try:
                await self.wake_runs()
            except AtomicError as error:
                self._report(str(error))
            with trio.move_on_after(max(every, 0.1)):
                await self._stopping.wait()

    async def wake_runs(self) -> None:
        """Poll each repository once, and queue the runs whose pull requests have an event."""
        await in_thread(self._read_waiting_runs)
        by_repository: dict[tuple[str, str], list[tuple[str, Wait]]] = defaultdict(list)
        for run_id, (_, waits) in self._known.items():
            for wait in waits:
                by_repository[wait.url, wait.repository].append((run_id, wait))
        for (url, repository), waiting in by_repository.items():
            try:
                watch = self._host.services.forges.watch(url, repository)
                await watch.poll([wait for _, wait in waiting], self._report)
                for run_id, wait in waiting:
                    if watch.has_event(wait):
                        await self._queue(run_id, wait)
            except AtomicError as error:
                self._report(str(error))

    def _read_waiting_runs(self) -> None:
        store = self._host.store
        known = {}
        for listing in store.list_runs(self._host.project, ["waiting"], _ALL):
            earlier = self._known.get(listing.run_id)
            if listing.owner is not None:  # Its own step is watching.
                continue
            if earlier and listing.summary is not None and earlier[0] == hash(listing.summary):
                known[listing.run_id] = earlier
                continue
            with contextlib.suppress(AtomicError):  # Whoever asks for a damaged run is told why it is.
                known[listing.run_id] = (hash(listing.summary), _waits_of(read_state(store, listing.run_id)))
        self._known = known

    async def _queue(self, run_id: str, wait: "Wait") -> None:
        self._known.pop(run_id, None)  # Whatever comes of this, the run is read again.
        with contextlib.suppress(Elsewhere):
            async with self._host.claiming(run_id) as held:
                if isinstance(held, RunLog) and held.state.status == "waiting" and wait in _waits_of(held.state):
                    held.append(RunChanged(self._host.services.clock(), "pending"))
                    await held.flushed()

    def _report(self, problem: str) -> None:
        self._host.services.diagnose("forge", problem)
