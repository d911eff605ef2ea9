from pathlib import Path

import pytest

from atomic import open_runtime, workflow
from atomic.testing import ScriptedModel
from tests.support import finish, resumed, step_is
from tests.system.support import git, make_repository


async def test_ignored_output_outlasts_the_run_and_its_deletion_and_is_listed(project, journal):
    make_repository(project)
    (project / ".git/info/exclude").write_text("dist/\n")

    @workflow(worktree=True)
    async def build(ctx):
        await ctx.shell("build", "mkdir dist; echo report > dist/report.html")
        return str(ctx.cwd)

    async with open_runtime(journal=journal) as runtime:
        run = await runtime.wait(await runtime.start(build))
        assert [tree["path"] for tree in run.worktrees] == [run.result]
        assert run.result in (await runtime.delete(run.run_id)).message
    assert Path(run.result, "dist/report.html").read_text() == "report\n"


@workflow(worktree=True)
async def command_in_worktree(ctx, command: str = "true"):
    return (await ctx.shell("command", command)).stdout


async def test_a_submodule_whose_commit_the_checkout_lacks_is_named(project, journal):
    make_repository(project)
    make_repository(project / "lib")
    (project / ".gitmodules").write_text('[submodule "lib"]\npath = lib\nurl = ./lib\n')
    git(project, "add", ".gitmodules")
    git(project, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    git(project, "commit", "-m", "Use a commit that was never fetched")
    async with open_runtime(journal=journal) as runtime:
        run = await finish(runtime, command_in_worktree)
    assert run.status == "completed"
    assert f"The submodule {project / 'lib'} is empty" in run.warnings[0]


@pytest.mark.parametrize("sandbox", [False, True])
async def test_paths_into_the_checkout_point_into_the_worktree(project, journal, monkeypatch, sandbox):
    make_repository(project)
    monkeypatch.setenv("PYTHONPATH", f"{project}/src:/usr/lib::{project}-other/src")
    monkeypatch.setenv("DATA", str(project))
    monkeypatch.setenv("ADDRESS", f"sqlite:///{project}/db")

    @workflow
    async def show(ctx):
        tree = await ctx.worktree("tree")
        command = "echo $PYTHONPATH $DATA $ADDRESS $GIVEN"
        inside = await ctx.shell("inside", command, cwd=tree.path, env={"GIVEN": str(project)}, sandbox=sandbox)
        outside = await ctx.shell("outside", "echo $DATA", sandbox=sandbox)
        return str(tree.path), inside.stdout.split(), outside.stdout.strip()

    async with open_runtime(journal=journal) as runtime:
        tree, inside, outside = (await finish(runtime, show)).result
    assert inside == [f"{tree}/src:/usr/lib::{project}-other/src", tree, f"sqlite:///{project}/db", str(project)]
    assert outside == str(project)


def with_setup(journal, command, *workflows):
    models = [ScriptedModel(lambda request: "Done.")]
    return open_runtime(journal=journal, models=models, workflows=workflows, settings={"worktree": {"setup": command}})


async def setups_of(runtime, run):
    return [step.status for step in await runtime.get_stages(run.run_id) if step.name == "worktree setup"]


async def test_what_setup_makes_is_there_and_keeps_a_worktree_only_once_changed(project, journal):
    make_repository(project)
    (project / ".git/info/exclude").write_text("deps/\n")
    setup = "mkdir deps; echo ready > deps/a; ln -s . deps/link; touch new.lock; echo two >> a.txt"
    async with with_setup(journal, setup) as runtime:
        run = await finish(runtime, command_in_worktree, {"command": "cat deps/a"})
        assert await setups_of(runtime, run) == ["completed"]
        changed = await finish(runtime, command_in_worktree, {"command": "echo work >> new.lock"})
    assert run.result == "ready\n"
    folders = [folder.name[:8] for folder in (Path.home() / ".atomic/worktrees").iterdir()]
    assert folders == [changed.run_id[:8]]


@workflow
async def two_worktrees(ctx):
    await ctx.worktree("first")
    await ctx.task("second", "Go.", worktree=True)
    await ctx.task("third", "Go on.")


async def test_a_failed_setup_runs_again_on_resume_and_a_fork_sets_up_its_own_worktrees(project, journal):
    make_repository(project)
    async with with_setup(journal, "echo No compiler >&2; exit 3") as runtime:
        run = await finish(runtime, two_worktrees)
    assert run.status == "failed"
    assert "No compiler" in str(run.error)

    async with with_setup(journal, "true", two_worktrees) as runtime:
        run = await resumed(runtime, run)
        assert run.status == "completed", run.error
        assert await setups_of(runtime, run) == ["completed", "completed"]
        fork = await runtime.wait((await runtime.start_fork(run.run_id, workflow=two_worktrees)).run_id)
        assert fork.status == "completed", fork.error
        assert await setups_of(runtime, fork) == ["completed", "completed"]
        assert [node.name for node in fork.nodes if node.not_reused] == ["first"]


@pytest.mark.parametrize(("before", "after", "expected"), [(None, "true", 1), ("true", None, 1), ("true", "true", 2)])
async def test_a_run_resumes_whether_the_setting_was_added_or_removed(project, journal, before, after, expected):
    make_repository(project)

    @workflow(worktree=True)
    async def waits(ctx):
        await ctx.shell("work", "true")
        await ctx.ui.confirm("Go on?")
        await ctx.worktree("later")

    async with with_setup(journal, before) as runtime:
        run = await finish(runtime, waits)
        await runtime.quit(run.run_id)
    async with with_setup(journal, after, waits) as runtime:
        await runtime.answer(run.run_id, True)
        run = await resumed(runtime, run)
        assert run.status == "completed", run.error
        assert await setups_of(runtime, run) == ["completed"] * expected


async def test_a_setup_that_was_cut_off_runs_again(project, journal):
    make_repository(project)

    @workflow
    async def staged(ctx):
        await ctx.task("work", "Go.", worktree=True)

    async with with_setup(journal, "sleep 600") as runtime:
        run_id = await runtime.start(staged)
        await step_is(runtime, run_id, "worktree setup", "running")
        await runtime.quit(run_id)
        run = await runtime.wait(run_id)
    async with with_setup(journal, f"touch '{project}/again'", staged) as runtime:
        run = await resumed(runtime, run)
        assert run.status == "completed", run.error
        assert await setups_of(runtime, run) == ["completed"]
    assert (project / "again").exists()


async def test_a_worktrees_own_setup_replaces_the_setting(project, journal):
    make_repository(project)

    @workflow
    async def own(ctx):
        await ctx.worktree("bare", setup="")
        return (await ctx.worktree("own", setup="touch made")).path

    async with with_setup(journal, "exit 1") as runtime:
        run = await finish(runtime, own)
    assert Path(run.result, "made").exists()


async def test_a_run_says_what_to_add_when_a_worktree_lacks_the_checkouts_dependencies(project, journal):
    make_repository(project)
    (project / ".venv").mkdir()
    (project / "uv.lock").touch()
    async with with_setup(journal, None) as runtime:
        (warning,) = (await finish(runtime, command_in_worktree)).warnings
    assert warning.endswith('{"worktree": {"setup": "uv sync"}}')
    async with with_setup(journal, "") as runtime:
        assert not (await finish(runtime, command_in_worktree)).warnings
