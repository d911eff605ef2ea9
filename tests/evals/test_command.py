import json
import re
import subprocess
import threading
from pathlib import Path

from atomic.testing import Reply, call, serve_model, structured
from tests.evals.support import leftovers
from tests.fork.support import make_repository
from tests.support import write_workflow

EXAMPLE = Path(__file__).parents[2] / "examples/ticket_eval"


def test_a_killed_eval_repeats_no_finished_trial_and_reports_to_people_and_to_ci(cli):
    make_repository()
    flow = write_workflow("""
        @workflow
        async def ask(ctx, n: int):
            return (await ctx.task("ask", str(n))).text
    """)
    Path("cases.csv").write_text("n,expected\n1,yes\n2,yes\n3,<script>\n")
    words = ["eval", flow, "cases.csv", "--concurrency", "1", "-o", "report.html"]
    with serve_model(["yes", Reply("", hang=threading.Event()), "yes", "yes"]) as server:
        words += ["--model", server.write_models_json()]
        killed = cli.start(*words)
        server.wait_for_requests(2)
        assert "Another command is running this eval" in cli(*words, status=1).stderr
        killed.kill()
        assert "commands, tools and MCP calls are real" in killed.communicate()[1]
        [variant] = cli.json(*words, "--min-pass", "66%")["variants"]
        below = cli(*words, "--min-pass", "0.7", status=1)
    assert (len(server.requests), leftovers()) == (4, [])
    assert (variant["trials"], variant["passed"], variant["costPerPass"]) == (3, 2, variant["cost"] / 2)
    assert variant["interval"][0] < variant["passRate"] < variant["interval"][1]
    assert re.search(r"2 of 3 +67% +21% to 94%", below.stdout)
    page = Path("report.html").read_text()
    assert "<svg" in page and "&lt;script&gt;" in page and "<script" not in page


def test_the_example_passes_only_the_ticket_whose_bug_was_fixed():
    def reply(request):
        if "approved" in str(request.tools):
            return structured({"findings": [], "approved": True})
        if "structured_output" in str(request.tools):
            return structured({"title": "Fix the fine", "body": "It is never negative."})
        fix = "s/min((returned - due).days/min(max(0, (returned - due).days)/"
        return call("bash", command=f"sed -i '{fix}' library.py") if len(request.messages) == 1 else "Fix the fine"

    with serve_model(reply) as server:
        words = [EXAMPLE / "run", "--model", server.write_models_json(), "--json"]
        done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done
    trials = json.loads(done.stdout)["trials"]
    assert [trial["case"] for trial in trials if trial["outcome"] == "passed"] == ["EarlyReturn"]
    assert sum("AssertionError" in trial["reason"] for trial in trials) == 5
