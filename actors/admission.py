"""Decides whether a step that the body asks for is one that the journal has, and when new work may begin."""

import trio

from atomic.actors.calls import Calls
from atomic.actors.lifecycle import RunLifecycle, Stopping
from atomic.actors.phases import Phase
from atomic.actors.recorder import RunRecorder
from atomic.actors.turns import Ticket, Turns
from atomic.journal.events import RecordedError, RunChanged
from atomic.journal.relocation import was_asked
from atomic.journal.replay import Key, Replay, digest
from atomic.journal.state import Node
from atomic.values.records import Json, dump
from atomic.values.secrets import short_text


def describe_request(asked: Json) -> str:
    """Return a short form of what a step was asked, for people."""
    return "" if asked is None else short_text(dump(asked).decode())


class StepAdmission:
    """Holds live work back while the run replays or is paused, and fails a run whose body has left its history."""

    def __init__(
        self, replay: Replay, recorder: RunRecorder, lifecycle: RunLifecycle, turns: Turns, calls: Calls
    ) -> None:
        self.replay = replay
        self._recorder = recorder
        self._lifecycle = lifecycle
        self._turns = turns
        self._calls = calls
        self._held_back: list[tuple[Ticket, Key | None]] = []

    def match(self, key: Key, asked: Json) -> tuple[Node | None, str]:
        """Return the recorded step with this key, if there is one, and the hash of what is asked now.

        Fails the run if the recorded step was asked something else, or if the body has left a call unawaited.
        """
        if self._lifecycle.ending is not None:
            raise Stopping
        if self._calls.lost:
            self._lifecycle.fail(self._calls.lost.failure())
        hashed = "" if asked is None else digest(asked)
        node = self.replay.recorded.get(key)
        if node is not None:
            state = self._recorder.state
            if node.start.digest != hashed and not was_asked(state, node, asked, state.folders):
                self._lifecycle.fail(
                    RecordedError("insufficient_state", self.replay.changed(node, describe_request(asked)))
                )
            self.replay.unasked.pop(node.index, None)
        return node, hashed

    async def admit(self, new_step: Key | None = None) -> None:
        """Wait until replay has ended and the run is not paused. This is where a pause keeps a step from starting.

        `new_step` is the key of a step that the journal lacks. It fails the run if its branch has recorded results
        that the body no longer asks for.
        """
        lifecycle = self._lifecycle
        while lifecycle.ending is None and (self._turns.replaying or lifecycle.phase is Phase.PAUSED):
            ticket = Ticket()
            self._held_back.append((ticket, new_step))
            await self._turns.wait(ticket)
        if new_step is not None and self.replay.unasked:
            self._stop_if_displacing(new_step)
        if lifecycle.ending is not None:
            raise Stopping
        await trio.lowlevel.checkpoint_if_cancelled()

    def end_replay(self) -> None:
        """Cancel the unfinished steps that the body has not asked for again, and let live work begin."""
        for ticket, new_step in self._held_back:
            if ticket.task and new_step is not None:
                self._stop_if_displacing(new_step)
        for index in self.replay.given_up():
            self._recorder.mark(index, "cancelled")
        self.wake_held_back()

    def wake_held_back(self) -> None:
        """Let each task that waits in `admit` try again, in the order in which they came."""
        for ticket, _ in self._held_back:
            self._turns.wake(ticket)
        self._held_back.clear()

    def _stop_if_displacing(self, new_step: Key) -> None:
        if reason := self.replay.displaced(new_step):
            failure = RecordedError("insufficient_state", reason)
            self._lifecycle.stop(RunChanged(self._recorder.clock(), "failed", error=failure))
