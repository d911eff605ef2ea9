"""Where the budgets of a run, of its nested workflows and of its stages are checked."""

from collections.abc import Collection
from typing import Literal

import msgspec
import trio

from atomic.actors.activity import Activity
from atomic.actors.branch import WorkflowCall
from atomic.actors.recorder import RunRecorder
from atomic.journal.events import Spent, Warned
from atomic.journal.state import Node
from atomic.values.budget import Budget
from atomic.values.errors import Blocked
from atomic.values.terminal import dollars, duration
from atomic.values.usage import Usage

Dimension = Literal["cost", "tokens", "duration"]
DIMENSIONS: tuple[Dimension, ...] = ("cost", "tokens", "duration")

_ONLY_DURATION: tuple[Dimension, ...] = ("duration",)
_DEFAULT_WARNING_PERCENT = 80


class CapUsage(msgspec.Struct, frozen=True):
    """How much of one cap is spent."""

    dimension: Dimension
    spent: float
    cap: float

    def __str__(self) -> str:
        return f"{self._amount(self.spent)} of its {self.dimension} budget of {self._amount(self.cap)}"

    def _amount(self, value: float) -> str:
        if self.dimension == "cost":
            return dollars(value)
        if self.dimension == "duration":
            return duration(value)
        return f"{value:,.0f}"


def readings(budget: Budget | None, usage: Usage, seconds: float) -> list[CapUsage]:
    """Return a reading for each cap that the budget sets, given the usage and the seconds of work so far."""
    spent = {"cost": usage.cost, "tokens": usage.tokens, "duration": seconds}
    found = []
    for dimension in DIMENSIONS:
        if cap := getattr(budget, dimension, None):
            found.append(CapUsage(dimension, spent[dimension], cap))
    return found


class Budgets:
    """Counts what a live run spends, and compares that with its caps.

    A charge counts from when it is queued for the journal, whereas the run's state has it only once it is committed.
    The next request in a provider's queue starts in between.
    """

    def __init__(self, recorder: RunRecorder, activity: Activity) -> None:
        self._recorder = recorder
        self._activity = activity
        self._state = recorder.state
        self._spent_by_run = recorder.state.usage
        self._spent_by_steps: dict[int, Usage] = {}
        """The totals of the steps that were charged in this process. The state has those of the others."""
        self.wrap_up_lock = trio.Lock()
        """Lets one stage at a time try the wrap-up that a spent budget allows."""

    def spent(self, node: Node | None) -> Usage:
        """Return the total of a step with all that it holds, or with `None` that of the whole run."""
        if node is None:
            return self._spent_by_run
        return self._spent_by_steps.get(node.index, node.usage)

    def charge(self, charge: Spent) -> None:
        """Count a charge, and queue it for the journal."""
        self._spent_by_run += charge.usage
        if charge.step is not None:
            step = self._state.nodes[charge.step]
            for node in (step, *self._state.enclosing(step)):
                self._spent_by_steps[node.index] = self.spent(node) + charge.usage
        self._recorder.log.append(charge)

    def reached(
        self, budget: Budget | None, node: Node | None, dimensions: Collection[Dimension] = DIMENSIONS
    ) -> list[CapUsage]:
        """Return the caps of the budget that a step has reached with all that it holds, or with `None` the run."""
        seconds = self._seconds_worked()
        if node is not None:
            seconds -= node.began
        found = readings(budget, self.spent(node), seconds)
        return [reading for reading in found if reading.dimension in dimensions and reading.spent >= reading.cap]

    def _seconds_worked(self) -> float:
        return self._state.work.read(self._recorder.clock())

    def warn_if_nearly_spent(self) -> None:
        """Record a warning, once for each of the run's caps, when most of that cap is spent."""
        budget = self._state.budget
        if not budget:
            return
        percent = _DEFAULT_WARNING_PERCENT if budget.warn_at_percent is None else budget.warn_at_percent
        if percent == 0:
            return
        for reading in readings(budget, self._state.usage, self._seconds_worked()):
            subject = f"{reading.dimension} {reading.cap}"
            if reading.spent >= percent / 100 * reading.cap and ("budget", subject) not in self._state.warnings:
                self._recorder.record(
                    Warned(self._recorder.clock(), "budget", f"The run has spent {reading}.", subject)
                )

    def block_for(self, reading: CapUsage, summary: str | None = None) -> Blocked:
        """Return the block for a run that has reached this cap. `summary` says where the work stands."""
        lines = [f"The run has spent {reading}."]
        if summary:
            lines.append(f"Where the work stands: {summary}")
        lines.append(f"To raise the budget: atomic resume {self._state.run_id[:8]} --max-{reading.dimension} MORE")
        return Blocked("budget_exceeded", "\n".join(lines))

    async def stop_spent_workflow(self, frame: WorkflowCall, dimensions: Collection[Dimension] = DIMENSIONS) -> None:
        """Cancel the outermost nested workflow around the caller that has reached a cap. Return only if none has."""
        for nested in frame.outermost_first():
            if nested.node is None:
                continue
            if reached := self.reached(nested.budget, self._state.nodes[nested.node], dimensions):
                nested.spent = f"it has spent {reached[0]}"
                nested.scope.cancel()
                await trio.sleep_forever()

    async def check_duration(self, frame: WorkflowCall) -> None:
        """Keep a step from starting past a cap on duration.

        Caps on tokens and cost stop only model requests, so that work which is paid for can still be used.
        """
        if self._state.budget:
            self.warn_if_nearly_spent()
            while reached := self.reached(self._state.budget, None, _ONLY_DURATION):
                await self._activity.block(self.block_for(reached[0]))
        if frame.outer:
            await self.stop_spent_workflow(frame, _ONLY_DURATION)
