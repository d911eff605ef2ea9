"""A view that is only read and scrolled."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from atomic.ui.terminal.lines import Line, box, clamp, window
from atomic.ui.widgets.view import View

if TYPE_CHECKING:
    from atomic.ui.graph.view import GraphView

_FAR = 1 << 30


class Pager(View):
    def __init__(self, graph: "GraphView") -> None:
        super().__init__(graph.app)
        self._graph, self._top, self._page = graph, 0, 1

    def press(self, key: str) -> None:
        moves = {"up": -1, "down": 1, "pageup": -self._page, "pagedown": self._page, "home": -_FAR, "end": _FAR}
        if key in ("escape", "ctrl+c"):
            self.app.up()
        self._top += moves.get(key, 0)

    def scroll(self, across: int, down: int, y: int) -> None:
        self._top += 3 * down

    def _framed(self, title: Line, rows: Sequence[Line], width: int, height: int) -> list[Line]:
        self._page = max(1, height - 2)
        self._top = clamp(self._top, 0, len(rows) - self._page)
        return box(title, window(rows, self._top, width - 4, self._page), width)
