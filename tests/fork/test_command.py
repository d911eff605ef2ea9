"""What `atomic fork` does when steps may be stale."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fork.support import make_repository
from tests.support import finish, write_workflow

FLOW = """
@workflow
async def flow(ctx):
    return (await ctx.shell("tests", "cat file")).stdout.strip()
"""


@pytest.fixture
async def broken(runtime):
    """Give the id of a run whose only step read a file that has changed since."""
    make_repository()
    run = await finish(runtime, write_workflow(FLOW))
    Path("file").write_text("broken\n")
    return run.run_id


async def test_without_a_terminal_it_names_the_steps_and_the_options(broken, cli, journal):
    told = cli("fork", broken, "--journal", str(journal), status=1).stderr
    assert all(words in told for words in ("tests: file changed", "--rerun", "--keep-files"))


@pytest.mark.parametrize(("answer", "result"), [("rerun", "broken\n"), ("keep", "0\n"), ("cancel", "")])
async def test_on_a_terminal_it_asks(broken, journal, answer, result):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    command = [sys.executable, "-m", "atomic", "fork", broken, "--journal", journal]
    done = subprocess.run(command, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE, text=True)
    shown = os.read(keyboard, 1 << 16).decode()
    os.close(keyboard)
    os.close(terminal)
    assert (done.stdout.lstrip(" "), "tests: file changed" in shown) == (result, True)
