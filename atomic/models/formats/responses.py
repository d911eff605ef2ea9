"""OpenAI Responses, without storage: the reasoning travels with the conversation, encrypted."""

import hashlib
from collections.abc import Callable, Sequence

import attrs

from atomic.models.failures import stream_failure
from atomic.models.formats.base import (
    Encoded,
    Part,
    Reader,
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

_ID = r".{1,64}"
_LEAST_OUTPUT = 16


class ResponsesReader(Reader):
    def __init__(self, show: Callable[[Delta], None]) -> None:
        super().__init__(show)
        self._items: list[Json] = []

    def take(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self.show("text", event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.show("thinking", event["delta"])
            case "response.function_call_arguments.delta":
                self.show("tool_call", event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete":
                self._finish(event["response"], cut=event["type"] == "response.incomplete")
            case "response.failed":
                raise stream_failure(event["response"].get("error"))
            case kind if kind == "error" or event.get("error"):
                raise stream_failure(event.get("error") or event)

    def _finish(self, response: Json, *, cut: bool) -> None:
        self._items = max(self._items, response.get("output") or [], key=len)
        if usage := response.get("usage"):
            self.usage = inclusive_usage(*map(usage.get, ("input_tokens", "output_tokens", "input_tokens_details")))
        messages = [item for item in self._items if item["type"] == "message"]
        if any(phases := [item.get("phase") for item in messages]):
            self.opaque = phases
        refused = any(part["type"] == "refusal" for item in messages for part in item["content"])
        filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
        self.stop = "refusal" if refused or filtered else "length" if cut else "end"

    def content(self) -> list[Part]:
        parts: list[Part] = []
        for item in self._items:
            texts = [p.get("text") or p.get("refusal") or "" for p in item.get("summary") or item.get("content") or ()]
            match item["type"]:
                case "message":
                    parts.append(Text(whole("".join(texts))))
                case "reasoning":
                    kept = {
                        key: item[key] for key in ("id", "summary", "content", "encrypted_content") if item.get(key)
                    }
                    parts.append(Thinking(whole("\n\n".join(texts)), kept))
                case "function_call":
                    parts.append(ToolCall(item.get("call_id") or "", item["name"], whole(item.get("arguments") or "")))
        return parts


class Responses(Wire):
    path = "/responses"
    conversation_key = "input"
    reader = ResponsesReader

    def options(self, request: Request) -> dict[str, Json]:
        reasoning: dict[str, str] = {"effort": "none" if self.effort == "off" else self.effort} if self.effort else {}
        if (self.effort or self.spec.efforts) and self.effort != "off" and "summary" not in self.refused:
            reasoning["summary"] = "auto"
        forced, limit = self.forced(request), self.output_limit(request)
        declined = "none" if request.tools and request.tool_choice == "none" else None
        opening = dump([request.system, *(message.text for message in request.messages[:1])])
        return {
            "store": False,
            "include": None if self.spec.reasoning is False else ["reasoning.encrypted_content"],
            "reasoning": reasoning or None,
            "max_output_tokens": limit and max(limit, _LEAST_OUTPUT),
            "prompt_cache_key": hashlib.sha256(opening).hexdigest()[:32],
            # A tool is strict unless it says otherwise, and a strict one has no optional parameters.
            "tools": [{"type": "function", **attrs.asdict(t, recurse=False), "strict": False} for t in request.tools],
            "tool_choice": {"type": "function", "name": forced} if forced else declined,
            "instructions": request.system,
        }

    def encode(self, message: Message) -> Encoded:
        if isinstance(message, AssistantMessage):
            return Encoded("assistant", items(self._output(message)))
        if isinstance(message, ToolResult):
            pictured = any(isinstance(part, Image) for part in message.content)
            output = _input(message.content) if pictured else result_text(message)
            call_id = fitting_id(message.call_id, _ID)
            return Encoded("tool", dump({"type": "function_call_output", "call_id": call_id, "output": output}))
        return Encoded("user", dump({"type": "message", "role": "user", "content": _input(message.content)}))

    def _output(self, message: AssistantMessage) -> list[Json]:
        sent: list[Json] = []
        phases = iter(message.opaque or ())
        for part in message.content:
            match part:
                case Text(text):
                    phase = {"phase": name} if (name := next(phases, None)) else {}
                    sent += [{"type": "message", "role": "assistant", "content": text, **phase}] if text else []
                case Thinking(_, {"encrypted_content": _} | {"content": _}):
                    sent.append({"type": "reasoning", "summary": [], **part.opaque})
                case ToolCall(call_id, name):
                    call = {"call_id": fitting_id(call_id, _ID), "name": name, "arguments": valid_arguments(part)}
                    sent.append({"type": "function_call", **call})
        while sent and sent[-1]["type"] == "reasoning":  # Reasoning that led to nothing is refused.
            sent.pop()
        return sent

    def join(self, request: Request, encoded: Sequence[Encoded]) -> list[bytes]:
        return [each.data for each in encoded]


def _input(content: Sequence[Text | Image]) -> list[Json]:
    return [
        {"type": "input_text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
        for part in content
    ]
