"""Operations on the project's schedules. Their logic loads when one is used."""

from typing import Annotated, Literal

from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.operations.declaring import (
    AgentName,
    Inputs,
    ModelName,
    WorkflowName,
    operation,
)
from atomic.values.budget import Budget
from atomic.values.records import Json


@operation(mutates=True)
async def schedule(
    host: Host,
    caller: Caller,
    workflow: WorkflowName,
    inputs: Inputs = None,
    *,
    cron: Annotated[str, "When: minute, hour, day of month, month and day of week, such as '0 7 * * 1-5'"],
    timezone: Annotated[str | None, "Such as Europe/Paris. The default is this machine's"] = None,
    name: Annotated[str | None, "What to call the schedule. The default is the workflow's name"] = None,
    overlap: Annotated[Literal["skip", "allow"], "What a firing does while the last one's run is active"] = "skip",
    missed: Annotated[Literal["once", "skip"], "What becomes of firings that no worker was there for"] = "once",
    model: ModelName = None,
    agent: AgentName = None,
    budget: Annotated[Budget | None, "Caps for each run"] = None,
) -> Json:
    """Run a workflow at set times, for as long as the project has a worker."""
    from atomic.control import schedules as stored

    asked = stored.Schedule(
        name=name or "",
        workflow=workflow,
        inputs=inputs or {},
        cron=cron,
        timezone=timezone or stored.local_zone(),
        overlap=overlap,
        missed=missed,
        model=model,
        agent=agent,
        budget=budget,
        tool_limit=caller.tool_limit,
    )
    return await stored.add(host, asked)


@operation()
async def schedules(host: Host, caller: Caller) -> list[Json]:
    """List this project's schedules, each with its next firing."""
    from atomic.control import schedules as stored

    return [each.shown() for each, _ in await stored.read(host)]


@operation(mutates=True)
async def unschedule(host: Host, caller: Caller, name: Annotated[str, "The schedule's name"]) -> str:
    """Remove a schedule. The runs that it started go on."""
    from atomic.control import schedules as stored

    await stored.remove(host, name)
    return f"The schedule {name!r} is removed."
