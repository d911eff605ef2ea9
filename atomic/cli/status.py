"""`atomic status`, which alone of the interfaces can list other projects' runs. A model or a client never can."""

import textwrap
from typing import Any

import click

from atomic.cli import output
from atomic.cli.derived import arguments_of, parameters_of, reply, with_runtime
from atomic.cli.replies import render
from atomic.control.table import OPERATIONS
from atomic.control.views import RunView
from atomic.values.errors import InvalidInput
from atomic.values.records import to_json


@click.command(params=parameters_of(OPERATIONS["status"]), help=OPERATIONS["status"].doc)
@click.option("--all", "all_projects", is_flag=True, help="List the runs of every project in the journal.")
def status(all_projects: bool, **values: Any) -> None:
    arguments = arguments_of(values)
    if not all_projects:
        reply(with_runtime(lambda runtime: runtime.status(**arguments)))
        return
    if "run_id" in arguments:
        raise InvalidInput("Give either a run or --all.")
    limit = arguments.get("limit", 50)
    if limit < 1:
        raise InvalidInput("limit must be 1 or more.")
    wanted = arguments.get("status_filter", "all")
    runs = with_runtime(lambda runtime: runtime.list_runs(wanted, limit, all_projects=True))
    output.result(_by_project(runs), to_json(runs))


def _by_project(runs: list[RunView]) -> str:
    """Return a table of runs under each project's name. The project with the newest run comes first."""
    projects: dict[str, list[RunView]] = {}
    for run in runs:
        projects.setdefault(run.project, []).append(run)
    tables = [f"{project}\n{textwrap.indent(render(own), '  ')}" for project, own in projects.items()]
    return "\n\n".join(tables) or "None."
