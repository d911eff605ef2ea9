"""The commands that measure stored runs: usage, compare and record."""

import datetime
import json
import textwrap
import time
from collections.abc import Sequence
from typing import Any

import click

from atomic.cli import output
from atomic.cli.derived import arguments_of, parameters_of, parse_seconds, with_runtime
from atomic.cli.text import join_present, table
from atomic.control.table import OPERATIONS
from atomic.measuring.views import ComparedStep, Comparison, Difference, Side, UsageRow
from atomic.values.records import to_json
from atomic.values.terminal import dollars, duration, one_line
from atomic.values.usage import NO_USAGE, Usage

_MOST_DIFF_LINES = 30
_MOST_ALIKE_STEPS = 40
"""With more steps than this, `compare` lists only those that differ."""


def _seconds_since(text: str) -> float:
    """Return the seconds that a length of time has, or that have passed since a date began in UTC."""
    try:
        if text.strip()[-1:].isalpha():
            return parse_seconds(text)
        began = datetime.datetime.strptime(text.strip(), "%Y-%m-%d").replace(tzinfo=datetime.UTC)
    except ValueError:
        raise ValueError(f"{text!r} is no time. Write 30d, 12h, or a date such as 2026-03-01.") from None
    if began.timestamp() > time.time():
        raise ValueError(f"{text} has not begun yet.")
    return time.time() - began.timestamp()


def _usage_cells(usage: Usage) -> list[str]:
    sent = usage.input + usage.cache_read + usage.cache_write
    return [f"{sent:,}", f"{usage.cached_share:.0%}", f"{usage.output:,}", dollars(usage.cost)]


def _usage_text(rows: Sequence[UsageRow], by: str) -> str:
    if not rows:
        return "Nothing was spent."
    cells = [[by.capitalize(), "Runs", "Input", "Cached", "Output", "Cost"]]
    cells += [[one_line(row.name, 60), f"{row.runs:,}", *_usage_cells(row.usage)] for row in rows]
    if len(rows) > 1:
        cells.append(["Total", "", *_usage_cells(sum((row.usage for row in rows), NO_USAGE))])
    first_width, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join("  ".join([name.ljust(first_width), *map(str.rjust, rest, widths)]) for name, *rest in cells)


@click.command(params=parameters_of(OPERATIONS["usage"], without=("since",)), help=OPERATIONS["usage"].doc)
@click.option("--since", type=_seconds_since, metavar="TIME", help="Only the last 30d or 12h, or from a date on.")
def usage(**values: Any) -> None:
    rows = with_runtime(lambda runtime: runtime.usage(**arguments_of(values)))
    output.result(_usage_text(rows, values["by"] or "workflow"), to_json(rows))


def _side_cell(side: Side | None) -> str:
    if side is None:
        return "-"
    if side.reused:
        return "reused"
    status = "" if side.status == "completed" else side.status
    return join_present(", ", status, duration(side.elapsed), dollars(side.usage.cost) if side.usage.tokens else "")


def _step_row(step: ComparedStep) -> list[str]:
    if step.first and step.second:
        differs_in = ", ".join(dict.fromkeys(difference.what for difference in step.differences))
    else:
        differs_in = f"only in the {'first' if step.first else 'second'}"
    return [step.name, _side_cell(step.first), _side_cell(step.second), differs_in]


def _difference_text(subject: str, difference: Difference) -> str:
    lines = [line if len(line) <= 400 else f"{line[:400]}…" for line in difference.diff.split("\n")]
    if len(lines) > _MOST_DIFF_LINES:
        lines[_MOST_DIFF_LINES:] = [f"… {len(lines) - _MOST_DIFF_LINES:,} more lines, which --json has"]
    return f"{one_line(subject)}: {difference.what}\n" + textwrap.indent("\n".join(lines), "  ")


def _comparison_text(comparison: Comparison) -> str:
    first, second = comparison.first, comparison.second
    steps = comparison.steps
    if len(steps) > _MOST_ALIKE_STEPS:
        steps = tuple(step for step in steps if step.differs)
    rows = [["Step", f"- {first.id[:8]}", f"+ {second.id[:8]}", "Differs in"], *map(_step_row, steps)]
    if alike := len(comparison.steps) - len(steps):
        rows.append([f"{alike:,} that are alike", "", "", ""])
    rows.append(["The run", _side_cell(first), _side_cell(second), ""])
    details = [_difference_text(step.name, each) for step in steps for each in step.differences]
    details += [_difference_text("The run", each) for each in comparison.differences]
    verdict = "No step differs." if comparison.parted_at is None else f"The runs part at {comparison.parted_at!r}."
    return "\n\n".join([verdict, table(rows), *details])


@click.command(params=parameters_of(OPERATIONS["compare"]), help=OPERATIONS["compare"].doc)
def compare(**values: Any) -> None:
    comparison = with_runtime(lambda runtime: runtime.compare(**arguments_of(values)))
    output.result(_comparison_text(comparison), to_json(comparison))


@click.command(params=parameters_of(OPERATIONS["record"]), help=OPERATIONS["record"].doc)
def record(**values: Any) -> None:
    recorded = with_runtime(lambda runtime: runtime.record(**arguments_of(values)))
    data = to_json(recorded, compact=True)
    output.result(json.dumps(data, indent=2), data)  # As ASCII, it is the same in a file and on a terminal.
    for note in recorded.notes:
        output.tell(note)
