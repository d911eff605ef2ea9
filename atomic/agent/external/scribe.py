"""Writes an agent's updates into the conversation, in the shape that Atomic's own agent gives it."""

import re
from collections.abc import Collection
from typing import Literal

from atomic.agent.calls import clean
from atomic.agent.desk import Desk
from atomic.agent.events import Notice, ToolEnd, ToolStart, ToolUpdate
from atomic.agent.external.cards import Card
from atomic.agent.external.table import Row
from atomic.agent.tools import structured
from atomic.models.protocol import Delta, Retrying
from atomic.values.messages import AssistantMessage, Text, Thinking, ToolCall
from atomic.values.records import Json
from atomic.values.secrets import StreamMask, hide_keys

Words = tuple[Literal["text", "thinking"], list[str]]


class Scribe:
    """For one turn. A message is recorded with its tool calls, and the next only when those have their results."""

    def __init__(self, desk: Desk, row: Row, model: str, tools: Collection[str]) -> None:
        self._desk, self._row, self._model, self._tools = desk, row, model, tools
        self._cards: dict[str, Card] = {}
        self._unrecorded: list[Words | Card] = []
        self._open: list[Card] = []
        self._message_id: Json = None
        self._mask = StreamMask()
        self._streaming: Literal["text", "thinking"] = "text"
        self.error: str | None = None
        """The agent's own error, if that is the last thing it said."""

    @property
    def text(self) -> str:
        """What has been said since the last recorded message."""
        return "".join("".join(part[1]) for part in self._unrecorded if isinstance(part, tuple) and part[0] == "text")

    @property
    def at_rest(self) -> bool:
        """Whether every tool call has its result."""
        return not (self._open or any(isinstance(part, Card) for part in self._unrecorded))

    async def take(self, update: dict[str, Json]) -> bool:
        """Returns whether this ended a round of tool calls, after which the agent asks its model again."""
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self._said(text, update.get("messageId"))
            case {"sessionUpdate": "agent_thought_chunk", "content": {"text": str(text)}}:
                self._add("thinking", text)
            case {"sessionUpdate": "retry"}:
                self._retry("The stream was interrupted.")
            case {"sessionUpdate": "tool_call" | "tool_call_update", "toolCallId": str()}:
                before = self._cards.get(update["toolCallId"])
                if before and before.done and update["sessionUpdate"] == "tool_call":  # The id is used again.
                    del self._cards[before.id]
                elif before and before.done:
                    return False
                return (await self.card(update)).done and self.at_rest
        return False

    async def card(self, update: dict[str, Json], *, begun: bool = False) -> Card:
        self._end_words()
        call_id, show = str(update.get("toolCallId")), self._desk.host.show
        card = self._cards.setdefault(call_id, Card(call_id))
        new, shown = not card.fields, card.output
        card.update(update, self._tools)
        self.error = None
        if card.served == structured.NAME:  # The accepted result is recorded when the turn ends.
            return card
        if new:
            self._unrecorded.append(card)
        if not card.begun and (begun or card.fields.get("status", "pending") != "pending"):
            card.begun = True
            show(ToolStart(card.id, card.name, clean(card.input)))
        elif card.begun and not card.done and (more := card.output.removeprefix(shown)):
            show(ToolUpdate(card.id, card.name, more))
        await self._record()
        return card

    def _said(self, text: str, message_id: Json) -> None:
        own = self._row.notices and message_id is None and re.match(self._row.notices, text)
        self.error = text if own and text.startswith("Error") else None
        if own and text.rstrip().endswith("Retrying..."):
            self._retry(text)
        elif own and not self.error and not self.text:
            self._desk.host.show(Notice(hide_keys(text.strip())))
        else:
            another = message_id != self._message_id and self.text
            self._message_id = message_id
            self._add("text", f"\n\n{text}" if another else text)

    def _retry(self, why: str) -> None:
        self._end_words()
        self._unrecorded = [part for part in self._unrecorded if isinstance(part, Card)]
        self._desk.host.show(Retrying(hide_keys(why), 0, self._model))

    def _add(self, kind: Literal["text", "thinking"], text: str) -> None:
        if self._unrecorded and isinstance(last := self._unrecorded[-1], tuple) and last[0] == kind:
            last[1].append(text)
        else:
            self._unrecorded.append((kind, [text]))
        if kind != self._streaming:
            self._end_words()
            self._streaming = kind
        if shown := self._mask.feed(text):
            self._desk.host.show(Delta(kind, shown))

    def _end_words(self) -> None:
        """Show the end of the streamed words, which was held back in case it began a secret."""
        if rest := self._mask.flush():
            self._desk.host.show(Delta(self._streaming, rest))

    async def _record(self, *, ending: bool = False) -> None:
        while True:
            for card in [card for card in self._open if card.done or ending]:
                self._open.remove(card)
                await self._desk.record(result := card.result())
                self._desk.host.show(ToolEnd(result))
            ready = [i for i, part in enumerate(self._unrecorded) if isinstance(part, Card) and (part.begun or ending)]
            if self._open or not ready:
                return
            parts, self._unrecorded = self._unrecorded[: ready[-1] + 1], self._unrecorded[ready[-1] + 1 :]
            self._open = [part for part in parts if isinstance(part, Card)]
            await self._desk.record(AssistantMessage(tuple(map(_part, parts)), self._model, stop="tool_use"))

    async def close_calls(self) -> None:
        self._end_words()
        await self._record(ending=True)

    def last_words(self) -> tuple[Text | Thinking | ToolCall, ...]:
        """What followed the last tool call. It is recorded only if the turn ended well."""
        return tuple(map(_part, self._unrecorded))


def _part(part: Words | Card) -> Text | Thinking | ToolCall:
    if isinstance(part, Card):
        return part.call()
    text = hide_keys("".join(part[1]))
    return Text(text) if part[0] == "text" else Thinking(text)
