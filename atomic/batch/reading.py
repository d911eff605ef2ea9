"""Reads the rows of a batch from JSON Lines, CSV or a program, one at a time."""

import csv
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TextIO, TypeAlias

from atomic.authoring.inputs import REQUIRED, Parameter
from atomic.batch.cells import Column
from atomic.values import limits
from atomic.values.errors import InvalidInput
from atomic.values.settings import json_mistake
from atomic.values.spelling import did_you_mean

Source: TypeAlias = Iterable[Mapping[str, object]] | str | os.PathLike[str]
"""Mappings of inputs, or a file. `-` is standard input."""
Row: TypeAlias = tuple[int | None, Any]
"""The line that it starts on, and its inputs, or the `InvalidInput` that says why they cannot be read."""

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
"""The number of lines among which a CSV file's header is looked for."""
_SAMPLE_ROWS = 1000
_SAMPLE_TEXT = 4 * 2**20
"""How much of a CSV file is read ahead, to see how its columns write dates and numbers."""
_IGNORE = "To leave out what is no input, pass --ignore-extra."


def read_rows(source: Source, inputs: Sequence[Parameter], ignore_extra: bool) -> Iterator[Row]:
    """Yield each row of a source. Raises `InvalidInput` if a file cannot be read, or is in no known format."""
    names = {each.name for each in inputs}
    rows: Iterable[Row]
    if isinstance(source, str | os.PathLike):
        rows = _file_rows(source, inputs, ignore_extra)
    else:
        rows = zip(itertools.repeat(None), source)
    for line, row in rows:
        if ignore_extra and isinstance(row, Mapping):
            yield line, {name: value for name, value in row.items() if name in names}
        else:
            yield line, row


def _file_rows(path: Any, inputs: Sequence[Parameter], ignore_extra: bool) -> Iterator[Row]:
    try:
        with open(0 if path == "-" else path, encoding="utf-8-sig", newline="", closefd=path != "-") as file:
            lines = _bounded(file)
            top = list(itertools.islice(lines, _HEADER_WITHIN))
            first = next((line.strip() for line in top if line.strip()), "")
            if re.match(r"\[\s*($|[{\]])", first):
                raise InvalidInput("The file is one JSON array. Write one object on each line, as `jq -c '.[]'` does.")
            if _is_json_lines(top):
                yield from _json_rows(itertools.chain(top, lines), inputs)
            else:
                csv.field_size_limit(limits.BATCH_CELL_BYTES)
                skipped, separator = _find_header(top, inputs)
                yield from _csv_rows(itertools.chain(top[skipped:], lines), skipped, separator, inputs, ignore_extra)
    except UnicodeDecodeError:
        raise InvalidInput("The file is not UTF-8 text. From a spreadsheet, save it as CSV UTF-8.") from None
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from None


def _is_json_lines(top: list[str]) -> bool:
    """Return whether the file is blank or begins with a brace. A comment or a fence above that is a mistake in it."""
    content = (line.strip() for line in top if line.strip() and not line.startswith(("//", "#", "```")))
    return not any(map(str.strip, top)) or next(content, "").startswith("{")


def _bounded(file: TextIO) -> Iterator[str]:
    while line := file.readline(limits.BATCH_CELL_BYTES + 1):
        if len(line) > limits.BATCH_CELL_BYTES:
            raise InvalidInput(f"A line of the file is longer than {limits.BATCH_CELL_BYTES >> 20} MiB.")
        yield line


def _json_rows(lines: Iterable[str], inputs: Sequence[Parameter]) -> Iterator[Row]:
    integers = [each.name for each in inputs if each.kind in (int, int | None)]
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield number, _with_integers(json.loads(line), integers)
        except (ValueError, RecursionError) as error:
            why = str(error)
            if isinstance(error, json.JSONDecodeError):
                why = f"{json_mistake(error)}, at character {error.pos + 1}"
            yield number, InvalidInput(f"It is not one whole JSON object: {why}.")


def _with_integers(row: Any, names: list[str]) -> Any:
    """Read `17.0` as 17, which is how pandas writes the integers of a column that has a gap."""
    if not isinstance(row, dict):
        return row
    for name in names:
        value = row.get(name)
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:  # A larger one has lost digits.
            row[name] = int(value)
    return row


def _folded(name: str) -> str:
    """Return a name in a form that is the same for `Ticket ID`, `ticket-id`, `ticketId` and `ticket_id`."""
    return re.sub(r"[\s_-]", "", name).casefold()


def _find_header(top: list[str], inputs: Sequence[Parameter]) -> tuple[int, str]:
    """Return the first line, and the separator, that name the most inputs. A title above it names fewer."""
    names = {_folded(each.name) for each in inputs}

    def fit(place: tuple[int, str]) -> tuple[int, int, int]:
        index, separator = place
        cells = next(csv.reader([top[index]], delimiter=separator, skipinitialspace=True), [])
        return len(names & set(map(_folded, cells))), -index, len(cells)

    best = max(itertools.product(range(len(top)), _SEPARATORS), key=fit)
    if not fit(best)[0]:
        listed = ", ".join(each.name for each in inputs) or "it has none"
        raise InvalidInput(f"The file is neither JSON Lines, nor CSV with a header that names an input ({listed}).")
    return best


def _columns(header: list[str], inputs: Sequence[Parameter], ignore_extra: bool) -> dict[int, Parameter]:
    """Return the input that each column gives, by the column's index.

    Another column is harmless once every input has its own. Until then it may be one of them, misnamed.
    """
    known = {_folded(each.name): each for each in inputs} | {each.name: each for each in inputs}
    columns: dict[int, Parameter] = {}
    for index, name in enumerate(header):
        if parameter := known.get(name) or known.get(_folded(name)):
            if parameter in columns.values():
                raise InvalidInput(f"The header has two columns for the input {parameter.name}.")
            columns[index] = parameter
    absent = [each.name for each in inputs if each not in columns.values()]
    for index, name in enumerate(header):
        if absent and name.strip() and index not in columns and not ignore_extra:
            hint = did_you_mean(name, absent)
            raise InvalidInput(f"Column {index + 1}, {name!r}, is no input of the workflow.{hint} {_IGNORE}")
    if missing := [each.name for each in inputs if each.required and each not in columns.values()]:
        raise InvalidInput(f"The header has no column for the required input {missing[0]}.")
    return columns


def _records(lines: Iterable[str], skipped: int, separator: str) -> Iterator[tuple[int, list[str] | InvalidInput]]:
    """Yield the cells of each record, with the line on which it starts. Broken quoting ends the file."""
    lines = iter(lines)
    first = next(lines)
    spaced = first.count(f"{separator} ") == first.rstrip(f"{separator}\r\n").count(separator) > 0
    reader = csv.reader(itertools.chain([first], lines), delimiter=separator, skipinitialspace=spaced, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        yield line, InvalidInput(f"It is not valid CSV: {error}. Look for a quote that is not closed, or not doubled.")


def _csv_rows(
    lines: Iterable[str], skipped: int, separator: str, inputs: Sequence[Parameter], ignore_extra: bool
) -> Iterator[Row]:
    records = _records(lines, skipped, separator)
    line, header = next(records)
    if isinstance(header, InvalidInput):
        yield line, header
        return
    parameters = _columns(header, inputs, ignore_extra)
    named = {index for index, name in enumerate(header) if name.strip()}

    sample = []
    sampled_text = 0
    for line, cells in records:
        sample.append((line, cells))
        if isinstance(cells, list):
            sampled_text += sum(map(len, cells))
        if len(sample) == _SAMPLE_ROWS or sampled_text > _SAMPLE_TEXT:
            break
    sampled = [cells for _, cells in sample if isinstance(cells, list)]
    columns = {
        index: Column(parameter, separator, [cells[index] for cells in sampled if index < len(cells)])
        for index, parameter in parameters.items()
    }

    for line, cells in itertools.chain(sample, records):
        if isinstance(cells, InvalidInput):
            yield line, cells
            continue
        filled = {index for index, cell in enumerate(cells) if cell.strip()}
        if stray := [index for index in filled - named if index >= len(header) or not ignore_extra]:
            why = f"Column {min(stray) + 1} has a value and no name. Put quotes around text that has {separator!r}."
            yield line, InvalidInput(why)
        elif filled and not (cells == header and len(named) > 1):  # Files that were joined repeat their header.
            cells += [""] * (len(header) - len(cells))
            values = {parameters[index].name: column.read(cells[index]) for index, column in columns.items()}
            if errors := [value for value in values.values() if isinstance(value, InvalidInput)]:
                yield line, errors[0]
            else:
                yield line, {name: value for name, value in values.items() if value is not REQUIRED}
