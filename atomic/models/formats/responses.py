"""OpenAI's Responses format, without storage: the reasoning travels with the conversation, encrypted.

Its errors are worded as in Chat Completions, so their patterns are in `openai.py`.
"""

import hashlib
import re
from collections.abc import Callable, Sequence

import attrs

from atomic.models.formats.base import (
    Encoded,
    ErrorEvent,
    Part,
    Reader,
    WireFormat,
    acceptable_id,
    data_url,
    dump_items,
    join_surrogates,
    result_text,
    valid_arguments,
)
from atomic.models.formats.counts import usage_from_totals, with_reported_cost
from atomic.models.protocol import Delta, Request
from atomic.values.messages import AssistantMessage, Image, Message, Text, Thinking, ToolCall, ToolResult
from atomic.values.records import Json, dump

_DOES_NOT_REASON = r"(?i)encrypted.content\W{0,2} is not supported|['\"`]include['\"`]"
_CALL_ID = r".{1,64}"
_SMALLEST_OUTPUT_LIMIT = 16
_REASONING_KEYS = ("id", "summary", "content", "encrypted_content")


class ResponsesReader(Reader):
    """Builds an answer from a response's finished items. The deltas are only shown."""

    def __init__(self, show: Callable[[Delta], None]) -> None:
        super().__init__(show)
        self._items: list[Json] = []

    def handle(self, event: Json) -> None:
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
                self._finish(event["response"], incomplete=event["type"] == "response.incomplete")
            case "response.failed":
                raise ErrorEvent(event["response"].get("error"))
            case kind if kind == "error" or event.get("error"):
                raise ErrorEvent(event.get("error") or event)

    def _finish(self, response: Json, *, incomplete: bool) -> None:
        output = response.get("output") or []
        if len(output) > len(self._items):  # Some servers give the items only here, and others only one by one.
            self._items = output
        encrypted = {item.get("id"): item["encrypted_content"] for item in output if item.get("encrypted_content")}
        for item in self._items:
            if item.get("id") in encrypted and not item.get("encrypted_content"):  # Azure may give it only here.
                item["encrypted_content"] = encrypted[item.get("id")]
        if counts := response.get("usage"):
            details = counts.get("input_tokens_details")
            usage = usage_from_totals(counts.get("input_tokens"), counts.get("output_tokens"), details)
            self.usage = with_reported_cost(usage, counts)
        messages = [item for item in self._items if item["type"] == "message"]
        labels = [{key: message[key] for key in ("id", "phase") if message.get(key)} for message in messages]
        if any(labels):
            self.opaque = labels
        refused = any(part["type"] == "refusal" for message in messages for part in message["content"])
        filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
        if filtered:
            self.refusal_reason = "content_filter"
        if refused or filtered:
            self.stop = "refusal"
        elif incomplete:
            self.stop = "length"
        else:
            self.stop = "end"

    def content(self) -> list[Part]:
        parts: list[Part] = []
        for item in self._items:
            pieces = item.get("summary") or item.get("content") or ()
            texts = [piece.get("text") or piece.get("refusal") or "" for piece in pieces]
            match item["type"]:
                case "message":
                    parts.append(Text(join_surrogates("".join(texts))))
                case "reasoning":
                    opaque = {key: item[key] for key in _REASONING_KEYS if item.get(key)}
                    parts.append(Thinking(join_surrogates("\n\n".join(texts)), opaque))
                case "function_call":
                    arguments = join_surrogates(item.get("arguments") or "")
                    label = {"id": item["id"]} if item.get("id") else None
                    parts.append(ToolCall(item.get("call_id") or "", item["name"], arguments, label))
        return parts


class Responses(WireFormat):
    """Writes Responses requests."""

    path = "/responses"
    conversation_key = "input"
    reader = ResponsesReader
    stale_reasoning = f"{WireFormat.stale_reasoning}|without its required"  # It may also have lost its pair.
    _can_summarize_reasoning = True

    def options(self, request: Request) -> dict[str, Json]:
        options: dict[str, Json] = {"store": False}
        if self.spec.reasoning is not False:
            options["include"] = ["reasoning.encrypted_content"]
        if reasoning := self._reasoning():
            options["reasoning"] = reasoning
        if limit := self.output_limit(request):
            options["max_output_tokens"] = max(limit, _SMALLEST_OUTPUT_LIMIT)
        options["prompt_cache_key"] = hashlib.sha256(dump(request.shared_prefix)).hexdigest()[:32]
        # A tool is strict unless it says otherwise, and a strict one has no optional parameters.
        options["tools"] = [
            {"type": "function", **attrs.asdict(tool, recurse=False), "strict": False} for tool in self.tools(request)
        ]
        if forced := self.forced_tool(request):
            options["tool_choice"] = {"type": "function", "name": forced}
        elif request.tools and request.tool_choice == "none":  # Only in this format does that keep the prompt cache.
            options["tool_choice"] = "none"
        options["instructions"] = "\n\n".join(request.system_parts.instructions)
        return options

    def _reasoning(self) -> dict[str, str]:
        if self.effort == "off":
            return {"effort": "none"}
        reasoning: dict[str, str] = {}
        if self.effort:
            reasoning["effort"] = self.effort
        if self._can_summarize_reasoning and (self.effort or self.spec.efforts):
            reasoning["summary"] = "auto"
        return reasoning

    def drop_refused_features(self, refusal: str) -> None:
        if "prompt_cache_key" in refusal:
            self.refused_options.add("prompt_cache_key")
        if re.search("reasoning.summar", refusal):
            self._can_summarize_reasoning = False
        if re.search(_DOES_NOT_REASON, refusal):
            self.refused_options.add("include")

    def encode(self, message: Message) -> Encoded:
        if isinstance(message, AssistantMessage):
            return Encoded("assistant", dump_items(_output_items(message)))
        if isinstance(message, ToolResult):
            has_image = any(isinstance(part, Image) for part in message.content)
            output = _input_parts(message.content) if has_image else result_text(message)
            call_id = acceptable_id(message.call_id, _CALL_ID)
            return Encoded("tool", dump({"type": "function_call_output", "call_id": call_id, "output": output}))
        return Encoded("user", dump({"type": "message", "role": "user", "content": _input_parts(message.content)}))

    def join(self, request: Request, encoded: Sequence[Encoded]) -> list[bytes]:
        return [each.data for each in encoded]


def _output_items(message: AssistantMessage) -> list[Json]:
    items: list[Json] = []
    labels = iter(message.opaque or ())
    for part in message.content:
        match part:
            case Text(text):
                label = next(labels, None) or {}
                if isinstance(label, str):  # A stored conversation may have only the phase.
                    label = {"phase": label}
                if text:
                    items.append({"type": "message", "role": "assistant", "content": text, **label})
            case Thinking(_, {"encrypted_content": _} | {"content": _}):
                items.append({"type": "reasoning", "summary": [], **part.opaque})
            case ToolCall(call_id, name):
                call = {"call_id": acceptable_id(call_id, _CALL_ID), "name": name, "arguments": valid_arguments(part)}
                items.append({"type": "function_call", **call, **(part.opaque or {})})
    while items and items[-1]["type"] == "reasoning":  # Reasoning that led to nothing is refused.
        items.pop()

    # The server pairs reasoning with what follows it by their ids, and refuses one half of a pair. So all have an id
    # or none has.
    reasoning_sent = sum(item["type"] == "reasoning" for item in items)
    reasoning_made = sum(isinstance(part, Thinking) for part in message.content)
    if 0 < reasoning_sent == reasoning_made and all("id" in item for item in items):
        return [_as_returned(item) for item in items]
    return [{key: value for key, value in item.items() if key != "id"} for item in items]


def _as_returned(item: dict[str, Json]) -> Json:
    """Return an item in the shape in which the server gave it, which it expects of one that has its id."""
    if item["type"] == "reasoning":
        return item
    if item["type"] == "message":
        item = item | {"content": [{"type": "output_text", "text": item["content"], "annotations": []}]}
    return item | {"status": "completed"}


def _input_parts(content: Sequence[Text | Image]) -> list[Json]:
    parts = []
    for part in content:
        if isinstance(part, Text):
            parts.append({"type": "input_text", "text": part.text})
        else:
            parts.append({"type": "input_image", "image_url": data_url(part), "detail": "auto"})
    return parts
