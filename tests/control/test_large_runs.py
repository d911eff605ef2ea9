"""What is said of a run grows no faster than the run."""

import gc
import io
import itertools
import weakref
from pathlib import Path

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

import atomic
from atomic import workflow
from atomic.agent.events import TurnStart
from atomic.control import host, node_views, reading
from atomic.control.archive import Project, export_runs, import_runs
from atomic.control.node_views import LONG_LIST
from atomic.control.stage_events import join_deltas
from atomic.models.protocol import Delta
from atomic.serve.endpoint import open_endpoint
from atomic.testing import ScriptedModel
from atomic.testing.conformance import commit, creation, new_owner
from atomic.values.records import to_json
from tests.support import eventually, finish

WIDE = LONG_LIST + 1


@workflow
async def two_maps(ctx, size: int):
    async def echo(index):
        return index

    await ctx.map(lambda index: ctx.tool("find", echo, index), range(size), concurrency=size)
    await ctx.map(lambda index: ctx.ui.confirm("Fix?") if index else ctx.tool("fix", echo, 0), range(3))


@pytest.mark.parametrize(("room", "times"), [(node_views.MOST_REPEATED, 3), (0, 1)])
async def test_every_node_lists_its_parents_until_a_reply_has_repeated_too_many(runtime, monkeypatch, room, times):
    monkeypatch.setattr(node_views, "MOST_REPEATED", room)
    run = await finish(runtime, two_maps, {"size": WIDE})
    first, *others = to_json(run)["nodes"][WIDE:]

    assert sorted(first["parentIds"]) == sorted(node.id for node in run.nodes[:WIDE])
    written = (None, first["id"]) if times == 1 else (first["parentIds"], None)
    assert [(each["parentIds"], each["sameParentsAs"]) for each in others] == [written] * 2
    edges = [line for line in (await runtime.graph(run.run_id, format="mermaid")).splitlines() if "-->" in line]
    assert (len(edges), sum(len(line.partition("-->")[2].split("&")) for line in edges)) == (times, 3)


async def test_in_python_every_node_has_all_its_parents_however_it_was_asked_for(runtime, monkeypatch):
    monkeypatch.setattr(node_views, "MOST_REPEATED", 0)
    run = await finish(runtime, two_maps, {"size": WIDE})
    async with open_endpoint(runtime) as endpoint, atomic.connect(endpoint.url, endpoint.token) as remote:
        async with remote.observe(run.run_id) as frames:
            observed = (await frames.receive()).runs[0].nodes[WIDE:]
        waiting = await remote.get_stages(run.run_id, status_filter="waiting")
        summary = (await remote.status(run.run_id, summary=True)).nodes

    assert [len(node.parent_ids) for node in (*run.nodes[WIDE:], *observed, *waiting, *summary)] == [WIDE] * 10


@workflow
async def asks(ctx, steps: int = 0):
    for _ in range(3):
        await ctx.ui.confirm("Go on?")
        for _ in range(steps):
            await ctx.now()
    return (await ctx.task("last", "Go.", model=ScriptedModel(["A long answer. " * 100]))).text


@pytest.mark.parametrize(("steps", "readings"), [(1, 1), (17, 3)])
async def test_following_a_run_reads_only_its_news_and_shows_what_its_owner_does(
    runtime, journal, monkeypatch, steps, readings
):
    monkeypatch.setattr(reading, "MOST_NEW_EVENTS", 16)
    read, read_state = [], host.read_state
    monkeypatch.setattr(host, "read_state", lambda *arguments: read.append(1) or read_state(*arguments))
    run_id = await runtime.start(asks, {"steps": steps})
    async with atomic.open_runtime(journal=journal) as other:
        for _ in range(3):
            own = await runtime.wait(run_id)
            assert (await other.wait(run_id)).nodes == own.nodes
            assert len((await other.wait(run_id, summary=True)).nodes) == 1
            count = len(read)
            await runtime.answer(run_id, True)
        assert count == readings
        await runtime.wait(run_id)
        assert (await other.get_stage(run_id, "last")).result["text"] == "A long answer. " * 100


async def test_two_who_follow_a_run_at_once_count_its_news_once(runtime, journal):
    run = await finish(runtime, asks)
    async with atomic.open_runtime(journal=journal) as other:
        await other.get_run(run.run_id)
        await runtime.answer(run.run_id, True)
        own = await runtime.wait(run.run_id)
        async with trio.open_nursery() as nursery:
            for _ in range(5):
                nursery.start_soon(other.get_run, run.run_id)
        assert (await other.get_run(run.run_id)).nodes == own.nodes


async def test_a_run_whose_history_was_replaced_is_read_afresh(runtime):
    run_id = (await finish(runtime, asks)).run_id
    await runtime.unload(run_id)
    await eventually(lambda: not runtime.host.runs.value)
    store, owner, copy = runtime.host.store, runtime.host.owner, io.BytesIO()
    export_runs(store, [await runtime.host.find(run_id)], copy)
    await runtime.quit(run_id)
    assert (await runtime.get_run(run_id)).status == "paused"

    await runtime.delete(run_id)
    import_runs(store, owner, io.BytesIO(copy.getvalue()))
    await runtime.cancel(run_id)

    assert (await runtime.get_run(run_id)).status == "cancelled"

    export_runs(store, [await runtime.host.find(run_id)], copy := io.BytesIO())
    await runtime.delete(run_id)
    with pytest.raises(atomic.WorkflowRunNotFoundError):
        await runtime.get_run(run_id)
    import_runs(store, owner, io.BytesIO(copy.getvalue()), Project("/elsewhere", Path("/elsewhere")))

    assert (await runtime.get_run(run_id)).project == "/elsewhere"


async def test_a_fork_reads_a_conversation_once_however_many_prompts_it_has(runtime, monkeypatch):
    model = ScriptedModel(lambda request: f"Re: {request.messages[-1].text}")

    @workflow
    async def talks(ctx):
        async with ctx.stage("talk", model=model) as stage:
            for number in range(20):
                await stage.prompt(f"Prompt {number}")

    source, streams = await finish(runtime, talks), []
    read = type(runtime.host.store).read
    monkeypatch.setattr(type(runtime.host.store), "read", lambda *given: streams.append(given[2:]) or read(*given))
    fork = await runtime.wait((await runtime.fork(source.run_id)).run_id)

    assert (len(model.requests), streams.count((0,))) == (20, 2)
    ours, theirs = [(await runtime.transcript(run.run_id, "talk")).entries for run in (fork, source)]
    assert ours == theirs


pieces = st.builds(Delta, st.sampled_from(["text", "thinking"]), st.text("ab", min_size=1, max_size=2))


@given(st.lists(st.tuples(st.integers(0, 2), pieces | st.just(TurnStart("m")))))
def test_joining_pieces_changes_nothing_that_a_stage_said(items):
    def said(events, stage):
        own = (event for index, event in events if index == stage)
        return [part for e in own for part in (itertools.product([e.kind], e.text) if e.tag == "delta" else [e])]

    assert all(said(join_deltas(items), stage) == said(items, stage) for stage in range(3))


async def test_pieces_that_come_at_once_are_streamed_as_one(runtime):
    watched = trio.Event()

    class Hasty(ScriptedModel):
        async def complete(self, request, show):
            await watched.wait()
            for _ in range(1000):
                show(Delta("text", "a"))
            return await super().complete(request, lambda _piece: None)

    @workflow
    async def talks(ctx):
        await ctx.task("talk", "Go.", model=Hasty(["a" * 1000]))

    async with runtime.stream(await runtime.start(talks)) as items:
        while (await items.receive()).event["type"] != "turn_start":
            pass
        watched.set()
        assert [item.event["text"] async for item in items if item.event["type"] == "delta"] == ["a" * 1000]


async def test_every_interrupted_run_is_found_however_many_there_are(runtime):
    owner = new_owner()
    runs = [creation(owner, runtime.host.project, status="running", release=b"") for _ in range(1500)]
    commit(runtime.host.store, *runs)
    assert len(await runtime.interrupted()) == 1500


@pytest.mark.parametrize("ending", ["cancel", "unload"])
async def test_a_run_that_stops_leaves_memory_without_the_garbage_collector(runtime, ending):
    @workflow
    async def busy(ctx):
        await ctx.map(lambda number: ctx.tool("text", str, number), range(3))
        await ctx.ui.confirm("Go on?")

    run_id = (await runtime.wait(await runtime.start(busy))).run_id
    log = weakref.ref(runtime.host.runs.value[run_id].log)
    gc.disable()
    try:
        await getattr(runtime, ending)(run_id)
        await eventually(lambda: log() is None)
    finally:
        gc.enable()
