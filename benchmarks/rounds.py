"""Runs a workload's trials, interleaved."""

import sys

from benchmarks.results import Samples, advantage, best_peer, median
from benchmarks.systems import ATOMIC, PEERS, Unavailable
from benchmarks.tables import number
from benchmarks.trials import Failed, trial
from benchmarks.workload import Workload

OUT_OF_THE_RACE = 2.5
"""A peer that is this many times behind the best peer decides no ratio, so it is not run again."""


def _is_out(workload: Workload, samples: Samples, column: str) -> bool:
    row = workload.rows[0]
    best, own = best_peer(samples, row), median(samples, column, row.key)
    return bool(column in PEERS and best and own and advantage(row, best[1], own) > OUT_OF_THE_RACE)


def measure(workload: Workload, peers: list[str], rounds: int, sizes: tuple[int, ...]) -> tuple[Samples, bool]:
    """The samples, and whether every trial did its work."""
    if workload.peers:
        systems = [ATOMIC, *[PEERS[name] for name in workload.peers if name in peers]]
        columns = {system.name: (system, sizes[0]) for system in systems}
    else:
        columns = {str(size): (ATOMIC, size) for size in sizes}
    samples: Samples = {}
    sound = True
    for count in range(rounds):
        for column in list(columns)[:: -1 if count % 2 else 1]:
            if count and _is_out(workload, samples, column):
                continue
            system, size = columns[column]
            try:
                system.install()
                figures = trial(workload, system, size)
            except (Unavailable, Failed) as error:
                sound &= isinstance(error, Unavailable)
                news = f"{'failed' if isinstance(error, Failed) else 'left out'}. {error}"
                del columns[column]
            else:
                samples.setdefault(column, []).append({key: float(f"{value:.5g}") for key, value in figures.items()})
                news = ", ".join(f"{number(figures.get(row.key))} {row.unit}" for row in workload.rows)
            print(f"{workload.name}, {column}: {news}", file=sys.stderr, flush=True)
    return samples, sound
