from pathlib import Path

import pytest

from atomic import open_runtime, workflow
from tests.support import finish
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
