"""`atomic doctor`."""

import contextlib
import json
import sys

import click
import trio

from atomic.cli import output
from atomic.cli.checks import Finding, run_checks
from atomic.cli.derived import journal_option
from atomic.values.records import to_json
from atomic.values.terminal import printable

_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


@click.command(params=[journal_option()])
@click.option("--model", metavar="PROVIDER/ID[:EFFORT]", help="Check only this model, with a few small paid requests.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def doctor(model: str | None, as_json: bool) -> None:
    """Check settings, trust, the journal, models, agents, the sandbox, programs, workflows, MCP and notifiers.

    Only --model uses the network. The exit status is 1 if anything has an error.
    """
    findings: list[tuple[str, Finding]] = []
    stdout = sys.stdout

    def report(name: str, finding: Finding) -> None:
        findings.append((name, finding))
        if not (as_json or output.wants_json()):
            click.echo(_line(name, finding), file=stdout)

    with contextlib.redirect_stdout(sys.stderr):  # A workflow file may print when it is imported.
        if model is None:
            for name, finding in run_checks():
                report(name, finding)
        else:
            from atomic.cli.model_checks import check_model  # It loads the agent's loop, and an image library.

            trio.run(check_model, model, report)
    rows = [{"check": name, **to_json(finding)} for name, finding in findings]
    if output.wants_json():  # `--json` came before the command's name.
        output.print_json(rows)
    elif as_json:
        click.echo(json.dumps(rows))
    if any(finding.status == "error" for _, finding in findings):
        raise SystemExit(1)


def _line(name: str, finding: Finding) -> str:
    text = printable(f"{finding.message}\n{finding.fix or ''}".strip()).replace("\n", "\n" + " " * 19)
    return f"{click.style(finding.status.ljust(7), fg=_COLOURS[finding.status])}  {name:<10}{text}"
