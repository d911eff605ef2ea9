"""The journal's tables. In SQLite, `PRAGMA user_version` is the version of a file's format."""

import sqlite3

VERSION = 2
APPLICATION_ID = 0x41544F4D  # "ATOM"
TOO_NEW = "a newer version of Atomic wrote it, so upgrade Atomic"

TABLES: dict[str, dict[str, type]] = {
    "runs": {
        "id": int,
        "run_id": str,
        "project": str,
        "key": str,
        "name": str,
        "status": str,
        "created_at": float,
        "forked_from": str,
        "needs": str,
        "fence": int,
        "owner": str,
        "due": float,
        "asking": int,
        "summary": bytes,
    },
    "events": {"id": int, "run": int, "stream": int, "body": bytes},
    "owners": {"id": str, "host": str, "pid": int, "socket": str, "expires": float, "works_for": str, "format": int},
    "inbox": {"id": str, "run_id": str, "owner": str, "sent_at": float, "request": bytes, "reply": bytes},
    "schedules": {"id": str, "project": str, "body": bytes},
    "group_queue": {"id": int, "name": str, "run_id": str, "has_turn": int},
    "notices": {
        "id": str,
        "project": str,
        "notifier": str,
        "at": float,
        "body": bytes,
        "failures": int,
        "due": float,
        "owner": str,
        "problem": str,
    },
    "spending": {
        "id": int,
        "run_id": str,
        "part": int,
        "project": str,
        "workflow": str,
        "stage": str,
        "model": str,
        "at": float,
        "day": int,
        "input": int,
        "output": int,
        "cache_read": int,
        "cache_write": int,
        "cost": float,
        "last_of_workflow": int,
        "last_of_stage": int,
        "last_of_model": int,
        "last_of_day": int,
    },
    "contents": {"id": str, "base": str, "body": bytes},
    "content_uses": {"id": int, "run_id": str, "content": str},
    "locks": {"id": str},
    "mailboxes": {
        "id": str,
        "scope": str,
        "name": str,
        "kind": str,
        "group_names": bytes,
        "holder": str,
        "run_id": str,
        "seen": float,
        "last": int,
        "taken": int,
        "owner": str,
    },
    "messages": {
        "id": int,
        "mailbox": str,
        "cursor": int,
        "message_id": str,
        "sender": bytes,
        "at": float,
        "open_until": float,
        "body": bytes,
    },
    "mail_scopes": {"id": str, "written": float},
    "mail_imports": {"id": str, "at": float},
}
"""The columns of each table, with their types. In each, `id` is the primary key."""
REQUIRED = {("owners", "format")}
"""Columns that are not null. A process of an older version cannot fill this one, and so can take no run."""

INDEXES = {
    "runs_id": "unique index {} on runs (run_id)",
    "runs_key": "unique index {} on runs (project, key) where key is not null",
    "runs_project": "index {} on runs (project, id)",
    "runs_status": "index {} on runs (project, status, id)",
    "runs_due": "index {} on runs (project, due, id) where due is not null",
    "runs_asking": "index {} on runs (project, asking, id) where asking = 1",
    "runs_forks": "index {} on runs (forked_from) where forked_from is not null",
    "events_run": "index {} on events (run, stream)",
    "group_queue_run": "unique index {} on group_queue (run_id)",
    "group_queue_order": "index {} on group_queue (name, id)",
    "group_queue_turn": "index {} on group_queue (name, has_turn)",
    "notices_due": "index {} on notices (project, notifier, due)",
    "spending_run": "unique index {} on spending (run_id, part)",
    "contents_base": "index {} on contents (base) where base is not null",
    "content_uses_run": "unique index {} on content_uses (run_id, content)",
    "content_uses_content": "index {} on content_uses (content)",
    "messages_cursor": "unique index {} on messages (mailbox, cursor)",
    "messages_id": "index {} on messages (message_id, mailbox)",
    "messages_at": "index {} on messages (at)",
}

_SQLITE_TYPES: dict[type, str] = {int: "INTEGER", float: "REAL", str: "TEXT", bytes: "BLOB"}
_WITHOUT_ROWID = ("owners", "schedules", "locks", "mailboxes", "mail_scopes", "mail_imports")
"""Tables with a text key and short rows. SQLite keeps these in the key's own tree, and so needs no second one."""


def create_missing_tables(connection: sqlite3.Connection) -> None:
    """Give a SQLite file the tables and indexes that it lacks. Call it inside a write transaction."""
    for name, columns in TABLES.items():
        definitions = ", ".join(_column(name, column, kind) for column, kind in columns.items())
        options = " without rowid" if name in _WITHOUT_ROWID else ""
        connection.execute(f"create table if not exists {name} ({definitions}){options}")
    for name, index in INDEXES.items():
        connection.execute(f"create {index.format(f'if not exists {name}')}")
    connection.execute(f"pragma application_id = {APPLICATION_ID}")
    connection.execute(f"pragma user_version = {VERSION}")


def _column(table: str, name: str, kind: type) -> str:
    """Return a column's definition in SQLite."""
    definition = f'"{name}" {_SQLITE_TYPES[kind]}'
    if name == "id":
        return f"{definition} primary key"
    if (table, name) in REQUIRED:
        return f"{definition} not null"
    return definition


def version_of(connection: sqlite3.Connection) -> int:
    """Return the version of a SQLite file's format, or zero for an empty file.

    Raises `sqlite3.DatabaseError` for a file that this version must not touch.
    """
    query = "select *, (select count(*) from sqlite_master) from pragma_application_id, pragma_user_version"
    [(application, version, tables)] = connection.execute(query).fetchall()
    if application != APPLICATION_ID and (application or tables):
        raise sqlite3.DatabaseError("it is another program's database, and no journal")
    if version > VERSION:
        raise sqlite3.DatabaseError(TOO_NEW)
    return int(version)
