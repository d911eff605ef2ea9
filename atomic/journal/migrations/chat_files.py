"""Version 1 kept a folder's chats as files of JSON Lines. Each is copied once into the folder's journal."""

import fcntl
from pathlib import Path

import attrs

from atomic.journal.chat_lines import from_lines
from atomic.journal.chats import CONVERSATION_STREAM, OWN_JOURNAL, SessionInUse, StoredChat
from atomic.journal.encoding import encode_event
from atomic.journal.events import ChatDescribed, Event, RunChanged, RunCreated
from atomic.journal.migrations.entries import convert_entry
from atomic.journal.store import CHAT, EVENTS, Lease, Owner, Store, Write
from atomic.values.errors import AtomicError, InvalidInput, WorkflowRunStorageError
from atomic.values.records import load


def import_chat_files(folder: Path, store: Store, owner: Owner) -> dict[str, AtomicError]:
    """Copy each chat file that the journal does not have yet, and return by id why any could not be copied.

    The files stay as they are. Each chat is one commit, so a crash or a second process leaves no half of one.
    """
    problems: dict[str, AtomicError] = {}
    for path in sorted(folder.glob("*.jsonl")):
        if store.count(CHAT + path.stem):
            continue
        try:
            chat = _read_chat_file(path)
        except AtomicError as error:
            problems[path.stem] = error
            continue
        if chat is not None:
            store.write([_as_write(chat, owner)], sync=True, wait=True)
    return problems


def remove_chat_file(folder: Path, chat_id: str) -> None:
    """Remove the file that a chat was copied from, which would otherwise bring the chat back."""
    path = folder / f"{chat_id}.jsonl"
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise WorkflowRunStorageError(f"Cannot delete {path}: {error.strerror}.") from error


def convert_chat(chat: StoredChat, source: Path) -> StoredChat:
    """Return the chat with its entries in today's format. Raises `InvalidInput` if one is damaged."""
    try:
        return StoredChat(chat.info, [convert_entry(entry) for entry in chat.entries])
    except (ValueError, LookupError, TypeError) as error:
        raise InvalidInput(f"{source} holds a damaged entry: {error}") from None


def _read_chat_file(path: Path) -> StoredChat | None:
    """Return the chat in a file, or `None` if nothing was ever said in it."""
    try:
        with path.open("rb") as file:
            # Version 1 holds `flock` on the file of a chat that is open. `filelock` has no shared `flock` to ask with.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            data = _without_torn_line(file.read())
    except BlockingIOError:
        raise SessionInUse(f"Session {path.stem[:8]} is open in an older Atomic. Close it there first.") from None
    except OSError as error:
        raise WorkflowRunStorageError(f"Cannot read the session {path}: {error.strerror}.") from error
    if not data:
        return None
    chat = convert_chat(from_lines(data, path), path)
    return StoredChat(attrs.evolve(chat.info, id=path.stem), chat.entries)


def _without_torn_line(data: bytes) -> bytes:
    """Return the data without a last line that a crash cut short."""
    last_line_start = data.rfind(b"\n") + 1
    try:
        load(data[last_line_start:])
    except ValueError:
        return data[:last_line_start]
    return data


def _as_write(chat: StoredChat, owner: Owner) -> Write:
    at = chat.info.updated_at or 0.0
    created = RunCreated(at, CHAT + chat.info.id, "chat", CHAT + OWN_JOURNAL, "", None)
    events: list[Event] = [created, RunChanged(at, "paused"), ChatDescribed(at, chat.info)]
    rows = [(EVENTS, encode_event(event)) for event in events]
    rows += [(CONVERSATION_STREAM, entry) for entry in chat.entries]
    return Write(
        Lease(created.run_id, owner),
        rows,
        create=created,
        status="paused",
        release=chat.info.encode(),
        due=None,
        asking=False,
    )
