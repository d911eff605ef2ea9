"""A batch's runs, written as JSON Lines, one JSON array, or CSV."""

import contextlib
import csv
import json
import re
import tempfile
from collections.abc import Callable, Iterator
from typing import TextIO, TypeAlias

from atomic.cli import output
from atomic.control.views import RunView
from atomic.journal.codec import as_json
from atomic.values.records import Json, to_json
from atomic.values.terminal import printable

Write: TypeAlias = Callable[[int, RunView], None]
"""Writes one row's run, and is given the row's number."""

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")


@contextlib.contextmanager
def json_lines(out: TextIO) -> Iterator[Write]:
    """Write each run at once, on a line of its own."""
    yield lambda row, run: print(json.dumps({"row": row, **to_json(run)}), file=out, flush=True)


@contextlib.contextmanager
def json_array() -> Iterator[Write]:
    """Gather the runs, and print them as one value when the block ends."""
    runs: list[Json] = []
    yield lambda row, run: runs.append({"row": row, **to_json(run)})
    output.print_json(runs)


def note(run: RunView) -> str | None:
    """Return why a run has no result: its error, its open question, or the reason that it gave."""
    if run.error:
        return run.error.message
    if run.awaiting_input:
        return run.awaiting_input[0].message
    return run.reason


def cell(value: Json) -> str:
    """Return a value as a cell of a table. An apostrophe keeps a spreadsheet from running text as a formula."""
    if value is None:
        return ""
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if _FORMULA.match(value) else value


def _spread(prefix: str, value: Json) -> dict[str, Json]:
    """Return a value's columns: one for each field of an object, or else one for the whole."""
    if isinstance(value, dict):
        return {f"{prefix}.{name}": item for name, item in value.items()}
    return {} if value is None else {prefix: value}


@contextlib.contextmanager
def csv_table(out: TextIO) -> Iterator[Write]:
    """Write the runs as CSV when the block ends. Each field of a result is a column, so the header is known last."""
    columns = dict.fromkeys(["row", "status"])
    show = printable if out.isatty() else str
    with tempfile.TemporaryFile("w+") as held:

        def write(row: int, run: RunView) -> None:
            fields = _spread("input", run.inputs) | _spread("result", as_json(run.result))
            columns.update(dict.fromkeys(fields))
            fields |= {"row": row, "status": run.status, "note": note(run), "cost": round(run.usage.cost, 6)}
            print(json.dumps(fields | {"runId": run.run_id}), file=held)

        yield write
        held.seek(0)
        names = [*columns, "note", "cost", "runId"]
        table = csv.writer(out)
        table.writerow(map(show, names))
        for fields in map(json.loads, held):
            table.writerow([show(cell(fields.get(name))) for name in names])
