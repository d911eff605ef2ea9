"""Notes what a run's tools do to files while it works, since a process that is killed notes nothing as it stops.

No step waits for a look, so the last steps before a kill may be unseen. Resume and fork are in doubt about those.
"""

import contextlib
import functools
import time
import weakref
from pathlib import Path

import trio

from atomic.actors.steps import Steps
from atomic.control.host import Host
from atomic.system.repository import Repository

DELAY = 0.05
"""Seconds from a commit to the look. A run that has stopped by then needs none."""
_REST, _LONGEST_REST = 10, 5.0
"""A process rests for so many times as long as it looked, up to so many seconds."""
_BYTES_A_SECOND = 1000
"""Each note is whole, so a run that has made many files is looked at less often."""


class Lookout:
    def __init__(self, host: Host) -> None:
        self._host, self._turn = host, trio.Lock()
        self._followed: weakref.WeakSet[Steps] = weakref.WeakSet()

    def follow(self, steps: Steps) -> None:
        """Call it before a step that may write starts. A dry run is not hosted."""
        state, host = steps.state, self._host
        if steps in self._followed or state.run_id not in host.runs.value:
            return
        self._followed.add(steps)
        if host.settings.get("workflows.snapshots", bool, True):
            with contextlib.suppress(OSError):
                if repository := Repository.around(Path(state.created.cwd)):
                    steps.record("parcel checkout", repository.identify())
            steps.supervisor.start(functools.partial(self._keep_looking, steps))

    async def _keep_looking(self, steps: Steps) -> None:
        version, size = steps.state.version, 0
        while True:
            if version == steps.state.version:
                await steps.log.watched.changed()
            await trio.sleep(DELAY + size / _BYTES_A_SECOND)
            from atomic.control.files import note_so_far

            async with self._turn:
                version, began = steps.state.version, time.monotonic()
                size = await note_so_far(steps)
                await trio.sleep(min(_REST * (time.monotonic() - began), _LONGEST_REST))
