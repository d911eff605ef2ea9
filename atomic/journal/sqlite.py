"""The journal in a SQLite file: WAL mode, synced commits, and a lock beside it for each owner."""

import contextlib
import functools
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from atomic.journal import schema
from atomic.journal.leases import Statement
from atomic.journal.presence import Presence
from atomic.journal.sql import SqlStore
from atomic.journal.store import Busy, Owner
from atomic.values import limits
from atomic.values.errors import WorkflowRunStorageError

T = TypeVar("T")

OLDEST_SQLITE = (3, 35)
"""The first version that has RETURNING."""


class SqliteStore(SqlStore):
    CLOCK = "((julianday('now') - 2440587.5) * 86400)"

    def __init__(self, location: str, lease_seconds: float = 20.0, *, renews_leases: bool = True) -> None:
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise WorkflowRunStorageError(
                f"Atomic needs SQLite 3.35 or later, and this Python has SQLite {sqlite3.sqlite_version}. "
                "Use a Python with a newer SQLite, such as one from `uv python install`."
            )
        super().__init__(lease_seconds, renews_leases=renews_leases)
        self._path = None if location == ":memory:" else Path(os.path.expanduser(location)).resolve()
        self.location = self.address = str(self._path or location)
        self.files = [self._path] if self._path else []
        self._presence = Presence(self._path)
        self._syncing: bool | None = None
        self._seen: object = None
        self._write_lock = threading.Lock()
        self._read_lock = threading.Lock() if self._path else self._write_lock
        with self._explained("open"), contextlib.ExitStack() as on_failure:
            self._create_file()
            self._writer = on_failure.enter_context(contextlib.closing(self._connect(timeout=0)))
            self._execute = self._writer.execute
            self._patiently(self._prepare)
            self._reader = self._connect(timeout=limits.SQLITE_LOCK_SECONDS) if self._path else self._writer
            for connection in (self._writer, self._reader):
                self._patiently(functools.partial(connection.execute, "pragma cache_size = -256"))  # The OS caches too.
            on_failure.pop_all()

    def _create_file(self) -> None:
        """SQLite gives its side files the mode of this one."""
        if self._path:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):  # Closing a file that is in use would drop SQLite's locks.
                os.close(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))

    def _connect(self, timeout: float) -> sqlite3.Connection:
        return sqlite3.connect(self.location, timeout=timeout, isolation_level=None, check_same_thread=False)

    def _prepare(self) -> None:
        version = schema.version_of(self._writer)
        if version == 0 and self._path:
            self._path.chmod(0o600)
        # Small pages waste little around messages of a few kilobytes.
        # A small WAL is soon overwritten in place, which syncs twice as fast as one that grows.
        for pragma in ("page_size = 2048", "journal_mode = wal", "fullfsync = on", "wal_autocheckpoint = 256"):
            self._writer.execute(f"pragma {pragma}").fetchall()
        if version < schema.VERSION:
            self._attempt(self._migrate, sync=True)

    def _migrate(self) -> None:
        """The version is read again inside the transaction, so that only one of several processes does the work."""
        if 0 < schema.version_of(self._writer) < schema.VERSION:
            self.upgrade()
        schema.create_missing_tables(self._writer)

    @contextlib.contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise WorkflowRunStorageError(f"Cannot {verb} the journal {self.location}: {error}.") from error

    def _attempt(self, work: Callable[[], T], *, sync: bool) -> T:
        if sync != self._syncing:
            self._writer.execute("pragma synchronous = full" if sync else "pragma synchronous = normal")
            self._syncing = sync
        self._writer.execute("begin immediate")
        try:
            result = work()
            self._writer.execute("commit")
        finally:
            if self._writer.in_transaction:
                self._writer.execute("rollback")
        return result

    def _patiently(self, attempt: Callable[[], T], *, wait: bool = True) -> T:
        """The connection itself never waits for a lock, so that the event loop may use it."""
        deadline, pause, told = time.monotonic() + limits.SQLITE_LOCK_SECONDS, 0.0005, False
        while True:
            if not self._write_lock.acquire(blocking=wait):
                raise Busy
            try:
                return attempt()
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                if not wait:
                    raise Busy from None
                if self._closing.is_set():
                    raise
            finally:
                self._write_lock.release()
            if not told and time.monotonic() > deadline - limits.SQLITE_LOCK_SECONDS + 2:
                told = True
                logging.getLogger("atomic").warning("Waiting for another process's lock on %s.", self.location)
            time.sleep(pause := min(pause * 1.5, 0.02))

    def _transact(self, work: Callable[[], T], *, sync: bool = True, wait: bool = True) -> T:
        with self._explained("write to"):
            return self._patiently(lambda: self._attempt(work, sync=sync), wait=wait)

    def _query(self, query: str, *values: object) -> list[Any]:
        with self._explained("read"), self._read_lock:
            return self._reader.execute(query, values).fetchall()

    def _execute_each(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            self._writer.executemany(statement, rows)

    def _renewal(self, owner: Owner) -> Statement:
        self._presence.announce(owner.id)
        return super()._renewal(owner)

    def _has_died(self, owner: Owner) -> bool:
        with self._explained("read"):
            return not self._presence.is_alive(owner.id)

    def _news(self) -> set[str]:
        """Any commit is news."""
        if self._closing.wait(min(0.04 if any(self._owners.copy().values()) else 0.25, self._lease_seconds / 4)):
            return set()
        before, self._seen = self._seen, self._query("select *, total_changes() from pragma_data_version")
        return set() if before == self._seen else {""}

    def close(self) -> None:
        super().close()
        with self._read_lock:
            self._reader.close()
        with self._write_lock:
            self._writer.close()
        self._presence.close()
