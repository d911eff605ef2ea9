"""Gives a run its `FileTracker` on first use, so that a run which never writes does not import that code."""

import threading
from typing import TYPE_CHECKING

import trio

from atomic.actors.recorder import RunRecorder
from atomic.agent.services import Services

if TYPE_CHECKING:
    from atomic.actors.file_tracker import FileTracker

_making_tracker = threading.Lock()


class RunFiles:
    """Makes a run's `FileTracker` when it is first needed, which may be in a tool's thread."""

    __slots__ = ("_recorder", "_services", "_token", "_tracker")

    def __init__(self, recorder: RunRecorder, services: Services) -> None:
        self._recorder = recorder
        self._services = services
        self._token = trio.lowlevel.current_trio_token()
        self._tracker: FileTracker | None = None

    @property
    def tracker(self) -> "FileTracker":
        """The run's one tracker."""
        if self._tracker is None:
            from atomic.actors.file_tracker import FileTracker

            with _making_tracker:
                self._tracker = self._tracker or FileTracker(self._recorder, self._services, self._token)
        return self._tracker
