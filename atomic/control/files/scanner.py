"""Notes what a run's tools do to files while it works, since a process that is killed notes nothing as it stops.

In git, the result of a step that names a way to write waits briefly for a look, so that its commit tells another clone
what it needs. All the rest is seen in the background, so the last steps before a kill may be unseen.
"""

import contextlib
import functools
import math
import time
import weakref
from collections.abc import Awaitable, Callable
from pathlib import Path

import trio

from atomic.actors.core import Supervisor
from atomic.actors.recorder import Recorder
from atomic.agent.services import Services
from atomic.control.host import Host
from atomic.fork.fingerprints import likely_writes
from atomic.journal.file_events import CheckoutMarked, ToolScanned
from atomic.workspace.repository import Repository

DELAY = 0.05
"""Seconds from a commit to a look in the background. A run that has stopped by then needs none."""
_REST, _LONGEST_REST = 10, 5.0
"""After such a look, a process rests for so many times as long, up to so many seconds."""
RESULT_WAIT = 0.1
"""Seconds for which a result waits for its look. A kill in that time has the step run again."""
ALLOWANCE, _SHARE = 1.0, 0.2
"""The looks that results wait for may take so many seconds, and this share of the run's time."""
_BYTE = 5e-5
"""Each note is whole, so its bytes count as seconds of looking. A run that has made many files is looked at less."""


class FileScanner:
    def __init__(self, host: Host) -> None:
        self._host, self._turn = host, trio.Lock()
        self._watches: weakref.WeakValueDictionary[Recorder, _Watch] = weakref.WeakValueDictionary()

    def follow(
        self, recorder: Recorder, supervisor: Supervisor, recipe: str
    ) -> Callable[[int], Awaitable[None]] | None:
        """Call it before a step that may write starts. Returns what that step must await before it gives its result."""
        host = self._host
        if not (watch := self._watches.get(recorder)):
            if recorder.state.run_id not in host.runs.value or not host.settings.get("workflows.snapshots", bool, True):
                return None  # A dry run is not hosted.
            watch = self._watches[recorder] = _Watch(recorder, supervisor, host.services, self._turn)
            supervisor.start(watch.keep_looking)
        return watch.see if watch.waits and likely_writes(recipe) else None


class _Watch:
    """Of one run. It lasts as long as its task."""

    def __init__(self, recorder: Recorder, supervisor: Supervisor, services: Services, turn: trio.Lock) -> None:
        self._recorder = recorder
        self._supervisor = supervisor
        self._services = services
        self._turn = turn
        self._looking = trio.Lock()
        self._began, self._spent, self._seen_at = time.monotonic(), 0.0, -math.inf
        self.waits = False
        with contextlib.suppress(OSError):
            if repository := Repository.around(Path(recorder.state.created.cwd)):
                recorder.record(CheckoutMarked(recorder.clock(), repository.identify()))
                self.waits = not (recorder.state.created.key or "").startswith("batch:")

    async def see(self, index: int) -> None:
        """A slow look goes on without the step."""
        ended, looked = time.monotonic(), trio.Event()
        if self._spent < ALLOWANCE + _SHARE * (ended - self._began):
            self._supervisor.start(functools.partial(self._look, index, ended, looked))
            with trio.move_on_after(RESULT_WAIT):
                await looked.wait()

    async def _look(self, index: int, ended: float, looked: trio.Event) -> None:
        """Steps that end together share one."""
        from atomic.control.files.changes import note_parcel

        async with self._looking:
            if self._seen_at < ended:
                began = time.monotonic()
                with contextlib.suppress(Exception):  # The step stays unseen.
                    self._spent += await note_parcel(self._recorder, self._services) * _BYTE
                    self._seen_at = began
                self._spent += time.monotonic() - began
        if self._seen_at >= ended:
            self._recorder.record(ToolScanned(self._recorder.clock(), index))
        looked.set()

    async def keep_looking(self) -> None:
        recorder = self._recorder
        version, size = recorder.state.version, 0
        while True:
            if version == recorder.state.version:
                await recorder.log.watched.changed()
            await trio.sleep(DELAY + _REST * size * _BYTE)
            from atomic.control.files.changes import note_so_far

            async with self._turn:
                async with self._looking:
                    version, began = recorder.state.version, time.monotonic()
                    size = await note_so_far(recorder, self._services)
                await trio.sleep(min(_REST * (time.monotonic() - began), _LONGEST_REST))
