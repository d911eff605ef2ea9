"""A run's graph in pixels. The layout is the terminal app's, and each of its cells becomes a small rectangle."""

from collections.abc import Iterator

import attrs
from wcwidth import wcswidth

from atomic.control.graph_layout import Band, Layout, Place, Unit, lay_out
from atomic.pages.steps import Step

MOST_STEPS = 2000
"""Of a run with more steps, the graph has the last."""
_CELL_WIDTH = 8
_CELL_HEIGHT = 16
_DESKTOP_CELLS = 96
_PHONE_CELLS = 42
_INSET = 6
"""A card is this much lower and shorter than its place, which leaves more of each wire in view."""
_GRID_ROW = 24


@attrs.frozen
class Card:
    """A step's rectangle and words. `x` and `y` are its upper left corner."""

    step: Step
    x: int
    y: int
    width: int
    height: int
    title: str
    note: str


@attrs.frozen
class Picture:
    """All that a graph's SVG has."""

    width: int
    height: int
    wires: str
    """An SVG path."""
    boxes: list[Place]
    """The rectangles around layers that are folded into a grid."""
    cards: list[Card]


def pictures(steps: list[Step]) -> dict[str, Picture]:
    """Return the pictures of a graph by their CSS class: one for all screens, or else a wide one and a narrow one."""
    by_id = {step.node.id: step for step in steps[-MOST_STEPS:]}
    parents = {step_id: step.node.parent_ids for step_id, step in by_id.items()}
    wide = lay_out(parents, _DESKTOP_CELLS)
    if wide.right - wide.left <= _PHONE_CELLS:
        return {"": _draw(wide, by_id)}
    return {"on-desktop": _draw(wide, by_id), "on-phone": _draw(lay_out(parents, _PHONE_CELLS), by_id)}


def _draw(layout: Layout, steps: dict[str, Step]) -> Picture:
    def left_of(column: int) -> int:
        return (column - layout.left) * _CELL_WIDTH + 1

    wires: list[str] = []
    boxes = []
    cards = []
    stretch = 0  # A grid's rows are taller than a cell, so each grid pushes down all that follows it.
    for band in layout.bands:
        top = band.y * _CELL_HEIGHT + stretch
        height = max(map(_height_of, band.units))
        wires += _wires_of(band, layout.left, stretch, top + height)
        stretch += height - (band.bottom - band.y) * _CELL_HEIGHT
        for unit in band.units:
            outline = Place(left_of(unit.x), top + _INSET, unit.width * _CELL_WIDTH, _height_of(unit) - 2 * _INSET)
            if len(unit.steps) == 1:
                cards.append(_card(steps[unit.steps[0]], outline))
            elif unit.steps:
                boxes.append(outline)
                for step_id in unit.steps:
                    place = layout.places[step_id]
                    y = top + _CELL_HEIGHT + (place.y - unit.y - 1) * _GRID_ROW
                    cell = Place(
                        left_of(place.x) + 2, y + 2, place.width * _CELL_WIDTH - 4, place.height * _GRID_ROW - 4
                    )
                    cards.append(_card(steps[step_id], cell))
    return Picture(left_of(layout.right) + 1, layout.height * _CELL_HEIGHT + stretch, "".join(wires), boxes, cards)


def _height_of(unit: Unit) -> int:
    if len(unit.steps) > 1:
        return 2 * _CELL_HEIGHT + (unit.height - 2) * _GRID_ROW
    return unit.height * _CELL_HEIGHT


def _wires_of(band: Band, first_column: int, stretch: int, bottom: int) -> Iterator[str]:
    """Yield the path commands for the wires that lead down to a layer, and for those that pass through it."""

    def x_of(column: int) -> int:
        return (column - first_column) * _CELL_WIDTH + 1

    start = band.top * _CELL_HEIGHT + stretch - _INSET
    end = band.y * _CELL_HEIGHT + stretch + _INSET
    for wire in band.wires:
        level = wire.row * _CELL_HEIGHT + stretch + _CELL_HEIGHT // 2
        yield from (f"M{x_of(column)} {start}V{level}" for column in wire.sources)
        yield f"M{x_of(wire.left)} {level}H{x_of(wire.right)}"
        yield from (f"M{x_of(column)} {level}V{end}" for column in wire.targets)
    yield from (f"M{x_of(unit.middle)} {end}V{bottom}" for unit in band.units if not unit.steps)


def _card(step: Step, place: Place) -> Card:
    room = place.width // _CELL_WIDTH - 5
    facts = [step.node.kind, step.took, step.cost] if place.height > _GRID_ROW else []
    note = " · ".join(filter(None, facts))
    if len(note) > room + 3:
        note = note.partition(" · ")[2]
    return Card(step, place.x, place.y, place.width, place.height, _fit(step.title, room), note)


def _fit(whole: str, cells: int) -> str:
    """Return a title, cut to a width in which a letter of Chinese or an emoji counts twice.

    It loses its middle, because the names of a map's steps differ at their ends.
    """
    line = whole
    kept = min(cells, len(whole))
    while kept > 3 and (len(line) if line.isascii() else wcswidth(line)) > cells:
        kept -= 1
        line = f"{whole[: kept - kept // 3]}…{whole[-(kept // 3) :]}"
    return line
