"""A fork's reports: what it may reuse as it is admitted, and what it did."""

import attrs

from atomic.control.views import RunView
from atomic.fork.lineage import is_question, is_work, key_of, ruled_out
from atomic.journal.codec import plain
from atomic.journal.events import RunCreated
from atomic.journal.fork_events import ForkPlan
from atomic.journal.selectors import question_of
from atomic.journal.state import RunState
from atomic.values.records import Json


@attrs.frozen
class StepReport:
    index: int
    kind: str
    name: str
    reused: bool
    reason: str | None
    """Why it is not."""
    source_index: int | None = None


@attrs.frozen
class GateReport:
    """A question of the source, which the fork asks again unless `replies` has its index."""

    index: int
    name: str
    message: str
    answer: Json
    """The source's, if it had one."""


@attrs.frozen
class Eligibility:
    """Of the source's steps, before the body runs. It is the most that can be reused: an edit shows when reached."""

    source_run_id: str
    inputs_changed: bool
    reusable: int
    steps: tuple[StepReport, ...]
    gates: tuple[GateReport, ...]


@attrs.frozen
class ForkReport:
    """Of the fork's own steps so far."""

    source_run_id: str
    reused: int
    ran: int
    steps: tuple[StepReport, ...]


@attrs.frozen(kw_only=True)
class Forked(RunView):
    eligibility: Eligibility


def eligibility(source: RunState, plan: ForkPlan, created: RunCreated) -> Eligibility:
    steps, gates = [], []
    spoiled: dict[int, str] = {}
    joins: dict[int, str | None] = {}  # Siblings share one tuple of parents, which may be long.
    for node in source.nodes:
        start = node.start
        if not is_work(source, node):
            continue
        if id(node.parents) not in joins:
            joins[id(node.parents)] = next((spoiled[index] for index in node.parents if index in spoiled), None)
        before = joins[id(node.parents)] if node.parents or start.within is None else spoiled.get(start.within)
        why = (
            ruled_out(source, plan, node) or before or (None if node.outcome or start.block else "it had not finished")
        )
        if why:
            spoiled[node.index] = before or f"it comes after {start.name!r}, which is not reused"
        if is_question(source, node):
            answer = node.outcome and node.outcome.value
            gates.append(GateReport(node.index, start.name, question_of(node).message, answer))
        elif not start.block:
            steps.append(StepReport(node.index, start.kind, start.name, not why, why, node.index))
        if why and node.parents:
            spoiled |= {outer.index: spoiled[node.index] for outer in source.enclosing(node)}
    changed = plain(created.inputs) != plain(source.created.inputs)
    return Eligibility(source.run_id, changed, sum(step.reused for step in steps), tuple(steps), tuple(gates))


def report(fork: RunState, source: RunState | None) -> ForkReport:
    twins = {key_of(node): node.index for node in source.nodes} if source else {}
    steps = tuple(
        StepReport(node.index, node.start.kind, node.start.name, not verdict.why, verdict.why, twins.get(key_of(node)))
        for node in fork.nodes
        if (verdict := fork.verdicts.get(node.index))
    )
    reused = sum(step.reused for step in steps)
    return ForkReport(str(fork.created.forked_from), reused, len(steps) - reused, steps)
