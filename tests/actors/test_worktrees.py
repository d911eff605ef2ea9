from pathlib import Path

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
