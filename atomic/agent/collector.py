"""Turns an agent's events into its output so far, for an interface to draw."""

from typing import ClassVar, TypeAlias

import attrs

from atomic.agent.events import AgentEnd, AgentEvent, MessageAdded, ToolStart, ToolUpdate, TurnStart
from atomic.models.protocol import Delta, Retrying
from atomic.values.messages import AssistantMessage, Text, Thinking, ToolCall, ToolResult
from atomic.values.records import Json

_PROGRESS_LIMIT = 50_000


@attrs.frozen
class ThinkingPart:
    tag: ClassVar = "thinking"
    thinking: str


@attrs.frozen
class CallResult:
    content: str
    is_error: bool = False
    is_partial: bool = False
    details: Json = None


@attrs.frozen
class CallPart:
    tag: ClassVar = "toolCall"
    id: str
    name: str
    arguments: Json = None
    """`None` until the call starts."""
    result: CallResult | None = None


Part: TypeAlias = Text | ThinkingPart | CallPart


class TranscriptCollector:
    def __init__(self) -> None:
        self._parts: list[Part] = []
        self._streaming: list[tuple[str, list[str]]] = []
        self._open: dict[str, tuple[int, CallPart]] = {}

    def parts(self) -> list[Part]:
        """A new list, with the text that is still streaming at its end."""
        texts = ((kind, "".join(pieces)) for kind, pieces in self._streaming)
        return [*self._parts, *(Text(text) if kind == "text" else ThinkingPart(text) for kind, text in texts)]

    def apply(self, event: AgentEvent) -> None:
        match event:
            case Delta("text" | "thinking" as kind, text):
                if not self._streaming or self._streaming[-1][0] != kind:
                    self._streaming.append((kind, []))
                self._streaming[-1][1].append(text)
            case Retrying() | TurnStart():
                self._streaming = []
            case MessageAdded(AssistantMessage(content)):
                self._streaming = []
                for part in content:
                    self._add(part)
            case ToolStart(call_id, name, args):
                if call_id not in self._open:  # It was asked for before this collector began.
                    self._add(ToolCall(call_id, name, ""))
                self._change(call_id, arguments=args)
            case ToolUpdate(call_id, _, text) if call_id in self._open:
                before = self._open[call_id][1].result
                shown = ((before.content if before else "") + text)[-_PROGRESS_LIMIT:]
                self._change(call_id, result=CallResult(shown, is_partial=True))
            case MessageAdded(ToolResult() as result) if result.call_id in self._open:
                self._change(result.call_id, result=CallResult(result.text, result.is_error, details=result.details))
                del self._open[result.call_id]
            case AgentEnd(error=error):
                self._streaming = []
                for call_id in self._open:
                    self._change(call_id, result=CallResult(error or "Aborted.", is_error=True))

    def _add(self, part: Text | Thinking | ToolCall) -> None:
        if isinstance(part, ToolCall):
            self._open[part.id] = len(self._parts), CallPart(part.id, part.name)
            self._parts.append(self._open[part.id][1])
        elif part.text:
            self._parts.append(part if isinstance(part, Text) else ThinkingPart(part.text))

    def _change(self, call_id: str, **changes: Json) -> None:
        position, part = self._open[call_id]
        self._parts[position] = part = attrs.evolve(part, **changes)
        self._open[call_id] = position, part
