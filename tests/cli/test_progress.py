import contextlib
import os
import pty
from pathlib import Path

import pytest

from atomic.cli.live import LiveLines
from atomic.cli.progress import RunProgress
from atomic.control.drawing import MARKS


@pytest.mark.parametrize(("setting", "still"), [("1", True), ("0", False), ("", False)])
def test_reduced_motion_is_read_as_the_app_reads_it(monkeypatch, setting, still):
    monkeypatch.setenv("ATOMIC_REDUCED_MOTION", setting)
    assert (RunProgress(LiveLines()).spinner() == MARKS["running"]) == still


NOISY = r"""
from atomic import workflow

@workflow
async def noisy(ctx) -> str:
    ctx.log("[red]log[/red] :smile: \x1b]52;c;x")
    await ctx.shell("[bold]slow[/bold] \x1b[2J", "until [ -e seen ]; do sleep 0.02; done")
    print("printed")
    return "done"
"""


def test_on_a_terminal_text_stays_text_and_what_a_workflow_prints_stays_on_standard_output(cli, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    Path("noisy.py").write_text(NOISY)
    screen, terminal = pty.openpty()
    process = cli.start("run", "noisy.py", stderr=terminal)
    os.close(terminal)
    shown = b""
    while b"slow" not in shown:  # Only a live line can name the step before it has finished.
        shown += os.read(screen, 4096)
    Path("seen").touch()
    with contextlib.suppress(OSError):  # This is how Linux says that the other side has closed.
        while piece := os.read(screen, 4096):
            shown += piece
    os.close(screen)

    assert process.communicate()[0] == "printed\ndone\n"
    assert "[red]log[/red] :smile: ␛]52;c;x" in shown.decode()
    assert shown.decode().count("[bold]slow[/bold] ␛[2J") >= 2
    assert b"\x1b[2J" not in shown


def test_without_a_terminal_rich_is_not_loaded(cli):
    Path("noisy.py").write_text(NOISY)
    Path("seen").touch()
    said = cli("run", "noisy.py", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "✓ [bold]slow" in said
    assert " atomic.cli.live\n" in said
    assert " rich" not in said
