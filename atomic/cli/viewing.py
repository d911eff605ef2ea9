"""`atomic connect` and `atomic attach`, and the way into the terminal app."""

import gc
import os
from collections.abc import Sequence
from typing import Any

import click

from atomic.authoring.definition import Workflow
from atomic.authoring.inputs import read_inputs
from atomic.cli.derived import arguments_of, extra_packages, parameters_of, shared_options, users_runtime
from atomic.cli.text import render
from atomic.control.runtime import Runtime
from atomic.control.table import OPERATIONS, Operation
from atomic.values.errors import InvalidInput


def parse_operation(operation: Operation, words: Sequence[str]) -> dict[str, Any]:
    """Return an operation's arguments, from words as its command takes them. Raises `InvalidInput` with the usage."""
    return _parse(operation.name, _own_parameters(operation), words)


def parse_run(workflow: Workflow[Any], words: Sequence[str]) -> tuple[dict[str, Any], dict[str, object]]:
    """Read the words after `run`, which begin with the name by which `workflow` was found.

    Return the other arguments of `Runtime.run`, and the inputs. An option that has the name of one of the workflow's
    inputs is that input. Raises `InvalidInput`.
    """
    input_names = {each.name for each in workflow.inputs}
    parameters = [
        parameter
        for parameter in _own_parameters(OPERATIONS["run"], without=("inputs",))
        if isinstance(parameter, click.Argument) or parameter.name not in input_names
    ]
    parameters.append(click.Argument(["inputs"], nargs=-1, type=click.UNPROCESSED))
    arguments = _parse("run", parameters, words, ignore_unknown_options=True)
    inputs = read_inputs(workflow.inputs, arguments.pop("inputs"))
    return arguments, inputs


def _own_parameters(operation: Operation, without: tuple[str, ...] = ()) -> list[click.Parameter]:
    """Return a command's parameters without the shared options, which choose the journal and the output's form."""
    return [parameter for parameter in parameters_of(operation, without=without) if parameter.expose_value]


def _parse(name: str, parameters: list[click.Parameter], words: Sequence[str], **settings: Any) -> dict[str, Any]:
    command = click.Command(name, context_settings=settings, params=parameters, add_help_option=False)
    try:
        return arguments_of(command.make_context(name, list(words)).params)
    except click.UsageError as error:
        usage = " ".join(command.collect_usage_pieces(click.Context(command)))
        raise InvalidInput(f"{error.format_message()}\nUsage: /workflow {name} {usage}") from None


def open_app(url: str | None = None, **options: Any) -> None:
    """Run the app, on the runtime at `url` or else on one of its own. `options` are those of the app's `Options`."""
    gc.disable()  # Importing makes many objects and no garbage.
    from atomic.ui.app import main
    from atomic.ui.options import Options

    gc.freeze()
    gc.enable()
    packages = extra_packages()

    async def detach(runtime: Runtime, run_id: str) -> None:
        from atomic.cli import detaching

        await detaching.detach(runtime, run_id, {}, packages)

    def open_remote_runtime(**_local_options: Any) -> Any:
        from atomic.serve.client import connect

        token = os.environ.get("ATOMIC_TOKEN")
        if not token:
            raise InvalidInput("Set ATOMIC_TOKEN to the endpoint's token. `atomic serve --print-token full` prints it.")
        return connect(str(url), token)

    opener: Any = open_remote_runtime if url else users_runtime
    main(
        Options(
            open_runtime=opener, parse=parse_operation, parse_run=parse_run, render=render, detach=detach, **options
        )
    )


_url = click.option("--url", metavar="URL", help="The endpoint of an `atomic serve`. Its token is ATOMIC_TOKEN.")


@click.command(params=shared_options())
@click.argument("run")
@_url
def connect(run: str, url: str | None) -> None:
    """Open a run's graph, whichever process has it."""
    open_app(url, run_id=run)


@click.command(params=shared_options())
@click.argument("run")
@click.argument("stage")
@_url
def attach(run: str, stage: str, url: str | None) -> None:
    """Open a stage's chat: steer it while it is live, or ask about its work afterwards."""
    open_app(url, run_id=run, stage_id=stage)
