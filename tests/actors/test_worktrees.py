from pathlib import Path

from atomic import open_runtime, workflow
from tests.system.support import make_repository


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
