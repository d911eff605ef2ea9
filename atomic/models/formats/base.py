"""What every wire format implements, and the helpers that they share."""

import abc
import hashlib
import itertools
import json
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import attrs

from atomic.models.formats.efforts import EffortChoice
from atomic.models.formats.tools import with_plain_object, with_refused_schema, with_schema_as_text
from atomic.models.images import fitted, has_image, with_refused_images
from atomic.models.protocol import Delta, Effort, ModelFailed, Request, ToolSpec
from atomic.models.providers import ModelSpec, Provider
from atomic.values import limits
from atomic.values.messages import AssistantMessage, Image, Message, Text, Thinking, ToolCall, ToolResult, UserMessage
from atomic.values.records import Json, dump, load
from atomic.values.usage import Usage

Stop: TypeAlias = Literal["end", "tool_use", "length", "refusal"]
Part: TypeAlias = Text | Thinking | ToolCall

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""The errors that come of reading JSON of the wrong shape."""

_LARGEST_COUNT = 2**53
_IMAGE_LEFT_OUT = Text("[An image is left out: this model cannot see.]")
_IMAGE_REFUSED = Text("[An image is left out: the provider refused it.]")


class ErrorPatterns(NamedTuple):
    """How some servers word their errors. Each text is a regular expression for the body's JSON in lower case."""

    overflow: str = ""
    """The conversation is larger than the context window."""
    over_rate_limit_alone: str = ""
    """With status 429: this one request has more tokens than a whole minute allows, so no wait helps."""
    no_credit: str = ""
    """The account is out of credit, or has reached its spending limit."""
    bad_key: str = ""
    """The key is refused, though the status does not say so."""
    flagged: str = ""
    """With status 403: the content is refused, so no login helps."""
    lasting: str = ""
    """With status 500: the server cannot serve such a request at all, so no wait helps."""
    before_wait: str = ""
    """What stands just before a time to wait, such as `20s` or `350ms`."""
    bad_request_code: str = ""
    """Matches the `code` of an error inside a stream, if the request was at fault."""
    statuses: Mapping[str, int] = {}
    """The HTTP status that an error inside a stream stands for, by its `code` or `type`."""


class ErrorEvent(Exception):
    """The server sent an error inside a stream. `error` is its JSON."""

    def __init__(self, error: Json) -> None:
        super().__init__()
        self.error = error


class AnswerAbandoned(Exception):
    """The server gave up in the middle of an answer, and another attempt may succeed."""


class Encoded(NamedTuple):
    """One message of a conversation, ready to send."""

    role: Literal["user", "assistant", "tool"]
    data: bytes
    """JSON values with commas between them. It is empty if the message has nothing to send."""
    after_results: bytes = b""
    """More values, which have to follow the turn's last tool result."""


class Reader(abc.ABC):
    """Builds one answer from the events of its stream, and shows each piece as it comes."""

    def __init__(self, show: Callable[[Delta], None]) -> None:
        self._show = show
        self.usage: Usage | None = None
        self.stop: Stop | None = None
        """Why the answer ended. It is `None` until the answer is whole."""
        self.refusal_reason = ""
        """Why the provider refused to answer, if it says so apart from the answer's text."""
        self.fingerprint: Json = None
        """What the server says of its own software."""
        self.opaque: Json = None
        """What the provider needs back about the message as a whole."""
        self.begun = False
        """Whether more than keep-alives has come."""
        self.characters = 0
        """The length of the answer so far."""

    def read(self, data: str) -> bool:
        """Read the data of one event, and return whether it was more than a keep-alive.

        Raises `ErrorEvent`, `AnswerAbandoned`, or one of `MALFORMED`.
        """
        if data.strip() in ("", "[DONE]"):
            return False
        try:
            event = load(data)
        except ValueError:  # Half of a character, whose other half is in the next event, takes the slower parser.
            event = json.loads(data)
        if event.get("type") in ("ping", "keepalive"):
            return False
        usage_before = self.usage
        self.handle(event)
        if self.usage is not usage_before and self.usage and not _is_plausible(self.usage):
            self.usage = usage_before
            raise ValueError("The event's usage is not a count.")
        self.begun = True
        return True

    def show(self, kind: Literal["text", "thinking", "tool_call"], text: str) -> None:
        """Pass a piece of the answer on to be shown. Raise `ModelFailed` if the answer has grown past the limit."""
        if not text:
            return
        self.characters += len(text)
        if self.characters > limits.ANSWER_CHARACTERS:
            raise ModelFailed(f"The answer passed {limits.ANSWER_CHARACTERS:,} characters, and was stopped.")
        self._show(Delta(kind, join_surrogates(text)))

    def is_well_formed(self) -> bool:
        """Return whether the whole answer has the fields and the types that the journal and the next request need."""
        try:
            calls = [part for part in self.content() if isinstance(part, ToolCall)]
        except MALFORMED:
            return False
        return all(isinstance(call.id, str) and isinstance(call.name, str) for call in calls)

    @abc.abstractmethod
    def handle(self, event: Json) -> None:
        """Add one parsed event to the answer."""

    @abc.abstractmethod
    def content(self) -> list[Part]:
        """Return the parts of the answer."""


class WireFormat(abc.ABC):
    """Writes one model's requests. A message is encoded once, so each request starts with the bytes of the last."""

    path: ClassVar[str]
    """What follows the provider's base URL."""
    conversation_key: ClassVar = "messages"
    reader: ClassVar[type[Reader]]
    stale_reasoning: ClassVar[str] = r"signature|thinking.? blocks?|encrypted.content"
    """Matches a refusal of reasoning that was signed for another account, or before a compaction."""

    def __init__(self, provider: Provider, spec: ModelSpec, effort: Effort | None) -> None:
        self.provider = provider
        self.spec = spec
        self.name = f"{provider.name}/{spec.id}"
        self._can_force_tools = True
        self.refused_options: set[str] = set()
        """The keys of `options` that the server has refused, and that are no longer sent."""
        self._efforts = EffortChoice(effort)
        self._refused_images: weakref.WeakValueDictionary[int, Image] = weakref.WeakValueDictionary()
        self._refused_schemas: list[Json] = []
        # By the message's `id`. The weak reference removes an entry when its message goes.
        self._encoded: dict[int, tuple[Encoded, weakref.ref[Message]]] = {}
        self._openings: dict[tuple[int, str], tuple[Encoded, weakref.ref[Message]]] = {}
        """The same for a conversation's first message, with an environment before it."""

    @abc.abstractmethod
    def options(self, request: Request) -> dict[str, Json]:
        """Return every field of the body but the model and the conversation. Empty values are not sent."""

    @abc.abstractmethod
    def encode(self, message: Message) -> Encoded:
        """Return one message in this format."""

    @abc.abstractmethod
    def join(self, request: Request, encoded: Sequence[Encoded]) -> list[bytes]:
        """Return the elements of the conversation's array."""

    @abc.abstractmethod
    def drop_refused_features(self, refusal: str) -> None:
        """Stop using those of this format's own optional features that the text of a server's refusal names."""

    @property
    def effort(self) -> Effort | None:
        """The effort to ask for: the wanted one, or the nearest that the server has not refused."""
        return self._efforts.current

    @property
    def base_url(self) -> str:
        """The API's root, without a query. Users sometimes give the whole URL of a request."""
        return self.provider.base_url.partition("?")[0].rstrip("/").removesuffix(self.path)

    @property
    def url(self) -> str:
        """The URL to post to. A query, such as Azure's `api-version`, stays at the end."""
        _, question_mark, query = self.provider.base_url.partition("?")
        return self.base_url + self.path + question_mark + query

    def headers(self, key: str | None) -> dict[str, str]:
        """Return the headers that carry the key, and any others that the format requires."""
        if not key:
            return {}
        return bearer(key) if self.provider.auth_header else self.key_headers(key)

    def key_headers(self, key: str) -> dict[str, str]:
        """Return the headers in which this format's servers take an API key."""
        return bearer(key)

    def tools(self, request: Request) -> list[ToolSpec]:
        """Return a request's tools, with schemas that the server takes."""
        return [
            with_schema_as_text(tool) if tool.parameters in self._refused_schemas else self.suited_tool(tool)
            for tool in request.tools
        ]

    def suited_tool(self, tool: ToolSpec) -> ToolSpec:
        """Return a tool without what this format's servers are known to refuse in a schema."""
        return with_plain_object(tool)

    def adapt_to(self, request: Request, refusal: str, times_before: int) -> None:
        """Give up, from now on, whatever the text of a server's refusal names. Being told again changes nothing.

        `times_before` is how often the server had refused this request in the same words.
        """
        self.drop_refused_features(refusal)
        if re.search("tool.choice", refusal) and self.forced_tool(request):
            self._can_force_tools = False
        if re.search(self.stale_reasoning, refusal):
            self._drop_reasoning(request)
        for tool in with_refused_schema(request.tools, refusal):
            if tool.parameters not in self._refused_schemas:
                self._refused_schemas.append(tool.parameters)
        self._efforts.adapt_to(refusal, times_before)
        for message in with_refused_images(request.messages, refusal, times_before):
            self._refused_images.update({id(part): part for part in message.content if isinstance(part, Image)})
            self._remember(message, message)
            self._openings = {}  # It is replaced and not cleared, because a thread may be reading it.

    def has_new_image(self, request: Request) -> bool:
        """Return whether a request ends in messages that are not encoded yet and hold an image, which takes time."""
        new = itertools.takewhile(lambda message: id(message) not in self._encoded, reversed(request.messages))
        return any(map(has_image, new))

    def body(self, request: Request) -> bytes:
        """Return the JSON to send for a request."""
        fields: dict[str, Json] = {"model": self.spec.id, "stream": True}
        for key, value in self.options(request).items():
            if value not in (None, [], "") and key not in self.refused_options:
                fields[key] = value
        encoded = []
        for message in request.messages:
            known = self._encoded.get(id(message))
            encoded.append(known[0] if known else self._remember(message, message))
        if environment := request.system_parts.environment:
            encoded[0] = self._opening(request.messages[0], environment)
        conversation = b",".join([element for element in self.join(request, encoded) if element])
        return b'%s,"%s":[%s]}' % (dump(fields).removesuffix(b"}"), self.conversation_key.encode(), conversation)

    def content_of(self, reader: Reader, request: Request) -> list[Part]:
        """Return the parts of the answer to a request."""
        return reader.content()

    def forced_tool(self, request: Request) -> str | None:
        """Return the name of the tool that the model is made to call, if there is one."""
        if self._can_force_tools and any(tool.name == request.tool_choice for tool in request.tools):
            return request.tool_choice
        return None

    def output_limit(self, request: Request) -> int | None:
        """Return the most tokens that the answer may have, if the request or the model sets a limit."""
        return min((limit for limit in (request.max_output, self.spec.max_tokens) if limit), default=None)

    def _drop_reasoning(self, request: Request) -> None:
        """Send this request's earlier answers without their reasoning from now on, as if another model wrote them."""
        for message in request.messages:
            if isinstance(message, AssistantMessage):
                self._remember(message, attrs.evolve(message, model=""))

    def _remember(self, message: Message, sent: Message) -> Encoded:
        """Encode `sent`, and use that for `message` for as long as it exists."""
        known = self._encoded
        key = id(message)
        encoded = self.encode(self._suited_to_model(sent))
        known[key] = (encoded, weakref.ref(message, lambda _: known.pop(key, None)))
        return encoded

    def _opening(self, first: Message, environment: str) -> Encoded:
        """Return a conversation's first message, which is the user's, with the stage's environment before it."""
        assert isinstance(first, UserMessage)
        known = self._openings
        key = (id(first), environment)
        if key not in known:
            sent = UserMessage((Text(f"<environment>\n{environment}\n</environment>\n"), *first.content))
            known[key] = (self.encode(self._suited_to_model(sent)), weakref.ref(first, lambda _: known.pop(key, None)))
        return known[key][0]

    def _suited_to_model(self, message: Message) -> Message:
        """Return a message without another model's reasoning, and with only such images as this model takes."""
        if isinstance(message, AssistantMessage):
            return message if message.model == self.name else _without_reasoning(message)
        if not has_image(message):
            return message
        content: list[Text | Image] = []
        for part in message.content:
            if isinstance(part, Text):
                content.append(part)
            elif "image" not in self.spec.input:
                content.append(_IMAGE_LEFT_OUT)
            elif id(part) in self._refused_images:
                content.append(_IMAGE_REFUSED)
            else:
                content += fitted(part)
        return attrs.evolve(message, content=tuple(content))


def _without_reasoning(message: AssistantMessage) -> AssistantMessage:
    content: list[Part] = []
    for part in message.content:
        if isinstance(part, Text):
            content.append(part)
        elif isinstance(part, ToolCall):
            content.append(attrs.evolve(part, opaque=None))
    return AssistantMessage(tuple(content))


def _is_plausible(usage: Usage) -> bool:
    *counts, cost = attrs.astuple(usage)
    return all(type(count) is int and 0 <= count < _LARGEST_COUNT for count in counts) and 0 <= cost < _LARGEST_COUNT


def bearer(key: str) -> dict[str, str]:
    """Return the header that carries a key as a bearer token."""
    return {"authorization": f"Bearer {key}"}


def dump_items(values: Sequence[Json]) -> bytes:
    """Return values as JSON with commas between them, and no brackets."""
    return dump(values)[1:-1]


def results_first(encoded: Sequence[Encoded]) -> list[Encoded]:
    """Return the messages that are not empty, with what must follow a turn's tool results after them, as the user's."""
    ordered: list[Encoded] = []
    postponed: list[Encoded] = []
    for each in encoded:
        if postponed and each.role != "tool":
            ordered += postponed
            postponed = []
        if each.data:
            ordered.append(each)
        if each.after_results:
            postponed.append(Encoded("user", each.after_results))
    return ordered + postponed


def join_surrogates(text: str) -> str:
    """Join the halves of a character that a server sent as two escapes, and replace a half that stays alone."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def acceptable_id(call_id: str, pattern: str) -> str:
    """Return a tool call's id, or a hash of it if it does not fit the pattern, as another provider's may not."""
    if re.fullmatch(pattern, call_id):
        return call_id
    return f"call_{hashlib.sha256(dump(call_id)).hexdigest()[:24]}"


def valid_arguments(call: ToolCall) -> str:
    """Return a call's arguments, or `{}` if they are no JSON object. Servers refuse a conversation with such a call."""
    try:
        return call.arguments if isinstance(load(call.arguments), dict) else "{}"
    except ValueError:
        return "{}"


def result_text(result: ToolResult) -> str:
    """Return the text of a tool's result. Servers refuse an empty one."""
    return "\n".join(part.text for part in result.content if isinstance(part, Text)) or "(no output)"


def data_url(image: Image) -> str:
    """Return an image as a `data:` URL."""
    return f"data:{image.mime_type};base64,{image.data}"
