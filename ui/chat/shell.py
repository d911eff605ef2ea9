"""`!COMMAND` in a chat: the user's own command, which runs outside the sandbox as it would in their shell."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import trio

from atomic.agent.tools.command_output import CommandOutput
from atomic.system.groups import read_until
from atomic.system.processes import Processes
from atomic.ui.chat.transcript import TranscriptPane
from atomic.values.command_text import without_colours
from atomic.values.secrets import hide_keys

_CHARACTERS_WHILE_RUNNING = 2000
_NO_TERMINAL = {"PAGER": "cat", "GIT_PAGER": "cat", "GIT_TERMINAL_PROMPT": "0", "TERM": "dumb"}


async def run_for_user(
    command: str,
    cwd: Path,
    *,
    log_folder: Path,
    transcript: TranscriptPane,
    refresh: Callable[[], None],
    scope: trio.CancelScope,
) -> str:
    """Run a command and show its output as it comes. Return an account for the agent, with known secrets masked.

    Cancelling `scope` stops it. What it leaves in the background is stopped when it ends.
    """
    block = transcript.add("output", "")

    latest = ""

    def show(piece: str) -> None:
        nonlocal latest
        latest = (latest + piece)[-_CHARACTERS_WHILE_RUNNING:]
        block.text = without_colours(latest)
        refresh()

    output = CommandOutput(log_folder, show, ())
    processes = Processes()
    outcome = "It was stopped."
    try:
        with scope:
            async with processes.open(
                command, cwd=cwd, env=os.environ | _NO_TERMINAL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            ) as process:
                status = await read_until(process.wait, {process.stdout: output.add})
                outcome = f"It exited with status {status}." if status else ""
    except OSError as error:
        outcome = f"It could not run: {error}"
    finally:
        await processes.aclose()
        await output.flush()
    printed = without_colours(output.text()).rstrip("\n")
    block.text = "\n".join(filter(None, (printed, outcome))) or "No output."
    return f"The user ran this command, and needs no reply to it:\n$ {hide_keys(command)}\n{block.text}"
