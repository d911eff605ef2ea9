"""A chat as JSON Lines: one entry on each line, among lines of type `session`, of which the last describes it."""

import codecs
from pathlib import Path

from atomic.journal.chats import SessionInfo, StoredChat
from atomic.values.errors import InvalidInput
from atomic.values.records import from_json, load


def as_lines(chat: StoredChat) -> bytes:
    """Return the contents of the chat's export."""
    return b"".join(line + b"\n" for line in (chat.info.encode(), *chat.entries))


def from_lines(data: bytes, source: Path) -> StoredChat:
    """Return the chat in an export. Raises `InvalidInput`, naming `source`, if the data is not one."""
    info = None
    entries = []
    for number, line in enumerate(data.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        if not line.strip():
            continue
        try:
            record = load(line)
            if record["type"] == SessionInfo.tag:
                info = from_json(record, SessionInfo)
            else:
                entries.append(line.strip())
        except (ValueError, LookupError, TypeError, RecursionError):
            raise InvalidInput(f"{source}, line {number}: this is no line of a session in UTF-8 JSON Lines.") from None
    if info is None:
        raise InvalidInput(f'{source} is no session: it has no line of type "session".')
    return StoredChat(info, entries)
