"""A run's steps as its pages show them, with where the time and the money went."""

import bisect
import time
from collections import defaultdict
from collections.abc import Iterable

import attrs

from atomic.control.node_views import NodeView
from atomic.control.views import RunView
from atomic.pages.masking import without_cut_word
from atomic.pages.text import shown
from atomic.values.terminal import dollars, duration, one_line
from atomic.values.usage import NO_USAGE, Usage

_TIME_SPENT_ON = {"stage": "Agents", "tool": "Tools", "gate": "Waiting for people", "timer": "Timers"}
_LONGEST_WAIT = 0.1
"""On the timeline, a stretch in which nothing works takes at most this share of the time in which something does."""

Span = tuple[float, float]


@attrs.frozen
class Step:
    """A step, with what follows from its run and from the time of day."""

    node: NodeView
    status: str
    title: str
    """Its title on one line and masked, after the name of the nested workflow that it is part of."""
    until: float
    """When it ended, or else the time up to which it is counted."""

    @property
    def key(self) -> str:
        """What stands for the step in an address."""
        return key_of(self.node.id)

    @property
    def took(self) -> str:
        """How long it has taken."""
        return duration(max(0.0, self.node.took_until(self.until)))

    @property
    def cost(self) -> str:
        """What it has spent in dollars, or nothing."""
        return dollars(self.node.usage.cost) if self.node.usage.cost else ""


def key_of(step_id: str) -> str:
    """Return the digits of a step's id, which operations take in place of the whole."""
    return step_id.partition(":")[2]


def purpose_of(run: RunView) -> str:
    """Return what a run is for: its label, or the start of its objective or prompt, or else nothing."""
    return "" if run.identity == run.run_id else without_cut_word(run.identity)


def steps_of(run: RunView, nodes: Iterable[NodeView]) -> list[Step]:
    """Return some of a run's nodes as steps. An unfinished one has the status that its run gives it."""
    now = run.ended_at or time.time()
    asking = {question.stage_id for question in run.awaiting_input}
    names: dict[str | None, str] = {}
    steps = []
    for node in nodes:
        names[node.id] = node.name
        status: str = node.mark
        if status == "running" and run.status == "crashed":
            status = "crashed"
        elif status == "running" and node.id in asking:
            status = "waiting"
        title = without_cut_word(node.title)
        if node.within in names:
            title = f"{names[node.within]} › {title}"
        steps.append(Step(node, status, one_line(shown(title), 250), node.ended_at or now))
    return steps


def _merged(steps: Iterable[Step]) -> list[Span]:
    """Return the stretches of time in which at least one of these steps was open, in order."""
    spans: list[Span] = []
    for start, end in sorted((step.node.started_at, step.until) for step in steps):
        if spans and start <= spans[-1][1]:
            spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
        else:
            spans.append((start, max(start, end)))
    return spans


def _length(spans: Iterable[Span]) -> float:
    return sum(end - start for start, end in spans)


class Timeline:
    """Places steps on an axis of time. A wait of days is drawn short, so that it does not hide minutes of work."""

    def __init__(self, steps: list[Step]) -> None:
        self.totals: dict[str, float] = {}
        """The seconds spent on each kind of step. Steps that were open together count once."""
        for kind, label in _TIME_SPENT_ON.items():
            if spans := _merged(step for step in steps if step.node.kind == kind):
                self.totals[label] = _length(spans)
        self.is_shortened = False
        self._times = [min((step.node.started_at for step in steps), default=0.0)]
        self._positions = [0.0]
        work = _merged(step for step in steps if step.node.kind in ("stage", "tool"))
        longest_wait = max(1.0, _LONGEST_WAIT * _length(work))
        last = max((step.until for step in steps), default=0.0)
        for start, end in [*work, (last, last)]:
            wait = start - self._times[-1]
            self.is_shortened |= wait > longest_wait
            position = self._positions[-1] + min(wait, longest_wait)
            self._times += [start, end]
            self._positions += [position, position + end - start]

    def bar(self, step: Step) -> tuple[float, float]:
        """Return where a step's bar starts and how long it is, in percent. Even the shortest can be seen."""
        start = min(99.5, self._percent(step.node.started_at))
        return round(start, 2), round(max(0.5, self._percent(step.until) - start), 2)

    def _percent(self, moment: float) -> float:
        after = bisect.bisect_right(self._times, moment, lo=1)
        if after == len(self._times) or not self._positions[-1]:
            return 100.0
        share = (moment - self._times[after - 1]) / (self._times[after] - self._times[after - 1] or 1)
        position = self._positions[after - 1] + share * (self._positions[after] - self._positions[after - 1])
        return 100 * position / self._positions[-1]


@attrs.frozen
class StageCost:
    """What the stages of one name have spent together."""

    name: str
    count: int
    usage: Usage


def cost_by_stage(run: RunView, most: int = 15) -> list[StageCost]:
    """Return what each stage has spent, the dearest first. After `most` rows, one more sums up the others."""
    usages = defaultdict(list)
    for node in run.nodes:
        if node.kind == "stage":
            usages[node.name].append(node.usage)
    costs = [StageCost(name, len(each), sum(each, NO_USAGE)) for name, each in usages.items()]
    costs.sort(key=lambda cost: (cost.usage.cost, cost.usage.tokens), reverse=True)
    if others := costs[most:]:
        count = sum(cost.count for cost in others)
        costs[most:] = [StageCost("Other stages", count, sum((cost.usage for cost in others), NO_USAGE))]
    return costs
