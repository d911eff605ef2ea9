"""What the wire formats share."""

import abc
import hashlib
import json
import re
import weakref
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import attrs

from atomic.models.protocol import Delta, Effort, ModelFailed, Request
from atomic.models.providers import ModelSpec, Provider
from atomic.values import limits
from atomic.values.messages import AssistantMessage, Image, Message, Text, Thinking, ToolCall, ToolResult
from atomic.values.records import Json, dump, load
from atomic.values.usage import Usage

Stop: TypeAlias = Literal["end", "tool_use", "length", "refusal"]
Part: TypeAlias = Text | Thinking | ToolCall

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""What reading JSON of the wrong shape raises."""
_STALE_REASONING = r"signature|thinking.? blocks?|encrypted.content"


class Encoded(NamedTuple):
    """One message, as JSON values with commas between them."""

    role: Literal["user", "assistant", "tool"]
    data: bytes
    after: bytes = b""
    """What has to wait until the turn's last tool result."""


def items(values: Sequence[Json]) -> bytes:
    return dump(values)[1:-1]


def whole(text: str) -> str:
    """Joins the halves of a character that a server sent as two escapes, and replaces a half that stays alone."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def fitting_id(call_id: str, pattern: str) -> str:
    """Another provider's id for a tool call may be too long for this one, or have the wrong letters."""
    return call_id if re.fullmatch(pattern, call_id) else f"call_{hashlib.sha256(dump(call_id)).hexdigest()[:24]}"


def valid_arguments(call: ToolCall) -> str:
    """Servers parse the calls in a conversation, and refuse it if one was cut short."""
    try:
        return call.arguments if isinstance(load(call.arguments), dict) else "{}"
    except ValueError:
        return "{}"


def data_url(image: Image) -> str:
    return f"data:{image.mime_type};base64,{image.data}"


def inclusive_usage(prompt: int | None, output: int | None, details: Json) -> Usage:
    """OpenAI's formats count cached tokens among the prompt's."""
    read, write = ((details or {}).get(key) or 0 for key in ("cached_tokens", "cache_write_tokens"))
    return Usage(max((prompt or 0) - read - write, 0), output or 0, read, write)


def _is_plausible(usage: Usage) -> bool:
    *counts, cost = attrs.astuple(usage)
    return all(type(count) is int and 0 <= count < 2**53 for count in counts) and 0 <= cost < 2**53


class Reader(abc.ABC):
    """Builds one answer from its stream."""

    def __init__(self, show: Callable[[Delta], None]) -> None:
        self._show = show
        self.usage: Usage | None = None
        self.stop: Stop | None = None
        """Set once the answer is whole."""
        self.opaque: Json = None
        self.begun = False
        self.streamed = 0
        """The characters of the answer so far."""

    def read(self, data: str) -> bool:
        """Takes one event, and says whether it was more than a keep-alive."""
        if data.strip() in ("", "[DONE]"):
            return False
        try:
            event = load(data)
        except ValueError:  # Half of a character, whose other half is in the next event, takes the slower parser.
            event = json.loads(data)
        if event.get("type") in ("ping", "keepalive"):
            return False
        counted = self.usage
        self.take(event)
        if (usage := self.usage) and usage is not counted and not _is_plausible(usage):
            self.usage = counted
            raise ValueError("Its usage is no count.")
        self.begun = True
        return True

    def show(self, kind: Literal["text", "thinking", "tool_call"], text: str) -> None:
        if text:
            self.streamed += len(text)
            if self.streamed > limits.ANSWER_CHARACTERS:
                raise ModelFailed(f"The answer passed {limits.ANSWER_CHARACTERS:,} characters, and was stopped.")
            self._show(Delta(kind, whole(text)))

    def is_sound(self) -> bool:
        """Whether the whole answer has the fields, and the types, that the journal and the next request need."""
        try:
            parts = self.content()
        except MALFORMED:
            return False
        return all(type(part.id) is type(part.name) is str for part in parts if isinstance(part, ToolCall))

    @abc.abstractmethod
    def take(self, event: Json) -> None: ...

    @abc.abstractmethod
    def content(self) -> list[Part]: ...


class Wire(abc.ABC):
    """One model's requests. A message is encoded once, so a request's prefix is the same bytes every time."""

    path: ClassVar[str]
    conversation_key: ClassVar = "messages"
    reader: ClassVar[type[Reader]]

    def __init__(self, provider: Provider, spec: ModelSpec, effort: Effort | None) -> None:
        self.provider, self.spec, self.effort = provider, spec, effort
        self.name = f"{provider.name}/{spec.id}"
        self.refused: set[str] = set()
        self._encoded: dict[int, tuple[Encoded, object]] = {}

    @property
    def base_url(self) -> str:
        return self.provider.base_url.partition("?")[0].rstrip("/").removesuffix(self.path)

    @property
    def url(self) -> str:
        """A query, such as Azure's `api-version`, stays at the end."""
        return "".join((self.base_url, self.path, *self.provider.base_url.partition("?")[1:]))

    def headers(self, key: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def body(self, request: Request) -> bytes:
        known = self._encoded
        encoded = [(known.get(id(each)) or self._keep(each, each))[0] for each in request.messages]
        options = {key: value for key, value in self.options(request).items() if value not in (None, [], "")}
        options = {"model": self.spec.id, "stream": True} | {k: v for k, v in options.items() if k not in self.refused}
        head = b'%s,"%s":[' % (dump(options)[:-1], self.conversation_key.encode())
        return b"".join((head, b",".join(filter(None, self.join(request, encoded))), b"]}"))

    def forced(self, request: Request) -> str | None:
        """The tool that the model is made to call."""
        named = any(tool.name == request.tool_choice for tool in request.tools)
        return request.tool_choice if named and "forcing" not in self.refused else None

    def output_limit(self, request: Request) -> int | None:
        return min(filter(None, (request.max_output, self.spec.max_tokens)), default=None)

    def concede(self, request: Request, refusal: str) -> bool:
        """Gives up an extra that the server's refusal names, from now on. Says whether the request has changed."""
        before = self.body(request)
        self.refused |= {name for name in ("cache_control", "stream_options", "prompt_cache_key") if name in refusal}
        if re.search("tool.choice", refusal) and self.forced(request):
            self.refused.add("forcing")
        if re.search("thinking.type.disabled|between_tools", refusal):
            self.refused.add("unthinking")
        if re.search("reasoning.summar", refusal):
            self.refused.add("summary")
        if re.search(_STALE_REASONING, refusal):  # It was signed for another account, or before a compaction.
            for message in request.messages:
                if isinstance(message, AssistantMessage):
                    self._keep(message, attrs.evolve(message, model=""))
        return self.body(request) != before

    def _keep(self, message: Message, sent: Message) -> tuple[Encoded, object]:
        known, key = self._encoded, id(message)
        known[key] = self.encode(self._portable(sent)), weakref.ref(message, lambda _: known.pop(key, None))
        return known[key]

    def _portable(self, message: Message) -> Message:
        """Without another model's reasoning, and without images if this one is blind."""
        if isinstance(message, AssistantMessage):
            if message.model == self.name:
                return message
            kept = [part for part in message.content if not isinstance(part, Thinking)]
            return AssistantMessage(tuple(p if isinstance(p, Text) else attrs.evolve(p, opaque=None) for p in kept))
        if "image" in self.spec.input:
            return message
        blind = Text("[An image is left out: this model cannot see.]")
        return attrs.evolve(message, content=tuple(p if isinstance(p, Text) else blind for p in message.content))

    @abc.abstractmethod
    def options(self, request: Request) -> dict[str, Json]:
        """Everything but the conversation. Empty values are left out."""

    @abc.abstractmethod
    def encode(self, message: Message) -> Encoded: ...

    @abc.abstractmethod
    def join(self, request: Request, encoded: Sequence[Encoded]) -> list[bytes]:
        """The elements of the conversation's array."""


def result_text(result: ToolResult) -> str:
    return "\n".join(part.text for part in result.content if isinstance(part, Text)) or "(no output)"
