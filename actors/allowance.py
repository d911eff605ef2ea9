"""Holds one stage's agent to every budget above it: a batch's, the run's, its nested workflows', and its own."""

import contextlib
import time

import attrs
import trio

from atomic.actors import budgets
from atomic.actors.branch import Frame
from atomic.actors.step import Stopping
from atomic.actors.steps import Steps
from atomic.agent.protocol import Agent, AgentOptions, BudgetSpent
from atomic.journal.events import Spent, WrappedUp
from atomic.journal.state import Node
from atomic.values.budget import Budget
from atomic.values.errors import AtomicError, Blocked, InvalidInput, StageFailed


@attrs.frozen
class Allowance:
    _steps: Steps
    _stage: Node
    _options: AgentOptions
    _own: Budget | None

    def admit(self, frame: Frame | None, model: str, *, priced: bool) -> None:
        """Checks whether a request may start now. Raises `BudgetSpent` through the agent, for `enforce` to act on."""
        steps, state = self._steps, self._steps.state
        if steps.stopping:
            raise Stopping
        nested = [(each.budget, state.nodes[each.node]) for each in budgets.frames_of(frame) if each.node is not None]
        for budget, node in ((state.budget, None), *nested, (self._own, self._stage)):
            if budget:
                self._check_measurable(budget, model, priced)
                if budgets.reached(steps, budget, node):
                    raise BudgetSpent
        if shared := steps.services.shared_cap:
            if not shared.allows(model, priced=priced):
                raise BudgetSpent
            self._check_measurable(shared.budget, model, priced)
        budgets.warn(steps)

    def charge(self, spent: Spent) -> None:
        """Counts what a request cost against every budget at once, and queues it for the journal."""
        self._steps.spending.add(spent)
        if shared := self._steps.services.shared_cap:
            shared.count(spent.usage)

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
        if budgets.reached(steps, state.budget, None):
            summary = await self._wrap_up(agent)
            if reading := budgets.exhausted(steps, state.budget, None, budgets.DIMENSIONS):
                raise budgets.block_for(state, reading, summary)
        await budgets.stop_spent_child(steps, frame, budgets.DIMENSIONS)
        if reading := budgets.exhausted(steps, self._own, self._stage, budgets.DIMENSIONS):
            raise StageFailed(f"Stage {self._options.name!r} has spent {reading}.", "budget_exceeded")
        if (shared := steps.services.shared_cap) and shared.refusal:
            raise Blocked("budget_exceeded", shared.refusal)

    async def _wrap_up(self, agent: Agent) -> str | None:
        """Returns where the work stands. Only one agent is asked, and no other until the cap has been raised."""
        steps = self._steps
        async with steps.wrap_up_lock:
            caps = budgets.reached(steps, steps.state.budget, None)
            for reading in caps:
                if (reading.dimension, reading.cap) in steps.state.wrap_ups:
                    return steps.state.wrap_ups[reading.dimension, reading.cap] or None
            if not caps or not steps.services.settings.get("workflows.wrapUp", bool, True):
                return None
            summary = None
            before = steps.spending.of(self._stage)
            try:
                with contextlib.suppress(AtomicError):
                    summary = await agent.wrap_up()
            finally:
                # A wrap-up that a pause or a timeout cut short was paid for too.
                if summary is not None or steps.spending.of(self._stage) != before:
                    steps.record(WrappedUp(time.time(), caps[0].dimension, caps[0].cap, summary))
                    with trio.CancelScope(shield=True):
                        await steps.flushed()
            return summary
