"""`atomic doctor`."""

import contextlib
import json
import sys

import click

from atomic.cli import output
from atomic.values.records import to_json
from atomic.values.terminal import printable

_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def doctor(as_json: bool) -> None:
    """Check settings, trust, the journal, models, agents, the sandbox, programs, workflows and MCP servers.

    The exit status is 1 if anything has an error.
    """
    from atomic.cli.checks import run_checks  # `atomic --help` loads this module, and needs none of the checks.

    with contextlib.redirect_stdout(sys.stderr):  # A workflow file may print when it is imported.
        findings = list(run_checks())
    rows = [{"check": name, **to_json(finding)} for name, finding in findings]
    if output.wants_json():  # `--json` came before the command's name.
        output.print_json(rows)
    elif as_json:
        click.echo(json.dumps(rows))
    else:
        for name, finding in findings:
            text = printable(f"{finding.message}\n{finding.fix or ''}".strip()).replace("\n", "\n" + " " * 19)
            click.echo(f"{click.style(finding.status.ljust(7), fg=_COLOURS[finding.status])}  {name:<10}{text}")
    if any(finding.status == "error" for _, finding in findings):
        raise SystemExit(1)
