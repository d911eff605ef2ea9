from atomic import workflow
from tests.system.support import make_repository


async def test_an_external_agents_paths_point_into_its_worktree(mine, project, monkeypatch):
    make_repository(project)
    monkeypatch.setenv("VIRTUAL_ENV", str(project / ".venv"))
    mine.script([["say", "Done."]])

    @workflow(agent="mine")
    async def work(ctx):
        return (await ctx.task("work", "Go.", worktree=True)).worktree

    run = await mine.run(work)
    assert mine.heard("environment")[0]["values"]["VIRTUAL_ENV"] == f"{run.result}/.venv"
