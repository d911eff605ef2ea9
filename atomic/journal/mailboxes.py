"""Sessions' mailboxes as a store keeps them, and the changes that `Store.write_mail` makes to them.

Every mailbox is in a *scope*, which stands for one user on one machine. Names are unique within a scope, and no
query reaches another scope's. A message has a *cursor*, which counts from 1 in each mailbox.
"""

from collections.abc import Sequence
from typing import Literal

import msgspec


class StoredMailbox(msgspec.Struct):
    """A session's name, and how far it has read."""

    name: str
    kind: str
    groups: tuple[str, ...] = ()
    holder: str | None = None
    """The limited token that registered the name first. No other limited token may have it."""
    run_id: str | None = None
    """For a stage's subagent, its run."""
    seen: float = 0.0
    """When it was last opened or closed."""
    last: int = 0
    """The cursor of its newest message."""
    taken: int = 0
    """The cursor of the newest message that it has read."""
    owner_id: str | None = None
    """The runtime that has it open. A store returns only one that is alive."""


class StoredMessage(msgspec.Struct, frozen=True):
    """A message for one mailbox, which keeps only one message with the same sender and id."""

    sender: str
    id: str
    at: float
    body: bytes
    open_until: float = 0.0
    """For a question that has not been answered, when its sender stops waiting."""


class OpenMailbox(msgspec.Struct, frozen=True):
    """Give a name to the writing runtime. A name that exists keeps its groups, its holder and its messages.

    The result is the mailbox, or `"taken"` if it is another kind's or holder's, or another live runtime has it open.
    """

    mailbox: StoredMailbox

    @property
    def name(self) -> str:
        """The name of the mailbox to open."""
        return self.mailbox.name


class CloseMailbox(msgspec.Struct, frozen=True):
    """Mark a mailbox of the writing runtime as offline, or with `delete`, remove it and its messages."""

    name: str
    at: float
    delete: bool = False


class SetGroups(msgspec.Struct, frozen=True):
    """Replace the groups of a mailbox of the writing runtime."""

    name: str
    groups: tuple[str, ...]


class MarkRead(msgspec.Struct, frozen=True):
    """Record how far a mailbox of the writing runtime has read."""

    name: str
    cursor: int


class AddMessage(msgspec.Struct, frozen=True):
    """Add a message. The result is `Added`, `"unknown"` if there is no such mailbox, or `"full"`."""

    name: str
    message: StoredMessage
    deliver: bool = True
    """If false, the message gets no cursor, so only `Store.find_mail` returns it."""


class CloseQuestion(msgspec.Struct, frozen=True):
    """Record that a question in a mailbox has been answered."""

    name: str
    sender: str
    id: str


class ExpireMail(msgspec.Struct, frozen=True):
    """Delete the messages, and the offline mailboxes, that are older than the limit on their age.

    An unread message stays, and so does its mailbox, unless that was left by a `subagent` or a `command`.
    It applies to every scope, since nobody else would clean up after a machine that has gone.
    """

    now: float


class ImportMail(msgspec.Struct, frozen=True):
    """Add mailboxes with their messages, unless mail from this source has been added before.

    Where a name exists, the messages go after its own. The result is `"taken"`, and nothing is added, if such a name
    is another kind's or holder's.
    """

    source: str
    mailboxes: Sequence[StoredMailbox]
    messages: Sequence[tuple[str, int | None, StoredMessage]]
    """Each has its mailbox's name and its cursor. They are in the order of their arrival."""


class Added(msgspec.Struct, frozen=True):
    """A message is in its mailbox."""

    cursor: int | None
    """It is `None` for a repeat, and for a message that is not delivered."""
    owner_id: str | None
    """The live runtime that has the mailbox open."""


MailChange = OpenMailbox | CloseMailbox | SetGroups | MarkRead | AddMessage | CloseQuestion | ExpireMail | ImportMail
MailResult = StoredMailbox | Added | Literal["taken", "unknown", "full"] | None
