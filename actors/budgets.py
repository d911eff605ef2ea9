"""Holds a run, its nested workflows and its stages to their budgets."""

import time
from typing import TYPE_CHECKING

import attrs
import trio

from atomic.actors.branch import Frame
from atomic.journal.events import Warned
from atomic.journal.state import Node, RunState
from atomic.values.budget import Budget
from atomic.values.errors import Blocked
from atomic.values.terminal import dollars, duration
from atomic.values.usage import Usage

if TYPE_CHECKING:
    from atomic.actors.steps import Steps

DIMENSIONS = ("cost", "tokens", "duration")


@attrs.frozen
class Reading:
    dimension: str
    spent: float
    cap: float

    def __str__(self) -> str:
        show = {"cost": dollars, "tokens": lambda count: f"{count:,.0f}", "duration": duration}[self.dimension]
        return f"{show(self.spent)} of its {self.dimension} budget of {show(self.cap)}"


def readings(state: RunState, budget: Budget | None, usage: Usage, began: float = 0) -> list[Reading]:
    """Returns a reading for each cap of the budget. `began` is the run's work clock when the budget's step began."""
    spent = {"cost": usage.cost, "tokens": usage.tokens, "duration": state.work.read(time.time()) - began}
    return [Reading(name, spent[name], cap) for name in DIMENSIONS if (cap := getattr(budget, name, None))]


def reached(steps: "Steps", budget: Budget | None, node: Node | None) -> list[Reading]:
    """Returns the caps that one step has reached with all that it holds, or with `None` the whole run."""
    found = readings(steps.state, budget, steps.spending.of(node), node.began if node else 0)
    return [reading for reading in found if reading.spent >= reading.cap]


def exhausted(steps: "Steps", budget: Budget | None, node: Node | None, dimensions: tuple[str, ...]) -> Reading | None:
    """Returns the first cap in these dimensions that is reached."""
    return next((reading for reading in reached(steps, budget, node) if reading.dimension in dimensions), None)


def warn(steps: "Steps") -> None:
    """Notes, once for each cap, that most of it is spent."""
    if budget := steps.state.budget:
        share = (80 if budget.warn_at_percent is None else budget.warn_at_percent) / 100
        for reading in readings(steps.state, budget, steps.state.usage):
            subject = f"{reading.dimension} {reading.cap}"
            if share and reading.spent >= share * reading.cap and ("budget", subject) not in steps.state.warnings:
                steps.record(Warned(time.time(), "budget", f"The run has spent {reading}.", subject))


def block_for(state: RunState, reading: Reading, summary: str | None = None) -> Blocked:
    stands = f"\nWhere the work stands: {summary}" if summary else ""
    fix = f"atomic resume {state.run_id[:8]} --max-{reading.dimension} MORE"
    return Blocked("budget_exceeded", f"The run has spent {reading}.{stands}\nTo raise the budget: {fix}")


def frames_of(frame: Frame | None) -> list[Frame]:
    """Outermost first, because the outer budget wins."""
    return [*frames_of(frame.outer), frame] if frame else []


async def stop_spent_child(steps: "Steps", frame: Frame, dimensions: tuple[str, ...]) -> None:
    for child in frames_of(frame):
        node = None if child.node is None else steps.state.nodes[child.node]
        if node and (reading := exhausted(steps, child.budget, node, dimensions)):
            child.spent = f"it has spent {reading}"
            child.scope.cancel()
            await trio.sleep_forever()


async def check_duration(steps: "Steps", frame: Frame) -> None:
    """Before any step. Tokens and cost stop only model requests, so that paid-for work can still be used."""
    if steps.state.budget:
        warn(steps)
        if reading := exhausted(steps, steps.state.budget, None, ("duration",)):
            await steps.block(block_for(steps.state, reading))
    if frame.outer:
        await stop_spent_child(steps, frame, ("duration",))
