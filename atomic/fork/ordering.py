"""Lets a fork's steps go in the order of its source's results.

So a list that branches fill is the same, the same branch wins a race and the losers start nothing, and reused changes
reach a worktree before new work does.
"""

import contextlib
import heapq
import itertools
from collections.abc import AsyncIterator

import trio

from atomic.actors.parts import RunParts

_STEPS_IN_A_COMMIT = 200


class SourceOrder:
    """Holds each step of a fork back until its turn."""

    def __init__(self, parts: RunParts) -> None:
        self._recorder = parts.recorder
        self._supervisor = parts.supervisor
        self._turns = parts.turns
        self._queue: list[tuple[float, int, trio.Event, trio.Event]] = []
        self._arrivals = itertools.count()
        self._releasing = False

    def may_go_ahead(self) -> bool:
        """Return whether the calling task's step may be reused at once, and its result had before the commit.

        That is so if nothing else is under way or uncommitted, since the journal then has this order anyway.
        """
        recorder = self._recorder
        early = len(self._turns.taken_early)
        only_those = len(recorder.uncommitted.results) == early == recorder.step_count - len(recorder.state.nodes)
        return only_those and early < _STEPS_IN_A_COMMIT and not self._releasing and self._turns.is_alone()

    @contextlib.asynccontextmanager
    async def turn(self, position: float) -> AsyncIterator[None]:
        """Wait for the turn of a step, and hold it for the block.

        `position` is that of the twin's result in the source's journal. For a step that runs, it is infinite.
        """
        go, done = trio.Event(), trio.Event()
        heapq.heappush(self._queue, (position, next(self._arrivals), go, done))
        if not self._releasing:
            self._releasing = True
            self._supervisor.start(self._release)
        try:
            self._turns.leave()
            await go.wait()
            yield
        finally:
            done.set()

    async def _release(self) -> None:
        """Let the queued steps go one at a time, each once the body has taken every result that there is."""
        recorder = self._recorder
        while self._queue and not (recorder.stopping or recorder.log.failure):
            if self._turns.busy():
                await trio.lowlevel.checkpoint()
            elif recorder.uncommitted.results:
                await recorder.log.watched.changed()
            else:
                *_, go, done = heapq.heappop(self._queue)
                go.set()
                await done.wait()
        self._releasing = False
