"""Holds one stage's agent to every budget above it: the run's, its nested workflows', and its own."""

import attrs

from atomic.actors import budgets
from atomic.actors.branch import Frame
from atomic.actors.step import Stopping
from atomic.actors.steps import Steps
from atomic.agent.protocol import Agent, AgentOptions, BudgetSpent
from atomic.journal.events import Spent
from atomic.journal.state import Node
from atomic.values.budget import Budget
from atomic.values.errors import AtomicError, InvalidInput, StageFailed


@attrs.frozen
class Allowance:
    _steps: Steps
    _stage: Node
    _options: AgentOptions
    _own: Budget | None

    def admit(self, frame: Frame | None, model: str, *, priced: bool) -> None:
        """Before each request. Raises `BudgetSpent` through the agent, for `enforce` to act on."""
        steps, state = self._steps, self._steps.state
        if steps.stopping:
            raise Stopping
        nested = [(each.budget, state.nodes[each.node]) for each in budgets.frames_of(frame) if each.node is not None]
        for budget, node in ((state.budget, None), *nested, (self._own, self._stage)):
            if budget:
                self._check_measurable(budget, model, priced)
                if budgets.exhausted(state, budget, node, budgets.DIMENSIONS):
                    raise BudgetSpent
        for check in steps.services.before_request:
            check(model, priced)
        budgets.warn(steps)

    def charge(self, spent: Spent) -> None:
        """Counts what a request cost against every budget at once, and queues it for the journal."""
        self._steps.spending.add(spent)

    def _check_measurable(self, budget: Budget, model: str, priced: bool) -> None:
        if self._options.agent:
            from atomic.agent.external.table import check_budget

            check_budget(self._steps.services.settings, self._options.agent, budget)
        if budget.cost and not priced:
            raise InvalidInput(
                f"Stage {self._options.name!r} has a cost budget, and the price of {model} is not known. "
                "Give the model a `cost` in models.json, or cap tokens instead."
            )

    async def enforce(self, agent: Agent, frame: Frame) -> None:
        """Stops what the outermost spent budget covers. Returns only if none is spent after all."""
        steps, state = self._steps, self._steps.state
        if reading := budgets.exhausted(state, state.budget, None, budgets.DIMENSIONS):
            summary = await self._wrap_up(agent, reading)
            reading = budgets.exhausted(state, state.budget, None, (reading.dimension,)) or reading
            raise budgets.block_for(state, reading, summary)
        await budgets.stop_spent_child(steps, frame, budgets.DIMENSIONS)
        if reading := budgets.exhausted(state, self._own, self._stage, budgets.DIMENSIONS):
            raise StageFailed(f"Stage {self._options.name!r} has spent {reading}.", "budget_exceeded")

    async def _wrap_up(self, agent: Agent, reading: budgets.Reading) -> str | None:
        """Once for each cap, one agent that was at work may say where the work stands."""
        steps, name = self._steps, f"wrap_up {reading.dimension} {reading.cap}"
        if (
            name in steps.state.notes
            or steps.wrapping_up
            or not steps.services.settings.get("workflows.wrapUp", bool, True)
        ):
            return steps.state.notes.get(name)
        steps.wrapping_up = True
        before = self._stage.usage
        try:
            if (summary := await agent.wrap_up()) or self._stage.usage != before:
                steps.record(name, summary)
                await steps.flushed()
            return summary
        except AtomicError:
            return None
        finally:
            steps.wrapping_up = False
