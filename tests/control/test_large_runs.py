"""What is said of a run grows no faster than the run."""

import itertools

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

import atomic
from atomic import workflow
from atomic.agent.events import TurnStart
from atomic.control.node_views import MOST_REPEATED
from atomic.control.observation import _joined
from atomic.models.protocol import Delta
from atomic.serve.endpoint import open_endpoint
from atomic.testing import ScriptedModel
from atomic.values.records import to_json
from tests.support import finish

WIDE = MOST_REPEATED + 1


@workflow
async def two_maps(ctx, size: int):
    async def echo(index):
        return index

    await ctx.map(lambda index: ctx.tool("find", echo, index), range(size), concurrency=size)
    await ctx.map(lambda index: ctx.ui.confirm("Fix?") if index else ctx.tool("fix", echo, 0), range(3))


@pytest.mark.parametrize(("size", "times"), [(MOST_REPEATED, 3), (WIDE, 1)])
async def test_a_long_list_of_parents_is_written_once(runtime, size, times):
    run = await finish(runtime, two_maps, {"size": size})
    first, *others = to_json(run)["nodes"][size:]

    assert sorted(first["parentIds"]) == sorted(node.id for node in run.nodes[:size])
    written = (None, first["id"]) if times == 1 else (first["parentIds"], None)
    assert [(each["parentIds"], each["sameParentsAs"]) for each in others] == [written] * 2
    edges = [line for line in (await runtime.graph(run.run_id, format="mermaid")).splitlines() if "-->" in line]
    assert (len(edges), sum(len(line.partition("-->")[2].split("&")) for line in edges)) == (times, 3)


async def test_in_python_every_node_has_all_its_parents_however_it_was_asked_for(runtime):
    run = await finish(runtime, two_maps, {"size": WIDE})
    async with open_endpoint(runtime) as endpoint, atomic.connect(endpoint.url, endpoint.token) as remote:
        async with remote.observe(run.run_id) as frames:
            observed = (await frames.receive()).runs[0].nodes[WIDE:]
        waiting = await remote.get_stages(run.run_id, status_filter="waiting")
        summary = (await remote.status(run.run_id, summary=True)).nodes

    assert [len(node.parent_ids) for node in (*run.nodes[WIDE:], *observed, *waiting, *summary)] == [WIDE] * 10


pieces = st.builds(Delta, st.sampled_from(["text", "thinking"]), st.text("ab", min_size=1, max_size=2))


@given(st.lists(st.tuples(st.integers(0, 2), pieces | st.just(TurnStart("m")))))
def test_joining_pieces_changes_nothing_that_a_stage_said(items):
    def said(events, stage):
        own = (event for index, event in events if index == stage)
        return [part for e in own for part in (itertools.product([e.kind], e.text) if e.tag == "delta" else [e])]

    assert all(said(_joined(items), stage) == said(items, stage) for stage in range(3))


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
