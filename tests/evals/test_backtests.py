import shutil
from pathlib import Path

import pytest

import atomic
from atomic import InvalidInput, workflow
from atomic.testing import ScriptedModel, call
from tests.evals.support import evaluate, leftovers, outcomes
from tests.fork.support import git, make_repository


@pytest.fixture(autouse=True)
def repository():
    make_repository()


def pipeline(prompt, *, worktree=None, extra_step=False, broken=False, **stage):
    @workflow(worktree=worktree)
    async def fix(ctx, word: str):
        async def effect():
            ctx.deps.append(word)

        await ctx.tool("before", effect)
        if word == "skip":
            return
        assert not broken, "It expects newer inputs."
        if extra_step:
            await ctx.tool("new", effect)
        await ctx.shell("prepare", f"echo {word} > prepared")
        await ctx.task("work", prompt, **stage)
        await ctx.tool("after", effect)

    return fix


def runs_its_prompt(name="scripted/model"):
    def reply(request):
        last = request.messages[-1]
        return call("bash", command=last.text) if len(request.messages) == 1 else last.text.strip()

    return ScriptedModel(reply, name=name)


async def past_runs(flow, effects, *words):
    runs = []
    for word in words:
        Path("file").write_text(f"was-{word}\n")
        git("commit", "-qam", word)
        runs.append(await atomic.run(flow, {"word": word}, model=runs_its_prompt(), deps=effects))
    Path("file").write_text("today\n")
    git("commit", "-qam", "Today")
    effects.clear()
    return runs


@pytest.mark.parametrize("worktree", [None, True])
async def test_only_the_stage_runs_with_todays_prompt_on_the_files_as_they_were(effects, worktree):
    *_, skipped = await past_runs(pipeline("echo old > out", worktree=worktree), effects, "a", "b", "skip")
    before = leftovers()
    today = pipeline("cat file prepared > out; cat out", worktree=worktree)
    other = runs_its_prompt("other/model")
    options = {"runs": "last:3", "stage": "work", "check": "grep -q was out", "model": "other/model"}
    for _ in range(2):
        report = await evaluate(today, models=[runs_its_prompt(), other], deps=effects, **options)
        assert [trial.answer for trial in report.trials[:2]] == ['"was-b\\nb"', '"was-a\\na"']
        assert (effects, len(other.requests), leftovers()) == ([], 4, before)
    assert (report.variants[0].passed, report.baseline.passed, report.baseline.trials) == (2, 0, 2)
    assert report.baseline.cost == pytest.approx(report.variants[0].cost) == report.usage.cost
    assert report.not_rebuilt == {skipped.run_id: "It has no stage 'work'."}


async def test_the_baseline_is_checked_on_what_the_original_stage_left_in_its_own_worktree(effects):
    await past_runs(stage_in_worktree("echo old > out"), effects, "a")
    options = {"runs": "last:1", "stage": "work", "check": "grep -q old out && grep -q was-a file"}
    report = await evaluate(stage_in_worktree("echo new > out"), models=[runs_its_prompt()], **options)
    assert (report.baseline.passed, report.variants[0].passed) == (1, 0)


def stage_in_worktree(prompt):
    @workflow
    async def fix(ctx, word: str):
        await ctx.task("work", prompt, worktree=True, check="test -e out")

    return fix


async def test_without_a_scorer_a_trial_passes_if_it_agrees_with_the_original(effects):
    await past_runs(pipeline("cat prepared"), effects, "a", "b")
    report = await evaluate(pipeline("echo a"), models=[runs_its_prompt()], runs="last:9", stage="work")
    assert (outcomes(report)[:2], report.comparisons) == (["failed", "passed"], [])


async def test_a_run_that_cannot_be_rebuilt_is_listed_and_is_no_failure(effects):
    [run] = await past_runs(pipeline("true"), effects, "a")
    options = {"models": [runs_its_prompt()], "deps": effects, "runs": run.run_id[:8], "stage": "work"}
    report = await evaluate(pipeline("true", extra_step=True), **options)
    assert (report.variants[0].trials, effects, leftovers()) == (0, [], [])
    assert "'new' is new" in report.not_rebuilt[run.run_id]
    broken = await evaluate(pipeline("true", broken=True), fresh=True, **options)
    assert (broken.variants[0].trials, broken.baseline.trials) == (0, 0)
    assert "failed before the stage" in broken.not_rebuilt[run.run_id]
    shutil.rmtree(Path.home() / ".atomic/checkpoints")
    assert "no checkpoint" in (await evaluate(pipeline("true"), **options)).not_rebuilt[run.run_id]
    with pytest.raises(InvalidInput, match="Did you mean"):
        await evaluate(pipeline("true"), runs="last:1", stage="wrok")


async def test_a_stage_never_runs_without_an_ignored_file_that_it_reads():
    Path(".git/info/exclude").write_text("prepared\n")

    @workflow
    async def fix(ctx, word: str):
        await ctx.shell("prepare", f"echo {word} > prepared")
        await ctx.task("work", "Read it.", reads=["prepared"])

    def reply(request):
        return call("bash", command="cat prepared") if len(request.messages) == 1 else request.messages[-1].text

    model = ScriptedModel(reply)
    overwritten, _ = [await atomic.run(fix, {"word": word}, model=model) for word in "ab"]
    report = await evaluate(fix, models=[model], runs="last:2", stage="work")
    assert outcomes(report)[:2] == ["passed", "not rebuilt"]
    assert "it reads prepared" in report.not_rebuilt[overwritten.run_id]
