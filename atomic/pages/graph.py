"""A run's graph in pixels. The layout is the terminal app's, and each of its cells becomes a small rectangle."""

import itertools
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
_STRIP_HEIGHT = 1600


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
class Strip:
    """A graph from one height down to another, as one SVG. A browser lays out only the strips that are in view."""

    area: Place
    wires: str
    """An SVG path."""
    boxes: list[Place]
    """The rectangles around layers that are folded into a grid."""
    cards: list[Card]


@attrs.frozen
class _Layer:
    top: int
    bottom: int
    wires: str
    boxes: list[Place]
    cards: list[Card]


def pictures(steps: list[Step]) -> dict[str, list[Strip]]:
    """Return the pictures of a graph by their CSS class: one for all screens, or else a wide one and a narrow one."""
    by_id = {step.node.id: step for step in steps[-MOST_STEPS:]}
    parents = {step_id: step.node.parent_ids for step_id, step in by_id.items()}
    wide = lay_out(parents, _DESKTOP_CELLS)
    if wide.right - wide.left <= _PHONE_CELLS:
        return {"": _strips(wide, by_id)}
    return {"on-desktop": _strips(wide, by_id), "on-phone": _strips(lay_out(parents, _PHONE_CELLS), by_id)}


def _strips(layout: Layout, steps: dict[str, Step]) -> list[Strip]:
    """Cut a graph just above some of its rows of cards."""
    layers = list(_layers(layout, steps))
    cuts = [0]
    for card in (card for layer in layers for card in layer.cards):
        if card.y - cuts[-1] > _STRIP_HEIGHT:
            cuts.append(card.y - 1)
    strips = []
    for top, bottom in itertools.pairwise([*cuts, layers[-1].bottom]):
        inside = [layer for layer in layers if layer.top - _INSET < bottom and top < layer.bottom]
        strips.append(
            Strip(
                area=Place(0, top, _x_of(layout, layout.right) + 1, bottom - top),
                wires="".join(layer.wires for layer in inside),
                boxes=[box for layer in inside for box in layer.boxes],
                cards=[card for layer in inside for card in layer.cards if top <= card.y < bottom],
            )
        )
    return strips


def _x_of(layout: Layout, column: int) -> int:
    return (column - layout.left) * _CELL_WIDTH + 1


def _layers(layout: Layout, steps: dict[str, Step]) -> Iterator[_Layer]:
    """Yield each layer with the wires above it. A grid's rows are taller than a cell, and push down what follows."""
    top = 0
    for band in layout.bands:
        y = top + (band.y - band.top) * _CELL_HEIGHT
        bottom = y + max(map(_height_of, band.units))
        boxes = []
        cards = []
        for unit in band.units:
            outline = Place(_x_of(layout, unit.x), y + _INSET, unit.width * _CELL_WIDTH, _height_of(unit) - 2 * _INSET)
            if len(unit.steps) == 1:
                cards.append(_card(steps[unit.steps[0]], outline))
            elif unit.steps:
                boxes.append(outline)
                cards += [_card(steps[step], _place_in_grid(layout, unit, step, y)) for step in unit.steps]
        yield _Layer(top, bottom, "".join(_wires_of(layout, band, top, y, bottom)), boxes, cards)
        top = bottom


def _place_in_grid(layout: Layout, grid: Unit, step: str, grid_y: int) -> Place:
    cells = layout.places[step]
    y = grid_y + _CELL_HEIGHT + (cells.y - grid.y - 1) * _GRID_ROW
    return Place(_x_of(layout, cells.x) + 2, y + 2, cells.width * _CELL_WIDTH - 4, cells.height * _GRID_ROW - 4)


def _height_of(unit: Unit) -> int:
    if len(unit.steps) > 1:
        return 2 * _CELL_HEIGHT + (unit.height - 2) * _GRID_ROW
    return unit.height * _CELL_HEIGHT


def _wires_of(layout: Layout, band: Band, top: int, y: int, bottom: int) -> Iterator[str]:
    """Yield the path commands for the wires from `top` down to a layer at `y`, and for those that pass through it."""
    for wire in band.wires:
        level = top + (wire.row - band.top) * _CELL_HEIGHT + _CELL_HEIGHT // 2
        yield from (f"M{_x_of(layout, column)} {top - _INSET}V{level}" for column in wire.sources)
        yield f"M{_x_of(layout, wire.left)} {level}H{_x_of(layout, wire.right)}"
        yield from (f"M{_x_of(layout, column)} {level}V{y + _INSET}" for column in wire.targets)
    yield from (f"M{_x_of(layout, unit.middle)} {y}V{bottom}" for unit in band.units if not unit.steps)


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
