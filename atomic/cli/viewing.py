"""`atomic connect` and `atomic attach`, and the way into the terminal app."""

import gc
import os
from typing import Any

import click

from atomic.cli.derived import extra_packages, shared_options, users_runtime
from atomic.cli.replies import render
from atomic.control.runtime import Runtime
from atomic.values.errors import InvalidInput


def open_app(url: str | None = None, **options: Any) -> None:
    """Run the app, on the runtime at `url` or else on one of its own. `options` are those of the app's `Options`."""
    gc.disable()  # Importing makes many objects and no garbage.
    from atomic.ui.app import main
    from atomic.ui.options import Options

    gc.freeze()
    gc.set_threshold(10_000)  # The runtime would collect less often, in pauses long enough to hold up a key.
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
    main(Options(open_runtime=opener, render=render, detach=detach, **options))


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
