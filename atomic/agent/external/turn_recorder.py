"""Records an external agent's updates as the messages and tool results that Atomic's own agent would have."""

from collections.abc import Collection
from typing import Literal

import attrs

from atomic.agent.calls import masked_json
from atomic.agent.events import AgentNotice, Show, ToolEnd, ToolStart, ToolUpdate
from atomic.agent.external.tool_call import ExternalCall
from atomic.agent.external.vendors.base import RETRY_UPDATE, Vendor
from atomic.agent.recorder import ConversationRecorder
from atomic.agent.tools import structured
from atomic.models.protocol import Delta, Retrying
from atomic.values.messages import AssistantMessage, Text, Thinking, ToolCall
from atomic.values.records import Json
from atomic.values.secrets import StreamMask, hide_keys

_TextKind = Literal["text", "thinking"]


@attrs.frozen
class _StreamedText:
    kind: _TextKind
    pieces: list[str]


class TurnRecorder:
    """Records one turn. A message is recorded with its tool calls, and the next only when those have their results."""

    def __init__(
        self, vendor: Vendor, recorder: ConversationRecorder, show: Show, *, model: str, stage_tools: Collection[str]
    ) -> None:
        self.error: str | None = None
        """The agent's own error, if that is the last thing that it said."""
        self._vendor = vendor
        self._recorder = recorder
        self._show = show
        self._model = model
        self._stage_tools = stage_tools
        self._calls: dict[str, ExternalCall] = {}
        self._unrecorded: list[_StreamedText | ExternalCall] = []
        """The parts of the message that is being put together."""
        self._awaiting_results: list[ExternalCall] = []
        """The calls that are recorded, and whose results are not."""
        self._message_id: Json = None
        self._mask = StreamMask()
        self._streaming: _TextKind = "text"

    @property
    def has_text(self) -> bool:
        """Whether the agent has said anything since the last recorded message."""
        streamed = [part for part in self._unrecorded if isinstance(part, _StreamedText)]
        return any(part.kind == "text" and any(part.pieces) for part in streamed)

    async def apply(self, update: dict[str, Json]) -> bool:
        """Apply a session update, and tell whether it ended a round of tool calls. The agent then asks its model."""
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self._add_message_chunk(text, update.get("messageId"))
            case {"sessionUpdate": "agent_thought_chunk", "content": {"text": str(text)}}:
                self._add_text("thinking", text)
            case {"sessionUpdate": kind} if kind == RETRY_UPDATE:
                self._discard_text("The stream was interrupted.")
            case {"sessionUpdate": "tool_call" | "tool_call_update" as kind, "toolCallId": str(call_id)}:
                if call_id in self._calls and self._calls[call_id].done:
                    if kind == "tool_call_update":
                        return False
                    del self._calls[call_id]  # The id is being used again.
                call = await self.update_call(update)
                return call.done and not self._awaiting_results and not self._unrecorded_calls()
        return False

    async def update_call(self, update: dict[str, Json], *, begun: bool = False) -> ExternalCall:
        """Apply an update to its tool call, and return the call. `begun` says that its arguments are complete."""
        self._flush_stream()
        self.error = None
        call_id = str(update.get("toolCallId"))
        call = self._calls.setdefault(call_id, ExternalCall(call_id))
        is_new = not call.fields
        output_shown = call.output
        call.update(update, self._stage_tools)
        if call.stage_tool == structured.NAME:  # The accepted result is recorded when the turn ends.
            return call
        if is_new:
            self._unrecorded.append(call)
        if not call.begun:
            if begun or call.fields.get("status", "pending") != "pending":
                call.begun = True
                self._show(ToolStart(call.id, call.name, masked_json(call.input)))
        elif not call.done:
            new_output = call.output.removeprefix(output_shown)
            if new_output:
                self._show(ToolUpdate(call.id, call.name, new_output))
        await self._record_ready()
        return call

    async def close_calls(self) -> None:
        """Record every tool call that is left, now that the turn has ended, whether or not it finished."""
        self._flush_stream()
        await self._record_ready(turn_ended=True)

    def final_parts(self) -> tuple[Text | Thinking | ToolCall, ...]:
        """Return what followed the last tool call. The caller records it only if the turn ended well."""
        return tuple(map(_as_part, self._unrecorded))

    def _unrecorded_calls(self) -> list[ExternalCall]:
        return [part for part in self._unrecorded if isinstance(part, ExternalCall)]

    def _add_message_chunk(self, text: str, message_id: Json) -> None:
        notice = self._vendor.kind_of_notice(text) if message_id is None else None
        self.error = text if notice == "error" else None
        if notice == "retry":
            self._discard_text(text)
        elif notice == "notice" and not self.has_text:
            self._show(AgentNotice(hide_keys(text.strip())))
        else:
            if message_id != self._message_id and self.has_text:
                text = f"\n\n{text}"
            self._message_id = message_id
            self._add_text("text", text)

    def _discard_text(self, reason: str) -> None:
        """Drop the text of a reply that the agent is about to ask for again."""
        self._flush_stream()
        self._unrecorded = [*self._unrecorded_calls()]
        self._show(Retrying(hide_keys(reason), 0, self._model))

    def _add_text(self, kind: _TextKind, text: str) -> None:
        last = self._unrecorded[-1] if self._unrecorded else None
        if isinstance(last, _StreamedText) and last.kind == kind:
            last.pieces.append(text)
        else:
            self._unrecorded.append(_StreamedText(kind, [text]))
        if kind != self._streaming:
            self._flush_stream()
            self._streaming = kind
        masked = self._mask.feed(text)
        if masked:
            self._show(Delta(kind, masked))

    def _flush_stream(self) -> None:
        """Show the end of the streamed text, which was held back in case it began a secret."""
        rest = self._mask.flush()
        if rest:
            self._show(Delta(self._streaming, rest))

    async def _record_ready(self, *, turn_ended: bool = False) -> None:
        """Record the results that have come. Once all have, record the next message, up to its last begun call."""
        while True:
            for call in list(self._awaiting_results):
                if call.done or turn_ended:
                    self._awaiting_results.remove(call)
                    result = call.as_result()
                    await self._recorder.record(result)
                    self._show(ToolEnd(result))
            ready = [call for call in self._unrecorded_calls() if call.begun or turn_ended]
            if self._awaiting_results or not ready:
                return
            end = self._unrecorded.index(ready[-1]) + 1
            parts = self._unrecorded[:end]
            del self._unrecorded[:end]
            self._awaiting_results = [part for part in parts if isinstance(part, ExternalCall)]
            await self._recorder.record(AssistantMessage(tuple(map(_as_part, parts)), self._model, stop="tool_use"))


def _as_part(part: _StreamedText | ExternalCall) -> Text | Thinking | ToolCall:
    if isinstance(part, ExternalCall):
        return part.as_call()
    text = hide_keys("".join(part.pieces))
    return Text(text) if part.kind == "text" else Thinking(text)
