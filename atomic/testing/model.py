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
    """A tool call. For a set id or broken arguments, write `ToolCall(id, name, arguments)`."""
    return ToolCall("", name, dump(arguments).decode())


def structured(value: object) -> ToolCall:
    """The result of a stage that has a `schema`."""
    return ToolCall("", "structured_output", dump(to_json(value)).decode())


@attrs.frozen
class Reply:
    content: Content = ()
    thinking: str = attrs.field(default="", kw_only=True)
    usage: Usage = attrs.field(default=Usage(input=100, output=20), kw_only=True)
    stop: Literal["end", "tool_use", "length", "refusal"] | None = attrs.field(default=None, kw_only=True)
    chunk: int | None = attrs.field(default=None, kw_only=True)
    """Characters in each streamed piece."""
    delay: float = attrs.field(default=0, kw_only=True)
    """Seconds before each piece."""
    hang: bool | trio.Event | threading.Event = attrs.field(default=False, kw_only=True)
    """After its content the stream stays open: for ever, or until the event is set."""
    die: bool = attrs.field(default=False, kw_only=True)
    """After its content the connection is lost."""

    def message(self, model: str) -> AssistantMessage:
        parts: list[Text | Thinking | ToolCall] = [Thinking(self.thinking)] if self.thinking else []
        for part in [self.content] if isinstance(self.content, str | ToolCall) else self.content:
            if isinstance(part, str):
                parts.append(Text(part))
            else:
                parts.append(part if part.id else attrs.evolve(part, id=f"call_{uuid.uuid4().hex[:16]}"))
        calls = any(isinstance(part, ToolCall) for part in parts)
        return AssistantMessage(tuple(parts), model, self.usage, self.stop or ("tool_use" if calls else "end"))

    def pieces(self, part: Text | Thinking | ToolCall) -> list[str]:
        text = part.arguments if isinstance(part, ToolCall) else part.text
        size = self.chunk or len(text) or 1
        return [text[start : start + size] for start in range(0, len(text), size)]

    async def linger(self) -> None:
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

    @property
    def body(self) -> Json:
        kinds = {401: "authentication_error", 402: "billing_error", 429: "rate_limit_error", 529: "overloaded_error"}
        kind = kinds.get(self.status, "api_error" if self.status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": self.message}}

    @property
    def headers(self) -> dict[str, str]:
        return {} if self.retry_after is None else {"retry-after": f"{self.retry_after:f}".rstrip("0").rstrip(".")}


Step: TypeAlias = Content | Reply | Failure
Replies: TypeAlias = Sequence[Step] | Callable[[Request], Step | Awaitable[Step]]
Script: TypeAlias = Replies | Mapping[str, Replies]


class ScriptExhausted(ModelFailed):
    """The model was asked something that its script does not cover."""


class ScriptedModel:
    """`script` is a list of replies, a function of the request, or a dict of those by stage name.

    A name may be a glob. Each stage that it matches then goes through the list by itself, from the start.
    """

    def __init__(
        self,
        script: Script,
        *,
        name: str = "scripted/model",
        price: Cost | tuple[float, float] | None = (1.0, 4.0),
        context_window: int = 200_000,
    ) -> None:
        """`price` is dollars per million tokens of input and of output. With `None` the model has no price."""
        self.name, self.context_window = name, context_window
        self.price = Cost(*price) if isinstance(price, tuple) else price
        self.requests: list[Request] = []
        self._script = script
        self._given: Counter[str] = Counter()

    @property
    def priced(self) -> bool:
        return self.price is not None

    async def next_reply(self, request: Request) -> Reply | Failure:
        """Records the request, and takes its reply from the script."""
        self.requests.append(attrs.evolve(request, messages=tuple(request.messages)))
        replies, reader = self._script, ""
        if isinstance(replies, Mapping):
            reader = request.label
            key = reader if reader in replies else next((key for key in replies if fnmatchcase(reader, key)), None)
            if key is None:
                raise ScriptExhausted(f"The script has no replies for {reader!r}, only for {list(replies)}.")
            replies = replies[key]
        if callable(replies):
            made = replies(request)
            step = await made if inspect.isawaitable(made) else made
        else:
            steps = [replies] if isinstance(replies, str | ToolCall | Reply | Failure) else replies
            if self._given[reader] == len(steps):
                raise ScriptExhausted(f"The script ran out after {len(steps)} replies, and {request.label!r} asks on.")
            step = steps[self._given[reader]]
            self._given[reader] += 1
        return step if isinstance(step, Reply | Failure) else Reply(step)

    async def complete(self, request: Request, show: Callable[[Delta | Retrying], None]) -> AssistantMessage:
        await trio.lowlevel.checkpoint()
        reply = await self.next_reply(request)
        if isinstance(reply, Failure):
            raise http_failure(reply.status, reply.body, reply.headers)
        message = reply.message(self.name)
        for part in message.content:
            for piece in reply.pieces(part):
                await trio.sleep(reply.delay)
                show(Delta(_KINDS[type(part)], piece))
        await reply.linger()
        if reply.die:
            raise RequestFailed("transient", "The stream ended before the answer did.")
        cost = reply.usage.cost or (self.price.of(reply.usage) if self.price else 0.0)
        return attrs.evolve(message, usage=attrs.evolve(reply.usage, cost=cost))
