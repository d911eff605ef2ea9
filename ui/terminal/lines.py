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
_WORDS = re.compile(r"\n| +|[^ \n]+")


def clean(text: str) -> str:
    return printable(text).replace("\t", "    ")


@functools.lru_cache(8192)
def _measured(text: str) -> tuple[str, int]:
    shown = clean(text).replace("\n", " ")
    return shown, len(shown) if shown.isascii() else calc_width(shown, 0, len(shown))


def cells(text: str) -> int:
    return _measured(text)[1]


def length(line: Line) -> int:
    return sum(_measured(text)[1] for _, text in line)


def plain(line: Line) -> str:
    return "".join(text for _, text in line)


def cut(text: str, width: int, start: int = 0) -> tuple[int, int]:
    """Where the clean text that fits in `width` cells ends, and how many it takes."""
    if text.isascii():
        return (end := min(len(text), start + width)), end - start
    return calc_text_pos(text, start, min(len(text), start + 16 * width + 16), width)


def crop(line: Line, left: int, width: int) -> Line:
    """The cells from `left` on. Half a wide character becomes a space."""
    kept: Line = []
    for style, raw in line:
        text, size = _measured(raw)
        if left >= size and (left or size):
            left -= size
            continue
        if left:
            start, used = cut(text, left)
            text = text[start:] if used == left else " " + text[cut(text, left + 1)[0] :]
            size, left = size - left, 0
        if size > width:
            end, used = cut(text, width)
            return [*kept, (style, text[:end] + " " * (width - used))]
        kept.append((style, text))
        width -= size
    return kept


def shorten(line: Line, width: int) -> Line:
    if length(line) <= width:
        return [(style, _measured(text)[0]) for style, text in line]
    kept = crop(line, 0, max(0, width - 1))
    return [*kept, (kept[-1][0] if kept else "", "…")] if width > 0 else []


def abridged(text: str, width: int) -> str:
    """Cut in the middle, since names that begin alike differ at the end."""
    if (size := cells(text)) <= width:
        return text
    end = (width - 1) // 2
    return plain([*crop([("", text)], 0, width - 1 - end), ("", "…"), *crop([("", text)], size - end, end)])


def fit(line: Line, width: int, fill: str = "") -> Line:
    """Exactly `width` cells of printable text."""
    line = shorten(line, width)
    spare = width - length(line)
    return [*line, (fill, " " * spare)] if spare > 0 else line


def spread(left: Line, right: Line, width: int) -> Line:
    """`left` gives way to `right`."""
    right = shorten(right, width)
    return [*fit(left, width - length(right) - 1), ("", " "), *right] if length(right) else fit(left, width)


def styled(line: Line, style: str) -> Line:
    return [span if span is CURSOR else (f"{span[0]} {style}", span[1]) for span in line]


def joined(parts: Iterable[Span], separator: Span = ("faint", " · ")) -> Line:
    return [span for part in parts if part[1] for span in (separator, part)][1:]


def wrap(line: Line, width: int) -> list[Line]:
    """Breaks at spaces and line feeds, and inside a word only if it is longer than a row."""
    width = max(2, width)
    rows: list[Line] = [[]]
    used = 0

    def put(style: str, text: str) -> None:
        row = rows[-1]
        if row and row[-1][0] == style:
            row[-1] = (style, row[-1][1] + text)
        else:
            row.append((style, text))

    for style, text in line:
        for word in _WORDS.findall(clean(text)):
            size = len(word) if word.isascii() else calc_width(word, 0, len(word))
            if word == "\n" or (used + size > width and (word[0] == " " or size <= width)):
                rows.append([])
                used = 0
                if word[0] in " \n":
                    continue
            start = 0
            while used + size > width:
                end, taken = cut(word, width - used, start)
                if end == start and not used:
                    break
                if (hyphen := word.rfind("-", (start + end) // 2, end) + 1) and word[hyphen:end].isascii():
                    end, taken = hyphen, taken - (end - hyphen)
                put(style, word[start:end])
                rows.append([])
                start, size, used = end, size - taken, 0
            put(style, word[start:])
            used += size
    return [_trimmed(row) for row in rows]


def _trimmed(row: Line) -> Line:
    return [*row[:-1], (row[-1][0], row[-1][1].rstrip(" "))] if row else row


def paragraph(text: str, width: int, style: str = "") -> list[Line]:
    return wrap([(style, text)], width)


def hang(first: Span, rows: Iterable[Line], rest: Span | None = None) -> list[Line]:
    """Puts a mark before the first row, and indents the others as far."""
    rest = rest or ("", " " * cells(first[1]))
    return [[rest if number else first, *row] for number, row in enumerate(rows)]


def rule(title: Line, width: int, style: str = "faint", ends: str = "──") -> Line:
    label = [(style, " "), *shorten(title, width - 6), (style, " ")] if length(title) else []
    return [(style, ends[0] + "─"), *label, (style, "─" * (width - 3 - length(label)) + ends[1])]


def box(title: Line, rows: Sequence[Line], width: int, style: str = "faint") -> list[Line]:
    inside = [[(style, "│ "), *fit(row, width - 4), (style, " │")] for row in rows]
    return [rule(title, width, style, "╭╮"), *inside, rule([], width, style, "╰╯")]


def hints(pairs: Iterable[tuple[str, str]], width: int) -> Line:
    """Keys and what they do, as many as fit. An action with no key is left out."""
    line: Line = []
    for key, does in pairs:
        more = [*line, ("faint", " · " if line else ""), ("muted bold", key), ("muted", f" {does}")]
        if key and length(more) <= width:
            line = more
    return line


def window(rows: Sequence[Line], top: int, width: int, height: int) -> list[Line]:
    """The rows from `top` on, with a slim scrollbar if there are more than fit."""
    if len(rows) <= height:
        return list(rows)
    size = max(1, height * height // len(rows))
    start = round(top * (height - size) / (len(rows) - height))
    return [
        [*fit(row, width - 1), ("muted", "┃") if start <= number < start + size else ("faint", "│")]
        for number, row in enumerate(rows[top : top + height])
    ]


def clamp(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))
