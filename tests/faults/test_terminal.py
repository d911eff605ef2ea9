"""What a person sees, through the real command."""

import contextlib
import sqlite3
from pathlib import Path

from atomic.testing import call, serve_model
from tests.faults.support import in_process
from tests.support import file_effects, until, write_workflow
from tests.ui.conftest import model, terminal  # noqa: F401

HOSTILE = "\x1b]52;c;ZXZpbA==\x07 [bold]plain\x9b2J"


def test_escape_sequences_from_a_model_or_a_tool_are_text_in_every_command(cli):
    Path("page").write_text(HOSTILE)
    flow = write_workflow("""
        @workflow
        async def relay(ctx):
            text = (await ctx.task("read", "Read the page.")).text
            ctx.log(text)
            await ctx.tool(text, str, text)
            raise ValueError(text)
    """)
    with serve_model([call("read", path="page"), HOSTILE]) as server:
        server.write_models_json()
        shown = [cli("run", flow, "--key", "k", status=1)]
    shown += [in_process(*words.split()) for words in ("status k", "stage k read", "transcript k read", "graph k")]
    for done in shown:
        assert "[bold]plain" in done.stdout + done.stderr, done.args
        assert not {"\x1b", "\x07", "\x9b"} & set(done.stdout + done.stderr), done.args


def test_the_app_stays_live_while_its_run_waits_for_another_processs_lock(terminal, model, home):  # noqa: F811
    model([])
    write_workflow("""
        async def hold():
            effect("begun")
            while not Path("go").exists():
                await trio.sleep(0.01)
            effect("done")

        @workflow
        async def held(ctx):
            await ctx.tool("hold", hold)
            await ctx.tool("next", effect, "next")
    """)
    (app := terminal()).start()
    app.enter("/workflow flow.py --no-picker")
    until(file_effects)
    with contextlib.closing(sqlite3.connect(home / ".atomic/workflows/journal.sqlite", timeout=60)) as other:
        other.execute("begin immediate")
        Path("go").touch()
        until(lambda: "done" in file_effects())
        app.type("still typing")
        app.sees("still typing")
        assert "next" not in file_effects()
    until(lambda: "next" in file_effects())
