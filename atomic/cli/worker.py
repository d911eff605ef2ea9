"""`atomic worker`: a process that does the project's queued work until it is told to stop."""

import contextlib
import os

import click
import trio

from atomic.cli import output
from atomic.cli.derived import parse_seconds, shared_options, with_runtime
from atomic.cli.signals import SHUTDOWN_SECONDS, cancel_forced_exit, force_exit_after, on_signals
from atomic.control.commits import Change
from atomic.control.lifecycle import LifecycleEvent
from atomic.control.runtime import Runtime


def _log_release(changes: list[Change]) -> None:
    """Print a line for a run that has left this process."""
    for change in changes:
        if isinstance(change, LifecycleEvent) and change.target == "release":
            status = "stopped" if change.action == "stop" else change.status
            ending = f": {change.message}" if change.message else "."
            output.tell(f"Run {change.run_id[:8]} ({change.name}) is {status}{ending}")


async def _wait_for_either(first: trio.Event, second: trio.Event) -> None:
    async def wait_for(event: trio.Event) -> None:
        await event.wait()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(wait_for, first)
        nursery.start_soon(wait_for, second)


def _announce(runtime: Runtime) -> None:
    output.tell(f"Worker {os.getpid()} takes the runs of {runtime.project} from {runtime.journal_location}")
    if output.wants_json():
        output.print_json({"pid": os.getpid(), "project": runtime.project, "journal": runtime.journal_location})


@click.command(params=shared_options())
@click.option("--concurrency", type=click.IntRange(1), help="How many runs may be at work at once. The default is 16.")
@click.option(
    "--drain",
    type=parse_seconds,
    default="20s",
    show_default=True,
    metavar="TIME",
    help="How long its runs may go on after SIGTERM, before it releases them to another worker.",
)
def worker(concurrency: int | None, drain: float) -> None:
    """Run this project's queued runs, adopt its crashed ones, wake those that wait, and fire its schedules."""

    async def main(runtime: Runtime) -> bool:
        logging.enter_context(runtime.on_commits(_log_release))
        told_to_stop = trio.Event()
        with on_signals(told_to_stop.set):
            async with runtime.working(concurrency) as this_worker:
                _announce(runtime)
                await _wait_for_either(told_to_stop, this_worker.gave_up)
                # A callback that ignores cancellation, or a journal that is away, must not keep the process.
                force_exit_after(drain + 2 * SHUTDOWN_SECONDS, 1)
            if this_worker.busy():
                output.tell(f"Draining for up to {drain:g} s. Ctrl+C exits at once.")
            with trio.move_on_after(drain):
                while this_worker.busy():
                    await trio.sleep(0.05)
        return this_worker.gave_up.is_set()

    with contextlib.ExitStack() as logging:  # It outlasts the runtime, which releases the last runs as it closes.
        gave_up = with_runtime(main)
    cancel_forced_exit()
    if gave_up:
        raise SystemExit(1)
