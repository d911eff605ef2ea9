"""Decides which of a run's events people are told of.

It runs in the journal's writer, before the run's state has those events. An error's text may quote a file or a
command's output, so only its code is kept. Of a question, only the first line is.
"""

from collections.abc import Iterator, Sequence

import msgspec

from atomic.journal.events import Event, RunChanged, StepRestarted, StepStarted
from atomic.journal.outbox import QueuedNotice
from atomic.journal.state import RunState
from atomic.journal.step_data import StepDetails
from atomic.notifications.notifiers import Notifier
from atomic.values.secrets import error_text
from atomic.values.terminal import one_line

_QUESTION_CHARACTERS = 200


class Cause(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a notice is about. It is the body of a queued notice."""

    kind: str
    run_id: str
    workflow: str
    detail: str = ""
    """The first line of a question, or the code of an error."""
    step: int | None = None
    """The gate of a question."""
    resumable: bool = False


def notices_for(notifiers: Sequence[Notifier], state: RunState, events: Sequence[Event]) -> list[QueuedNotice]:
    """Return the notices to commit with the events that come next in a run."""
    notices = []
    for position, cause in _causes(state, events):
        for notifier in notifiers:
            if cause.kind in notifier.on:
                notice_id = f"{state.run_id}:{state.version + position + 1:08}:{notifier.id}"
                body = msgspec.json.encode(cause)
                notices.append(QueuedNotice(notice_id, state.created.project, notifier.id, events[position].at, body))
    return notices


def _causes(state: RunState, events: Sequence[Event]) -> Iterator[tuple[int, Cause]]:
    """Yield what the events give cause to tell, each with its event's position among them."""
    next_step = len(state.nodes)
    status = state.status
    for position, event in enumerate(events):
        if type(event) is StepStarted:
            if event.details and "question" in event.details:
                yield position, _question(state, next_step, event.details)
            next_step += 1
        elif type(event) is StepRestarted and event.step < len(state.nodes):
            gate = state.nodes[event.step]
            if "question" in gate.details:  # The link to its last attempt is dead now, even if that was still open.
                yield position, _question(state, event.step, event.details or gate.details)
        elif type(event) is RunChanged:
            ends_by_itself = event.status == "blocked" and event.until is not None
            if event.status != status and not ends_by_itself:
                code = one_line(error_text(event.error.code), 60) if event.error else ""
                resumable = event.status in ("blocked", "failed") and event.action != "exit"
                yield position, Cause(event.status, state.run_id, state.created.name, code, resumable=resumable)
            status = event.status


def _question(state: RunState, step: int, details: StepDetails) -> Cause:
    first_line = str(details["question"].get("message", "")).strip().partition("\n")[0]
    text = one_line(error_text(first_line[: 20 * _QUESTION_CHARACTERS]), _QUESTION_CHARACTERS)
    return Cause("question", state.run_id, state.created.name, text, step)
