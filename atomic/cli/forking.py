"""`atomic fork`."""

from typing import Any

import click

from atomic.authoring.inputs import read_inputs
from atomic.cli.derived import arguments_of, with_runtime
from atomic.cli.running import command, report_rehearsal, see_off, staying
from atomic.control.runtime import Runtime
from atomic.control.views import RunView


@command(
    "fork",
    click.Argument(["inputs"], nargs=-1, type=click.UNPROCESSED),
    click.Option(["--from", "from_step"], metavar="STEP", help="Run this step and those after it, even if unchanged."),
    *staying(),
    without=("inputs", "from_step", "replies"),
    ignore_unknown_options=True,
)
def fork(
    run_id: str, inputs: tuple[str, ...], workflow: str | None, detach: bool, wait_for_input: bool, **values: Any
) -> None:
    """Start a new run from an old one, reusing the steps that are unchanged.

    INPUTS are written as for `atomic run`. Those that are left out stay as they were.
    """
    queue, dry_run = values.pop("queue"), values["dry_run"]

    async def start(runtime: Runtime) -> RunView:
        found = await runtime.definition_for_fork(run_id, workflow, values["agent"])
        given, options = read_inputs(found.inputs, inputs), arguments_of(values)
        return await runtime.start_fork(run_id, given, workflow=found, queue=queue or detach, **options)

    async def launch(runtime: Runtime) -> str:
        return (await start(runtime)).run_id

    if dry_run:
        report_rehearsal(with_runtime(start))
    see_off(launch, detach, queue, wait_for_input)
