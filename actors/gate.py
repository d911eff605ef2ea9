"""Steps that only wait: gates, timers, and the deadline of a `ctx.timeout` block."""

import time
from typing import ClassVar

import trio

from atomic.actors.branch import Branch
from atomic.actors.step import Step
from atomic.actors.steps import Steps
from atomic.journal.state import Node
from atomic.values.errors import StepTimeout
from atomic.values.questions import Question
from atomic.values.records import Json, to_json


class Expiring(Step):
    """Fails when its time is up. Time counts while the run works or waits, with or without a process."""

    works: ClassVar = False

    def __init__(self, steps: Steps, branch: Branch, timeout: float | None, complaint: str) -> None:
        super().__init__(steps, branch)
        self.details = {"timeout": timeout}
        self._complaint = complaint

    def wakes_in(self, node: Node) -> float:
        return self.steps.state.time_left(node, time.time())

    async def work(self, node: Node) -> Json:
        with self.steps.deadline(self.wakes_in(node)):
            await trio.sleep_forever()
        raise StepTimeout(f"{self._complaint} within {self.details['timeout']:g} seconds.")


class Gate(Expiring):
    """Its answer comes as a message. One that came before the actor started is in the journal already."""

    def __init__(self, steps: Steps, branch: Branch, question: Question, timeout: float | None = None) -> None:
        super().__init__(steps, branch, timeout, f"Nobody answered {question.message!r}")
        self.details |= {"question": to_json(question, compact=True), "timeouts": list(branch.timeouts)}

    async def work(self, node: Node) -> Json:
        return None if self.steps.has_result(node.index) else await super().work(node)


class Timer(Step):
    works: ClassVar = False

    def __init__(self, steps: Steps, branch: Branch, seconds: float) -> None:
        super().__init__(steps, branch)
        self.details = {"until": time.time() + seconds}

    async def prepare(self, node: Node) -> None:
        self.details = node.details

    def wakes_in(self, node: Node) -> float:
        return max(0.0, float(node.details["until"]) - time.time())

    async def work(self, node: Node) -> Json:
        await trio.sleep(self.wakes_in(node))


async def ask_aside(step: Step, name: str, key: str, question: Question) -> Json:
    """Asks a person on a live step's behalf. The same key gives the same answer."""
    gate = Gate(step.steps, step.branch, question)
    place = (f"{step.index} {key}", "gate", name, 0)
    return step.steps.value_of(await step.steps.aside(step.index, place, to_json(question), gate), step.branch)
