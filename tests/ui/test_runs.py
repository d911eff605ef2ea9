"""Workflows in the real app."""

import json
import os
import signal
import subprocess
import threading

import pytest
import trio

from atomic import open_runtime
from atomic.testing import Reply, call
from atomic.values.records import to_json
from tests.support import write_workflow
from tests.ui.tmux import configure

SHIP = '''
from pathlib import Path
from typing import Literal
from atomic import workflow

def effect(word):
    with Path("effects").open("a") as file:
        print(word, file=file)
    return {"did": word}

@workflow
async def ship(ctx, goal: str, depth: Literal["quick", "deep"] = "quick"):
    """Review and ship."""
    print("\\x1b[2Jprinted")
    await ctx.tool("prepare", effect, "prepare")
    await ctx.task("review", f"Review {goal}, {depth}.")
    if await ctx.ui.confirm("Merge it?"):
        await ctx.tool("merge", effect, "merge")
    return await ctx.ui.input("Which tag?")
'''
GATES = """
import urwid
from atomic import workflow

def dial(done):
    return urwid.Pile([urwid.Button(word, lambda button: done({"set": button.label})) for word in ("low", "high")])

@workflow
async def gates(ctx):
    return [
        await ctx.ui.select("Colour?", ["red", "green"]),
        await ctx.ui.editor("Notes?", "first"),
        await ctx.ui.custom(dial, "Heat?"),
        (await ctx.task("asker", "Ask me.")).text,
    ]
"""


def reviewer(release):
    def reply(request):
        last = [each.text for each in request.messages if not each.text.startswith("[Note from Atomic]")][-1]
        return Reply("Reading the diff", hang=release) if last.startswith("Review") else f"Heard {last.split()[-1]}"

    return reply


def call_runtime(operation, *arguments):
    """Does what a command with `--json` would, without the cost of a process."""

    async def main():
        async with open_runtime(recover=False) as runtime:
            return to_json(await getattr(runtime, operation)(*arguments))

    return trio.run(main)


def status(*run_id):
    return call_runtime("status", *run_id)


@pytest.mark.parametrize("width", [40, 160])
def test_a_run_is_launched_steered_answered_quit_and_resumed(terminal, model, project, width):
    server, app = model(reviewer(release := threading.Event())), terminal(width)
    configure("workflows/ship.py", SHIP)
    app.start()
    app.sees("scripted/model")
    app.enter("/workflow")
    app.sees("Run a workflow")
    app.enter("ship")
    app.sees("goal *")
    app.press("Enter")
    app.sees("goal is required")
    app.type("the cache\t ")
    app.sees("◉ deep")
    app.press("Enter")
    app.sees("1 background" if width < 80 else "BACKGROUND", "┆ printed", "Ask for anything")
    server.wait_for_requests(1)

    app.press("F2")
    app.sees("durable tool", "▼", "Reading the diff", "enter attach")
    app.press("Enter")
    app.sees("[stage: review]", "Review the cache, deep.", "● Reading the diff", "ctrl+x return to graph")
    app.enter("mind the locks")
    app.sees("Steering: mind the locks")
    app.type("a draft\x18")
    app.sees("✉ 1 queued")
    app.press("Enter")
    app.sees("Steering: mind the locks", "❯ a draft")
    release.set()
    app.sees("Heard locks", "completed")

    app.press("C-x")
    app.sees("Merge it?")
    app.type("a")
    app.sees("AWAITING INPUT")
    app.press("Enter")  # It approves nothing.
    app.sees("○ Yes")
    app.enter("y")
    app.sees("Which tag?", without=["AWAITING INPUT"])
    app.press("C-x", "C-d")
    app.sees("A run is still live")
    app.press("Enter")
    app.sees("Continue with: atomic resume", "exit 0, restored")

    app.start()
    app.sees("scripted/model")
    app.enter("/workflows")
    app.sees("Resume a run", "ship", "paused", *["1/1 stage"] * (width > 40))
    app.press("Enter")
    app.sees("ship resumed", "1 waiting")
    app.press("F2")
    app.sees("enter answer")
    app.press("Enter")
    app.sees("AWAITING INPUT")
    app.enter("v2")
    app.sees("ship  completed")
    app.press("Home")
    app.sees("enter inspect")
    app.click("prepare ━")
    app.sees("did  prepare", "Took", "cached")
    app.press("C-o")
    app.sees("def effect(word):")
    app.press("C-x", "C-x")
    app.sees("ship completed", "▎ v2")
    assert (project / "effects").read_text().split() == ["prepare", "merge"]
    assert sum(request.messages[-1].text.startswith("Review") for request in server.requests) == 1


def test_every_kind_of_question_is_answered_and_a_finished_stage_still_talks(terminal, model):
    options = [{"label": "Tea"}, {"label": "Cake"}]
    questions = [{"question": "Snacks?", "options": options, "multiSelect": True}, {"question": "Where?"}]
    ask = call("ask_user_question", questions=questions)
    model(lambda request: ask if (last := request.messages[-1].text) == "Ask me." else f"Got {' '.join(last.split())}")
    configure("workflows/gates.py", GATES)
    (app := terminal(120)).start()
    app.enter("/workflow gates")
    app.sees("“Colour?”", "Answer: /workflow connect")
    app.press("F2")
    for question, shown, keys in [
        ("Colour?", "green", "g\r"),
        ("Notes?", "❯ first", " draft\x1b"),
        ("Notes?", "first draft", "\r"),
    ]:
        app.sees(f"? {question}", "enter answer", without=["AWAITING"])
        app.type("a")
        app.sees(shown)
        app.type(keys)
    app.sees("? Heat?")
    app.type("a")
    app.sees("< high")
    app.press("Down", "Enter")
    app.sees("Snacks?", "enter attach")
    app.press("Enter")
    app.sees("AWAITING INPUT [stage: asker]", "[ ] Tea")
    app.press("Space", "Down", "Space", "Enter")
    app.enter("outside")
    app.sees("Yes, move on")
    app.press("Enter")
    app.sees("Ask about its work")
    app.enter("why so")
    app.sees("Got why so")
    *answers, said = status(status()[0]["runId"])["result"]
    assert answers == ["green", "first draft", {"set": "high"}]
    assert "Tea, Cake" in said and "outside" in said


def test_a_killed_run_is_offered_detached_and_then_steered_from_other_processes(terminal, model, cli):
    server, app = model(reviewer(release := threading.Event())), terminal()
    configure("workflows/ship.py", SHIP)
    app.start()
    app.enter('/workflow ship goal="two words"')
    server.wait_for_requests(1)
    os.kill(app.pid, signal.SIGKILL)
    app.start()
    app.sees("A run was cut off")
    app.press("Enter")
    server.wait_for_requests(2)
    app.press("C-d")
    app.sees("Keep it running")
    app.press("Down", "Enter")
    app.sees("Still running", "exit 0, restored")
    run_id = status()[0]["runId"]
    try:
        server.wait_for_requests(3)
        app.start("attach", run_id[:8], "review")
        app.sees("Review two words", "● Reading the diff")
        app.press("Escape")
        app.sees("Enter resumes")
        release.set()
        app.enter("from afar")
        app.sees("Heard afar")
        app.press("C-x", "C-x")
        app.sees("exit 0, restored")

        with subprocess.Popen(["atomic", "serve", "--port", "0", "--json"], stdout=subprocess.PIPE) as serving:
            try:
                endpoint = json.loads(serving.stdout.readline())
                app.start("connect", run_id, "--url", endpoint["url"], ATOMIC_TOKEN=endpoint["token"])
                app.sees("? Merge it?")
                app.type("a")
                app.sees("AWAITING INPUT")
                app.enter("n")
                app.sees("? Which tag?")
            finally:
                serving.terminate()
    finally:
        call_runtime("cancel", run_id)


def test_a_first_start_leads_through_trust_and_login_and_a_signal_quits_runs(terminal, project, home):
    (folder := project / ".atomic/workflows").mkdir(parents=True)
    (folder / "gates.py").write_text(GATES)
    (app := terminal()).start()
    app.sees("Trust this project?")
    app.enter("y")
    app.sees("No model is set up yet")
    app.enter("a")
    app.sees("Paste your API key")
    app.paste("dummy-key")
    app.sees("•••••••••", without=["dummy-key"])
    app.press("Escape")
    app.sees("To chat, use /login")
    app.enter("/workflow gates")
    app.sees("“Colour?”")
    app.enter("/workflow quit")
    app.sees("1 quit")
    app.enter("/workflows")
    app.sees("Resume a run")
    app.press("C-d")
    app.sees("Delete run")
    app.enter("y")
    app.sees("No earlier run matches")
    app.press("Escape")
    app.sees(without=["Resume a run"])
    app.enter("/workflow status --all")  # Only the command line lists other projects.
    app.sees("No such option", "Usage: /workflow status")
    app.press("C-c")
    app.enter("/workflow gates")
    app.sees("“Colour?”")
    os.kill(app.pid, signal.SIGTERM)
    app.sees("Continue with", "restored")
    assert app("display", "-p", "#{alternate_on}#{mouse_any_flag}#{cursor_flag}").strip() == "001"
    assert [run["status"] for run in status()] == ["paused"]


def test_ctrl_c_in_a_foreground_run_leaves_no_live_line_on_the_terminal(terminal):
    source = """
        @workflow
        async def flow(ctx):
            await ctx.map(lambda name: ctx.tool(name, trio.sleep_forever), ["slow one", "slow two"])
    """
    screen = terminal()
    screen.start("run", write_workflow(source))
    screen.sees("slow one", "slow two")
    os.kill(screen.pid, signal.SIGINT)
    shown = screen.sees("exit 3")
    assert "(flow)\nStopping. Press Ctrl+C again to exit at once.\n" in shown
    assert "slow" not in shown
