"""Moves sessions' mail into the journal from the SQLite file in which version 1 kept it, one for each user.

There are three steps, and a kill after any of them loses and repeats nothing:

1. The file is given a random id, and is sealed, so that no older process can add to it.
2. Its contents go into the journal in one transaction, which records that id.
3. The file is deleted.
"""

import contextlib
import hashlib
import os
import socket
import sqlite3
from pathlib import Path

from atomic.journal.mailboxes import ImportMail, StoredMailbox, StoredMessage
from atomic.journal.store import Owner, Store
from atomic.values import limits
from atomic.values.errors import WorkflowRunStorageError
from atomic.values.records import dump, load

_MOVED = "a newer version of Atomic has moved it into the journal, so upgrade Atomic"


def import_intercom_file(store: Store, folder: Path, scope: str, owner: Owner) -> str | None:
    """Import the file that the folder has for this journal, if there is one. It blocks.

    Returns a warning if the file's mail has to stay where it is. Raises `WorkflowRunStorageError` if the file cannot
    be read, or while a process of the older version has a session in it.
    """
    name = hashlib.blake2b(dump([store.location]), digest_size=8).hexdigest()
    path = folder / f"{name}.sqlite"
    if not path.exists():
        return None

    import filelock

    try:
        with filelock.FileLock(f"{path}.lock"):
            if not path.exists():  # Another process was first.
                return None
            mail = _seal_and_read(path)
            if mail and store.write_mail(scope, owner, [mail]) == ["taken"]:
                return f"The messages in {path} stay there for now: another session has one of their names."
            for suffix in ("", "-wal", "-shm"):
                Path(f"{path}{suffix}").unlink(missing_ok=True)
    except (OSError, sqlite3.Error) as error:
        raise WorkflowRunStorageError(
            f"Cannot move Intercom's file {path} into the journal: {error}. To go on without its messages, remove it."
        ) from error
    return None


def _seal_and_read(path: Path) -> ImportMail | None:
    connection = sqlite3.connect(path, timeout=limits.SQLITE_LOCK_SECONDS, isolation_level=None)
    with contextlib.closing(connection):
        connection.execute("pragma synchronous = full")
        connection.execute("begin immediate")
        tables = {name for (name,) in connection.execute("select name from sqlite_master where type = 'table'")}
        if "letters" not in tables:  # Its process was killed while it made the file.
            return None
        if "sealed" not in tables:
            _refuse_if_in_use(connection, path)
            _seal(connection)
        connection.execute("commit")
        return _read(connection)


def _refuse_if_in_use(connection: sqlite3.Connection, path: Path) -> None:
    """Raise if a session is online. Its row then names a datagram socket on which its process listens."""
    for name, address in connection.execute("select name, bell from sessions where bell is not null").fetchall():
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            if probe.connect_ex(address) == 0:
                raise WorkflowRunStorageError(
                    f"Cannot move Intercom's file {path} into the journal: a process of an older version of Atomic "
                    f"has the session {name!r} open. Stop that process. Nothing was changed."
                )


def _seal(connection: sqlite3.Connection) -> None:
    connection.execute("create table sealed (id text)")
    connection.execute("insert into sealed values (?)", [os.urandom(16).hex()])
    for table in ("sessions", "letters"):
        for action in ("insert", "update"):
            connection.execute(
                f"create trigger no_{action}_{table} before {action} on {table}"
                f" begin select raise(abort, '{_MOVED}'); end"
            )


def _read(connection: sqlite3.Connection) -> ImportMail:
    [(source,)] = connection.execute("select id from sealed")
    mailboxes = [
        StoredMailbox(name, kind, tuple(load(groups)), holder=holder, seen=seen, last=last, taken=taken)
        for name, kind, groups, holder, seen, last, taken in connection.execute(
            "select name, kind, groups, holder, seen, last, taken from sessions"
        )
    ]
    messages = [
        (name, cursor, StoredMessage(sender, message_id, at, body, open_until))
        for name, cursor, sender, message_id, at, body, open_until in connection.execute(
            "select name, cursor, sender, id, at, body, open_until from letters order by row"
        )
    ]
    return ImportMail(source, mailboxes, messages)
