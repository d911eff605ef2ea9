"""Steps that only wait: gates, timers, and the deadline of a `ctx.timeout` block."""

import math
from typing import ClassVar

import trio

from atomic.actors.branch import Branch
from atomic.actors.lifecycle import RunLifecycle
from atomic.actors.recorder import RunRecorder
from atomic.actors.step import Step
from atomic.journal.state import Node
from atomic.journal.step_data import StepDetails
from atomic.values.errors import StepTimeout
from atomic.values.questions import Question
from atomic.values.records import Json, to_json


class Expiring(Step):
    """Waits to be given a result, and fails with `StepTimeout` if its time runs out first.

    `what_failed` begins the error's sentence, which ends with "within so many seconds".
    """

    works: ClassVar = False
    details: StepDetails

    def __init__(
        self, branch: Branch, recorder: RunRecorder, lifecycle: RunLifecycle, timeout: float | None, what_failed: str
    ) -> None:
        super().__init__(branch)
        self.details = {"timeout": timeout}
        self._recorder = recorder
        self._lifecycle = lifecycle
        self._what_failed = what_failed

    async def work(self, node: Node) -> Json:
        seconds_left = self._recorder.state.time_left(node, self._recorder.clock())
        if seconds_left == math.inf:  # Most gates have no timeout, and a deadline takes memory while they wait.
            await trio.sleep_forever()
        with self._lifecycle.deadline(seconds_left):
            await trio.sleep_forever()
        raise StepTimeout(f"{self._what_failed} within {self.details['timeout']:g} seconds.")


class Gate(Expiring):
    """A question for a person. Its answer comes to its actor as a `Finish` message."""

    def __init__(
        self,
        branch: Branch,
        recorder: RunRecorder,
        lifecycle: RunLifecycle,
        question: Question,
        timeout: float | None = None,
    ) -> None:
        super().__init__(branch, recorder, lifecycle, timeout, f"Nobody answered {question.message!r}")
        self.details["question"] = to_json(question, compact=True)
        self.details["timeouts"] = list(branch.timeouts)


class Timer(Step):
    """`ctx.sleep`. It ends at a time of day, which a resume does not move."""

    works: ClassVar = False

    def __init__(self, branch: Branch, recorder: RunRecorder, seconds: float) -> None:
        super().__init__(branch)
        self.details = {"until": recorder.clock() + seconds}
        self._recorder = recorder

    async def prepare_restart(self, node: Node) -> None:
        self.details = node.details

    async def work(self, node: Node) -> Json:
        await trio.sleep(self._recorder.state.time_left(node, self._recorder.clock()))
