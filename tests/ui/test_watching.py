"""Watching a run and deciding in the real app: the preview, gates, reviews, and being called back."""

import os
import subprocess
import threading

from atomic.testing import Reply, call
from tests.support import until, write_workflow
from tests.ui.tmux import configure

BUILD = r"""
from atomic import workflow

@workflow
async def build(ctx):
    ctx.log("Two to check")
    await ctx.map(lambda name: ctx.shell("check", f"test {name} = cart", check=False), ["cart", "tax"], key=str)
    await ctx.shell("compile", ["sh", "compile.sh"])
    await ctx.task("explain", "Explain it.")
    return {"built": [{"name": "cart", "size": 3}, {"name": "tax", "size": 14}]}
"""
COMPILE = r"printf '10%%\r\033[32m55%% done\033[0m\033]2;stolen\007\033[K'; cat gate"
DECIDE = r"""
from atomic import workflow

@workflow
async def decide(ctx):
    plan = "# The plan\n\n" + "".join(f"- **Part {number}**\n" for number in range(40))
    await ctx.ui.confirm("Follow the plan?", details=plan)
    await ctx.shell("edit", "echo 'rate = 2' > a.py; echo second > b.py")
    return [(await ctx.ui.review("Ship it?")).feedback, (await ctx.ui.review("The unit is named.\nAnd now?")).approved]
"""
ASK = """
from atomic import workflow

@workflow
async def {}(ctx):
    await ctx.ui.confirm("Go on?")
"""


def title(app):
    return app("display", "-p", "#{pane_title}").strip()


def test_the_preview_follows_a_command_and_an_agent_and_the_keys_quit_and_fork(terminal, model, project):
    release = threading.Event()
    model(lambda request: Reply("It compiles **two** modules", hang=release))
    configure("workflows/build.py", BUILD)
    (project / "compile.sh").write_text(COMPILE)
    os.mkfifo(project / "gate")
    (app := terminal(120, 30)).start()
    app.type("/workflow build\r\x1bOQ")
    app.sees("│ 55% done", "│ Two to check", "check [cart]", "check [tax]", "✗ exit 1", without=["10%", "␛", "stolen"])
    assert "\x1b[32m55% done" in app.screen(colours=True)
    assert title(app) == "build running · Atomic"
    app.resize(80, 24)
    app.sees("Log: Two to check", without=["55% done"])
    app.press("Enter")
    app.sees("│ 55% done", "Elapsed")
    app.press("C-x")
    app.resize(120, 30)

    app.type("q")
    app.sees("Quit this run?")
    app.enter("y")
    app.sees("build  paused", "r resume")
    app.type("r")
    app.sees("[Attempt 2]")
    (project / "gate").write_text("linked\n")
    app.sees("linked", "Exit status 0")
    app.sees("explain")
    app.press("End")
    app.sees("│ ● It compiles two modules")
    release.set()
    app.sees("build  completed", "The run's result", "tax  │ 14")
    app.type("o")
    app.sees("✓ build completed", "cart │ 3", "Two to check")
    app.type("\x18?")
    app.sees("The graph's keys")
    app.type("\x18f")
    app.sees("runs explain and the steps after it again")
    first_id = next(word for word in app.screen().split() if word.count("-") == 4)
    app.enter("y")
    app.sees("build  completed", without=[first_id])


def test_a_gate_keeps_its_question_and_a_review_shows_files_and_takes_feedback(terminal, model):
    model(lambda request: "Noted.")
    configure("workflows/decide.py", DECIDE)
    subprocess.run(
        "git init -q && git -c user.name=a -c user.email=a@b commit -qm a --allow-empty", shell=True, check=True
    )
    (app := terminal(80, 24)).start()
    app.type("/workflow decide\r\x1bOQ")
    app.sees("? Follow the plan?")
    app.type("a")
    app.sees("• Part 0", without=["**", "# The plan"])
    app.press("NPage", "NPage", "NPage", "NPage")
    app.sees("│ Follow the plan?", "• Part 39")
    app.press("C-o")
    app.sees("- **Part 39**")
    app.enter("y")

    app.sees("? Ship it?")
    app.type("a")
    app.sees("│ Ship it?", "2 files +2 -0", "❯ A a.py", "1 +rate = 2")
    app.press("Enter", "Tab")  # The Enter approves nothing.
    app.sees("❯ A b.py", "○ Approve", without=["rate = 2"])
    app.enter("Name the unit")
    app.sees("? The unit is named. And now?")
    app.type("a")
    app.sees("│ And now?", "│ The unit is named.", "○ Approve")
    app.press("Left", "Enter")
    app.sees("decide  completed")
    app.type("d")
    app.sees("What decide changed", "1 +second")
    app.press("C-x", "C-x")
    app.sees("▎ • Name the unit", "▎ • true")


def test_a_question_and_an_ending_call_the_user_back_and_f2_opens_the_new_run(terminal, model, tmp_path):
    model(lambda request: call("workflow", action="status") if request.messages[-1].text == "How?" else "Noted.")
    for name in ("older", "newer"):
        configure(f"workflows/{name}.py", ASK.format(name))
    (app := terminal()).start()
    written = tmp_path / "written"
    app("pipe-pane", f"cat > {written}")
    app.enter("/workflow older")
    until(lambda: title(app) == "? older needs an answer · Atomic")
    until(lambda: b"Atomic: older needs an answer;Go on?" in written.read_bytes())
    assert app("display", "-p", "#{window_bell_flag}").strip() == "1"

    app.type("/workflow newer\r\x1bOQ\x1bOQ")  # The second F2 opens no second graph.
    app.sees("newer  waiting", "enter answer")
    app.type("a")
    app.sees("AWAITING INPUT")
    app.enter("y")
    until(lambda: b"Atomic: newer completed" in written.read_bytes())
    app.sees(
        "newer  completed", "o result", without=["AWAITING INPUT"]
    )  # Until then, the key would close the question.
    app.press("C-x")
    app.sees("Noted.")
    app.enter("How?")
    app.sees("✓ newer · completed", "? older · waiting", without=["runId"])
    assert written.read_bytes().count(b"Atomic: newer completed") == 1  # Two views followed it.


def test_a_foreground_run_shows_a_commands_last_line_and_logs_follows_it_in_colour(terminal, project):
    source = """
        @workflow
        async def flow(ctx):
            await ctx.shell("compile", ["sh", "compile.sh"])
    """
    (project / "compile.sh").write_text(COMPILE)
    os.mkfifo(project / "gate")
    running, following = terminal(), terminal()
    running.start("run", write_workflow(source), "--key", "k")
    running.sees("55% done", without=["10%", "␛"])
    following.start("logs", "k", "compile", "--follow")
    following.sees("55% done", without=["10%", "␛"])
    assert "\x1b[32m55% done" in following.screen(colours=True)
    assert title(following) != "stolen"
    (project / "gate").write_text("\r100%\n")
    following.sees("100%", "exit 0", without=["done"])


def test_an_agents_command_shows_its_colours_and_the_last_state_of_a_line(terminal, model, project):
    (project / "compile.sh").write_text(COMPILE.removesuffix("; cat gate"))
    model([call("bash", command="sh compile.sh"), "Compiled."])
    (app := terminal()).start()
    app.enter("Compile it.")
    app.sees("╰ 55% done", "Compiled.", without=["10%", "␛", "␍"])
    assert "\x1b[32m55% done" in app.screen(colours=True)


def test_dragging_over_code_copies_the_code(terminal, model):
    source = f"def first():\n\treturn '{'long ' * 30}'\n\nlast = 1"
    model([f"```python\n{source}\n```"])
    (app := terminal()).start()
    app.enter("Show it.")
    _, bottom = app.place("last = 1")
    _, top = app.place("def first")
    app.type(f"\x1b[<0;1;{top}M\x1b[<32;70;{bottom}M\x1b[<0;70;{bottom}m")
    app.sees("Copied")
    assert app("show-buffer") == source
