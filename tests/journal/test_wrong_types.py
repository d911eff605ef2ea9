"""Events are checked only as they are read, so a value of the wrong type must never reach one."""

import pytest

import atomic
from atomic import workflow
from atomic.actors.journal_writer import read_state
from atomic.testing import Reply, ScriptedModel
from tests.support import eventually, finish


@workflow
async def child(ctx):
    await ctx.task("work", "Go.")


@pytest.mark.parametrize(
    "step",
    [lambda ctx: ctx.ui.confirm("Go on?", name=7), lambda ctx: ctx.workflow(child, name=7)],
    ids=["gate", "call"],
)
async def test_a_step_that_is_named_by_a_number_fails_its_run(runtime, step):
    @workflow
    async def flow(ctx):
        await step(ctx)

    run = await finish(runtime, flow)
    assert read_state(runtime.host.store, run.run_id).last.error.message == "A step's name: expected text, got 7"


async def test_an_error_whose_code_is_a_number_is_recorded_with_that_as_text(runtime):
    def fetch():
        raise atomic.StepFailed("Not found.", 404)

    @workflow
    async def flow(ctx):
        await ctx.tool("fetch", fetch)

    run = await finish(runtime, flow)
    assert read_state(runtime.host.store, run.run_id).last.error.code == "404"


@pytest.mark.parametrize("option", ["label", "key"])
async def test_a_launch_with_a_number_in_place_of_text_makes_no_run(runtime, option):
    with pytest.raises(atomic.InvalidInput, match=f"{option}: expected text, got 7"):
        await runtime.start(child, **{option: 7})
    assert await runtime.list_runs() == []


async def test_a_message_that_is_no_text_is_refused(journal):
    model = ScriptedModel([Reply(hang=True)])
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        run_id = await runtime.start(child)
        await eventually(lambda: model.requests)
        await runtime.pause(run_id)
        for attempt in (
            lambda: runtime.steer(run_id, "work", 7),
            lambda: runtime.resume(run_id, message=7),
            lambda: runtime.send(f"workflow:{run_id}/work", 7),
        ):
            with pytest.raises(atomic.InvalidInput, match="message: expected text, got 7"):
                await attempt()
        assert read_state(runtime.host.store, run_id).status == "paused"


async def test_an_exit_whose_reason_is_a_number_says_so(runtime):
    @workflow
    async def flow(ctx):
        ctx.exit(reason=5)

    assert "The reason of ctx.exit: expected text" in (await finish(runtime, flow)).error.message


@pytest.mark.parametrize("reply", [float("nan"), {"size": [float("inf")]}, object()])
async def test_an_answer_that_json_cannot_hold_leaves_its_question_open(runtime, reply):
    @workflow
    async def flow(ctx):
        return await ctx.ui.custom(print, "How large?")

    run = await finish(runtime, flow)
    with pytest.raises(atomic.InvalidInput, match="JSON data"):
        await runtime.answer(run.run_id, reply)
    assert (await runtime.status(run.run_id)).awaiting_input


async def test_a_caller_that_is_named_by_a_number_is_refused(runtime):
    with pytest.raises(atomic.InvalidInput, match="actor: expected text, got 5"):
        runtime.acting_as(5)
    with pytest.raises(atomic.InvalidInput, match="session: expected text, got 5"):
        runtime.acting_as("user", session=5)
