"""Coming back to runs in the real app: after leaving it, and after pausing a stage."""

import threading

from atomic.testing import Reply
from tests.support import write_workflow
from tests.ui.test_runs import status

FLOW = """
@workflow
async def work(ctx, base: str = "dev"):
    await ctx.task("writer", f"Write on {base}.")
"""
GATED = """
@workflow
async def gated(ctx):
    await ctx.ui.confirm("Ship it?")
"""


def test_the_runs_that_were_left_running_or_waiting_are_there_at_the_next_start(terminal, model, cli):
    release = threading.Event()
    model(lambda request: Reply("Writing", hang=release))
    cli("run", write_workflow(GATED, "gated.py"), status=3)
    (app := terminal()).start()
    app.enter(f"/workflow {write_workflow(FLOW)} base=main")
    app.sees("0/1 stage")
    app.press("C-d")
    app.sees("Keep it running")
    app.press("Down", "Enter")
    app.sees("Still running")
    cli.detached.append(status()[0]["ownerPid"])

    app.start()
    app.sees("1 running", "1 waiting", "writer", "“Ship it?”")
    release.set()
    app.sees("work completed", without=["1 running"])
