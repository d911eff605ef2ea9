import contextlib

import pytest

import atomic
from atomic import StageFailed, workflow
from atomic.testing import Failure, call
from tests.support import eventually

LOOK = call("ls")
OUTAGE = [Failure(529, retry_after=86400)] * 20  # That is longer than a run waits.


def tool_results(request):
    return [message for message in request.messages if type(message).__name__.startswith("ToolResult")]


@pytest.mark.parametrize("shape", ["task", "stage", "nested"])
def test_after_an_outage_the_conversation_goes_on_and_its_cleanup_runs_again(atomic_harness, shape):
    cleaned = []

    def clean(status, _time):
        cleaned.append((status, atomic.current_step().idempotency_key))

    @workflow
    async def inner(ctx):
        return (await ctx.task("work", "Work.")).text

    @workflow
    async def tidy(ctx):
        status = "failed"
        try:
            if shape == "stage":
                async with ctx.stage("work") as stage:
                    await stage.prompt("Work.")
            elif shape == "nested":
                await ctx.workflow(inner)
            else:
                await ctx.task("work", "Work.")
            status = await ctx.tool("check", str, "done")
        finally:
            now = await ctx.now()
            await ctx.parallel([lambda: ctx.tool("clean", clean, status, now)])
        return await ctx.ui.confirm("Keep?")

    run = atomic_harness.run(tidy, replies=[LOOK, LOOK, *OUTAGE])
    assert (run.status, run.resumable) == ("failed", True)
    assert atomic_harness.resume(run, replies=OUTAGE).status == "failed"

    assert atomic_harness.resume(run, replies=["Noted.", "Done."]).status == "waiting"
    first = atomic_harness.requests[0]
    assert len(tool_results(first)) == 2
    assert "cleanup steps: 'clean'" in first.messages[-1].text

    run = atomic_harness.resume(run, answers={"Keep?": True})
    assert run.unwrap() is True
    assert [status for status, _ in cleaned] == ["failed", "failed", "done"]
    assert len({key for _, key in cleaned}) == 3
    assert atomic_harness.fork(run, answers={"Keep?": True}).unwrap() is True
    assert atomic_harness.requests == []


def test_the_branches_that_an_outage_cancelled_go_on_too(atomic_harness):
    cleaned, started = [], []

    @workflow
    async def both(ctx):
        async def one(name):
            try:
                if name == "other":
                    await ctx.tool("hold", lambda: started.append(name) or eventually(lambda: cleaned[1:]))
                else:
                    await ctx.tool("wait", eventually, lambda: started)
                return (await ctx.task(name, "Work.")).text
            finally:
                await ctx.tool("clean", cleaned.append, name)

        return await ctx.map(one, ["unlucky", "other"])

    run = atomic_harness.run(both, replies={"unlucky": [LOOK, Failure(400)]})
    assert cleaned == ["unlucky", "other"]
    assert atomic_harness.resume(run, replies={"unlucky": ["Noted.", "A"], "other": ["B"]}).unwrap() == ["A", "B"]
    assert sorted(cleaned[2:]) == ["other", "unlucky"]


def test_a_step_that_followed_a_caught_outage_is_never_repeated(atomic_harness):
    @workflow
    async def report(ctx):
        errors = []
        try:
            await ctx.task("work", "Work.")
        except StageFailed as error:
            errors.append(error)
        await ctx.tool("publish", int)
        raise errors[0]

    run = atomic_harness.run(report, replies=OUTAGE)
    with pytest.raises(atomic.AtomicError, match="'publish' has since acted"):
        atomic_harness.resume(run)


def test_a_stage_that_failed_by_its_own_fault_is_not_resumed_after_its_rollback(atomic_harness):
    @workflow
    async def undo(ctx):
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(ctx.tool, "roll back", int)
            await ctx.task("work", "Work.", max_turns=1)

    run = atomic_harness.run(undo, replies=[LOOK, LOOK, LOOK])
    assert (run.status, run.resumable) == ("failed", False)
