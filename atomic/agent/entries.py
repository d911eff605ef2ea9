"""The stored entries of a conversation. An entry's id is its position in the history."""

import typing
from typing import ClassVar, Literal, TypeAlias

import attrs

from atomic.models.protocol import Effort
from atomic.values.errors import InvalidInput
from atomic.values.messages import AssistantMessage, Image, Text, ToolResult, UserMessage
from atomic.values.records import Json, dump, from_json, load, to_json


@attrs.frozen
class Input:
    """What the model is told: a prompt, a message from outside it, or a note from the turn loop."""

    tag: ClassVar = "input"
    text: str
    id: str | None = None
    origin: Literal["prompt", "message", "note"] = "prompt"
    sender: str | None = None
    images: tuple[Image, ...] = ()
    returns_to_task: bool = False
    """Whether this is the note that sends the agent back to its task after messages."""

    def message(self) -> UserMessage:
        heading = "[Note from Atomic] " if self.origin == "note" else ""
        if self.sender:
            heading = f"[Message from {self.sender}]\n"
        return UserMessage((Text(heading + self.text), *self.images))


@attrs.frozen
class Briefing:
    """The part of the system prompt that came from files, so that a resume sends the same bytes."""

    tag: ClassVar = "briefing"
    text: str


@attrs.frozen
class ModelChanged:
    tag: ClassVar = "modelChange"
    model: str
    instead_of: str | None = None
    """The `model` option at the time. The change lapses when a later opening names another."""


@attrs.frozen
class ThinkingChanged:
    tag: ClassVar = "thinkingChange"
    effort: Effort


@attrs.frozen
class Routed:
    """The choice made for `model="auto"`."""

    tag: ClassVar = "routing"
    selection: Json


@attrs.frozen
class Compacted:
    """The oldest whole messages become lines of the excerpt, and only some of its lines stay."""

    tag: ClassVar = "compaction"
    messages: int
    kept: tuple[tuple[int, int], ...]
    """Half-open ranges of line numbers."""


@attrs.frozen
class WrapUp:
    """Where the work stood when a budget ran out. The model never sees it again."""

    tag: ClassVar = "wrapUp"
    message: AssistantMessage


@attrs.frozen
class Note:
    """A back end's own data, such as an external agent's session id. No model sees it."""

    tag: ClassVar = "note"
    kind: str
    data: Json = None


@attrs.frozen
class Delegated:
    """One entry of a subagent's conversation."""

    tag: ClassVar = "delegated"
    task: str
    entry: Json


@attrs.frozen
class Moved:
    """The conversation goes on from an earlier entry, or from nothing. Every other entry follows the one before it."""

    tag: ClassVar = "moved"
    to: int | None = None


Entry: TypeAlias = (
    Input
    | AssistantMessage
    | ToolResult
    | Briefing
    | ModelChanged
    | ThinkingChanged
    | Routed
    | Compacted
    | WrapUp
    | Note
    | Delegated
    | Moved
)
_KINDS: dict[str, type[Entry]] = {kind.tag: kind for kind in typing.get_args(Entry)}


def encode(entry: Entry) -> bytes:
    return dump(to_json(entry, compact=True))


def decode(stored: bytes) -> Entry:
    try:
        data = load(stored)
        kind = _KINDS[data["type"]]
    except (ValueError, LookupError, TypeError):
        raise InvalidInput(f"This is no entry of a conversation: {stored[:80]!r}") from None
    return from_json(data, kind, "conversation entry")
