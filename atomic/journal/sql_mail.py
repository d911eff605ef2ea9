"""Sessions' mail in a SQL journal.

A transaction reads the mailboxes that it needs, changes them in memory, and writes them back. So a hundred messages
take about twenty statements, which matters when each is a round trip to a server.
"""

import copy
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from atomic.journal.leases import Execute
from atomic.journal.mailboxes import (
    Added,
    AddMessage,
    CloseMailbox,
    CloseQuestion,
    ExpireMail,
    ImportMail,
    MailChange,
    MailResult,
    MarkRead,
    OpenMailbox,
    SetGroups,
    StoredMailbox,
    StoredMessage,
)
from atomic.values import limits
from atomic.values.records import dump, load

MAILBOX_COLUMNS = "name, kind, group_names, holder, run_id, seen, last, taken, owner"
SAME_MESSAGE = "message_id = ? and mailbox = ? and sender = ?"
"""Selects one message, given the values of `message_key`."""
IN_SCOPE = "id >= ? and id < ? and scope = ?"
"""Selects a scope's mailboxes through their primary key, given the values of `scope_bounds`."""

_SLICE_SIZES = (256, 64, 16, 4, 1)
"""How many rows a statement may be for. With few sizes, the database has few statements to compile and to keep."""
_REPLACE_MAILBOX = (
    "on conflict (id) do update set group_names = excluded.group_names, seen = excluded.seen,"
    " last = excluded.last, taken = excluded.taken, owner = excluded.owner"
)
_MESSAGE_IS_UNREAD = "exists (select 1 from mailboxes where mailboxes.id = mailbox and mailboxes.taken < cursor)"
_ABANDONED = "seen < ? and (taken >= last or kind in ('subagent', 'command'))"
"""Selects the mailboxes unused since a time. Unread mail keeps one, unless its kind of session never comes back."""

MessageKey = tuple[str, str, bytes]


def placeholders(values: Collection[object]) -> str:
    """Return a question mark for each value, with commas between them."""
    return ", ".join("?" * len(values))


def mailbox_id(scope: str, name: str) -> str:
    """Return the primary key of a mailbox's row."""
    return f"{scope}/{name}"


def scope_bounds(scope: str) -> tuple[str, str, str]:
    """Return the values for `IN_SCOPE`. The character after "/" is "0"."""
    return f"{scope}/", f"{scope}0", scope


def message_key(scope: str, name: str, sender: str, message_id: str) -> MessageKey:
    """Return what identifies a message. The sender is in bytes, because a stage's name may hold any character."""
    return message_id, mailbox_id(scope, name), sender.encode(errors="replace")


def mailbox_from_row(row: Sequence[Any]) -> StoredMailbox:
    """Return the mailbox for a row that has `MAILBOX_COLUMNS`."""
    name, kind, groups, *others = row
    return StoredMailbox(name, kind, tuple(load(groups)), *others)


def _slices(values: Sequence[Any]) -> list[Sequence[Any]]:
    slices = []
    start = 0
    for size in _SLICE_SIZES:
        while len(values) - start >= size:
            slices.append(values[start : start + size])
            start += size
    return slices


class MailTransaction:
    """One runtime's changes to one scope's mail, inside a transaction that the caller commits."""

    def __init__(
        self,
        execute: Execute,
        is_alive: Callable[[str], bool],
        clock: str,
        scope: str,
        owner_id: str,
    ) -> None:
        """`is_alive` takes an owner's id, and `clock` is the SQL expression for the database's time."""
        self._execute = execute
        self._is_alive = functools.cache(is_alive)
        self._clock = clock
        self._scope = scope
        self._owner_id = owner_id
        self._mailboxes: dict[str, StoredMailbox] = {}
        self._changed: set[str] = set()
        self._known_messages: set[MessageKey] = set()
        self._new_messages: list[tuple[object, ...]] = []
        self.owners_to_notify: set[str] = set()
        """The other runtimes whose mailboxes have been given a message."""

    def apply(self, changes: Sequence[MailChange]) -> list[MailResult]:
        """Make the changes in order, and return the result of each."""
        # Locking the scope's row makes its writers take turns, also over a name that has no row yet.
        self._execute(
            f"insert into mail_scopes (id, written) values (?, {self._clock})"
            " on conflict (id) do update set written = excluded.written",
            [self._scope],
        )
        self._read_mailboxes({each.name for each in changes if not isinstance(each, ExpireMail | ImportMail)})
        self._read_message_keys({each.message.id for each in changes if isinstance(each, AddMessage)})
        results = [self._apply_one(change) for change in changes]
        self._write_back()
        return results

    def _apply_one(self, change: MailChange) -> MailResult:
        match change:
            case AddMessage():
                return self._add(change)
            case MarkRead(name, cursor) if self._has_open(name):
                self._changing(name).taken = cursor
            case OpenMailbox(mailbox):
                return self._open(mailbox)
            case SetGroups(name, groups) if self._has_open(name):
                self._changing(name).groups = groups
            case CloseMailbox(name, at) if self._has_open(name):
                if change.delete:
                    self._delete(name)
                else:
                    mailbox = self._changing(name)
                    mailbox.owner_id = None
                    mailbox.seen = at
            case CloseQuestion(name, sender, message_id):
                self._write_back()
                key = message_key(self._scope, name, sender, message_id)
                self._execute(f"update messages set open_until = 0 where {SAME_MESSAGE}", key)
            case ExpireMail(now):
                self._expire(now)
            case ImportMail():
                return self._import(change)
        return None

    def _has_open(self, name: str) -> bool:
        """Return whether the mailbox is still this runtime's. Another may have taken it while this one was frozen."""
        return name in self._mailboxes and self._mailboxes[name].owner_id == self._owner_id

    def _live_owner(self, mailbox: StoredMailbox) -> str | None:
        if mailbox.owner_id and (mailbox.owner_id == self._owner_id or self._is_alive(mailbox.owner_id)):
            return mailbox.owner_id
        return None

    def _changing(self, name: str) -> StoredMailbox:
        """Return a mailbox that the caller will change, and that is therefore written back."""
        self._changed.add(name)
        return self._mailboxes[name]

    def _open(self, wanted: StoredMailbox) -> MailResult:
        # The change itself must stay as it is, because a store may run the transaction again.
        existing = self._mailboxes.setdefault(wanted.name, copy.copy(wanted))
        if existing.kind != wanted.kind or wanted.holder not in (None, existing.holder):
            return "taken"
        if self._live_owner(existing) not in (None, self._owner_id):
            return "taken"
        mailbox = self._changing(wanted.name)
        mailbox.owner_id = self._owner_id
        mailbox.seen = wanted.seen
        return copy.copy(mailbox)

    def _add(self, change: AddMessage) -> MailResult:
        mailbox = self._mailboxes.get(change.name)
        if mailbox is None:
            return "unknown"
        owner_id = self._live_owner(mailbox)
        if self._key(change.name, change.message) in self._known_messages:
            return Added(None, owner_id)
        cursor = None
        if change.deliver:
            if mailbox.last - mailbox.taken >= limits.UNREAD_MESSAGES:
                return "full"
            cursor = mailbox.last + 1
            self._changing(change.name).last = cursor
            if owner_id and owner_id != self._owner_id:
                self.owners_to_notify.add(owner_id)
        self._insert_later(change.name, cursor, change.message)
        return Added(cursor, owner_id)

    def _key(self, name: str, message: StoredMessage) -> MessageKey:
        return message_key(self._scope, name, message.sender, message.id)

    def _insert_later(self, name: str, cursor: int | None, message: StoredMessage) -> None:
        key = self._key(name, message)
        self._known_messages.add(key)
        self._new_messages.append((*key, cursor, message.at, message.open_until, message.body))

    def _delete(self, name: str) -> None:
        self._write_back()
        row_id = mailbox_id(self._scope, name)
        self._execute("delete from messages where mailbox = ?", [row_id])
        self._execute("delete from mailboxes where id = ?", [row_id])
        del self._mailboxes[name]
        self._known_messages = {key for key in self._known_messages if key[1] != row_id}

    def _expire(self, now: float) -> None:
        self._write_back()
        # The database's clock has a say, so that a host with a wrong one cannot delete everybody's mail.
        [(database_now,)] = self._execute(f"select {self._clock}", ()).fetchall()
        before = min(now, database_now) - limits.MESSAGE_AGE_SECONDS
        self._execute(f"delete from messages where at < ? and not {_MESSAGE_IS_UNREAD}", [before])
        unused = self._execute(f"select id, scope, name, owner from mailboxes where {_ABANDONED}", [before]).fetchall()
        for row_id, scope, name, owner_id in unused:
            if owner_id and self._is_alive(owner_id):
                continue
            # A process of another scope may have opened it, or written to it, since the query.
            if self._execute(f"delete from mailboxes where id = ? and {_ABANDONED}", [row_id, before]).rowcount:
                self._execute("delete from messages where mailbox = ?", [row_id])
                if scope == self._scope:
                    self._mailboxes.pop(name, None)

    def _import(self, change: ImportMail) -> MailResult:
        if self._execute("select 1 from mail_imports where id = ?", [change.source]).fetchall():
            return None
        self._write_back()
        self._read_mailboxes({each.name for each in change.mailboxes})
        self._read_message_keys({message.id for _, _, message in change.messages})
        merged = {each.name: each for each in change.mailboxes if each.name in self._mailboxes}
        for name, imported in merged.items():
            if (imported.kind, imported.holder) != (self._mailboxes[name].kind, self._mailboxes[name].holder):
                return "taken"
        for imported in change.mailboxes:
            self._mailboxes.setdefault(imported.name, copy.copy(imported))
            self._changed.add(imported.name)
        for name, cursor, message in change.messages:
            if name not in self._mailboxes or self._key(name, message) in self._known_messages:
                continue
            if name not in merged:
                self._insert_later(name, cursor, message)
            elif cursor is not None and cursor > merged[name].taken:
                self._changing(name).last += 1
                self._insert_later(name, self._mailboxes[name].last, message)
            else:  # It has been read, so it is kept without being delivered again.
                self._insert_later(name, None, message)
        self._execute(f"insert into mail_imports (id, at) values (?, {self._clock})", [change.source])
        return None

    # Moving rows between the database and memory.

    def _read_mailboxes(self, names: Collection[str]) -> None:
        for ids in _slices([mailbox_id(self._scope, name) for name in names]):
            query = f"select {MAILBOX_COLUMNS} from mailboxes where id in ({placeholders(ids)})"
            for row in self._execute(query, ids).fetchall():
                mailbox = mailbox_from_row(row)
                self._mailboxes[mailbox.name] = mailbox

    def _read_message_keys(self, message_ids: Collection[str]) -> None:
        for ids in _slices(list(message_ids)):
            query = f"select message_id, mailbox, sender from messages where message_id in ({placeholders(ids)})"
            self._known_messages.update(map(tuple, self._execute(query, ids).fetchall()))

    def _write_back(self) -> None:
        rows = [self._row_of(self._mailboxes[name]) for name in self._changed]
        self._insert(f"mailboxes (id, scope, {MAILBOX_COLUMNS})", rows, _REPLACE_MAILBOX)
        self._insert("messages (message_id, mailbox, sender, cursor, at, open_until, body)", self._new_messages)
        self._changed.clear()
        self._new_messages.clear()

    def _row_of(self, mailbox: StoredMailbox) -> tuple[object, ...]:
        return (
            mailbox_id(self._scope, mailbox.name),
            self._scope,
            mailbox.name,
            mailbox.kind,
            dump(mailbox.groups),
            mailbox.holder,
            mailbox.run_id,
            mailbox.seen,
            mailbox.last,
            mailbox.taken,
            mailbox.owner_id,
        )

    def _insert(self, table: str, rows: Sequence[Sequence[object]], on_conflict: str = "") -> None:
        for some_rows in _slices(rows):
            tuples = ", ".join([f"({placeholders(some_rows[0])})"] * len(some_rows))
            values = [value for row in some_rows for value in row]
            self._execute(f"insert into {table} values {tuples} {on_conflict}", values)
