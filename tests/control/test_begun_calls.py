"""Tool nodes that a kill cuts off before the journal knows that they have begun to write."""

from pathlib import Path

from tests.fork.support import make_repository

FLOW = """
import os
from pathlib import Path
import trio
from atomic import workflow

async def write(number, begun, all_begun):
    begun.append(number)
    if len(begun) == 6:
        all_begun.set()
    await all_begun.wait()
    Path(f"made{number}").write_text("x")
    if len(list(Path().glob("made*"))) == 6:
        os.kill(os.getpid(), 9)
    await trio.sleep_forever()

@workflow
async def writes(ctx):
    begun, all_begun = [], trio.Event()
    await ctx.map(lambda number: ctx.tool("write", lambda: write(number, begun, all_begun)), range(6), concurrency=6)
"""


async def test_the_run_owns_the_files_of_all_the_tools_that_began_in_one_moment(cli, runtime, journal):
    Path("flow.py").write_text(FLOW)
    make_repository()
    cli.start("run", "flow.py", "--journal", str(journal)).communicate()
    [run] = await runtime.list_runs()
    assert [file.path for file in (await runtime.diff(run.run_id)).files] == [f"made{number}" for number in range(6)]
