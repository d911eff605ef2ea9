"""Coming back to runs in the real app: after leaving it, and after pausing a stage."""

import threading

from atomic.testing import Reply
from tests.support import write_workflow
from tests.ui.test_habits import add_second_model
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


def test_a_dry_run_is_shown_and_a_paused_stage_changes_its_model_and_resumes(terminal, model):
    server = model([Reply("Writing", hang=True), "Written."])
    add_second_model()
    (app := terminal(100, 40)).start()
    app.enter(f"/workflow {write_workflow(FLOW)} --dry-run base=main")
    app.sees("Rehearsal of", "Write on main.")
    app.enter("/workflow flow.py base=main")
    app.sees("0/1 stage")
    run_id = status()[0]["runId"]
    app.enter(f"/workflow attach {run_id} writer")
    app.sees("● Writing")
    app.press("Escape")
    app.sees("Enter resumes")
    app.enter("/model")
    app.sees("scripted/second")
    app.enter("second")
    app.sees("uses scripted/second")
    app.enter("/clear")
    app.sees("/clear is a command of the main chat")
    app.press("C-x", "C-x")
    app.sees("1 waiting", "1 stage paused")
    assert status(run_id)["status"] == "waiting"
    app.enter(f"/workflow resume {run_id}")
    app.sees("work completed")
    assert [node["model"] for node in status(run_id)["nodes"]] == ["scripted/second"]
    assert [message.text for message in server.requests[1].messages][-1].endswith("Write on main.")
