"""The journal in PostgreSQL, which many hosts can share. It outlasts a lost connection and a restart."""

import contextlib
import functools
import os
import re
import selectors
import socket
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from atomic.journal import schema
from atomic.journal.events import RunCreated
from atomic.journal.presence import is_stale
from atomic.journal.sql import SqlStore
from atomic.journal.statuses import RunStatus
from atomic.journal.store import Busy, Lease, Owner, Refusal, Write
from atomic.values.errors import InvalidConfig, WorkflowRunStorageError
from atomic.values.secrets import remember_key

T = TypeVar("T")

PATIENCE = 120.0
"""Seconds to wait for a server that has gone away."""

_TYPES = {int: "bigint", str: 'text collate "C"', float: "double precision", bytes: "bytea"}
_INDEXES = schema.INDEXES | {  # A B-tree refuses a value of more than 2 KB.
    "runs_key": "unique index {} on runs (project, md5(key)) where key is not null",
    "runs_by_key": "index {} on runs using hash (key)",
}
_DEFAULTS = {
    "application_name": "atomic",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
_PASSING = ("08", "40", "57P", "25P03", "53300")
"""Error classes that a retry can cure: connection, deadlock, shutdown, a transaction left idle, too many clients."""


_APPEND = """
with receipt as (
    insert into receipts values (?, ?, date_part('epoch', statement_timestamp())) on conflict (id)
    do update set number = excluded.number, at = excluded.at where receipts.number < excluded.number returning 1
), held as (
    select id from runs where id = any(?::bigint[]) and run_id || ' ' || fence = any(?::text[]) for update
), added as (
    insert into events (run, stream, body)
    select run, stream, body from unnest(?::bigint[], ?::bigint[], %b::bytea[]) with ordinality t(run, stream, body, n)
    where run in (select id from held) and exists (select from receipt) order by n
), changed as (
    update runs set status = t.status from unnest(?::bigint[], ?::text[]) t(id, status)
    where runs.id = t.id and t.id in (select id from held) and exists (select from receipt)
) select id from held"""
"""A whole commit that only adds events, as a step's does: the receipt, the leases' check, the rows and statuses."""


def _parse(url: str) -> dict[str, Any]:
    """libpq's own complaints quote the URL, and it would take part of an unescaped password for the host."""
    scheme, _, rest = url.partition("://")
    with contextlib.suppress(psycopg.Error, UnicodeError):
        if "://" in url and not re.search("[/@].*@", re.sub(r"\?\w+=.*", "", rest)):
            return conninfo_to_dict(f"{scheme.lower()}://{rest}")
    raise InvalidConfig(
        "The journal's URL is not of the form postgresql://user:password@host:port/database?option=value. "
        "In a password, write @ as %40, / as %2F and % as %25."
    )


def _storable(values: Sequence[Any]) -> list[Any]:
    """`text` cannot hold NUL. Only the index has text: events are bytes."""
    return [value.replace("\0", "\N{SYMBOL FOR NULL}") if type(value) is str else value for value in values]


class Line:
    """A connection that is opened when it is needed, and again after it breaks."""

    def __init__(self, parameters: dict[str, Any], setup: str) -> None:
        self._parameters, self._setup = parameters, setup
        self.lock = threading.Lock()
        self.connection: psycopg.Connection[Any] | None = None

    def execute(self, statement: str, values: Sequence[Any] = ()) -> psycopg.Cursor[Any]:
        if self.connection is None:
            self.connection = psycopg.connect(autocommit=True, **self._parameters)
            self.connection.execute(self._setup)
        return self.connection.execute(statement.replace("?", "%s"), _storable(values) or None)

    def close(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None


class PostgresStore(SqlStore):
    """Every commit is synced: a server that restarted without a step's start would make nonsense of its result."""

    CLOCK = "date_part('epoch', statement_timestamp())"
    LOCK = " for update"
    SKIP_LOCKED = " for update skip locked"

    def __init__(self, url: str, lease_seconds: float = 20.0) -> None:
        super().__init__(lease_seconds)
        given = _parse(url)
        remember_key(given.get("password", ""))
        user, port = f"{given['user']}@" if "user" in given else "", f":{given['port']}" if "port" in given else ""
        self.address, self.location = url, f"postgresql://{user}{given.get('host', '')}{port}/{given.get('dbname', '')}"
        # Nobody could renew a lease while the server was down, so each gets its whole length again.
        self._unexpired = (
            f"greatest(expires, date_part('epoch', pg_postmaster_start_time()) + {lease_seconds}) > {self.CLOCK}"
        )
        setup = (
            "set search_path = atomic; set default_transaction_isolation = 'read committed';"
            "select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off';"
            # A process that freezes inside a transaction must not keep its rows locked.
            f"set idle_in_transaction_session_timeout = {max(500, int(lease_seconds * 250))};"
        )
        self._writer, self._reader = Line(_DEFAULTS | given, setup), Line(_DEFAULTS | given, setup)
        self._listener = Line(_DEFAULTS | given, "listen atomic")
        self._execute = self._writer.execute
        self._session, self._commits = os.urandom(8).hex(), 0
        self._unconfirmed: list[Lease] = []
        """Those of transactions that failed. One may have committed all the same, and then nobody would end it."""
        self._patiently("open", self._writer, self._prepare, patient=False)
        self.files = self._ways_in(given)
        self._alarm, self._bell = socket.socketpair()
        """Closing the bell ends the wait for news."""

    def _prepare(self) -> None:
        if not self._select("select from pg_tables where schemaname = 'atomic' and tablename = 'format'"):
            self._execute("select pg_advisory_lock(?)", [schema.APPLICATION_ID])
            self._create_tables()
            self._execute("select pg_advisory_unlock_all()", ())
        if self._select("select version from format")[0][0] > len(schema.MIGRATIONS):
            raise psycopg.DatabaseError(schema.TOO_NEW)
        self._change(f"delete from receipts where at < {self.CLOCK} - 30 * 86400")

    def _create_tables(self) -> None:
        if self._select("select from pg_tables where schemaname = 'atomic' and tablename = 'format'"):
            return
        exists = self._select("select from pg_namespace where nspname = 'atomic'")
        statements = [] if exists else ["create schema atomic"]
        for name, columns in (schema.TABLES | {"receipts": {"id": str, "number": int, "at": float}}).items():
            types = {column: _TYPES[kind] for column, kind in columns.items()}
            types["id"] += " generated always as identity" * (columns["id"] is int) + " primary key"
            statements.append(f"create table {name} ({', '.join(map(' '.join, types.items()))})")
        statements += [f"create {index.format(name)}" for name, index in _INDEXES.items()]
        self._execute(";".join([*statements, "create table format as select 1 as version"]), ())

    def _ways_in(self, given: dict[str, Any]) -> list[Path]:
        """The password file, and a Unix socket, at which the server may ask for no password."""
        assert self._writer.connection
        server = self._writer.connection.info
        passwords = Path(given.get("passfile") or os.environ.get("PGPASSFILE") or Path.home() / ".pgpass")
        sockets = [Path(server.host, f".s.PGSQL.{server.port}")] if server.host.startswith("/") else []
        return [path for path in (passwords, *sockets) if path.exists()]

    def _patiently(self, verb: str, line: Line, attempt: Callable[[], T], *, patient: bool = True) -> T:
        deadline, pause = time.monotonic() + PATIENCE * patient, 0.01
        with line.lock:
            while True:
                try:
                    return attempt()
                except psycopg.Error as error:
                    line.close()
                    state = error.sqlstate
                    passing = state.startswith(_PASSING) if state else isinstance(error, psycopg.OperationalError)
                    if not passing or time.monotonic() >= deadline or self._closing.wait(pause := min(pause * 2, 0.5)):
                        cause = str(error).partition("\n")[0].rstrip(".")
                        raise WorkflowRunStorageError(f"Cannot {verb} the journal {self.location}: {cause}.") from None
                except BaseException:
                    line.close()  # Which ends its transaction.
                    raise

    def _transact(self, work: Callable[[], T], *, sync: bool = True, wait: bool = True) -> T:
        """Each commit raises the number on this store's receipt, which tells a retry whether it is needed."""
        if not wait:
            raise Busy
        numbered, results = functools.cache(self._next_number), list[T]()

        def attempt() -> T:
            number = numbered()
            receipt = self._execute(
                f"begin; insert into receipts values ('{self._session}', {number}, {self.CLOCK}) on conflict (id)"
                f" do update set number = {number}, at = excluded.at where receipts.number < {number}",
                (),
            )
            receipt.nextset()
            if receipt.rowcount:
                for lease in self._unconfirmed:
                    disown = "update runs set owner = null where id = ? and fence = ? and owner = ?"
                    self._change(disown, lease.row, lease.fence, lease.owner.id)
                results.append(work())
            self._execute("commit", ())
            self._unconfirmed.clear()
            return results[-1]

        return self._patiently("write to", self._writer, attempt)

    def write(self, writes: Sequence[Write], *, sync: bool, wait: bool) -> dict[str, Refusal]:
        """The commonest kind takes one round trip, however many runs are in it."""
        leases = [w.lease for w in writes if w.rows and not (w.create or w.project) and w.release is None]
        if not (wait and leases and len({lease.row for lease in leases}) == len(writes)):
            return super().write(writes, sync=sync, wait=wait)
        rows = [(write.lease.row, *row) for write in writes for row in write.rows]
        values: list[list[Any]] = [
            [lease.row for lease in leases],
            [f"{lease.run_id} {lease.fence}" for lease in leases],
        ]
        values += map(list, zip(*rows, strict=True))
        values += [[w.lease.row for w in writes if w.status], [w.status for w in writes if w.status]]
        number = functools.cache(self._next_number)
        held = set(
            self._patiently("write to", self._writer, lambda: self._select(_APPEND, self._session, number(), *values))
        )
        return {lease.run_id: "displaced" for lease in leases if (lease.row,) not in held}

    def _next_number(self) -> int:
        self._commits += 1
        return self._commits

    def _grant(self, row: int, run_id: str, fence: int, owner: Owner) -> Lease:
        self._unconfirmed.append(lease := super()._grant(row, run_id, fence, owner))
        return lease

    def _create(self, lease: Lease, run: RunCreated, status: RunStatus) -> bool:
        self._unconfirmed.append(lease)
        return super()._create(lease, run, status)

    def _query(self, query: str, *values: object) -> list[Any]:
        return self._patiently("read", self._reader, lambda: self._reader.execute(query, values).fetchall())

    def _append(self, rows: Sequence[tuple[int, int, bytes]]) -> None:
        if rows:
            insert = (
                "insert into events (run, stream, body) select * from unnest(?::bigint[], ?::bigint[], %b::bytea[])"
            )
            self._execute(insert, [list(column) for column in zip(*rows, strict=True)])

    def _has_died(self, owner: Owner) -> bool:
        if not owner.socket or owner.host != os.uname().nodename:
            return False
        try:
            os.kill(owner.pid, 0)
        except OSError:  # In another container the number means nothing, so the socket decides.
            return is_stale(owner.socket)
        return False

    def _notify(self, topic: str) -> None:
        self._execute("select pg_notify('atomic', ?)", [topic])

    def _news(self) -> set[str]:
        try:
            if connection := self._listener.connection:
                with selectors.DefaultSelector() as waiting:
                    for each in (connection.fileno(), self._alarm):
                        waiting.register(each, selectors.EVENT_READ)
                    waiting.select(min(0.5, self._lease_seconds / 4))
                return {each.payload for each in connection.notifies(timeout=0)}
            self._listener.execute("select")
        except psycopg.Error:
            self._listener.close()
            self._closing.wait(0.2)
            return set()
        return {""}  # What was said while nobody listened.

    def close(self) -> None:
        self._bell.close()
        super().close()
        self._alarm.close()
        with self._writer.lock, contextlib.suppress(psycopg.Error):
            if self._writer.connection:
                self._change("delete from receipts where id = ?", self._session)
        for line in (self._writer, self._reader, self._listener):
            with line.lock:
                line.close()
