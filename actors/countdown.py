"""The timeout of one step, which counts only the time in which the step could have been working."""

import contextlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import trio

if TYPE_CHECKING:
    from atomic.models.protocol import RequestPhase

_NOT_COUNTED = contextlib.nullcontext()


class Countdown:
    """Cancels its scope when its seconds have run out.

    It stands still while the run is paused, and while all of the step's model requests wait in a provider's queue.
    A stage with one subagent in the queue and another being answered is at work, so that time counts.
    """

    def __init__(self, scope: trio.CancelScope, seconds: float, *, paused: bool) -> None:
        self._scope = scope
        self._is_unlimited = seconds == math.inf
        self._paused = paused
        self._requests: dict[RequestPhase, int] = {"queued": 0, "sent": 0}
        self._seconds_left: float | None = seconds
        """`None` while it runs, because the scope's deadline then holds the time that is left."""
        self._update()

    def set_paused(self, paused: bool) -> None:
        """Stop counting because the run is paused, or go on."""
        self._paused = paused
        self._update()

    def track_request(self, phase: "RequestPhase") -> contextlib.AbstractContextManager[None]:
        """Count one of the step's model requests as in this phase for as long as the block lasts."""
        if self._is_unlimited:  # Most steps have no timeout, and each request would move the deadline twice.
            return _NOT_COUNTED
        return self._counted(phase)

    @contextlib.contextmanager
    def _counted(self, phase: "RequestPhase") -> Iterator[None]:
        self._requests[phase] += 1
        self._update()
        try:
            yield
        finally:
            self._requests[phase] -= 1
            self._update()

    def _update(self) -> None:
        only_queued = self._requests["queued"] > 0 and self._requests["sent"] == 0
        stands_still = self._paused or only_queued
        if stands_still and self._seconds_left is None:
            self._seconds_left = self._scope.deadline - trio.current_time()
            self._scope.deadline = math.inf
        elif not stands_still and self._seconds_left is not None:
            self._scope.deadline = trio.current_time() + self._seconds_left
            self._seconds_left = None
