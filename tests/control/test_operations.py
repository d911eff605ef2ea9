import dataclasses
import threading
import uuid

import pytest
import trio
import trio.testing

import atomic
from atomic import InvalidInput, StepCancelled, workflow
from tests.support import eventually, finish, resumed, step_is


@workflow
async def gated(ctx, word: str = "a"):
    return await ctx.ui.confirm("Go?")


@pytest.fixture
def running_clock():
    """Keeps real time, and can also jump."""
    return trio.testing.MockClock(rate=1)


async def test_pause_lets_a_running_tool_finish_holds_the_next_and_stops_timeouts(runtime, effects, running_clock):
    release = trio.Event()

    @workflow
    async def two(ctx):
        await ctx.tool("first", release.wait, timeout=100)
        await ctx.tool("second", effects.append, "second")

    run_id = await runtime.start(two)
    await step_is(runtime, run_id, "first", "running")
    await runtime.pause(run_id)
    assert (await runtime.pause(run_id)).status == "noop"
    running_clock.jump(101)
    await trio.testing.wait_all_tasks_blocked()
    release.set()
    await step_is(runtime, run_id, "first", "completed")
    assert ((await runtime.wait(run_id)).status, effects) == ("paused", [])
    assert (await resumed(runtime, await runtime.get_run(run_id))).status == "completed"


async def test_catching_a_cancellation_cannot_turn_quit_into_completion(runtime):
    async def stubborn():
        try:
            await trio.sleep_forever()
        except trio.Cancelled:
            return "half"

    @workflow
    async def catching(ctx):
        try:
            await ctx.tool("stubborn", stubborn)
        except BaseException:
            return "done"

    run_id = await runtime.start(catching)
    await step_is(runtime, run_id, "stubborn", "running")
    outcome = await runtime.quit(run_id)
    run = await runtime.get_run(run_id)
    assert [tool.name for tool in outcome.cancelled_tools] == ["stubborn"]
    assert (run.status, run.result, run.resumable, run.nodes[0].status) == ("paused", None, True, "cancelled")


async def test_quit_answers_whatever_a_callback_does_and_the_next_attempt_waits_for_it(runtime, effects):
    release = threading.Event()

    def stuck():
        effects.append("begin")
        release.wait()
        effects.append("end")

    @workflow
    async def sticking(ctx):
        await ctx.tool("stuck", stuck)

    run_id = await runtime.start(sticking)
    await eventually(lambda: effects)
    assert [tool.name for tool in (await runtime.quit(run_id)).abandoned_tools] == ["stuck"]
    await runtime.resume(run_id)
    await step_is(runtime, run_id, "stuck", "running")
    release.set()
    assert (await runtime.wait(run_id)).status == "completed"
    assert effects == ["begin", "end"] * 2


@pytest.mark.parametrize("action", ["pause", "quit", "cancel"])
async def test_stopping_one_tool_node_raises_there_and_the_run_goes_on(runtime, action):
    @workflow
    async def catching(ctx):
        await ctx.tool("wait", int)
        with pytest.raises(StepCancelled, match="by program"):
            await ctx.tool("wait", trio.sleep_forever, failure_mode="return", retries=5)
        await ctx.ui.confirm("Done?")

    run_id = await runtime.start(catching)
    await step_is(runtime, run_id, "wait", "running")
    await step_is(runtime, run_id, "wait", "completed")
    await step_is(runtime, run_id, "wait", "running")
    with pytest.raises(atomic.WorkflowStageAmbiguousError, match="2 steps match"):
        await runtime.get_stage(run_id, "wait")
    with pytest.raises(atomic.WorkflowStageNotFoundError, match="Did you mean 'wait'"):
        await runtime.pause(run_id, stage_id="wai")
    outcome = await getattr(runtime, action)(run_id, stage_id="wait")
    assert (outcome.status, (await runtime.wait(run_id)).status) == ("cancelled", "waiting")
    assert (await runtime.cancel(run_id, stage_id=outcome.stage_id[5:13])).status == "noop"


@pytest.mark.parametrize("ticks", range(0, 40, 3))
async def test_a_cancel_that_meets_the_last_step_gives_one_outcome_and_says_which(runtime, ticks):
    release = trio.Event()

    @workflow
    async def short(ctx):
        await ctx.tool("last", release.wait)

    run_id = await runtime.start(short)
    await step_is(runtime, run_id, "last", "running")
    release.set()
    for _ in range(ticks):
        await trio.lowlevel.checkpoint()
    outcome = await runtime.cancel(run_id)
    assert (outcome.status, (await runtime.wait(run_id)).status) in [("cancelled", "cancelled"), ("noop", "completed")]
    with pytest.raises(atomic.WorkflowRunNotResumableError):
        await runtime.resume(run_id)


@pytest.mark.parametrize("ticks", range(12))
async def test_an_answer_that_meets_the_unloading_of_its_run_is_kept(runtime, ticks):
    run = await finish(runtime, gated)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(runtime.answer, run.run_id, True)
        for _ in range(ticks // 3):
            await trio.lowlevel.checkpoint()
        await runtime.unload(run.run_id)
    if (await runtime.wait(run.run_id)).status == "pending":
        await runtime.resume(run.run_id)
    assert (await runtime.wait(run.run_id)).result is True


async def test_a_launch_key_gives_the_same_run_and_names_it(runtime):
    ids = []

    async def launch():
        ids.append(await runtime.start(gated, key="order-7"))

    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(launch)
    assert ids == [(await runtime.get_run("order-7")).run_id] * 3
    with pytest.raises(InvalidInput, match="other inputs"):
        await runtime.start(gated, {"word": "b"}, key="order-7")


@dataclasses.dataclass
class Ticket:
    title: str
    priority: int = 1
    id: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)


async def test_the_same_key_gives_the_same_run_although_an_input_has_a_generated_default(runtime):
    @workflow
    async def triage(ctx, ticket: Ticket):
        return ticket.id

    run_id = await runtime.start(triage, {"ticket": {"title": "a", "priority": 2}}, key="ticket-7")
    assert await runtime.start(triage, {"ticket": {"priority": 2, "title": "a"}}, key="ticket-7") == run_id
    for other in ({"title": "b", "priority": 2}, {"title": "a"}, {"title": "a", "priority": 2, "id": uuid.uuid4()}):
        with pytest.raises(InvalidInput, match="other inputs"):
            await runtime.start(triage, {"ticket": other}, key="ticket-7")


async def test_the_same_key_gives_the_same_run_when_a_default_is_spelled_out(runtime):
    run_id = await runtime.start(gated, key="order-8")
    assert await runtime.start(gated, {"word": "a"}, key="order-8") == run_id


async def test_a_run_is_named_by_its_whole_id_or_its_first_eight_characters(runtime, monkeypatch):
    ids = iter(f"abcdef01-0000-4000-8000-00000000000{digit}" for digit in "12")
    monkeypatch.setattr("uuid.uuid4", lambda: next(ids))
    first = await runtime.start(gated)
    assert (await runtime.get_run("ABCDEF01")).run_id == first
    for wrong in ("abcdef0", "not UTF-8: \udcff"):
        with pytest.raises(atomic.WorkflowRunNotFoundError, match="first 8 characters"):
            await runtime.get_run(wrong)
    await runtime.start(gated)
    with pytest.raises(atomic.WorkflowRunNotFoundError, match=f"(?s)2 runs.*{first}"):
        await runtime.get_run("abcdef01")


async def test_all_means_a_runtimes_own_runs_and_reports_those_that_it_could_not_stop(runtime, journal, monkeypatch):
    async with atomic.open_runtime(journal=journal) as other:
        theirs = await finish(other, gated)
        mine = [(await finish(runtime, gated)).run_id for _ in range(3)]
        request = runtime.host.request

        async def flaky(run_id, message):
            if run_id == mine[0]:
                raise atomic.WorkflowRunStorageError("The disk is full.")
            return await request(run_id, message)

        monkeypatch.setattr(runtime.host, "request", flaky)
        outcome = await runtime.cancel(all=True)
        assert (outcome.status, [each.run_id for each in outcome.failed_runs]) == ("partial", mine[:1])
        with pytest.raises(atomic.WorkflowRunControlError) as refused:
            await runtime.cancel(all=True)
        assert refused.value.failed_runs[0]["runId"] == mine[0]
        assert [run.run_id for run in await runtime.list_runs("awaiting_input")] == [mine[0], theirs.run_id]


async def test_another_runtime_controls_a_run_through_its_owner(runtime, journal):
    run = await finish(runtime, gated)
    async with atomic.open_runtime(journal=journal) as other:
        with pytest.raises(atomic.WorkflowRunOwnershipError, match="has run"):
            await other.resume(run.run_id)
        with pytest.raises(atomic.WorkflowRunOwnershipError):
            await other.delete(run.run_id)
        with pytest.raises(InvalidInput, match="yes or no"):
            await other.answer(run.run_id, "perhaps")
        assert (await other.pause(run.run_id)).status == "paused"
        await other.acting_as("user:ada").answer(run.run_id, True)
        assert (await other.resume(run.run_id)).status == "running"
        assert (await other.wait(run.run_id)).result is True
        assert (await other.get_stage(run.run_id, "confirm")).settled_by == "user:ada"
        await runtime.wait(run.run_id)
        await other.delete(run.run_id)
    assert await runtime.list_runs() == []


async def test_closing_a_runtime_releases_its_runs_and_leaves_nothing_behind(journal, tmp_path_factory):
    @workflow
    async def endless(ctx):
        await ctx.shell("sleep", "sleep 600")

    earlier = set(threading.enumerate())  # The loop for asyncio tools lasts as long as the process.
    async with atomic.open_runtime(journal=journal) as runtime:
        working, waiting = await runtime.start(endless), (await finish(runtime, gated)).run_id
        await step_is(runtime, working, "sleep", "running")
    assert list(journal.parent.iterdir()) == [journal]
    assert not [thread for thread in set(threading.enumerate()) - earlier if thread.name.startswith("atomic")]
    with pytest.raises(atomic.WorkflowRunControlUnavailableError):
        await runtime.status()
    async with atomic.open_runtime(journal=journal, cwd=tmp_path_factory.mktemp("other")) as elsewhere:
        assert [(await elsewhere.get_run(each)).status for each in (working, waiting)] == ["pending", "waiting"]
        assert await elsewhere.list_runs() == []
        with pytest.raises(atomic.WorkflowRunOwnershipError, match="belongs to"):
            await elsewhere.resume(working)


async def test_a_hosts_silence_error_or_late_reply_never_approves(journal):
    asked, diagnostics = [], []

    def host(reply):
        class Dialogs:
            async def confirm(self, request):
                asked.append(request.message)
                try:
                    return await reply() if callable(reply) else reply
                except trio.Cancelled:
                    return True

        return Dialogs()

    async def crash():
        raise OSError

    async with atomic.open_runtime(journal=journal, on_diagnostic=lambda *each: diagnostics.append(each)) as runtime:
        run_id = await runtime.start(gated)
        for reply in (None, "yes", 1, crash):
            runtime.bind_human_input(host(reply))
            assert (await runtime.wait(run_id)).status == "waiting"
        runtime.bind_human_input(host(trio.sleep_forever))
        await eventually(lambda: len(asked) == 5)
        runtime.bind_human_input(None)
        assert (await runtime.wait(run_id)).status == "waiting"
        runtime.bind_human_input(host(False))
        assert (await runtime.wait(run_id)).result is False
    assert (len(asked), len(diagnostics)) == (6, 3)


@pytest.mark.parametrize("here", [True, False])
async def test_observing_gives_a_snapshot_and_then_only_what_changed(runtime, journal, here):
    @workflow
    async def three(ctx):
        await ctx.tool("before", int)
        await ctx.ui.confirm("Go?")
        await ctx.tool("after", int)

    run = await finish(runtime, three)
    async with (
        atomic.open_runtime(journal=journal) as other,
        (runtime if here else other).observe(run.run_id) as frames,
    ):
        snapshot = await frames.receive()
        assert (snapshot.kind, len(snapshot.runs[0].nodes)) == ("snapshot", 2)
        await runtime.answer(run.run_id, True)
        changed = {}
        async for frame in frames:
            changed |= {node.name: node.status for node in frame.runs[0].nodes}
            if frame.runs[0].status == "completed":
                break
    assert changed == {"confirm": "completed", "after": "completed"}


async def test_a_graph_is_drawn_with_its_names_as_text(runtime):
    @workflow
    async def diamond(ctx):
        await ctx.tool("top", int)
        await ctx.map(lambda name: ctx.tool(name, int), ['a"]-->x', "b\x1b[2J"])
        await ctx.tool("join", int)

    run = await finish(runtime, diamond)
    text, mermaid = [await runtime.graph(run.run_id, format=form) for form in ("text", "mermaid")]
    assert text.count("├─") == 2
    assert "\x1b" not in text + mermaid
    assert mermaid.count("-->") == 3
    assert "n1 & n2 --> n3" in mermaid


async def test_a_misspelt_setting_is_reported_before_the_first_run(journal):
    heard = []
    await atomic.run(gated, journal=journal, settings={"budjet": {}}, on_diagnostic=lambda _, text: heard.append(text))
    assert heard == ["There is no setting 'budjet'. Did you mean 'budget'?"]


async def test_an_empty_git_folder_above_the_project_does_not_make_a_key_start_a_second_run(project, journal):
    @atomic.workflow
    async def idle(ctx): ...

    (folder := project / "work").mkdir()
    first = await atomic.run(idle, key="k", cwd=folder, journal=journal)
    (project / ".git").mkdir()
    assert (await atomic.run(idle, key="k", cwd=folder, journal=journal)).run_id == first.run_id
