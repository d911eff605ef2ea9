"""Chats in the journal. Each is a row like a run's, so it has a lease, under an id and a project that no run has."""

import contextlib
import time
from collections.abc import AsyncIterator, Sequence

import attrs
import trio

from atomic.actors.chat.store import ChatWriter, SessionInfo, SessionInUse, Stored
from atomic.actors.journal_writer import JournalWriter, RunLog, in_thread, read_state
from atomic.journal.events import ChatDescribed, RunChanged, RunCreated
from atomic.journal.store import Lease, Owner, Store
from atomic.values.records import dump, from_json, load, to_json

PREFIX = "chat:"
_CONVERSATION = 0
_ALL = 2**31 - 1


@attrs.frozen
class JournalChats:
    _writer: JournalWriter
    _owner: Owner
    _project: str

    @property
    def _store(self) -> Store:
        return self._writer.store

    def _info(self, row_id: str, summary: bytes | None = None) -> SessionInfo:
        return from_json(load(summary) if summary else read_state(self._store, row_id).chat_info, SessionInfo)

    async def infos(self) -> list[SessionInfo]:
        def work() -> list[SessionInfo]:
            rows = self._store.list_runs(PREFIX + self._project, None, _ALL)
            return [self._info(row.run_id, row.summary) for row in rows]

        return await in_thread(work)

    async def read(self, chat_id: str) -> Stored | None:
        def work(row_id: str) -> Stored | None:
            return (self._info(row_id), self._store.read(row_id, _CONVERSATION)) if self._store.count(row_id) else None

        return await in_thread(work, PREFIX + chat_id)

    async def _claim(self, chat_id: str) -> Lease | None:
        lease = await in_thread(self._store.claim, PREFIX + chat_id, self._owner)
        if isinstance(lease, Owner):
            raise SessionInUse(
                f"Session {chat_id[:8]} is open in process {lease.pid} on {lease.host}. Close it there, or fork it."
            )
        return lease

    @contextlib.asynccontextmanager
    async def writing(self, chat_id: str) -> AsyncIterator[ChatWriter]:
        row = _Row(self._writer, Lease(PREFIX + chat_id, self._owner), PREFIX + self._project)
        with trio.CancelScope(shield=True):
            if lease := await self._claim(chat_id):
                row.log = RunLog(self._writer, lease, await in_thread(read_state, self._store, lease.run_id))
        try:
            yield row
        finally:
            with trio.CancelScope(shield=True):
                await row.release()

    async def delete(self, chat_id: str) -> None:
        with trio.CancelScope(shield=True):
            if lease := await self._claim(chat_id):
                await in_thread(self._store.delete, lease)

    async def clear(self) -> None:
        for info in await self.infos():
            await self.delete(info.id)


@attrs.define
class _Row:
    _writer: JournalWriter
    _lease: Lease
    _project: str
    log: RunLog | None = None

    def write(self, entries: Sequence[bytes], info: SessionInfo | None) -> None:
        now = time.time()
        if self.log is None:
            created = RunCreated(now, self._lease.run_id, "chat", self._project, "", None)
            self.log = RunLog.create(self._writer, self._lease, created)
            self.log.append(RunChanged(now, "paused"))  # A worker looks only for runs with another status.
        for entry in entries:
            self.log.append_entry(_CONVERSATION, entry)
        if info:
            self.log.append(ChatDescribed(now, to_json(info, compact=True)))

    async def flushed(self) -> None:
        if self.log:
            await self.log.flushed()

    async def release(self) -> None:
        if self.log:
            try:
                await self.log.flushed()
            finally:
                await self.log.release(dump(self.log.state.chat_info))
