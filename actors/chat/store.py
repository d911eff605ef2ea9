"""A project's chats in a journal. Each is a row like a run's, so a lease gives it one writer at a time."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence

import attrs
import trio

from atomic.actors.chat.journals import ChatJournal, OpenJournal, RuntimeJournal
from atomic.actors.chat.log import ChatLog, ChatRow
from atomic.actors.journal_writer import JournalWriter, RunLog, delete_run, in_thread, read_state
from atomic.journal.chats import CONVERSATION_STREAM, SessionInfo, SessionInUse, StoredChat
from atomic.journal.state import RunState
from atomic.journal.store import CHAT, Lease, Listing, Owner, Store, Write
from atomic.values.errors import WorkflowRunStorageError
from atomic.values.records import from_json, load

_NO_LIMIT = 2**31 - 1


@attrs.frozen
class ChatStore:
    """The chats that a journal lists under one project. The follow-ups of a run's stages have its id as theirs."""

    journal: ChatJournal
    _project: str
    _clock: Callable[[], float]

    @classmethod
    def in_journal(cls, writer: JournalWriter, owner: Owner, project: str, clock: Callable[[], float]) -> "ChatStore":
        """Return a project's chats in the journal of an open runtime."""
        return cls(RuntimeJournal(writer, owner), project, clock)

    async def infos(self) -> list[SessionInfo]:
        """Return the description of every chat, the newest chat first."""

        def read_infos(store: Store) -> list[SessionInfo]:
            return [_listed_info(store, row) for row in store.list_runs(CHAT + self._project, None, _NO_LIMIT)]

        async with self.journal.open() as journal:
            return await in_thread(read_infos, journal.store)

    async def read(self, chat_id: str) -> StoredChat | None:
        """Return a chat as far as it is committed, or `None` if there is none. It may be open elsewhere."""
        async with self.journal.open() as journal:
            if chat_id in journal.unreadable:
                raise journal.unreadable[chat_id]
            return await in_thread(_read_chat, journal.store, CHAT + chat_id)

    @contextlib.asynccontextmanager
    async def open(self, chat_id: str, base: Sequence[bytes] = ()) -> AsyncIterator[ChatLog]:
        """Take the right to write to a chat, which need not exist yet. Raises `SessionInUse`.

        `base` is a conversation, kept elsewhere, from which this one goes on.
        """
        async with self.journal.open() as journal, self._claimed_row(journal, chat_id) as row:
            stored = await in_thread(_read_chat, journal.store, CHAT + chat_id)
            chat = stored or StoredChat(SessionInfo(id=chat_id, updated_at=self._clock()), [])
            yield ChatLog(row, chat.info, [*base, *chat.entries], self._clock)

    async def add(self, chat_id: str, chat: StoredChat) -> None:
        """Store a whole conversation as a new chat, in one commit."""
        info = attrs.evolve(chat.info, id=chat_id, updated_at=self._clock())
        async with self.journal.open() as journal, self._claimed_row(journal, chat_id) as row:
            await row.write(chat.entries, info)

    async def delete(self, chat_id: str) -> None:
        """Remove a chat. Raises `SessionInUse` if it is open."""
        async with self.journal.open() as journal:
            with trio.CancelScope(shield=True):
                lease = await _claim(journal, chat_id)
                if lease is not None:
                    self.journal.remove_copies(chat_id)
                    await in_thread(delete_run, journal.store, lease)

    async def clear(self) -> None:
        """Remove every chat. Raises `SessionInUse` if one is open."""
        for info in await self.infos():
            await self.delete(info.id)

    @contextlib.asynccontextmanager
    async def _claimed_row(self, journal: OpenJournal, chat_id: str) -> AsyncIterator[ChatRow]:
        log = None
        with trio.CancelScope(shield=True):
            lease = await _claim(journal, chat_id)
            if lease is not None:
                log = RunLog(journal.writer, lease, await in_thread(_read_or_release, journal.store, lease))
        lease = lease or Lease(CHAT + chat_id, journal.owner)
        row = ChatRow(journal.writer, lease, CHAT + self._project, self._clock, log)
        try:
            yield row
        finally:
            with trio.CancelScope(shield=True):
                await row.release()


async def _claim(journal: OpenJournal, chat_id: str) -> Lease | None:
    """Return a lease on the chat, or `None` if it is not stored yet."""
    claimed = await in_thread(journal.store.claim, CHAT + chat_id, journal.owner)
    if isinstance(claimed, Owner):
        raise SessionInUse(
            f"Session {chat_id[:8]} is open in process {claimed.pid} on {claimed.host}. Close it there, or fork it."
        )
    return claimed


def _read_or_release(store: Store, lease: Lease) -> RunState:
    """Return the state of a claimed chat. One that cannot be read is released, so that it can still be deleted."""
    try:
        return read_state(store, lease.run_id)
    except WorkflowRunStorageError:
        store.write([Write(lease, release=b"", due=None, asking=False)], sync=False, wait=True)
        raise


def _latest_info(store: Store, row_id: str, events: list[bytes] | None = None) -> SessionInfo:
    info = read_state(store, row_id, events).chat_info
    assert info is not None  # The commit that creates a chat also describes it.
    return info


def _listed_info(store: Store, row: Listing) -> SessionInfo:
    """A chat that was closed has left its description in the index, which saves reading its events."""
    if row.summary:
        return from_json(load(row.summary), SessionInfo)
    events = store.read(row.run_id)
    try:
        return _latest_info(store, row.run_id, events)
    except WorkflowRunStorageError:  # It must not hide the others. Opening it reports the damage.
        return SessionInfo(id=row.run_id.removeprefix(CHAT), updated_at=row.created_at)


def _read_chat(store: Store, row_id: str) -> StoredChat | None:
    if not store.count(row_id):
        return None
    return StoredChat(_latest_info(store, row_id), store.read(row_id, CONVERSATION_STREAM))
