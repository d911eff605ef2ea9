"""What an open chat writes to the journal."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs

from atomic.actors.journal_writer import JournalWriter, RunLog
from atomic.agent.entries import InputEntry, decode
from atomic.journal.chats import CONVERSATION_STREAM, SessionInfo
from atomic.journal.events import ChatDescribed, RunChanged, RunCreated
from atomic.journal.store import Lease
from atomic.values.terminal import one_line
from atomic.values.usage import Usage


@attrs.define
class ChatRow:
    """A chat's row in the journal, held under a lease. The first write to a new chat creates it."""

    _writer: JournalWriter
    _lease: Lease
    _project: str
    _clock: Callable[[], float]
    _log: RunLog | None

    @property
    def exists(self) -> bool:
        """Whether the chat has been stored."""
        return self._log is not None

    async def write(self, entries: Sequence[bytes], changed_info: SessionInfo | None, model: str | None = None) -> None:
        """Add entries and a new description, and wait until they are durable. Cancelling does not withdraw them.

        `model` is the one that has spent what the description adds to the chat's usage.
        """
        now = self._clock()
        if self._log is None:
            created = RunCreated(now, self._lease.run_id, "chat", self._project, "", None)
            self._log = RunLog.create(self._writer, self._lease, created)
            self._log.append(RunChanged(now, "paused"))  # A worker looks only for runs with another status.
        for entry in entries:
            self._log.append_entry(CONVERSATION_STREAM, entry)
        if changed_info is not None:
            self._log.append(ChatDescribed(now, changed_info, model))
        await self._log.flushed()

    async def release(self) -> None:
        """Give up the lease, and leave the chat's description in the index."""
        if self._log is None:
            return
        try:
            await self._log.flushed()
        finally:
            info = self._log.state.chat_info
            await self._log.release(info.encode() if info else b"")


class ChatLog:
    """An open chat's conversation and description.

    Nothing is stored until something is said or the chat is named, so that merely opening a chat leaves no trace.
    """

    def __init__(self, row: ChatRow, info: SessionInfo, history: Sequence[bytes], clock: Callable[[], float]) -> None:
        """`history` is never written again: it is stored already, as this chat's or as a stage's."""
        self.info = info
        self.history = list(history)
        self._row = row
        self._clock = clock
        self._written_entries = len(history)
        self._written_info = info if row.exists else None
        self._input_ids: set[str | None] = set()
        self._searched_entries = 0

    def use_model(self, model: str) -> None:
        """Note the `model` option with which the chat was opened. It is stored with the next write."""
        self.info = attrs.evolve(self.info, model=model)

    def has_input(self, message_id: str) -> bool:
        """Tell whether a prompt or message with this id is in the conversation, on any branch."""
        for body in self.history[self._searched_entries :]:
            entry = decode(body)
            if isinstance(entry, InputEntry):
                self._input_ids.add(entry.id)
        self._searched_entries = len(self.history)
        return message_id in self._input_ids

    async def add(self, body: bytes, usage: Usage | None, model: str | None = None) -> None:
        """Record an entry with what it cost on this model, and wait until it is durable."""
        self.history.append(body)
        if usage:
            self._change(usage=self.info.usage + usage)
        if not self.info.opening:
            entry = decode(body)
            if isinstance(entry, InputEntry) and entry.origin == "prompt":
                self._change(opening=one_line(entry.text) or "[image]")
        if self._row.exists or self.info.opening:
            await self._write(model)

    async def add_summary(self, summary: str, last_entry: int, usage: Usage, model: str) -> None:
        """Record a summary of the entries up to this one, with what it cost, and wait until it is durable."""
        self._change(summary=summary, summarized_through=last_entry, usage=self.info.usage + usage)
        await self._write(model)

    async def describe(self, **changes: Any) -> None:
        """Change fields of the chat's description, and wait until that is durable."""
        self._change(**changes)
        await self._write()

    def _change(self, **changes: Any) -> None:
        self.info = attrs.evolve(self.info, updated_at=self._clock(), **changes)

    async def _write(self, model: str | None = None) -> None:
        entries = self.history[self._written_entries :]
        changed_info = None if self.info is self._written_info else self.info
        self._written_entries = len(self.history)
        self._written_info = self.info
        await self._row.write(entries, changed_info, model)
