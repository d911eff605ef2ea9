"""What a chat is told of a run, in words for both the person and the model."""

import time
from collections import Counter

from atomic.control.lifecycle import Lifecycle, Notice
from atomic.journal.codec import plain
from atomic.journal.state import RunState
from atomic.values.records import dump
from atomic.values.terminal import duration

NOTIFY_ON = [
    "started",
    "completed",
    "failed",
    "blocked",
    "cancelled",
    "budget_warning",
    "awaiting_input",
    "paused",
    "quit",
    "resumed",
]
LONGEST_DETAIL = 4000

_ORIGINS = {"agent": ", which you started,", "user": ", which the user started,"}
_BY_USER = {"start": "started", "resume": "resumed", "pause": "paused", "quit": "quit", "cancel": "cancelled"}
_DELIBERATE = " This was deliberate: do not resume it, or take over its work, unless the user asks."


def progress(state: RunState) -> str:
    stages = [node for node in state.nodes if node.start.kind == "stage"]
    counts = Counter(node.status for node in stages)
    active = ", ".join(node.start.name for node in stages if node.status == "running")[:300]
    done = f"{counts['completed'] + counts['failed']} of {len(stages)} stages are done"
    return f"{done} after {duration(state.work.read(time.time()))}." + (f" At work: {active}." if active else "")


def notice_of(state: RunState, event: Lifecycle) -> Notice | None:
    """An agent's own requests make none, because the tool's reply has told it."""
    run = f"Workflow {event.name} (run {event.run_id}){_ORIGINS.get(event.origin or '', '')}"
    summary = (state.notes.get("summary") or {}).get("text", "")

    def notice(kind: str, text: str, *, wakes: bool = False, for_model: bool = True) -> Notice:
        text = text if len(text) < LONGEST_DETAIL else f"{text[:LONGEST_DETAIL]}… See its status for the rest."
        return Notice(event.run_id, event.name, kind, text.rstrip(), wakes, for_model)

    match event:
        case Lifecycle(target="run", action=str(action), actor=str(actor)) if actor.partition(":")[0] == "user":
            kind = _BY_USER[action]
            more = {"quit": _DELIBERATE, "cancelled": _DELIBERATE, "resumed": summary and f" So far: {summary}"}
            return notice(kind, f"The user {kind} workflow {event.name} (run {event.run_id}).{more.get(kind, '')}")
        case Lifecycle(target="run", status="completed" | "skipped" | "cancelled") if event.action != "cancel":
            result = "" if state.last.result is None else f" Result: {dump(plain(state.last.result)).decode()}"
            return notice(
                "completed", f"{run} ended as {event.status}. {event.message or ''}".rstrip() + result, wakes=True
            )
        case Lifecycle(target="run", status="failed"):
            return notice("failed", f"{run} failed. {event.message}", wakes=True)
        case Lifecycle(target="run", status="blocked"):
            spent = state.last.error and state.last.error.code == "budget_exceeded"
            ask = "\nAsk the user before raising the budget." if spent else ""
            return notice("blocked", f"{run} is blocked. {event.message}{ask}", wakes=True)
        case Lifecycle(target="gate", status="waiting", message=str(question)):
            return notice(
                "awaiting_input", f"Workflow {event.name} (run {event.run_id}) asks: {question}", for_model=False
            )
        case Lifecycle(target="warning", status="budget"):
            return notice("budget_warning", f"{run} is near its budget. {event.message}")
        case Lifecycle(target="heartbeat"):
            return notice("heartbeat", f"{run} is still running. {progress(state)} {summary}")
    return None
