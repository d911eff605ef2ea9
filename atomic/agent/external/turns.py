"""An agent's turns, which stand where the turn loop otherwise has model requests."""

import contextlib
import math
import uuid
from collections.abc import Mapping
from typing import Literal

import attrs
import trio

from atomic.agent.desk import Desk
from atomic.agent.entries import Input
from atomic.agent.events import TurnStart
from atomic.agent.external import gemini, telling
from atomic.agent.external.link import Link
from atomic.agent.external.permissions import Permissions
from atomic.agent.external.program import failure
from atomic.agent.external.scribe import Scribe
from atomic.agent.external.session import Ended, News, Permission, Session
from atomic.agent.loop import INTERRUPTED
from atomic.agent.repeats import Repeats
from atomic.agent.tools import structured
from atomic.agent.tools.protocol import Tool
from atomic.values import limits
from atomic.values.errors import AtomicError, StageFailed
from atomic.values.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from atomic.values.records import Json, dump

_STOPPING = 3.0
"""The seconds that an agent gets to end its turn and report its usage, before it is killed."""
_EXPORT_INTERVAL = 20.0
_LONG_CALL = 5.0
"""An agent's own tools do not say when they wait, so a call that succeeds after this many seconds counts as waiting."""
_REFUSED = "That request was refused. Go on with the task without it."
_RESULT = f"When the work is done, hand in its result by calling the {structured.NAME} tool. Only that is read."
_STOPS: Mapping[str, Literal["end", "length", "refusal"]] = {
    "end_turn": "end",
    "max_tokens": "length",
    "refusal": "refusal",
}


@attrs.define
class Turns:
    """Those of one attempt at one prompt."""

    desk: Desk
    link: Link
    permissions: Permissions
    resumed: bool
    _rounds: int = 0
    _refused: bool = False
    """Whether the last request for permission in this turn was refused."""
    _steered: bool = False
    _size_before: float = 0
    """Of the conversation, in tokens, as this turn began."""
    _exported: float = attrs.Factory(trio.current_time)
    _repeats: Repeats = attrs.Factory(lambda self: Repeats(self.desk), takes_self=True)
    _warning: str | None = None
    """What to tell the agent about its repeated calls, once its turn has stopped."""
    _silence: float = 0
    """The seconds that passed before the agent's latest update."""

    async def next(self, tools: Mapping[str, Tool], tool_choice: str) -> AssistantMessage:
        """Runs the agent until it stops by itself, and records all that it did."""
        desk, link, nudges = self.desk, self.link, 0
        while True:
            await self._admit()
            verdict = await self.permissions.unanswered() if self.resumed else ""
            session = await link.open(tools)
            await desk.inbox.take()
            await self._admit()  # Again, because others spend while the program waits for its place and starts.
            blocks = self._blocks(session, tools, verdict)
            scribe = Scribe(desk, link.row, session.model, tools)
            self.resumed = self._refused = self._steered = False
            link.handed_in = None
            self._warning = None
            desk.host.show(TurnStart(session.model))
            stop = await self._turn(session, scribe, blocks)
            dropped = self._forgetful and stop == "cancelled"
            link.told = None if dropped else len(desk.branch.messages)
            session.has_history |= not dropped
            if scribe.error:
                raise failure(link.row, scribe.error)
            if link.handed_in is not None:
                return await self._record_result(scribe, session.model, link.handed_in)
            if self._steered and stop == "cancelled":
                await desk.record(Input(self._warning or INTERRUPTED, origin="note"))
            elif (
                self._refused and not scribe.text and nudges < limits.ANSWER_CORRECTIONS
            ):  # Some agents stop at a refusal.
                nudges += 1
                await desk.record(Input(_REFUSED, origin="note"))
            elif stop in _STOPS and (scribe.text or not self._refused):
                await desk.record(reply := AssistantMessage(scribe.last_words(), session.model, stop=_STOPS[stop]))
                return reply
            else:
                why = "its requests were refused" if self._refused else stop
                raise StageFailed(f"The agent {link.row.name} stopped before it had finished: {why}.", "agent_failed")

    @property
    def _forgetful(self) -> bool:
        """Gemini takes the whole of a cancelled turn out of its session, prompt and all."""
        return self.link.row.dialect == "gemini"

    async def _admit(self) -> None:
        await self.desk.host.admit(self.link.row.name, priced=self.link.row.cost)

    def _blocks(self, session: Session, tools: Mapping[str, Tool], verdict: str) -> list[Json]:
        branch, options = self.desk.branch, self.desk.options
        assert branch.prompt
        if self.link.told is None:
            told = telling.catching_up(
                branch.messages,
                branch.prompt,
                loaded=session.has_history,
                resumed=self.resumed,
                forgetful=self._forgetful,
            )
            if options.system and (self.resumed or not session.has_history):
                told.insert(0, UserMessage.of(f"<instructions>\n{options.system}\n</instructions>"))
        else:
            told = telling.since(branch.messages, self.link.told)
        told += [telling.note(text) for text in (verdict, structured.NAME in tools and _RESULT) if text]
        parts = [part for message in told for part in message.content]
        images = [part for part in parts if not isinstance(part, Text)]
        if images and not session.takes_images:
            raise StageFailed(f"The agent {self.link.row.name} takes no images.", "agent_failed")
        text = "\n\n".join(part.text for part in parts if isinstance(part, Text))
        text = gemini.prompt(text) if self.link.row.dialect else text
        return [
            {"type": "text", "text": text},
            *({"type": "image", "data": image.data, "mimeType": image.mime_type} for image in images),
        ]

    async def _turn(self, session: Session, scribe: Scribe, blocks: list[Json]) -> str:
        """Returns why the agent stopped. However it ends, what it spent is charged."""
        sender, news = trio.open_memory_channel[News](64)
        self._size_before = self.desk.branch.estimate
        self.link.start_soon(session.prompt, blocks, sender)
        ended = None
        try:
            with news:
                try:
                    while not isinstance(item := await self._hear(session, news), Ended):
                        await self._act(session, scribe, item)
                    ended = item
                finally:
                    if ended is None:
                        await _stop(session, news)
            await scribe.close_calls()
            if isinstance(ended.outcome, AtomicError):
                raise ended.outcome
            session.require_tools()
            await session.read_export()
        except BaseException:
            with trio.move_on_after(_STOPPING, shield=True):
                await self.link.close()
                await session.read_export()
            raise
        finally:
            with trio.move_on_after(_STOPPING, shield=True):
                await session.charge()
        return str(ended.outcome.get("stopReason"))

    async def _hear(self, session: Session, news: trio.MemoryReceiveChannel[News]) -> News:
        limit, since = self.link.row.idle_timeout, trio.current_time()
        while True:
            quiet_until = max(since, self.link.last_call) + limit
            if quiet_until <= trio.current_time():
                raise session.program.hung(limit)
            with trio.move_on_at(trio.current_time() + limit if quiet_until == math.inf else quiet_until):
                item = await news.receive()
                self._silence = trio.current_time() - since
                return item

    async def _act(self, session: Session, scribe: Scribe, item: dict[str, Json] | Permission) -> None:
        if isinstance(item, Permission):
            kind = None
            try:
                session.require_tools()
                card = await scribe.card(item.call, begun=True)
                if not self._steered:
                    await session.charge()
                    self._refused = not await self.permissions.allow(card)
                    kind = "reject_once" if self._refused else "allow_once"
            finally:
                if kind is None:
                    with trio.move_on_after(_STOPPING, shield=True):
                        await session.cancel()  # First, or the agent would take this for a refusal and go on.
                item.settle(kind)
        elif await scribe.take(item):
            await self._between_requests(session)

    async def _between_requests(self, session: Session) -> None:
        """The agent has its tools' results, so this is where it can be stopped with nothing left half done."""
        options, link = self.desk.options, self.link
        self._rounds += 1
        if trio.current_time() > self._exported + _EXPORT_INTERVAL:
            await session.read_export()
            self._exported = trio.current_time()
        if session.at_work:
            session.meter.guess(round(self.desk.branch.estimate - self._size_before))
        await session.charge()
        if link.handed_in is not None:
            return
        if len(link.rejected) > limits.ANSWER_CORRECTIONS:
            problem = f"The agent gave no result that fits the schema, after {limits.ANSWER_CORRECTIONS} corrections."
            raise StageFailed(f"{options.name}: {problem}\n{link.rejected[-1][-1000:]}", "invalid_result")
        if self._rounds >= (options.max_turns or math.inf):
            raise StageFailed(f"{options.name} did not finish within max_turns={options.max_turns}.", "max_turns")
        if warning := await self._repeats.check(waited=self._silence >= _LONG_CALL):
            self._warning = warning
        await self._admit()
        if (self.desk.inbox.steering or self._warning) and not self._steered:
            self._steered = True
            await session.cancel()

    async def _record_result(self, scribe: Scribe, model: str, arguments: Json) -> AssistantMessage:
        call = ToolCall(f"result_{uuid.uuid4().hex[:12]}", structured.NAME, dump(arguments).decode())
        await self.desk.record(reply := AssistantMessage((*scribe.last_words(), call), model, stop="tool_use"))
        await self.desk.record(ToolResult(call.id, call.name, (Text(structured.ACCEPTED),)))
        return reply


async def _stop(session: Session, news: trio.MemoryReceiveChannel[News]) -> None:
    with trio.move_on_after(_STOPPING, shield=True), contextlib.suppress(trio.EndOfChannel):
        await session.cancel()
        while not isinstance(item := await news.receive(), Ended):
            if isinstance(item, Permission):
                item.settle(None)
