"""A model that answers from a script."""

import inspect
import threading
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal, TypeAlias

import attrs
import trio

from atomic.models.failures import RequestFailed, http_failure
from atomic.models.prices import Cost
from atomic.models.protocol import Delta, ModelFailed, Request, Retrying
from atomic.values.messages import AssistantMessage, Text, Thinking, ToolCall
from atomic.values.records import Json, dump, to_json
from atomic.values.usage import Usage

Content: TypeAlias = str | ToolCall | Sequence[str | ToolCall]

_KINDS: dict[type, Literal["text", "thinking", "tool_call"]] = {
    Text: "text",
    Thinking: "thinking",
    ToolCall: "tool_call",
}


def call(name: str, /, **arguments: Any) -> ToolCall:
    """Return a call of the tool `name`, for a script. It gets a new id each time that it is sent.

    For a chosen id, or arguments that are not valid JSON, write `ToolCall(id, name, arguments)`.
    """
    return ToolCall("", name, dump(arguments).decode())


def structured(value: object) -> ToolCall:
    """Return the tool call by which a stage that has a `schema` gives `value` as its result."""
    return ToolCall("", "structured_output", dump(to_json(value)).decode())


@attrs.frozen
class Reply:
    """One answer in a script, with control over how it arrives."""

    content: Content = ()
    """A text, a tool call, or a list of them."""
    thinking: str = attrs.field(default="", kw_only=True)
    """The reasoning that comes before the content."""
    usage: Usage = attrs.field(default=Usage(input=100, output=20), kw_only=True)
    """The tokens that the answer is said to have used."""
    stop: Literal["end", "tool_use", "length", "refusal"] | None = attrs.field(default=None, kw_only=True)
    """Why the answer ends. By default that is `tool_use` if it has a tool call, and otherwise `end`."""
    chunk: int | None = attrs.field(default=None, kw_only=True)
    """Characters in each streamed piece."""
    delay: float = attrs.field(default=0, kw_only=True)
    """Seconds before each piece."""
    hang: bool | trio.Event | threading.Event = attrs.field(default=False, kw_only=True)
    """After its content the stream stays open: for ever, or until the event is set."""
    die: bool = attrs.field(default=False, kw_only=True)
    """After its content the connection is lost."""

    def message(self, model: str) -> AssistantMessage:
        """Return the reply as a message from `model`. Each tool call without an id gets a new one."""
        parts: list[Text | Thinking | ToolCall] = []
        if self.thinking:
            parts.append(Thinking(self.thinking))
        content = [self.content] if isinstance(self.content, str | ToolCall) else self.content
        for part in content:
            if isinstance(part, str):
                parts.append(Text(part))
            elif part.id:
                parts.append(part)
            else:
                parts.append(attrs.evolve(part, id=f"call_{uuid.uuid4().hex[:16]}"))
        has_calls = any(isinstance(part, ToolCall) for part in parts)
        stop = self.stop or ("tool_use" if has_calls else "end")
        return AssistantMessage(tuple(parts), model, self.usage, stop)

    def pieces(self, part: Text | Thinking | ToolCall) -> list[str]:
        """Return the text of a part, cut into the pieces in which it is streamed."""
        text = part.arguments if isinstance(part, ToolCall) else part.text
        size = self.chunk or len(text) or 1
        return [text[start : start + size] for start in range(0, len(text), size)]

    async def wait_while_hanging(self) -> None:
        """Wait for as long as `hang` says."""
        if isinstance(self.hang, threading.Event):
            while not self.hang.is_set():
                await trio.sleep(0.01)
        elif isinstance(self.hang, trio.Event):
            await self.hang.wait()
        elif self.hang:
            await trio.sleep_forever()


@attrs.frozen
class Failure:
    """An HTTP error. `Failure(400, "prompt is too long")` is an overflow, and `Failure(402)` an empty account."""

    status: int = 500
    message: str = "The script says that this request fails."
    retry_after: float | None = attrs.field(default=None, kw_only=True)
    """The seconds that the client is asked to wait."""

    @property
    def body(self) -> Json:
        """The JSON of the error response."""
        kinds = {401: "authentication_error", 402: "billing_error", 429: "rate_limit_error", 529: "overloaded_error"}
        kind = kinds.get(self.status, "api_error" if self.status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": self.message}}

    @property
    def headers(self) -> dict[str, str]:
        """The headers of the error response."""
        if self.retry_after is None:
            return {}
        return {"retry-after": f"{self.retry_after:f}".rstrip("0").rstrip(".")}


Step: TypeAlias = Content | Reply | Failure
Replies: TypeAlias = Sequence[Step] | Callable[[Request], Step | Awaitable[Step]]
Script: TypeAlias = Replies | Mapping[str, Replies]


class ScriptExhausted(ModelFailed):
    """The model was asked something that its script does not cover."""


class ScriptedModel:
    """A model for tests, which answers from a script and keeps what it is asked in `requests`.

    A request that the script does not cover raises `ScriptExhausted`.

    Args:
        script: A list of replies, a function of the request, or a dict of those by stage name. A name may be a glob.
            Each stage that it matches then goes through the list by itself, from the start.
        name: The model's name, as `provider/model`.
        price: Dollars per million tokens of input and of output. With `None` the model has no price.
        context_window: How many tokens the model is said to hold.
    """

    def __init__(
        self,
        script: Script,
        *,
        name: str = "scripted/model",
        price: Cost | tuple[float, float] | None = (1.0, 4.0),
        context_window: int = 200_000,
    ) -> None:
        self.name = name
        self.context_window = context_window
        self.price = Cost(*price) if isinstance(price, tuple) else price
        self.requests: list[Request] = []
        self._script = script
        self._given: Counter[str] = Counter()
        """How many replies of a list each stage has had. A script that is not a dict has one count, for all."""

    @property
    def priced(self) -> bool:
        """Whether the model has a price."""
        return self.price is not None

    async def next_reply(self, request: Request) -> Reply | Failure:
        """Record the request, and return the script's reply to it."""
        self.requests.append(attrs.evolve(request, messages=tuple(request.messages)))
        if isinstance(self._script, Mapping):
            replies = _replies_for(request.label, self._script)
            counted_as = request.label
        else:
            replies = self._script
            counted_as = ""
        if callable(replies):
            made = replies(request)
            step = await made if inspect.isawaitable(made) else made
        else:
            steps = [replies] if isinstance(replies, str | ToolCall | Reply | Failure) else replies
            if self._given[counted_as] == len(steps):
                raise ScriptExhausted(f"The script ran out after {len(steps)} replies, and {request.label!r} asks on.")
            step = steps[self._given[counted_as]]
            self._given[counted_as] += 1
        return step if isinstance(step, Reply | Failure) else Reply(step)

    async def complete(self, request: Request, show: Callable[[Delta | Retrying], None]) -> AssistantMessage:
        """Stream the script's reply to `show`, and return it. A `Failure` is raised as a provider's would be."""
        await trio.lowlevel.checkpoint()
        reply = await self.next_reply(request)
        if isinstance(reply, Failure):
            raise http_failure(reply.status, reply.body, reply.headers)
        message = reply.message(self.name)
        for part in message.content:
            for piece in reply.pieces(part):
                await trio.sleep(reply.delay)
                show(Delta(_KINDS[type(part)], piece))
        await reply.wait_while_hanging()
        if reply.die:
            raise RequestFailed("transient", "The stream ended before the answer did.")
        cost = reply.usage.cost or 0.0
        if self.price and not cost:
            cost = self.price.of(reply.usage)
        return attrs.evolve(message, usage=attrs.evolve(reply.usage, cost=cost))


def _replies_for(label: str, script: Mapping[str, Replies]) -> Replies:
    """Return the replies under the label itself, or else under the first glob that matches it."""
    if label in script:
        return script[label]
    for pattern, replies in script.items():
        if fnmatchcase(label, pattern):
            return replies
    raise ScriptExhausted(f"The script has no replies for {label!r}, only for {list(script)}.")
