"""An eval's report, as data, as sentences and as a page."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import attrs

from atomic.evals.figures import Comparison, TrialResult, VariantFigures, rates_by_case
from atomic.pages.documents import render
from atomic.values.plurals import counted
from atomic.values.records import Json, to_json
from atomic.values.terminal import dollars, duration, one_line
from atomic.values.usage import Usage

COLUMNS = ("Variant", "Passed", "Pass rate", "95% interval", "Cost", "Per pass", "Median time")
_MOST_NAMED = 10
_MOST_CASES_SHOWN = 200


@attrs.frozen(kw_only=True)
class EvalReport:
    """All that an eval has found."""

    workflow: str
    stage: str | None
    method: str
    """A sentence that says when a trial passes."""
    variants: Sequence[VariantFigures]
    baseline: VariantFigures | None
    """What the past runs of a backtest did."""
    comparisons: Sequence[Comparison]
    trials: Sequence[TrialResult]
    not_rebuilt: Mapping[str, str]
    """The reason for each past run that is left out, by its id."""
    warnings: Sequence[str]
    usage: Usage
    """All that was spent, across commands, with scoring and with the trials that do not count."""
    stopped: str | None
    """Why it began no more work, if it did stop."""

    @property
    def rows(self) -> list[VariantFigures]:
        """The baseline, if there is one, and the variants."""
        return [self.baseline, *self.variants] if self.baseline else list(self.variants)

    def to_json(self) -> Json:
        """Return what `atomic eval --json` prints."""
        data = to_json(self)
        data["notRebuilt"] = [{"runId": run_id, "reason": reason} for run_id, reason in self.not_rebuilt.items()]
        for comparison, written in zip(self.comparisons, data["comparisons"], strict=True):
            written["winner"] = comparison.winner
        return data

    def remarks(self) -> list[str]:
        """Return what a reader must know beside the figures."""
        lines = list(self.warnings)
        for each in self.rows:
            for gate, count in each.ended_at_gates.items():
                lines.append(f"{each.name}: {counted(count, 'trial')} ended at {gate!r}, which had no answer.")
            if each.outages:
                outages = (trial for trial in self.trials if (trial.variant, trial.outcome) == (each.name, "outage"))
                reason = one_line(Counter(trial.reason for trial in outages).most_common(1)[0][0], 300)
                lines.append(f"{each.name}: {counted(each.outages, 'trial')} not counted, after an outage: {reason}")
            if each.unfinished:
                lines.append(f"{each.name}: {counted(each.unfinished, 'trial')} not counted, and yet to finish.")
            if each.tokens and not each.cost:
                lines.append(f"{each.name}: its {each.tokens:,} tokens are free, or have no known price.")
        for run_id, reason in list(self.not_rebuilt.items())[:_MOST_NAMED]:
            lines.append(f"Run {run_id[:8]} cannot be rebuilt, and is not counted. {one_line(reason, 300)}")
        if len(self.not_rebuilt) > _MOST_NAMED:
            lines.append(f"Nor can {len(self.not_rebuilt) - _MOST_NAMED:,} more, which --json lists.")
        return lines

    def to_html(self) -> str:
        """Return the report as one self-contained page."""
        differing, failing = self._cases_to_show()
        return render(
            "eval.html",
            report=self,
            columns=COLUMNS,
            cells=[cells_of(each) for each in self.rows],
            plot=Plot.of(self.rows),
            differing=differing,
            failing=failing,
            most=_MOST_CASES_SHOWN,
        )

    def _cases_to_show(self) -> tuple[list[list[TrialResult]], list[list[TrialResult]]]:
        """Return the trials of each case in which the variants differ, and of each other case that has a failure."""
        by_case = defaultdict(list)
        for trial in self.trials:
            by_case[trial.case_id].append(trial)
        rates = [rates_by_case(self.trials, each.name) for each in self.rows]
        differing, failing = [], []
        for case, trials in by_case.items():
            found = {of_variant[case] for of_variant in rates if case in of_variant}
            if len(found) > 1:
                differing.append(trials)
            elif found and found != {1.0}:
                failing.append(trials)
        return differing, failing


def cells_of(figures: VariantFigures) -> list[str]:
    """Return a variant's row of the table that has the heading `COLUMNS`."""
    if figures.pass_rate is None or figures.interval is None or figures.median_seconds is None:
        return [figures.name, "0 of 0", *["-"] * 5]
    low, high = figures.interval
    return [
        figures.name,
        f"{figures.passed:,} of {figures.trials:,}",
        percent(figures.pass_rate),
        f"{percent(low)} to {percent(high)}",
        dollars(figures.cost) if figures.cost else "-",
        dollars(figures.cost_per_pass) if figures.cost_per_pass else "-",
        duration(figures.median_seconds),
    ]


def percent(rate: float) -> str:
    """Return a rate as a whole percentage. One that is only near 0 or 1 is not rounded to them."""
    if 0 < rate < 0.01:
        return f"{max(rate, 0.001):.1%}"
    if 0.99 < rate < 1:
        return f"{min(rate, 0.999):.1%}"
    return f"{rate:.0%}"


@attrs.frozen
class Plot:
    """Pass rate against the cost of a trial, or against its time if nothing had a cost. Places are from 0 to 1."""

    measure: str
    ticks: Sequence[tuple[float, str]]
    points: Sequence[tuple[int, float, VariantFigures]]
    """Each variant's number in the table, its place along the axis, and its figures."""

    @classmethod
    def of(cls, rows: Sequence[VariantFigures]) -> "Plot":
        """Return the plot of the variants that have a trial that counts."""
        shown = {number: each for number, each in enumerate(rows, 1) if each.trials}
        by_cost = any(each.cost for each in shown.values())
        if by_cost:
            values = {number: each.cost / each.trials for number, each in shown.items()}
        else:
            values = {number: each.median_seconds or 0.0 for number, each in shown.items()}
        highest = max(values.values(), default=0.0) or 1.0
        magnitude = 10.0 ** math.floor(math.log10(highest / 4))
        step = next(magnitude * factor for factor in (1, 2, 5, 10, 20) if 4 * magnitude * factor > 1.05 * highest)
        decimals = max(0, -math.floor(math.log10(step)))
        labels = [f"${n * step:.{decimals}f}" if by_cost else f"{n * step:.{decimals}f} s" for n in range(5)]
        return cls(
            "cost of a trial" if by_cost else "median time of a trial",
            [(n / 4, label) for n, label in enumerate(labels)],
            [(number, values[number] / (4 * step), each) for number, each in shown.items()],
        )
