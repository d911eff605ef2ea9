"""The samples of a run, and the verdicts drawn from them."""

import math
import statistics

import attrs

from benchmarks.probe import Figures
from benchmarks.workload import Row

Samples = dict[str, list[Figures]]
"""One set of figures for each round: by system beside peers, and otherwise by size."""


def median(samples: Samples, column: str, key: str) -> float | None:
    values = [figures[key] for figures in samples.get(column, ()) if key in figures]
    return statistics.median(values) if values else None


def advantage(row: Row, own: float, other: float) -> float:
    """How many times better `own` is."""
    over, under = (own, other) if row.more_is_better else (other, own)
    return over / under if under > 0 else math.inf


@attrs.frozen
class Lead:
    """Atomic over the best peer: the median, least and greatest of the ratios within each round."""

    peer: str
    ratio: float
    low: float
    high: float


def best_peer(samples: Samples, row: Row) -> tuple[str, float] | None:
    peers = {name: value for name in samples.keys() - {"atomic"} if (value := median(samples, name, row.key))}
    return (max if row.more_is_better else min)(peers.items(), key=lambda peer: peer[1]) if peers else None


def lead(samples: Samples, row: Row) -> Lead | None:
    if not (best := best_peer(samples, row)) or not samples.get("atomic"):
        return None
    rounds = zip(samples["atomic"], samples[best[0]], strict=False)
    ratios = [advantage(row, own[row.key], other[row.key]) for own, other in rounds]
    return Lead(best[0], statistics.median(ratios), min(ratios), max(ratios))
