"""What a chat is told of a run, in words for both the person and the model."""

import attrs

from atomic.control.lifecycle import LifecycleEvent, Notice
from atomic.control.views import run_view
from atomic.journal.codec import plain
from atomic.journal.state import RunState
from atomic.values.records import Json, dump
from atomic.values.settings import Settings
from atomic.values.terminal import duration

NOTIFY_ON = [
    "started",
    "completed",
    "failed",
    "blocked",
    "cancelled",
    "budget_warning",
    "edited",
    "awaiting_input",
    "paused",
    "quit",
    "resumed",
]
"""The default of the setting `workflowNotifications.notifyOn`."""
LONGEST_DETAIL = 4000
"""The most characters of a result or an error that a notice holds."""

_ORIGINS = {"agent": ", which you started,", "user": ", which the user started,"}
_KIND_OF_ACTION = {"start": "started", "resume": "resumed", "pause": "paused", "quit": "quit", "cancel": "cancelled"}
_DELIBERATE = "This was deliberate: do not resume it, or take over its work, unless the user asks."


def wanted_kinds(settings: Settings) -> set[str]:
    """Return the kinds of notice that the settings ask for. A workflow asks for its own heartbeats."""
    kinds = settings.get("workflowNotifications.notifyOn", list[str], NOTIFY_ON)
    if settings.get("workflowNotifications.enabled", bool, True):
        return {"heartbeat", *kinds}
    return {"heartbeat"}


def notice_of(state: RunState, event: LifecycleEvent) -> Notice | None:
    """Return the notice for an event, if it has one. An agent's own requests have none: the tool's reply told it."""
    run = f"Workflow {event.name} (run {event.run_id}){_ORIGINS.get(event.origin or '', '')}"
    summary = state.summary.text if state.summary else ""
    message = event.message or ""
    by_user = (event.actor or "").partition(":")[0] == "user"

    match event:
        case LifecycleEvent(target="run", action=str(action)) if by_user and action in _KIND_OF_ACTION:
            kind = _KIND_OF_ACTION[action]
            advice = ""
            if kind in ("quit", "cancelled"):
                advice = _DELIBERATE
            elif kind == "resumed" and summary:
                advice = f"So far: {summary}"
            return _notice(event, kind, f"The user {kind} workflow {event.name} (run {event.run_id}).", advice=advice)
        case LifecycleEvent(target="run", status="completed" | "skipped" | "cancelled") if event.action != "cancel":
            return _notice_of_end(event, run, plain(state.last.result))
        case LifecycleEvent(target="run", status="failed"):
            return _notice(event, "failed", f"{run} failed.", message, wakes=True)
        case LifecycleEvent(target="run", status="blocked"):
            over_budget = state.last.error and state.last.error.code == "budget_exceeded"
            advice = "Ask the user before raising the budget." if over_budget else ""
            return _notice(event, "blocked", f"{run} is blocked.", message, advice=advice, wakes=True)
        case LifecycleEvent(target="gate", status="waiting", message=str()):
            return _notice(event, "awaiting_input", f"Workflow {event.name} (run {event.run_id}) asks:", message)
        case LifecycleEvent(target="warning", status="budget"):
            return _notice(event, "budget_warning", f"{run} is near its budget.", message)
        case LifecycleEvent(target="warning", status="code"):
            return _notice(event, "edited", f"{run} has been edited.", message)
        case LifecycleEvent(target="heartbeat"):
            detail = _joined(_progress(state, event.at), summary)
            return _notice(event, "heartbeat", f"{run} is still running.", detail)
    return None


def _notice_of_end(event: LifecycleEvent, run: str, result: Json) -> Notice:
    opening = f"{run} has completed."
    reason = event.message or ""
    if event.status != "completed":
        opening = f"{run} has ended."
        reason = _joined(f"It exited as {event.status}.", reason)
    detail = reason if result is None else _joined(reason, f"Result: {dump(result).decode()}")
    return attrs.evolve(_notice(event, "completed", opening, detail, wakes=True), result=result, reason=reason)


def _notice(
    event: LifecycleEvent, kind: str, opening: str, detail: str = "", *, advice: str = "", wakes: bool = False
) -> Notice:
    detail = detail.strip()
    if len(detail) > LONGEST_DETAIL:
        detail = f"{detail[:LONGEST_DETAIL]}… See its status for the rest."
    return Notice(
        run_id=event.run_id,
        name=event.name,
        kind=kind,
        text=_joined(opening, detail, advice),
        detail=detail,
        wakes=wakes,
        for_model=kind != "awaiting_input",
    )


def _joined(*sentences: str) -> str:
    return " ".join(sentence for sentence in sentences if sentence)


def _progress(state: RunState, now: float) -> str:
    run = run_view(state, None)
    text = f"{run.stages_ended} of {run.stages_started} stages are done after {duration(state.work.read(now))}."
    if run.active_stages:
        text += f" At work: {', '.join(run.active_stages)[:300]}."
    return text
