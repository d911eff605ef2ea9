"""The read-only pages that open from a graph. Looking at them runs nothing."""

from collections.abc import Sequence

from atomic.authoring.plans import text as plan_text
from atomic.control.file_views import RunDiff
from atomic.ui.followed_run import FollowedRun
from atomic.ui.graph.step_rows import StepRows
from atomic.ui.graph.step_watch import StepWatch
from atomic.ui.runs import status_mark
from atomic.ui.terminal.lines import Line, box, clamp, hang, hints, joined, paragraph, rule, stacked, window
from atomic.ui.terminal.theme import STATUS_STYLES
from atomic.ui.widgets.diffs import FILE_START, DiffPane
from atomic.ui.widgets.output import output_rows
from atomic.ui.widgets.values import MOST_TEXT, as_written, laid_out
from atomic.ui.widgets.view import Display, View

_PAST_ANY_END = 1 << 30
_REVISION_STYLES = {"+": "success", "-": "error", "@": "faint"}
_GRAPH_KEYS = [
    ("←↑↓→ tab", "Move the focus. Until you do, it follows the work."),
    ("enter", "Attach to a stage, answer a gate, or open a step's card."),
    ("a", "Answer an open question."),
    ("/", "Search the steps."),
    ("d", "Show the diff of all that the run has changed."),
    ("o", "Show the run's outcome: its result or error, and its log."),
    ("v", "Show a plan's nodes and revisions."),
    ("i", "Hide or show the preview, which needs a large terminal."),
    ("p r", "Pause and resume the run."),
    ("q", "Quit the run, so that it can be resumed later."),
    ("f", "Fork: start a new run from the step in focus."),
    ("shift+←↑↓→", "Pan."),
    ("ctrl+x esc", "Go back."),
]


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
    """What a step that is no stage was asked, what its command is printing, and how it ended."""

    def __init__(self, display: Display, followed: FollowedRun, step: str) -> None:
        super().__init__(display, followed)
        self._watch = StepWatch(display, followed, step, kept_bytes=MOST_TEXT, source=True)
        self._step_rows = StepRows(self._watch)
        self._expanded = False
        self._width = 0

    async def follow(self) -> None:
        await self._watch.follow()

    def press(self, key: str) -> None:
        if self.keys.matches(key, "app.tools.expand"):
            self._expanded = not self._expanded
            self._rows_drawn_for = None
            self._top = 0
        else:
            super().press(key)

    def click(self, x: int, y: int) -> None:
        is_on_scrollbar = x >= self._width - 3
        if is_on_scrollbar:
            self._top = (y - 1) * len(self._rows) // self._page_rows

    def body(self, width: int, height: int) -> list[Line]:
        self._width = width
        run = self._followed.run
        watch = self._watch
        node = watch.node
        status = run.status_of(node)
        if status == "running":
            self.display.refresh_in(1)
        # While the command prints, the whole of its output would move under the reader, so it is drawn only once.
        content = (width, id(watch.detail), id(watch.changes), None if status == "running" else watch.output)
        if not self._expanded:
            self._rows = self._step_rows.fitted(width - 5, max(1, height - 3))
        elif self._rows_drawn_for != content:
            self._rows_drawn_for = content
            self._rows = self._step_rows.whole(width - 5)
        facts = [(STATUS_STYLES[status], status)]
        took = run.time_of(node)
        if took:
            facts.append(("muted", f"Took {took}" if node.ended_at else f"Elapsed {took}"))
        if watch.detail and watch.detail.cached:
            facts.append(("accent", "cached"))
        if node.attempts > 1:
            facts.append(("muted", f"{node.attempts} attempts"))
        if watch.detail and watch.detail.settled_by:
            facts.append(("muted", f"by {watch.detail.settled_by}"))
        title = [status_mark(run.mark_of(node)), ("bold", run.name_of(node)), ("muted", f"  {node.kind}")]
        return [*self._boxed_rows(title, width, height - 1), [("", "  "), *joined(facts)]]

    def foot(self, width: int, height: int) -> list[Line]:
        toggle = (self.keys.label("app.tools.expand"), "collapse" if self._expanded else "expand")
        return [self._key_row(width, [toggle])]


class ResultPage(Page):
    """A run's result or error, laid out or as it was written, and its log."""

    def __init__(self, display: Display, followed: FollowedRun) -> None:
        super().__init__(display, followed)
        self._shows_source = False

    def press(self, key: str) -> None:
        if self.keys.matches(key, "app.tools.expand"):
            self._shows_source = not self._shows_source
        else:
            super().press(key)

    def body(self, width: int, height: int) -> list[Line]:
        run = self._followed.run
        if self._rows_drawn_for != (run.view.version, width, self._shows_source):
            self._rows_drawn_for = (run.view.version, width, self._shows_source)
            self._rows = self._draw(width - 5)
        return self._boxed_rows([status_mark(run.status), ("bold", f"{run.view.name} {run.status}")], width, height)

    def _draw(self, width: int) -> list[Line]:
        run = self._followed.run
        view = run.view
        sections = []
        if view.error:
            sections.append(output_rows((view.traceback or "") + view.error.message, width, "error"))
        elif view.reason:
            sections.append(paragraph(view.reason, width))
        if view.result is not None:
            sections.append(as_written(run.result, width) if self._shows_source else laid_out(run.result, width))
        if not sections:
            sections.append([[("muted", "It has no result." if view.ended_at else "It has no result yet.")]])
        sections += [paragraph(warning, width, "warning") for warning in view.warnings]
        if view.logs:
            sections.append([rule([("muted", "Log")], width), *output_rows("\n".join(view.logs), width, "muted")])
        return stacked(sections)

    def foot(self, width: int, height: int) -> list[Line]:
        return [self._key_row(width, [(self.keys.label("app.tools.expand"), "source")])]


class DiffPage(Page):
    """What a run has changed in files, as it was when the page opened."""

    def __init__(self, display: Display, followed: FollowedRun, diff: RunDiff) -> None:
        super().__init__(display, followed)
        _, *patches = FILE_START.split(diff.patch or "")
        self._pane = DiffPane(diff.files, patches, diff.notes)

    def press(self, key: str) -> None:
        if not self._pane.key(key):
            super().press(key)

    def scroll(self, across: int, down: int, y: int) -> None:
        self._pane.scroll(3 * down)

    def body(self, width: int, height: int) -> list[Line]:
        title = [("bold", f"What {self._followed.run.view.name} changed")]
        return box(title, self._pane.draw(width - 4, height - 2), width)

    def foot(self, width: int, height: int) -> list[Line]:
        return [[("", " "), *hints([("ctrl+x", "graph"), *self._pane.hints()], width - 1)]]


class HelpPage(Page):
    """The graph's keys."""

    def body(self, width: int, height: int) -> list[Line]:
        column = 2 + max(len(key) for key, _ in _GRAPH_KEYS)
        self._rows = []
        for key, does in _GRAPH_KEYS:
            self._rows += hang(("accent", key.ljust(column)), paragraph(does, width - 5 - column))
        return self._boxed_rows([("bold", "The graph's keys")], width, height)

    def foot(self, width: int, height: int) -> list[Line]:
        return [self._key_row(width)]
