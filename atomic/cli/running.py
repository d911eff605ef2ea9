"""The commands that set a run going, or wait for it: run, resume, answer and wait."""

import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import click

from atomic.authoring.definition import Workflow
from atomic.authoring.inputs import inputs_help, read_inputs
from atomic.cli import output
from atomic.cli.derived import arguments_of, parameters_of, reply, with_runtime
from atomic.cli.foreground import EXIT_STATUS, Launch, foreground, report
from atomic.control.runtime import Runtime
from atomic.control.table import OPERATIONS
from atomic.control.views import RunView
from atomic.values.errors import WorkflowRunNotResumableError, WorkflowRunOwnershipError
from atomic.values.records import to_json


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
        report_rehearsal(with_runtime(rehearse, journal=":memory:"))
    see_off(launch, detach, queue, wait_for_input)


def report_rehearsal(rehearsal: RunView) -> NoReturn:
    reply(rehearsal)
    sys.exit(EXIT_STATUS.get(rehearsal.status, 1))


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
        output.tell(outcome.message)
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
