"""The journal in PostgreSQL, which many hosts can share. It outlasts a lost connection and a restart."""

import contextlib
import functools
import itertools
import os
import re
import selectors
import socket
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from atomic.journal import schema
from atomic.journal.line import Line
from atomic.journal.presence import is_stale
from atomic.journal.sql import SqlStore
from atomic.journal.store import INSTANT, Busy, Lease, Owner, Refusal, Write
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
    "client_encoding": "utf8",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
_PASSING = ("08", "40", "57P", "25P03", "53300")
"""Error classes that a retry can cure: connection, deadlock, shutdown, a transaction left idle, too many clients."""

_RECEIPT = (
    "insert into receipts values (?, ?, date_part('epoch', statement_timestamp())) on conflict (id)"
    " do update set number = excluded.number, at = excluded.at where receipts.number < excluded.number"
)
"""Each commit raises the number on its store's receipt, so that it matches no row if it is tried a second time."""
_NO_SYNC = "select set_config('synchronous_commit', 'off', true)"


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


class PostgresStore(SqlStore):
    CLOCK = "date_part('epoch', statement_timestamp())"
    LOCK = " for update"
    SKIP_LOCKED = " for update skip locked"
    NOTIFY = "select pg_notify('atomic', ?)"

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
            # A plan that was made while a table was small must stay good as it grows.
            "set enable_seqscan = off; set jit = off;"
            # A process that freezes inside a transaction must not keep its rows locked.
            f"set idle_in_transaction_session_timeout = {max(500, int(lease_seconds * 250))};"
        )
        self._writer, self._reader = Line(_DEFAULTS | given, setup), Line(_DEFAULTS | given, setup)
        self._listener = Line(_DEFAULTS | given, "listen atomic")
        self._execute = self._writer.execute
        self._session, self._numbers = os.urandom(8).hex(), itertools.count(1)
        self._unsynced: list[tuple[int, Callable[[], object]]] = []
        """Commits that a crash of the server would lose. After a lost connection they are made again, in order."""
        self._unconfirmed: list[Lease] = []
        """Those of transactions that failed. One may have committed all the same, and then nobody would end it."""
        self._patiently("open", self._writer, self._prepare, patience=0)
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

    def _patiently(self, verb: str, line: Line, attempt: Callable[[], T], patience: float | None = None) -> T:
        """The caller has the line's lock."""
        deadline, pause = time.monotonic() + (PATIENCE if patience is None else patience), 0.01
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

    def _query(self, query: str, *values: object) -> list[Any]:
        with self._reader.lock:
            return self._patiently("read", self._reader, lambda: self._reader.execute(query, values).fetchall())

    def _transact(self, work: Callable[[], T], *, sync: bool = True, wait: bool = True) -> T:
        """Always synced: if a restart took back a claim, two owners could get the same fence."""
        with self._writer.lock:
            return self._commit(next(self._numbers), work)[-1]

    def _commit(self, number: int, work: Callable[[], T]) -> list[T]:
        """The work's results, of which the last was committed. There are none if the server had the commit already."""
        results: list[T] = []

        def current() -> None:
            for lease in self._unconfirmed:
                disown = "update runs set owner = null where run_id = ? and fence = ? and owner = ?"
                self._change(disown, lease.run_id, lease.fence, lease.owner.id)
            results.append(work())

        def attempt() -> None:
            missed = self._unsynced if self._writer.connection is None else []
            for receipt, each in [*missed, (number, current)]:
                self._execute("begin", ())
                if self._change(_RECEIPT, self._session, receipt):
                    each()
                self._execute("commit", ())

        self._patiently("write to", self._writer, attempt)
        self._unsynced, self._unconfirmed = [], []
        return results

    def write(self, writes: Sequence[Write], *, sync: bool, wait: bool) -> dict[str, Refusal]:
        """One round trip, however many runs are in it. If anything is amiss, it is done again, one step at a time."""
        line, work = self._writer, functools.partial(self._apply, writes)
        if not line.lock.acquire(blocking=wait):
            raise Busy
        number, hopeful = next(self._numbers), not self._unconfirmed

        def finish() -> dict[str, Refusal]:
            try:
                if not (hopeful and line.outcome()):
                    return next(reversed(self._commit(number, work)), {})
                if sync:
                    self._unsynced.clear()
                else:
                    self._unsynced.append((number, work))
                return {}
            except WorkflowRunStorageError:
                self._unconfirmed += [write.lease for write in writes if write.create]
                raise
            finally:
                line.lock.release()

        try:
            if hopeful:
                opening = [(_RECEIPT, (self._session, number)), *[(_NO_SYNC, ())] * (not sync), *self._preamble(writes)]
                line.send([*opening, *(statement for write in writes for _, statement in self._plan(write))])
            ready = wait or (hopeful and line.outcome(INSTANT))
        except BaseException:
            line.close()
            line.lock.release()
            raise
        if not ready:
            raise Busy(finish)
        return finish()

    def _grant(self, owner: Owner, run_ids: Sequence[str]) -> list[Lease]:
        self._unconfirmed += (leases := super()._grant(owner, run_ids))
        return leases

    def _has_died(self, owner: Owner) -> bool:
        if not owner.socket or owner.host != os.uname().nodename:
            return False
        try:
            os.kill(owner.pid, 0)
        except OSError:  # In another container the number means nothing, so the socket decides.
            return is_stale(owner.socket)
        return False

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
