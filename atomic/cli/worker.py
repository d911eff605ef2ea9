"""`atomic worker`: a process that does the project's queued work until it is told to stop."""

import os
import signal

import click
import trio

from atomic.cli import output
from atomic.cli.derived import parse_seconds, shared_options, with_runtime
from atomic.cli.foreground import SHUTDOWN_DEADLINE
from atomic.cli.signals import on_signals
from atomic.control.host import Hosted
from atomic.control.runtime import Runtime
from atomic.control.worker import working


def _log(hosted: Hosted) -> None:
    state = hosted.log.state
    problem = hosted.log.failure or (state.last.error and state.last.error.message)
    status = "stopped" if hosted.log.failure else state.status
    output.tell(f"Run {state.run_id[:8]} ({state.created.name}) is {status}{f': {problem}' if problem else '.'}")


async def _first_of(*events: trio.Event) -> None:
    async def wait_for(event: trio.Event) -> None:
        await event.wait()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for event in events:
            nursery.start_soon(wait_for, event)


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
        host = runtime.host
        told_to_stop = trio.Event()
        host.on_released.append(_log)
        with on_signals(told_to_stop.set):
            async with working(host, concurrency) as working_one:
                facts = {"pid": os.getpid(), "project": host.project, "journal": host.store.location}
                output.tell("Worker {pid} takes the runs of {project} from {journal}".format_map(facts))
                if output.wants_json():
                    output.print_json(facts)
                await _first_of(told_to_stop, working_one.gave_up)
                # A callback that ignores cancellation, or a journal that is away, must not keep the process.
                signal.signal(signal.SIGALRM, lambda *_: os._exit(1))
                signal.setitimer(signal.ITIMER_REAL, drain + 2 * SHUTDOWN_DEADLINE)
            if working_one.busy():
                output.tell(f"Draining for up to {drain:g} s. Ctrl+C exits at once.")
            with trio.move_on_after(drain):
                while working_one.busy():
                    await trio.sleep(0.05)
        return working_one.gave_up.is_set()

    gave_up = with_runtime(main)
    signal.setitimer(signal.ITIMER_REAL, 0)
    if gave_up:
        raise SystemExit(1)
