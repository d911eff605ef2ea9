"""Text that is picked with the mouse: by dragging, a word by two clicks, a row by three."""

import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from atomic.ui.terminal.lines import (
    CONTINUED,
    DIVIDER,
    TAB,
    TAB_SPACES,
    VERBATIM,
    Line,
    Span,
    cells,
    crop,
    plain,
    styled,
)

_PAST_ANY_COLUMN = 1 << 16
_MULTI_CLICK_SECONDS = 0.35


class _Cell(NamedTuple):
    """A cell of the screen. Cells sort in reading order."""

    y: int
    x: int


class MouseSelection:
    """Follows the mouse's left button, and marks what it selects in each frame."""

    def __init__(self) -> None:
        self._lines: list[Line] = []
        self._pressed_on = _Cell(0, 0)
        self._pressed_at = 0.0
        self._clicks = 0
        self._is_held = False
        self._range: tuple[_Cell, _Cell] | None = None
        """The first and the last cell that are selected."""
        self._pane = (0, _PAST_ANY_COLUMN)
        """The first column of the pane in which the button went down, and the column after its last."""

    def clear(self) -> None:
        """Select nothing."""
        self._range = None

    def press(self, x: int, y: int) -> None:
        """Record that the button went down. A second press in one place selects a word, and a third the row."""
        is_repeat = _Cell(y, x) == self._pressed_on and time.monotonic() - self._pressed_at < _MULTI_CLICK_SECONDS
        self._clicks = self._clicks + 1 if is_repeat else 1
        self._pressed_on = _Cell(y, x)
        self._pressed_at = time.monotonic()
        self._is_held = True
        self._range = None
        self._pane = _pane_around(x, self._lines[y] if y < len(self._lines) else [])
        if self._clicks == 2 and y < len(self._lines):
            self._select_word(x, y)
        elif self._clicks > 2:
            self._range = (_Cell(y, 0), _Cell(y, _PAST_ANY_COLUMN))

    def _select_word(self, x: int, y: int) -> None:
        row = plain(self._lines[y])
        for word in re.finditer(r"[^\s│]+", row):
            start = cells(row[: word.start()])
            end = start + cells(word[0])
            if start <= x < end:
                self._range = (_Cell(y, start), _Cell(y, end - 1))

    def drag(self, x: int, y: int) -> None:
        """Select from where the button went down to this cell."""
        if self._is_held:
            first, last = sorted([self._pressed_on, _Cell(y, x)])
            self._range = (first, last)

    def release(self) -> bool:
        """Record that a button went up, and return whether the left one was held."""
        was_held = self._is_held
        self._is_held = False
        return was_held

    def _selected_rows(self) -> Iterator[tuple[int, int, int]]:
        """Yield the row, the first column and the width of each selected part of a row."""
        if self._range is None:
            return
        first, last = self._range
        left, right = self._pane
        for y in range(first.y, min(last.y + 1, len(self._lines))):
            start = max(left, first.x) if y == first.y else left
            end = min(right, last.x + 1) if y == last.y else right
            yield y, start, max(0, end - start)

    def text(self) -> str:
        """Return the selected text. Code and output come as they were written, with no gutter and no soft wrap."""
        left, right = self._pane
        rows = [(y, crop(self._lines[y], start, width)) for y, start, width in self._selected_rows()]
        has_code = any(_has(VERBATIM, span) for _, row in rows for span in row)
        lines: list[str] = []
        for y, row in rows:
            whole_row = crop(self._lines[y], left, right - left)
            if not (has_code and any(_has(VERBATIM, span) for span in whole_row)):
                lines.append(plain(row).rstrip())
            elif lines and any(_has(CONTINUED, span) for span in whole_row):
                lines[-1] += _code_in(row)
            else:
                lines.append(_code_in(row))
        return "\n".join(lines)

    def highlight(self, lines: list[Line]) -> list[Line]:
        """Remember a frame's lines, and return them with the selection marked."""
        self._lines = lines
        marked = list(lines)
        for y, left, width in self._selected_rows():
            selected = styled(crop(lines[y], left, width), "standout")
            marked[y] = [*crop(lines[y], 0, left), *selected, *crop(lines[y], left + width, _PAST_ANY_COLUMN)]
        return marked


def _has(mark: str, span: Span) -> bool:
    return mark in span[0].split()


def _code_in(row: Line) -> str:
    code = (span for span in row if _has(VERBATIM, span))
    return "".join(span[1].replace(TAB_SPACES, "\t") if _has(TAB, span) else span[1] for span in code)


def _pane_around(x: int, line: Line) -> tuple[int, int]:
    """Return the columns between the dividers on each side of a cell."""
    left = 0
    column = 0
    for span in line:
        if span == DIVIDER:
            if x <= column:
                return left, column
            left = column + cells(span[1])
        column += cells(span[1])
    return left, _PAST_ANY_COLUMN
