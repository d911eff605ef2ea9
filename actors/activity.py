"""Which of a run's steps work and which wait, and so whether the run is running, waiting or blocked."""

import contextlib
import math
from collections.abc import Iterator

import msgspec
import trio

from atomic.actors.lifecycle import RunLifecycle
from atomic.actors.phases import Phase
from atomic.actors.recorder import RunRecorder
from atomic.actors.turns import Turns
from atomic.journal.events import RecordedError, RunChanged
from atomic.values.errors import Blocked


class _Block(msgspec.Struct, eq=False):
    """Something that holds up one branch, such as a spent budget or a missing login."""

    reason: Blocked
    step: int | None
    """The step that met it, or `None` if it keeps a step from starting."""
    scope: trio.CancelScope = msgspec.field(default_factory=trio.CancelScope)
    """Cancelling it ends the wait."""


class Activity:
    """Knows what is at work in a run, and takes the run out of `RUNNING` when nothing is."""

    def __init__(self, recorder: RunRecorder, lifecycle: RunLifecycle, turns: Turns) -> None:
        self._recorder = recorder
        self._lifecycle = lifecycle
        self._turns = turns
        self._live: set[int] = set()
        self._working: set[int] = set()
        self._waiting: set[int] = set()
        """The steps that wait for a person, a message or a time."""
        self._blocks: dict[_Block, None] = {}
        self._other_work = 0
        """How many `other_work` blocks are open."""
        self._unwinding = 0
        """How many `unwinding` blocks are open."""

    def is_live(self, index: int) -> bool:
        """Return whether the step has an actor."""
        return index in self._live

    def begin(self, index: int) -> None:
        """Count a step as at work."""
        self._live.add(index)
        self._working.add(index)

    def end(self, index: int) -> None:
        """Forget a step whose actor has ended."""
        self._live.remove(index)
        self._working.discard(index)
        self._waiting.discard(index)
        self.review()

    def set_waiting(self, index: int) -> None:
        """Count a step that was at work as waiting. A paused stage's prompt waits as a gate does."""
        if index in self._working:
            self._working.remove(index)
            self._waiting.add(index)
            self.review()

    def set_working(self, index: int) -> None:
        """Count a step that was waiting as at work again."""
        if index in self._waiting:
            self._waiting.remove(index)
            self._working.add(index)
            self._lifecycle.wake()

    @contextlib.contextmanager
    def suspended(self, index: int | None) -> Iterator[None]:
        """Count a step as neither working nor waiting, while it waits for a gate of its own or is blocked.

        That gate or block is counted in its place.
        """
        if index is None or index not in self._working:
            yield
            return
        self._working.remove(index)
        try:
            yield
        finally:
            if index in self._live:
                self._working.add(index)

    @contextlib.contextmanager
    def other_work(self) -> Iterator[None]:
        """Keep the run running while something that is no step is at work, such as the closing of an agent."""
        self._other_work += 1
        try:
            yield
        finally:
            self._other_work -= 1

    @contextlib.contextmanager
    def unwinding(self) -> Iterator[None]:
        """Keep the run running while cancelled branches unwind, unless a step of their cleanup waits."""
        self._unwinding += 1
        try:
            yield
        finally:
            self._unwinding -= 1

    async def block(self, reason: Blocked, step: int | None = None) -> None:
        """Wait until the block ends by itself or is lifted. Other branches go on, and when none can, the run stops."""
        seconds = max(1, reason.until - self._recorder.clock()) if reason.until else math.inf
        block = _Block(reason, step)
        self._blocks[block] = None
        try:
            with self.suspended(step), block.scope:
                self._turns.leave()
                await trio.sleep(seconds)
        finally:
            del self._blocks[block]
        self._lifecycle.wake()

    def lift_blocks(self, code: str) -> None:
        """Let every branch that is blocked with this error code try again."""
        for block in self._blocks:
            if block.reason.code == code:
                block.scope.cancel()

    def review(self) -> None:
        """Stop the run as blocked, or let it wait, if nothing in it can go on by itself."""
        if self._working or not (self._waiting or self._blocks) or self._can_go_on():
            return
        state = self._recorder.state
        now = self._recorder.clock()
        if self._blocks:
            reason = max((block.reason for block in self._blocks), key=lambda each: each.until or math.inf)
            failure = RecordedError(reason.code, str(reason), backend=reason.backend)
            self._lifecycle.stop(RunChanged(now, "blocked", error=failure, until=reason.until))
            return
        waiting = [state.nodes[index] for index in self._waiting]
        # A `ctx.timeout` block that is alone here has a body that is at work outside `ctx`.
        if any(node.start.kind != "timeout" for node in waiting):
            self._lifecycle.wait(min(state.time_left(node, now) for node in waiting))

    def _can_go_on(self) -> bool:
        """Return whether something other than a working step keeps the run in its phase."""
        if self._lifecycle.phase is not Phase.RUNNING or self._other_work or self._turns.busy():
            return True
        uncommitted = self._recorder.uncommitted
        nodes = self._recorder.state.nodes
        if uncommitted.results or uncommitted.promised or uncommitted.budget:
            return True
        if self._recorder.step_count > len(nodes) or any(block.scope.cancel_called for block in self._blocks):
            return True
        if not self._unwinding:
            return False
        cleanup_is_blocked = any(block.step is None or nodes[block.step].start.cleanup for block in self._blocks)
        cleanup_waits = any(nodes[index].start.cleanup for index in self._waiting)
        return not (cleanup_is_blocked or cleanup_waits)
