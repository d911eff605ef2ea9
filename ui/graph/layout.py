"""Where a graph's cards and edges go. It is a pure function of the steps, their parents and the width on offer.

Steps lie in layers, each below all its parents. Steps with the same parents share one wire. A layer too wide to read
is folded into a grid in one frame, and its wires end on the frame.
"""

import bisect
import itertools
from collections.abc import Mapping, Sequence
from statistics import fmean

import attrs

CARD_HEIGHT = 4
_NARROWEST, _ROOMY, _WIDEST, _GAP = 18, 28, 32, 2
_MOST_DETAILED = 8
"""A frame of at most so many steps gives each a second row."""
UP, DOWN, LEFT, RIGHT = 1, 2, 4, 8


@attrs.frozen
class Place:
    x: int
    y: int
    width: int
    height: int

    def holds(self, x: int, y: int) -> bool:
        return self.x <= x < self.x + self.width and self.y <= y < self.y + self.height


@attrs.define(eq=False)
class Unit:
    """A card, a frame of many steps, or with no steps, a wire that passes through a layer."""

    steps: list[str]
    layer: int
    width: int
    height: int = CARD_HEIGHT
    columns: int = 1
    rows_each: int = 1
    parents: tuple["Unit", ...] = ()
    x: int = 0
    y: int = 0

    @property
    def middle(self) -> int:
        return self.x + self.width // 2


@attrs.frozen
class Wire:
    """Joins every source to every target, along one row."""

    sources: tuple[int, ...]
    targets: tuple[int, ...]
    row: int


@attrs.frozen
class Band:
    """A layer, with the wires that lead down to it from `top`."""

    top: int
    y: int
    bottom: int
    units: list[Unit]
    wires: list[Wire]


@attrs.frozen
class Layout:
    bands: list[Band]
    places: dict[str, Place]
    left: int
    right: int
    height: int
    rows: list[list[str]]
    """The steps that begin on each row that has any, from the top."""

    def between(self, top: int, bottom: int) -> list[Band]:
        start = bisect.bisect_right(self.bands, top, key=lambda band: band.bottom)
        return self.bands[start : bisect.bisect_left(self.bands, bottom, key=lambda band: band.top)]

    def rows_near(self, y: int) -> list[str]:
        """The steps of the first row at or below `y`, of the one after it, and of the one before."""
        at = bisect.bisect_left(self.rows, y, key=lambda row: self.places[row[0]].y)
        return [step for row in self.rows[max(0, at - 1) : at + 2] for step in row]

    def toward(self, step: str, across: int, down: int) -> str:
        """The nearest step in a direction, or this one."""
        here = self.places[step]

        def distance(other: str) -> tuple[int, int]:
            there = self.places[other]
            return abs(there.y - here.y), abs(2 * (there.x - here.x) + there.width - here.width)

        ahead = (
            other
            for other in self.rows_near(here.y)
            if ((there := self.places[other]).y - here.y) * down > 0
            or (there.y == here.y and (there.x - here.x) * across > 0)
        )
        return min(ahead, key=distance, default=step)


def lay_out(parents: Mapping[str, Sequence[str]], width: int) -> Layout:
    """`parents` is in the order of starts. A parent that does not come before its child is passed over."""
    layers = _units(parents, width)
    bands: list[Band] = []
    places: dict[str, Place] = {}
    for units in layers:
        _spread(units)
        top = bands[-1].bottom if bands else 0
        wires = _wires(units, top)
        y = max((wire.row + (1 if _straight(wires) else 2) for wire in wires), default=top)
        bands.append(Band(top, y, y + max(unit.height for unit in units), units, wires))
        for unit in units:
            unit.y = y
            places |= _places(unit)
    everything = [unit for units in layers for unit in units]
    left, right = min((u.x for u in everything), default=0), max((u.x + u.width for u in everything), default=0)
    rows = itertools.groupby(sorted(places, key=lambda step: places[step].y), lambda step: places[step].y)
    return Layout(bands, places, left, right, bands[-1].bottom if bands else 0, [list(row) for _, row in rows])


def _straight(wires: list[Wire]) -> bool:
    return all(len({*wire.sources, *wire.targets}) == 1 for wire in wires)


def _units(parents: Mapping[str, Sequence[str]], width: int) -> list[list[Unit]]:
    depth: dict[str, int] = {}
    known: dict[str, tuple[str, ...]] = {}
    shared: dict[int, tuple[tuple[str, ...], int]] = {}
    rows: dict[int, list[str]] = {}
    for step, given in parents.items():
        if id(given) not in shared:  # Siblings share one sequence, which may be long.
            earlier = tuple(parent for parent in given if parent in depth)
            shared[id(given)] = earlier, 1 + max((depth[parent] for parent in earlier), default=-1)
        known[step], depth[step] = shared[id(given)]
        rows.setdefault(depth[step], []).append(step)
    most = max(1, width // (_NARROWEST + _GAP))
    widest = max((len(row) for row in rows.values() if len(row) <= most), default=1)
    card = max(_NARROWEST, min(_WIDEST, width // widest - _GAP)) // 2 * 2

    def cards(row: list[str], layer: int) -> list[Unit]:
        """They are all as wide as those of the fullest layer, unless that is cramped."""
        return [Unit([step], layer, max(card, min(_ROOMY, width // len(row) - _GAP) // 2 * 2)) for step in row]

    layers = [[_frame(row, n, width)] if len(row) > most else cards(row, n) for n, row in sorted(rows.items())]
    unit_of = {step: unit for units in layers for unit in units for step in unit.steps}
    for layer, units in enumerate(layers):
        reached: dict[frozenset[Unit], tuple[Unit, ...]] = {}
        for unit in units:
            lists = {id(known[step]): known[step] for step in unit.steps}.values()
            sources = dict.fromkeys(unit_of[parent] for each in lists for parent in each)
            if (key := frozenset(sources)) not in reached:
                reached[key] = tuple(_led_down(source, layer - 1, layers) for source in sources)
            unit.parents = reached[key]
    return layers


def _frame(steps: list[str], layer: int, width: int) -> Unit:
    columns = max(1, min((width - 6) // 28, (len(steps) + 1) // 2))
    cell = max(_NARROWEST, min(36, (width - 6) // columns)) // 2 * 2
    rows_each = 2 if len(steps) <= _MOST_DETAILED else 1
    return Unit(steps, layer, columns * cell + 4, -(-len(steps) // columns) * rows_each + 2, columns, rows_each)


def _led_down(source: Unit, layer: int, layers: list[list[Unit]]) -> Unit:
    while source.layer < layer:
        source = Unit([], source.layer + 1, 3, parents=(source,))
        layers[source.layer].append(source)
    return source


def _places(unit: Unit) -> dict[str, Place]:
    if len(unit.steps) == 1:
        return {unit.steps[0]: Place(unit.x, unit.y, unit.width, unit.height)}
    cell, tall = (unit.width - 4) // unit.columns, unit.rows_each
    return {
        step: Place(unit.x + 2 + number % unit.columns * cell, unit.y + 1 + number // unit.columns * tall, cell, tall)
        for number, step in enumerate(unit.steps)
    }


def _spread(units: list[Unit]) -> None:
    """Each unit goes as near to the middle of its parents as its neighbours allow."""
    wanted = {unit: fmean(parent.middle for parent in unit.parents) if unit.parents else 0 for unit in units}
    units.sort(key=wanted.__getitem__)
    offsets = [0, *itertools.accumulate(unit.width + _GAP for unit in units)]
    pools: list[list[float]] = []
    for unit, offset in zip(units, offsets, strict=False):
        pools.append([wanted[unit] - unit.width // 2 - offset])
        while len(pools) > 1 and fmean(pools[-2]) > fmean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    shifts = (shift for pool in pools for shift in [round(fmean(pool))] * len(pool))
    for unit, offset, shift in zip(units, offsets, shifts, strict=False):
        unit.x = shift + offset


def _wires(units: list[Unit], top: int) -> list[Wire]:
    """No two wires share a column, or a stretch of a row, so they meet only where they cross."""
    nets: dict[tuple[Unit, ...], list[Unit]] = {}
    for unit in units:
        if unit.parents:
            nets.setdefault(unit.parents, []).append(unit)
    leaving: dict[Unit, list[tuple[Unit, ...]]] = {}
    for net in nets:
        for source in net:
            leaving.setdefault(source, []).append(net)
    owners: dict[int, tuple[Unit, ...]] = {}
    for source, its in leaving.items():
        stride = 2 if 2 * len(its) < source.width - 2 else 1
        owners |= {source.middle + stride * (number - len(its) // 2): net for number, net in enumerate(its)}
    wires: list[Wire] = []
    for net, targets in nets.items():
        sources, ends = tuple(x for x, owner in owners.items() if owner is net), []
        for target in targets:
            near = (target.middle + sign * step for step in itertools.count() for sign in (1, -1))
            ends.append(x := next(x for x in near if owners.get(x, net) is net))
            if not target.steps:
                target.x = x - 1
        owners |= dict.fromkeys(ends, net)
        low, high = min(*sources, *ends), max(*sources, *ends)
        busy = {w.row for w in wires if min(w.sources + w.targets) <= high and low <= max(w.sources + w.targets)}
        wires.append(Wire(sources, tuple(ends), next(row for row in itertools.count(top) if row not in busy)))
    return wires


def strokes(band: Band, y: int) -> dict[int, int]:
    """For one row above a layer, the directions in which a line leaves each cell. A crossing shows its upright."""
    row: dict[int, int] = {}
    for wire in band.wires:
        if wire.row == y:
            low, high = min(wire.sources + wire.targets), max(wire.sources + wire.targets)
            for x in range(low, high + 1):
                row[x] = LEFT * (x > low) | RIGHT * (x < high) | UP * (x in wire.sources) | DOWN * (x in wire.targets)
    for wire in band.wires:
        if wire.row != y:
            row |= dict.fromkeys(wire.sources if y < wire.row else wire.targets, UP | DOWN)
    return row
