"""Cron schedules. A firing's time is in its run's launch key, so any number of workers start one run between them."""

import os
import time
from datetime import datetime
from typing import TYPE_CHECKING, Literal
from zoneinfo import ZoneInfo, available_timezones

import attrs

from atomic.actors.journal_writer import in_thread
from atomic.control.host import Host
from atomic.journal.codec import as_json
from atomic.values.budget import Budget
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.records import Json, dump, from_json, load, to_json
from atomic.values.spelling import did_you_mean
from atomic.values.tool_limits import NO_LIMIT, ToolLimit

if TYPE_CHECKING:
    from atomic.control.runtime import Runtime

ON_TIME = 60.0
"""Seconds after which a firing counts as missed."""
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
        """The first after the moment, or the last before it."""
        from cronsim import CronSim

        # For a fixed time of day, CronSim goes by the wall clock, which is out of order in the repeated hour of autumn.
        # So its firings are compared as instants, and a search backwards starts beyond that hour.
        start = datetime.fromtimestamp(moment + _LARGEST_CLOCK_CHANGE if before else moment, ZoneInfo(self.timezone))
        for firing in CronSim(_SHORTHAND.get(self.cron.lower(), self.cron), start, reverse=before):
            instant = firing.timestamp()
            if instant < moment if before else instant > moment:
                return instant
        return None

    def local_time(self, moment: float) -> str:
        return datetime.fromtimestamp(moment, ZoneInfo(self.timezone)).isoformat(timespec="seconds")

    def shown(self) -> Json:
        return to_json(self) | {"nextAt": self.next_at and self.local_time(self.next_at)}


def local_zone() -> str:
    name = os.environ.get("TZ", "").lstrip(":") or os.path.realpath("/etc/localtime").partition("zoneinfo/")[2]
    if not name and time.tzname != ("UTC", "UTC"):
        raise InvalidInput("This machine's time zone has no name. Give one, such as: --timezone Europe/Paris")
    return name or "UTC"


def _checked(schedule: Schedule) -> Schedule:
    from cronsim import CronSimError

    zones = {zone.lower(): zone for zone in available_timezones()} | {"utc": "UTC"}
    if not (zone := zones.get(schedule.timezone.strip().lower().replace(" ", "_"))):
        hint = did_you_mean(schedule.timezone, zones.values()) or " Name one such as Europe/Paris, or UTC."
        raise InvalidInput(f"There is no time zone {schedule.timezone!r}.{hint}")
    schedule = attrs.evolve(schedule, timezone=zone, cron=" ".join(schedule.cron.split()))
    try:
        if schedule.cron.count(" ") > 4:  # Tools disagree on whether a sixth field is the second or the year.
            raise CronSimError("Too many fields")
        first = schedule.firing(time.time())
    except CronSimError as error:
        fields = "minute, hour, day of month, month and day of week"
        raise InvalidInput(f"{schedule.cron!r} is no cron expression: {error}. Write five fields: {fields}.") from None
    if first is None:
        raise InvalidInput(f"The schedule {schedule.cron!r} would never fire.")
    return attrs.evolve(schedule, next_at=first)


async def add(host: Host, asked: Schedule) -> Json:
    workflow = host.registry().find(asked.workflow, host.cwd, asked.agent)
    workflow.check_inputs(asked.inputs)
    file, colon, member = asked.workflow.partition(":")
    named = f"{(host.cwd / file).resolve()}{colon}{member}" if (host.cwd / file).is_file() else asked.workflow
    name, inputs = asked.name or workflow.name, as_json(asked.inputs)
    schedule = _checked(attrs.evolve(asked, name=name, workflow=named, inputs=inputs))
    if not await in_thread(host.store.swap_schedule, host.project, name, None, dump(to_json(schedule))):
        raise InvalidInput(f"This project has a schedule {name!r} already. Remove it, or give this one another name.")
    return schedule.shown()


async def read(host: Host) -> list[tuple[Schedule, bytes]]:
    return [(from_json(load(body), Schedule), body) for body in await in_thread(host.store.schedules, host.project)]


async def remove(host: Host, name: str) -> None:
    while True:
        bodies = {each.name: body for each, body in await read(host)}
        if name not in bodies:
            raise InvalidInput(f"This project has no schedule {name!r}.{did_you_mean(name, bodies)}")
        if await in_thread(host.store.swap_schedule, host.project, name, bodies[name], None):
            return


async def fire_due(runtime: "Runtime", skips: dict[str, float]) -> None:
    """A schedule that this host cannot start stays due, for another worker or a later look."""
    host = runtime.host
    for schedule, body in await read(host):
        now, place = time.time(), f"schedule {schedule.name}"
        if schedule.next_at is None or schedule.next_at > now or place in skips:
            continue
        try:
            run_id = await _fire(runtime, schedule, now)
        except AtomicError as error:
            host.services.diagnose(place, str(error))
            skips[place] = time.monotonic() + ON_TIME
            continue
        after = attrs.evolve(schedule, next_at=schedule.firing(now), last_run_id=run_id or schedule.last_run_id)
        await in_thread(host.store.swap_schedule, host.project, schedule.name, body, dump(to_json(after)))


async def _fire(runtime: "Runtime", schedule: Schedule, now: float) -> str | None:
    """Queues the run of the latest firing, unless a rule skips it."""
    host, place = runtime.host, f"schedule {schedule.name}"
    latest = max(schedule.next_at or 0, schedule.firing(int(now) + 1, before=True) or 0)
    when = schedule.local_time(latest)
    if schedule.missed == "skip" and now - latest > ON_TIME:
        host.services.diagnose(place, f"{when} is skipped: no worker was there for it.")
        return None
    if schedule.overlap == "skip" and schedule.last_run_id:
        for last in await in_thread(host.store.find, schedule.last_run_id, host.project):
            if last.status in ("pending", "running", "waiting"):
                host.services.diagnose(place, f"{when} is skipped: run {last.run_id[:8]} is still {last.status}.")
                return None
    return await runtime.limited_to(schedule.tool_limit).start(
        schedule.workflow,
        schedule.inputs,
        model=schedule.model,
        agent=schedule.agent,
        label=f"{schedule.name} {when}",
        key=f"schedule:{schedule.name}:{when}",
        budget=schedule.budget,
        queue=True,
    )
