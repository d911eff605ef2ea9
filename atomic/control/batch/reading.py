"""Reads the rows of a batch from JSON Lines, CSV or a program, one at a time."""

import csv
import enum
import functools
import itertools
import json
import os
import re
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TextIO, TypeAlias

from atomic.authoring.inputs import REQUIRED, Parameter
from atomic.values.checking import check, is_union
from atomic.values.errors import InvalidInput
from atomic.values.spelling import did_you_mean

Source: TypeAlias = Iterable[Mapping[str, object]] | str | os.PathLike[str]
"""Mappings of inputs, or a file. `-` is standard input."""
Row: TypeAlias = tuple[int | None, Any]
"""The line that it starts on, and its inputs, or the `InvalidInput` that says why they cannot be read."""

LARGEST_CELL = 64 * 1024 * 1024
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_IGNORE = "To leave out what is no input, pass --ignore-extra."


def read_rows(source: Source, inputs: Sequence[Parameter], ignore_extra: bool) -> Iterator[Row]:
    names = {each.name for each in inputs}
    rows: Iterable[Row]
    if isinstance(source, str | os.PathLike):
        rows = _file_rows(source, inputs, ignore_extra)
    else:
        rows = zip(itertools.repeat(None), source)
    for line, row in rows:
        trim = ignore_extra and isinstance(row, Mapping)
        yield line, {name: value for name, value in row.items() if name in names} if trim else row


def _file_rows(path: Any, inputs: Sequence[Parameter], ignore_extra: bool) -> Iterator[Row]:
    """A file whose first line begins with a brace is JSON Lines."""
    try:
        with open(0 if path == "-" else path, encoding="utf-8-sig", newline="", closefd=path != "-") as file:
            lines = _bounded(file)
            top = list(itertools.islice(lines, _HEADER_WITHIN))
            first = next((line.strip() for line in top if line.strip()), "")
            if re.match(r"\[\s*($|[{\]])", first):
                raise InvalidInput("The file is one JSON array. Write one object on each line, as `jq -c '.[]'` does.")
            if first[:1] in ("{", ""):
                yield from _json_rows(itertools.chain(top, lines))
            else:
                csv.field_size_limit(LARGEST_CELL)
                skipped, separator = _find_header(top, inputs)
                yield from _csv_rows(itertools.chain(top[skipped:], lines), skipped, separator, inputs, ignore_extra)
    except UnicodeDecodeError:
        raise InvalidInput("The file is not UTF-8 text. From a spreadsheet, save it as CSV UTF-8.") from None
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from None


def _bounded(file: TextIO) -> Iterator[str]:
    while line := file.readline(LARGEST_CELL + 1):
        if len(line) > LARGEST_CELL:
            raise InvalidInput(f"A line of the file is longer than {LARGEST_CELL >> 20} MiB.")
        yield line


def _json_rows(lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield number, json.loads(line)
        except (ValueError, RecursionError) as error:
            why = f"{error.msg}, at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
            yield number, InvalidInput(f"It is not one whole JSON object: {why}.")


def _folded(name: str) -> str:
    """`Ticket ID`, `ticket-id` and `ticketId` all name the input `ticket_id`."""
    return re.sub(r"[\s_-]", "", name).casefold()


def _find_header(top: list[str], inputs: Sequence[Parameter]) -> tuple[int, str]:
    """The first line, and the separator, that name the most inputs. A title above it names fewer."""
    names = {_folded(each.name) for each in inputs}

    def fit(place: tuple[int, str]) -> tuple[int, int, int]:
        cells = next(csv.reader([top[place[0]]], delimiter=place[1], skipinitialspace=True), [])
        return len(names & {*map(_folded, cells)}), -place[0], len(cells)

    best = max(itertools.product(range(len(top)), _SEPARATORS), key=fit)
    if not fit(best)[0]:
        listed = ", ".join(each.name for each in inputs) or "it has none"
        raise InvalidInput(f"The file is neither JSON Lines, nor CSV with a header that names an input ({listed}).")
    return best


def _columns(header: list[str], inputs: Sequence[Parameter], ignore_extra: bool) -> dict[int, Parameter]:
    """Another column is harmless once every input has its own. Until then it may be one of them, misnamed."""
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


def _csv_rows(
    lines: Iterable[str], skipped: int, separator: str, inputs: Sequence[Parameter], ignore_extra: bool
) -> Iterator[Row]:
    lines = iter(lines)
    first = next(lines)
    spaced = first.count(f"{separator} ") == first.rstrip(f"{separator}\r\n").count(separator) > 0
    reader = csv.reader(itertools.chain([first], lines), delimiter=separator, skipinitialspace=spaced, strict=True)
    line = skipped + 1
    try:
        header = next(reader)
        columns = _columns(header, inputs, ignore_extra)
        named = {index for index, name in enumerate(header) if name.strip()}
        line = skipped + reader.line_num + 1
        for cells in reader:
            filled = {index for index, cell in enumerate(cells) if cell.strip()}
            if stray := [index for index in filled - named if index >= len(header) or not ignore_extra]:
                why = f"Column {min(stray) + 1} has a value and no name. Put quotes around text that has {separator!r}."
                yield line, InvalidInput(why)
            elif filled and not (cells == header and len(named) > 1):  # Files that were joined repeat their header.
                cells += [""] * (len(header) - len(cells))
                values = {each.name: _value(cells[index], each, separator) for index, each in columns.items()}
                errors = (value for value in values.values() if isinstance(value, InvalidInput))
                yield line, next(errors, {name: value for name, value in values.items() if value is not REQUIRED})
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        yield line, InvalidInput(f"It is not valid CSV: {error}. Look for a quote that is not closed, or not doubled.")


def _fits(value: object, kind: Any) -> bool:
    try:
        check(value, kind, "")
    except InvalidInput:
        return False
    return True


@functools.cache
def _choices(kind: Any) -> dict[str, str]:
    """What a cell in lower case stands for, among the words that a type allows."""
    if is_union(kind):
        return {lower: word for member in typing.get_args(kind) for lower, word in _choices(member).items()}
    if kind is bool:
        return {"1": "true", "y": "true", "0": "false", "n": "false"}
    words = typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else ()
    if isinstance(kind, type) and issubclass(kind, enum.Enum):
        words = tuple(member.value for member in kind)
    return {word.casefold(): word for word in words if isinstance(word, str)}


def _number(text: str, kind: Any) -> float | None:
    """Spreadsheets write some that JSON does not, such as `007`, `+5` and `.5`."""
    if not re.fullmatch(r"[-+]?([0-9]{1,100}(\.[0-9]{0,100})?|\.[0-9]{1,100})", text):
        return None
    number = float(text) if "." in text else int(text)
    return number if _fits(number, kind) else None


def _value(cell: str, parameter: Parameter, separator: str) -> object:
    """Text stays as it is. An empty cell is the input's default, or else nothing, or else empty text."""
    kind, text = parameter.kind, cell.strip()
    if not text:
        return next((empty for empty in (None, cell) if parameter.required and _fits(empty, kind)), REQUIRED)
    if kind is str or (kind is not Any and _fits(cell, kind)):
        return parameter.read(cell)
    if separator == ";" and kind is not Any:  # Spreadsheets that separate by semicolons write decimal commas.
        if re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", text):
            return InvalidInput(f"Input {parameter.name}: {text} may mark thousands. Drop the mark, or add a zero.")
        text = re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", text)
    if kind is not Any and (number := _number(text, kind)) is not None:
        return number
    value = parameter.read(_choices(kind).get(text.casefold(), text))
    return int(value) if isinstance(value, float) and value.is_integer() and not _fits(value, kind) else value
