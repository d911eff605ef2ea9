"""A model behind an HTTP API: one attempt at one request."""

import functools
import itertools
import json
import math
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING

import attrs
import trio

from atomic.models.connections import Connections
from atomic.models.failures import RequestFailed, http_failure, stream_failure
from atomic.models.formats import llama
from atomic.models.formats.base import MALFORMED, Reader, Wire
from atomic.models.formats.completions import Completions
from atomic.models.formats.messages import Messages
from atomic.models.formats.responses import Responses
from atomic.models.formats.sse import Events
from atomic.models.keys import Keys, is_well_formed
from atomic.models.prices import published
from atomic.models.protocol import Delta, Effort, ModelFailed, Request, Retrying
from atomic.models.providers import USUAL_CONTEXT_WINDOW, Api, ModelSpec, Provider
from atomic.values import limits
from atomic.values.messages import AssistantMessage, ToolCall, ToolResult
from atomic.values.records import dump, to_json
from atomic.values.secrets import error_text, hide_keys
from atomic.values.usage import Usage

if TYPE_CHECKING:
    from atomic.models.endpoint import Response

WIRES: dict[Api, type[Wire]] = {
    "openai-completions": Completions,
    "openai-responses": Responses,
    "anthropic-messages": Messages,
}
_FRAMING = ("content-length", "transfer-encoding")
# Seconds to wait, after a whole answer, for its usage, and then for the end that lets the connection be used again.
_USAGE_GRACE, _CLOSING_GRACE = 5.0, 0.5


class HttpModel:
    def __init__(
        self,
        provider: Provider,
        spec: ModelSpec,
        effort: Effort | None,
        keys: Keys,
        connections: Connections,
        stall_timeout: float,
        more_headers: Callable[[str, str], Awaitable[Mapping[str, str]]],
    ) -> None:
        self._wire = WIRES[provider.api](provider, spec, effort)
        self._by_grammar: Wire | None = None
        self._provider, self._spec = provider, spec
        self._keys, self._connections, self._stall_timeout = keys, connections, stall_timeout
        self._more_headers = more_headers
        self.name = self._wire.name
        self.context_window = spec.context_window or USUAL_CONTEXT_WINDOW

    @functools.cached_property
    def _price(self) -> Callable[[Usage], float] | None:
        if self._spec.cost:
            return self._spec.cost.of
        listing = published(self._provider.vendor, self._spec.id) if self._provider.vendor else None
        return listing.price if listing else None

    @property
    def priced(self) -> bool:
        return self._provider.vendor == "openrouter" or self._price is not None

    async def complete(self, request: Request, show: Callable[[Delta | Retrying], None]) -> AssistantMessage:
        while True:
            wire = self._by_grammar if self._by_grammar and self._wire.forced(request) else self._wire
            body = wire.body(request)
            try:
                reader = await self._exchange(wire, request, body, show)
            except RequestFailed as failure:
                if failure.kind != "rejected" or not (
                    wire.concede(request, str(failure)) or wire.body(request) != body
                ):
                    raise
                continue
            if reader:
                break
        answer = AssistantMessage(tuple(reader.content()), self.name, stop=reader.stop or "end", opaque=reader.opaque)
        if wire is self._by_grammar:
            answer = llama.as_call(answer, request.tool_choice)
        # A server that counts nothing must not slip past a budget.
        usage = reader.usage or attrs.evolve(_input_of(request), output=len(dump(to_json(answer.content))) // 4)
        return self._settle(request, answer, usage)

    def _settle(self, request: Request, answer: AssistantMessage, usage: Usage) -> AssistantMessage:
        stop = answer.stop
        if stop == "end" and answer.tool_calls:
            stop = "tool_use"
        elif stop == "end" and usage.output == self._wire.output_limit(request):  # llama.cpp's Responses never says so.
            stop = "length"
        return attrs.evolve(_with_unique_ids(answer, request), usage=self._priced(usage), stop=stop)

    def _priced(self, usage: Usage) -> Usage:
        known = usage.cost and not self._spec.cost
        return attrs.evolve(usage, cost=self._price(usage)) if self._price and not known else usage

    async def _headers(self, request: Request) -> dict[str, str]:
        key = self._keys.of(self._provider)
        if key and not is_well_formed(key):
            raise RequestFailed("auth_required", "its key has a space or another character that no key has")
        added = {} if self._provider.from_project else await self._more_headers(self.name, request.label)
        given = (*self._keys.headers(self._provider).items(), *added.items())
        own = {name.lower(): value.strip() for name, value in given}
        for name, value in own.items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or name in _FRAMING:
                raise ModelFailed(f"{name!r} is no header that can be set for {self._provider.name!r}.")
            if not (value.isascii() and value.isprintable()):
                raise ModelFailed(f"The header {name!r} of {self._provider.name!r} must be one line of ASCII.")
        usual = {"content-type": "application/json", "accept": "text/event-stream", "user-agent": "atomic"}
        return usual | self._wire.headers(key) | own

    async def _exchange(
        self, wire: Wire, request: Request, body: bytes, show: Callable[[Delta], None]
    ) -> Reader | None:
        """`None` means that the request has to be sent again in another form."""
        from atomic.models.endpoint import Disconnected

        url, reader = wire.url, wire.reader(show)
        problem = "The stream ended before the answer did."
        accepted = False
        try:
            with trio.move_on_after(self._stall_timeout) as patience:
                headers = await self._headers(request)
                if request.account:  # A hook for headers can wait, and so did a first try that was refused.
                    await request.account.admit(self)
                async with self._connections.post(url, headers, body) as response:
                    await _check(response)
                    accepted = True
                    if coding := response.headers.get("content-encoding"):
                        problem += f" Its server compressed it as {coding!r}, unasked."
                    if response.headers.get("server") == llama.SERVER_HEADER and wire is self._wire:
                        self._by_grammar = self._by_grammar or llama.ForcedByGrammar(self._provider, self._spec, None)
                        if wire.forced(request):
                            return None
                    await self._read(response, reader, patience)
            if patience.cancelled_caught:
                problem = f"Nothing came for {self._stall_timeout:g} s (the setting retry.stallTimeoutMs)."
        except Disconnected as error:
            problem = str(error)
        except BaseException as error:
            if reader.begun or (accepted and isinstance(error, trio.Cancelled)):
                await self._charge_for_cut(request, reader)
            raise
        if reader.stop and not reader.is_sound():
            reader.stop, problem = None, f"The answer is not {self._provider.api}."
        if reader.stop == "end" and _says_nothing(request, reader):
            reader.stop, problem = None, "The answer was empty."
        if reader.stop is None:
            if reader.begun or (accepted and patience.cancelled_caught):
                await self._charge_for_cut(request, reader)
            raise RequestFailed("transient", problem)
        return reader

    async def _charge_for_cut(self, request: Request, reader: Reader) -> None:
        """Charges for an answer that was begun, or that we hung up on while the model thought in silence.

        A provider bills both, and reports little or none of that.
        """
        if request.account:
            usage = reader.usage or _input_of(request)
            usage = attrs.evolve(usage, output=max(usage.output, reader.streamed // 4))
            await request.account.charge(self.name, self._priced(usage))

    async def _read(self, response: "Response", reader: Reader, patience: trio.CancelScope) -> None:
        events, renewed = Events(limits.STREAM_EVENT_BYTES), -math.inf
        slack = self._stall_timeout / 100  # Moving a deadline costs more than reading a piece, so it is seldom moved.
        async for chunk in response.chunks:
            progress = False
            for data in events.feed(chunk):
                try:
                    progress |= reader.read(data)
                except MALFORMED:
                    sample = hide_keys(data)[:200]
                    raise RequestFailed("transient", f"An event is not {self._provider.api}: {sample!r}") from None
            if progress and reader.stop:
                patience.relative_deadline = _CLOSING_GRACE if reader.usage else _USAGE_GRACE
            elif progress and (now := trio.current_time()) > renewed + slack:
                patience.deadline, renewed = now + self._stall_timeout + slack, now


def _says_nothing(request: Request, reader: Reader) -> bool:
    """Later in a conversation a model may have nothing to add. As its first reply, that is a server's fault."""
    if any(isinstance(message, AssistantMessage) for message in request.messages):
        return False
    answer = AssistantMessage(tuple(reader.content()))
    return not (answer.text.strip() or answer.tool_calls)


def _input_of(request: Request) -> Usage:
    """An estimate, at four characters to a token. What the last request read from the cache, this one did too."""
    texts = [request.system, *(f"{tool.description}{tool.parameters}" for tool in request.tools)]
    texts += [message.text for message in request.messages]
    answers = [message for message in request.messages if isinstance(message, AssistantMessage)]
    texts += [call.arguments for answer in answers for call in answer.tool_calls]
    tokens = sum(map(len, texts)) // 4
    cached = min(tokens, answers[-1].usage.cache_read + answers[-1].usage.cache_write) if answers else 0
    return Usage(tokens - cached, cache_read=cached)


async def _check(response: "Response") -> None:
    status, accepted = response.status, 200 <= response.status < 300
    if accepted and "text/event-stream" in response.headers.get("content-type", "").lower():
        return
    if 300 <= status < 400 and (moved := response.headers.get("location", "").partition("?")[0]):
        where = error_text(moved)[:300]
        raise ModelFailed(f"{response.url} redirects to {where}. Your key follows no redirect: correct the baseUrl.")
    text = await response.error_text()
    try:
        body = json.loads(text)
    except ValueError:
        body = text
    if accepted and isinstance(body, dict) and isinstance(error := body.get("error"), dict):
        raise stream_failure(error)  # OpenRouter has sent its status by the time that the model behind it fails.
    if status < 400 or status in (404, 405):
        what = http_failure(status, body, {})
        raise ModelFailed(f"{response.url} gave no stream ({what}). Check the model's id, and its baseUrl and api.")
    raise http_failure(status, body, response.headers)


def _with_unique_ids(answer: AssistantMessage, request: Request) -> AssistantMessage:
    """Some servers give a call no id, or number each turn's calls from zero. Others refuse such a conversation."""
    if not answer.tool_calls:
        return answer
    taken = {"", *(message.call_id for message in request.messages if isinstance(message, ToolResult))}
    spare = (name for count in itertools.count(len(taken)) if (name := f"call{count:05}") not in taken)
    content = []
    for part in answer.content:
        if isinstance(part, ToolCall):
            part = attrs.evolve(part, id=next(spare)) if part.id in taken else part
            taken.add(part.id)
        content.append(part)
    return attrs.evolve(answer, content=tuple(content))
