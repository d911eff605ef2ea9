"""What is particular to PostgreSQL in a store: its address, its tables, and its news."""

import contextlib
import functools
import inspect
import os
import re
import selectors
import socket
import time
import weakref
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from atomic.journal import schema
from atomic.journal.postgres.commits import Commits, Refusals
from atomic.journal.postgres.connection import CLOCK, PipelinedConnection
from atomic.journal.presence import is_stale
from atomic.journal.sql import SqlStore
from atomic.journal.store import Busy, Lease, Owner, Write
from atomic.values.errors import InvalidConfig
from atomic.values.secrets import remember_key

T = TypeVar("T")

_GATHERING_SECONDS = 0.02
"""The time for which news gathers, so that runs that are queued together are taken together."""
_TYPES = {int: "bigint", str: 'text collate "C"', float: "double precision", bytes: "bytea"}
_INDEXES = schema.INDEXES | {  # A B-tree refuses a value of more than 2 KB.
    "runs_key": "unique index {} on runs (project, md5(key)) where key is not null",
    "runs_by_key": "index {} on runs using hash (key)",
}
_DEFAULTS = {
    "client_encoding": "utf8",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
_END_FROZEN_SESSIONS = """
    select pg_terminate_backend(pid) from (
        select *, max(state_change) over (partition by application_name) as heard from pg_stat_activity
        where application_name ~ '^atomic [0-9a-f]{16}' and usename = current_user and datname = current_database()
    ) as sessions
    where backend_xid is not null and wait_event_type = 'Client' and heard < now() - make_interval(secs => ?)
"""
"""A process that froze in mid-statement or mid-pipeline is not idle, so the server would let it keep its locks."""


def _parse(url: str) -> dict[str, Any]:
    """Return a URL's parameters, or raise an error that does not quote it.

    libpq's own errors quote the URL, and it would take part of an unescaped password for the host.
    """
    scheme, _, rest = url.partition("://")
    with contextlib.suppress(psycopg.Error, UnicodeError):
        if "://" in url and not re.search("[/@].*@", re.sub(r"\?\w+=.*", "", rest)):
            return conninfo_to_dict(f"{scheme.lower()}://{rest}")
    raise InvalidConfig(
        "The journal's URL is not of the form postgresql://user:password@host:port/database?option=value. "
        "In a password, write @ as %40, / as %2F and % as %25."
    )


def _url_without_password(given: dict[str, Any]) -> str:
    user = f"{given['user']}@" if "user" in given else ""
    port = f":{given['port']}" if "port" in given else ""
    return f"postgresql://{user}{given.get('host', '')}{port}/{given.get('dbname', '')}"


def _column(table: str, name: str, kind: type) -> str:
    words = [name, _TYPES[kind]]
    if name == "id":
        words.append("generated always as identity primary key" if kind is int else "primary key")
    if (table, name) in schema.REQUIRED:
        words.append("not null")
    return " ".join(words)


def _continue_write(write: Generator[int | None, Any, Refusals], wait: bool | None) -> Refusals:
    """Take a write as far as it goes. If it must wait, raise `Busy` with the way to continue it."""
    try:
        socket = write.send(wait)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise Busy(functools.partial(_continue_write, write), socket)


class PostgresStore(SqlStore):
    """A journal in the schema `atomic` of the database at `url`. Its tables are made if they are missing."""

    never_blocks = True
    REMOTE = True
    CLOCK = CLOCK
    LOCK = " for update"
    SKIP_LOCKED = " for update skip locked"
    NOTIFY = "select pg_notify('atomic', ?)"

    def __init__(self, url: str, lease_seconds: float = 20.0) -> None:
        super().__init__(lease_seconds)
        given = _parse(url)
        remember_key(given.get("password", ""))
        self.address = url
        self.location = _url_without_password(given)
        # Nobody could renew a lease while the server was down, so each gets its whole length again.
        self._unexpired = (
            f"greatest(expires, date_part('epoch', pg_postmaster_start_time()) + {lease_seconds}) > {self.CLOCK}"
        )
        setup = (
            "set search_path = atomic; set default_transaction_isolation = 'read committed';"
            "select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off';"
            # A plan that was made while a table was small must stay good as it grows.
            "set enable_seqscan = off; set jit = off;"
            # A process that freezes inside a transaction must not keep its rows locked.
            f"set idle_in_transaction_session_timeout = {max(500, int(lease_seconds * 250))};"
        )
        name = f"atomic {os.urandom(8).hex()} {given.get('application_name', '')}".strip()
        parameters = _DEFAULTS | given | {"application_name": name}
        self._writer = PipelinedConnection(parameters, self.location, self._closing, setup)
        self._reader = PipelinedConnection(parameters, self.location, self._closing, setup)
        self._listener = PipelinedConnection(parameters, self.location, self._closing, "listen atomic")
        self._execute = self._writer.execute
        self._commits = Commits(self._writer)
        self._quiet_until = 0.0
        self._topics_to_repeat: set[str] = set()
        self._writes_in_progress: weakref.WeakSet[Generator[Any, Any, Refusals]] = weakref.WeakSet()
        self._writer.with_retries("open", self._prepare, seconds=0)
        self.files = self._files_that_give_access(given)
        self._wake_receiver, self._wake_sender = socket.socketpair()
        """Closing the sender ends the wait for news."""

    def _prepare(self) -> None:
        self._writer.open_first()
        if self._version() < schema.VERSION:
            self._execute("select pg_advisory_lock(?)", [schema.APPLICATION_ID])
            self._migrate()
            self._execute("select pg_advisory_unlock_all()", ())
        if self._version() > schema.VERSION:
            raise psycopg.DatabaseError(schema.TOO_NEW)
        self._change(f"delete from receipts where at < {self.CLOCK} - 30 * 86400")

    def _version(self) -> int:
        """Return the format's version, or zero for a database that has no journal yet."""
        if not self._select("select from pg_tables where schemaname = 'atomic' and tablename = 'format'"):
            return 0
        return int(self._select("select version from format")[0][0])

    def _migrate(self) -> None:
        """Make or upgrade the tables. An error closes the connection, which undoes all of it."""
        version = self._version()
        if version >= schema.VERSION:  # Another process was first.
            return
        self._execute("begin; set local idle_in_transaction_session_timeout = 0", ())
        if version:
            self._execute("lock table runs, owners, events in exclusive mode", ())
            self.upgrade()
        elif not self._select("select from pg_namespace where nspname = 'atomic'"):
            self._execute("create schema atomic", ())
        for name, columns in (schema.TABLES | {"receipts": {"id": str, "number": int, "at": float}}).items():
            definitions = ", ".join(_column(name, column, kind) for column, kind in columns.items())
            self._execute(f"create table if not exists {name} ({definitions})", ())
        for name, index in _INDEXES.items():
            self._execute(f"create {index.format(f'if not exists {name}')}", ())
        if version:
            self.fill_new_tables()
        self._execute("create table if not exists format (version integer); delete from format", ())
        self._execute(f"insert into format values ({schema.VERSION}); commit", ())

    def _files_that_give_access(self, given: dict[str, Any]) -> list[Path]:
        """Return the password file, and a Unix socket, at which the server may ask for no password."""
        assert self._writer.connection
        server = self._writer.connection.info
        passwords = Path(given.get("passfile") or os.environ.get("PGPASSFILE") or Path.home() / ".pgpass")
        sockets = [Path(server.host, f".s.PGSQL.{server.port}")] if server.host.startswith("/") else []
        return [path for path in (passwords, *sockets) if path.exists()]

    def _query(self, query: str, *values: object) -> list[Any]:
        with self._reader.lock:
            return self._reader.with_retries("read", lambda: self._reader.execute(query, values).fetchall())

    def _transact(self, work: Callable[[], T], *, sync: bool = True, wait: bool = True) -> T:
        """Commit the work, always synced: if a restart took back a claim, two owners could get the same fence."""
        return self._commits.transact(work)

    def write(self, writes: Sequence[Write], *, sync: bool, wait: bool) -> Refusals:
        """Commit the writes. A release is always synced: its owner could not repeat it once a request had come."""
        sync = sync or any(write.release is not None for write in writes)
        plan = [*(statement for write in writes for _, statement in self._plan(write)), *self._postscript(writes)]
        if plan[-1][0] is self.NOTIFY:  # Commits that notify take turns on one lock, so a burst is announced once.
            now = time.monotonic()
            if now < self._quiet_until:
                plan.pop()
            else:
                self._quiet_until = now + _GATHERING_SECONDS / 2
        write = self._commits.write(writes, plan, lambda: self._apply(writes), sync, wait)
        self._writes_in_progress.add(write)
        return _continue_write(write, None)

    def _grant(self, owner: Owner, run_ids: Sequence[str]) -> list[Lease]:
        leases = super()._grant(owner, run_ids)
        self._commits.doubtful += leases
        return leases

    def _renew(self) -> None:
        """Renew the leases on the reader's connection, since a blocked event loop may be holding the writer's."""
        for statement, values in map(self._renewal, self._owners.copy()):
            self._query(statement + " returning 1", *values)
        self._commits.settle()
        self._query(_END_FROZEN_SESSIONS, self._lease_seconds)

    def _has_died(self, owner: Owner) -> bool:
        if not owner.socket or owner.host != os.uname().nodename:
            return False
        try:
            os.kill(owner.pid, 0)
        except OSError:  # In another container the number means nothing, so the socket decides.
            return is_stale(owner.socket)
        return False

    def _news(self) -> set[str]:
        """Wait for notifications. `due` is given again a moment later, for runs that came unannounced behind it."""
        try:
            if connection := self._listener.connection:
                self._closing.wait(_GATHERING_SECONDS)
                with selectors.DefaultSelector() as waiting:
                    for each in (connection.fileno(), self._wake_receiver):
                        waiting.register(each, selectors.EVENT_READ)
                    waiting.select(0 if self._topics_to_repeat else min(0.5, self._lease_seconds / 4))
                heard = {each.payload for each in connection.notifies(timeout=0)}
                topics = heard | self._topics_to_repeat
                self._topics_to_repeat = heard & {"due"}
                return topics
            self._listener.execute("select")
        except psycopg.Error:
            self._listener.close()
            self._closing.wait(0.2)
            return set()
        return {""}  # What was said while nobody listened.

    def close(self) -> None:
        """End this process's leases, and close the three connections."""
        for write in self._writes_in_progress:  # One that an interrupt left half way holds the writer's connection.
            if inspect.getgeneratorstate(write) == inspect.GEN_SUSPENDED:
                write.close()
        self._wake_sender.close()
        super().close()
        self._wake_receiver.close()
        with contextlib.suppress(psycopg.Error):
            self._commits.delete_receipt()
        for connection in (self._writer, self._reader, self._listener):
            with connection.lock:
                connection.close()
