"""What a session shows: its agent's events, and a few of its own."""

import contextlib
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import attrs

from atomic.actors.chat.messages import Idle
from atomic.actors.core import Feed
from atomic.agent.events import AgentEvent
from atomic.control.lifecycle import Notice
from atomic.control.views import PendingInput


@attrs.frozen
class WorkflowNotice:
    """One of the session's runs has news."""

    tag: ClassVar = "workflow_notice"
    notice: Notice


@attrs.frozen
class WorkflowReply:
    """A prompt that began with `/workflow` was carried out, and the operation gave this reply."""

    tag: ClassVar = "workflow_reply"
    operation: str
    reply: Any


@attrs.frozen
class QuestionAsked:
    """The agent, a tool or an extension has put a question to the person."""

    tag: ClassVar = "question"
    question: PendingInput


@attrs.frozen
class QuestionClosed:
    """A question has been answered, declined or withdrawn."""

    tag: ClassVar = "question_closed"
    prompt_id: str


SessionEvent: TypeAlias = AgentEvent | Idle | WorkflowNotice | WorkflowReply | QuestionAsked | QuestionClosed
Listener: TypeAlias = Callable[[SessionEvent], object]


class Subscribers:
    """The listeners and channels that get a session's events."""

    def __init__(self, diagnose: Callable[[str, str], None]) -> None:
        self._diagnose = diagnose
        self._listeners: list[Listener] = []
        self.feed: Feed[SessionEvent] = Feed()

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Add a listener, and return a function that removes it."""

        def unsubscribe() -> None:
            with contextlib.suppress(ValueError):
                self._listeners.remove(listener)

        self._listeners.append(listener)
        return unsubscribe

    def publish(self, event: SessionEvent) -> None:
        """Give the event to every subscriber. A listener's error is reported, and stops nothing."""
        self.feed.publish(event)
        for listener in tuple(self._listeners):
            try:
                listener(event)
            except Exception as error:
                self._diagnose("session", f"A listener failed on {event.tag}: {error!r}")
