"""Turns the results of trials into an eval's figures: pass rates, costs, times and comparisons."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import attrs

from atomic.evals.statistics import SIGNIFICANCE, holm, sign_test, wilson_interval
from atomic.values.plurals import counted

Outcome: TypeAlias = Literal["passed", "failed", "outage", "not rebuilt", "unfinished"]


@attrs.frozen
class TrialResult:
    """What became of one trial."""

    case_id: str
    case: str
    variant: str
    outcome: Outcome
    reason: str = ""
    """Why it did not pass."""
    run_id: str | None = None
    inputs: str | None = None
    """The start of its inputs, as JSON."""
    answer: str | None = None
    """The start of its result, as JSON."""
    gate: str | None = None
    """The unanswered question, or other wait, at which it was ended."""
    cost: float = 0.0
    tokens: int = 0
    seconds: float = 0.0
    models: tuple[str, ...] = ()

    @property
    def counts(self) -> bool:
        """Whether it says something about its variant."""
        return self.outcome in ("passed", "failed")


@attrs.frozen(kw_only=True)
class VariantFigures:
    """The figures of one variant. All but the last two are of the trials that passed or failed."""

    name: str
    cases: int
    trials: int
    passed: int
    pass_rate: float | None
    """The mean of its cases' own pass rates."""
    interval: tuple[float, float] | None
    cost: float
    cost_per_pass: float | None
    tokens: int
    median_seconds: float | None
    models: tuple[str, ...]
    ended_at_gates: Mapping[str, int]
    outages: int
    unfinished: int


@attrs.frozen(kw_only=True)
class Comparison:
    """Two variants, on the cases in which both have a trial that counts."""

    first: str
    second: str
    cases: int
    first_better: int
    second_better: int
    p_value: float
    """Of the sign test, corrected for the number of comparisons."""

    @property
    def winner(self) -> str | None:
        """The better variant, or `None` if there are too few cases to tell."""
        if self.p_value >= SIGNIFICANCE:
            return None
        return self.first if self.first_better > self.second_better else self.second

    def __str__(self) -> str:
        if self.first_better == self.second_better == 0:
            cases = counted(self.cases, "case")
            return f"{self.first} and {self.second} differ in none of {cases}: too few to tell them apart."
        verdict = f"{self.winner} is better" if self.winner else "too few to tell"
        chance = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.3f}"
        return (
            f"{self.first} did better in {self.first_better:,} of {self.cases:,} cases, "
            f"and {self.second} in {self.second_better:,}: {verdict} ({chance})."
        )


def rates_by_case(trials: Sequence[TrialResult], variant: str) -> dict[str, float]:
    """Return the share of a variant's trials that passed, by the id of each case in which any counts."""
    passes = defaultdict(list)
    for trial in trials:
        if trial.variant == variant and trial.counts:
            passes[trial.case_id].append(trial.outcome == "passed")
    return {case: sum(repeats) / len(repeats) for case, repeats in passes.items()}


def figures_of(trials: Sequence[TrialResult], variant: str) -> VariantFigures:
    """Return a variant's figures."""
    own = [trial for trial in trials if trial.variant == variant]
    counting = [trial for trial in own if trial.counts]
    outcomes = Counter(trial.outcome for trial in own)
    rates = rates_by_case(own, variant).values()
    cost = sum(trial.cost for trial in counting)
    return VariantFigures(
        name=variant,
        cases=len(rates),
        trials=len(counting),
        passed=outcomes["passed"],
        pass_rate=statistics.fmean(rates) if rates else None,
        interval=wilson_interval(sum(rates), len(rates)) if rates else None,
        cost=cost,
        cost_per_pass=cost / outcomes["passed"] if outcomes["passed"] else None,
        tokens=sum(trial.tokens for trial in counting),
        median_seconds=statistics.median(trial.seconds for trial in counting) if counting else None,
        models=tuple(sorted({model for trial in counting for model in trial.models})),
        ended_at_gates=dict(Counter(trial.gate for trial in counting if trial.gate)),
        outages=outcomes["outage"],
        unfinished=outcomes["unfinished"],
    )


def compare(trials: Sequence[TrialResult], variants: Sequence[str]) -> list[Comparison]:
    """Compare each two variants that have a case in common, case by case."""
    rates = {variant: rates_by_case(trials, variant) for variant in variants}
    comparisons = []
    for first, second in itertools.combinations(variants, 2):
        leads = [rate - rates[second][case] for case, rate in rates[first].items() if case in rates[second]]
        wins, losses = sum(lead > 0 for lead in leads), sum(lead < 0 for lead in leads)
        if leads:
            comparisons.append(
                Comparison(
                    first=first,
                    second=second,
                    cases=len(leads),
                    first_better=wins,
                    second_better=losses,
                    p_value=sign_test(wins, losses),
                )
            )
    corrected = holm([each.p_value for each in comparisons])
    return [attrs.evolve(each, p_value=p_value) for each, p_value in zip(comparisons, corrected, strict=True)]
