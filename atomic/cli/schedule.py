"""`atomic schedule`: add, list and remove."""

from typing import Any

import click

from atomic.authoring.inputs import read_inputs
from atomic.cli import output
from atomic.cli.derived import arguments_of, command_for, parameters_of, reply, shared_options, with_runtime
from atomic.cli.text import table
from atomic.control.runtime import Runtime
from atomic.control.table import OPERATIONS
from atomic.values.records import Json


@click.group(params=shared_options())
def schedule() -> None:
    """Add, list and remove the times at which this project's workers start a workflow."""


def _show(schedules: list[Json]) -> None:
    fields = ("name", "cron", "timezone", "nextAt", "workflow")
    rows = [[str(each[field] or "never") for field in fields] for each in schedules]
    output.show(table(rows) or "None.")


@schedule.command(
    params=[
        *parameters_of(OPERATIONS["schedule"], without=("inputs",)),
        click.Argument(["inputs"], nargs=-1, type=click.UNPROCESSED),
    ],
    context_settings={"ignore_unknown_options": True},
)
def add(workflow: str, inputs: tuple[str, ...], **values: Any) -> None:
    """Run a workflow at set times. INPUTS are as for `atomic run`."""

    async def work(runtime: Runtime) -> Json:
        found = runtime.find_workflow(workflow, values["agent"])
        added = await runtime.schedule(workflow, read_inputs(found.inputs, inputs), **arguments_of(values))
        if not await runtime.has_worker():
            output.tell("It fires only while this project has a worker. Start one with: atomic worker")
        return added

    added = with_runtime(work)
    if output.wants_json():
        reply(added)
    else:
        _show([added])


@schedule.command("list", params=shared_options())
def list_() -> None:
    """List this project's schedules, each with its next firing."""
    schedules = with_runtime(lambda runtime: runtime.schedules())
    if output.wants_json():
        reply(schedules)
    else:
        _show(schedules)


schedule.add_command(command_for(OPERATIONS["unschedule"]), "remove")
