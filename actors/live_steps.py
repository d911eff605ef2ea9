"""The actor of a live step, and its supervision.

A step's actor runs in the task of the branch that asked for it, which has nothing else to do meanwhile. An error of
its work becomes its result, so it reaches only that branch, which may catch it.
"""

import math

import msgspec
import trio

from atomic.actors.activity import Activity
from atomic.actors.core import Actor, Ref, Supervisor, lone
from atomic.actors.lifecycle import RunLifecycle, Stopping
from atomic.actors.recorder import RunRecorder
from atomic.actors.step import Step
from atomic.actors.turns import Turns
from atomic.journal.events import StepFinished
from atomic.journal.failures import failure_of
from atomic.journal.state import Node
from atomic.values.errors import StepFailed
from atomic.values.exits import describe_exit, is_failure


class Finish(msgspec.Struct, frozen=True):
    """Stop working, and end with this result: a gate's answer, a message, or the error of a cancellation."""

    result: StepFinished


class StepActor(Actor[Finish]):
    """Takes one step from its start to its result."""

    __slots__ = ("_activity", "_given", "_index", "_recorder", "_step", "scope")

    def __init__(self, step: Step, index: int, recorder: RunRecorder, activity: Activity) -> None:
        self._step = step
        self._index = index
        self._recorder = recorder
        self._activity = activity
        self._given: StepFinished | None = None
        self.scope = trio.CancelScope()

    async def receive(self, message: Finish) -> None:
        if self._given is None:
            self._given = message.result
        self.scope.cancel()

    async def run(self) -> StepFinished:
        """Return the step's result. Raises `Stopping` if the run stops first."""
        step = self._step
        try:
            with self.scope:
                try:
                    node = await self._commit_start()
                    await trio.lowlevel.checkpoint_if_cancelled()
                    # A gate may have been answered while the body was on its way to it.
                    answered = not step.works and self._recorder.has_result(self._index)
                    value = None if answered else await step.work(node)
                except BaseException as raised:
                    if not is_failure(raised):
                        raise
                    await trio.lowlevel.checkpoint_if_cancelled()
                    result = self._failure(lone(raised))
                else:
                    # What a cancelled call returns may be half a result.
                    await trio.lowlevel.checkpoint_if_cancelled()
                    result = StepFinished(self._recorder.clock(), self._index, value, quote=step.quote)
        finally:
            if step.writing is not None:
                await step.writing.end()
        if self.scope.cancelled_caught:
            if self._given is None:
                raise Stopping
            result = self._given
            result.at = self._recorder.clock()
        if step.writing is not None and trio.current_effective_deadline() == -math.inf:
            self._recorder.finish(result)  # The run stopped during the checkpoint. The work must not be done again.
        return result

    async def _commit_start(self) -> Node:
        """Wait for the commit of the step's start, so that a process which has lost the run begins no work."""
        step, index, recorder = self._step, self._index, self._recorder
        nodes = recorder.state.nodes
        if index < len(nodes):
            node = nodes[index]
            await step.prepare_restart(node)
            if recorder.has_result(index):
                return node
            same_wait = not step.works and node.status == "waiting" and step.details in (None, node.details)
            if not same_wait:
                recorder.restart(index, step.details)
        if step.syncs_start:
            recorder.log.sync()
        await recorder.flushed()
        if not step.works:
            self._activity.set_waiting(index)
        return nodes[index]

    def _failure(self, error: BaseException) -> StepFinished:
        if not isinstance(error, Exception):
            name = self._recorder.state.nodes[self._index].start.name
            error = StepFailed(f"Step {name!r} {describe_exit(error)}.")
        failure = failure_of(error, self._step.branch.frame.codec)
        return StepFinished(self._recorder.clock(), self._index, error=failure)


class LiveSteps:
    """Starts the actors of a run's steps, keeps their addresses, and records how each one ends."""

    def __init__(
        self, supervisor: Supervisor, recorder: RunRecorder, lifecycle: RunLifecycle, activity: Activity, turns: Turns
    ) -> None:
        self._supervisor = supervisor
        self._recorder = recorder
        self._lifecycle = lifecycle
        self._activity = activity
        self._turns = turns
        self.refs: dict[int, Ref[Finish]] = {}
        """The live steps, by index."""

    async def run(self, step: Step, index: int, *, inner: bool = False) -> None:
        """Run a step's actor in the calling task, and queue its result.

        A step that is cut off is marked as cancelled. An `inner` gate is not: its question stays open while the step
        that asks is paused, and closes when that step ends.
        """
        recorder, lifecycle = self._recorder, self._lifecycle
        actor = StepActor(step, index, recorder, self._activity)
        ref = self.refs[index] = self._supervisor.adopt(actor)
        lifecycle.scopes.add(actor.scope)
        self._activity.begin(index)
        self._turns.leave()
        try:
            result = await ref.live()
            if lifecycle.ending is not None:
                raise Stopping
            recorder.finish(result)
        except BaseException:
            if not inner:
                recorder.mark(index, "cancelled")
                self._turns.keep()
            raise
        finally:
            del self.refs[index]
            lifecycle.scopes.remove(actor.scope)
            recorder.uncommitted.promised.pop(index, None)
            self._activity.end(index)

    def finish(self, result: StepFinished) -> None:
        """Give a step a result from outside.

        A live step queues the result itself, so that its task is waiting for its turn by the time of the commit.
        """
        ref = self.refs.get(result.step)
        if ref is None:  # Replay has not reached it yet, or the stage that asks is paused.
            self._recorder.finish(result)
            return
        self._recorder.uncommitted.promised.setdefault(result.step, result)
        self._lifecycle.wake()
        ref.tell(Finish(result))

    async def ended(self, index: int) -> None:
        """Wait until the step has no actor."""
        if ref := self.refs.get(index):
            await ref.ended()
