"""Operations on the runs of TOML plans."""

import contextlib
from typing import Annotated

from atomic.actors.requests import AnswerGate
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.operations.declaring import RunId, operation
from atomic.control.reading import look_at
from atomic.journal.events import Posted
from atomic.values.errors import WorkflowRunControlError
from atomic.values.records import Json


@operation("show")
async def show_plan(host: Host, caller: Caller, run_id: RunId) -> Json:
    """Show a plan's phases and nodes, and how far each has come."""
    from atomic.authoring.plans.reports import standing

    state, owner = await look_at(host, run_id)
    return standing(state, host.services.clock() if owner else None)


@operation()
async def revisions(
    host: Host,
    caller: Caller,
    run_id: RunId,
    before: Annotated[int | None, "Compare only this revision with another"] = None,
    after: Annotated[int | None, "The other revision. The default is the latest"] = None,
) -> Json:
    """List and compare a plan's revisions, with the requests and decisions behind them."""
    from atomic.authoring.plans.reports import history

    state, _ = await look_at(host, run_id)
    return history(state, before, after)


async def wake_waiting_nodes(host: Host, caller: Caller, run_id: str, target: str | Posted) -> None:
    """End the wait of each plan node that waits for a person and has just been steered or sent a message."""
    state, _ = await look_at(host, run_id)
    if not state.plan:
        return
    from atomic.authoring.plans import prompts, reports

    for gate in reports.woken_by(state, target):
        with contextlib.suppress(WorkflowRunControlError):  # Someone has just answered it.
            await host.request(run_id, AnswerGate(gate, prompts.SEE_MESSAGE, caller.actor))
