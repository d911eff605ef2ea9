"""What a chat is told of a run, in words for both the person and the model."""

import time

from atomic.control.lifecycle import Lifecycle, Notice
from atomic.control.views import run_view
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
_DELIBERATE = "This was deliberate: do not resume it, or take over its work, unless the user asks."


def progress(state: RunState) -> str:
    run = run_view(state, None)
    active = ", ".join(run.active_stages)[:300]
    done = f"{run.stages_ended} of {run.stages_started} stages are done"
    return f"{done} after {duration(state.work.read(time.time()))}." + (f" At work: {active}." if active else "")


def notice_of(state: RunState, event: Lifecycle) -> Notice | None:
    """An agent's own requests make none, because the tool's reply has told it."""
    run = f"Workflow {event.name} (run {event.run_id}){_ORIGINS.get(event.origin or '', '')}"
    summary = state.summary.text if state.summary else ""
    message = event.message or ""

    def notice(kind: str, lead: str, detail: str = "", advice: str = "", *, wakes: bool = False) -> Notice:
        detail = detail.strip()
        if len(detail) > LONGEST_DETAIL:
            detail = f"{detail[:LONGEST_DETAIL]}… See its status for the rest."
        text = " ".join(filter(None, [lead, detail, advice]))
        return Notice(event.run_id, event.name, kind, text, detail, wakes, for_model=kind != "awaiting_input")

    match event:
        case Lifecycle(target="run", action=str(action), actor=str(actor)) if actor.partition(":")[0] == "user":
            kind = _BY_USER[action]
            advice = {"quit": _DELIBERATE, "cancelled": _DELIBERATE, "resumed": summary and f"So far: {summary}"}
            lead = f"The user {kind} workflow {event.name} (run {event.run_id})."
            return notice(kind, lead, advice=advice.get(kind, ""))
        case Lifecycle(target="run", status="completed" | "skipped" | "cancelled") if event.action != "cancel":
            how = "" if event.status == "completed" else f"It exited as {event.status}."
            result = "" if state.last.result is None else f"Result: {dump(plain(state.last.result)).decode()}"
            lead = f"{run} has ended." if how else f"{run} has completed."
            return notice("completed", lead, " ".join(filter(None, [how, message, result])), wakes=True)
        case Lifecycle(target="run", status="failed"):
            return notice("failed", f"{run} failed.", message, wakes=True)
        case Lifecycle(target="run", status="blocked"):
            spent = state.last.error and state.last.error.code == "budget_exceeded"
            ask = "Ask the user before raising the budget." if spent else ""
            return notice("blocked", f"{run} is blocked.", message, ask, wakes=True)
        case Lifecycle(target="gate", status="waiting", message=str()):
            return notice("awaiting_input", f"Workflow {event.name} (run {event.run_id}) asks:", message)
        case Lifecycle(target="warning", status="budget"):
            return notice("budget_warning", f"{run} is near its budget.", message)
        case Lifecycle(target="heartbeat"):
            return notice("heartbeat", f"{run} is still running.", f"{progress(state)} {summary}")
    return None
