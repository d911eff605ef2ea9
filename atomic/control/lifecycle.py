"""What happens to runs, as events for programs and as notices for a chat."""

import bisect
import operator
from collections.abc import Iterator
from typing import Any

import attrs

from atomic.control.node_views import Graph, NodeView
from atomic.control.updates import Update
from atomic.journal import events
from atomic.journal.code_events import CodeChosen, CodeKept
from atomic.journal.selectors import SHOWN
from atomic.journal.state import WAITS, Node
from atomic.values.records import Json, milliseconds


@attrs.frozen(kw_only=True)
class LifecycleEvent:
    """A change of status of a run or a step, a warning or a heartbeat. The `lifecycle` subscription gives these."""

    run_id: str
    name: str
    """The workflow's name."""
    target: str
    """`run`, `heartbeat`, `warning`, or the kind of a step. With `details` it may also be `log` or `release`."""
    status: str
    """The new status, or for a warning its kind."""
    at: float = milliseconds()
    action: str | None = None
    """The request that changed the run's status, if one did."""
    actor: str | None = None
    """Who caused this event."""
    origin: str | None = None
    """Who launched the run."""
    session: str | None = None
    """The chat that launched or resumed the run."""
    node_id: str | None = None
    node_name: str | None = None
    node_index: int | None = None
    message: str | None = None
    """An error, a gate's question, or the text of a warning or a log line."""
    version: int | None = None
    """The run's version after this event, which `since` takes. A heartbeat and a release have none."""
    node: NodeView | None = None
    """With `details`, the step as it is when the event is read."""


@attrs.frozen
class Notice:
    """What a chat is told of one of its runs."""

    run_id: str
    name: str
    """The workflow's name."""
    kind: str
    """`heartbeat`, or one of the kinds that the setting `workflowNotifications.notifyOn` lists."""
    text: str
    """The whole notice, as the chat's model reads it."""
    detail: str
    """What the text tells beyond the run and the kind of change, without its words for the model."""
    wakes: bool
    """Whether the chat's model should get a turn for it."""
    for_model: bool
    """Whether it enters the model's context at all."""
    result: Json = None
    """The result of a run that has ended, which `detail` has as text that may be cut short."""
    reason: str = ""
    """What `detail` says of such a run apart from its result."""


def run_event(update: Update, target: str, status: str, at: float, **fields: Any) -> LifecycleEvent:
    """Return a lifecycle event of the update's run."""
    created = update.state.created
    return LifecycleEvent(
        run_id=created.run_id,
        name=created.name,
        origin=created.origin,
        session=update.session,
        target=target,
        status=status,
        at=at,
        **fields,
    )


def lifecycle_events(update: Update, *, details: bool = False) -> Iterator[LifecycleEvent]:
    """Give the lifecycle events of an update. `details` adds log lines, the release, and each step's view."""
    state = update.state
    graph = Graph(state, owned=update.owner is not None) if details else None
    for version, event in enumerate(update.events, update.version - len(update.events) + 1):
        match event:
            case events.StepStarted() if event.kind in SHOWN:
                index = bisect.bisect_left(state.nodes, version, key=operator.attrgetter("opened"))
                yield _step_event(update, state.nodes[index], event, version, graph)
            case events.StepRestarted() | events.StepFinished() | events.StepMarked():
                node = state.nodes[event.step]
                if node.start.kind in SHOWN:
                    yield _step_event(update, node, event, version, graph)
            case _:
                if of_run := run_level_event(update, event, version, logs=details):
                    yield of_run
    if details and update.released:
        yield release_event(update)


def run_level_event(update: Update, event: events.Event, version: int, *, logs: bool) -> LifecycleEvent | None:
    """Return the event for a change of the run's status, a warning, or with `logs` a log line. Others have none."""
    match event:
        case events.RunChanged():
            action = "resume" if event.action == "unpause" else event.action  # People ask for both with `resume`.
            message = event.error.message if event.error else event.reason
            fields = {"action": action, "actor": event.actor, "message": message, "version": version}
            return run_event(update, "run", event.status, event.at, **fields)
        case events.Warned():
            return run_event(update, "warning", event.kind, event.at, message=event.text, version=version)
        case CodeChosen(is_move=True):
            message = f"Run {update.state.run_id[:8]} goes on with today's code."
            return run_event(update, "warning", "code", event.at, message=message, version=version)
        case CodeKept():
            return run_event(update, "warning", "code", event.at, message=event.text, version=version)
        case events.Logged() if logs:
            return run_event(update, "log", "running", event.at, message=event.text, version=version)
    return None


def release_event(update: Update) -> LifecycleEvent:
    """Return the event for a run that this process has let go, with the run's error if it has one.

    If the process had to let it go, the action is `stop`, and the message says why.
    """
    state = update.state
    if update.failure:
        return run_event(update, "release", state.status, state.updated_at, action="stop", message=str(update.failure))
    message = state.last.error.message if state.last.error else None
    return run_event(update, "release", state.status, state.updated_at, message=message)


_StepEvent = events.StepStarted | events.StepRestarted | events.StepFinished | events.StepMarked


def _step_event(update: Update, node: Node, event: _StepEvent, version: int, graph: Graph | None) -> LifecycleEvent:
    """Return the event for a step. The status comes from the journal's event, since the node may have moved on."""
    error = None
    actor = None
    status: str
    if isinstance(event, events.StepFinished):
        error = event.error
        actor = event.actor
        status = "completed"
        if error:
            status = "cancelled" if error.code == "cancelled" else "failed"
    elif isinstance(event, events.StepMarked):
        error = node.error
        actor = event.actor
        status = event.status
    else:
        status = "waiting" if node.start.kind in WAITS else "running"
    question = (node.details or {}).get("question", {})
    return run_event(
        update,
        node.start.kind,
        status,
        event.at,
        actor=actor,
        node_id=update.state.node_id(node),
        node_name=node.start.name,
        node_index=node.index,
        message=error.message if error else question.get("message"),
        version=version,
        node=graph.view(node) if graph else None,
    )
