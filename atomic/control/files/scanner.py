"""Scans the files of working runs, because a process that is killed cannot record their changes as it stops.

In a git repository, a tool node that is likely to write waits briefly for a scan before it gives its result, so that
the journal tells another clone which changes it needs. Everything else is scanned in the background, so the last steps
before a kill may be unscanned.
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
from atomic.actors.recorder import RunRecorder
from atomic.agent.services import Services
from atomic.control.host import Host
from atomic.fork.fingerprints import likely_writes
from atomic.journal.file_events import CheckoutMarked, ToolScanned
from atomic.workspace.repository import Repository

BACKGROUND_DELAY = 0.05
"""The seconds from a commit to the journal until a background scan. A run that has stopped by then needs none."""
RESULT_WAIT = 0.1
"""The seconds for which a step's result waits for its scan. After a kill in that time, the step runs again."""
STEP_SCAN_ALLOWANCE = 1.0
"""The seconds that a run may spend in all on the scans that results wait for, besides `STEP_SCAN_SHARE`."""
STEP_SCAN_SHARE = 0.2
"""The share of a run's time that those scans may take, besides `STEP_SCAN_ALLOWANCE`."""
_REST_FACTOR = 10
"""After a background scan, the process starts no other for this many times as long as the scan took."""
_LONGEST_REST = 5.0
"""The most seconds that such a rest lasts."""
_SECONDS_PER_BYTE = 5e-5
"""What a recorded byte counts as in scanning time. Each record lists every file, so large ones must be rarer."""


class FileScanner:
    """Scans the files of a host's runs. It does one background scan at a time."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._background_lock = trio.Lock()
        self._runs: weakref.WeakValueDictionary[RunRecorder, _RunScanner] = weakref.WeakValueDictionary()

    def track(
        self, recorder: RunRecorder, supervisor: Supervisor, recipe: str
    ) -> Callable[[int], Awaitable[None]] | None:
        """Start to scan a run's files, unless that has begun. Call it before a step that may write starts.

        Return the function that the step must await, with its index, before it gives its result, or `None`.
        """
        host = self._host
        scanner = self._runs.get(recorder)
        if scanner is None:
            is_hosted = recorder.state.run_id in host.runs.value  # A dry run is not.
            if not is_hosted or not host.settings.get("workflows.snapshots", bool, True):
                return None
            scanner = _RunScanner(recorder, supervisor, host.services, self._background_lock)
            self._runs[recorder] = scanner
            supervisor.start(scanner.scan_in_background)
        if scanner.delays_results and likely_writes(recipe):
            return scanner.wait_for_scan
        return None


class _RunScanner:
    """Scans the files of one run. Only its background task keeps it alive."""

    def __init__(
        self, recorder: RunRecorder, supervisor: Supervisor, services: Services, background_lock: trio.Lock
    ) -> None:
        self._recorder = recorder
        self._supervisor = supervisor
        self._services = services
        self._background_lock = background_lock
        """All the host's runs share it."""
        self._scan_lock = trio.Lock()
        self._created_at = time.monotonic()
        self._step_scan_seconds = 0.0
        self._last_step_scan_began = -math.inf
        self.delays_results = False
        """Whether a step's result waits for a scan. It does in a git repository, except in a batch."""
        with contextlib.suppress(OSError):
            repository = Repository.around(Path(recorder.state.created.cwd))
            if repository:
                recorder.record(CheckoutMarked(recorder.clock(), repository.identify()))
                self.delays_results = not (recorder.state.created.key or "").startswith("batch:")

    async def wait_for_scan(self, index: int) -> None:
        """Scan for a step that has just ended, if the run has time to spare. A slow scan goes on without the step."""
        step_ended = time.monotonic()
        allowed_seconds = STEP_SCAN_ALLOWANCE + STEP_SCAN_SHARE * (step_ended - self._created_at)
        if self._step_scan_seconds < allowed_seconds:
            scanned = trio.Event()
            self._supervisor.start(functools.partial(self._scan_for_step, index, step_ended, scanned))
            with trio.move_on_after(RESULT_WAIT):
                await scanned.wait()

    async def _scan_for_step(self, index: int, step_ended: float, scanned: trio.Event) -> None:
        """Scan, unless a scan has begun since the step ended. Steps that end together thus share one."""
        from atomic.control.files.changes import scan_git_changes

        async with self._scan_lock:
            if self._last_step_scan_began < step_ended:
                began = time.monotonic()
                with contextlib.suppress(Exception):  # The step stays unscanned.
                    recorded_bytes = await scan_git_changes(self._recorder, self._services)
                    self._step_scan_seconds += recorded_bytes * _SECONDS_PER_BYTE
                    self._last_step_scan_began = began
                self._step_scan_seconds += time.monotonic() - began
        if self._last_step_scan_began >= step_ended:
            self._recorder.record(ToolScanned(self._recorder.clock(), index))
        scanned.set()

    async def scan_in_background(self) -> None:
        """Scan shortly after each change to the run, with rests between, until the task is cancelled."""
        recorder = self._recorder
        scanned_version = recorder.state.version
        recorded_bytes = 0
        while True:
            if scanned_version == recorder.state.version:
                await recorder.log.watched.changed()
            await trio.sleep(BACKGROUND_DELAY + _REST_FACTOR * recorded_bytes * _SECONDS_PER_BYTE)
            from atomic.control.files.changes import scan_all_changes

            async with self._background_lock:
                async with self._scan_lock:
                    scanned_version = recorder.state.version
                    began = time.monotonic()
                    recorded_bytes = await scan_all_changes(recorder, self._services)
                await trio.sleep(min(_REST_FACTOR * (time.monotonic() - began), _LONGEST_REST))
