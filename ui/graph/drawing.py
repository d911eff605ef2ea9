"""Draws the rows of a laid-out graph that are in view."""

from typing import TypeAlias

import attrs

from atomic.control.drawing import MARKS
from atomic.control.graph_layout import Band, Layout, Unit, strokes
from atomic.control.node_views import NodeView
from atomic.ui.runs import TrackedRun, cost_text, status_mark
from atomic.ui.terminal.lines import Line, Span, abridged, box, crop, fit, joined, length, plain, rule, spread, styled
from atomic.ui.terminal.theme import STATUS_STYLES
from atomic.values.usage import cached_text

_JOINTS = " │││─╯╮┤─╰╭├─┴┬┼"
"""The character for a cell of a wire, by the sum of the directions in which lines leave it."""
_KIND_NAMES = {"tool": "durable tool", "gate": "question", "workflow": "nested workflow", "timer": "timer"}
_HEAVY_BORDER = str.maketrans("╭╮╰╯─│", "┏┓┗┛━┃")
_WIRE_STYLE = "faint"
_ROOMY_CARD = 18
"""A card with fewer columns inside it saves words."""

_Piece: TypeAlias = tuple[int, Line]
"""A part of one row, with the column at which it starts."""


@attrs.frozen
class Drawing:
    """One frame of a run's graph."""

    run: TrackedRun
    layout: Layout
    focus: str | None
    spinner: str

    def rows(self, left: int, top: int, width: int, height: int) -> list[Line]:
        """Return the rows of a rectangle of the graph. What lies outside it is not drawn."""
        bottom = top + height
        pieces: list[list[_Piece]] = [[] for _ in range(height)]
        for band in self.layout.between(top, bottom):
            for y in range(max(top, band.top), min(band.y, bottom)):
                pieces[y - top] += _wire_pieces(band, y)
            visible = range(max(top, band.y), min(band.bottom, bottom))
            wire_starts = self._wire_starts_under(band)
            for unit in band.units:
                if not visible or unit.x + unit.width <= left or left + width <= unit.x:
                    continue
                for y, line in zip(visible, self._unit_rows(unit, visible), strict=True):
                    if unit.steps and y == band.bottom - 1:
                        line = _joined_to_wires(line, [x - unit.x for x in wire_starts])
                    pieces[y - top].append((unit.x, line))
        origin = min(left, self.layout.left)
        return [crop(_assemble(row, origin), left - origin, width) for row in pieces]

    def _wire_starts_under(self, band: Band) -> list[int]:
        """Return the columns at which wires leave a layer."""
        below = self.layout.between(band.bottom, band.bottom + 1)
        return [x for next_band in below for wire in next_band.wires for x in wire.sources]

    def _unit_rows(self, unit: Unit, visible: range) -> list[Line]:
        if not unit.steps:
            return [[(_WIRE_STYLE, " │")] for _ in visible]
        if len(unit.steps) > 1:
            return [self._grid_row(unit, y - unit.y) for y in visible]
        return self._card(unit.steps[0], unit.width)[visible.start - unit.y : visible.stop - unit.y]

    def _mark(self, status: str) -> Span:
        return ("accent", f"{self.spinner} ") if status == "running" else status_mark(status)

    def _subtitle(self, node: NodeView) -> Span:
        """Return the most useful of a step's queue, phase, question, kind and model."""
        queued = self.run.queued_for(node)
        if queued:
            return "warning", f"✉ {queued} queued"
        phase = self.run.startup_of(node) or node.phase
        if phase:
            return "accent", phase
        if node.question and not node.title.startswith(node.question):
            return "muted", node.question
        return "muted", _KIND_NAMES.get(node.kind) or self.run.model_of(node).rpartition("/")[2]

    def _card(self, step: str, width: int) -> list[Line]:
        node = self.run.nodes[step]
        status = self.run.mark_of(node)
        colour = STATUS_STYLES[status]
        if step == self.focus:
            border = f"{colour} bold"
        elif status == "completed":
            border = "faint"
        else:
            border = colour
        title = [("bold", abridged(self.run.name_of(node), width - 6))]
        lines = box(title, self._card_content(node, status, width - 4), width, f"{border} edge")
        if step == self.focus:
            return [_with_heavy_border(line) for line in lines]
        return lines

    def _card_content(self, node: NodeView, status: str, width: int) -> list[Line]:
        took = self.run.time_of(node)
        spent = cost_text(node.usage)
        words = self.run.words_for(node)
        if status == "waiting" and width > 16 and self.run.is_asking(node):
            words = "needs an answer"
        if node.kind == "tool" and node.attempts > 1:
            words += f" ×{node.attempts}"
        top_right = took
        bottom_right = spent
        if width < _ROOMY_CARD and spent and words in ("running", "completed") and len(took + spent) + 3 <= width:
            # The mark alone says as much as the word, and the model gets a whole row.
            words = took
            top_right = spent
            bottom_right = ""
        elif words == "completed" and len(words + took) + 3 > width:
            words = "done"
        cached = cached_text(node.usage)
        if cached and len(words + cached + top_right) + 4 <= width:
            top_right = f"{cached} {top_right}"
        return [
            spread([self._mark(status), (STATUS_STYLES[status], words)], [("muted", top_right)], width),
            spread([self._subtitle(node)], [("muted", bottom_right)], width),
        ]

    def _grid_row(self, unit: Unit, row: int) -> Line:
        """Return one row of the box that holds a whole layer."""
        if row == 0:
            counts = sorted(self.run.count_statuses(unit.steps).items())
            parts = [(STATUS_STYLES[status], f"{count} {MARKS[status]}") for status, count in counts]
            return rule(joined([("bold", f"{len(unit.steps)} in parallel"), *parts]), unit.width, ends="╭╮")
        if row == unit.height - 1:
            return rule([], unit.width, ends="╰╯")
        grid_row, row_of_cell = divmod(row - 1, unit.rows_each)
        line: Line = []
        for step in unit.steps[grid_row * unit.columns : (grid_row + 1) * unit.columns]:
            if line:
                line.append(("faint", " │"))
            if row_of_cell == 0:
                line += self._cell_title(step, with_queue=unit.rows_each == 1)
            else:
                line += self._cell_subtitle(step)
        return [("faint", "│ "), *fit(line, unit.width - 4), ("faint", " │")]

    def _cell_title(self, step: str, *, with_queue: bool) -> Line:
        node = self.run.nodes[step]
        width = self.layout.places[step].width - 4
        took = self.run.words_for(node) if node.exit_code else self.run.time_of(node)
        left = [self._mark(self.run.mark_of(node)), ("", abridged(self.run.name_of(node), width - 3 - len(took)))]
        right = [("muted", took)]
        if with_queue and self.run.queued_for(node):
            right.insert(0, ("warning", f"✉ {self.run.queued_for(node)} "))
        cell = spread(left, right, width)
        if step == self.focus:
            return [("accent bold", "❯ "), *styled(cell, "bold on:surface")]
        return [("accent bold", "  "), *cell]

    def _cell_subtitle(self, step: str) -> Line:
        node = self.run.nodes[step]
        width = self.layout.places[step].width - 4
        cell = spread([("", "  "), self._subtitle(node)], [("muted", cost_text(node.usage))], width)
        if step == self.focus:
            cell = styled(cell, "on:surface")
        return [("accent bold", "  "), *cell]


def _wire_pieces(band: Band, y: int) -> list[_Piece]:
    """Return the cells of the wires on one row above a layer. A wire that ends on a card has an arrowhead."""
    arrowheads = set()
    if y == band.y - 1:
        cards = [unit for unit in band.units if unit.steps]
        targets = (x for wire in band.wires for x in wire.targets)
        arrowheads = {x for x in targets if any(card.x <= x < card.x + card.width for card in cards)}
    return [(x, [(_WIRE_STYLE, "▼" if x in arrowheads else _JOINTS[joint])]) for x, joint in strokes(band, y).items()]


def _with_heavy_border(line: Line) -> Line:
    return [(style, text.translate(_HEAVY_BORDER) if "edge" in style else text) for style, text in line]


def _joined_to_wires(border: Line, columns: list[int]) -> Line:
    """Return a bottom border with a joint at each column where a wire leaves it."""
    text = plain(border)
    joint = "┯" if "━" in text else "┬"
    style = border[0][0]
    return [(style, "".join(joint if x in columns else character for x, character in enumerate(text)))]


def _assemble(pieces: list[_Piece], origin: int) -> Line:
    """Return one row that starts at the column `origin`. Neighbouring cells of wires become one span."""
    line: Line = []
    x = origin
    for start, piece in sorted(pieces, key=lambda each: each[0]):
        if line and start == x and len(piece) == 1 and line[-1][0] == piece[0][0] == _WIRE_STYLE:
            line[-1] = (_WIRE_STYLE, line[-1][1] + piece[0][1])
        else:
            line += [("", " " * (start - x)), *piece]
        x = start + length(piece)
    return line
