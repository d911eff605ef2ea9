"""Draws the rows of a laid-out graph that are in view."""

import attrs

from atomic.control.drawing import MARKS
from atomic.control.node_views import NodeView
from atomic.ui.graph.layout import Band, Layout, Unit, strokes
from atomic.ui.runs import Tracked, cost, mark
from atomic.ui.terminal.lines import Line, Span, abridged, box, crop, fit, joined, length, plain, rule, spread, styled
from atomic.ui.terminal.theme import STATUS_STYLES

_JOINTS = " │││─╯╮┤─╰╭├─┴┬┼"
"""By the sum of the directions in which lines leave the cell."""
_KINDS = {"tool": "durable tool", "gate": "question", "workflow": "nested workflow", "timer": "timer"}
_HEAVY = str.maketrans("╭╮╰╯─│", "┏┓┗┛━┃")
_WIRE = "faint"
_ROOMY = 18


@attrs.frozen
class Drawing:
    run: Tracked
    layout: Layout
    focus: str | None
    spinner: str

    def rows(self, left: int, top: int, width: int, height: int) -> list[Line]:
        pieces: list[list[tuple[int, Line]]] = [[] for _ in range(height)]
        for band in self.layout.between(top, top + height):
            for y in range(max(top, band.top), min(band.y, top + height)):
                pieces[y - top] += self._wires(band, y)
            seen = range(max(top, band.y), min(band.bottom, top + height))
            ports = [
                x for below in self.layout.between(band.bottom, band.bottom + 1) for w in below.wires for x in w.sources
            ]
            for unit in band.units:
                if seen and left < unit.x + unit.width and unit.x < left + width:
                    for y, line in zip(seen, self._unit(unit, seen), strict=True):
                        last = unit.steps and y == band.bottom - 1
                        pieces[y - top].append(
                            (unit.x, _with_ports(line, [x - unit.x for x in ports]) if last else line)
                        )
        return [crop(_laid(row, min(left, self.layout.left)), max(0, left - self.layout.left), width) for row in pieces]

    def _wires(self, band: Band, y: int) -> list[tuple[int, Line]]:
        cards = [unit for unit in band.units if unit.steps] if y == band.y - 1 else []
        heads = {x for wire in band.wires for x in wire.targets if any(u.x <= x < u.x + u.width for u in cards)}
        return [(x, [(_WIRE, "▼" if x in heads else _JOINTS[joint])]) for x, joint in strokes(band, y).items()]

    def _unit(self, unit: Unit, seen: range) -> list[Line]:
        if not unit.steps:
            return [[(_WIRE, " │")] for _ in seen]
        if len(unit.steps) > 1:
            return [self._frame_row(unit, y - unit.y) for y in seen]
        return self._card(unit.steps[0], unit.width)[seen.start - unit.y : seen.stop - unit.y]

    def _mark(self, status: str) -> Span:
        return ("accent", f"{self.spinner} ") if status == "running" else mark(status)

    def _about(self, node: NodeView) -> Span:
        run = self.run
        if queued := run.queued(node):
            return "warning", f"✉ {queued} queued"
        if phase := run.startup(node) or node.phase:
            return "accent", phase
        kind = node.question if node.question and node.title == node.name else _KINDS.get(node.kind)
        return "muted", kind or run.model_of(node).rpartition("/")[2]

    def _card(self, step: str, width: int) -> list[Line]:
        run, node = self.run, self.run.nodes[step]
        status, focused, inner = run.status_of(node), step == self.focus, width - 4
        colour, took, spent = STATUS_STYLES[status], run.took(node), cost(node.usage)
        words = "needs an answer" if status == "waiting" and inner > 16 and run.asks(node) else status
        words += f" ×{node.attempts}" if node.attempts > 1 and node.kind == "tool" else ""
        if inner < _ROOMY and spent and words in ("running", "completed") and len(took + spent) + 3 <= inner:
            words, took, spent = took, spent, ""  # The mark alone says as much, and the model gets a row.
        elif len(words + took) + 3 > inner and words == "completed":
            words = "done"
        rows = [
            spread([self._mark(status), (colour, words)], [("muted", took)], inner),
            spread([self._about(node)], [("muted", spent)], inner),
        ]
        border = f"{colour} bold" if focused else "faint" if status == "completed" else colour
        lines = box([("bold", abridged(run.name_of(node), width - 6))], rows, width, f"{border} edge")
        return (
            [[(s, t.translate(_HEAVY) if "edge" in s else t) for s, t in line] for line in lines] if focused else lines
        )

    def _frame_row(self, unit: Unit, row: int) -> Line:
        run = self.run
        if row == 0:
            counts = run.counts(unit.steps)
            parts = [(STATUS_STYLES[status], f"{count} {MARKS[status]}") for status, count in sorted(counts.items())]
            return rule(joined([("bold", f"{len(unit.steps)} in parallel"), *parts]), unit.width, ends="╭╮")
        if row == unit.height - 1:
            return rule([], unit.width, ends="╰╯")
        line: Line = []
        number, second = divmod(row - 1, unit.rows_each)
        for step in unit.steps[number * unit.columns : (number + 1) * unit.columns]:
            node, size = run.nodes[step], self.layout.places[step].width
            queued = run.queued(node) if unit.rows_each == 1 else 0
            if second:
                cell = spread([("", "  "), self._about(node)], [("muted", cost(node.usage))], size - 4)
            else:
                name = [
                    self._mark(run.status_of(node)),
                    ("", abridged(run.name_of(node), size - 7 - len(run.took(node)))),
                ]
                cell = spread(name, [("warning", f"✉ {queued} " * bool(queued)), ("muted", run.took(node))], size - 4)
            focused = step == self.focus
            line += [("accent bold", "❯ " if focused and not second else "  ")]
            line += styled(cell, "on:surface" if second else "bold on:surface") if focused else cell
            line.append(("faint", " │"))
        return [("faint", "│ "), *fit(line[:-1], unit.width - 4), ("faint", " │")]


def _with_ports(border: Line, ports: list[int]) -> Line:
    """A bottom border, joined to the wires that leave it."""
    text = plain(border)
    joint = "┯" if "━" in text else "┬"
    return [(border[0][0], "".join(joint if x in ports else character for x, character in enumerate(text)))]


def _laid(pieces: list[tuple[int, Line]], x: int) -> Line:
    line: Line = []
    for start, piece in sorted(pieces, key=lambda each: each[0]):
        if line and start == x and line[-1][0] == piece[0][0] == _WIRE and len(piece) == 1:
            line[-1] = _WIRE, line[-1][1] + piece[0][1]
        else:
            line += [("", " " * (start - x)), *piece]
        x = start + length(piece)
    return line
