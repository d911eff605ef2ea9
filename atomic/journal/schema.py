"""The SQLite journal's tables. `PRAGMA user_version` counts the migrations that a file has had."""

import sqlite3
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlite_utils import Database

APPLICATION_ID = 0x41544F4D  # "ATOM"


def _first(database: "Database") -> None:
    runs = database.table("runs").create(
        {
            "id": int,
            "run_id": str,
            "project": str,
            "key": str,
            "name": str,
            "status": str,
            "created_at": float,
            "forked_from": str,
            "fence": int,
            "owner": str,
            "expires": float,
            "summary": bytes,
        },
        pk="id",
        not_null={"run_id", "project", "name", "status", "created_at", "fence"},
    )
    runs.create_index(["run_id"], unique=True)
    runs.create_index(["project"])
    database.execute("create unique index runs_key on runs (project, key) where key is not null")
    database.execute("create index runs_owner on runs (owner) where owner is not null")
    database.execute("create index runs_forks on runs (forked_from) where forked_from is not null")
    columns = {"id": int, "run": int, "stream": int, "body": bytes}
    events = database.table("events").create(columns, pk="id", not_null={"run", "stream", "body"})
    events.create_index(["run", "stream"])


MIGRATIONS: list[Callable[["Database"], None]] = [_first]


def version_of(connection: sqlite3.Connection) -> int:
    """Zero for an empty file. Raises `sqlite3.DatabaseError` for one that this version must not touch."""
    query = "select *, (select count(*) from sqlite_master) from pragma_application_id, pragma_user_version"
    [(application, version, tables)] = connection.execute(query).fetchall()
    if application != APPLICATION_ID and (application or tables):
        raise sqlite3.DatabaseError("it is another program's database, and no journal")
    if version > len(MIGRATIONS):
        raise sqlite3.DatabaseError("a newer version of Atomic wrote it, so upgrade Atomic")
    return int(version)


def migrate(connection: sqlite3.Connection) -> None:
    """Call it inside a write transaction, so that only one of several processes does the work."""
    from sqlite_utils import Database

    database = Database(connection, recursive_triggers=False, execute_plugins=False)
    for migration in MIGRATIONS[version_of(connection) :]:
        migration(database)
    connection.execute(f"pragma application_id = {APPLICATION_ID}")
    connection.execute(f"pragma user_version = {len(MIGRATIONS)}")
