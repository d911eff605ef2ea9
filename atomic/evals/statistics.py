"""The statistics of an eval. The unit is always a case, since the repeats of one case are not independent."""

import math
from collections.abc import Sequence
from statistics import NormalDist

SIGNIFICANCE = 0.05
"""The chance of error that an interval and a verdict allow."""


def wilson_interval(passes: float, cases: int) -> tuple[float, float]:
    """Return the 95% Wilson interval of a pass rate. A case that passed in some repeats counts as that fraction."""
    z = NormalDist().inv_cdf(1 - SIGNIFICANCE / 2)
    centre = (passes + z**2 / 2) / (cases + z**2)
    radius = z * math.sqrt(passes * (cases - passes) / cases + z**2 / 4) / (cases + z**2)
    low = 0.0 if passes == 0 else centre - radius
    high = 1.0 if passes == cases else centre + radius
    return low, high


def sign_test(wins: int, losses: int) -> float:
    """Return the exact chance that two equal variants would split the cases on which they differ this unevenly."""
    differing = wins + losses
    ways = term = 1
    for count in range(min(wins, losses)):
        term = term * (differing - count) // (count + 1)
        ways += term
    return min(1.0, 2 * ways / (1 << differing))


def holm(p_values: Sequence[float]) -> list[float]:
    """Return p-values corrected by Holm's method, so that many comparisons give no more false verdicts than one."""
    corrected = list(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, p_values[index] * (len(p_values) - rank))
        corrected[index] = min(1.0, highest)
    return corrected
