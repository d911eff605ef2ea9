"""A fork's reports: what it may reuse, as it starts, and what it did reuse."""

from collections.abc import Iterator, Mapping, Sequence

import attrs

from atomic.control.views import RunView
from atomic.fork.lineage import is_question, is_work, key_of, ruled_out
from atomic.journal.codec import plain
from atomic.journal.events import RunCreated
from atomic.journal.fork_events import ForkPlan
from atomic.journal.selectors import question_of
from atomic.journal.state import Node, RunState
from atomic.values.records import Json

_MOST_LISTED = 20


@attrs.frozen
class StepReport:
    """Whether a fork reuses one step. `source_index` is that of the same step in the source, if it had one."""

    index: int
    kind: str
    name: str
    reused: bool
    reason: str | None
    """Why it is not reused."""
    source_index: int | None = None


@attrs.frozen
class GateReport:
    """A question of the source, which the fork asks again unless `replies` has its index."""

    index: int
    name: str
    message: str
    answer: Json
    """The answer that it got in the source, if any."""


@attrs.frozen
class StaleStep:
    """A step of the source that could have read a file which someone else has changed since."""

    index: int
    name: str
    reason: str


@attrs.frozen
class Eligibility:
    """Which of the source's steps a fork may reuse, as judged before its body runs.

    `reusable` is the most that can be reused, because an edit of the workflow shows only when the body reaches it.
    """

    source_run_id: str
    inputs_changed: bool
    reusable: int
    steps: tuple[StepReport, ...]
    gates: tuple[GateReport, ...]
    stale: tuple[StaleStep, ...] = ()
    """Those among the reusable steps that may be stale."""


@attrs.frozen
class ForkReport:
    """Which of a fork's steps so far were reused, and why each of the others ran."""

    source_run_id: str
    reused: int
    ran: int
    steps: tuple[StepReport, ...]


@attrs.frozen(kw_only=True)
class Forked(RunView):
    """A fork that has just started, and what it may reuse."""

    eligibility: Eligibility


def _obstacles(source: RunState, plan: ForkPlan) -> Iterator[tuple[Node, str | None]]:
    """Yield each step of the source, with why no workflow could reuse it under this plan, or `None`."""
    blocking: dict[int, str] = {}  # For each step that is not reused, the reason that this gives those after it.
    reason_by_parents: dict[int, str | None] = {}  # Siblings share one tuple of parents, which may be long.
    for node in source.nodes:
        start = node.start
        if not is_work(source, node):
            continue
        if not blocking:
            earlier_reason = None
        elif not node.parents and start.within is not None:
            earlier_reason = blocking.get(start.within)
        else:
            if id(node.parents) not in reason_by_parents:
                reasons = (blocking[index] for index in node.parents if index in blocking)
                reason_by_parents[id(node.parents)] = next(reasons, None)
            earlier_reason = reason_by_parents[id(node.parents)]

        why = ruled_out(source, plan, node) or earlier_reason
        if not why and not node.outcome and not start.block:
            why = "it had not finished"
        if why:
            blocking[node.index] = earlier_reason or f"it comes after {start.name!r}, which is not reused"
            if node.parents:
                for outer in source.enclosing(node):
                    blocking[outer.index] = blocking[node.index]
        yield node, why or plan.repeated.get(node.index)  # One that is only repeated may spare those after it.


def steps_redone(source: RunState, plan: ForkPlan) -> set[int]:
    """Return the finished steps of the source that a fork with this plan cannot reuse, whatever its files are."""
    return {node.index for node, why in _obstacles(source, plan) if why and node.outcome}


def stale_steps(source: RunState, plan: ForkPlan, reasons: Mapping[int, str]) -> tuple[StaleStep, ...]:
    """Return those of the steps in `reasons` that a fork with this plan may reuse."""
    reusable = (node for node, why in _obstacles(source, plan) if why is None and node.index in reasons)
    return tuple(StaleStep(node.index, node.start.name, reasons[node.index]) for node in reusable)


def eligibility(source: RunState, plan: ForkPlan, created: RunCreated, stale: tuple[StaleStep, ...]) -> Eligibility:
    """Return what the fork that `created` begins may reuse of its source."""
    steps = []
    gates = []
    for node, why in _obstacles(source, plan):
        if is_question(source, node):
            answer = node.outcome.value if node.outcome else None
            gates.append(GateReport(node.index, node.start.name, question_of(node).message, answer))
        elif not node.start.block:
            steps.append(_step_report(node, why, source_index=node.index))
    return Eligibility(
        source_run_id=source.run_id,
        inputs_changed=plain(created.inputs) != plain(source.created.inputs),
        reusable=sum(step.reused for step in steps),
        steps=tuple(steps),
        gates=tuple(gates),
        stale=stale,
    )


def describe_stale(steps: Sequence[StaleStep]) -> str:
    """Return the lines that tell which steps may be stale, and why."""
    lines = ["These steps may be stale, because of changes to files that they could have read:"]
    lines += [f"  {step.name}: {step.reason}" for step in steps[:_MOST_LISTED]]
    if len(steps) > _MOST_LISTED:
        lines.append(f"  and {len(steps) - _MOST_LISTED:,} more")
    return "\n".join(lines)


def _step_report(node: Node, why: str | None, source_index: int | None) -> StepReport:
    start = node.start
    return StepReport(node.index, start.kind, start.name, reused=not why, reason=why, source_index=source_index)


def report(fork: RunState, source: RunState | None) -> ForkReport:
    """Return what a fork has reused so far. `source` is `None` if that run is gone."""
    source_indexes = {key_of(node): node.index for node in source.nodes} if source else {}
    steps = tuple(
        _step_report(node, fork.verdicts[node.index].why, source_indexes.get(key_of(node)))
        for node in fork.nodes
        if node.index in fork.verdicts
    )
    reused = sum(step.reused for step in steps)
    return ForkReport(str(fork.created.forked_from), reused=reused, ran=len(steps) - reused, steps=steps)
