"""What is shown of a step."""

import time

import pytest
import trio

from atomic import open_runtime, workflow
from atomic.cli.replies import render
from atomic.control.views import run_view
from atomic.journal.events import RunChanged, RunCreated, StepFinished, StepMarked, StepStarted
from atomic.journal.state import fold
from atomic.testing import Reply, ScriptedModel, serve_model, structured
from tests.cli.support import in_process
from tests.support import eventually, finish, write_workflow

BEGUN = [RunCreated(100, "r", "w", "/p", "/p", {}), RunChanged(100, "running", "start"), StepStarted(101, "stage", "s")]
RESUMED = [RunChanged(900, "running", "resume"), StepMarked(900, 0, "running")]


@pytest.mark.parametrize(
    "stop",
    [
        pytest.param([StepStarted(104, "tool", "t"), *RESUMED], id="crash"),
        pytest.param([RunChanged(104, "paused", "quit"), *RESUMED], id="quit"),
        pytest.param([StepMarked(104, 0, "paused"), StepMarked(900, 0, "running")], id="pause"),
    ],
)
def test_a_steps_time_leaves_out_the_time_for_which_it_was_stopped(stop):
    state = fold([*BEGUN, *stop, StepFinished(902, 0)])
    assert run_view(state, 1, nodes=state.nodes).nodes[0].took_until(1000) == 5


def test_the_time_of_a_crashed_runs_step_stands_still():
    state = fold([*BEGUN, StepStarted(104, "tool", "t")])
    assert run_view(state, None, nodes=state.nodes).nodes[0].took_until(1000) == 3


SLOW = """
@workflow
async def slow(ctx):
    await ctx.task("work", "Go.")
"""


def test_a_message_to_a_crashed_run_does_not_make_its_downtime_count(cli):
    with serve_model([Reply("Working", hang=True), "Done."]) as server:
        server.write_models_json()
        process = cli.start("run", write_workflow(SLOW), "--key", "k")
        server.wait_for_requests(1)
        process.kill()
        process.wait()
        killed, before = time.time(), in_process.json("status", "k")
        downtime = 1000 * (time.time() - killed)
        in_process("steer", "k", "work", "Hurry.")
        after = in_process.json("status", "k")
        assert after["status"] == "crashed"
        assert 0 <= after["elapsedMs"] - before["elapsedMs"] < downtime
        assert after["nodes"][0]["endedAt"] == before["nodes"][0]["endedAt"]
        assert cli.json("resume", "k")["nodes"][0]["idleMs"] > 0


async def test_a_gate_with_no_name_is_shown_by_its_question(runtime):
    @workflow
    async def asks(ctx):
        await ctx.ui.confirm("Merge\nit?")
        await ctx.ui.confirm("Really?", name="second")

    run = await finish(runtime, asks)
    await runtime.answer(run.run_id, True)
    run = await runtime.wait(run.run_id)
    assert [(node.title, node.question) for node in run.nodes] == [("Merge it?", "Merge it?"), ("second", "Really?")]
    assert "✓ Merge it?  gate" in await runtime.graph(run.run_id)


async def test_a_stopped_stage_counts_and_shows_only_the_messages_that_it_has_not_read(runtime):
    model = ScriptedModel(lambda request: Reply("Working", hang=True))

    @workflow
    async def slow(ctx):
        await ctx.task("work", "Go.", model=model)

    run_id = await runtime.start(slow)
    await eventually(lambda: model.requests)
    await runtime.pause(run_id)
    await runtime.resume(run_id, message="read")
    await eventually(lambda: len(model.requests) == 2)
    await runtime.pause(run_id)
    async with runtime.observe(run_id) as frames:
        assert (await frames.receive()).runs[0].nodes[0].queued == 0
        await runtime.steer(run_id, "work", "one")
        while [node.queued for node in (await frames.receive()).runs[0].nodes] != [1]:
            await trio.lowlevel.checkpoint()
    await runtime.quit(run_id)
    await runtime.steer(run_id, "work", "two", follow_up=True)

    assert (await runtime.get_stage(run_id, "work")).node.queued == 2
    assert [run.progress for run in await runtime.list_runs()] == ["0/1 stage"]
    async with runtime.stream(run_id, "work") as items:
        events = [item.event async for item in items]
    assert events[-1] == {"type": "queue_update", "steering": ["one"], "followUp": ["two"]}


async def test_a_stage_tells_which_models_its_router_chose(journal):
    router = ScriptedModel([structured({"models": ["lab/second", "lab/first"]})], name="lab/first")

    @workflow
    async def routed(ctx):
        await ctx.task("work", "Go.", model="auto")

    async with open_runtime(journal=journal, models=[router, ScriptedModel(["Done."], name="lab/second")]) as runtime:
        detail = await runtime.get_stage((await finish(runtime, routed)).run_id, "work")
    assert "Routed to lab/second, then lab/first, out of 2 eligible." in render(detail)


TOOLS = """
@workflow
async def tools(ctx):
    for word in ("a", "b"):
        await ctx.tool(f"note [{word}]", effect, word)
    await ctx.shell("list", "true")
    name = "computed"
    await ctx.tool(name, int)
"""


async def test_a_tool_nodes_code_is_found_in_its_file_and_none_of_it_runs(runtime, project):
    run = await finish(runtime, write_workflow(TOOLS))
    file = project / "flow.py"
    file.write_bytes(b"\xef\xbb\xbf" + (file.read_text() + "effect('imported')\n").replace("\n", "\r\n").encode())

    async def source(name):
        return (await runtime.get_stage(run.run_id, name, source=True)).source

    assert 'await ctx.tool(f"note [{word}]", effect, word)\n\n# ' in await source("note [b]")
    assert (await source("note [b]")).endswith("print(word, file=file)")
    assert (await source("list")).splitlines()[1:] == ['await ctx.shell("list", "true")']
    assert await source("computed") is None
    assert (project / "effects").read_text().split() == ["a", "b"]
    file.write_text("def (")
    assert await source("list") is None
