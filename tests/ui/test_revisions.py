"""A plan in the real app."""

import threading

import atomic
from atomic.testing import Reply, ScriptedModel, call
from tests.authoring.plans.sample import ASKS_FOR_PATCH, REVISED, acts, replans, submits, write_plan, writes
from tests.ui.test_runs import call_runtime


def test_a_plans_graph_shows_its_phases_and_revisions(terminal):
    script = {"Implement": ASKS_FOR_PATCH, "Replan 1": replans(REVISED), "*": submits("Fine.")}
    run = atomic.run_sync(write_plan(), model=ScriptedModel(script))
    app = terminal(100, 60)
    app.start("connect", run.run_id)
    app.sees("Discovery", "Delivery", "Replanning", "v revisions")
    app.type("v")
    app.sees("applied as revision 2", "There is no index.", "Use SQL.", "+title = 'Verify'")


def test_an_idle_node_goes_on_when_it_is_typed_to_and_a_pending_one_gives_way_to_its_stage(terminal, model, cli):
    server = model(acts("Which API?", writes("Fine."), call("submit")))
    run_id = cli("run", write_plan(), "--detach").stdout.strip()
    try:
        (app := terminal(100, 40)).start("connect", run_id)
        app.sees("Implement search  waiting", "○ pending", "Delivery")
        app.press("End", "Enter")
        app.sees("This node has not started.")
        app.press("Home", "Enter")
        app.sees("Which API?", "Tell it how to go on", without=["Working"])
        app.enter("use v2")
        app.sees("✓ submit")
        assert any("use v2" in message.text for message in server.requests[1].messages)
        app.press("C-x")
        app.sees("completed", "Delivery", without=["pending"])
    finally:
        call_runtime("cancel", run_id)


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
