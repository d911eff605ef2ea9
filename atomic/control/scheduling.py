"""Operations on the project's schedules. Their logic loads when one is used."""

from typing import Annotated, Literal

from atomic.control.base import Operations
from atomic.control.table import operation
from atomic.values.budget import Budget
from atomic.values.records import Json


class Scheduling(Operations):
    @operation(mutates=True)
    async def schedule(
        self,
        workflow: Annotated[str, "A workflow's name, file.py, file.py:name or plan.toml"],
        inputs: Annotated[dict[str, Json] | None, "The workflow's inputs, by name"] = None,
        *,
        cron: Annotated[str, "When: minute, hour, day of month, month and day of week, such as '0 7 * * 1-5'"],
        timezone: Annotated[str | None, "Such as Europe/Paris. The default is this machine's"] = None,
        name: Annotated[str | None, "What to call the schedule. The default is the workflow's name"] = None,
        overlap: Annotated[Literal["skip", "allow"], "What a firing does while the last one's run is active"] = "skip",
        missed: Annotated[Literal["once", "skip"], "What becomes of firings that no worker was there for"] = "once",
        model: Annotated[str | None, "The model of stages that name none"] = None,
        agent: Annotated[str | None, "The external agent of stages that name none"] = None,
        budget: Annotated[Budget | None, "Caps for each run"] = None,
    ) -> Json:
        """Run a workflow at set times, for as long as the project has a worker."""
        from atomic.control import schedules

        zone = timezone or schedules.local_zone()
        asked = schedules.Schedule(
            name or "",
            workflow,
            inputs or {},
            cron,
            zone,
            overlap,
            missed,
            model,
            agent,
            budget,
            tool_limit=self.tool_limit,
        )
        return await schedules.add(self.host, asked)

    @operation()
    async def schedules(self) -> list[Json]:
        """List this project's schedules, each with its next firing."""
        from atomic.control import schedules

        return [each.shown() for each, _ in await schedules.read(self.host)]

    @operation(mutates=True)
    async def unschedule(self, name: Annotated[str, "The schedule's name"]) -> str:
        """Remove a schedule. The runs that it started go on."""
        from atomic.control import schedules

        await schedules.remove(self.host, name)
        return f"The schedule {name!r} is removed."
