"""A plan's nodes and revisions, with the requests and decisions behind them."""

from typing import TYPE_CHECKING

from atomic.authoring.plans import text
from atomic.ui.terminal.lines import Line, hints, paragraph
from atomic.ui.widgets.pager import Pager

if TYPE_CHECKING:
    from atomic.ui.graph.view import GraphView

_STYLES = {"+": "success", "-": "error", "@": "faint"}


class Revisions(Pager):
    def __init__(self, graph: "GraphView") -> None:
        super().__init__(graph)
        self._text = ""
        self._drawn: tuple[object, list[Line]] = None, []

    async def live(self) -> None:
        graph, runtime = self._graph, self.app.runtime
        while True:
            seen = graph.run.view
            standing, history = await runtime.show_plan(graph.run_id), await runtime.revisions(graph.run_id)
            self._text = f"{text.standing(standing)}\n\n{text.history(history)}"
            self.app.refresh()
            while graph.run.view is seen:
                await graph.changes.changed()

    def body(self, width: int, height: int) -> list[Line]:
        if self._drawn[0] != (look := (self._text, width)):
            wrapped = (paragraph(line, width - 5, _STYLES.get(line[:1], "")) for line in self._text.splitlines())
            self._drawn = look, [row for rows in wrapped for row in rows or [[]]]
        return self._framed([("bold", "Plan and revisions")], self._drawn[1], width, height)

    def foot(self, width: int, height: int) -> list[Line]:
        return [[("", " "), *hints([("ctrl+x", "graph"), ("↑↓", "scroll")], width - 1)]]
