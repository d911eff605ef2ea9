from datetime import datetime
from types import SimpleNamespace

import pytest
import trio

import atomic
from atomic.agent import services
from atomic.control import schedules
from tests.cli.support import in_process
from tests.support import eventually, file_effects, write_workflow

SOURCE = """
    @workflow
    async def report(ctx, word: str = "ran"):
        await ctx.tool("say", effect, word)
"""


@pytest.fixture
def flow():
    return write_workflow(SOURCE)


@pytest.fixture
def set_time(monkeypatch):
    def to(text):
        moment = datetime.fromisoformat(text).timestamp()
        monkeypatch.setattr(services, "time", SimpleNamespace(time=lambda: moment))

    to("2024-03-29T12:00:00+01:00")
    return to


async def fired(runtime):
    await schedules.Scheduler(runtime.host, runtime.caller).fire_due()
    return [run.label.split()[1] for run in await runtime.list_runs()][::-1]


async def test_a_firing_starts_one_run_however_many_workers_there_are(runtime, journal, flow, set_time):
    await runtime.schedule(flow, {"word": "hello"}, cron="0 7 * * *", timezone="Europe/Paris", overlap="allow")
    assert await fired(runtime) == []
    set_time("2024-03-30T07:00:00+01:00")
    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(fired, runtime)
    assert await fired(runtime) == ["2024-03-30T07:00:00+01:00"]
    set_time("2024-03-31T07:00:01+02:00")
    async with atomic.open_runtime(journal=journal, worker=True), atomic.open_runtime(journal=journal, worker=True):
        await eventually(lambda: len(file_effects()) == 2)
    assert (file_effects(), len(await runtime.list_runs())) == (["hello"] * 2, 2)
    assert (await runtime.schedules())[0]["nextAt"] == "2024-04-01T07:00:00+02:00"


@pytest.mark.parametrize(("missed", "expected"), [("once", ["2024-04-09T07:00:00+00:00"]), ("skip", [])])
async def test_missed_firings_start_one_run_or_none(runtime, flow, set_time, missed, expected):
    await runtime.schedule(flow, cron="0 7 * * *", timezone="utc", missed=missed)
    set_time("2024-04-09T09:00:00+00:00")
    assert await fired(runtime) == await fired(runtime) == expected


async def test_a_firing_is_skipped_while_the_last_run_is_active(runtime, flow, set_time):
    await runtime.schedule(flow, cron="@hourly", timezone="UTC")
    for hour in (12, 13):
        set_time(f"2024-03-29T{hour}:00:00+00:00")
        assert len(await fired(runtime)) == 1
    await runtime.cancel((await runtime.list_runs())[0].run_id)
    set_time("2024-03-29T14:00:00+00:00")
    assert [when[11:13] for when in await fired(runtime)] == ["12", "14"]


@pytest.mark.parametrize("day", ["2024-03-31", "2024-10-27"])
async def test_a_daily_schedule_fires_once_on_a_day_when_the_clocks_change(runtime, flow, set_time, day):
    set_time(f"{day}T00:00:00+02:00")
    await runtime.schedule(flow, cron="30 2 * * *", timezone="Europe/Paris", overlap="allow")
    for moment in ("00:00", "00:30", "01:00", "01:30", "02:00", "02:30"):
        set_time(f"{day}T{moment}:00+00:00")
        await fired(runtime)
    assert len(await fired(runtime)) == 1


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"cron": "0 25 * * *"}, "hour"),
        ({"cron": "daily"}, "no cron expression"),
        ({"cron": "0 7 * * * *"}, "no cron expression"),
        ({"cron": "0 0 30 2 *"}, "day-of-month"),
        ({"timezone": "Europe/Pariss"}, "Europe/Paris"),
        ({"inputs": {"wrod": "a"}}, "word"),
    ],
)
async def test_a_bad_schedule_is_refused_with_its_cause(runtime, flow, change, complaint):
    with pytest.raises(atomic.InvalidInput, match=complaint):
        await runtime.schedule(flow, **{"cron": "0 7 * * *"} | change)
    assert await runtime.schedules() == []


def test_the_command_adds_lists_and_removes(flow):
    add = ["schedule", "add", flow, "word=hi", "--cron", "0 7 * * 1-5", "--timezone", "Asia/Tokyo", "--max-cost", "2"]
    assert "T07:00:00+09:00" in in_process(*add).stdout
    assert "already" in in_process(*add, status=2).stderr
    [listed] = in_process.json("schedule", "list")
    assert (listed["name"], listed["inputs"], listed["budget"]["maxCost"]) == ("report", {"word": "hi"}, 2)
    in_process("schedule", "remove", "report")
    assert in_process("schedule", "list").stdout == "None.\n"


@pytest.mark.parametrize(
    ("cron", "moment", "last", "following"),
    [
        ("30 2 * * *", "2030-10-27T02:10+01:00", "2030-10-27T02:30+02:00", "2030-10-28T02:30+01:00"),
        ("30 2 * * *", "2030-10-27T02:10+02:00", "2030-10-26T02:30+02:00", "2030-10-27T02:30+02:00"),
        ("20,40 2,3 * * *", "2030-10-27T02:10+01:00", "2030-10-27T02:40+02:00", "2030-10-27T03:20+01:00"),
        ("30 * * * *", "2030-10-27T02:10+01:00", "2030-10-27T02:30+02:00", "2030-10-27T02:30+01:00"),
        ("30 2 * * *", "2030-03-31T01:50+01:00", "2030-03-30T02:30+01:00", "2030-03-31T03:00+02:00"),
        ("30 2 * * *", "2030-03-31T03:10+02:00", "2030-03-31T03:00+02:00", "2030-04-01T02:30+02:00"),
    ],
)
def test_firings_around_a_change_of_the_clocks(cron, moment, last, following):
    schedule = schedules.Schedule("s", "flow", {}, cron, "Europe/Paris")
    moment, last, following = (datetime.fromisoformat(each).timestamp() for each in (moment, last, following))
    assert (schedule.firing(moment, before=True), schedule.firing(moment)) == (last, following)


@pytest.mark.parametrize(
    "cron", ["30 2 * * *", "15,45 1-3 * * *", "0 0 * * *", "30 23 * * *", "*/20 * * * *", "@hourly"]
)
@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("Europe/Paris", "2025-10-26T01:00Z"),
        ("Europe/Paris", "2025-03-30T01:00Z"),
        ("America/Santiago", "2025-04-06T03:00Z"),
        ("America/Santiago", "2025-09-07T04:00Z"),
    ],
)
def test_the_firings_are_the_same_from_wherever_they_are_asked_for(cron, zone, change):
    schedule, change = schedules.Schedule("s", "flow", {}, cron, zone), int(datetime.fromisoformat(change).timestamp())
    firings = [change - 2 * 86400]
    while firings[-1] < change + 86400:
        firings.append(schedule.firing(firings[-1]))
    for moment in range(change - 7199, change + 7200, 600):
        assert schedule.firing(moment) == min(each for each in firings if each > moment)
        assert schedule.firing(moment, before=True) == max(each for each in firings if each < moment)


@pytest.mark.parametrize("mistake", [{"model": "no/such"}, {"agent": "no-such"}])
async def test_a_schedule_whose_runs_could_never_start_is_refused(runtime, flow, mistake):
    with pytest.raises(atomic.InvalidInput, match=r"no.such"):
        await runtime.schedule(flow, cron="@daily", timezone="utc", **mistake)
    assert await runtime.schedules() == []
