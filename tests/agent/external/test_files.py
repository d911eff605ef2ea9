from pathlib import Path

from atomic import workflow
from tests.support import eventually
from tests.system.support import make_repository


async def test_what_changes_while_an_external_agent_works_is_its_own_except_while_it_asks(mine, project):
    make_repository(project)
    mine.script([["wait", "first"], ["act", "execute", {"command": "make"}], ["wait", "second"], ["say", "Done."]])

    @workflow(agent="mine")
    async def work(ctx):
        await ctx.task("work", "Go.", permissions="ask")

    async with mine.runtime() as runtime:
        run_id = await runtime.start(work)
        await mine.waiting()
        Path("early").touch()
        (mine.folder / "first").touch()

        async def asks():
            return (await runtime.get_run(run_id)).awaiting_input

        await eventually(asks)
        Path("the-users").touch()
        await runtime.answer(run_id, True)
        await eventually(lambda: len(mine.heard("waiting")) == 2)
        Path("late").touch()
        await runtime.quit(run_id)
        assert [file.path for file in (await runtime.diff(run_id)).files] == ["early", "late"]
