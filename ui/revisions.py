"""A plan's nodes and revisions, with the requests and decisions behind them."""

from typing import TYPE_CHECKING

from atomic.authoring.plans import text
from atomic.ui.lines import Line, box, clamp, hints, paragraph, window
from atomic.ui.view import View

if TYPE_CHECKING:
    from atomic.ui.graph import GraphView

_STYLES = {"+": "success", "-": "error", "@": "faint"}


class Revisions(View):
    def __init__(self, graph: "GraphView") -> None:
        super().__init__(graph.app)
        self._graph, self._text, self._top, self._page = graph, "", 0, 1

    async def live(self) -> None:
        graph, runtime = self._graph, self.app.runtime
        while True:
            seen = graph.run.view
            standing, history = await runtime.show_plan(graph.run_id), await runtime.revisions(graph.run_id)
            self._text = f"{text.standing(standing)}\n\n{text.history(history)}"
            self.app.refresh()
            await graph.changes.until(lambda _, seen=seen: graph.run.view is not seen)  # type: ignore[misc]

    def press(self, key: str) -> None:
        moves = {"up": -1, "down": 1, "pageup": -self._page, "pagedown": self._page, "home": -1 << 30, "end": 1 << 30}
        if key in ("escape", "ctrl+c"):
            self.app.up()
        self._top += moves.get(key, 0)

    def scroll(self, across: int, down: int, y: int) -> None:
        self._top += 3 * down

    def body(self, width: int, height: int) -> list[Line]:
        lines = self._text.splitlines()
        rows = [row for line in lines for row in paragraph(line, width - 5, _STYLES.get(line[:1], "")) or [[]]]
        self._page = max(1, height - 2)
        self._top = clamp(self._top, 0, len(rows) - self._page)
        return box([("bold", "Plan and revisions")], window(rows, self._top, width - 4, self._page), width)

    def foot(self, width: int, height: int) -> list[Line]:
        return [[("", " "), *hints([("ctrl+x", "graph"), ("↑↓", "scroll")], width - 1)]]
