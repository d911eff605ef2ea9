"""OpenAI Chat Completions, which Gemini, OpenRouter, Ollama, vLLM and llama.cpp also speak."""

from collections.abc import Callable, Sequence

import attrs

from atomic.models.failures import RequestFailed, stream_failure
from atomic.models.formats.base import (
    Encoded,
    Part,
    Reader,
    Stop,
    Wire,
    data_url,
    fitting_id,
    inclusive_usage,
    items,
    result_text,
    valid_arguments,
    whole,
)
from atomic.models.protocol import Delta, Request
from atomic.values.messages import AssistantMessage, Image, Message, Text, Thinking, ToolCall, ToolResult
from atomic.values.records import Json, dump

_ID = r".{1,40}"
_STOPS: dict[str, Stop] = {"length": "length", "content_filter": "refusal"}
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


@attrs.define
class _Call:
    id: str
    name: str = ""
    arguments: list[str] = attrs.Factory(list)
    extra: Json = None


class CompletionsReader(Reader):
    def __init__(self, show: Callable[[Delta], None]) -> None:
        super().__init__(show)
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._thinking_key = ""
        self._refused = False
        self._calls: list[_Call] = []
        self._open: dict[int | None, _Call] = {}

    def take(self, event: Json) -> None:
        choice = (event.get("choices") or [{}])[0]
        if error := event.get("error") or choice.get("error"):
            raise stream_failure(error)
        if usage := event.get("usage"):
            self._count(usage)
        delta = choice.get("delta") or {}
        key = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        if thought := delta.get(key):
            self._thinking_key = key
            self._thinking.append(thought)
            self.show("thinking", thought)
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        if text := delta.get("content") or delta.get("refusal"):
            self._refused |= not delta.get("content")
            self._text.append(text)
            self.show("text", text)
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece)
        if reason := choice.get("finish_reason"):
            if reason in ("error", "abort") or "malformed" in reason.lower():
                raise RequestFailed("transient", f"The server gave up in mid-answer ({reason}).")
            self.stop = "refusal" if self._refused else _STOPS.get(reason.partition(":")[0], "end")

    def _count(self, usage: Json) -> None:
        prompt = usage.get("prompt_tokens") or 0
        # Gemini counts thinking only in the total. DeepSeek has its own name for cached tokens.
        output = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - prompt)
        details = usage.get("prompt_tokens_details") or {"cached_tokens": usage.get("prompt_cache_hit_tokens")}
        cost = usage.get("cost")
        self.usage = attrs.evolve(inclusive_usage(prompt, output, details), cost=cost if type(cost) is float else 0.0)

    def _add_detail(self, detail: Json) -> None:
        """OpenRouter streams a signed block in pieces, and wants it back whole."""
        self.opaque = details = self.opaque or []
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type"))
        if field and details and all(details[-1].get(key) == detail.get(key) for key in ("type", "index")):
            text = (details[-1].get(field) or "") + (detail.get(field) or "")
            details[-1] |= {key: value for key, value in detail.items() if value} | {field: text}
        else:
            details.append(detail)

    def _add_call(self, piece: Json) -> None:
        """An id tells calls apart before an index does: some servers give every call the index 0, or none."""
        function, index, call_id = piece.get("function") or {}, piece.get("index"), piece.get("id") or ""
        call = self._open.get(index)
        known = next((each for each in reversed(self._calls) if call_id and each.id == call_id), None)
        if not function.get("name"):
            call = call if call and call.id == call_id else known or call
        elif call and call.name and (call_id != call.id if call_id else index is None):
            call = known
        if call is None:
            self._calls.append(call := _Call(call_id))
        self._open[index] = call
        call.id, call.name = call.id or call_id, call.name or function.get("name") or ""
        call.extra = piece.get("extra_content") or call.extra
        arguments = function.get("arguments") or ""
        call.arguments.append(arguments if isinstance(arguments, str) else dump(arguments).decode())
        self.show("tool_call", call.arguments[-1])

    def content(self) -> list[Part]:
        parts: list[Part] = [Thinking(whole("".join(self._thinking)), self._thinking_key)] if self._thinking else []
        parts += [Text(whole("".join(self._text)))] if self._text else []
        return parts + [
            ToolCall(call.id, call.name, whole("".join(call.arguments)), call.extra) for call in self._calls
        ]


class Completions(Wire):
    path = "/chat/completions"
    reader = CompletionsReader

    def options(self, request: Request) -> dict[str, Json]:
        vendor, effort = self.provider.vendor, "none" if self.effort == "off" else self.effort
        forced = self.forced(request)
        declined = "none" if request.tools and request.tool_choice == "none" else None
        claude = vendor == "openrouter" and "anthropic/" in self.spec.id  # The others cache unasked.
        return {
            "stream_options": {"include_usage": True},
            "max_completion_tokens" if vendor == "openai" else "max_tokens": self.output_limit(request),
            **(
                {"reasoning": effort and {"effort": effort}} if vendor == "openrouter" else {"reasoning_effort": effort}
            ),
            "cache_control": {"type": "ephemeral"} if claude else None,
            "tools": [{"type": "function", "function": attrs.asdict(tool, recurse=False)} for tool in request.tools],
            "tool_choice": {"type": "function", "function": {"name": forced}} if forced else declined,
        }

    def encode(self, message: Message) -> Encoded:
        if isinstance(message, AssistantMessage):
            return Encoded("assistant", dump(self._assistant(message)) if message.text or message.tool_calls else b"")
        images = [part for part in message.content if isinstance(part, Image)]
        if isinstance(message, ToolResult):
            result = {"role": "tool", "tool_call_id": fitting_id(message.call_id, _ID), "content": result_text(message)}
            shown = _user([Text(f"The {message.name} tool returned:"), *images])  # A tool's message holds only text.
            return Encoded("tool", dump(result), dump(shown) if images else b"")
        return Encoded("user", dump(_user(message.content)))

    def _assistant(self, message: AssistantMessage) -> Json:
        sent: dict[str, Json] = {"role": "assistant", "content": message.text}
        if message.opaque:
            sent["reasoning_details"] = message.opaque
        elif message.tool_calls:
            sent |= {part.opaque: part.text for part in message.content if isinstance(part, Thinking) and part.opaque}
        for call in message.tool_calls:
            function = {"name": call.name, "arguments": valid_arguments(call)}
            entry = {"id": fitting_id(call.id, _ID), "type": "function", "function": function}
            # Gemini wants a signature on a turn's first call, and has a stand-in for another model's.
            unsigned = self.provider.vendor == "google" and "tool_calls" not in sent
            extra = call.opaque or (_UNSIGNED if unsigned else None)
            sent.setdefault("tool_calls", []).append(entry | ({"extra_content": extra} if extra else {}))
        return sent

    def join(self, request: Request, encoded: Sequence[Encoded]) -> list[bytes]:
        joined = [items([{"role": "system", "content": request.system}])] if request.system else []
        waiting: list[bytes] = []
        for role, data, after in encoded:
            if waiting and role != "tool":
                joined += waiting
                waiting = []
            joined.append(data)
            if after:
                waiting.append(after)
        return joined + waiting


def _user(content: Sequence[Text | Image]) -> Json:
    if len(texts := [part.text for part in content if isinstance(part, Text)]) == len(content):
        return {"role": "user", "content": "\n".join(texts)}
    parts = [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": data_url(part)}}
        for part in content
    ]
    return {"role": "user", "content": parts}
