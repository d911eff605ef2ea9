"""Text that is picked with the mouse: by dragging, a word by two clicks, a row by three."""

import re
import time

from atomic.ui.terminal.lines import Line, cells, crop, plain, styled

_FAR = 1 << 16
_MULTI_CLICK = 0.35


class Selection:
    def __init__(self) -> None:
        self._lines: list[Line] = []
        self._anchor, self._clicks, self._pressed_at = (0, 0), 0, 0.0
        self._held = False
        self._range: list[tuple[int, int]] = []
        """The first and last cell, each as row and column."""

    def clear(self) -> None:
        self._range = []

    def press(self, x: int, y: int) -> None:
        again = (y, x) == self._anchor and time.monotonic() - self._pressed_at < _MULTI_CLICK
        self._anchor, self._clicks, self._pressed_at = (y, x), self._clicks + 1 if again else 1, time.monotonic()
        self._held, self._range = True, [(y, 0), (y, _FAR)] if self._clicks > 2 else []
        row = plain(self._lines[y]) if self._clicks == 2 and y < len(self._lines) else ""
        for word in re.finditer(r"[^\s│]+", row):
            if (start := cells(row[: word.start()])) <= x < (end := start + cells(word[0])):
                self._range = [(y, start), (y, end - 1)]

    def drag(self, x: int, y: int) -> None:
        if self._held:
            self._range = sorted([self._anchor, (y, x)])

    def release(self) -> bool:
        held, self._held = self._held, False
        return held

    def _spans(self) -> list[tuple[int, int, int]]:
        if not self._range:
            return []
        (top, left), (bottom, right) = self._range
        rows = range(top, min(bottom + 1, len(self._lines)))
        return [(y, start := left if y == top else 0, (right + 1 if y == bottom else _FAR) - start) for y in rows]

    def text(self) -> str:
        return "\n".join(plain(crop(self._lines[y], left, width)).rstrip() for y, left, width in self._spans())

    def over(self, lines: list[Line]) -> list[Line]:
        self._lines, marked = lines, list(lines)
        for y, left, width in self._spans():
            picked = styled(crop(lines[y], left, width), "standout")
            marked[y] = [*crop(lines[y], 0, left), *picked, *crop(lines[y], left + width, _FAR)]
        return marked
