"""The commands that set a run going, or wait for it: run, fork, resume, answer and wait."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import click

from atomic.actors.requests import RequestOutcome
from atomic.authoring.definition import Workflow
from atomic.authoring.inputs import inputs_help, read_inputs
from atomic.cli import output
from atomic.cli.derived import arguments_of, extra_packages, parameters_of, reply, with_runtime
from atomic.cli.detaching import detach
from atomic.cli.foreground import EXIT_STATUS, Launch, can_ask_on_terminal, foreground, report
from atomic.control.command_words import from_file_option, read_input_files
from atomic.control.runtime import Runtime
from atomic.control.table import OPERATIONS
from atomic.control.views import RunView
from atomic.values.errors import StaleSteps, WorkflowRunNotResumableError, WorkflowRunOwnershipError
from atomic.values.questions import typed_reply
from atomic.values.records import to_json


def _command(
    name: str, *more: click.Parameter, without: tuple[str, ...] = (), **settings: Any
) -> Callable[[Callable[..., None]], click.Command]:
    """Return a decorator that makes a command with the parameters of the operation `name`, and `more`."""
    operation = OPERATIONS[name]
    params = [*parameters_of(operation, without=without), *more]

    def decorate(callback: Callable[..., None]) -> click.Command:
        text = callback.__doc__ or operation.doc
        return click.Command(name, context_settings=settings, callback=callback, params=params, help=text)

    return decorate


def _following_options() -> list[click.Parameter]:
    """Return the options that say how long a command stays with its run."""
    return [
        click.Option(
            ["--detach"], is_flag=True, help="Return at once, and go on in a process that outlives the terminal."
        ),
        click.Option(
            ["--wait-for-input"], is_flag=True, help="Stay for answers, and through a block that clears by itself."
        ),
    ]


@_command(
    "run",
    click.Argument(["workflow"], default="", metavar="WORKFLOW"),
    click.Argument(["inputs"], nargs=-1, type=click.UNPROCESSED),
    from_file_option(),
    *_following_options(),
    click.Option(["-h", "--help", "wants_help"], is_flag=True, help="Show this message, and the inputs of WORKFLOW."),
    without=("workflow", "inputs"),
    ignore_unknown_options=True,
    help_option_names=[],
)
def run(
    workflow: str,
    wants_help: bool,
    inputs: tuple[str, ...],
    from_file: tuple[str, ...],
    detach: bool,
    wait_for_input: bool,
    queue: bool,
    dry_run: bool,
    **values: Any,
) -> None:
    """Run a workflow: a name, file.py, file.py:name or plan.toml.

    INPUTS are name=value words, --name=value options, or one JSON object.
    """
    inputs += tuple(read_input_files(from_file, Path.cwd()))

    def find(runtime: Runtime) -> Workflow[Any]:
        return runtime.find_workflow(workflow, values["agent"])

    async def describe(runtime: Runtime) -> str:
        found = find(runtime)
        return "\n" + inputs_help(found.name, found.description, found.inputs)

    async def launch(runtime: Runtime) -> str:
        found = find(runtime)
        given = read_inputs(found.inputs, inputs)
        return await runtime.start(found, given, queue=queue or detach, **arguments_of(values))

    async def rehearse(runtime: Runtime) -> RunView:
        found = find(runtime)
        given = read_inputs(found.inputs, inputs)
        return await runtime.rehearse(found, given, model=values["model"], agent=values["agent"])

    if wants_help:
        output.show(click.get_current_context().get_help())
        if workflow:
            output.show(with_runtime(describe, journal=":memory:"))
        sys.exit(0)
    if not workflow:
        raise click.UsageError("Name the workflow to run. `atomic list` shows them.")
    if dry_run:
        _report_dry_run(with_runtime(rehearse, journal=":memory:"))
    _launch_new_run(launch, detach=detach, queue=queue, wait_for_input=wait_for_input)


def _read_stage_models(_ctx: click.Context, _option: click.Parameter, words: tuple[str, ...]) -> dict[str, str]:
    """Return the models that `--stage-model` gives, by stage."""
    models = {}
    for word in words:
        stage, _, model = word.rpartition("=")
        if not (stage and model):
            raise click.BadParameter(f"{word!r} is not STAGE=MODEL, as in review=openai/gpt-5-mini.")
        if stage in models:
            raise click.BadParameter(f"Stage {stage!r} is given twice.")
        models[stage] = model
    return models


@_command(
    "fork",
    click.Argument(["inputs"], nargs=-1, type=click.UNPROCESSED),
    from_file_option(),
    click.Option(
        ["--stage-model", "stage_models"],
        multiple=True,
        metavar="STAGE=MODEL",
        callback=_read_stage_models,
        help="Give a stage another model. STAGE may be a glob. It may be repeated.",
    ),
    *_following_options(),
    without=("inputs", "replies", "stage_models"),
    ignore_unknown_options=True,
)
def fork(
    run_id: str,
    inputs: tuple[str, ...],
    from_file: tuple[str, ...],
    workflow: str | None,
    detach: bool,
    wait_for_input: bool,
    queue: bool,
    **values: Any,
) -> None:
    """Start a new run from an old one, reusing the steps that are unchanged.

    INPUTS are written as for `atomic run`. Those that are left out stay as they were.
    """
    inputs += tuple(read_input_files(from_file, Path.cwd()))

    async def start(runtime: Runtime) -> RunView:
        found = await runtime.definition_for_fork(run_id, workflow, values["agent"])
        given = read_inputs(found.inputs, inputs)
        return await runtime.start_fork(run_id, given, workflow=found, queue=queue or detach, **arguments_of(values))

    async def launch(runtime: Runtime) -> str:
        return (await start(runtime)).run_id

    if values["dry_run"]:
        _report_dry_run(with_runtime(start))
    try:
        _launch_new_run(launch, detach=detach, queue=queue, wait_for_input=wait_for_input)
    except StaleSteps as stale:
        if not can_ask_on_terminal():
            raise
        values[_ask_about(stale)] = True
    _launch_new_run(launch, detach=detach, queue=queue, wait_for_input=wait_for_input)


def _ask_about(stale: StaleSteps) -> str:
    """Ask what a fork is to do with the steps that may be stale, and return the name of the option that does it."""
    output.tell(stale.listing)
    choices = click.Choice(["rerun", "keep", "cancel"], case_sensitive=False)
    answer = click.prompt("Run them again, or keep their results?", type=choices, err=True)
    if answer == "cancel":
        raise click.Abort
    return "rerun" if answer == "rerun" else "keep_files"


def _report_dry_run(dry_run: RunView) -> NoReturn:
    reply(dry_run)
    sys.exit(EXIT_STATUS.get(dry_run.status, 1))


def _launch_new_run(launch: Launch, *, detach: bool, queue: bool, wait_for_input: bool) -> NoReturn:
    """Launch a run, and stay with it unless it is detached or queued."""
    if not (detach or queue):
        foreground(launch, wait_for_input=wait_for_input)

    async def launch_and_leave(runtime: Runtime) -> RunView:
        launched = await runtime.get_run(await launch(runtime))
        needs_process = not launched.owner_pid and launched.status in ("pending", "crashed", "waiting")
        if needs_process and not queue:
            return await _detach(runtime, launched.run_id, {})
        return launched

    _report_launched(with_runtime(launch_and_leave))


def _report_launched(launched: RunView) -> NoReturn:
    output.tell(f"Follow it with: atomic wait {launched.run_id[:8]}")
    output.result(launched.run_id, to_json(launched))
    sys.exit(0)


async def _detach(runtime: Runtime, run_id: str, options: dict[str, Any]) -> RunView:
    await detach(runtime, run_id, options, extra_packages())
    return await runtime.get_run(run_id)


@_command(
    "resume",
    click.Option(
        ["--accept"],
        multiple=True,
        metavar="STEP",
        help="Use today's code, and keep this step's result though it differs.",
    ),
    *_following_options(),
    without=("accept",),
)
def resume(run_id: str, detach: bool, wait_for_input: bool, **values: Any) -> None:
    values["accept"] = list(values["accept"]) or None
    if not (values["latest"] or values["accept"] or values["stored"] or values["cwd"]) and can_ask_on_terminal():
        from atomic.cli.edits import agree_to_stored_code

        values["stored"] = agree_to_stored_code(run_id)
    if values["cwd"]:
        values["cwd"] = os.path.abspath(values["cwd"])

    async def launch(runtime: Runtime) -> str:
        outcome = await runtime.resume(run_id, **arguments_of(values))
        return outcome.run_id

    async def resume_and_leave(runtime: Runtime) -> RunView:
        standing = await runtime.get_standing(run_id)
        return await _detach(runtime, standing.run_id, arguments_of(values))

    if detach:
        _report_launched(with_runtime(resume_and_leave, cwd=values["cwd"]))
    foreground(launch, wait_for_input=wait_for_input, cwd=values["cwd"])


@_command("answer", click.Option(["--resume", "go_on"], is_flag=True, help="Then continue the run, and stay with it."))
def answer(go_on: bool, **values: Any) -> None:
    async def launch(runtime: Runtime) -> str:
        outcome = await _give_typed_answer(runtime, **arguments_of(values))
        output.tell(outcome.message)
        await _resume_unless_owned(runtime, outcome.run_id)
        return outcome.run_id

    if go_on:
        foreground(launch, wait_for_input=False)
    reply(with_runtime(lambda runtime: _give_typed_answer(runtime, **arguments_of(values))))


async def _give_typed_answer(
    runtime: Runtime, run_id: str, response: str, prompt_id: str | None = None
) -> RequestOutcome:
    question = await runtime.find_question(run_id, prompt_id)
    return await runtime.answer(run_id, typed_reply(question.kind, response), prompt_id=question.prompt_id)


async def _resume_unless_owned(runtime: Runtime, run_id: str) -> None:
    if not (await runtime.get_run(run_id)).resumable:
        return
    try:
        await runtime.resume(run_id)
    except WorkflowRunOwnershipError:
        return
    except WorkflowRunNotResumableError:
        if (await runtime.get_run(run_id)).resumable:  # Or else its own process has just ended it.
            raise


@_command("wait")
def wait(**values: Any) -> None:
    async def wait_and_report(runtime: Runtime) -> int:
        return await report(runtime, await runtime.wait(**arguments_of(values)))

    sys.exit(with_runtime(wait_and_report))
