"""Anthropic Messages."""

import itertools
import re
from collections.abc import Callable, Sequence

import msgspec

from atomic.models.failures import RequestFailed, stream_failure
from atomic.models.formats.base import Encoded, Part, Reader, Stop, Wire, fitting_id, items, valid_arguments, whole
from atomic.models.protocol import Delta, Request
from atomic.models.providers import USUAL_CONTEXT_WINDOW
from atomic.values.messages import AssistantMessage, Image, Message, Text, Thinking, ToolCall, ToolResult
from atomic.values.records import Json, dump
from atomic.values.usage import Usage

_ID = r"[A-Za-z0-9_-]{1,64}"
_CACHE = {"type": "ephemeral"}
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576}
_ADAPTIVE = r"claude-(?!3|[a-z]+-4(-[015])?(-\d{8}|$))"
_STOPS: dict[str, Stop] = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "refusal"}
_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class MessagesReader(Reader):
    def __init__(self, show: Callable[[Delta], None]) -> None:
        super().__init__(show)
        self._blocks: list[tuple[Json, list[str]]] = []
        self._open: dict[int, tuple[Json, list[str]]] = {}
        self._counts = dict.fromkeys(_COUNTS, 0)
        self._reason = ""

    def take(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._add(*self._open[event["index"]], event["delta"])
            case "content_block_start":
                self._open[event["index"]] = (event["content_block"], [])
                self._blocks.append(self._open[event["index"]])
            case "message_start":
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._reason = event["delta"].get("stop_reason") or self._reason
                self._count(event.get("usage"))
            case "message_stop" if self._reason == "schema_enforcement_failed":
                raise RequestFailed("transient", "The answer did not match its schema.")
            case "message_stop":
                self.stop = _STOPS.get(self._reason, "end")
            case _ if "error" in event:
                raise stream_failure(event["error"])

    def _add(self, block: Json, pieces: list[str], delta: Json) -> None:
        match delta:
            case {"text": piece}:
                self.show("text", piece)
            case {"thinking": piece}:
                self.show("thinking", piece)
            case {"partial_json": piece}:
                self.show("tool_call", piece)
            case _:
                block["signature"] = (block.get("signature") or "") + delta.get("signature", "")
                return
        pieces.append(piece)

    def _count(self, usage: Json) -> None:
        if usage:
            self._counts |= {key: usage[key] for key in _COUNTS if usage.get(key)}
            self.usage = Usage(*self._counts.values())

    def content(self) -> list[Part]:
        parts: list[Part] = []
        for block, pieces in self._blocks:
            text = whole("".join([block.get("text") or block.get("thinking") or "", *pieces]))
            match block["type"]:
                case "text" if text:
                    parts.append(Text(text))
                case "thinking":
                    parts.append(Thinking(text, {"signature": block.get("signature") or ""}))
                case "redacted_thinking":
                    parts.append(Thinking("", {"data": block["data"]}))
                case "tool_use":
                    given = dump(block["input"]).decode() if block.get("input") else ""
                    parts.append(ToolCall(block["id"], block["name"], text or given))
        return parts


class Messages(Wire):
    path = "/messages"
    reader = MessagesReader

    @property
    def base_url(self) -> str:
        return super().base_url.removesuffix("/v1") + "/v1"  # Anthropic's own SDKs take the URL without it.

    def headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": "2026-10-21"} | ({"x-api-key": key} if key else {})

    def options(self, request: Request) -> dict[str, Json]:
        adaptive = re.search(_ADAPTIVE, self.spec.id)
        usual = min(64_000 if adaptive else 32_000, (self.spec.context_window or USUAL_CONTEXT_WINDOW) // 4)
        limit = self.output_limit(request) or usual
        forced = self.forced(request)
        thinking: Json = None
        effort = None
        if self.effort == "off" and "unthinking" not in self.refused:
            thinking = {"type": "disabled"}
        elif adaptive and self.spec.reasoning is not False:
            thinking = {"type": "adaptive", "display": "summarized"}
            effort = "low" if self.effort in ("off", "minimal") else self.effort
        elif self.effort in _BUDGETS and not self._in_unthought_turn(request):
            budget = min(_BUDGETS[self.effort], limit - 1024)
            if budget >= 1024:
                thinking, forced = {"type": "enabled", "budget_tokens": budget}, None
        declined = {"type": "none"} if request.tools and request.tool_choice == "none" else None
        cache = {} if "cache_control" in self.refused else {"cache_control": _CACHE}
        return {
            "max_tokens": limit,
            "thinking": thinking,
            "output_config": effort and {"effort": effort},
            # One breakpoint follows the conversation's end. The other lets stages share the tools and system prompt.
            **cache,
            "tools": [
                {"name": t.name, "description": t.description, "input_schema": t.parameters} for t in request.tools
            ],
            "tool_choice": {"type": "tool", "name": forced} if forced else declined,
            "system": [{"type": "text", "text": request.system, **cache}] if request.system.strip() else None,
        }

    def _in_unthought_turn(self, request: Request) -> bool:
        """Thinking on a budget cannot begin in the middle of a tool loop that another model began."""
        loop = itertools.takewhile(lambda each: isinstance(each, AssistantMessage | ToolResult), request.messages[::-1])
        return any(isinstance(each, AssistantMessage) and each.model != self.name for each in loop)

    def encode(self, message: Message) -> Encoded:
        if isinstance(message, AssistantMessage):
            return Encoded("assistant", items(_blocks(message.content)) if message.text or message.tool_calls else b"")
        blocks = _blocks(message.content)
        if isinstance(message, ToolResult):
            result = {"type": "tool_result", "tool_use_id": fitting_id(message.call_id, _ID)}
            blocks = blocks or _blocks([Text("(no output)")])
            return Encoded("user", dump({**result, "content": blocks, "is_error": message.is_error}))
        return Encoded("user", items(blocks or _blocks([Text("(empty)")])))

    def join(self, request: Request, encoded: Sequence[Encoded]) -> list[bytes]:
        turns = itertools.groupby((each for each in encoded if each.data), lambda each: each.role)
        shape = b'{"role":"%s","content":[%s]}'
        return [shape % (role.encode(), b",".join([each.data for each in turn])) for role, turn in turns]


def _blocks(content: Sequence[Part | Image]) -> list[Json]:
    blocks: list[Json] = []
    for part in content:
        match part:
            case Text(text) if text.strip():
                blocks.append({"type": "text", "text": text})
            case Image(data, mime_type):
                blocks.append({"type": "image", "source": {"type": "base64", "media_type": mime_type, "data": data}})
            case Thinking(_, {"data": data}):
                blocks.append({"type": "redacted_thinking", "data": data})
            case Thinking(text, {"signature": signature}):
                blocks.append({"type": "thinking", "thinking": text, "signature": signature})
            case ToolCall(call_id, name):
                arguments = msgspec.json.decode(valid_arguments(part))
                blocks.append({"type": "tool_use", "id": fitting_id(call_id, _ID), "name": name, "input": arguments})
    return blocks
