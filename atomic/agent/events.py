"""What an agent shows while it works. Events are never stored."""

import contextlib
from collections.abc import Callable, Iterator
from typing import ClassVar, Literal, TypeAlias

import attrs

from atomic.models.protocol import Delta, Retrying
from atomic.values.messages import AssistantMessage, Message, ToolResult
from atomic.values.records import Json

CompactionReason = Literal["manual", "threshold", "overflow"]


@attrs.frozen
class AgentStart:
    """The agent begins or continues its work on a prompt."""

    tag: ClassVar = "agent_start"
    prompt_id: str


@attrs.frozen
class AgentEnd:
    """The work on a prompt has ended. One follows every `AgentStart`, whatever the outcome."""

    tag: ClassVar = "agent_end"
    prompt_id: str
    outcome: Literal["answered", "failed", "aborted"] = "answered"
    error: str | None = None


@attrs.frozen
class TurnStart:
    """A model request begins."""

    tag: ClassVar = "turn_start"
    model: str


@attrs.frozen
class TurnEnd:
    """The model has replied, and its tool calls have their results."""

    tag: ClassVar = "turn_end"
    message: AssistantMessage
    tool_results: tuple[ToolResult, ...] = ()


@attrs.frozen
class MessageAdded:
    """A whole message has entered the conversation. It replaces the deltas that led up to it."""

    tag: ClassVar = "message_end"
    message: Message
    origin: Literal["prompt", "message", "note"] | None = None
    """What a user's message is: a prompt, a message from outside the prompt, or a note from the turn loop."""
    sender: str | None = None
    """Who sent a user's message, if it was not the user."""


@attrs.frozen
class ToolStart:
    """A tool call begins, with these arguments."""

    tag: ClassVar = "tool_execution_start"
    tool_call_id: str
    tool_name: str
    args: Json = None


@attrs.frozen
class ToolUpdate:
    """A tool call that is still running has new output."""

    tag: ClassVar = "tool_execution_update"
    tool_call_id: str
    tool_name: str
    text: str
    """New output, to add to what came before."""


@attrs.frozen
class ToolEnd:
    """A tool call has its result, which is now recorded."""

    tag: ClassVar = "tool_execution_end"
    result: ToolResult


@attrs.frozen
class QueueUpdate:
    """The queue has changed, and these texts now wait to enter the conversation."""

    tag: ClassVar = "queue_update"
    steering: tuple[str, ...]
    follow_up: tuple[str, ...]


@attrs.frozen
class CompactionStart:
    """The agent begins to drop old lines from its context."""

    tag: ClassVar = "compaction_start"
    reason: CompactionReason


@attrs.frozen
class CompactionEnd:
    """A compaction has ended. The sizes are estimates of the next request."""

    tag: ClassVar = "compaction_end"
    reason: CompactionReason
    tokens_before: int
    tokens_after: int


@attrs.frozen
class AgentNotice:
    """An extension or an external agent has something to tell people. The model never sees it."""

    tag: ClassVar = "notice"
    text: str


@attrs.frozen
class StatusLine:
    """An extension sets one of its status lines, or clears it with `None`."""

    tag: ClassVar = "status_line"
    key: str
    text: str | None


AgentEvent: TypeAlias = (
    AgentStart
    | AgentEnd
    | TurnStart
    | TurnEnd
    | MessageAdded
    | Delta
    | Retrying
    | ToolStart
    | ToolUpdate
    | ToolEnd
    | QueueUpdate
    | CompactionStart
    | CompactionEnd
    | AgentNotice
    | StatusLine
)
Show: TypeAlias = Callable[[AgentEvent], None]
"""Passes an event to whoever is watching, and never waits."""


@contextlib.contextmanager
def showing_startup(show: Show, phase: str) -> Iterator[None]:
    """Show, as the status line `startup`, what holds up the agent's first request while the block lasts."""
    show(StatusLine("startup", phase))
    try:
        yield
    finally:
        show(StatusLine("startup", None))
