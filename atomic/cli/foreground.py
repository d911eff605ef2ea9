"""Stays with a run until it stops, and reports how it stands."""

import contextlib
import os
import sys
from collections.abc import Awaitable, Callable
from typing import NoReturn

import trio

from atomic.actors.core import unwrapped
from atomic.cli import output
from atomic.cli.asking import TerminalQuestions
from atomic.cli.derived import with_runtime
from atomic.cli.file_text import closing_lines
from atomic.cli.live import LiveLines
from atomic.cli.progress import RunProgress
from atomic.cli.signals import SHUTDOWN_SECONDS, cancel_forced_exit, force_exit_after, on_signals
from atomic.cli.text import ending, headline, join_present, value_text
from atomic.control.blocks import is_in_outage, wait_while_blocked
from atomic.control.commits import Change
from atomic.control.lifecycle import LifecycleEvent
from atomic.control.runtime import Runtime
from atomic.control.views import RunView
from atomic.values.errors import AtomicError
from atomic.values.records import to_json

EXIT_STATUS = {"completed": 0, "skipped": 0, "failed": 1, "cancelled": 1, "crashed": 1, "blocked": 4}
"""The command's exit status for each status of a run. Any other run can go on, and exits with 3."""

Launch = Callable[[Runtime], Awaitable[str]]
"""Starts or resumes a run, and returns its whole id."""


async def report(runtime: Runtime, run: RunView) -> int:
    """Print how the run stands and what it changed, and return the exit status."""
    changes = await _changes(runtime, run)
    with contextlib.suppress(OSError):
        sys.stdout.flush()  # What the workflow printed comes before the last lines.
    output.tell(join_present("\n", headline(run), changes, ending(run)))
    if output.wants_json():
        output.print_json(to_json(run))
    elif run.result is not None:
        output.show(value_text(run.result))
    return EXIT_STATUS.get(run.status, 3)


async def _changes(runtime: Runtime, run: RunView) -> str:
    if not run.has_changes:
        return ""
    try:
        return closing_lines(await runtime.diff(run.run_id, stat=True))
    except AtomicError as error:  # The run's own status and result must still be given.
        return f"Its changes to files cannot be shown: {error}"


def foreground(launch: Launch, *, wait_for_input: bool, cwd: str | None = None) -> NoReturn:
    """Launch a run in this process, show its progress until it stops, and exit with its status.

    With `wait_for_input`, stay while the run waits for an answer, and through a block that clears by itself.
    """

    async def main(runtime: Runtime) -> int:
        status = await report(runtime, await _Foreground(runtime, wait_for_input).follow(launch))
        # The run is safe in the journal. A callback that ignores cancellation must not keep the process.
        force_exit_after(SHUTDOWN_SECONDS, status)
        return status

    status = with_runtime(main, cwd=cwd)
    cancel_forced_exit()
    sys.exit(status)


class _Foreground:
    """Follows the run of one command."""

    def __init__(self, runtime: Runtime, wait_for_input: bool) -> None:
        self._runtime = runtime
        self._wait_for_input = wait_for_input
        self._live = LiveLines()
        self._progress = RunProgress(self._live)
        self._workflow_name = ""
        self._status_changed = trio.Event()
        self._interrupted = trio.Event()

    async def follow(self, launch: Launch) -> RunView:
        """Launch the run, and return it when it has stopped. A signal makes it quit."""
        runtime = self._runtime
        if can_ask_on_terminal():
            runtime.bind_human_input(TerminalQuestions(self._live))
        with contextlib.ExitStack() as stack:
            stack.enter_context(on_signals(self._interrupted.set))
            stack.enter_context(runtime.on_commits(self._committed))
            run_id = await launch(runtime)
            with unwrapped():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._quit_when_interrupted, run_id, nursery.cancel_scope)
                    if run_id in runtime.hosted_runs():
                        output.tell(f"Run {run_id} ({self._workflow_name})")
                        if self._live.is_terminal:
                            stack.enter_context(self._live.sharing_terminal())
                            nursery.start_soon(self._progress.animate, runtime, run_id)
                    run = await self._wait_until_stopped(run_id)
                    nursery.cancel_scope.cancel()
                    return run
        return await runtime.get_run(run_id)

    def _committed(self, changes: list[Change]) -> None:
        self._progress.committed(changes)
        for change in changes:
            if isinstance(change, LifecycleEvent) and change.target in ("run", "release"):
                self._workflow_name = change.name
                self._status_changed.set()

    async def _quit_when_interrupted(self, run_id: str, following: trio.CancelScope) -> None:
        await self._interrupted.wait()
        if run_id in self._runtime.hosted_runs():
            await self._runtime.quit(run_id)
        following.cancel()

    async def _wait_until_stopped(self, run_id: str) -> RunView:
        """Return the run when it has ended, or needs something that this command does not wait for."""
        runtime = self._runtime
        while True:
            self._status_changed = trio.Event()
            run = await runtime.wait(run_id)
            if run_id in runtime.hosted_runs():
                if self._wait_for_input or not await runtime.unload(run_id):
                    await self._status_changed.wait()
            elif run.status == "blocked" and run.until and (self._wait_for_input or is_in_outage(run)):
                output.tell(ending(run))
                output.tell("This command waits for that, and then goes on by itself.")
                await wait_while_blocked(runtime, run_id)
            else:
                return run


def can_ask_on_terminal() -> bool:
    """Return whether a person is there to answer a question on standard input."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    try:
        return os.tcgetpgrp(0) == os.getpgrp()  # The terminal stops a background job that reads from it.
    except OSError:  # It is not the process's controlling terminal, so nothing stops it.
        return True
