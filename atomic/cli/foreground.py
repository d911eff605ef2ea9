"""Stays with a run until it stops, and reports how it stands."""

import contextlib
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from typing import NoReturn

import trio

from atomic.actors.core import unwrapped
from atomic.cli import output
from atomic.cli.derived import with_runtime
from atomic.cli.progress import Progress
from atomic.cli.signals import on_signals
from atomic.cli.text import ending, headline, value_text
from atomic.control.runtime import Runtime
from atomic.control.views import RunView
from atomic.values.records import to_json

EXIT_STATUS = {"completed": 0, "skipped": 0, "failed": 1, "cancelled": 1, "crashed": 1, "blocked": 4}
"""Any other run can go on, and exits with 3."""
SHUTDOWN_DEADLINE = 5.0

Launch = Callable[[Runtime], Awaitable[str]]


def report(run: RunView, status: int | None = None) -> int:
    """Prints how the run stands, and returns the exit status."""
    with contextlib.suppress(OSError):
        sys.stdout.flush()  # What the workflow printed comes before the last lines.
    output.tell("\n".join(filter(None, [headline(run), ending(run)])))
    if output.wants_json():
        output.print_json(to_json(run))
    elif run.result is not None:
        output.show(value_text(run.result))
    return EXIT_STATUS.get(run.status, 3) if status is None else status


async def _stay(runtime: Runtime, run_id: str, patient: bool) -> RunView:
    """Until the run ends, or needs something that this command does not wait for."""
    runs = runtime.host.runs
    while True:
        run = await runtime.wait(run_id)
        hosted = runs.value.get(run_id)
        if hosted is None and patient and run.status == "blocked" and run.until:
            output.tell(ending(run))
            async with runtime.observe(run_id) as frames:
                while (await frames.receive()).runs[0].status == "blocked":
                    pass
        elif hosted is None:
            return run
        elif patient or not await runtime.unload(run_id):
            await hosted.log.watched.until(lambda state: hosted.released or state.status != run.status)  # noqa: B023


def _in_foreground() -> bool:
    """The terminal stops a background job that reads from it."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # It is not the process's controlling terminal, so nothing stops it.
        return True


async def _follow(runtime: Runtime, launch: Launch, patient: bool) -> RunView:
    progress, host, interrupted = Progress(), runtime.host, trio.Event()
    if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() and _in_foreground():
        from atomic.cli.asking import TerminalQuestions

        runtime.bind_human_input(TerminalQuestions(progress))

    async def quit_when_asked() -> None:
        await interrupted.wait()
        if run_id in host.runs.value:
            await runtime.quit(run_id)
        nursery.cancel_scope.cancel()

    with contextlib.ExitStack() as stack:
        stack.enter_context(on_signals(interrupted.set))
        stack.enter_context(host.watching(progress.committed))
        run_id = await launch(runtime)
        with unwrapped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(quit_when_asked)
                if hosted := host.runs.value.get(run_id):
                    output.tell(f"Run {run_id} ({hosted.workflow.name})")
                if hosted and progress.animated:
                    stack.enter_context(progress.sharing_terminal())
                    nursery.start_soon(progress.animate, hosted)
                run = await _stay(runtime, run_id, patient)
                nursery.cancel_scope.cancel()
                return run
    return await runtime.get_run(run_id)


def foreground(launch: Launch, patient: bool, cwd: str | None = None) -> NoReturn:
    async def main(runtime: Runtime) -> int:
        status = report(await _follow(runtime, launch, patient))
        # The run is safe in the journal. A callback that ignores cancellation must not keep the process.
        signal.signal(signal.SIGALRM, lambda *_: os._exit(status))
        signal.setitimer(signal.ITIMER_REAL, SHUTDOWN_DEADLINE)
        return status

    status = with_runtime(main, cwd=cwd)
    signal.setitimer(signal.ITIMER_REAL, 0)
    sys.exit(status)
