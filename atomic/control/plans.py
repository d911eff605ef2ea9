"""Operations on the runs of TOML plans."""

import contextlib
from typing import Annotated

from atomic.actors.requests import Answer, Halt, Outcome, Post, Steer
from atomic.control.base import Operations, RunId
from atomic.control.table import operation
from atomic.values.errors import WorkflowRunControlError
from atomic.values.records import Json


class Plans(Operations):
    @operation("show")
    async def show_plan(self, run_id: RunId) -> Json:
        """Show a plan's phases and nodes, and how far each has come."""
        from atomic.authoring.plans.reports import standing

        state, owner = await self.look_at(run_id)
        return standing(state, "crashed" if state.status == "running" and not owner else None)

    @operation()
    async def revisions(
        self,
        run_id: RunId,
        before: Annotated[int | None, "Compare only this revision with another"] = None,
        after: Annotated[int | None, "The other revision. The default is the latest"] = None,
    ) -> Json:
        """List and compare a plan's revisions, with the requests and decisions behind them."""
        from atomic.authoring.plans.reports import history

        return history((await self.look_at(run_id))[0], before, after)

    async def _ask(self, selector: str, request: Halt | Answer | Steer | Post) -> Outcome:
        """A message for a node that waits for a person also ends its wait."""
        outcome = await super()._ask(selector, request)
        if isinstance(request, Steer | Post) and "plan" in (state := (await self.look_at(selector))[0]).notes:
            from atomic.authoring.plans import prompts, reports

            for gate in reports.woken_by(state, request.step if isinstance(request, Steer) else request.letter):
                with contextlib.suppress(WorkflowRunControlError):  # Someone has just answered it.
                    await super()._ask(selector, Answer(gate, prompts.SEE_MESSAGE, self.actor))
        return outcome
