"""Styled lines of text, measured in terminal cells. Everything on the screen passes through `fit`."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from urwid.str_util import calc_text_pos, calc_width

from atomic.values.terminal import printable

Span: TypeAlias = tuple[str, str]
"""A style, which is words of the theme, and a text."""
Line: TypeAlias = list[Span]

CURSOR: Span = ("cursor", "")
"""An empty span that marks where the terminal's cursor goes."""
VERBATIM = "verbatim"
"""In a style, marks code or output. Of a row that has any, nothing else is copied, such as a border or a number."""
CONTINUED = "continued"
"""In a style, marks a row of such text that goes on with the line of the row above."""
TAB = "tab"
"""In a style, marks spaces that stand for tabs."""
TAB_SPACES = "    "
DIVIDER: Span = ("faint divider", " │ ")
"""Separates two panes. A selection stays on the side on which it began."""
_WORDS = re.compile(r"\n| +|[^ \n]+")


def clean(text: str) -> str:
    """Return text with its control characters made visible, and its tabs as spaces."""
    return printable(text).replace("\t", TAB_SPACES)


def _width_of_clean(text: str) -> int:
    return len(text) if text.isascii() else calc_width(text, 0, len(text))


@functools.lru_cache(8192)
def _measured(text: str) -> tuple[str, int]:
    """Return a text as it is shown on one row, and how many cells that takes."""
    shown = clean(text).replace("\n", " ")
    return shown, _width_of_clean(shown)


def cells(text: str) -> int:
    """Return how many cells a text takes."""
    return _measured(text)[1]


def length(line: Line) -> int:
    """Return how many cells a line takes."""
    return sum(_measured(text)[1] for _, text in line)


def plain(line: Line) -> str:
    """Return a line's text without its styles."""
    return "".join(text for _, text in line)


def cut(text: str, width: int, start: int = 0) -> tuple[int, int]:
    """Return the index up to which a clean text fits in `width` cells from `start`, and how many cells it takes."""
    if text.isascii():
        end = min(len(text), start + width)
        return end, end - start
    return calc_text_pos(text, start, min(len(text), start + 16 * width + 16), width)


def crop(line: Line, left: int, width: int) -> Line:
    """Return at most `width` cells of a line, from the cell `left` on. Half a wide character becomes a space."""
    kept: Line = []
    for style, raw in line:
        text, size = _measured(raw)
        if left:
            if size <= left:
                left -= size
                continue
            start, skipped = cut(text, left)
            if skipped == left:
                text = text[start:]
            else:
                text = " " + text[cut(text, left + 1)[0] :]
            size -= left
            left = 0
        if size > width:
            end, used = cut(text, width)
            return [*kept, (style, text[:end] + " " * (width - used))]
        kept.append((style, text))
        width -= size
    return kept


def shorten(line: Line, width: int) -> Line:
    """Return a line as printable text of at most `width` cells. It ends in an ellipsis if it was cut."""
    if length(line) <= width:
        return [(style, _measured(text)[0]) for style, text in line]
    if width <= 0:
        return []
    kept = crop(line, 0, width - 1)
    last_style = kept[-1][0] if kept else ""
    return [*kept, (last_style, "…")]


def abridged(text: str, width: int) -> str:
    """Return a name in at most `width` cells. It is cut in the middle, since similar names differ at the end."""
    size = cells(text)
    if size <= width:
        return text
    tail = (width - 1) // 2
    head = width - 1 - tail
    return plain(crop([("", text)], 0, head)) + "…" + plain(crop([("", text)], size - tail, tail))


def fit(line: Line, width: int, fill: str = "") -> Line:
    """Return a line as exactly `width` cells of printable text. Any padding has the style `fill`."""
    line = shorten(line, width)
    spare = width - length(line)
    return [*line, (fill, " " * spare)] if spare > 0 else line


def spread(left: Line, right: Line, width: int) -> Line:
    """Return a line with one part at each end. If they do not both fit, `left` is shortened."""
    right = shorten(right, width)
    if not length(right):
        return fit(left, width)
    return [*fit(left, width - length(right) - 1), ("", " "), *right]


def styled(line: Line, style: str) -> Line:
    """Return a line with a style added to each of its spans."""
    return [span if span is CURSOR else (f"{span[0]} {style}", span[1]) for span in line]


def joined(parts: Iterable[Span], separator: Span = ("faint", " · ")) -> Line:
    """Return the parts that have any text, with the separator between them."""
    line: Line = []
    for style, text in parts:
        if not text:
            continue
        if line:
            line.append(separator)
        line.append((style, text))
    return line


def wrap(line: Line, width: int) -> list[Line]:
    """Break a line into rows at spaces and line feeds, and inside a word only if that is longer than a row."""
    width = max(2, width)
    rows: list[Line] = [[]]
    used = 0
    for style, text in line:
        for word in _WORDS.findall(clean(text)):
            size = _width_of_clean(word)
            is_gap = word[0] in " \n"
            overflows = used + size > width
            if word == "\n" or (overflows and (is_gap or size <= width)):
                rows.append([])
                used = 0
                if is_gap:
                    continue
            start = 0
            while used + size > width:
                end, taken = _break_in_word(word, start, width - used)
                if end == start and used == 0:
                    break  # Not even one character fits in an empty row.
                _append(rows[-1], style, word[start:end])
                rows.append([])
                start = end
                size -= taken
                used = 0
            _append(rows[-1], style, word[start:])
            used += size
    return [_without_trailing_spaces(row) for row in rows]


def _break_in_word(word: str, start: int, width: int) -> tuple[int, int]:
    """Return what `cut` does, but break after a hyphen if there is one in the second half of what fits."""
    end, taken = cut(word, width, start)
    hyphen = word.rfind("-", (start + end) // 2, end)
    if hyphen >= 0 and word[hyphen:end].isascii():
        return hyphen + 1, taken - (end - hyphen - 1)
    return end, taken


def _append(row: Line, style: str, text: str) -> None:
    if row and row[-1][0] == style:
        row[-1] = (style, row[-1][1] + text)
    else:
        row.append((style, text))


def _without_trailing_spaces(row: Line) -> Line:
    if not row:
        return row
    style, text = row[-1]
    return [*row[:-1], (style, text.rstrip(" "))]


def paragraph(text: str, width: int, style: str = "") -> list[Line]:
    """Return a text of one style, wrapped into rows."""
    return wrap([(style, text)], width)


def hang(first: Span, rows: Iterable[Line], rest: Span | None = None) -> list[Line]:
    """Return the rows with a hanging indent: `first` before the first, and `rest` or as many spaces before others."""
    rest = rest or ("", " " * cells(first[1]))
    return [[rest if index else first, *row] for index, row in enumerate(rows)]


def rule(title: Line, width: int, style: str = "faint", ends: str = "──") -> Line:
    """Return a horizontal line with a title in it. `ends` has its first and its last character."""
    label = [(style, " "), *shorten(title, width - 6), (style, " ")] if length(title) else []
    return [(style, ends[0] + "─"), *label, (style, "─" * (width - 3 - length(label)) + ends[1])]


def box(title: Line, rows: Sequence[Line], width: int, style: str = "faint") -> list[Line]:
    """Return the rows inside a border that has a title."""
    inside = [[(style, "│ "), *fit(row, width - 4), (style, " │")] for row in rows]
    return [rule(title, width, style, "╭╮"), *inside, rule([], width, style, "╰╯")]


def stacked(sections: Iterable[list[Line]]) -> list[Line]:
    """Return the rows of the sections that have any, with a blank row between them."""
    rows: list[Line] = []
    for section in sections:
        if rows and section:
            rows.append([])
        rows += section
    return rows


def beside(left: Sequence[Line], left_width: int, right: Sequence[Line], height: int) -> list[Line]:
    """Return `height` rows with two panes side by side."""
    return [
        [*fit(left[y] if y < len(left) else [], left_width), DIVIDER, *(right[y] if y < len(right) else [])]
        for y in range(height)
    ]


def hints(pairs: Iterable[tuple[str, str]], width: int) -> Line:
    """Return keys and what they do, as many as fit. An action with no key is left out."""
    line: Line = []
    for key, does in pairs:
        longer = [*line, ("faint", " · " if line else ""), ("muted bold", key), ("muted", f" {does}")]
        if key and length(longer) <= width:
            line = longer
    return line


def window(rows: Sequence[Line], top: int, width: int, height: int) -> list[Line]:
    """Return `height` rows from `top` on, with a slim scrollbar if there are more than fit."""
    if len(rows) <= height:
        return list(rows)
    thumb_size = max(1, height * height // len(rows))
    thumb_top = round(top * (height - thumb_size) / (len(rows) - height))
    return [
        [*fit(row, width - 1), ("muted", "┃") if thumb_top <= y < thumb_top + thumb_size else ("faint", "│")]
        for y, row in enumerate(rows[top : top + height])
    ]


def clamp(value: int, low: int, high: int) -> int:
    """Return the nearest number to `value` between the bounds. If they cross, `low` wins."""
    return max(low, min(value, high))
