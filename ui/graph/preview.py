"""The pane beside the graph, which shows the step in focus as it works, and the end of the run's log."""

import trio

from atomic.actors.core import lone
from atomic.control.views import RunView
from atomic.ui.changes import Changes
from atomic.ui.followed_run import FollowedRun
from atomic.ui.graph.step_rows import StepRows, first_rows
from atomic.ui.graph.step_watch import StepWatch
from atomic.ui.runs import status_mark
from atomic.ui.terminal.lines import Line, joined, paragraph, rule, shorten, spread
from atomic.ui.terminal.theme import STATUS_STYLES
from atomic.ui.widgets.values import laid_out
from atomic.ui.widgets.view import Display
from atomic.values.errors import AtomicError

_SETTLING_SECONDS = 0.05
"""Nothing is read for a step that the focus only passes over."""
_SETTLING_SECONDS_PER_STEP = 5e-5
"""Finding a step takes longer in a huge run, so it is done less often there."""
_KEPT_BYTES = 32 * 1024
_MOST_LOG_ROWS = 6


class Preview:
    """Follows the one step that it was last asked to draw."""

    def __init__(self, display: Display, followed: FollowedRun) -> None:
        self._display = display
        self._followed = followed
        self._shown: StepRows | None = None
        self._changes = Changes()
        self._failure = ""
        self._result_rows: list[Line] = []
        self._result_drawn_for: tuple[int, int, int] | None = None

    async def follow(self) -> None:
        """Keep the step that is shown up to date, until cancelled."""
        while True:
            await self._follow_until_replaced(self._shown)

    async def _follow_until_replaced(self, shown: StepRows | None) -> None:
        async with trio.open_nursery() as nursery:
            if shown:
                nursery.start_soon(self._follow_step, shown.watch)
            await self._changes.until(lambda: self._shown is not shown)
            nursery.cancel_scope.cancel()

    async def _follow_step(self, watch: StepWatch) -> None:
        await trio.sleep(_SETTLING_SECONDS + _SETTLING_SECONDS_PER_STEP * len(self._followed.run.nodes))
        try:
            await watch.follow()
        except* AtomicError as group:
            self._failure = str(lone(group))
            self._display.refresh()

    def show(self, step: str | None) -> None:
        """Follow this step from now on, or with `None`, none."""
        if step in self._followed.run.upcoming:
            step = None
        if step == (self._shown.watch.step if self._shown else None):
            return
        self._shown = None
        if step:
            self._shown = StepRows(StepWatch(self._display, self._followed, step, kept_bytes=_KEPT_BYTES))
        self._failure = ""
        self._changes.announce()

    def draw(self, width: int, height: int) -> list[Line]:
        """Return the step's rows, and at the foot the run's latest log lines and its result."""
        view = self._followed.run.view
        foot = _log_rows(view, width, min(_MOST_LOG_ROWS, height // 5)) + self._draw_result(view, width, height // 3)
        room = height - len(foot) - bool(foot)
        rows = self._draw_step(width, room)[:room]
        return [*rows, *([] for _ in range(height - len(rows) - len(foot))), *foot]

    def _draw_step(self, width: int, height: int) -> list[Line]:
        if self._shown is None:
            return [[("muted", "Nothing has started here yet.")]]
        run = self._followed.run
        node = self._shown.watch.node
        status = run.status_of(node)
        facts = joined([(STATUS_STYLES[run.mark_of(node)], run.words_for(node)), ("muted", run.time_of(node))])
        title = spread([status_mark(run.mark_of(node)), ("bold", run.name_of(node))], facts, width)
        if self._failure:
            return [title, [], *paragraph(self._failure, width, "error")]
        rows = self._shown.fitted(width, height - 2)
        if self._shown.watch.transcript.stale and status != "running":  # No spinner asks for the next frame.
            self._display.refresh_in(0.1)
        return [title, [], *rows]

    def _draw_result(self, view: RunView, width: int, height: int) -> list[Line]:
        if self._result_drawn_for != (view.version, width, height):
            self._result_drawn_for = (view.version, width, height)
            self._result_rows = []
            if view.result is not None:
                rows = first_rows(laid_out(self._followed.run.result, width, height), height)
                self._result_rows = [rule([("success", "The run's result")], width), *rows]
        return self._result_rows


def _log_rows(view: RunView, width: int, count: int) -> list[Line]:
    if not view.logs or count < 1:
        return []
    return [rule([("muted", "Log")], width), *(shorten([("muted", line[:1000])], width) for line in view.logs[-count:])]
