"""The read-only pages that open from a graph: a step's card, and a plan's revisions. Looking at them runs nothing."""

import json
from collections.abc import Sequence

from atomic.authoring.plans import text as plan_text
from atomic.control.step_details import StageDetail
from atomic.ui.followed_run import FollowedRun
from atomic.ui.runs import status_mark
from atomic.ui.terminal.lines import Line, box, clamp, hints, joined, paragraph, window
from atomic.ui.terminal.theme import STATUS_STYLES
from atomic.ui.widgets.markdown import code
from atomic.ui.widgets.values import MOST_TEXT
from atomic.ui.widgets.view import Display, View

_PAST_ANY_END = 1 << 30
_COLLAPSED_ROWS = 10
_REVISION_STYLES = {"+": "success", "-": "error", "@": "faint"}


class Page(View):
    """A view of rows in a box, which the user can only scroll."""

    def __init__(self, display: Display, followed: FollowedRun) -> None:
        super().__init__(display)
        self._followed = followed
        self._top = 0
        self._page_rows = 1
        self._rows: list[Line] = []
        self._rows_drawn_for: object = None
        """All that `_rows` depends on, as it was when they were drawn."""

    def press(self, key: str) -> None:
        if key in ("escape", "ctrl+c"):
            self.display.go_up()
        moves = {
            "up": -1,
            "down": 1,
            "pageup": -self._page_rows,
            "pagedown": self._page_rows,
            "home": -_PAST_ANY_END,
            "end": _PAST_ANY_END,
        }
        self._top += moves.get(key, 0)

    def scroll(self, across: int, down: int, y: int) -> None:
        self._top += 3 * down

    def _boxed_rows(self, title: Line, width: int, height: int) -> list[Line]:
        self._page_rows = max(1, height - 2)
        self._top = clamp(self._top, 0, len(self._rows) - self._page_rows)
        return box(title, window(self._rows, self._top, width - 4, self._page_rows), width)

    def _key_row(self, width: int, own_keys: Sequence[tuple[str, str]] = ()) -> Line:
        return [("", " "), *hints([("ctrl+x", "graph"), *own_keys, ("↑↓", "scroll")], width - 1)]


class Revisions(Page):
    """A plan's nodes and revisions, with the requests and decisions behind them."""

    def __init__(self, display: Display, followed: FollowedRun) -> None:
        super().__init__(display, followed)
        self._text = ""

    async def follow(self) -> None:
        while True:
            await self._read_and_wait_for_change()

    async def _read_and_wait_for_change(self) -> None:
        followed = self._followed
        seen = followed.run.view
        standing = await followed.connection.runtime.show_plan(followed.run_id)
        history = await followed.connection.runtime.revisions(followed.run_id)
        self._text = f"{plan_text.standing(standing)}\n\n{plan_text.history(history)}"
        self.display.refresh()
        await followed.changes.until(lambda: followed.run.view is not seen)

    def body(self, width: int, height: int) -> list[Line]:
        if self._rows_drawn_for != (self._text, width):
            self._rows_drawn_for = (self._text, width)
            self._rows = []
            for line in self._text.splitlines():
                self._rows += paragraph(line, width - 5, _REVISION_STYLES.get(line[:1], ""))
        return self._boxed_rows([("bold", "Plan and revisions")], width, height)

    def foot(self, width: int, height: int) -> list[Line]:
        return [self._key_row(width)]


class StepCard(Page):
    """What a step that is no stage was asked, and how it ended."""

    def __init__(self, display: Display, followed: FollowedRun, step: str) -> None:
        super().__init__(display, followed)
        self._step = step
        self._expanded = False
        self._width = 0
        self._detail: StageDetail | None = None

    async def follow(self) -> None:
        while True:
            await self._read_and_wait_for_change()

    async def _read_and_wait_for_change(self) -> None:
        followed = self._followed
        seen = followed.run.nodes[self._step]
        self._detail = await followed.connection.runtime.get_stage(followed.run_id, self._step, source=True)
        self._rows_drawn_for = None
        self.display.refresh()
        await followed.changes.until(lambda: followed.run.nodes[self._step] != seen)

    def press(self, key: str) -> None:
        if self.keys.matches(key, "app.tools.expand"):
            self._expanded = not self._expanded
            self._top = 0
        else:
            super().press(key)

    def click(self, x: int, y: int) -> None:
        is_on_scrollbar = x >= self._width - 3
        if is_on_scrollbar:
            self._top = (y - 1) * len(self._rows) // self._page_rows

    def body(self, width: int, height: int) -> list[Line]:
        self._width = width
        if self._detail and self._rows_drawn_for != (width, self._expanded):
            self._rows_drawn_for = (width, self._expanded)
            self._rows = _detail_rows(self._detail, width - 5, expanded=self._expanded)
        run = self._followed.run
        node = run.nodes[self._step]
        status = run.status_of(node)
        if status == "running":
            self.display.refresh_in(1)
        facts = [(STATUS_STYLES[status], status)]
        took = run.time_of(node)
        if took:
            facts.append(("muted", f"Took {took}" if node.ended_at else f"Elapsed {took}"))
        if self._detail and self._detail.cached:
            facts.append(("accent", "cached"))
        if node.attempts > 1:
            facts.append(("muted", f"{node.attempts} attempts"))
        if self._detail and self._detail.settled_by:
            facts.append(("muted", f"by {self._detail.settled_by}"))
        title = [status_mark(status), ("bold", run.name_of(node)), ("muted", f"  {node.kind}")]
        return [*self._boxed_rows(title, width, height - 1), [("", "  "), *joined(facts)]]

    def foot(self, width: int, height: int) -> list[Line]:
        toggle = (self.keys.label("app.tools.expand"), "collapse" if self._expanded else "expand")
        return [self._key_row(width, [toggle])]


def _detail_rows(detail: StageDetail, width: int, *, expanded: bool) -> list[Line]:
    """Draw what a step was asked, its outcome, and if expanded its source, with a blank row between them."""
    asked = paragraph(detail.asked[:MOST_TEXT], width, "muted") if detail.asked else []
    sections = [asked if expanded else asked[:2], _outcome_rows(detail, width, expanded=expanded)]
    if expanded and detail.source:
        sections.append(code(detail.source[:MOST_TEXT], "python", width))
    rows: list[Line] = []
    for section in sections:
        if rows and section:
            rows.append([])
        rows += section
    return rows


def _outcome_rows(detail: StageDetail, width: int, *, expanded: bool) -> list[Line]:
    text, language = _outcome(detail)
    if not text:
        return []
    if expanded:
        rows = code(text[:MOST_TEXT], language, width)
        if len(text) > MOST_TEXT:
            rows.append([("warning", "… [truncated]")])
        return rows
    rows = code(text[-MOST_TEXT // 10 :], language, width)
    if len(rows) > _COLLAPSED_ROWS:
        return [[("faint", "… earlier lines")], *rows[-_COLLAPSED_ROWS:]]
    return rows


def _outcome(detail: StageDetail) -> tuple[str, str]:
    """Return a step's error or result as text, and the language in which to colour it."""
    result = detail.result
    if detail.node.error:
        return (detail.traceback or "") + detail.node.error.message, ""
    if isinstance(result, dict) and result.keys() == {"exit_code", "stdout", "stderr"}:
        return f"{result['stdout']}{result['stderr']}\nExit status {result['exit_code']}".lstrip("\n"), ""
    if isinstance(result, str) or detail.node.status != "completed":
        return result or "", ""
    return json.dumps(result, indent=2, ensure_ascii=False), "json"
