"""A plan in the real app."""

import subprocess
import threading

import atomic
from atomic.testing import Reply, ScriptedModel, call
from tests.authoring.plans.sample import ASKS_FOR_PATCH, REVISED, acts, replans, submits, write_plan, writes


def test_a_plans_graph_shows_its_phases_and_revisions(terminal):
    script = {"Implement": ASKS_FOR_PATCH, "Replan 1": replans(REVISED), "*": submits("Fine.")}
    run = atomic.run_sync(write_plan(), model=ScriptedModel(script))
    app = terminal(100, 60)
    app.start("connect", run.run_id)
    app.sees("Discovery", "Delivery", "Replanning", "v revisions")
    app.type("v")
    app.sees("applied as revision 2", "There is no index.", "Use SQL.", "+title = 'Verify'")


def test_a_pending_node_is_in_the_graph_until_its_stage_takes_its_place(terminal, model):
    model(acts("Which API?", writes("Fine."), call("submit")))
    started = subprocess.run(["atomic", "run", write_plan(), "--detach"], capture_output=True, text=True, check=True)
    run_id = started.stdout.strip()
    subprocess.run(["atomic", "wait", run_id], capture_output=True)
    try:
        (app := terminal(100, 40)).start("connect", run_id)
        app.sees("Implement search", "○ pending", "Delivery")
        app.press("End", "Enter")
        app.sees("This node has not started.")
        subprocess.run(["atomic", "steer", run_id, "Research", "Go on."], capture_output=True, check=True)
        app.sees("completed", "Delivery", without=["pending"])
    finally:
        subprocess.run(["atomic", "cancel", run_id], capture_output=True)


def test_an_idle_node_goes_on_when_it_is_typed_to(terminal, model):
    model(lambda request: "Heard v2" if any("use v2" in each.text for each in request.messages) else "Which API?")
    started = subprocess.run(["atomic", "run", write_plan(), "--detach"], capture_output=True, text=True, check=True)
    run_id = started.stdout.strip()
    try:
        subprocess.run(["atomic", "wait", run_id], capture_output=True)
        (app := terminal()).start("attach", run_id, "Research")
        app.sees("Which API?", "Tell it how to go on", without=["Working"])
        app.enter("use v2")
        app.sees("Heard v2")
    finally:
        subprocess.run(["atomic", "cancel", run_id], capture_output=True, check=True)


def test_a_graph_opens_again_after_its_pending_nodes_have_run(terminal, model):
    release, node = threading.Event(), submits("Fine.")

    def reply(request):
        is_node = any(tool.name == "submit" for tool in request.tools)
        return Reply(node(request), hang=release) if is_node else "Noted."

    model(reply)
    (app := terminal(100, 40)).start()
    app.type(f"/workflow run {write_plan()} {{}}\r\x1bOQ")
    app.sees("Implement search", "○ pending")
    app.press("C-x")
    run_id = app.sees("/workflow connect").partition("/workflow connect")[2].split()[0]
    release.set()
    app.sees(f"completed · {run_id[:8]}")
    app.type(f"/workflow connect {run_id}")
    app.sees(f"❯ /workflow connect {run_id}")
    app.press("Enter")  # After a lone key the graph is drawn at once, before its subscription has begun.
    app.sees("Implement search  completed", "Delivery", without=["pending", "bug"])
