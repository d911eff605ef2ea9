"""Lays out a value for a person: text as Markdown or a diff, records as fields, and lists as bullets or a table."""

import json
import re

from atomic.ui.terminal.lines import Line, cells, fit, hang, paragraph
from atomic.ui.widgets.diffs import patch_rows
from atomic.ui.widgets.markdown import Markdown, code, table
from atomic.ui.widgets.output import output_rows
from atomic.values.records import Json

MOST_TEXT = 200_000
"""The most characters of one text that are drawn."""
_MOST_ROWS = 5000
_NARROWEST = 12
"""A value that is nested so deep that fewer columns are left is shown as JSON."""
_NARROWEST_COLUMN = 10
_LONGEST_LABEL = 24
_PATCH_START = re.compile(r"^(?:diff --git |--- .*\n\+\+\+ .*\n@@ |@@ -\d.* @@)", re.MULTILINE)
_MARKDOWN_SIGN = re.compile(r"^(?:#{1,6} |```|> |[-*] |\d+\. |\|.*\|$)|\*\*\w[^*\n]*\*\*|`[^`\n]+`", re.MULTILINE)


def laid_out(value: Json, width: int, most: int = _MOST_ROWS) -> list[Line]:
    """Draw a value. It stops soon after `most` rows, and then says that there is more."""
    if isinstance(value, str):
        return _text(value, width, most)
    if _is_short(value):
        return paragraph(_one_line(value), width, _style_of(value))
    if width < _NARROWEST:
        return as_written(value, width)
    if isinstance(value, dict):
        return _fields(value, width, most)
    if columns := _columns_of(value, width):
        header: list[Line] = [[("bold", name)] for name in columns]
        body = [[_cell(item.get(name)) for name in columns] for item in value[:most]]
        return table([header, *body], width) + _left_out(len(value) - most, "rows")
    rows: list[Line] = []
    for index, item in enumerate(value):
        if len(rows) > most:
            return rows + _left_out(len(value) - index, "items")
        rows += hang(("accent", "• "), _part(item, width - 2, most - len(rows)))
    return rows


def as_written(value: Json, width: int) -> list[Line]:
    """Draw a text exactly as it is, and any other value as JSON."""
    is_text = isinstance(value, str)
    text = value if is_text else json.dumps(value, indent=2, ensure_ascii=False)
    return code(text[:MOST_TEXT], "" if is_text else "json", width) + _left_out(len(text) - MOST_TEXT, "characters")


def _text(whole: str, width: int, most: int) -> list[Line]:
    """Draw a text as a diff or as Markdown if it has their signs. Any other keeps its spaces, as output does."""
    text = whole[: min(MOST_TEXT, 2 * width * most)]
    patch = _PATCH_START.search(text)
    if patch and "```" not in text[: patch.start()]:
        before = text[: patch.start()]
        rows = output_rows(before, width) if before else []
        rows += patch_rows(text[patch.start() :], width)
    elif "\x1b" not in text and _MARKDOWN_SIGN.search(text):
        rows = Markdown(width).lines(text)
    else:
        rows = output_rows(text, width)
    return rows + _left_out(len(whole) - len(text), "characters")


def _fields(record: dict[str, Json], width: int, most: int) -> list[Line]:
    """Draw each name with its value beside it, or below it if the value needs the whole width."""
    labels = [cells(name) for name, value in record.items() if _is_short(value)]
    column = 2 + min(max(labels, default=0), _LONGEST_LABEL, width // 2)
    rows: list[Line] = []
    for index, (name, value) in enumerate(record.items()):
        if len(rows) > most:
            return rows + _left_out(len(record) - index, "fields")
        if _is_short(value) and cells(name) + 2 <= column:
            first, *rest = _part(value, width - column, most)
            rows += [[*fit([("muted", name)], column), *first], *hang(("", " " * column), rest)]
        else:
            rows += paragraph(name, width, "muted")
            rows += hang(("", "  "), _part(value, width - 2, most - len(rows) + 1))
    return rows


def _part(value: Json, width: int, most: int) -> list[Line]:
    """Draw a value inside another. A text of one line is then a name or a command, and is not read as Markdown."""
    if _is_short(value):
        return paragraph(_one_line(value), width, _style_of(value))
    return laid_out(value, width, max(1, most)) or [[]]


def _columns_of(items: list[Json], width: int) -> list[str]:
    """Return the names of a table's columns, if the items are flat records and their fields fit side by side."""
    if len(items) < 2 or not all(isinstance(item, dict) and all(map(_is_short, item.values())) for item in items):
        return []
    columns = list(dict.fromkeys(name for item in items for name in item))
    return columns if len(columns) * (_NARROWEST_COLUMN + 3) <= width + 3 else []


def _cell(value: Json) -> Line:
    return [(_style_of(value), _one_line(value))]


def _is_short(value: Json) -> bool:
    if isinstance(value, str):
        return "\n" not in value and len(value) <= 2000
    return not isinstance(value, list | tuple | dict) or not value


def _one_line(value: Json) -> str:
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, list | tuple | dict):
        return "none"
    return json.dumps(value)


def _style_of(value: Json) -> str:
    if isinstance(value, str):
        return ""
    return "number" if isinstance(value, int | float) else "faint"


def _left_out(count: int, things: str) -> list[Line]:
    return [[("warning", f"… {count:,} more {things}")]] if count > 0 else []
