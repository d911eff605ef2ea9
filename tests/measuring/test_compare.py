"""`compare` shows where two runs parted."""

import json

import pytest

import atomic
from atomic import workflow
from atomic.testing import ScriptedModel, call
from tests.fork.support import make_repository
from tests.support import finish, write_workflow


def writer(request):
    """Write the prompt into a file that is named after the stage."""
    if len(request.messages) == 1:
        return call("write", path=f"{request.label}.txt", content=request.messages[0].text[:8])
    return "Done."


@pytest.fixture
async def runtime(journal):
    models = [ScriptedModel(writer), ScriptedModel(writer, name="scripted/other")]
    async with atomic.open_runtime(journal=journal, models=models) as runtime:
        yield runtime


def differences(comparison):
    return {(step.name, each.what): each.diff for step in comparison.steps for each in step.differences}


@workflow(worktree=True)
async def flow(ctx, style: str = "Be brief."):
    await ctx.task("plan", f"Plan the work in {ctx.cwd}.", model="scripted/model")
    await ctx.task("write", f"{style}\nWrite it.", model="scripted/model")
    if "long" in style:
        await ctx.tool("trim", lambda: None)
    return (await ctx.shell("show", "cat write.txt")).stdout


async def test_it_names_the_first_step_that_differs_and_what_differs_in_each(runtime):
    make_repository()
    first, second = [await finish(runtime, flow, {"style": style}) for style in ("Be brief.", "Be long.")]
    comparison = await runtime.compare(first.run_id, second.run_id)
    found = differences(comparison)
    assert comparison.parted_at == "write"
    assert list(found) == [("write", "prompt"), ("write", "files"), ("show", "result")]
    assert found["write", "prompt"] == "-Be brief.\n+Be long.\n Write it."
    assert found["write", "files"].startswith("-write.txt: file ")
    assert [(step.name, bool(step.first)) for step in comparison.steps[-2:]] == [("trim", False), ("show", True)]
    assert [each.what for each in comparison.differences] == ["inputs", "result"]
    assert comparison.steps[1].first.usage.cost > 0


async def test_a_fork_differs_from_its_source_only_where_it_was_changed(runtime):
    make_repository()
    run = await finish(runtime, flow)
    fork = await runtime.start_fork(run.run_id, stage_models={"write": "scripted/other"})
    await runtime.wait(fork.run_id)
    comparison = await runtime.compare(run.run_id, fork.run_id)
    assert differences(comparison) == {("write", "model"): "-scripted/model\n+scripted/other"}
    assert [step.name for step in comparison.steps if step.second.reused] == ["plan"]


async def test_runs_part_inside_a_nested_workflow_and_not_at_it(runtime):
    results = iter([1, "1"])

    @workflow
    async def child(ctx):
        return await ctx.tool("roll", lambda: {"eyes": next(results)})

    @workflow
    async def parent(ctx):
        await ctx.workflow(child)

    comparison = await runtime.compare(*[(await finish(runtime, parent)).run_id for _ in range(2)])
    assert (comparison.parted_at, differences(comparison)["roll", "result"]) == ("roll", '-eyes: 1\n+eyes: "1"')


async def test_the_command_shows_an_edit_of_the_code_and_keeps_escapes_from_the_terminal(runtime, cli, journal):
    source = "@workflow\nasync def flow(ctx):\n    await ctx.tool('greet', lambda: {!r})\n"
    runs = [(await finish(runtime, write_workflow(source.format(text)))).run_id for text in ("Hi", "Hi\x1b[2J")]
    shown = cli("compare", *runs, "--journal", str(journal)).stdout
    assert shown.startswith("The runs part at 'greet'.") and "\x1b" not in shown
    assert "The run: code\n   async def flow(ctx):\n  -    await ctx.tool('greet', lambda: 'Hi')" in shown
    assert json.loads(cli("compare", runs[0], runs[0], "--json", "--journal", str(journal)).stdout)["partedAt"] is None
