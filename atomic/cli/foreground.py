"""The commands that stay with a run: run, resume, answer --resume, and wait."""

import contextlib
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NoReturn

import click
import trio

from atomic.actors.core import lone
from atomic.authoring.definition import Workflow
from atomic.authoring.inputs import inputs_help, read_inputs
from atomic.cli import output
from atomic.cli.derived import arguments_of, parameters_of, reply, with_runtime
from atomic.cli.progress import Progress
from atomic.cli.text import ending, headline, render, value_text
from atomic.control.runtime import Runtime
from atomic.control.table import OPERATIONS
from atomic.control.views import RunView
from atomic.values.errors import WorkflowRunNotResumableError, WorkflowRunOwnershipError
from atomic.values.records import to_json

EXIT_STATUS = {"completed": 0, "skipped": 0, "failed": 1, "cancelled": 1, "crashed": 1, "blocked": 4}
"""Any other run can go on, and exits with 3."""
SHUTDOWN_DEADLINE = 5.0

Launch = Callable[[Runtime], Awaitable[str]]


def command(
    name: str, *more: click.Parameter, without: tuple[str, ...] = (), **settings: Any
) -> Callable[[Callable[..., None]], click.Command]:
    operation = OPERATIONS[name]
    params = [*parameters_of(operation, without=without), *more]
    return lambda callback: click.Command(name, settings, callback, params, help=callback.__doc__ or operation.doc)


def staying() -> list[click.Parameter]:
    return [
        click.Option(
            ["--detach"], is_flag=True, help="Return at once, and go on in a process that outlives the terminal."
        ),
        click.Option(
            ["--wait-for-input"], is_flag=True, help="Stay for answers, and through a block that clears by itself."
        ),
    ]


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


@contextlib.contextmanager
def on_signals(first: Callable[[], None]) -> Iterator[None]:
    """Ctrl+C, SIGTERM and SIGHUP call `first`. A later Ctrl+C exits at once, which is as safe as any crash."""
    token = trio.lowlevel.current_trio_token()
    seen: list[int] = []

    def handle(number: int, _frame: object) -> None:
        if number == signal.SIGINT and seen:
            os._exit(3)
        if number == signal.SIGINT:
            with contextlib.suppress(OSError):
                os.write(2, b"\nStopping. Press Ctrl+C again to exit at once.\n")
        seen.append(number)
        token.run_sync_soon(first)

    numbers = [
        each for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) != signal.SIG_IGN
    ]
    before = [signal.signal(number, handle) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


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
        try:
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
        except BaseExceptionGroup as group:
            raise lone(group) from None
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


@command(
    "run",
    click.Argument(["workflow"], default="", metavar="WORKFLOW"),
    click.Argument(["inputs"], nargs=-1, type=click.UNPROCESSED),
    *staying(),
    click.Option(["-h", "--help", "helping"], is_flag=True, help="Show this message, and the inputs of WORKFLOW."),
    without=("workflow", "inputs"),
    ignore_unknown_options=True,
    help_option_names=[],
)
def run(
    workflow: str,
    helping: bool,
    inputs: tuple[str, ...],
    detach: bool,
    wait_for_input: bool,
    queue: bool,
    dry_run: bool,
    **values: Any,
) -> None:
    """Run a workflow: a name, file.py, file.py:name or plan.toml.

    INPUTS are name=value words, --name=value options, or one JSON object.
    """

    def find(runtime: Runtime) -> Workflow[Any]:
        return runtime.host.registry().find(workflow, runtime.host.cwd, values["agent"])

    def read(runtime: Runtime) -> tuple[Workflow[Any], dict[str, object]]:
        return (found := find(runtime)), read_inputs(found.inputs, inputs)

    async def describe(runtime: Runtime) -> str:
        return "\n" + inputs_help((found := find(runtime)).name, found.description, found.inputs)

    async def launch(runtime: Runtime) -> str:
        return await runtime.start(*read(runtime), queue=queue or detach, **arguments_of(values))

    async def rehearse(runtime: Runtime) -> RunView:
        return await runtime.rehearse(*read(runtime), model=values["model"], agent=values["agent"])

    if helping:
        output.show(click.get_current_context().get_help())
        output.show(with_runtime(describe, journal=":memory:") if workflow else "")
        sys.exit(0)
    if not workflow:
        raise click.UsageError("Name the workflow to run. `atomic list` shows them.")
    if dry_run:
        reply(rehearsal := with_runtime(rehearse, journal=":memory:"))
        sys.exit(EXIT_STATUS.get(rehearsal.status, 1))
    see_off(launch, detach, queue, wait_for_input)


def see_off(launch: Launch, detach: bool, queue: bool, patient: bool) -> NoReturn:
    """Launches a new run, and stays with it unless it is detached or queued."""

    async def accept(runtime: Runtime) -> int:
        accepted = await runtime.get_run(await launch(runtime))
        if detach and not (queue or accepted.owner_pid) and accepted.status in ("pending", "crashed", "waiting"):
            return await _detach(runtime, accepted.run_id, {})
        return _accepted(accepted)

    if detach or queue:
        sys.exit(with_runtime(accept))
    foreground(launch, patient)


def _accepted(run: RunView) -> int:
    output.tell(f"Follow it with: atomic wait {run.run_id[:8]}")
    output.result(run.run_id, to_json(run))
    return 0


async def _detach(runtime: Runtime, run_id: str, values: dict[str, Any]) -> int:
    from atomic.cli.detaching import detach

    await detach(runtime, run_id, values, click.get_current_context().meta.get("packages", ()))
    return _accepted(await runtime.get_run(run_id))


@command("resume", *staying())
def resume(run_id: str, detach: bool, wait_for_input: bool, **values: Any) -> None:
    if values["cwd"]:
        values["cwd"] = os.path.abspath(values["cwd"])

    async def launch(runtime: Runtime) -> str:
        return (await runtime.resume(run_id, **arguments_of(values))).run_id

    async def accept(runtime: Runtime) -> int:
        return await _detach(runtime, await runtime.host.resolve(run_id), arguments_of(values))

    if detach:
        sys.exit(with_runtime(accept, cwd=values["cwd"]))
    foreground(launch, wait_for_input, values["cwd"])


@command("answer", click.Option(["--resume", "go_on"], is_flag=True, help="Then continue the run, and stay with it."))
def answer(go_on: bool, **values: Any) -> None:
    async def launch(runtime: Runtime) -> str:
        outcome = await runtime.answer(**arguments_of(values))
        output.tell(render(outcome).partition(" Continue with")[0])
        if (await runtime.get_run(outcome.run_id)).resumable:
            try:
                await runtime.resume(outcome.run_id)
            except WorkflowRunOwnershipError:
                pass
            except WorkflowRunNotResumableError:
                if (await runtime.get_run(outcome.run_id)).resumable:  # Or else its own process has just ended it.
                    raise
        return outcome.run_id

    if go_on:
        foreground(launch, False)
    reply(with_runtime(lambda runtime: runtime.answer(**arguments_of(values))))


@command("wait")
def wait(**values: Any) -> None:
    sys.exit(report(with_runtime(lambda runtime: runtime.wait(**arguments_of(values)))))
