"""Where a graph's cards and edges go. It is a pure function of the steps, their parents and the width on offer.

Steps lie in layers, each below all its parents. Steps with the same parents share one wire. A layer too wide to read
is folded into a grid in one box, and its wires end on the box.
"""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import TypeAlias

import attrs

from atomic.control.drawing import layers_of_steps

CARD_HEIGHT = 4
_NARROWEST_CARD = 18
_ROOMY_CARD = 28
_WIDEST_CARD = 32
_WIDEST_CELL = 36
_GAP = 2
_MOST_DETAILED = 8
"""A grid of at most so many steps gives each a second row."""
UP, DOWN, LEFT, RIGHT = 1, 2, 4, 8


@attrs.frozen
class Place:
    """The rectangle of cells in which a step is drawn."""

    x: int
    y: int
    width: int
    height: int

    def holds(self, x: int, y: int) -> bool:
        """Tell whether a cell is inside the rectangle."""
        return self.x <= x < self.x + self.width and self.y <= y < self.y + self.height


@attrs.define(eq=False)
class Unit:
    """One thing in a layer: a card, a grid of many steps, or with no steps, a wire that passes through."""

    steps: list[str]
    layer: int
    width: int
    height: int = CARD_HEIGHT
    columns: int = 1
    rows_each: int = 1
    """How many rows of the screen each step of a grid has."""
    parents: tuple["Unit", ...] = ()
    x: int = 0
    y: int = 0

    @property
    def middle(self) -> int:
        """The column at the unit's centre."""
        return self.x + self.width // 2


@attrs.frozen
class EdgeLine:
    """A line along one row, which joins each source column above it to each target column below it."""

    sources: tuple[int, ...]
    targets: tuple[int, ...]
    row: int

    @property
    def left(self) -> int:
        """The wire's first column."""
        return min(self.sources + self.targets)

    @property
    def right(self) -> int:
        """The wire's last column."""
        return max(self.sources + self.targets)


@attrs.frozen
class Band:
    """A layer, which takes the rows from `y` to `bottom`, with the wires that lead down to it from `top`."""

    top: int
    y: int
    bottom: int
    units: list[Unit]
    wires: list[EdgeLine]


@attrs.frozen
class Layout:
    """A whole graph's layers and places, and the columns and rows that it spans."""

    bands: list[Band]
    places: dict[str, Place]
    left: int
    right: int
    height: int
    rows: list[list[str]]
    """The steps that begin on each row that has any, from the top."""

    def between(self, top: int, bottom: int) -> list[Band]:
        """Return the bands that have any of the rows from `top` up to `bottom`."""
        start = bisect.bisect_right(self.bands, top, key=lambda band: band.bottom)
        return self.bands[start : bisect.bisect_left(self.bands, bottom, key=lambda band: band.top)]

    def steps_near(self, y: int) -> list[str]:
        """Return the steps of the first row at or below `y`, of the row after it, and of the row before."""
        index = bisect.bisect_left(self.rows, y, key=lambda row: self.places[row[0]].y)
        return [step for row in self.rows[max(0, index - 1) : index + 2] for step in row]

    def toward(self, step: str, across: int, down: int) -> str:
        """Return the nearest step in a direction, or this step if there is none."""
        here = self.places[step]

        def is_ahead(other: str) -> bool:
            there = self.places[other]
            if there.y == here.y:
                return (there.x - here.x) * across > 0
            return (there.y - here.y) * down > 0

        def distance(other: str) -> tuple[int, int]:
            there = self.places[other]
            return abs(there.y - here.y), abs(2 * (there.x - here.x) + there.width - here.width)

        return min(filter(is_ahead, self.steps_near(here.y)), key=distance, default=step)


def lay_out(parents: Mapping[str, Sequence[str]], width: int) -> Layout:
    """Return the layout of the steps that `parents` lists, in the order of their starts.

    A parent that does not come before its child is ignored.
    """
    layers = _layers_of_units(parents, width)
    bands: list[Band] = []
    places: dict[str, Place] = {}
    height = 0
    for units in layers:
        _place_under_parents(units)
        wires = _route_wires(units, height)
        rows_after_wire = 1 if _are_straight(wires) else 2
        y = max((wire.row + rows_after_wire for wire in wires), default=height)
        bottom = y + max(unit.height for unit in units)
        bands.append(Band(top=height, y=y, bottom=bottom, units=units, wires=wires))
        height = bottom
        for unit in units:
            unit.y = y
            places |= _places_in(unit)
    all_units = [unit for units in layers for unit in units]
    top_down = sorted(places, key=lambda step: places[step].y)
    return Layout(
        bands=bands,
        places=places,
        left=min((unit.x for unit in all_units), default=0),
        right=max((unit.x + unit.width for unit in all_units), default=0),
        height=height,
        rows=[list(row) for _, row in itertools.groupby(top_down, lambda step: places[step].y)],
    )


def _are_straight(wires: list[EdgeLine]) -> bool:
    return all(len({*wire.sources, *wire.targets}) == 1 for wire in wires)


def _even(number: int) -> int:
    return number // 2 * 2


def _layers_of_units(parents: Mapping[str, Sequence[str]], width: int) -> list[list[Unit]]:
    """Return each layer's units, with their sizes and parents, but no positions yet."""
    step_layers, earlier_parents = layers_of_steps(parents)
    most_cards = max(1, width // (_NARROWEST_CARD + _GAP))
    fullest = max((len(steps) for steps in step_layers if len(steps) <= most_cards), default=1)
    usual_width = _even(max(_NARROWEST_CARD, min(_WIDEST_CARD, width // fullest - _GAP)))
    layers = []
    for layer, steps in enumerate(step_layers):
        if len(steps) > most_cards:
            layers.append([_grid(steps, layer, width)])
        else:
            # Cards are as wide as those of the fullest layer, unless that is cramped and this layer has room.
            card_width = max(usual_width, _even(min(_ROOMY_CARD, width // len(steps) - _GAP)))
            layers.append([Unit([step], layer, card_width) for step in steps])
    _link_units(layers, earlier_parents)
    return layers


def _link_units(layers: list[list[Unit]], parents: Mapping[str, tuple[str, ...]]) -> None:
    """Give each unit its parents in the layer just above. Units with the same parents get the same tuple."""
    unit_of = {step: unit for units in layers for unit in units for step in unit.steps}
    for layer, units in enumerate(layers):
        linked: dict[frozenset[Unit], tuple[Unit, ...]] = {}
        for unit in units:
            distinct_lists = {id(parents[step]): parents[step] for step in unit.steps}.values()
            sources = dict.fromkeys(unit_of[parent] for each in distinct_lists for parent in each)
            key = frozenset(sources)
            if key not in linked:
                linked[key] = tuple(_extend_down(source, layer - 1, layers) for source in sources)
            unit.parents = linked[key]


def _grid(steps: list[str], layer: int, width: int) -> Unit:
    columns = max(1, min((width - 6) // _ROOMY_CARD, (len(steps) + 1) // 2))
    cell_width = _even(max(_NARROWEST_CARD, min(_WIDEST_CELL, (width - 6) // columns)))
    rows_each = 2 if len(steps) <= _MOST_DETAILED else 1
    height = math.ceil(len(steps) / columns) * rows_each + 2
    return Unit(steps, layer, width=columns * cell_width + 4, height=height, columns=columns, rows_each=rows_each)


def _extend_down(source: Unit, layer: int, layers: list[list[Unit]]) -> Unit:
    """Pass a wire from a unit through each layer down to this one, and return the unit in which it ends."""
    while source.layer < layer:
        source = Unit([], source.layer + 1, width=3, parents=(source,))
        layers[source.layer].append(source)
    return source


def _places_in(unit: Unit) -> dict[str, Place]:
    if len(unit.steps) == 1:
        return {unit.steps[0]: Place(unit.x, unit.y, unit.width, unit.height)}
    cell_width = (unit.width - 4) // unit.columns
    places = {}
    for index, step in enumerate(unit.steps):
        row, column = divmod(index, unit.columns)
        x = unit.x + 2 + column * cell_width
        y = unit.y + 1 + row * unit.rows_each
        places[step] = Place(x, y, cell_width, unit.rows_each)
    return places


def _place_under_parents(units: list[Unit]) -> None:
    """Sort a layer's units, and put each as near to the middle of its parents as its neighbours allow.

    The units start packed side by side, and each wants some shift from there. Neighbours whose shifts would make them
    overlap form a group, which moves by the mean of its shifts.
    """
    wanted = {unit: fmean(parent.middle for parent in unit.parents) if unit.parents else 0 for unit in units}
    units.sort(key=wanted.__getitem__)
    packed = [0, *itertools.accumulate(unit.width + _GAP for unit in units[:-1])]
    groups: list[list[float]] = []
    for unit, x in zip(units, packed, strict=True):
        groups.append([wanted[unit] - unit.width // 2 - x])
        while len(groups) > 1 and fmean(groups[-2]) > fmean(groups[-1]):
            last = groups.pop()
            groups[-1] += last
    shifts = []
    for group in groups:
        shifts += [round(fmean(group))] * len(group)
    for unit, x, shift in zip(units, packed, shifts, strict=True):
        unit.x = x + shift


_Net: TypeAlias = tuple[Unit, ...]
"""The parents that some units share, which stand for the one wire that joins them all."""


def _route_wires(units: list[Unit], top: int) -> list[EdgeLine]:
    """Return the wires above a layer. No two share a column or a stretch of a row, so they meet only to cross."""
    targets_of: dict[_Net, list[Unit]] = {}
    for unit in units:
        if unit.parents:
            targets_of.setdefault(unit.parents, []).append(unit)
    net_at = _source_columns(targets_of)
    wires: list[EdgeLine] = []
    for net, targets in targets_of.items():
        sources = tuple(x for x, owner in net_at.items() if owner is net)
        ends = []
        for target in targets:
            x = next(x for x in _outwards_from(target.middle) if net_at.get(x, net) is net)
            ends.append(x)
            if not target.steps:  # A wire that passes through the layer goes on in this column.
                target.x = x - 1
        net_at |= dict.fromkeys(ends, net)
        left = min(*sources, *ends)
        right = max(*sources, *ends)
        taken_rows = {wire.row for wire in wires if wire.left <= right and left <= wire.right}
        row = next(row for row in itertools.count(top) if row not in taken_rows)
        wires.append(EdgeLine(sources, tuple(ends), row))
    return wires


def _source_columns(nets: Iterable[_Net]) -> dict[int, _Net]:
    """Return the net that leaves its parent at each column. Those of one parent are spread around its middle."""
    nets_of: dict[Unit, list[_Net]] = {}
    for net in nets:
        for source in net:
            nets_of.setdefault(source, []).append(net)
    net_at = {}
    for source, leaving in nets_of.items():
        stride = 2 if 2 * len(leaving) < source.width - 2 else 1
        for index, net in enumerate(leaving):
            net_at[source.middle + stride * (index - len(leaving) // 2)] = net
    return net_at


def _outwards_from(x: int) -> Iterator[int]:
    for distance in itertools.count():
        yield x + distance
        yield x - distance


def strokes(band: Band, y: int) -> dict[int, int]:
    """Return, for each column of a row above a layer, the sum of the directions in which lines leave its cell.

    Where two wires cross, only the upright one is shown.
    """
    row: dict[int, int] = {}
    for wire in band.wires:
        if wire.row == y:
            columns = range(wire.left, wire.right + 1)
            row |= dict.fromkeys(columns, LEFT | RIGHT)
            row[columns[0]] &= ~LEFT
            row[columns[-1]] &= ~RIGHT
            for x in wire.sources:
                row[x] |= UP
            for x in wire.targets:
                row[x] |= DOWN
    for wire in band.wires:
        if wire.row != y:
            row |= dict.fromkeys(wire.sources if y < wire.row else wire.targets, UP | DOWN)
    return row
