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

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")


@contextlib.contextmanager
def json_lines(out: TextIO) -> Iterator[Write]:
    yield lambda row, run: print(json.dumps({"row": row, **to_json(run)}), file=out, flush=True)


@contextlib.contextmanager
def json_array() -> Iterator[Write]:
    runs: list[Json] = []
    yield lambda row, run: runs.append({"row": row, **to_json(run)})
    output.print_json(runs)


def note(run: RunView) -> str | None:
    """Why it has no result."""
    return run.error.message if run.error else next((each.message for each in run.awaiting_input), run.reason)


def cell(value: Json) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    return f"'{value}" if _FORMULA.match(value) else value


def _spread(prefix: str, value: Json) -> dict[str, Json]:
    if isinstance(value, dict):
        return {f"{prefix}.{name}": item for name, item in value.items()}
    return {} if value is None else {prefix: value}


@contextlib.contextmanager
def csv_table(out: TextIO) -> Iterator[Write]:
    """Each field of the results is a column, so the header is known, and the table written, only at the end."""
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
        names, table = [*columns, "note", "cost", "runId"], csv.writer(out)
        table.writerow(map(show, names))
        table.writerows([show(cell(fields.get(name))) for name in names] for fields in map(json.loads, held))
