"""`atomic check`, and the question that `atomic resume` asks before it goes on with stored code."""

import sys

import click

from atomic.cli import output
from atomic.cli.derived import parameters_of, with_runtime
from atomic.control.table import OPERATIONS
from atomic.edits.interface import RunCheck
from atomic.values.plurals import counted
from atomic.values.records import to_json


@click.command(params=parameters_of(OPERATIONS["check"]))
def check(workflow: str | None) -> None:
    """Replay each unfinished run on today's code, and list those that would stay on old code. It changes nothing.

    WORKFLOW is a name, file.py, file.py:name or plan.toml. Exits with 1 if a run does not replay.
    """
    checks = with_runtime(lambda runtime: runtime.check(workflow))
    output.result(_report(checks), to_json(checks))
    sys.exit(0 if all(each.replays for each in checks) else 1)


def _report(checks: list[RunCheck]) -> str:
    """Return a line for each run that needs attention, and a count."""
    if not checks:
        return "No run is unfinished."
    lines = []
    for each in checks:
        if each.reason:
            verdict = "replays, but" if each.replays else "does not replay:"
            lines.append(f"Run {each.run_id[:8]} of {each.name} {verdict} {each.reason}.")
    replaying = sum(each.replays for each in checks)
    lines.append(f"Today's code replays {replaying:,} of {counted(len(checks), 'unfinished run')}.")
    return "\n".join(lines)


def agree_to_stored_code(run_id: str) -> bool:
    """If a resume would go on with stored code, show the difference and ask. Exits if the answer is no.

    Returns whether the person has agreed to run code that came from an import.
    """
    preview = with_runtime(lambda runtime: runtime.preview_resume(run_id))
    if preview is None:
        return False
    if preview.diff:
        output.tell(f"{preview.diff}\n")
    output.tell(f"The run cannot go on with today's code: {preview.reason}.\n{preview.advice}")
    code = "the imported code, which runs with your rights" if preview.is_imported else "the code that it last ran on"
    if not click.confirm(f"Go on with {code}?", default=False, err=True):
        output.tell("The run was left as it is.")
        sys.exit(3)
    return preview.is_imported
