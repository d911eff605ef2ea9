"""The results as Markdown tables, for the terminal and for the docs."""

from collections.abc import Iterator

from benchmarks.catalog import WORKLOADS
from benchmarks.results import Samples, lead, median
from benchmarks.systems import SYSTEMS
from benchmarks.workload import Group, Workload

Measured = list[tuple[Workload, Samples]]
Cells = Iterator[list[str]]


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}" if abs(value) >= 1 else f"{round(value, 4):.2g}"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def _beside_peers(measured: Measured) -> Cells:
    names = [name for name in SYSTEMS if any(name in samples for _, samples in measured)]
    yield ["Workload", "What", *[SYSTEMS[name].title for name in names], "Over the best peer", "Target"]
    for workload, samples in measured:
        for row in workload.rows:
            figures = [number(median(samples, name, row.key)) for name in names]
            judged = ["", ""]
            if (row is workload.rows[0] or row.goal) and (ahead := lead(samples, row)):
                spread = f" ({ahead.low:.2f}–{ahead.high:.2f})" if ahead.low != ahead.high else ""
                wins = f", **{SYSTEMS[ahead.peer].title} wins**" if ahead.ratio < 1 else ""
                target = f"{row.goal:g}×, {verdict(ahead.ratio >= row.goal)}" if row.goal else ""
                judged = [f"{ahead.ratio:.2f}×{spread}{wins}", target]
            yield [f"`{workload.name}`", f"{row.text}, {row.unit}", *figures, *judged]


def _alone(measured: Measured) -> Cells:
    yield ["Workload", "What", "Figure", "Target"]
    for workload, samples in measured:
        for row in workload.rows:
            if (value := median(samples, next(iter(samples), ""), row.key)) is None:
                continue
            judged = ""
            if row.goal is not None:
                met = value >= row.goal if row.more_is_better else value <= row.goal
                judged = f"{number(row.goal)}, {verdict(met)}"
            yield [f"`{workload.name}`", f"{row.text}, {row.unit}", number(value), judged]


def _shapes(measured: Measured) -> Cells:
    yield ["Workload", "What", "Sizes", "Small", "Usual", "Ten times", "Growth", "Target"]
    for workload, samples in measured:
        sizes = [*samples, "", "", ""][:3]
        for row in workload.rows:
            values = [median(samples, size, row.key) for size in sizes]
            judged = ["", ""]
            if values[1] and values[2]:
                growth = values[2] / values[1]
                judged = [f"{growth:.2f}×", f"{row.goal:g}×, {verdict(growth <= row.goal)}" if row.goal else ""]
            shown = " / ".join(f"{int(size):,}" for size in samples)
            yield [f"`{workload.name}`", f"{row.text}, {row.unit}", shown, *map(number, values), *judged]


LAYOUTS = {
    "agent": _beside_peers,
    "peers": _beside_peers,
    "postgres": _beside_peers,
    "alone": _alone,
    "shapes": _shapes,
    "scripts": _alone,
}


def table(results: dict[str, Samples], group: Group | str, *, padded: bool = False) -> str:
    """Empty if nothing of the group was measured."""
    measured = [(each, results[name]) for name, each in WORKLOADS.items() if each.group == group and name in results]
    if not measured:
        return ""
    head, *body = LAYOUTS[group](measured)
    widths = [max(map(len, column)) * padded for column in zip(head, *body, strict=True)]
    lines = [head, ["-" * max(3, width) for width in widths], *body]
    return "\n".join(f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in lines)
