"""The journal's tables. In SQLite, `PRAGMA user_version` counts the migrations that a file has had."""

import sqlite3
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlite_utils import Database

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
    "owners": {"id": str, "host": str, "pid": int, "socket": str, "expires": float, "works_for": str},
    "inbox": {"id": str, "run_id": str, "owner": str, "sent_at": float, "request": bytes, "reply": bytes},
    "schedules": {"id": str, "project": str, "body": bytes},
}
"""In each, `id` is the primary key."""

INDEXES = {
    "runs_id": "unique index {} on runs (run_id)",
    "runs_key": "unique index {} on runs (project, key) where key is not null",
    "runs_project": "index {} on runs (project, id)",
    "runs_status": "index {} on runs (project, status, id)",
    "runs_due": "index {} on runs (project, due, id) where due is not null",
    "runs_asking": "index {} on runs (project, asking, id) where asking = 1",
    "runs_forks": "index {} on runs (forked_from) where forked_from is not null",
    "events_run": "index {} on events (run, stream)",
}


def _first(database: "Database") -> None:
    for name, columns in TABLES.items():
        database.table(name).create(dict(columns), pk="id")
    for name, index in INDEXES.items():
        database.execute(f"create {index.format(name)}")


MIGRATIONS: list[Callable[["Database"], None]] = [_first]


def version_of(connection: sqlite3.Connection) -> int:
    """Zero for an empty file. Raises `sqlite3.DatabaseError` for one that this version must not touch."""
    query = "select *, (select count(*) from sqlite_master) from pragma_application_id, pragma_user_version"
    [(application, version, tables)] = connection.execute(query).fetchall()
    if application != APPLICATION_ID and (application or tables):
        raise sqlite3.DatabaseError("it is another program's database, and no journal")
    if version > len(MIGRATIONS):
        raise sqlite3.DatabaseError(TOO_NEW)
    return int(version)


def migrate(connection: sqlite3.Connection) -> None:
    """Call it inside a write transaction, so that only one of several processes does the work."""
    from sqlite_utils import Database

    database = Database(connection, recursive_triggers=False, execute_plugins=False)
    for migration in MIGRATIONS[version_of(connection) :]:
        migration(database)
    connection.execute(f"pragma application_id = {APPLICATION_ID}")
    connection.execute(f"pragma user_version = {len(MIGRATIONS)}")
