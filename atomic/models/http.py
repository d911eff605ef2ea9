"""A model behind an HTTP API. It makes one attempt at a request, and leaves retries to `chain.py`."""

import contextlib
import functools
import itertools
import json
import math
import re
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import attrs
import trio

from atomic.models.connections import Connections
from atomic.models.failures import ConnectionLost, RequestFailed, http_failure, stream_failure
from atomic.models.formats import llama, ollama
from atomic.models.formats.base import MALFORMED, AnswerAbandoned, ErrorEvent, Reader, WireFormat
from atomic.models.formats.registry import dialect_shown_by, wire_for
from atomic.models.in_flight import CHARACTERS_PER_TOKEN, estimate_input
from atomic.models.keys import ApiKeys, is_well_formed
from atomic.models.prices import PublishedModel, published
from atomic.models.protocol import Delta, Effort, ModelFailed, Request, Retrying
from atomic.models.providers import USUAL_CONTEXT_WINDOW, ModelSpec, Provider
from atomic.models.warming import CacheWarming
from atomic.values.messages import AssistantMessage, Rejection, Text, ToolCall, ToolResult
from atomic.values.records import dump, to_json
from atomic.values.secrets import error_text, hide_keys
from atomic.values.usage import Usage

if TYPE_CHECKING:
    from atomic.models.client import Response

_USUAL_HEADERS = {"content-type": "application/json", "accept": "text/event-stream", "user-agent": "atomic"}
_FRAMING_HEADERS = ("content-length", "transfer-encoding")
_USAGE_WAIT_SECONDS = 5.0
"""How long a whole answer waits for its usage."""
_END_WAIT_SECONDS = 0.5
"""How long it then waits for the end of the response, which lets the connection be used again."""


class HttpModel:
    """One model of one provider, at one effort.

    Args:
        stall_timeout: The seconds for which a stream may bring nothing but keep-alives.
        more_headers: Is given the model's name and the request's label, and returns headers to add to an attempt.
    """

    def __init__(
        self,
        provider: Provider,
        spec: ModelSpec,
        effort: Effort | None,
        *,
        keys: ApiKeys,
        connections: Connections,
        stall_timeout: float,
        more_headers: Callable[[str, str], Awaitable[Mapping[str, str]]],
    ) -> None:
        self._provider = provider
        self._spec = spec
        self._keys = keys
        self._connections = connections
        self._stall_timeout = stall_timeout
        self._more_headers = more_headers
        self._wire = wire_for(provider, spec, effort)
        self._forcing_wire = self._wire
        """The format of requests that force a tool call. It changes if the server turns out to be llama.cpp."""
        self._warming = CacheWarming() if _caches_prompts(provider, spec) else None
        self._learnt_from: weakref.WeakValueDictionary[int, AssistantMessage] = weakref.WeakValueDictionary()
        """The answers whose rejections the format already knows of, by their `id`."""
        self._has_responded = False
        """Whether the server has ever been reached. Until then, a failure to reach it is more likely a wrong URL."""
        self.name = self._wire.name
        self.context_window = spec.context_window or USUAL_CONTEXT_WINDOW

    @property
    def priced(self) -> bool:
        """Whether the usage of its answers carries a real cost."""
        return self._provider.vendor == "openrouter" or self._price is not None

    async def complete(self, request: Request, show: Callable[[Delta | Retrying], None]) -> AssistantMessage:
        """Return one whole answer. A request that is refused only for an optional feature is sent again without it."""
        self._recall_rejections(request)
        cached = await self._warming.take_turn(request) if self._warming else None
        if cached is None:
            return await self._complete(request, show)

        def show_and_let_others_start(piece: Delta | Retrying) -> None:
            cached.set()
            show(piece)

        try:
            return await self._complete(request, show_and_let_others_start)
        finally:
            cached.set()

    def _recall_rejections(self, request: Request) -> None:
        """Drop the features that the server refused earlier in this conversation, perhaps in another process."""
        for position, message in enumerate(request.messages):
            if not isinstance(message, AssistantMessage) or not message.rejections:
                continue
            if message.model == self.name and id(message) not in self._learnt_from:
                self._learnt_from[id(message)] = message
                earlier = attrs.evolve(request, messages=request.messages[:position])
                for count in range(len(message.rejections)):
                    self._adapt(earlier, message.rejections[: count + 1])

    def _adapt(self, request: Request, rejections: Sequence[Rejection]) -> None:
        """Learn from the last of the rejections that a request has met so far."""
        *before, last = rejections
        if dialect := dialect_shown_by(last.text, self._wire):
            self._wire = self._forcing_wire = dialect
        request = attrs.evolve(request, tool_choice=last.tool_choice)
        self._wire_for(request).adapt_to(request, last.text, before.count(last))

    async def _complete(self, request: Request, show: Callable[[Delta | Retrying], None]) -> AssistantMessage:
        rejections: list[Rejection] = []
        has_renewed_key = False
        while True:
            wire = self._wire_for(request)
            body = await _body(wire, request)
            key = await self._keys.for_request(self._provider)
            try:
                reader = await self._send(wire, request, key, body, show)
            except RequestFailed as failure:
                if failure.kind == "auth_required" and self._keys.renew(self._provider, key) and not has_renewed_key:
                    has_renewed_key = True
                    continue
                if failure.kind != "rejected":
                    raise
                rejections.append(Rejection(str(failure), request.tool_choice))
                self._adapt(request, rejections)
                if await _body(self._wire_for(request), request) == body:
                    raise
            else:
                if reader is not None:
                    ollama.require_whole_prompt(request, reader, self.name, self.context_window)
                    return attrs.evolve(self._answer(wire, request, reader), rejections=tuple(rejections))

    def _wire_for(self, request: Request) -> WireFormat:
        return self._forcing_wire if self._wire.forced_tool(request) else self._wire

    def _answer(self, wire: WireFormat, request: Request, reader: Reader) -> AssistantMessage:
        """Return the message that a finished reader holds, with its usage, its cost and the reason that it stopped."""
        content = wire.content_of(reader, request)
        if reader.stop == "refusal" and reader.refusal_reason:
            content.append(Text(f"\n[The provider refused to go on: {reader.refusal_reason}]"))
        answer = AssistantMessage(tuple(content), self.name, opaque=reader.opaque)
        usage = reader.usage
        if usage is None:  # A server that counts nothing must not slip past a budget.
            output = len(dump(to_json(answer.content))) // CHARACTERS_PER_TOKEN
            usage = attrs.evolve(estimate_input(request), output=output)
        stop = reader.stop or "end"
        if stop == "end" and answer.tool_calls:
            stop = "tool_use"
        elif stop == "end" and usage.output == wire.output_limit(request):  # Not every server says that it cut it.
            stop = "length"
        return attrs.evolve(_with_unique_ids(answer, request), usage=self._with_cost(usage), stop=stop)

    @functools.cached_property
    def _listing(self) -> PublishedModel | None:
        """The published facts of the model, unless `models.json` gives its rates."""
        if self._spec.cost or self._provider.vendor is None:
            return None
        return published(self._provider.vendor, self._spec.id)

    @property
    def _price(self) -> Callable[[Usage], float] | None:
        if self._spec.cost:
            return self._spec.cost.of
        return self._listing.price if self._listing else None

    @property
    def dearer_above(self) -> int | None:
        """The tokens of input above which a whole request costs more for each token, if its price has such a step."""
        return self._listing.dearer_above if self._listing else None

    def _with_cost(self, usage: Usage) -> Usage:
        """Price usage at the rates of `models.json`, else as the provider reported, else at the published rates."""
        if self._price is None or (usage.cost and not self._spec.cost):
            return usage
        return attrs.evolve(usage, cost=self._price(usage))

    async def _headers(self, request: Request, key: str | None) -> dict[str, str]:
        if key and not is_well_formed(key):
            raise RequestFailed("auth_required", "its key has a space or another character that no key has")
        given = list(self._keys.headers(self._provider).items())
        if not self._provider.from_project:
            given += (await self._more_headers(self.name, request.label)).items()
        custom = {name.lower(): value.strip() for name, value in given}
        for name, value in custom.items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or name in _FRAMING_HEADERS:
                raise ModelFailed(f"{name!r} is no header that can be set for {self._provider.name!r}.")
            if not (value.isascii() and value.isprintable()):
                raise ModelFailed(f"The header {name!r} of {self._provider.name!r} must be one line of ASCII.")
        return _USUAL_HEADERS | self._wire.headers(key) | custom

    async def _send(
        self, wire: WireFormat, request: Request, key: str | None, body: bytes, show: Callable[[Delta], None]
    ) -> Reader | None:
        """Send a request, and return the reader of its whole answer, or `None` if it needs another format."""
        reader = wire.reader(show)
        problem = "The stream ended before the answer did."
        accepted = False
        unreachable = False
        try:
            with trio.move_on_after(self._stall_timeout) as stall:
                headers = await self._headers(request, key)
                if request.account:  # Others may have spent while a hook for headers, or a refused try, waited.
                    await request.account.admit(self)
                async with self._connections.post(wire.url, headers, body) as response:
                    self._has_responded = True
                    await _require_event_stream(response)
                    accepted = True
                    if coding := response.http.headers.get("content-encoding"):
                        problem += f" Its server compressed it as {coding!r}, unasked."
                    if self._forcing_wire is self._wire and llama.is_its_response(response.http.headers):
                        self._forcing_wire = llama.ForcedByGrammar(self._provider, self._spec, None)
                    if wire is self._wire and self._wire_for(request) is not wire:
                        return None
                    await self._read(response, reader, stall)
            if stall.cancelled_caught:
                problem = f"Nothing came for {self._stall_timeout:g} s (the setting retry.stallTimeoutMs)."
        except ConnectionLost as error:
            problem = str(error)
            unreachable = not accepted
        except BaseException as error:
            if reader.begun or (accepted and isinstance(error, trio.Cancelled)):
                await self._charge_for_cut_answer(request, reader)
            raise

        if reader.stop is not None:
            if not reader.is_well_formed():
                problem = f"The answer is not {self._provider.api}."
            elif reader.stop == "end" and _is_empty_first_reply(request, reader):
                problem = "The answer was empty."
            else:
                return reader
        if reader.begun or (accepted and stall.cancelled_caught):
            await self._charge_for_cut_answer(request, reader)
        raise RequestFailed("transient", problem, outage=unreachable and self._has_responded)

    async def _read(self, response: "Response", reader: Reader, stall: trio.CancelScope) -> None:
        """Give each event to the reader, and put off the stall deadline for as long as the answer makes progress."""
        slack = self._stall_timeout / 100  # Moving a deadline costs more than reading a piece, so it is seldom moved.
        moved_at = -math.inf
        async with contextlib.aclosing(cast("AsyncGenerator[Any]", aiter(response.events()))) as events:
            async for event in events:
                if not self._read_event(reader, event.data):
                    continue
                now = trio.current_time()
                if reader.stop:
                    stall.deadline = now + (_END_WAIT_SECONDS if reader.usage else _USAGE_WAIT_SECONDS)
                elif now > moved_at + slack:
                    stall.deadline = now + self._stall_timeout + slack
                    moved_at = now

    def _read_event(self, reader: Reader, data: str) -> bool:
        """Give one event to the reader, and return whether it was more than a keep-alive."""
        try:
            return reader.read(data)
        except ErrorEvent as event:
            failure = stream_failure(event.error)
            if isinstance(failure, RequestFailed) and reader.characters:
                failure.outage = False  # Half answers are billed, so they are not asked for again for an hour.
            raise failure from None
        except AnswerAbandoned as error:
            raise RequestFailed("transient", str(error)) from None
        except MALFORMED:
            sample = hide_keys(data)[:200]
            raise RequestFailed("transient", f"An event is not {self._provider.api}: {sample!r}") from None

    async def _charge_for_cut_answer(self, request: Request, reader: Reader) -> None:
        """Charge for an answer that was begun, or that Atomic hung up on while the model thought in silence.

        A provider bills both, and reports little or none of that.
        """
        if request.account:
            usage = reader.usage or estimate_input(request)
            output = max(usage.output, reader.characters // CHARACTERS_PER_TOKEN)
            await request.account.charge(self.name, self._with_cost(attrs.evolve(usage, output=output)))


def _caches_prompts(provider: Provider, spec: ModelSpec) -> bool:
    """Return whether a model is known to charge less for input that it has cached."""
    has_cache_rate = spec.cost is not None and spec.cost.cache_read is not None
    return has_cache_rate or provider.vendor is not None or provider.api == "anthropic-messages"


async def _body(wire: WireFormat, request: Request) -> bytes:
    """Return the JSON to send. Scaling an image would hold up every other stage, so that is done in a thread."""
    if wire.has_new_image(request):
        return await trio.to_thread.run_sync(wire.body, request)
    return wire.body(request)


def _is_empty_first_reply(request: Request, reader: Reader) -> bool:
    """Return whether a model's first reply is empty, which is a server's fault. Later it may have nothing to add."""
    if any(isinstance(message, AssistantMessage) for message in request.messages):
        return False
    answer = AssistantMessage(tuple(reader.content()))
    return not (answer.text.strip() or answer.tool_calls)


async def _require_event_stream(response: "Response") -> None:
    """Raise the failure that a response stands for, unless it is a stream of events."""
    status = response.http.status_code
    headers = response.http.headers
    accepted = response.http.is_success
    if accepted and "text/event-stream" in headers.get("content-type", "").lower():
        headers["content-type"] = "text/event-stream"  # httpx2 would refuse one that a gateway has sent twice.
        return
    location = headers.get("location", "").partition("?")[0]
    if 300 <= status < 400 and location:
        where = error_text(location)[:300]
        raise ModelFailed(f"{response.url} redirects to {where}. Your key follows no redirect: correct the baseUrl.")
    text = await response.error_text()
    try:
        body = json.loads(text)
    except ValueError:
        body = text
    if accepted and isinstance(body, dict) and isinstance(body.get("error"), dict):
        raise stream_failure(body["error"])  # A gateway has sent its status by the time that the model behind it fails.
    if status < 400 or status in (404, 405):
        what = http_failure(status, body, {})
        advice = "Check the model's id, and its baseUrl and api."
        # OpenRouter answers 404 if no server of a model takes images, or a forced tool.
        raise RequestFailed("rejected", f"{response.url} gave no stream ({what}). {advice}")
    raise http_failure(status, body, headers)


def _with_unique_ids(answer: AssistantMessage, request: Request) -> AssistantMessage:
    """Give each tool call an id that no other call of the conversation has.

    Some servers give a call no id, or number each turn's calls from zero. Others refuse such a conversation.
    """
    if not answer.tool_calls:
        return answer
    taken = {"", *(message.call_id for message in request.messages if isinstance(message, ToolResult))}
    spare_ids = (f"call{number:05}" for number in itertools.count(len(taken)))
    content = []
    for part in answer.content:
        if isinstance(part, ToolCall):
            while part.id in taken:
                part = attrs.evolve(part, id=next(spare_ids))
            taken.add(part.id)
        content.append(part)
    return attrs.evolve(answer, content=tuple(content))
