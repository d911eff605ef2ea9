"""Draws what a step was asked, what it put out and how it ended: fitted to a pane, or whole."""

import json
import shlex
from collections.abc import Callable

from atomic.control.step_details import StageDetail
from atomic.ui.chat.cards import DrawOptions
from atomic.ui.graph.step_watch import StepWatch
from atomic.ui.terminal.lines import Line, paragraph, rule, stacked
from atomic.ui.widgets.diffs import patch_rows, totals
from atomic.ui.widgets.markdown import code
from atomic.ui.widgets.output import last_output_rows, output_rows
from atomic.ui.widgets.values import MOST_TEXT, laid_out
from atomic.values.records import Json

_MOST_ASKED_ROWS = 2


class StepRows:
    """Draws a watched step. The parts that change only when the step does are drawn once for each size."""

    def __init__(self, watch: StepWatch) -> None:
        self.watch = watch
        self._drawn_for: tuple[object, object, int, int] | None = None
        self._asked: list[Line] = []
        self._outcome: list[Line] = []
        self._changes: list[Line] = []

    def fitted(self, width: int, height: int) -> list[Line]:
        """Return at most `height` rows, with the end of the live part. A long part gives way to the others."""
        watch = self.watch
        self._draw_settled_parts(width, height)
        asked = self._asked[:_MOST_ASKED_ROWS]
        has_live_part = bool(watch.output or watch.transcript.blocks)
        room = height - _rows_taken(asked)
        parts = sum(map(bool, [has_live_part, self._outcome, self._changes]))
        outcome = first_rows(self._outcome, room // max(1, parts) - (parts > 1))
        room -= _rows_taken(outcome)
        live = self._live_part(width, room - min(_rows_taken(self._changes), room // 2))
        changes = first_rows(self._changes, room - _rows_taken(live))
        return stacked([asked, live, outcome, changes])[:height]

    def whole(self, width: int) -> list[Line]:
        """Return all that is kept of a step that is no stage, and last the call as the workflow's file has it."""
        watch = self.watch
        self._draw_settled_parts(width, MOST_TEXT // width)
        output = output_rows(watch.output, width) if watch.output else []
        if watch.output_is_cut:
            output.insert(0, [("warning", "… [truncated] atomic logs prints all of it.")])
        source = watch.detail.source if watch.detail else None
        call = code(source[:MOST_TEXT], "python", width) if source else []
        return stacked([self._asked, output, self._outcome, self._changes, call])

    def _live_part(self, width: int, height: int) -> list[Line]:
        if height < 1:
            return []
        if self.watch.output:
            return last_output_rows(self.watch.output, width, height)
        rows = self.watch.transcript.draw(DrawOptions(width), height + 1)
        while rows and not rows[-1]:
            rows.pop()
        return rows[-height:]

    def _draw_settled_parts(self, width: int, most: int) -> None:
        detail = self.watch.detail
        changes = self.watch.changes
        drawn = self._drawn_for
        if drawn and drawn[0] is detail and drawn[1] is changes and drawn[2:] == (width, most):
            return
        self._drawn_for = (detail, changes, width, most)
        self._asked = _asked_rows(detail, width) if detail else []
        self._outcome = _outcome_rows(detail, lambda value: laid_out(value, width, most), width) if detail else []
        self._changes = []
        if changes and changes.files:
            lines = (changes.patch or "").split("\n", 2 * most)
            self._changes = [totals(changes.files), *patch_rows("\n".join(lines[: 2 * most])[:MOST_TEXT], width)]
            if len(lines) > 2 * most:
                self._changes.append([("faint", "…")])


def first_rows(rows: list[Line], most: int) -> list[Line]:
    """Return at most `most` rows, of which the last says so if there are more."""
    if len(rows) <= most:
        return rows
    return [*rows[: most - 1], [("faint", "…")]] if most > 0 else []


def _rows_taken(section: list[Line]) -> int:
    """Return the rows of a section, with the blank row that separates it from the next."""
    return len(section) + 1 if section else 0


def _asked_rows(detail: StageDetail, width: int) -> list[Line]:
    """Draw a tool node's command or arguments. A stage's conversation and a gate's question say what they asked."""
    if detail.node.kind == "stage" or detail.question or not detail.asked:
        return []
    try:
        asked = json.loads(detail.asked)
    except ValueError:  # It is cut short.
        asked = detail.asked
    if isinstance(asked, list) and all(isinstance(word, str) for word in asked):
        asked = shlex.join(asked)
    return paragraph(asked if isinstance(asked, str) else detail.asked, width, "muted")


def _outcome_rows(detail: StageDetail, lay_out: Callable[[Json], list[Line]], width: int) -> list[Line]:
    node = detail.node
    error = []
    if node.error and node.exit_code is not None:  # The rest of the message repeats the end of the output.
        error = paragraph(node.error.message.partition("\n")[0], width, "error")
    elif node.error:
        error = paragraph(node.error.message[:MOST_TEXT], width, "error")
        if detail.traceback:
            error += output_rows(detail.traceback[-MOST_TEXT:], width, "muted")
    if question := detail.question:
        answer = [[("muted", "Answer")], *lay_out(detail.result)] if node.status == "completed" else []
        details = [] if question.details is None else lay_out(question.details)
        is_in_title = question.message == node.title and len(node.title) <= width // 2
        message = [] if is_in_title else paragraph(question.message[:MOST_TEXT], width, "question bold")
        return stacked([message, error, answer, details])
    if error or node.status != "completed":
        return error
    if node.exit_code is not None:
        return [[("error" if node.exit_code else "muted", f"Exit status {node.exit_code}")]]
    result = detail.result
    if node.kind == "stage":  # Its text is the end of its conversation.
        result = result.get("value") if isinstance(result, dict) else None
    return [] if result is None else [rule([("muted", "Result")], width), *lay_out(result)]
