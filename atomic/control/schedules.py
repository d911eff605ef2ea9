"""Cron schedules. A firing's time is in its run's launch key, so any number of workers start one run between them."""

import os
import time
from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

import attrs
import trio
from cronsim import CronSim, CronSimError

from atomic.actors.journal_writer import in_thread
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.launching import check_agent_and_model
from atomic.control.operations.launching import start
from atomic.journal.codec import as_json
from atomic.values.budget import Budget
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.records import Json, dump, from_json, load, to_json
from atomic.values.spelling import did_you_mean
from atomic.values.tool_limits import NO_LIMIT, ToolLimit

MISSED_AFTER_SECONDS = 60.0
"""A firing that is this late counts as missed."""
RETRY_SECONDS = 60.0
"""The time before a scheduler tries again a schedule whose run it could not start."""
_LARGEST_CLOCK_CHANGE = 2 * 3600
_SHORTHAND = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


@attrs.frozen
class Schedule:
    """A workflow with its inputs, and when to run it. The fields are those of the `schedule` operation."""

    name: str
    workflow: str
    inputs: dict[str, Json]
    cron: str
    timezone: str
    overlap: Literal["skip", "allow"] = "skip"
    missed: Literal["once", "skip"] = "once"
    model: str | None = None
    agent: str | None = None
    budget: Budget | None = None
    next_at: float | None = None
    last_run_id: str | None = None
    tool_limit: ToolLimit = NO_LIMIT
    """The tools of the session that made the schedule. No stage of its runs has more."""

    def firing(self, moment: float, *, before: bool = False) -> float | None:
        """Return the time of the first firing after the moment, or with `before`, of the last one before it."""
        # For a fixed time of day, CronSim goes by the wall clock, which is out of order in the repeated hour of autumn.
        # So its firings are compared as instants, and a search backwards starts beyond that hour.
        search_from = moment + _LARGEST_CLOCK_CHANGE if before else moment
        expression = _SHORTHAND.get(self.cron.lower(), self.cron)
        for firing in CronSim(expression, datetime.fromtimestamp(search_from, ZoneInfo(self.timezone)), reverse=before):
            instant = firing.timestamp()
            is_on_wanted_side = instant < moment if before else instant > moment
            if is_on_wanted_side:
                return instant
        return None

    def local_time(self, moment: float) -> str:
        """Return a moment in ISO 8601, in the schedule's time zone."""
        return datetime.fromtimestamp(moment, ZoneInfo(self.timezone)).isoformat(timespec="seconds")

    def shown(self) -> Json:
        """Return the schedule as the operations reply with it."""
        return to_json(self) | {"nextAt": self.local_time(self.next_at) if self.next_at else None}


def local_zone() -> str:
    """Return the name of this machine's time zone. Raises `InvalidInput` if it has none."""
    name = os.environ.get("TZ", "").lstrip(":") or os.path.realpath("/etc/localtime").partition("zoneinfo/")[2]
    if not name and time.tzname != ("UTC", "UTC"):
        raise InvalidInput("This machine's time zone has no name. Give one, such as: --timezone Europe/Paris")
    return name or "UTC"


def _checked(schedule: Schedule, now: float) -> Schedule:
    """Return the schedule with its zone and expression spelled as usual, and with its first firing."""
    zones = {zone.lower(): zone for zone in available_timezones()} | {"utc": "UTC"}
    zone = zones.get(schedule.timezone.strip().lower().replace(" ", "_"))
    if zone is None:
        hint = did_you_mean(schedule.timezone, zones.values()) or " Name one such as Europe/Paris, or UTC."
        raise InvalidInput(f"There is no time zone {schedule.timezone!r}.{hint}")
    schedule = attrs.evolve(schedule, timezone=zone, cron=" ".join(schedule.cron.split()))
    try:
        if schedule.cron.count(" ") > 4:  # Tools disagree on whether a sixth field is the second or the year.
            raise CronSimError("Too many fields")
        first = schedule.firing(now)
    except CronSimError as error:
        fields = "minute, hour, day of month, month and day of week"
        raise InvalidInput(f"{schedule.cron!r} is no cron expression: {error}. Write five fields: {fields}.") from None
    if first is None:
        raise InvalidInput(f"The schedule {schedule.cron!r} would never fire.")
    return attrs.evolve(schedule, next_at=first)


async def add(host: Host, asked: Schedule) -> Json:
    """Check a schedule, store it, and return it as it is shown."""
    workflow = host.registry().find(asked.workflow, host.cwd, asked.agent)
    workflow.check_inputs(asked.inputs)
    check_agent_and_model(host, workflow, asked.agent, asked.model)
    file, colon, member = asked.workflow.partition(":")
    named = asked.workflow
    if (path := (host.cwd / file).resolve()).is_file():
        if host.settings.project_name and path.is_relative_to(host.root):  # Each worker finds it in its own checkout.
            named = f"./{path.relative_to(host.root)}{colon}{member}"
        else:
            named = f"{path}{colon}{member}"
    name = asked.name or workflow.name
    schedule = attrs.evolve(asked, name=name, workflow=named, inputs=as_json(asked.inputs))
    schedule = _checked(schedule, host.services.clock())
    if not await in_thread(host.store.swap_schedule, host.project, name, None, dump(to_json(schedule))):
        raise InvalidInput(f"This project has a schedule {name!r} already. Remove it, or give this one another name.")
    return schedule.shown()


async def read(host: Host) -> list[tuple[Schedule, bytes]]:
    """Return the project's schedules, each with its stored form, which a change to it must quote."""
    return [(from_json(load(body), Schedule), body) for body in await in_thread(host.store.schedules, host.project)]


async def remove(host: Host, name: str) -> None:
    """Remove a schedule. Raises `InvalidInput` if the project has none of that name."""
    while True:
        bodies = {each.name: body for each, body in await read(host)}
        if name not in bodies:
            raise InvalidInput(f"This project has no schedule {name!r}.{did_you_mean(name, bodies)}")
        if await in_thread(host.store.swap_schedule, host.project, name, bodies[name], None):
            return


class Scheduler:
    """Queues the runs of the project's schedules. A worker calls it at short intervals."""

    def __init__(self, host: Host, caller: Caller) -> None:
        self._host = host
        self._caller = caller
        self._retry_at: dict[str, float] = {}
        """For each schedule whose run this host could not start, a time on Trio's clock."""

    async def fire_due(self) -> None:
        """Fire each schedule that is due. One that this host cannot start stays due, for another worker or later."""
        host = self._host
        for schedule, stored in await read(host):
            now = host.services.clock()
            if schedule.next_at is None or schedule.next_at > now:
                continue
            if trio.current_time() < self._retry_at.get(schedule.name, 0):
                continue
            try:
                run_id = await self._fire(schedule, now)
            except AtomicError as error:
                self._diagnose(schedule, str(error))
                self._retry_at[schedule.name] = trio.current_time() + RETRY_SECONDS
                continue
            fired = attrs.evolve(schedule, next_at=schedule.firing(now), last_run_id=run_id or schedule.last_run_id)
            await in_thread(host.store.swap_schedule, host.project, schedule.name, stored, dump(to_json(fired)))

    async def _fire(self, schedule: Schedule, now: float) -> str | None:
        """Queue the run of the latest firing and return its id, unless a rule of the schedule skips it."""
        host = self._host
        latest = max(schedule.next_at or 0, schedule.firing(int(now) + 1, before=True) or 0)
        when = schedule.local_time(latest)
        if schedule.missed == "skip" and now - latest > MISSED_AFTER_SECONDS:
            self._diagnose(schedule, f"{when} is skipped: no worker was there for it.")
            return None
        if schedule.overlap == "skip" and schedule.last_run_id:
            for last in await in_thread(host.store.find, schedule.last_run_id, host.project):
                if last.status in ("pending", "running", "waiting"):
                    self._diagnose(schedule, f"{when} is skipped: run {last.run_id[:8]} is still {last.status}.")
                    return None
        await self._require_no_agents_edit(schedule)
        is_in_project = schedule.workflow.startswith("./")
        return await start(
            host,
            self._caller.limited_to(schedule.tool_limit),
            str(host.root / schedule.workflow) if is_in_project else schedule.workflow,
            schedule.inputs,
            model=schedule.model,
            agent=schedule.agent,
            label=f"{schedule.name} {when}",
            key=f"schedule:{schedule.name}:{when}",
            budget=schedule.budget,
            queue=True,
        )

    async def _require_no_agents_edit(self, schedule: Schedule) -> None:
        """Raise `InvalidInput` if a run has edited the workflow since the last firing. Nobody is there to agree."""
        from atomic.edits.judging import own_edit_in_todays  # A worker without schedules may never need it.

        host = self._host
        if not schedule.last_run_id or not await in_thread(host.store.find, schedule.last_run_id, host.project):
            return
        last, _ = await host.state_of(schedule.last_run_id)
        if edit := await own_edit_in_todays(host, last):
            raise InvalidInput(
                f"It does not fire after run {last.run_id[:8]}, because {edit}. "
                "Put the file back, or read the edit, and then remove the schedule and add it again."
            )

    def _diagnose(self, schedule: Schedule, message: str) -> None:
        self._host.services.diagnose(f"schedule {schedule.name}", message)
