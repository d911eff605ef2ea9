"""What a run says in reply to a request."""

from typing import Any

from atomic.actors.requests import Outcome
from atomic.journal.selectors import question_of
from atomic.journal.state import Node, RunState


def outcome(state: RunState, action: str, status: Any, message: str, **more: Any) -> Outcome:
    return Outcome(action, state.run_id, status, message, state.status, **more)


def stopped(state: RunState, action: str, **more: Any) -> Outcome:
    run = state.run_id[:8]
    if state.status == "cancelled":
        return outcome(state, action, "cancelled", f"Run {run} is cancelled.", **more)
    return outcome(state, action, "paused", f"Run {run} is paused.", next_step=f"atomic resume {run}", **more)


def unchanged(state: RunState, action: str) -> Outcome:
    return outcome(state, action, "noop", f"Run {state.run_id[:8]} is already {state.status}.")


def answered(state: RunState, gate: Node, next_step: str | None = None) -> Outcome:
    message = f"Answered {question_of(gate).message!r}."
    return outcome(state, "answer", "ok", message, stage_id=state.node_id(gate), next_step=next_step)
