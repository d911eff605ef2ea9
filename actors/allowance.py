"""Holds one stage's agent to every budget above it: a batch's, the run's, its nested workflows', and its own."""

import contextlib

import trio

from atomic.actors.branch import WorkflowCall
from atomic.actors.budgets import Budgets
from atomic.actors.lifecycle import Stopping
from atomic.actors.recorder import RunRecorder
from atomic.agent.protocol import Agent, BudgetSpent
from atomic.agent.services import Services
from atomic.journal.events import BudgetChanged, Spent, WrappedUp
from atomic.journal.state import Node
from atomic.models.in_flight import Cap
from atomic.models.protocol import Request, Reservation
from atomic.values.budget import TRIGGERED_RUN_CAPS, Budget, layered
from atomic.values.errors import AtomicError, Blocked, InvalidInput, StageFailed


class Allowance:
    """Decides whether one stage may make a model request, and what happens when it may not."""

    def __init__(
        self,
        budgets: Budgets,
        recorder: RunRecorder,
        services: Services,
        *,
        stage: Node,
        own_budget: Budget | None,
        external_agent: str | None,
    ) -> None:
        self._budgets = budgets
        self._recorder = recorder
        self._services = services
        self._state = recorder.state
        self._stage = stage
        self._own_budget = own_budget
        self._external_agent = external_agent

    def reserve(self, frame: WorkflowCall | None, model: str, request: Request) -> Reservation:
        """Return a reservation that counts a request towards every cap above the stage while it is under way."""
        if not self._has_budget(frame) or not self._caps(frame):
            return contextlib.nullcontext()
        return self._services.in_flight.reserve(model, request, lambda: self._caps(frame))

    def _has_budget(self, frame: WorkflowCall | None) -> bool:
        """Return whether any budget is above the stage. Most stages have none, and each request asks."""
        if self._state.budget or self._own_budget or self._services.shared_cap:
            return True
        while frame is not None:
            if frame.budget:
                return True
            frame = frame.outer
        return False

    def _caps(self, frame: WorkflowCall | None) -> list[Cap]:
        """Return the budgets above the stage that limit tokens or cost, as they stand now."""
        caps = []
        for budget, node in self._budgets_above(frame):
            if budget:
                scope = (self._state.run_id, node.index if node else None)
                caps.append(Cap(scope, budget, self._budgets.spent(node)))
        if shared := self._services.shared_cap:
            caps.append(Cap("shared", shared.budget, shared.usage))
        return [cap for cap in caps if cap.budget.tokens or cap.budget.cost]

    async def admit(self, frame: WorkflowCall | None, model: str, *, priced: bool) -> None:
        """Check that a request may start now. Raises `BudgetSpent` through the agent, for `enforce` to act on."""
        if self._state.budget:
            # A summary's cost comes to the run as a message, which is sent as the next request gets its turn.
            await trio.lowlevel.checkpoint()
        if self._recorder.stopping:
            raise Stopping
        if not self._has_budget(frame):
            return
        has_stand_in_cap = await self._cap_uncounted_cost(priced)
        for budget, node in self._budgets_above(frame):
            if budget:
                if node is not None or not has_stand_in_cap:
                    self._check_measurable(budget, model, priced)
                if self._budgets.reached(budget, node):
                    raise BudgetSpent
        if shared := self._services.shared_cap:
            if not shared.allows(model, priced=priced):
                raise BudgetSpent
            self._check_measurable(shared.budget, model, priced)
        self._budgets.warn_if_nearly_spent()

    def _budgets_above(self, frame: WorkflowCall | None) -> list[tuple[Budget | None, Node | None]]:
        """Return each budget with the step that it covers, outermost first."""
        found: list[tuple[Budget | None, Node | None]] = [(self._state.budget, None)]
        if frame is not None:
            for nested in frame.outermost_first():
                if nested.node is not None:
                    found.append((nested.budget, self._state.nodes[nested.node]))
        found.append((self._own_budget, self._stage))
        return found

    async def _cap_uncounted_cost(self, priced: bool) -> bool:
        """If the run is triggered and this stage's cost cannot be counted, cap what can be, and return true.

        Any other run fails in that case, because the person who started it can choose another cap.
        """
        budget = self._state.budget
        if not (self._state.created.trigger and budget and budget.cost):
            return False
        counts_cost, counts_tokens = priced, True
        if self._external_agent:
            from atomic.agent.external.table import vendor_for

            vendor = vendor_for(self._services.settings, self._external_agent)
            counts_cost, counts_tokens = priced and bool(vendor.settings.cost), vendor.reports_tokens
        if counts_cost:
            return False
        cap = (
            Budget(tokens=TRIGGERED_RUN_CAPS.tokens) if counts_tokens else Budget(duration=TRIGGERED_RUN_CAPS.duration)
        )
        if layered(budget, cap) != budget:
            self._recorder.record(BudgetChanged(self._recorder.clock(), cap, "program:trigger"))
            await self._recorder.flushed()
        return True

    def _check_measurable(self, budget: Budget, model: str, priced: bool) -> None:
        if self._external_agent:
            from atomic.agent.external.table import check_budget

            check_budget(self._services.settings, self._external_agent, budget)
        if budget.cost and not priced:
            raise InvalidInput(
                f"Stage {self._stage.start.name!r} has a cost budget, and the price of {model} is not known. "
                "Give the model a `cost` in models.json, or cap tokens instead."
            )

    def charge(self, spent: Spent) -> None:
        """Count what a request cost against every budget at once, and queue it for the journal."""
        self._budgets.charge(spent)
        if shared := self._services.shared_cap:
            shared.count(spent.usage)

    def warn_if_nearly_spent(self) -> None:
        """Record a warning if most of one of the run's caps is now spent."""
        self._budgets.warn_if_nearly_spent()

    async def enforce(self, agent: Agent, frame: WorkflowCall) -> None:
        """Stop what the outermost spent budget covers. Return only if no budget is spent after all."""
        budgets = self._budgets
        if budgets.reached(self._state.budget, None):
            summary = await self._wrap_up(agent)
            if reached := budgets.reached(self._state.budget, None):
                raise budgets.block_for(reached[0], summary)
        await budgets.stop_spent_workflow(frame)
        if reached := budgets.reached(self._own_budget, self._stage):
            raise StageFailed(f"Stage {self._stage.start.name!r} has spent {reached[0]}.", "budget_exceeded")
        shared = self._services.shared_cap
        if shared and shared.refusal:
            raise Blocked("budget_exceeded", shared.refusal)

    async def _wrap_up(self, agent: Agent) -> str | None:
        """Return where the work stands. Only one agent is asked, and no other until the cap has been raised."""
        budgets, recorder = self._budgets, self._recorder
        async with budgets.wrap_up_lock:
            reached = budgets.reached(self._state.budget, None)
            for reading in reached:
                if (reading.dimension, reading.cap) in self._state.wrap_ups:
                    return self._state.wrap_ups[reading.dimension, reading.cap] or None
            if not reached or not self._services.settings.get("workflows.wrapUp", bool, True):
                return None
            summary = None
            spent_before = budgets.spent(self._stage)
            try:
                with contextlib.suppress(AtomicError):
                    summary = await agent.wrap_up()
            finally:
                # A wrap-up that a pause or a timeout cut short was paid for too.
                if summary is not None or budgets.spent(self._stage) != spent_before:
                    recorder.record(WrappedUp(recorder.clock(), reached[0].dimension, reached[0].cap, summary))
                    with trio.CancelScope(shield=True):
                        await recorder.flushed()
            return summary
