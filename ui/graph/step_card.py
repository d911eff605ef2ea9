"""The read-only card of a step that is no stage. Looking at it runs nothing."""

import json
from typing import TYPE_CHECKING

from atomic.control.step_details import StageDetail
from atomic.ui.chat.cards import MOST_TEXT
from atomic.ui.runs import mark
from atomic.ui.terminal.lines import Line, hints, joined, paragraph
from atomic.ui.terminal.theme import STATUS_STYLES
from atomic.ui.widgets.markdown import code
from atomic.ui.widgets.pager import Pager

if TYPE_CHECKING:
    from atomic.ui.graph.view import GraphView

_COLLAPSED = 10


def _outcome(detail: StageDetail) -> tuple[str, str]:
    """Its text, and the language of that."""
    result = detail.result
    if detail.node.error:
        return (detail.traceback or "") + detail.node.error.message, ""
    if isinstance(result, dict) and result.keys() == {"exit_code", "stdout", "stderr"}:
        return f"{result['stdout']}{result['stderr']}\nExit status {result['exit_code']}".lstrip("\n"), ""
    if isinstance(result, str) or detail.node.status != "completed":
        return result or "", ""
    return json.dumps(result, indent=2, ensure_ascii=False), "json"


class StepCard(Pager):
    def __init__(self, graph: "GraphView", step: str) -> None:
        super().__init__(graph)
        self._step, self._expanded, self._width = step, False, 0
        self._detail: StageDetail | None = None
        self._drawn: tuple[object, list[Line]] = None, []

    async def live(self) -> None:
        graph = self._graph
        while True:
            node = graph.run.nodes[self._step]
            self._detail = await self.app.runtime.get_stage(graph.run_id, self._step, source=True)
            self.app.refresh()
            while graph.run.nodes[self._step] == node:
                await graph.changes.changed()

    def press(self, key: str) -> None:
        if self.keys.matches(key, "app.tools.expand"):
            self._expanded, self._top = not self._expanded, 0
        else:
            super().press(key)

    def click(self, x: int, y: int) -> None:
        if x >= self._width - 3:
            self._top = (y - 1) * len(self._drawn[1]) // self._page

    def _rows(self, detail: StageDetail, width: int) -> list[Line]:
        text, language = _outcome(detail)
        asked = paragraph(detail.asked[:MOST_TEXT], width, "muted") if detail.asked else []
        rows = code(text[:MOST_TEXT] if self._expanded else text[-MOST_TEXT // 10 :], language, width) if text else []
        if self._expanded and len(text) > MOST_TEXT:
            rows.append([("warning", "… [truncated]")])
        if not self._expanded:
            asked = asked[:2]
            rows = [[("faint", "… earlier lines")], *rows[-_COLLAPSED:]] if len(rows) > _COLLAPSED else rows
        elif detail.source:
            rows += [*([[]] if rows else []), *code(detail.source[:MOST_TEXT], "python", width)]
        return [*asked, *([[]] if asked and rows else []), *rows]

    def body(self, width: int, height: int) -> list[Line]:
        run, detail, self._width = self._graph.run, self._detail, width
        node = run.nodes[self._step]
        if detail and self._drawn[0] != (look := (id(detail), width, self._expanded)):
            self._drawn = look, self._rows(detail, width - 5)
        status, took = run.status_of(node), run.took(node)
        if status == "running":
            self.app.terminal.refresh_in(1)
        facts = [
            (STATUS_STYLES[status], status),
            ("muted", took and f"{'Took' if node.ended_at else 'Elapsed'} {took}"),
        ]
        facts += [("accent", "cached")] if detail and detail.cached else []
        facts += [("muted", f"{node.attempts} attempts" * (node.attempts > 1))]
        facts += [("muted", f"by {detail.settled_by}")] if detail and detail.settled_by else []
        title = [mark(status), ("bold", run.name_of(node)), ("muted", f"  {node.kind}")]
        return [*self._framed(title, self._drawn[1], width, height - 1), [("", "  "), *joined(facts)]]

    def foot(self, width: int, height: int) -> list[Line]:
        expand = self.keys.label("app.tools.expand"), "collapse" if self._expanded else "expand"
        return [[("", " "), *hints([("ctrl+x", "graph"), expand, ("↑↓", "scroll")], width - 1)]]
