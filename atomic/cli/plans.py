"""The commands of TOML plans. In a stage's shell they speak to that stage."""

from collections.abc import Callable

import click

from atomic.authoring.plans import text
from atomic.cli import output
from atomic.cli.derived import reply, shared_options, with_runtime
from atomic.cli.stage_socket import call_stage, in_stage
from atomic.control.table import OPERATIONS
from atomic.values.errors import InvalidInput
from atomic.values.records import Json, load


def _report(name: str, as_text: Callable[[Json], str], run: str | None, **arguments: Json) -> None:
    """Print the reply of the operation `name`, which in a stage's shell comes from that stage."""
    if in_stage():
        report = load(call_stage(name, run=run, **arguments).encode())
    elif run:
        report = with_runtime(lambda runtime: OPERATIONS[name](runtime, run_id=run, **arguments))
    else:
        raise InvalidInput(f"Name the run: atomic {name} RUN. Only a plan's own agents can leave it out.")
    reply(report if output.wants_json() else as_text(report))


@click.command(params=shared_options())
@click.argument("run", required=False)
def show(run: str | None) -> None:
    """Show a plan's phases and nodes, and how far each has come."""
    _report("show", text.standing, run)


@click.command(params=shared_options())
@click.argument("run", required=False)
@click.argument("before", type=int, required=False)
@click.argument("after", type=int, required=False)
def revisions(run: str | None, before: int | None, after: int | None) -> None:
    """List a plan's revisions with their requests and decisions, or compare BEFORE with AFTER or the latest."""
    _report("revisions", text.history, run, before=before, after=after)


@click.command(params=shared_options())
def submit() -> None:
    """For a plan's agent: hand in your output file."""
    reply(call_stage("submit"))


@click.group()
def patch() -> None:
    """For a plan's agents: ask for a new revision, or decide on one."""


@patch.command(params=shared_options())
def request() -> None:
    """Ask for the plan to be revised, once you have written the problem report."""
    reply(call_stage("patch_request"))


@patch.command(params=shared_options())
def apply() -> None:
    """For the replanner: make the candidate the next revision."""
    reply(call_stage("patch_apply"))


@patch.command(params=shared_options())
def block() -> None:
    """For the replanner: end the run as blocked."""
    reply(call_stage("patch_block"))
