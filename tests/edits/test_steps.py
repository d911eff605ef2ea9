"""A step that has no result may change."""

import pytest
import trio

import atomic
from atomic import workflow
from atomic.testing import Failure, ScriptedModel, call
from tests.authoring.plans.sample import ASKS_FOR_PATCH, PLAN, REVISED, acts, replans, submits, write_plan
from tests.edits.support import SHIP, approved, edit, waiting, write
from tests.support import eventually, finish, resumed


async def test_a_typo_in_the_step_that_failed_can_be_corrected(runtime):
    source = """
    @workflow
    async def flow(ctx):
        await ctx.tool("first", int)
        try:
            return await ctx.tool("parse", int, "1o")
        finally:
            await ctx.now()
    """
    failed = await finish(runtime, write(source))
    edit('"1o"', '"10"')
    run = await resumed(runtime, failed)
    assert (run.result, run.nodes[0].attempts) == (10, 1)
    assert (await runtime.get_stage(run.run_id, "parse")).node.id != failed.nodes[1].id


async def test_an_answer_to_a_question_that_has_since_changed_is_refused(runtime):
    old = await waiting(runtime, write(SHIP))
    edit("Ship?", "Delete everything?")
    new = await resumed(runtime, old)
    assert [each.message for each in new.awaiting_input] == ["Delete everything?"]
    with pytest.raises(atomic.WorkflowRunControlError, match="no longer open"):
        await runtime.answer(old.run_id, True, prompt_id=old.awaiting_input[0].prompt_id)


async def test_a_step_may_change_without_an_edit_of_the_source(runtime):
    word = "one"

    @workflow
    async def local(ctx):
        return await ctx.tool("parse", int, word)

    failed = await finish(runtime, local)
    word = "1"
    assert (await resumed(runtime, failed)).result == 1


async def test_a_changed_tool_that_was_cut_off_still_asks_before_it_runs(runtime, effects):
    amount = 100

    async def charge(amount):
        effects.append(amount)
        await trio.sleep(1000 if amount == 100 else 0)

    @workflow
    async def charging(ctx):
        await ctx.tool("charge", charge, amount, on_interrupt="ask")

    run_id = await runtime.start(charging)
    await eventually(lambda: effects)
    await runtime.quit(run_id)
    amount = 110
    run = await resumed(runtime, await runtime.get_run(run_id))
    assert (effects, "cut off" in run.awaiting_input[0].message) == ([100], True)
    await runtime.unload(run_id)
    assert (await approved(runtime, run)).status == "completed"
    assert effects == [100, 110]


async def test_an_unfinished_nested_workflow_may_get_other_inputs_and_keeps_its_finished_steps(runtime):
    source = """
    @workflow
    async def child(ctx, text: str):
        first = await ctx.uuid()
        number = await ctx.tool("parse", int, text)
        await ctx.ui.confirm(str(first))
        return number

    @workflow
    async def flow(ctx):
        number = await ctx.workflow(child, {"text": "1o"})
        await ctx.ui.confirm("Ship?")
        return number
    """
    run = await finish(runtime, write(source) + ":flow")
    edit('"1o"', '"10"')
    await resumed(runtime, run)
    for _ in range(2):
        await runtime.unload(run.run_id)
        run = await approved(runtime, run)
    assert (run.result, run.on_stored_code) == (10, False)


async def test_a_stage_whose_prompt_has_changed_starts_anew_and_is_told_of_the_earlier_work(journal):
    model = ScriptedModel([call("ls"), Failure(400), "Done."])
    write('@workflow\nasync def flow(ctx):\n    return (await ctx.task("work", "Old words")).text')
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        failed = await finish(runtime, "flow.py")
        edit("Old words", "New words")
        assert (await resumed(runtime, failed, message="Mind the tests.")).result == "Done."
    said = [message.text for message in model.requests[2].messages]
    assert said[0].startswith("New words") and "may be in the files" in said[0]
    assert "Mind the tests." in said[1]
    assert not any("Old words" in each for each in said)


async def test_a_changed_second_prompt_keeps_the_first_and_drops_its_own_attempt(journal):
    source = """
    @workflow
    async def flow(ctx):
        async with ctx.stage("work") as stage:
            await stage.prompt("First")
            return (await stage.prompt("Old words")).text
    """
    model = ScriptedModel(["One.", call("ls"), Failure(400), "Two."])
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        failed = await finish(runtime, write(source))
        edit("Old words", "New words")
        assert (await resumed(runtime, failed)).result == "Two."
    assert [message.text.split("\n")[0] for message in model.requests[-1].messages] == ["First", "One.", "New words"]


async def failed_plan(runtime):
    run = await finish(runtime, write_plan())
    assert run.status == "failed"
    return run


@pytest.mark.parametrize(
    ("old", "new", "is_taken_up"),
    [("Build it.", "Build it well.", True), ("Study the", "Read the", False), ('cwd = "."', 'cwd = ".."', False)],
)
async def test_a_plan_takes_up_an_edit_unless_its_finished_nodes_differ(journal, old, new, is_taken_up):
    model = ScriptedModel({"Research": submits("Found."), "Implement": [Failure(400)]})
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        run = await failed_plan(runtime)
    edit(old, new, "workflow.toml")
    model = ScriptedModel({"Implement": submits("Built.")})
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        assert [each.replays for each in await runtime.check()] == [is_taken_up]
        ended = await resumed(runtime, run)
    assert (ended.status, ended.on_stored_code) == ("completed", not is_taken_up)
    assert ("Build it well." in model.requests[0].messages[0].text) is is_taken_up


async def test_a_plan_that_a_replanner_has_revised_stays_on_its_revisions(journal):
    script = {"Research": submits("Found."), "Implement": ASKS_FOR_PATCH, "Replan 1": replans(REVISED), "*": acts()}
    async with atomic.open_runtime(journal=journal, models=[ScriptedModel(script)]) as runtime:
        await waiting(runtime, write_plan())
        write_plan(PLAN + "# A comment\n")
        assert [each.replays for each in await runtime.check()] == [True]
        write_plan(PLAN.replace("Delivery", "Shipping"))
        assert "a replanner has taken the plan over" in (await runtime.check())[0].reason
