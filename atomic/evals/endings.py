"""Reads from a run's journal how a trial ended, before anything is scored."""

from typing import Literal

import attrs

from atomic.batch.spending import BatchSpending
from atomic.journal.events import RecordedError
from atomic.journal.state import WAITS, RunState
from atomic.models.chain import REFUSED_TO_ANSWER

_OUTAGE_CODES = (
    *("no_model", "auth_required", "quota_exceeded", "rate_limited", "unavailable", "no_sandbox"),
    *("model_failed", "agent_missing", "agent_failed"),
)
"""The errors that say nothing of how good a workflow or a model is."""


@attrs.frozen
class Ending:
    """How a trial's run ended.

    Attributes:
        kind: `result` and `gate` are scored, and `failed` counts as a wrong answer. The others are not counted.
        detail: The name of the gate, or the reason.
    """

    kind: Literal["result", "gate", "failed", "outage", "not rebuilt", "unfinished"]
    detail: str = ""

    @property
    def is_scored(self) -> bool:
        """Whether the trial has work that a scorer can judge."""
        return self.kind in ("result", "gate")


def _is_outage(error: RecordedError) -> bool:
    return error.code in _OUTAGE_CODES and REFUSED_TO_ANSWER not in error.message


def _outage_in(state: RunState) -> RecordedError | None:
    """Return the outage that stopped a run or one of its own steps. The workflow may have caught or wrapped it."""
    errors = [state.last.error]
    for node in state.nodes:
        verdict = state.verdicts.get(node.index)
        is_reused = verdict is not None and verdict.why is None
        if node.status == "failed" and not (is_reused or node.superseded):
            errors.append(node.error)
    return next((error for error in errors if error and _is_outage(error)), None)


def ending_of(state: RunState, spending: BatchSpending) -> Ending:
    """Return how a trial or its scoring has ended, for now or for good."""
    last = state.last
    if outage := _outage_in(state):
        return Ending("outage", outage.message)
    if state.status == "skipped" and state.created.forked_from:
        return Ending("not rebuilt", last.reason or "")
    if state.status == "failed" and last.error and _is_before_its_stage(state):
        return Ending("not rebuilt", f"It failed before the stage. {last.error.message}")
    if state.status in ("completed", "skipped"):
        return Ending("result")
    if state.status == "cancelled" and last.action == "cancel":
        for node in state.nodes:
            if node.start.kind in WAITS and node.outcome is None and node.ended_at == last.at:
                return Ending("gate", node.start.name)
    if state.final:
        return Ending("failed", f"It ended as {state.status}. {last.reason or ''}".strip())
    if last.error and (state.status == "failed" or _is_stuck(last.error, spending)):
        return Ending("failed", last.error.message)
    return Ending("unfinished", last.error.message if last.error else "")


def _is_before_its_stage(state: RunState) -> bool:
    """Return whether a run is a backtest that has not begun the stage that it is to try."""
    if state.fork_plan is None or state.fork_plan.last is None:
        return False
    _, kind, name, _ = state.fork_plan.last
    return not any((node.start.kind, node.start.name) == (kind, name) for node in state.nodes)


def _is_stuck(block: RecordedError, spending: BatchSpending) -> bool:
    """Return whether a run has blocked itself, by going in circles or by spending its workflow's own budget."""
    return block.code == "repeating" or (block.code == "budget_exceeded" and not spending.gave(block.message))
