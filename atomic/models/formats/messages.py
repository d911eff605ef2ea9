"""Anthropic's Messages format."""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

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
    bearer,
    dump_items,
    join_surrogates,
    results_first,
    valid_arguments,
)
from atomic.models.formats.counts import with_reported_cost
from atomic.models.protocol import Delta, Request
from atomic.models.providers import USUAL_CONTEXT_WINDOW
from atomic.values.messages import AssistantMessage, Image, Message, Text, Thinking, ToolCall, ToolResult
from atomic.values.records import Json, dump, load
from atomic.values.usage import Usage

ERRORS = ErrorPatterns(
    overflow=r"prompt is too long|input is too long|request_too_large",
    no_credit=r"billing_error|credit balance|api usage limits|spend(ing)?[_ ]limit",
    statuses={
        "invalid_request_error": 400,
        "authentication_error": 401,
        "billing_error": 402,
        "permission_error": 403,
        "not_found_error": 404,
        "request_too_large": 413,
        "rate_limit_error": 429,
    },
)

_ALWAYS_THINKS = r"thinking.type.disabled|between_tools"
"""A refusal of the effort `off`."""
_ADAPTIVE_MODEL = r"claude-(?!3|[a-z]+-4(-[015])?(-\d{8}|$))"
"""The models after Claude 4.5, which take an effort where the earlier ones take a budget of tokens."""
_TAKES_NO_BUDGET = r"thinking.type.enabled"
_TAKES_NO_EFFORT = r"[Aa]daptive thinking is not supported|Input tag 'adaptive'"
_THINKING_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 30720}
_SMALLEST_THINKING_BUDGET = 1024
_ROOM_AFTER_THINKING = 1024
_CALL_ID = r"[A-Za-z0-9_-]{1,64}"
CACHE_BREAKPOINT = {"type": "ephemeral"}
_STOPS: dict[str, Stop] = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "refusal"}
_USAGE_FIELDS = {
    "input_tokens": "input",
    "output_tokens": "output",
    "cache_read_input_tokens": "cache_read",
    "cache_creation_input_tokens": "cache_write",
}


class _PartialBlock(NamedTuple):
    """A content block that is still arriving: the fields that it began with, and the pieces of text since."""

    fields: Json
    pieces: list[str]


class MessagesReader(Reader):
    """Builds an answer from the events of a message."""

    def __init__(self, show: Callable[[Delta], None]) -> None:
        super().__init__(show)
        self._blocks: list[_PartialBlock] = []
        self._block_at_index: dict[int, _PartialBlock] = {}
        self._counts: dict[str, int] = {}
        self._stop_reason = ""

    def handle(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._add_to_block(self._block_at_index[event["index"]], event["delta"])
            case "content_block_start":
                block = _PartialBlock(event["content_block"], [])
                self._block_at_index[event["index"]] = block
                self._blocks.append(block)
            case "message_start":
                self._update_usage(event["message"].get("usage"))
            case "message_delta":
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
                details = event["delta"].get("stop_details") or {}
                self.refusal_reason = ": ".join(filter(None, [details.get("category"), details.get("explanation")]))
                self._update_usage(event.get("usage"))
            case "message_stop" if self._stop_reason == "schema_enforcement_failed":
                raise AnswerAbandoned("The answer did not match its schema.")
            case "message_stop":
                self.stop = _STOPS.get(self._stop_reason, "end")
            case _ if "error" in event:
                raise ErrorEvent(event["error"])

    def _add_to_block(self, block: _PartialBlock, delta: Json) -> None:
        match delta:
            case {"text": piece}:
                self.show("text", piece)
            case {"thinking": piece}:
                self.show("thinking", piece)
            case {"partial_json": piece}:
                self.show("tool_call", piece)
            case _:
                block.fields["signature"] = (block.fields.get("signature") or "") + delta.get("signature", "")
                return
        block.pieces.append(piece)

    def _update_usage(self, counts: Json) -> None:
        """Take over the counts that an event gives. Each is a total so far, and one that is left out stays."""
        if not counts:
            return
        for key, field in _USAGE_FIELDS.items():
            if counts.get(key):
                self._counts[field] = counts[key]
        self.usage = with_reported_cost(Usage(**self._counts), counts)

    def content(self) -> list[Part]:
        parts: list[Part] = []
        for fields, pieces in self._blocks:
            start = fields.get("text") or fields.get("thinking") or ""
            text = join_surrogates("".join([start, *pieces]))
            match fields["type"]:
                case "text" if text:
                    parts.append(Text(text))
                case "thinking":
                    parts.append(Thinking(text, {"signature": fields.get("signature") or ""}))
                case "redacted_thinking":
                    parts.append(Thinking("", {"data": fields["data"]}))
                case "tool_use":
                    if not text and fields.get("input"):  # Some gateways give the arguments whole, at the start.
                        text = dump(fields["input"]).decode()
                    parts.append(ToolCall(fields["id"], fields["name"], text))
        return parts


class Messages(WireFormat):
    """Writes Messages requests."""

    path = "/messages"
    reader = MessagesReader
    _can_disable_thinking = True
    _can_stream_eagerly = True
    _known_to_be_adaptive: bool | None = None
    """What a refusal has shown. A gateway's name for a model may not tell."""

    @property
    def base_url(self) -> str:
        return super().base_url.removesuffix("/v1") + "/v1"  # Anthropic's own SDKs take the URL without it.

    def headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": "2026-10-21"} | super().headers(key)

    def key_headers(self, key: str) -> dict[str, str]:
        """Anthropic's SDK sends a key as a bearer token. Older ones sent `x-api-key`, which gateways still expect."""
        return bearer(key) | {"x-api-key": key}

    def options(self, request: Request) -> dict[str, Json]:
        max_tokens = self.output_limit(request) or self._usual_output_limit()
        thinking = self._thinking_options(request, max_tokens)
        options: dict[str, Json] = {"max_tokens": max_tokens, **thinking}
        options["cache_control"] = CACHE_BREAKPOINT  # This breakpoint follows the conversation's end.
        # Otherwise nothing comes until an argument is whole, and a long one looks like a stalled stream.
        eagerly = {"eager_input_streaming": True} if self._can_stream_eagerly else {}
        options["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters, **eagerly}
            for tool in self.tools(request)
        ]
        forced = self.forced_tool(request)
        if forced and "budget_tokens" not in thinking.get("thinking", {}):  # The two cannot be combined.
            options["tool_choice"] = {"type": "tool", "name": forced}
        options["system"] = [{"type": "text", "text": part} for part in request.system_parts.instructions]
        if "cache_control" not in self.refused_options:
            for block in options["system"]:
                block["cache_control"] = CACHE_BREAKPOINT  # Stages that are alike up to here share the entry.
        return options

    def _is_adaptive(self) -> bool:
        if self._known_to_be_adaptive is not None:
            return self._known_to_be_adaptive
        return re.search(_ADAPTIVE_MODEL, self.spec.id) is not None

    def _usual_output_limit(self) -> int:
        """Return the `max_tokens` to send when nothing sets one, since the format requires it."""
        context_window = self.spec.context_window or USUAL_CONTEXT_WINDOW
        return min(64_000 if self._is_adaptive() else 32_000, context_window // 4)

    def _thinking_options(self, request: Request, max_tokens: int) -> dict[str, Json]:
        if self.effort == "off" and self._can_disable_thinking:
            return {"thinking": {"type": "disabled"}}
        if self._is_adaptive() and self.spec.reasoning is not False:
            options: dict[str, Json] = {"thinking": {"type": "adaptive", "display": "summarized"}}
            if self.effort:
                options["output_config"] = {"effort": "low" if self.effort in ("off", "minimal") else self.effort}
            return options
        # Thinking on a budget cannot begin in the middle of a tool loop that another model began.
        if self.effort in _THINKING_BUDGETS and not self._continues_other_models_loop(request):
            budget = min(_THINKING_BUDGETS[self.effort], max_tokens - _ROOM_AFTER_THINKING)
            if budget >= _SMALLEST_THINKING_BUDGET:
                return {"thinking": {"type": "enabled", "budget_tokens": budget}}
        return {}

    def _continues_other_models_loop(self, request: Request) -> bool:
        """Return whether another model has answered since the user's last message."""
        for message in reversed(request.messages):
            if not isinstance(message, AssistantMessage | ToolResult):
                break
            if isinstance(message, AssistantMessage) and message.model != self.name:
                return True
        return False

    def drop_refused_features(self, refusal: str) -> None:
        if "cache_control" in refusal:
            self.refused_options.add("cache_control")
        if "eager_input_streaming" in refusal:
            self._can_stream_eagerly = False
        if self._known_to_be_adaptive is None and re.search(f"{_TAKES_NO_EFFORT}|{_TAKES_NO_BUDGET}", refusal):
            self._known_to_be_adaptive = not self._is_adaptive()
        if re.search(_ALWAYS_THINKS, refusal):
            self._can_disable_thinking = False

    def encode(self, message: Message) -> Encoded:
        if isinstance(message, AssistantMessage):
            if not (message.text or message.tool_calls):
                return Encoded("assistant", b"")
            return Encoded("assistant", dump_items(_blocks(message.content)))
        blocks = _blocks(message.content)
        if isinstance(message, ToolResult):
            moved = []
            if message.is_error and any(block["type"] == "image" for block in blocks):  # An error may hold only text.
                moved = _blocks([Text(f"The {message.name} tool also returned:")])
                moved += [block for block in blocks if block["type"] == "image"]
                blocks = [block for block in blocks if block["type"] != "image"]
            result = {
                "type": "tool_result",
                "tool_use_id": acceptable_id(message.call_id, _CALL_ID),
                "content": blocks or _blocks([Text("(no output)")]),
                "is_error": message.is_error,
            }
            return Encoded("tool", dump(result), dump_items(moved))
        return Encoded("user", dump_items(blocks or _blocks([Text("(empty)")])))

    def join(self, request: Request, encoded: Sequence[Encoded]) -> list[bytes]:
        """Merge neighbouring messages of one role, because the roles must take turns."""
        joined = []
        for is_answer, turn in itertools.groupby(results_first(encoded), lambda each: each.role == "assistant"):
            role = b"assistant" if is_answer else b"user"
            blocks = b",".join([each.data for each in turn])
            joined.append(b'{"role":"%s","content":[%s]}' % (role, blocks))
        return joined


def _blocks(content: Sequence[Part | Image]) -> list[Json]:
    """Return the content blocks for some parts. Blank text is left out, because the server refuses it."""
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
                call_id = acceptable_id(call_id, _CALL_ID)
                blocks.append({"type": "tool_use", "id": call_id, "name": name, "input": load(valid_arguments(part))})
    return blocks
