"""A fork's dry run gives the verdicts that the fork then gives, and changes nothing."""

from pathlib import Path

import pytest
import trio

import atomic
from atomic import InvalidInput, workflow
from atomic.testing import ScriptedModel, call
from tests.fork.support import as_forecast, git, make_repository, verdicts, writer
from tests.support import file_effects, finish, write_workflow


@pytest.mark.parametrize("in_worktree", [False, True])
@pytest.mark.parametrize("edited", ["nothing", "a", "c", "last"])
async def test_it_agrees_with_the_fork_and_leaves_no_trace(journal, project, edited, in_worktree):
    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "First")
    prompts, model = {}, ScriptedModel(writer)

    @workflow
    async def flow(ctx):
        cwd = (await ctx.worktree("tree")).path if in_worktree else None

        def stage(name, **options):
            return ctx.task(name, prompts.get(name, f"Do {name}."), cwd=cwd, sandbox=False, **options)

        await stage("a", output="a.md")
        await ctx.map(stage, "bc")
        if await ctx.ui.confirm("Go on?"):
            await stage("last")

    async with atomic.open_runtime(journal=journal, models=[model], human_input=lambda question: True) as runtime:
        run = await finish(runtime, flow)
        prompts[edited] = "Do it better."
        before = git("for-each-ref"), git("worktree", "list"), sorted(project.glob("*")), len(model.requests)
        forecast = await runtime.start_fork(run.run_id, workflow=flow, dry_run=True)
        assert before == (git("for-each-ref"), git("worktree", "list"), sorted(project.glob("*")), len(model.requests))
        assert [each.run_id for each in await runtime.list_runs()] == [run.run_id]
        fork = await runtime.wait((await runtime.start_fork(run.run_id, workflow=flow)).run_id)
    assert (forecast.status, forecast.forked_from) == ("completed", run.run_id)
    assert verdicts(forecast) == verdicts(fork)


@pytest.mark.parametrize("first_to_end", ["early", "late"])
async def test_stages_that_overlapped_in_a_worktree_are_reused_with_their_files(journal, first_to_end):
    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "First")
    wrote, ended = trio.Event(), trio.Event()

    async def overlap(request):
        if len(request.messages) > 1:
            wrote.set()
            if request.label != first_to_end:
                await ended.wait()
        return writer(request)

    model = ScriptedModel(overlap)

    @workflow
    async def flow(ctx):
        tree = (await ctx.worktree("tree")).path

        async def stage(name):
            if name == "late":
                await wrote.wait()
            await ctx.task(name, "Write.", cwd=tree, sandbox=False)
            ended.set()

        await ctx.map(stage, ["early", "late"])
        return sorted(file.name for file in tree.glob("*.txt"))

    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        run = await finish(runtime, flow)
        asked = len(model.requests)
        fork = await runtime.wait((await runtime.start_fork(run.run_id, workflow=flow)).run_id)
    assert (fork.unwrap(), len(model.requests)) == (["early.txt", "late.txt"], asked)


async def test_it_does_not_bring_back_an_output_file_and_refuses_to_restore_files(runtime):
    model = ScriptedModel(lambda request: "Notes.")

    @workflow
    async def flow(ctx):
        await ctx.task("a", "Go.", output="a.md", model=model)

    run = await finish(runtime, flow)
    Path("a.md").unlink()
    assert verdicts(await runtime.start_fork(run.run_id, workflow=flow, dry_run=True)) == {"a": None}
    assert not Path("a.md").exists()
    with pytest.raises(InvalidInput, match="restore-files"):
        await runtime.fork(run.run_id, from_step="a", restore_files=True, dry_run=True)


async def test_it_is_right_about_ralph_whose_stages_are_all_reused(journal):
    def work(request):
        if request.label.startswith("review"):
            second_round = "implement-2" in {each.label for each in model.requests}
            return call("structured_output", findings=[], approved=second_round)
        return writer(request) if request.label.startswith("implement") else f"The answer of {request.label}."

    make_repository()
    model = ScriptedModel(work)
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        run = await finish(runtime, "ralph", {"prompt": "Do it."})
        paid = len(model.requests)
        fork, ran = await as_forecast(runtime, run)
    assert (ran, len(model.requests)) == (["ralph", "artifacts", "diff", "diff"], paid)
    assert fork.result.branch != run.result.branch
    assert git("diff", "--name-only", "main", fork.result.branch) == "implement-1.txt\nimplement-2.txt\n"


async def test_a_fork_of_ralph_with_a_higher_bound_pays_only_for_the_new_round(journal):
    def work(request):
        if request.label.startswith("review"):
            return call("structured_output", findings=["Not yet."], approved=False)
        return writer(request) if request.label.startswith("implement") else f"The answer of {request.label}."

    make_repository()
    model = ScriptedModel(work)
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        run = await finish(runtime, "ralph", {"prompt": "Do it.", "max_rounds": 1})
        model.requests.clear()
        await runtime.wait((await runtime.fork(run.run_id, {"max_rounds": 2})).run_id)
    numbered = {request.label for request in model.requests if request.label[-1].isdigit()}
    assert numbered == {"research-2", "plan-2", "implement-2"}


async def test_it_refuses_a_plan(runtime):
    plan = Path("plan.toml")
    plan.write_text('title = "T"\n[[nodes]]\ntype = "agent"\ntitle = "A"\ninstructions = "Go."\noutput = "a.md"\n')
    with pytest.raises(InvalidInput, match="handoff"):
        await runtime.fork((await finish(runtime, str(plan))).run_id, dry_run=True)


FLOW = """
@workflow
async def flow(ctx, word: str = "b"):
    await ctx.tool("first", effect, "a")
    await ctx.shell("second", ["touch", word])
"""


def test_the_command_says_what_would_run_and_why(cli):
    run_id = cli.json("run", write_workflow(FLOW))["runId"]
    shown = cli("fork", run_id, "word=c", "--dry-run").stdout
    assert "first  tool  (reused)" in shown
    assert "second  tool  (its arguments changed)" in shown
    assert "would reuse 1 of 2 steps" in shown
    assert (file_effects(), Path("c").exists(), len(cli.json("status"))) == (["a"], False, 1)
