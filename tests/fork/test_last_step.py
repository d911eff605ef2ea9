"""Forks that stop after a step, run only one, or give a stage another model."""

from pathlib import Path

import attrs
import pytest

import atomic
from atomic import InvalidInput, StageFailed, workflow
from atomic.testing import Failure, ScriptedModel, call, structured
from tests.fork.support import make_repository, verdicts
from tests.support import finish, write_workflow


@attrs.define
class Verdict:
    approved: bool


def says(text):
    return ScriptedModel(lambda request: f"{text} {request.label}", name=f"scripted/{text}")


@pytest.fixture
async def runtime(journal):
    async with atomic.open_runtime(journal=journal, models=[says("big"), says("small")]) as runtime:
        yield runtime


async def fork_of(runtime, run, **options):
    return await runtime.wait((await runtime.start_fork(run.run_id, **options)).run_id)


def pipeline(plan="Plan.", review="Review.", new_step=False):
    @workflow
    async def flow(ctx):
        await ctx.task("plan", plan, model="scripted/big")
        if new_step:
            await ctx.shell("new", "echo new >> effects")
        if review:
            async with ctx.stage("review", model="scripted/big", fallback_models=["scripted/big"]) as stage:
                await stage.prompt(review)
                await stage.prompt("Are you sure?")
        await ctx.shell("deploy", "echo deploy >> effects")
        return "deployed"

    return flow


async def test_a_fork_changes_one_stages_model_and_stops_after_it(runtime):
    run = await finish(runtime, pipeline())
    fork = await fork_of(runtime, run, until_step="review", stage_models={"rev*": "scripted/small"}, keep_files=True)
    assert (fork.status, fork.result) == ("completed", "small review")
    assert [(node.name, node.status, node.reused) for node in fork.nodes] == [
        ("plan", "completed", True),
        ("review", "completed", False),
    ]
    assert Path("effects").read_text() == "deploy\n"

    rest = await fork_of(runtime, fork, keep_files=True)
    assert (rest.result, verdicts(rest)) == ("deployed", {"plan": None, "review": None, "deploy": "it is new"})


async def test_a_dry_run_stops_where_the_fork_would(runtime):
    run = await finish(runtime, pipeline())
    forecast = await runtime.start_fork(
        run.run_id, until_step="plan", stage_models={"plan": "scripted/small"}, dry_run=True
    )
    assert verdicts(forecast) == {"plan": "its options changed"}


async def test_a_fork_stops_after_a_reused_tool_or_a_nested_workflow(runtime):
    @workflow
    async def child(ctx) -> int:
        return await ctx.tool("inner", lambda: 2)

    @workflow
    async def flow(ctx):
        await ctx.tool("first", lambda: 1)
        await ctx.workflow(child)
        return await ctx.tool("last", lambda: 3)

    run = await finish(runtime, flow)
    assert [(await fork_of(runtime, run, until_step=step)).result for step in ("first", "inner", "child")] == [1, 2, 2]


async def test_only_runs_no_other_step_even_if_it_was_edited(runtime):
    run = await finish(runtime, pipeline())
    fork = await fork_of(runtime, run, only_step="review", workflow=pipeline("Plan anew.", "Review anew."))
    assert (fork.result, verdicts(fork)) == ("big review", {"plan": None, "review": "the fork is to run it"})


@pytest.mark.parametrize(
    ("edited", "options", "why"),
    [
        (pipeline(new_step=True), {"only_step": "review"}, "'new' is new, so it has no recorded result"),
        (pipeline(review=None), {"only_step": "review"}, "the workflow now comes to 'deploy' without it"),
        (pipeline(review=None), {"until_step": "review"}, "the workflow now comes to 'deploy' without it"),
    ],
)
async def test_a_fork_that_cannot_get_to_its_step_does_nothing_and_says_why(runtime, edited, options, why):
    run = await finish(runtime, pipeline())
    fork = await fork_of(runtime, run, workflow=edited, keep_files=True, **options)
    assert (fork.status, fork.reason) == ("skipped", f"The fork cannot get to 'review': {why}.")
    assert Path("effects").read_text() == "deploy\n"


async def test_only_takes_recorded_answers_and_runs_the_stages_check_on_the_files_as_they_were(journal):
    make_repository()

    @workflow
    async def flow(ctx):
        await ctx.shell("prepare", "echo 1 > file")
        await ctx.ui.confirm("Go on?")
        await ctx.task("fix", "Fix it.", schema=Verdict, check="test $(cat file) = 1 && test -e fix", sandbox=False)
        await ctx.shell("spoil", "echo 2 > file")

    replies = [call("write", path="fix", content=""), structured(Verdict(True))]
    replies += [structured(Verdict(False)), *replies]
    async with atomic.open_runtime(journal=journal, models=[ScriptedModel(replies)]) as runtime:
        run = await runtime.wait(await runtime.start(flow, model="scripted/model"))
        await runtime.answer(run.run_id, True)
        assert (await runtime.wait(run.run_id)).status == "completed"
        fork = await fork_of(runtime, run, only_step="fix", restore_files=True)
    assert (fork.status, fork.result) == ("completed", Verdict(True))
    assert [node.name for node in fork.nodes if not node.reused] == ["fix", "check fix", "check fix"]
    assert Path("file").read_text() == "2\n"


async def test_the_last_steps_error_ends_the_fork_although_the_workflow_catches_it(journal):
    @workflow
    async def flow(ctx):
        try:
            await ctx.task("review", "Review.")
        except StageFailed:
            await ctx.shell("deploy", "echo deploy >> effects")

    model = ScriptedModel(["Fine.", Failure(400, "No."), "Better."])
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        run = await runtime.wait(await runtime.start(flow, model="scripted/model"))
        fork = await fork_of(runtime, run, only_step="review")
        assert (fork.status, Path("effects").exists()) == ("failed", False)
        await runtime.resume(fork.run_id)
        assert (await runtime.wait(fork.run_id)).result == "Better."


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"until_step": "reveiw"}, "no step 'reveiw'. Did you mean"),
        ({"stage_models": {"deploy": "scripted/small"}}, "no stage 'deploy'"),
        ({"stage_models": {"plan": "nowhere/none"}}, "nowhere"),
        ({"only_step": "plan", "from_step": "plan"}, "--only runs one step"),
    ],
)
async def test_a_mistake_is_refused_before_a_run_is_made(runtime, options, message):
    run = await finish(runtime, pipeline())
    with pytest.raises(InvalidInput, match=message):
        await runtime.start_fork(run.run_id, **options)
    assert not (await runtime.get_run(run.run_id)).forks


async def test_the_command_stops_after_a_step(runtime, cli, journal):
    flow = "@workflow\nasync def flow(ctx):\n    await ctx.tool('a', lambda: 'first')\n    await ctx.tool('b', int)\n"
    run = await finish(runtime, write_workflow(flow))
    fork = ("fork", run.run_id, "--journal", str(journal))
    assert cli(*fork, "--until", "a").stdout.strip() == "first"
    assert "is not STAGE=MODEL" in cli(*fork, "--stage-model", "a", status=2).stderr
