"""Text that is picked with the mouse: by dragging, a word by two clicks, a row by three."""

import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from atomic.ui.terminal.lines import Line, cells, crop, plain, styled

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
        for y in range(first.y, min(last.y + 1, len(self._lines))):
            start = first.x if y == first.y else 0
            end = last.x + 1 if y == last.y else _PAST_ANY_COLUMN
            yield y, start, end - start

    def text(self) -> str:
        """Return the selected text, as the last frame showed it."""
        rows = (crop(self._lines[y], left, width) for y, left, width in self._selected_rows())
        return "\n".join(plain(row).rstrip() for row in rows)

    def highlight(self, lines: list[Line]) -> list[Line]:
        """Remember a frame's lines, and return them with the selection marked."""
        self._lines = lines
        marked = list(lines)
        for y, left, width in self._selected_rows():
            selected = styled(crop(lines[y], left, width), "standout")
            marked[y] = [*crop(lines[y], 0, left), *selected, *crop(lines[y], left + width, _PAST_ANY_COLUMN)]
        return marked
