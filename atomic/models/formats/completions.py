"""The Chat Completions format, which most servers speak, among them Ollama, vLLM and llama.cpp.

What a vendor needs in a request is in its own file, such as `gemini.py`. The reader here takes every vendor's answers,
because a gateway passes them on without saying whose they are.
"""

from collections.abc import Callable, Sequence
from typing import ClassVar

import attrs
import msgspec

from atomic.models.formats.base import (
    AnswerAbandoned,
    Encoded,
    ErrorEvent,
    ErrorPatterns,
    Part,
    Reader,
    Stop,
    WireFormat,
    acceptable_id,
    data_url,
    join_surrogates,
    result_text,
    results_first,
    valid_arguments,
)
from atomic.models.formats.counts import usage_from_totals, with_reported_cost
from atomic.models.formats.efforts import as_sent
from atomic.models.protocol import Delta, Request
from atomic.values.messages import AssistantMessage, Image, Message, Text, Thinking, ToolCall, ToolResult
from atomic.values.records import Json, dump

ERRORS = ErrorPatterns(
    overflow=r"context[_ ](size|limit)|maximum prompt length|maximum model length",
)

_CALL_ID = r".{1,40}"
_STOPS: dict[str, Stop] = {
    "length": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "refusal",
    "sensitive": "refusal",
}
_GIVEN_UP = ("error", "abort", "network_error", "insufficient_system_resource")
_TEXT_KEY_OF_DETAIL = {"reasoning.text": "text", "reasoning.summary": "summary"}


class _PartialCall(msgspec.Struct):
    """A tool call that is still arriving."""

    id: str
    name: str = ""
    arguments: list[str] = msgspec.field(default_factory=list)
    extra_content: Json = None


class CompletionsReader(Reader):
    """Builds an answer from the chunks of a chat completion."""

    def __init__(self, show: Callable[[Delta], None]) -> None:
        super().__init__(show)
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._thinking_key = ""
        """The key under which the server sent its reasoning, and wants it back."""
        self._refused = False
        self._calls: list[_PartialCall] = []
        self._call_at_index: dict[int | None, _PartialCall] = {}

    def handle(self, event: Json) -> None:
        choice = (event.get("choices") or [{}])[0]
        if error := event.get("error") or choice.get("error"):
            raise ErrorEvent(error)
        if usage := event.get("usage") or choice.get("usage"):  # Kimi puts it in the choice.
            self._set_usage(usage)
            self.fingerprint = event.get("system_fingerprint")
        delta = choice.get("delta") or {}
        key = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        if thought := delta.get(key):
            self._thinking_key = key
            self._thinking.append(thought)
            self.show("thinking", thought)
        for detail in delta.get("reasoning_details") or ():
            self._add_reasoning_detail(detail)
        if text := delta.get("content") or delta.get("refusal"):
            if not delta.get("content"):
                self._refused = True
            self._text.append(text)
            self.show("text", text)
        for piece in delta.get("tool_calls") or ():
            self._add_to_call(piece)
        if reason := choice.get("finish_reason"):
            if reason in _GIVEN_UP or "malformed" in reason.lower():
                raise AnswerAbandoned(f"The server gave up in mid-answer ({reason}).")
            self.stop = "refusal" if self._refused else _STOPS.get(reason.partition(":")[0], "end")
            if self.stop == "refusal" and not self._refused:
                self.refusal_reason = choice.get("native_finish_reason") or reason

    def _set_usage(self, counts: Json) -> None:
        prompt = counts.get("prompt_tokens") or 0
        # Gemini counts thinking only in the total. DeepSeek and Kimi have their own names for cached tokens. All are
        # read here, since a provider need not name its `vendor`, and its budget would then miss those tokens.
        output = max(counts.get("completion_tokens") or 0, (counts.get("total_tokens") or 0) - prompt)
        cached = counts.get("prompt_cache_hit_tokens") or counts.get("cached_tokens")
        details = counts.get("prompt_tokens_details") or {"cached_tokens": cached}
        self.usage = with_reported_cost(usage_from_totals(prompt, output, details), counts)

    def _add_reasoning_detail(self, detail: Json) -> None:
        """Join the pieces of a signed block of reasoning, which OpenRouter streams in parts and wants back whole."""
        if self.opaque is None:
            self.opaque = []
        text_key = _TEXT_KEY_OF_DETAIL.get(detail.get("type"))
        last = self.opaque[-1] if self.opaque else {}
        if text_key and last.get("type") == detail["type"] and last.get("index") == detail.get("index"):
            text = (last.get(text_key) or "") + (detail.get(text_key) or "")
            last.update({key: value for key, value in detail.items() if value})
            last[text_key] = text
        else:
            self.opaque.append(detail)

    def _add_to_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        index = piece.get("index")
        call_id = piece.get("id") or ""
        name = function.get("name") or ""
        call = self._continued_call(index, call_id, name)
        if call is None:
            call = _PartialCall(call_id)
            self._calls.append(call)
        self._call_at_index[index] = call
        call.id = call.id or call_id
        call.name = call.name or name
        call.extra_content = piece.get("extra_content") or call.extra_content
        arguments = function.get("arguments") or ""
        if not isinstance(arguments, str):
            arguments = dump(arguments).decode()
        call.arguments.append(arguments)
        self.show("tool_call", arguments)

    def _continued_call(self, index: int | None, call_id: str, name: str) -> _PartialCall | None:
        """Return the call that a piece belongs to, or `None` if it begins a new one.

        An id tells calls apart before an index does, because some servers give every call the index 0, or none.
        """
        at_index = self._call_at_index.get(index)
        with_id = next((call for call in reversed(self._calls) if call_id and call.id == call_id), None)
        if not name:
            if at_index and at_index.id == call_id:
                return at_index
            return with_id or at_index
        if at_index is None or not at_index.name:
            return at_index
        if call_id:
            return at_index if at_index.id == call_id else with_id
        return None if index is None else at_index

    def content(self) -> list[Part]:
        parts: list[Part] = []
        if self._thinking:
            parts.append(Thinking(join_surrogates("".join(self._thinking)), self._thinking_key))
        if self._text:
            parts.append(Text(join_surrogates("".join(self._text))))
        for call in self._calls:
            parts.append(ToolCall(call.id, call.name, join_surrogates("".join(call.arguments)), call.extra_content))
        return parts


class Completions(WireFormat):
    """Writes Chat Completions requests for a server of no particular vendor."""

    path = "/chat/completions"
    reader = CompletionsReader
    output_limit_key: ClassVar = "max_tokens"

    def options(self, request: Request) -> dict[str, Json]:
        tools = self.tools(request)
        options = {
            "stream_options": {"include_usage": True},
            self.output_limit_key: self.output_limit(request),
            **self.model_options(),
            "tools": [{"type": "function", "function": attrs.asdict(tool, recurse=False)} for tool in tools],
        }
        if forced := self.forced_tool(request):
            options["tool_choice"] = {"type": "function", "function": {"name": forced}}
        return options

    def model_options(self) -> dict[str, Json]:
        """Return the options that depend only on the model and its effort."""
        return {"reasoning_effort": as_sent(self.effort)}

    def drop_refused_features(self, refusal: str) -> None:
        for option in ("stream_options", "cache_control"):
            if option in refusal:
                self.refused_options.add(option)

    def encode(self, message: Message) -> Encoded:
        if isinstance(message, AssistantMessage):
            if not (message.text or message.tool_calls):
                return Encoded("assistant", b"")
            return Encoded("assistant", dump(self.assistant_message(message)))
        if isinstance(message, ToolResult):
            call_id = self.call_id(message.call_id)
            result = dump({"role": "tool", "tool_call_id": call_id, "content": result_text(message)})
            images = [part for part in message.content if isinstance(part, Image)]
            if not images:
                return Encoded("tool", result)
            # A tool's message holds only text, so its images follow as the user's.
            return Encoded("tool", result, dump(_user_message([Text(f"The {message.name} tool returned:"), *images])))
        return Encoded("user", dump(_user_message(message.content)))

    def call_id(self, given: str) -> str:
        """Return the id under which a tool call and its result are sent."""
        return acceptable_id(given, _CALL_ID)

    def assistant_message(self, message: AssistantMessage) -> Json:
        """Return the JSON of an earlier answer."""
        sent: dict[str, Json] = {"role": "assistant", "content": message.text}
        if message.opaque:
            sent["reasoning_details"] = message.opaque
        elif message.tool_calls:
            for part in message.content:
                if isinstance(part, Thinking) and part.opaque:
                    sent[part.opaque] = part.text
        if message.tool_calls:
            sent["tool_calls"] = self.tool_calls(message)
        return sent

    def tool_calls(self, message: AssistantMessage) -> list[Json]:
        """Return the `tool_calls` of a message that has some."""
        calls = []
        for call in message.tool_calls:
            function = {"name": call.name, "arguments": valid_arguments(call)}
            entry = {"id": self.call_id(call.id), "type": "function", "function": function}
            if call.opaque:
                entry["extra_content"] = call.opaque
            calls.append(entry)
        return calls

    def system_content(self, instructions: Sequence[str]) -> Json:
        """Return the content of the system message."""
        return "\n\n".join(instructions)

    def join(self, request: Request, encoded: Sequence[Encoded]) -> list[bytes]:
        joined = []
        if instructions := request.system_parts.instructions:
            joined.append(dump({"role": "system", "content": self.system_content(instructions)}))
        return joined + [each.data for each in self.in_order(encoded)]

    def in_order(self, encoded: Sequence[Encoded]) -> list[Encoded]:
        """Return the messages to send, in an order that the server takes."""
        return results_first(encoded)


def _user_message(content: Sequence[Text | Image]) -> Json:
    texts = [part.text for part in content if isinstance(part, Text)]
    if len(texts) == len(content):
        return {"role": "user", "content": "\n".join(texts)}
    return {"role": "user", "content": [_content_part(part) for part in content]}


def _content_part(part: Text | Image) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "image_url", "image_url": {"url": data_url(part)}}
