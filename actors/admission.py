"""Decides whether a step that the body asks for is one that the journal has, and when new work may begin."""

from collections.abc import Callable

import msgspec
import trio

from atomic.actors.branch import PLACE, Branch
from atomic.actors.calls import Calls
from atomic.actors.lifecycle import RunLifecycle, Stopping
from atomic.actors.mismatches import (
    CODE,
    Mismatch,
    Trial,
    changed_class,
    changed_request,
    displaced_result,
    explain_block,
)
from atomic.actors.phases import Phase
from atomic.actors.recorder import RunRecorder
from atomic.actors.sharing import primitive_in_use
from atomic.actors.turns import Ticket, Turns
from atomic.journal.classes import Misfit
from atomic.journal.code_events import StepReplaced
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
    """Holds live work back while the run replays or is paused, and blocks a run whose body has left its history."""

    def __init__(
        self, replay: Replay, recorder: RunRecorder, lifecycle: RunLifecycle, turns: Turns, calls: Calls
    ) -> None:
        self.replay = replay
        self.trial: Trial | None = None
        """Is set, before the body starts, in a replay that is made only to see how the body differs."""
        self.on_step_ended: Callable[[Node, Exception | None], None] | None = None
        """Is set, before the body starts, in a fork that stops after some step. It may raise `Stopping`."""
        self._recorder = recorder
        self._lifecycle = lifecycle
        self._turns = turns
        self._calls = calls
        self._held_back: list[tuple[Ticket, Key | None]] = []
        self._changed: dict[Key, Node] = {}
        """The steps without a result that now ask for something else. Each is replaced once replay has ended."""

    def match(self, key: Key, asked: Json, *, block: bool = False) -> tuple[Node | None, str]:
        """Return the recorded step that stands for this one, if there is one, and the hash of what is asked now.

        Blocks the run if that step has a result and was asked something else. Fails it if the body has made a mistake
        that no step may follow. `block` says that the step holds others.
        """
        if self._lifecycle.ending is not None:
            raise Stopping
        if self._calls.lost:
            self._lifecycle.fail(self._calls.lost.failure())
        hashed = "" if asked is None else digest(asked)
        node = self.replay.recorded.get(key)
        if node is not None:
            self.replay.unasked.pop(node.index, None)
            if node.start.digest != hashed and not self.was_asked(node, asked):
                node = self._reconcile(key, node, asked, hashed, block=block)
        return node, hashed

    def was_asked(self, node: Node, asked: Json) -> bool:
        """Return whether a recorded step was asked this, wherever the run's folders were then."""
        state = self._recorder.state
        return was_asked(state, node, asked, state.folders)

    def _reconcile(self, key: Key, node: Node, asked: Json, hashed: str, *, block: bool) -> Node | None:
        """Return a recorded step that was asked something else, if it still stands, or `None` if it is to go."""
        state = self._recorder.state
        if node.outcome is None and block and node.start.block:
            return node
        if node.outcome is None or state.is_inner_gate(node):
            self._changed[key] = node
            return None
        accepted = state.code.accepted.get(node.index)
        if accepted is None or accepted.digest != hashed:
            mismatch = changed_request(node, describe_request(asked), hashed)
            self.refuse(msgspec.structs.replace(mismatch, can_be_accepted=block == node.start.block))
        return node

    def check_class(self, misfit: Misfit) -> None:
        """Judge a value of the calling branch's latest result whose class has changed.

        A trial counts every change. Otherwise the source is the same, and only a library's loss of a field counts.
        """
        state = self._recorder.state
        branch = PLACE.get()
        latest = branch.tail.steps if isinstance(branch, Branch) else ()
        is_committed = latest and latest[-1] < len(state.nodes)  # A fork may have a reused result before that.
        node = state.nodes[latest[-1]] if is_committed else None
        accepted = state.code.accepted.get(node.index) if node else None
        if accepted and misfit.fields is not None and accepted.classes.get(misfit.name) == misfit.fields:
            return
        if self.trial or misfit.loses_data:
            self.refuse(changed_class(node, misfit))

    def refuse(self, mismatch: Mismatch) -> None:
        """Block the run, and raise `Stopping`. A trial only notes the mismatch."""
        if self.trial:
            self.trial.mismatch(mismatch)
            return
        self._block(mismatch)
        raise Stopping

    def _block(self, mismatch: Mismatch) -> None:
        state = self._recorder.state
        source_is_known = state.code.current is not None
        shared = primitive_in_use(self._turns.body) if self._turns.body else None
        reason = explain_block(state.run_id, mismatch, source_is_known=source_is_known, shared=shared)
        self._lifecycle.stop(RunChanged(self._recorder.clock(), "blocked", error=RecordedError(CODE, reason)))

    async def admit(self, new_step: Key | None = None) -> None:
        """Wait until replay has ended and the run is not paused. This is where a pause keeps a step from starting.

        `new_step` is the key of a step that the journal lacks. It blocks the run if its branch has recorded results
        that the body no longer asks for.
        """
        lifecycle = self._lifecycle
        while lifecycle.ending is None and (self._turns.replaying or lifecycle.phase is Phase.PAUSED):
            ticket = Ticket()
            self._held_back.append((ticket, new_step))
            await self._turns.wait(ticket)
        if new_step is not None and self.replay.unasked and (displaced := self._displaced_by(new_step)):
            self._block(displaced_result(displaced, new_step))
        if lifecycle.ending is not None:
            raise Stopping
        await trio.lowlevel.checkpoint_if_cancelled()
        if self._changed and new_step is not None:
            self.replace_changed(new_step)

    def replace_changed(self, key: Key) -> None:
        """Make way for a new step with this key, if the recorded one was asked something else."""
        if node := self._changed.pop(key, None):
            del self.replay.recorded[key]
            self._recorder.record(StepReplaced(self._recorder.clock(), node.index))

    def end_replay(self) -> None:
        """Cancel the unfinished steps that the body has not asked for again, and let live work begin."""
        new_steps = [key for ticket, key in self._held_back if ticket.task and key is not None]
        displaced = [(node, key) for key in new_steps if (node := self._displaced_by(key))]
        if self.trial:
            self.trial.ended(list(self._changed.values()), displaced)
        elif displaced:
            self._block(displaced_result(*displaced[0]))
        for index in self.replay.given_up():
            self._recorder.mark(index, "cancelled")
        self.wake_held_back()

    def wake_held_back(self) -> None:
        """Let each task that waits in `admit` try again, in the order in which they came."""
        for ticket, _ in self._held_back:
            self._turns.wake(ticket)
        self._held_back.clear()

    def _displaced_by(self, new_step: Key) -> Node | None:
        return None if new_step in self._changed else self.replay.displaced_by(new_step)
