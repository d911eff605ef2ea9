"""The entries of a conversation, and their stored form. An entry's id is its position in the history."""

import typing
from collections.abc import Iterable
from typing import ClassVar, Literal, TypeAlias

import attrs
import msgspec

from atomic.models.protocol import Effort, RouterChoice
from atomic.values.errors import InvalidInput
from atomic.values.messages import AssistantMessage, Image, Text, ToolResult, UserMessage
from atomic.values.questions import Question
from atomic.values.records import Json, dump, from_json, load, to_json
from atomic.values.usage import NO_USAGE, Usage


@attrs.frozen
class Prefix:
    """What a prompt's requests begin with, besides the briefing. It is stored so that a later prompt can keep it."""

    folder: str
    """The working folder that the model is told of before the first message."""
    moved_to: str | None = None
    """Another folder, of which a note has told it since."""
    result_tool: Json = None
    """The parameters of the `structured_output` tool, if that is listed."""
    unlisted: tuple[str, ...] = ()
    """The tools that are not listed until a prompt or a message names them."""

    @property
    def actual_folder(self) -> str:
        """The folder in which the agent works."""
        return self.moved_to or self.folder


@attrs.frozen
class InlinedFile:
    """A file of the `reads` option that was put into the prompt, with the text and the details that `read` gave."""

    path: str
    text: str
    details: Json = None


@attrs.frozen
class InputEntry:
    """The model was told something: a prompt, a message from outside the prompt, or a note from the turn loop."""

    tag: ClassVar = "input"
    text: str
    id: str | None = None
    origin: Literal["prompt", "message", "note"] = "prompt"
    sender: str | None = None
    images: tuple[Image, ...] = ()
    returns_to_task: bool = False
    """Whether this is the note that sends the agent back to its task after messages."""
    prefix: Prefix | None = None
    """Only a prompt for Atomic's own agent has one."""
    files: tuple[InlinedFile, ...] = ()
    note: str = ""
    """What Atomic has to say about this prompt."""
    result_in_text: bool = False
    """Whether the note asks for the result as a message of JSON, because no listed tool has its schema."""
    instruction_files: tuple[str, ...] = ()
    """The paths of the standing instructions that this note holds."""

    @property
    def addendum(self) -> str:
        """What Atomic adds after the text: the files that it has read for the model, and its note."""
        parts = [f'<file path="{file.path}">\n{file.text}\n</file>' for file in self.files]
        if parts:
            parts.insert(0, "These files have been read for you, so do not read them again.")
        return "\n".join(filter(None, (*parts, self.note)))

    def as_written(self) -> UserMessage:
        """Return the input under a heading that says who wrote it."""
        return UserMessage((Text(heading_for(self.origin, self.sender) + self.text), *self.images))

    def message(self) -> UserMessage:
        """Return the input as the model sees it."""
        written = self.as_written()
        if not self.addendum:
            return written
        added = Text(f"\n\n{heading_for('note', None)}{self.addendum}")
        return UserMessage((*written.content, added), read_details=tuple(file.details for file in self.files))


def heading_for(origin: str | None, sender: str | None) -> str:
    """Return the words that stand before an input's text, to tell the model who wrote it."""
    if sender:
        return f"[Message from {sender}]\n"
    if origin == "note":
        return "[Note from Atomic] "
    return ""


def readable(content: Iterable[Text | Image]) -> str:
    """Return a message's parts as text for people, with each image as its type in brackets."""
    return "\n".join(part.text if isinstance(part, Text) else f"[{part.mime_type}]" for part in content)


@attrs.frozen
class Briefing:
    """The part of the system prompt that came from files. It is stored so that a resume sends the same bytes."""

    tag: ClassVar = "briefing"
    text: str


@attrs.frozen
class ModelChanged:
    """A person chose another model for the rest of the conversation."""

    tag: ClassVar = "modelChange"
    model: str
    instead_of: str | None = None
    """The `model` option at the time. The change lapses when the agent is opened with another option."""


@attrs.frozen
class ThinkingChanged:
    """A person chose another thinking level."""

    tag: ClassVar = "thinkingChange"
    effort: Effort


@attrs.frozen
class Routed:
    """The router ranked the models for `model="auto"`."""

    tag: ClassVar = "routing"
    selection: RouterChoice


@attrs.frozen
class Compacted:
    """The oldest whole messages were turned into lines of the excerpt, and only some of its lines were kept."""

    tag: ClassVar = "compaction"
    messages: int
    kept: tuple[tuple[int, int], ...]
    """Half-open ranges of line numbers."""


@attrs.frozen
class WrapUp:
    """The model said where the work stood when a budget ran out. It is never sent to a model."""

    tag: ClassVar = "wrapUp"
    message: AssistantMessage


@attrs.frozen
class Interrupted:
    """A person stopped the model in the middle of this text. It is no reply, but the next input comes after it."""

    tag: ClassVar = "interrupted"
    text: str
    model: str

    def message(self) -> AssistantMessage:
        """Return the text as the model sees it."""
        return AssistantMessage((Text(f"{self.text}\n\n[The user interrupted this answer.]"),), self.model)


@attrs.frozen
class AttemptCharged:
    """A model request cost something but left no reply in the conversation. Its usage is committed with this entry."""

    tag: ClassVar = "attemptCharged"


@attrs.frozen
class CallHeld:
    """A hook asked a person about a tool call. Until it is released, a resume knows that the call has not begun."""

    tag: ClassVar = "callHeld"
    call_key: str


@attrs.frozen
class CallReleased:
    """The hooks let a held tool call run."""

    tag: ClassVar = "callReleased"
    call_key: str


@attrs.frozen
class SubagentTask:
    """All that is needed to run one subagent, in this process or a later one."""

    id: str
    agent: str
    text: str
    tools: tuple[str, ...]
    system: str = ""
    model: str | None = None
    effort: Effort | None = None
    max_turns: int | None = None


@attrs.frozen
class SubagentStarted:
    """A subagent was started in the background. A resume continues it unless it has reported."""

    tag: ClassVar = "subagentStarted"
    task: SubagentTask


@attrs.frozen
class Delegated:
    """A subagent added an entry to its own conversation, which is stored inside its parent's."""

    tag: ClassVar = "delegated"
    task: str
    entry: "Entry"


@attrs.frozen
class ExternalSessionStarted:
    """An external agent began a session. Only the same agent, stage and folder may load it again."""

    tag: ClassVar = "externalSessionStarted"
    session_id: str
    agent: str
    stage: str
    cwd: str


@attrs.frozen
class ExternalUsageCharged:
    """Part of what an external agent's session has spent was charged to the run."""

    tag: ClassVar = "externalUsageCharged"
    usage: Usage = NO_USAGE
    reported_cost: float = 0.0
    """The session's total cost in dollars, as the agent last reported it."""


@attrs.frozen
class Copied:
    """The entries before this one came from another stage or chat, so their external session must not be continued."""

    tag: ClassVar = "copied"


@attrs.frozen
class PermissionAsked:
    """A person was asked whether an external agent may make a tool call."""

    tag: ClassVar = "permissionAsked"
    digest: str
    """A hash of what the call would do."""
    occurrence: int
    """How many requests with this digest had been answered before."""
    question: Question
    prompt_id: str | None = None


@attrs.frozen
class PermissionAnswered:
    """The answer to a request for permission was used, so an equal request must be asked again."""

    tag: ClassVar = "permissionAnswered"
    digest: str


@attrs.frozen
class Moved:
    """The conversation goes on from an earlier entry, or from nothing. Every other entry follows the one before it."""

    tag: ClassVar = "moved"
    to: int | None = None


Entry: TypeAlias = (
    InputEntry
    | AssistantMessage
    | ToolResult
    | Briefing
    | ModelChanged
    | ThinkingChanged
    | Routed
    | Compacted
    | WrapUp
    | Interrupted
    | AttemptCharged
    | CallHeld
    | CallReleased
    | SubagentStarted
    | Delegated
    | ExternalSessionStarted
    | ExternalUsageCharged
    | Copied
    | PermissionAsked
    | PermissionAnswered
    | Moved
)
_CLASSES_BY_TAG: dict[str, type[Entry]] = {kind.tag: kind for kind in typing.get_args(Entry)}


def encode(entry: Entry) -> bytes:
    """Return the JSON bytes in which an entry is stored."""
    return dump(to_json(entry, compact=True))


def decode(stored: bytes) -> Entry:
    """Return the entry that these bytes hold. Raises `InvalidInput` if they hold none."""
    try:
        return _entry_from(load(stored))
    except InvalidInput:
        raise
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InvalidInput(f"This is no entry of a conversation: {stored[:80]!r}") from None


def locate_text(stored: bytes, text: str) -> tuple[int, int] | None:
    """Return the start and end of bytes in a stored entry that `load` turns into this text, or `None` if none do."""
    encoded = dump(text)  # `encode` writes a string in this way wherever it stands.
    start = stored.find(encoded)
    if start < 0:
        return None
    return start, start + len(encoded)


def with_prompt_renamed(stored: bytes, old_id: str, new_id: str) -> bytes:
    """Return a stored entry with another id for the prompt that it refers to. Any other entry keeps its bytes."""
    if _read_outline(stored).type not in (InputEntry.tag, PermissionAsked.tag):
        return stored
    entry = decode(stored)
    if isinstance(entry, InputEntry) and entry.id == old_id:
        return encode(attrs.evolve(entry, id=new_id))
    if isinstance(entry, PermissionAsked) and entry.prompt_id == old_id:
        return encode(attrs.evolve(entry, prompt_id=new_id))
    return stored


def _entry_from(data: Json) -> Entry:
    kind = _CLASSES_BY_TAG[data["type"]]
    if kind is Delegated:
        return Delegated(from_json(data["task"], str, "conversation entry.task"), _entry_from(data["entry"]))
    return from_json(data, kind, "conversation entry")


class _Outline(msgspec.Struct):
    """The few fields that tell what an entry is. Reading only these skips over its text and images."""

    type: str
    id: str | None = None
    origin: str = "prompt"


_read_outline = msgspec.json.Decoder(_Outline).decode


def has_type(stored: bytes, kind: type[Entry]) -> bool:
    """Tell whether a stored entry is of this class, without decoding all of it."""
    return _read_outline(stored).type == kind.tag


def delivered_message_id(stored: bytes) -> str | None:
    """Return the id of the `Incoming` message that a stored entry puts into the conversation, if it is one."""
    outline = _read_outline(stored)
    if outline.type == InputEntry.tag and outline.origin == "message":
        return outline.id
    return None


def delivered_prompt_id(stored: bytes) -> str | None:
    """Return the id of the prompt that a stored entry puts into the conversation, if it is one."""
    outline = _read_outline(stored)
    if outline.type == InputEntry.tag and outline.origin == "prompt":
        return outline.id
    return None
