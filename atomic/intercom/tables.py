"""The tables of the office's file, and the statements on its messages."""

import sqlite3
from collections.abc import Callable
from typing import Any

from atomic.intercom.letters import Undeliverable
from atomic.journal.encoding import decode_events, encode_event
from atomic.journal.events import Posted
from atomic.values import limits

SCHEMA = """
PRAGMA page_size = 2048;
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS sessions (
    name TEXT PRIMARY KEY, kind TEXT, holder TEXT, groups BLOB, bell TEXT, seen REAL,
    last INTEGER DEFAULT 0, taken INTEGER DEFAULT 0
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS letters (
    row INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, cursor INTEGER, id TEXT, sender TEXT, at REAL, open_until REAL,
    body BLOB, UNIQUE (id, sender, name), UNIQUE (name, cursor)
);
"""
_SAME = "name = ?1 AND id = ?2 AND sender = ?3"
_RECIPIENT = f"SELECT last, taken, bell, (SELECT 1 FROM letters WHERE {_SAME}) FROM sessions WHERE name = ?1"


def insert(db: sqlite3.Connection, name: str, letter: Posted) -> tuple[int | None, str | None]:
    """The message's cursor, which a repeat does not get, and the session's bell."""
    if not (found := db.execute(_RECIPIENT, (name, letter.id, letter.sender)).fetchone()):
        raise Undeliverable(f"No session is named {name[:200]!r}.")
    last, taken, bell, repeated = found
    if repeated:
        return None, bell
    if last - taken >= limits.UNREAD_MESSAGES:
        raise Undeliverable(f"{name} has {limits.UNREAD_MESSAGES} unread messages. Nothing was sent.")
    db.execute("UPDATE sessions SET last = last + 1 WHERE name = ?", (name,))
    add(db, name, last + 1, letter)
    return last + 1, bell


def add(db: sqlite3.Connection, name: str, cursor: int | None, letter: Posted) -> None:
    row = name, cursor, letter.id, letter.sender, letter.at, letter.until or 0, encode_event(letter)
    db.execute("INSERT OR IGNORE INTO letters VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row)


def close_question(name: str, question: Posted, db: sqlite3.Connection) -> None:
    db.execute(f"UPDATE letters SET open_until = 0 WHERE {_SAME}", (name, question.id, question.sender))


def letters(db: sqlite3.Connection, name: str, condition: str, *values: object) -> list[tuple[int, Any]]:
    rows = db.execute(f"SELECT cursor, body FROM letters WHERE name = ? AND {condition}", (name, *values))
    return [(cursor, decode_events([body])[0]) for cursor, body in rows]


def forget(db: sqlite3.Connection, name: str) -> None:
    db.execute("DELETE FROM sessions WHERE name = ?", (name,))
    db.execute("DELETE FROM letters WHERE name = ?", (name,))


def expire(db: sqlite3.Connection, before: float, is_there: Callable[[str | None], bool]) -> None:
    kept = "SELECT row FROM letters WHERE at >= ? ORDER BY row LIMIT 1"
    db.execute(f"DELETE FROM letters WHERE row < coalesce(({kept}), 1 << 62)", (before,))
    for name, bell in db.execute("SELECT name, bell FROM sessions WHERE seen < ?", (before,)).fetchall():
        if not is_there(bell):
            forget(db, name)
