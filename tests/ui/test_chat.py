"""The main chat in the real app."""

import re
import threading

from wcwidth import wcswidth

from atomic.testing import Reply, call, serve_model
from tests.ui.tmux import configure, feed_and_cancel_the_task


def echo(request):
    return f"Echo {request.messages[-1].text}"


def test_the_agent_is_watched_steered_and_stopped(terminal, model, project):
    (project / "a.py").write_text("x = 1\n")
    tools = [call("edit", path="a.py", oldText="1", newText="2"), call("bash", command="seq 101 120")]
    release = threading.Event()
    server = model(
        [
            Reply(tools, thinking="First idea\nSecond idea"),
            Reply("**Half**", hang=release),
            "A",
            "B",
            Reply("Endless", hang=True),
        ]
    )
    (app := terminal(80, 60)).start()
    app.type("change a.\t")
    app.sees("change a.py")
    app.press("Enter")
    app.sees("-x = 1", "+x = 2", "120", "● Half", "Second idea", without=["First idea", " 102"])
    app.press("C-o", "C-t")
    app.sees("First idea", " 102")
    app.type("later\x06now\r")
    app.sees("Steering: now", "Follow-up: later")
    release.set()
    app.sees("● B")
    assert [request.messages[-1].text for request in server.requests[2:]] == ["now", "later"]

    app.enter("go on")
    app.sees("Endless")
    app.enter("taken back")
    app.sees("Steering: taken back")
    app.press("M-Up")
    app.sees("❯ taken back", without=["Steering"])
    app.press("Escape")
    app.sees("Interrupted.", "❯ taken back", "% context", "$0.00", without=["to stop"])


def test_sessions_are_forked_resumed_and_walked_back(terminal, model):
    server = model(echo)
    configure("skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies up\n---\nSweep.")
    configure(
        "extensions/line.py",
        'def setup(api):\n    api.on("agent_start")(lambda _, ctx: ctx.status("a", "3 lamps lit"))\n',
    )
    (app := terminal()).start(EDITOR="sed -i s/one/two/")
    app.enter("one")
    app.sees("Echo one", "3 lamps lit", without=["to stop"])
    app.press("Up", "C-g")
    app.sees("❯ two")
    app.press("Enter")
    app.sees("Echo two", without=["to stop"])
    app.enter("/fork")
    app.sees("Fork from")
    app.press("Enter")
    app.sees("Echo one", "❯ two", without=["Echo two", "Fork from"])
    app.press("C-c")
    app.enter("/new")
    app.sees(without=["Echo one"])
    app.enter("/resume")
    app.sees("Sessions", "1/2")
    app.press("Down", "Enter")
    app.sees("Echo two")
    app.enter("/tree")
    app.sees("Go on from")
    app.enter("Echo one")
    app.sees("Echo one", without=["Echo two", "Go on from"])
    app.enter("/tid")
    app.sees("❯ /skill:tidy", "Echo", without=["to stop"])
    server.wait_for_requests(3)
    assert len(server.requests[-1].messages) == 3
    assert "Sweep." in server.requests[-1].messages[-1].text
    for command, shown in [("/tasks", "Nothing runs"), ("/model", "200,000 tokens")]:
        app.enter(command)
        app.sees(shown)
        app.press("Escape")
        app.sees(without=[shown])
    for command, shown in [
        ("/reload", "Reloaded."),
        ("/compact", "ompact"),
        ("/help", "Go up a level"),
        ("/nwe", "no command /nwe"),
    ]:
        app.enter(command)
        app.sees(shown, without=["bug"])


def test_a_background_command_is_fed_and_cancelled(terminal, model):
    model([call("bash", command="sed -u s/^/got-/", background=True), "Started it"])
    (app := terminal()).start()
    app.enter("go")
    app.sees("Started it")
    feed_and_cancel_the_task(app)
    app.sees("was cancelled")


def test_outside_text_stays_text_and_wide_characters_keep_borders_straight(terminal, model):
    hostile = "\x1b]52;c;ZXZpbA==\x07 [bold]plain\x1b[2J"
    wide = "中文字符和表情🎉" * 9
    question = call("ask_user_question", questions=[{"question": wide, "options": [{"label": f"a{wide}"}]}])
    model([[hostile, call("bash", command=r"printf '\033]52;c;ZXZpbA==\a tool'")], question])
    (app := terminal(40, 44)).start()
    app.enter("go")
    app.sees("␛]52;c;ZXZpbA==␇ [bold]plain␛[2J", "╰  tool", "AWAITING INPUT")
    assert app("list-buffers") == ""

    for width in (40, 57, 41):
        app.resize(20, 5)
        app.resize(width, 44)

        def lined_up(screen, width=width):
            rows = [row for row in screen.split("\n") if row[:1] in ("╭", "│", "╰")]
            return len(rows) > 6 and all(wcswidth(row) == width and row[-1] in "╮│╯" for row in rows)

        app.until(lined_up)


def test_a_long_paste_is_one_draft_and_a_selection_is_copied(terminal, model):
    server = model(["Received it"])
    configure("keybindings.json", '\ufeff{"tui.input.submit": "Ctrl+S"}')
    (app := terminal()).start(NO_COLOR="1")
    app.sees("scripted/model")
    app.paste(text := "\n".join(f"/quit\tline {number}" for number in range(2000)).removeprefix("/"))
    app.sees("[Paste #1: 2,000 lines]")
    assert not server.requests
    app.press("C-s")
    app.sees("Received it")
    assert server.requests[0].messages[0].text == text
    assert not re.search(r"\x1b\[([\d;]*;)?(3[0-8]|4[0-8]|9\d)[;m]", app.screen(colours=True))

    app.sees(without=["to stop"])
    x, y = app.place("Received it")
    app.type(f"\x1b[<0;{x};{y}M\x1b[<32;{x + 7};{y}M\x1b[<0;{x + 7};{y}m")
    app.sees("Copied 8 characters")
    assert app("show-buffer") == "Received"


def test_a_picked_session_scrolls_by_the_wheel_in_a_packages_theme(terminal, model, home):
    model(["\n\n".join(f"line {number}." for number in range(40))])
    (home / "kit/themes").mkdir(parents=True)
    (home / "kit/themes/mint.json").write_text('{"colors": {"accent": "#5fd7af"}}')
    (app := terminal()).start("-e", str(home / "kit"))
    app.enter("count")
    app.sees("line 39.", without=["to stop"])
    app.enter("/theme mint")
    app.until(lambda _: "38;5;79m" in app.screen(colours=True))
    app.press("C-d")
    app.sees("exit 0")

    configure("keybindings.json", '{"app.exit": "f4"}')
    app.start("--resume")
    app.sees("Sessions", "count", "no theme 'mint'")
    app.press("Enter")
    app.sees("line 39.")
    app.type("\x1b[<64;5;5M" * 30)
    app.sees("line 0.", "for later lines")
    app.press("F4")
    app.sees("exit 0")


def test_login_keeps_the_key_and_gives_the_chat_a_model(terminal, home):
    with serve_model([]) as server:  # So that the key can reach no hosted service.
        (app := terminal()).start(ANTHROPIC_BASE_URL=server.url)
        app.sees("No model is set up yet")
        app.enter("a")
        app.sees("Paste your API key")
        app.enter("dummy-key")
        app.sees("Saved the key", "anthropic/", without=["dummy-key"])
    assert '"dummy-key"' in (home / ".atomic/agent/auth.json").read_text()
