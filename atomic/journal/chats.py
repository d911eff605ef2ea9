"""How a chat is described in the journal. Its row is like a run's, under an id and a project that no run has."""

from typing import ClassVar

import attrs
import msgspec

from atomic.values.errors import AtomicError
from atomic.values.records import dump, milliseconds, to_json
from atomic.values.usage import NO_USAGE, Usage

CONVERSATION_STREAM = 0
"""The stream of a chat's row that holds the entries of its conversation."""
OWN_JOURNAL = "own"
"""Stands for the project in a journal that holds only chats, all of which it lists."""


class SessionInUse(AtomicError):
    """The session is open elsewhere, and only one may write to it at a time."""

    code = "session_in_use"


@attrs.frozen(kw_only=True)
class SessionInfo:
    """What a list of sessions shows of one."""

    tag: ClassVar = "session"
    id: str
    name: str | None = None
    opening: str = ""
    """The start of its first prompt."""
    summary: str | None = None
    summarized_through: int | None = None
    """The last entry that the summary describes."""
    model: str | None = None
    """The `model` option that it was last opened with."""
    forked_from: str | None = None
    updated_at: float = milliseconds()
    usage: Usage = NO_USAGE

    @property
    def title(self) -> str:
        """The session's name, or else its summary, its first prompt or its id."""
        return self.name or self.summary or self.opening or self.id

    def encode(self) -> bytes:
        """Return the JSON object that stands for the session in the journal's index and in an export."""
        return dump(to_json(self, compact=True))


class StoredChat(msgspec.Struct, frozen=True):
    """A whole chat: its description, and the entries of its conversation as JSON."""

    info: SessionInfo
    entries: list[bytes]
