"""A reused stage that had a worktree to itself gets one in the fork."""

import shutil

import pytest

import atomic
from atomic import workflow
from atomic.testing import ScriptedModel
from tests.fork.test_forecast import git, verdicts, writer
from tests.support import finish


@workflow
async def attempts(ctx, then: str = "polish"):
    async def attempt(name):
        made = await ctx.task(name, "Go.", worktree=True, output="answer.md", sandbox=False)
        await ctx.task(f"{then}-{name}", "Go on.", cwd=made.worktree, sandbox=False)
        return made.worktree, made.output

    return await ctx.map(attempt, "ab")


def files(folder):
    return sorted(path.name for path in folder.glob("[!.]*"))


@pytest.fixture
async def runtime(journal):
    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "First")
    async with atomic.open_runtime(journal=journal, models=[ScriptedModel(writer)]) as runtime:
        yield runtime


async def fork_of(runtime, run, **options):
    return await runtime.wait((await runtime.start_fork(run.run_id, workflow=attempts, **options)).run_id)


async def test_later_steps_work_in_the_forks_worktree_as_the_stage_left_it(runtime):
    run = await finish(runtime, attempts)
    forecast = await runtime.start_fork(run.run_id, {"then": "redo"}, workflow=attempts, dry_run=True)
    fork = await fork_of(runtime, run, inputs={"then": "redo"})

    assert verdicts(forecast) == verdicts(fork) == {"a": None, "b": None, "redo-a": "it is new", "redo-b": "it is new"}
    for name, (theirs, _), (ours, output) in zip("ab", run.result, fork.result, strict=True):
        assert files(theirs) == sorted([f"{name}.txt", "answer.md", f"polish-{name}.txt"])
        assert files(ours) == sorted([f"{name}.txt", "answer.md", f"redo-{name}.txt"])
        assert output == ours / "answer.md"


async def test_the_stages_are_reused_when_the_sources_worktrees_are_gone(runtime):
    run = await finish(runtime, attempts)
    for folder, _ in run.result:
        shutil.rmtree(folder)
    fork = await fork_of(runtime, run)

    assert set(verdicts(fork).values()) == {None}
    assert files(fork.result[0][0]) == ["a.txt", "answer.md", "polish-a.txt"]


async def test_a_stage_whose_snapshots_are_gone_runs_again(runtime, project):
    run = await finish(runtime, attempts)
    shutil.rmtree(project / ".git")
    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "Anew")
    fork = await fork_of(runtime, run)

    assert verdicts(fork)["a"] == "it may have changed files, and they were not recorded"
    assert files(fork.result[0][0]) == ["a.txt", "answer.md", "polish-a.txt"]
