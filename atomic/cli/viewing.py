"""`atomic connect` and `atomic attach`, and the way into the terminal app."""

import os
from collections.abc import Sequence
from typing import Any

import click

from atomic.cli.derived import arguments_of, parameters_of, shared_options, users_runtime
from atomic.cli.text import render
from atomic.control.runtime import Runtime
from atomic.control.table import Operation
from atomic.values.errors import InvalidInput


def _parse(operation: Operation, words: Sequence[str]) -> dict[str, Any]:
    own = [parameter for parameter in parameters_of(operation) if parameter.expose_value]
    command = click.Command(operation.name, params=own, add_help_option=False)
    try:
        return arguments_of(command.make_context(operation.name, list(words)).params)
    except click.UsageError as error:
        usage = " ".join(command.collect_usage_pieces(click.Context(command)))
        raise InvalidInput(f"{error.format_message()}\nUsage: /workflow {operation.name} {usage}") from None


def open_app(url: str | None = None, **options: Any) -> None:
    """`options` are those of `atomic.ui.options.Options`."""
    from atomic.ui.app import main
    from atomic.ui.options import Options

    packages = click.get_current_context().meta.get("packages", ())

    async def detach(runtime: Runtime, run_id: str) -> None:
        from atomic.cli.detaching import detach

        await detach(runtime, run_id, {}, packages)

    def remote(**_local: Any) -> Any:
        from atomic.serve.client import connect

        if not (token := os.environ.get("ATOMIC_TOKEN")):
            raise InvalidInput("Set ATOMIC_TOKEN to the endpoint's token. `atomic serve --print-token full` prints it.")
        return connect(str(url), token)

    opener: Any = remote if url else users_runtime
    main(Options(open_runtime=opener, parse=_parse, render=render, detach=detach, **options))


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
