"""The journals that may hold chats: the runtime's, one in memory, or one in a folder."""

import contextlib
import os
import weakref
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Protocol

import attrs
import trio

from atomic.actors.core import unwrapped
from atomic.actors.journal_writer import JournalWriter, in_thread
from atomic.journal.migrations.chat_files import import_chat_files, remove_chat_file
from atomic.journal.sqlite import SqliteStore
from atomic.journal.store import Owner, Store
from atomic.values.errors import AtomicError


@attrs.frozen
class OpenJournal:
    """A journal that can be read and written, and the owner in whose name its chats are claimed."""

    store: Store
    writer: JournalWriter
    owner: Owner
    unreadable: Mapping[str, AtomicError] = attrs.Factory(dict)
    """By the chat's id, why its old file could not be brought into the journal."""


class ChatJournal(Protocol):
    """Where a set of chats is kept."""

    @property
    def in_memory(self) -> bool:
        """Whether its chats end with the process."""

    def open(self) -> contextlib.AbstractAsyncContextManager[OpenJournal]:
        """Make the journal ready for the length of a block. Several blocks may overlap."""

    def remove_copies(self, chat_id: str) -> None:
        """Remove whatever holds the chat outside the journal."""


@attrs.frozen
class RuntimeJournal:
    """The journal that also holds the runtime's runs. It can be used only while the runtime is open."""

    _writer: JournalWriter
    _owner: Owner

    @property
    def in_memory(self) -> bool:
        return self._writer.store.location == ":memory:"

    def open(self) -> contextlib.AbstractAsyncContextManager[OpenJournal]:
        return contextlib.nullcontext(OpenJournal(self._writer.store, self._writer, self._owner))

    def remove_copies(self, chat_id: str) -> None:
        pass


class MemoryJournal:
    """A journal in memory. It lasts as long as this object, and so may pass from one runtime to the next."""

    in_memory = True

    def __init__(self) -> None:
        self._store = SqliteStore(":memory:", renews_leases=False)
        self._owner = _new_owner()
        weakref.finalize(self, self._store.close)

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[OpenJournal]:
        async with _writer_of(self._store) as writer:
            yield OpenJournal(self._store, writer, self._owner)

    def remove_copies(self, chat_id: str) -> None:
        pass


@attrs.frozen
class FolderJournal:
    """A SQLite journal inside a folder that the user chose. Opening it brings in the folder's old chat files."""

    _folder: Path
    in_memory = False

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[OpenJournal]:
        owner = _new_owner()
        store = await in_thread(self._open_store)
        try:
            unreadable = await in_thread(import_chat_files, self._folder, store, owner)
            async with _writer_of(store) as writer:
                yield OpenJournal(store, writer, owner, unreadable)
        finally:
            with trio.CancelScope(shield=True):
                await in_thread(store.close)

    def _open_store(self) -> Store:
        subfolder = self._folder / "journal"
        with contextlib.suppress(OSError):  # Opening the store reports it.
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            subfolder.mkdir(0o700)
            # The folder may be in a repository, where a live database must be neither committed nor searched.
            (subfolder / ".gitignore").write_text("*\n")
        return SqliteStore(str(subfolder / "chats.sqlite"))

    def remove_copies(self, chat_id: str) -> None:
        remove_chat_file(self._folder, chat_id)


def _new_owner() -> Owner:
    return Owner(os.urandom(8).hex(), os.uname().nodename, os.getpid())


@contextlib.asynccontextmanager
async def _writer_of(store: Store) -> AsyncIterator[JournalWriter]:
    """Run a writer until the block ends. It outlasts a cancellation, so that a chat can still be released."""
    writer = JournalWriter(store)
    writing = trio.CancelScope(shield=True)

    async def write() -> None:
        with writing:
            await writer.run()

    with unwrapped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(write)
            try:
                yield writer
            finally:
                writing.cancel()
