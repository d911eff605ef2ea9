"""The stored sessions of a project."""

import os
import re
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import attrs

from atomic.actors.chat.journals import FolderJournal, MemoryJournal
from atomic.actors.chat.store import ChatStore
from atomic.agent.conversation import Conversation
from atomic.agent.entries import Copied, ExternalSessionStarted, encode, has_type
from atomic.control.host import Host
from atomic.journal.chat_lines import as_lines, from_lines
from atomic.journal.chats import OWN_JOURNAL, SessionInfo, StoredChat
from atomic.journal.migrations.chat_files import convert_chat
from atomic.system.folders import chat_output_folder
from atomic.values.checking import check
from atomic.values.errors import InvalidInput

Storage: TypeAlias = "str | os.PathLike[str] | Library | None"
"""`journal`, `memory`, a folder that holds a journal of its own, or another session's `library`."""

_WHOLE_ID = r"[\w-]{36}"
_SUGGESTED_SESSIONS = 10


class SessionNotFound(InvalidInput):
    """No session, or more than one, has the id or name that was given."""

    code = "session_not_found"


@attrs.frozen
class SessionCopy:
    """A copy of a session that has just been stored."""

    id: str
    text: str | None = None
    """The user's message that the fork stops just before, to edit and send again."""


@attrs.frozen
class Library:
    """The sessions in one storage.

    A `selector` is a session's id, the start of that, or its name. It raises `SessionNotFound` unless it means one.
    """

    store: ChatStore

    @classmethod
    def of(cls, host: Host, storage: Storage = None) -> "Library":
        """Return the library for a `storage` option, or else for the setting `sessions.storage`."""
        if isinstance(storage, Library):
            return storage
        base = host.cwd
        if not storage:
            base, storage = _configured_storage(host)
        clock = host.services.clock
        if storage == "journal":
            return cls(ChatStore.in_journal(host.writer, host.owner, str(host.root), clock))
        if storage == "memory":
            return cls(ChatStore(MemoryJournal(), OWN_JOURNAL, clock))
        return cls(ChatStore(FolderJournal(base / os.path.expanduser(storage)), OWN_JOURNAL, clock))

    async def list(self) -> Sequence[SessionInfo]:
        """Return every session's description, the latest used first."""
        return sorted(await self.store.infos(), key=lambda info: info.updated_at or 0, reverse=True)

    async def find(self, selector: str) -> str:
        """Return the id of the session that the selector means."""
        check(selector, str, "session")
        if re.fullmatch(_WHOLE_ID, selector) and await self.store.read(selector):
            return selector
        infos = await self.list()
        found = [info for info in infos if selector in (info.id, info.name)]
        if selector and not found:
            found = [info for info in infos if info.id.startswith(selector.lower())]
        if len(found) == 1:
            return found[0].id
        problem = f"{len(found)} sessions match {selector!r}." if found else f"There is no session {selector!r}."
        suggested = (found or infos)[:_SUGGESTED_SESSIONS]
        if suggested:
            problem += " Give one of these ids:" + "".join(f"\n  {info.id}  {info.title}" for info in suggested)
        raise SessionNotFound(problem)

    async def fork(self, selector: str, entry_id: int | None = None) -> SessionCopy:
        """Store a copy of a session, whole or up to an entry. The original may be open elsewhere."""
        return await self.fork_chat(await self._read(selector), entry_id)

    async def fork_chat(self, chat: StoredChat, entry_id: int | None) -> SessionCopy:
        """Store a copy of a chat that has been read already. It starts with no name, summary or usage."""
        entries = chat.entries
        users_text = None
        if entry_id is not None:
            users_text = Conversation(entries).typed_at(entry_id)
            end = entry_id + 1 if users_text is None else entry_id
            entries = entries[:end]
        original = chat.info
        info = SessionInfo(id=original.id, opening=original.opening, model=original.model, forked_from=original.id)
        return SessionCopy(await self._add(StoredChat(info, entries)), users_text)

    async def export(self, selector: str, path: str | os.PathLike[str]) -> Path:
        """Write a session to a new JSON Lines file, and return its absolute path. An existing file is refused."""
        return write_export(await self._read(selector), path)

    async def import_(self, path: str | os.PathLike[str]) -> str:
        """Store an exported session under a new id, and return that.

        Raises `InvalidInput`, and stores nothing, if the file cannot be read or is damaged.
        """
        file = Path(path)
        try:
            data = file.read_bytes()
        except OSError as error:
            raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from None
        chat = convert_chat(from_lines(data, file), file)
        conversation = Conversation(chat.entries)
        for entry_id in range(len(chat.entries)):
            conversation.parent(entry_id)  # A broken tree is refused now, and not when someone navigates it.
        return await self._add(chat)

    async def delete(self, selector: str) -> None:
        """Remove a session and its commands' saved output. Its runs stay. Raises `SessionInUse` if it is open."""
        session_id = await self.find(selector)
        await self.store.delete(session_id)
        shutil.rmtree(chat_output_folder(session_id), ignore_errors=True)

    async def _read(self, selector: str) -> StoredChat:
        chat = await self.store.read(await self.find(selector))
        if chat is None:
            raise SessionNotFound(f"Session {selector} has been deleted.")
        return chat

    async def _add(self, chat: StoredChat) -> str:
        """Store a copy of a chat under a new id. It does not share the original's session of an external agent."""
        if any(has_type(entry, ExternalSessionStarted) for entry in chat.entries):
            chat = StoredChat(chat.info, [*chat.entries, encode(Copied())])
        session_id = str(uuid.uuid4())
        await self.store.add(session_id, chat)
        return session_id


def _configured_storage(host: Host) -> tuple[Path, str]:
    """Return the folder from which the nearest `sessions.storage` setting starts, and that setting."""
    for layer in host.settings.layers:
        storage = layer.get("sessions.storage", str)
        if storage:
            return layer.base, storage
    return host.cwd, "journal"


def write_export(chat: StoredChat, path: str | os.PathLike[str]) -> Path:
    """Write a chat to a new JSON Lines file that only its owner can read, and return its absolute path."""
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(as_lines(chat))
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}.") from None
    return Path(path).absolute()
