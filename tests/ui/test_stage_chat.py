"""A live stage's chat in the real app."""

import json
import threading

from atomic.testing import Reply, call
from tests.support import until
from tests.ui.test_runs import SHIP, reviewer, status
from tests.ui.tmux import configure, feed_and_cancel_the_task

SERVE = """
from atomic import workflow

@workflow
async def serve(ctx):
    await ctx.task("server", "Serve.")
"""


def test_a_live_stage_gives_its_queue_back_shows_its_tasks_and_stays_paused(terminal, model):
    started = call("bash", command="sed -u s/^/got-/", background=True)
    model(lambda request: started if request.messages[-1].text == "Serve." else Reply("Started it", hang=True))
    configure("workflows/serve.py", SERVE)
    (app := terminal()).start(ATOMIC_REDUCED_MOTION=1)
    app.enter("/workflow serve")
    app.sees("0/1 stage")
    app.press("F2")
    app.sees("┃ ● running", "enter attach")
    app.press("Enter")
    app.sees("Started it")
    app.enter("never mind")
    app.sees("Steering: never mind", "alt+up to edit")
    app.press("M-Up")
    app.sees("❯ never mind", without=["Steering"])
    app.press("C-c")
    feed_and_cancel_the_task(app)
    app.sees("─ Tasks", "was cancelled")
    app.press("Escape")
    app.sees("escape to pause")
    app.press("Escape")
    app.sees("Enter resumes")
    app.press("C-x")
    app.sees("serve  waiting", "r resume")
    app.press("C-x")
    app.sees("1 stage paused")
    app.press("C-d")
    app.sees("Keep it running")
    app.press("Down", "Enter")
    app.sees("Continue with", "exit 0")
    assert [run["status"] for run in status()] == ["paused"]


def test_a_card_says_what_holds_up_its_start_and_keeps_its_queue_when_its_process_dies(terminal, model, cli):
    model(lambda request: "Done.")
    configure("mcp.json", '{"mcpServers": {"slow": {"command": "sleep", "args": ["600"]}}}')
    configure("workflows/serve.py", SERVE)
    process = cli.start("run", "serve")
    run_id = until(lambda: (runs := status()) and runs[0]["activeStages"] and runs[0]["runId"])
    (app := terminal()).start("connect", run_id)
    app.sees("connecting to MCP")
    process.kill()
    app.sees("crashed", without=["connecting to MCP"])
    cli("steer", run_id, "server", "Hurry.")
    app.sees("✉ 1 queued")
    app.press("Enter")
    app.sees("Steering: Hurry.")
    assert "1 queued" in cli("stages", run_id).stdout


def test_a_run_behind_an_endpoint_is_watched_steered_answered_and_asked_about(terminal, model, cli):
    release = threading.Event()
    model(reviewer(release))
    configure("workflows/ship.py", SHIP)
    endpoint = json.loads(cli.start("serve", "--port", "0", "--json").stdout.readline())
    cli.start("run", "ship", "goal=it")
    run_id = until(lambda: (runs := status()) and runs[0]["activeStages"] and runs[0]["runId"])
    app = terminal()
    app.start("connect", run_id, "--url", endpoint["url"], ATOMIC_TOKEN=endpoint["token"])
    app.sees("Reading the diff", "enter attach")
    app.press("Enter")
    app.sees("❯ Review it, quick.", "● Reading the diff")
    app.enter("be brief")
    app.sees("Steering: be brief")
    release.set()
    app.sees("● Heard brief", "Ask about its work")
    app.enter("tell me why")
    app.sees("● Heard why")
    app.press("C-x")
    app.sees("? Merge it?")
    app.press("a")
    app.sees("AWAITING INPUT")
    app.enter("y")
    until(lambda: "Merge it?" not in str(status(run_id)["awaitingInput"]))
    app.press("C-x")
    app.sees("exit 0, restored")
