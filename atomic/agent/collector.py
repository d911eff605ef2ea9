"""Folds an agent's events into a transcript, and into what the agent is doing now, for an interface to draw."""

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar, Literal, TypeAlias, get_args

import attrs

from atomic.agent.entries import heading_for, readable
from atomic.agent.events import (
    AgentEnd,
    AgentEvent,
    AgentNotice,
    AgentStart,
    CompactionEnd,
    CompactionStart,
    MessageAdded,
    QueueUpdate,
    StatusLine,
    ToolStart,
    ToolUpdate,
    TurnStart,
)
from atomic.models.protocol import Delta, Retrying
from atomic.values.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from atomic.values.records import Json, from_json

if TYPE_CHECKING:
    from atomic.agent.conversation import TranscriptEntry

_KEPT_PROGRESS = 200_000
"""How many characters of a running tool's output are kept."""
_PROGRESS_IN_PARTS = 50_000
"""How many of those `TranscriptCollector.parts` gives."""
_KEPT_RECENT_TEXT = 400
_EVENT_CLASSES = {kind.tag: kind for kind in get_args(AgentEvent)}


def event_from_json(data: Json) -> AgentEvent | None:
    """Return the agent event that an item of the `stream` subscription holds, or `None` if it holds something else."""
    kind = _EVENT_CLASSES.get(data["type"])
    if kind is None:
        return None
    event: AgentEvent = from_json(data, kind)
    return event


Activity: TypeAlias = Literal[
    "idle", "working", "waiting", "thinking", "writing", "preparing_call", "running_tool", "retrying", "compacting"
]
"""What an agent is doing. `waiting` is for the model's first piece, and `working` is anything between the others."""

_ACTIVITY_OF_DELTA: dict[str, Activity] = {"text": "writing", "thinking": "thinking", "tool_call": "preparing_call"}


@attrs.define
class AgentStatus:
    """What an agent is doing now. It keeps no history, so an interface can afford one for each stage of a large run."""

    activity: Activity = "idle"
    model: str = ""
    """The model of the latest request."""
    tool: ToolStart | None = None
    """The tool call that started last, in this turn."""
    retry: Retrying | None = None
    """The latest retry of a request."""
    recent_text: str = ""
    """The end of what the model has written or thought since this turn, or its latest tool call, began."""
    steering: tuple[str, ...] = ()
    """The messages that wait for the next turn."""
    follow_up: tuple[str, ...] = ()
    """The messages that wait for the end of the prompt."""
    status_lines: dict[str, str] = attrs.Factory(dict)

    @property
    def startup(self) -> str:
        """What holds up the agent's first request, or an empty text."""
        return self.status_lines.get("startup", "")

    def apply(self, event: object) -> None:
        """Take in the agent's next event. Anything that says nothing about its status is ignored."""
        match event:
            case Delta(kind, text):
                self.activity = _ACTIVITY_OF_DELTA[kind]
                if kind != "tool_call":
                    self.recent_text = (self.recent_text + text)[-_KEPT_RECENT_TEXT:]
            case TurnStart(model):
                self.activity = "waiting"
                self.model = model
                self.tool = None
                self.recent_text = ""
            case ToolStart():
                self.activity = "running_tool"
                self.tool = event
                self.recent_text = ""
            case Retrying():
                self.activity = "retrying"
                self.retry = event
            case CompactionStart():
                self.activity = "compacting"
            case AgentEnd() | CompactionEnd(reason="manual"):
                self.activity = "idle"
            case AgentStart() | CompactionEnd():
                self.activity = "working"
            case QueueUpdate(steering, follow_up):
                self.steering = steering
                self.follow_up = follow_up
            case StatusLine(key, text) if text:
                self.status_lines[key] = text
            case StatusLine(key):
                self.status_lines.pop(key, None)


@attrs.define(eq=False)
class TextRow:
    """A row of a transcript that is only text: a message, a thought, a note or a prompt's error."""

    role: str
    """`user`, `assistant`, `thinking`, `note` or `error`."""
    _pieces: list[str]
    sender: str | None = None
    cut_off: bool = False
    """Whether the prompt ended while this was streaming, so that it never entered the conversation."""

    @property
    def text(self) -> str:
        """The text so far."""
        if len(self._pieces) > 1:
            self._pieces = ["".join(self._pieces)]
        return self._pieces[0]

    def extend(self, text: str) -> None:
        """Add a piece to the end of the text."""
        self._pieces.append(text)


@attrs.define(eq=False)
class CallRow:
    """A row of a transcript that is a tool call, with its output so far."""

    id: str
    name: str
    written_arguments: str = ""
    """The arguments as the model wrote them, which may be no valid JSON."""
    arguments: Json = None
    """The arguments with which the call started, or `None` until it has."""
    output: str = ""
    """What it has printed so far, and then its result, in which an image is shown by its type."""
    result: "CallResult | None" = None
    """Its result, once that is recorded."""
    abandoned: str | None = None
    """Why the prompt ended, if it did so before the call had a result."""


Row: TypeAlias = TextRow | CallRow


@attrs.frozen
class ThinkingPart:
    """The model's reasoning, as a part of the agent's output."""

    tag: ClassVar = "thinking"
    thinking: str


@attrs.frozen
class CallResult:
    """What a tool call gave, or with `is_partial`, what it has printed so far."""

    content: str
    is_error: bool = False
    is_partial: bool = False
    details: Json = None


@attrs.frozen
class CallPart:
    """A tool call, as a part of the agent's output."""

    tag: ClassVar = "toolCall"
    id: str
    name: str
    arguments: Json = None
    """`None` until the call starts."""
    result: CallResult | None = None


Part: TypeAlias = Text | ThinkingPart | CallPart


class TranscriptCollector:
    """Turns an agent's events into its transcript so far. Subscribe `apply` to a session, and read `parts()`.

    An interface that also shows what was said to the agent reads `rows` and `streaming` instead.
    """

    def __init__(self) -> None:
        self.rows: list[Row] = []
        """The transcript. Rows are only added at its end, and only a tool call without a result still changes."""
        self.streaming: list[TextRow] = []
        """The answer that is arriving. The whole message replaces it, and a retry discards it."""
        self.status = AgentStatus()
        self._open_calls: dict[str, CallRow] = {}

    def parts(self) -> list[Part]:
        """Return the agent's own output so far as a new list, with the text that is still streaming at its end."""
        parts: list[Part] = []
        for row in [*self.rows, *self.streaming]:
            if isinstance(row, CallRow):
                parts.append(CallPart(row.id, row.name, row.arguments, _result_so_far(row)))
            elif row.role == "assistant" and not row.cut_off:
                parts.append(Text(row.text))
            elif row.role == "thinking" and not row.cut_off:
                parts.append(ThinkingPart(row.text))
        return parts

    def load(self, entries: Iterable["TranscriptEntry"]) -> None:
        """Start again from a stored transcript, such as a session's. The model and the status lines are kept."""
        self.rows = []
        self.streaming = []
        self.status = AgentStatus(model=self.status.model, status_lines=self.status.status_lines)
        self._open_calls = {}
        for entry in entries:
            call_id = entry.tool_call_id or ""
            tool_name = entry.tool_name or ""
            if entry.role == "tool_call":
                self._add_call(call_id, tool_name, entry.text)
            elif entry.role == "tool_result":
                result = CallResult(entry.text, entry.is_error, details=entry.details)
                self._finish_call(call_id, tool_name, result, output=entry.text)
            elif entry.role == "wrap_up":
                self._add_text("assistant", entry.text)
            else:
                self._add_text(entry.role, entry.text, entry.sender)

    def apply(self, event: object) -> None:
        """Take in the next event of an agent or a session. An event that adds nothing to a transcript is ignored."""
        self.status.apply(event)
        match event:
            case Delta("text", text):
                self._stream("assistant", text)
            case Delta("thinking", text):
                self._stream("thinking", text)
            case Retrying() | TurnStart():
                self.streaming = []
            case MessageAdded(AssistantMessage() as answer):
                self._add_answer(answer)
            case MessageAdded(UserMessage(content), origin, sender):
                text = readable(content).removeprefix(heading_for(origin, sender))
                self._add_text("note" if origin == "note" else "user", text, sender)
            case MessageAdded(ToolResult() as message):
                result = CallResult(message.text, message.is_error, details=message.details)
                self._finish_call(message.call_id, message.name, result, output=readable(message.content))
            case ToolStart(call_id, name, arguments):
                if call_id not in self._open_calls:  # It was asked for before this collector began.
                    self._add_call(call_id, name, json.dumps(arguments or {}, default=str))
                self._open_calls[call_id].arguments = arguments
                self._open_calls[call_id].abandoned = None
            case ToolUpdate(call_id, _, text) if call_id in self._open_calls:
                call = self._open_calls[call_id]
                call.output = (call.output + text)[-_KEPT_PROGRESS:]
            case CompactionEnd(_, before, after):
                self._add_text("note", f"Compacted from {before:,} to {after:,} tokens.")
            case AgentNotice(text):
                self._add_text("note", text)
            case AgentEnd():
                self._end_prompt(event)

    def _add_text(self, role: str, text: str, sender: str | None = None) -> None:
        self.rows.append(TextRow(role, [text], sender))

    def _stream(self, role: str, text: str) -> None:
        if self.streaming and self.streaming[-1].role == role:
            self.streaming[-1].extend(text)
        else:
            self.streaming.append(TextRow(role, [text]))

    def _add_answer(self, answer: AssistantMessage) -> None:
        self.streaming = []
        for part in answer.content:
            if isinstance(part, ToolCall):
                self._add_call(part.id, part.name, part.arguments)
            elif part.text:
                self._add_text("assistant" if isinstance(part, Text) else "thinking", part.text)

    def _add_call(self, call_id: str, name: str, written_arguments: str) -> None:
        call = CallRow(call_id, name, written_arguments)
        self._open_calls[call_id] = call
        self.rows.append(call)

    def _finish_call(self, call_id: str, name: str, result: CallResult, *, output: str) -> None:
        if call_id not in self._open_calls:
            self._add_call(call_id, name, "")
        call = self._open_calls.pop(call_id)
        call.result = result
        call.output = output

    def _end_prompt(self, end: AgentEnd) -> None:
        for row in self.streaming:
            row.cut_off = True
            self.rows.append(row)
        self.streaming = []
        for call in self._open_calls.values():
            call.abandoned = end.error or "Aborted."
        if end.outcome == "failed":
            self._add_text("error", end.error or "The prompt failed.")
        elif end.outcome == "aborted":
            self._add_text("note", "Interrupted.")


def _result_so_far(call: CallRow) -> CallResult | None:
    if call.result:
        return call.result
    if call.abandoned:
        return CallResult(call.abandoned, is_error=True)
    if call.output:
        return CallResult(call.output[-_PROGRESS_IN_PARTS:], is_partial=True)
    return None
