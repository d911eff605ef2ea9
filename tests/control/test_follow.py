"""Following runs, in this process and in others."""

import contextlib
import os
import random

import pytest
import trio

import atomic
from atomic import workflow
from atomic.control import follow as following
from atomic.control.follow import follow
from atomic.control.reading import read_events
from atomic.testing import ScriptedModel
from tests.support import finish

GATED = [
    ("run", "running"),
    ("tool", "running"),
    ("tool", "completed"),
    ("gate", "waiting"),
    ("run", "waiting"),
    ("gate", "completed"),
    ("run", "running"),
    ("run", "completed"),
]
"""What happens to a run of `gated`. The answer and the run's waking come in one commit, in either order."""


@workflow
async def gated(ctx):
    await ctx.tool("first", int)
    ctx.log("Asking.")
    return await ctx.ui.confirm("Go?")


@workflow
async def quick(ctx):
    return await ctx.tool("only", int)


@workflow
async def asks_often(ctx):
    for _ in range(4):
        await ctx.tool("work", int)
        await ctx.ui.confirm("Go on?")


@pytest.fixture
async def other(journal):
    async with atomic.open_runtime(journal=journal, workflows=[gated, asks_often]) as opened:
        yield opened


async def until(items, condition):
    """Return the items up to the first that meets the condition."""
    received = [await items.receive()]
    while not condition(received[-1]):
        received.append(await items.receive())
    return received


def changes_in(events):
    """Return the events' targets and statuses, sorted, once it is clear that they came in the journal's order."""
    versions = [event.version for event in events]
    assert versions == sorted(set(versions))
    return sorted((event.target, event.status) for event in events)


def has_completed(event):
    return (event.target, event.status) == ("run", "completed")


@contextlib.asynccontextmanager
async def begun(subscription, runtime):
    """Give a subscription of lifecycle events or notices once it has reported a run of this runtime."""
    reported = trio.Event()

    async def start_runs():
        while not reported.is_set():
            await finish(runtime, quick)

    async with subscription as items:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(start_runs)
            await items.receive()
            reported.set()
        yield items


@pytest.mark.parametrize("seed", range(3))
async def test_a_follower_gets_each_event_once_and_in_order_whoever_has_the_run(runtime, other, seed, monkeypatch):
    choices = random.Random(seed)
    monkeypatch.setattr(following, "MOST_BUFFERED_EVENTS", choices.choice([2, 1000]))
    owner = runtime
    run_id = await owner.start(asks_often)
    heard = []
    async with follow(runtime.host, run_id, 0) as updates:
        for _ in range(4):
            run = await owner.wait(run_id)
            while choices.random() < 0.7 and len(heard) < run.version:
                heard += (await updates.receive()).events
            await owner.quit(run_id)
            owner = choices.choice([runtime, other])
            await owner.answer(run_id, True)
            await owner.resume(run_id)
        run = await owner.wait(run_id)
        while len(heard) < run.version:
            heard += (await updates.receive()).events
    stored = read_events(runtime.host.store, run_id, 0, run.version)
    assert run.status == "completed"
    assert [(type(event), event.at) for event in heard] == [(type(event), event.at) for event in stored]


@pytest.mark.parametrize("reachable", [True, False])
async def test_one_runs_lifecycle_is_followed_from_another_process_to_its_end(runtime, other, reachable):
    run = await finish(runtime, gated)
    if not reachable:
        os.unlink(runtime.host.owner.socket)
    async with other.lifecycle(run.run_id, since=0) as items:
        events = await until(items, lambda event: event.version == run.version)
        await runtime.answer(run.run_id, True)
        events += [event async for event in items]
    assert changes_in(events) == sorted(GATED)

    async with other.lifecycle(run.run_id, since=run.version) as items:
        assert changes_in([event async for event in items]) == sorted(GATED[5:])


async def test_details_add_log_lines_nodes_and_the_release(runtime):
    run = await finish(runtime, gated)
    async with runtime.lifecycle(run.run_id, since=0, details=True) as items:
        events = await until(items, lambda event: event.target == "gate")
        await runtime.answer(run.run_id, True)
        events += [event async for event in items]
    assert [event.message for event in events if event.target == "log"] == ["Asking."]
    assert {event.node.title for event in events if event.node} == {"first", "Go?"}
    assert (events[-1].target, events[-1].status) == ("release", "completed")


async def test_since_needs_a_run(runtime):
    with pytest.raises(atomic.InvalidInput, match="give the run"):
        async with runtime.lifecycle(since=3) as items:
            await anext(items, None)


async def test_lifecycle_gives_the_projects_runs_wherever_they_are_and_nothing_from_before(runtime, other):
    old = await finish(runtime, gated)
    await runtime.quit(old.run_id)
    async with begun(other.lifecycle(), runtime) as items:
        new = await finish(runtime, gated)
        await runtime.answer(new.run_id, True)
        events = await until(items, lambda event: event.run_id == new.run_id and has_completed(event))
        assert changes_in([event for event in events if event.run_id == new.run_id]) == sorted(GATED)

        await runtime.cancel(old.run_id)
        events += await until(items, lambda event: event.run_id == old.run_id)
        assert [(event.target, event.status) for event in events if event.run_id == old.run_id] == [
            ("run", "cancelled")
        ]


async def test_runs_that_begin_and_end_between_two_polls_are_all_reported(runtime, other):
    async with other.observe() as frames:
        assert (await frames.receive()).runs == ()
        unseen = {(await finish(runtime, quick)).run_id for _ in range(40)}
        while unseen:
            unseen -= {run.run_id for run in (await frames.receive()).runs if run.status == "completed"}


async def test_notices_tell_of_runs_in_other_processes(runtime, other):
    async with begun(other.notices(), runtime) as items:
        run = await finish(runtime, gated)
        notices = await until(items, lambda notice: notice.run_id == run.run_id)
    assert (notices[-1].kind, notices[-1].detail) == ("awaiting_input", "Go?")


async def test_observe_gives_the_projects_runs_unless_it_is_for_this_process_or_a_chat(runtime, other):
    run = await finish(runtime, gated)
    for subscription in (other.observe(here=True), other.acting_as("agent", session="chat").observe()):
        async with subscription as frames:
            assert (await frames.receive()).runs == ()
    async with other.observe() as frames:
        [seen] = (await frames.receive()).runs
        assert (seen.run_id, seen.nodes) == (run.run_id, run.nodes)
        await runtime.answer(run.run_id, True)
        changes = await until(frames, lambda frame: frame.runs[0].status == "completed")
    assert {node.kind for frame in changes for node in frame.runs[0].nodes} == {"gate"}


async def test_hooks_get_only_their_own_process_s_runs_and_each_stages_end_once(journal, other):
    heard = []

    def setup(extension):
        extension.on("workflow")(lambda event, _ctx: heard.append((event.name, event.target, event.status)))

    @workflow
    async def talks(ctx):
        await ctx.task("speak", "Go.", model=ScriptedModel(["Done."]))

    async with atomic.open_runtime(journal=journal, extensions=[setup]) as hooked, begun(hooked.lifecycle(), other):
        await finish(hooked, talks)
    assert {name for name, _, _ in heard} == {"talks"}
    assert heard.count(("talks", "stage", "completed")) == 1


async def test_a_steps_detail_has_a_stages_folder_and_an_answered_gates_question(runtime):
    @workflow
    async def both(ctx):
        await ctx.task("speak", "Go.", model=ScriptedModel(["Done."]))
        await ctx.ui.confirm("Go?")

    run = await finish(runtime, both)
    await runtime.answer(run.run_id, True)
    assert (await runtime.get_stage(run.run_id, "speak")).cwd == run.cwd
    assert (await runtime.get_stage(run.run_id, "confirm")).question == run.awaiting_input[0]
