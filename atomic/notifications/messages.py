"""Words what a notifier is told."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import attrs

from atomic.journal.outbox import QueuedNotice
from atomic.journal.selectors import question_of
from atomic.journal.state import RunState
from atomic.notifications.causes import Cause
from atomic.notifications.links import ANSWER_PATH, QuestionLink
from atomic.pages.masking import masked, without_cut_word
from atomic.values import limits
from atomic.values.plurals import counted

_HAPPENED = {"blocked": "is blocked", "failed": "has failed", "completed": "is done", "cancelled": "was cancelled"}
_MOST_NAMES = 3


@attrs.frozen(kw_only=True)
class Message:
    """What a notifier is given. A command reads it as JSON."""

    id: str
    """The same each time that it is sent, so that a receiver can drop a repeat."""
    kind: str
    run_id: str | None
    workflow: str | None
    message: str
    link: str | None = attrs.field(repr=False)


def about_question(notice: QueuedNotice, cause: Cause, state: RunState, root: str | None, key: bytes | None) -> Message:
    """Return the message for an open question.

    `root` is the address of the pages, if there is one. With the `key` of links, the link needs no token.
    """
    assert cause.step is not None
    gate = state.nodes[cause.step]
    short_id = cause.run_id[:8]
    text = f"{cause.workflow} ({short_id}) asks: {masked(without_cut_word(cause.detail))}"
    if root is None:
        value = "yes" if question_of(gate).kind in ("confirm", "review") else "VALUE"
        text += f"\nAnswer with: atomic answer {short_id} {value} --prompt {state.node_id(gate)} --resume"
        return _message(notice.id, cause, text, None)
    digits = state.node_id(gate).partition(":")[2]
    if key is None:
        return _message(notice.id, cause, text, f"{root}/runs/{cause.run_id}/questions/{digits}")
    link = QuestionLink(cause.run_id, digits, gate.attempts, int(notice.at + limits.LINK_SECONDS))
    return _message(notice.id, cause, text, root + ANSWER_PATH + link.signed(key))


def about_run(notice_id: str, cause: Cause, root: str | None) -> Message:
    """Return the message for a run that has stopped or ended."""
    short_id = cause.run_id[:8]
    why = f" ({cause.detail})" if cause.detail and cause.detail != cause.kind else ""
    text = f"{cause.workflow} ({short_id}) {_HAPPENED[cause.kind]}{why}."
    if root is None:
        return _message(notice_id, cause, f"{text}\nSee: atomic status {short_id}", None)
    return _message(notice_id, cause, text, f"{root}/runs/{cause.run_id}")


def _message(notice_id: str, cause: Cause, text: str, link: str | None) -> Message:
    return Message(
        id=_message_id([notice_id]),
        kind=cause.kind,
        run_id=cause.run_id,
        workflow=cause.workflow,
        message=text,
        link=link,
    )


def summary(notice_ids: Sequence[str], causes: Sequence[Cause], root: str | None) -> Message:
    """Return one message in place of many."""
    names = list(dict.fromkeys(cause.workflow for cause in causes))
    run_ids = {cause.run_id for cause in causes}
    subject = ", ".join(names[:_MOST_NAMES])
    if len(names) > _MOST_NAMES:
        subject += " and others"
    counts = ", ".join(_counted(kind, count) for kind, count in Counter(cause.kind for cause in causes).items())
    text = f"{subject}: {counts}."
    if root is None:
        text += "\nSee: atomic status"
    run_id = causes[0].run_id if len(run_ids) == 1 else None
    return Message(
        id=_message_id(notice_ids),
        kind="summary",
        run_id=run_id,
        workflow=names[0] if len(names) == 1 else None,
        message=text,
        link=root and (f"{root}/runs/{run_id}" if run_id else f"{root}/"),
    )


def _counted(kind: str, count: int) -> str:
    if kind == "question":
        return counted(count, "new question")
    return f"{counted(count, 'run')} {kind}"


def _message_id(notice_ids: Sequence[str]) -> str:
    return hashlib.sha256(" ".join(notice_ids).encode()).hexdigest()[:24]
