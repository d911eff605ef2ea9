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
    """A journal in the file at `location`, which is made if it is missing, or in `:memory:`.

    Without `renews_leases` it starts no thread, which suits a store that only this process can reach.
    """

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
        self._last_version: object = None
        self._file_is_gone = False
        self._write_lock = threading.Lock()
        self._read_lock = threading.Lock() if self._path else self._write_lock
        with self._explained("open"), contextlib.ExitStack() as on_failure:
            self._create_file()
            self._writer = on_failure.enter_context(contextlib.closing(self._connect(timeout=0)))
            self._execute = self._writer.execute
            self._retry_while_locked(self._prepare)
            self._reader = self._connect(timeout=limits.SQLITE_LOCK_SECONDS) if self._path else self._writer
            for connection in (self._writer, self._reader):  # A small cache will do, since the OS has its own.
                self._retry_while_locked(functools.partial(connection.execute, "pragma cache_size = -256"))
            self._identity = self._identity_of_file()
            on_failure.pop_all()

    def _create_file(self) -> None:
        """Make the file, closed to other users. SQLite gives its side files the same mode."""
        if self._path:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):  # Closing a file that is in use would drop SQLite's locks.
                os.close(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))

    def _identity_of_file(self) -> tuple[int, int] | None:
        """Return the device and inode of the file that is at the journal's path now, if there is one."""
        if self._path is None:
            return None
        try:
            found = os.stat(self.location)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return found.st_dev, found.st_ino

    def _check_file(self) -> None:
        """Refuse to write to a deleted file. SQLite would go on, though nobody could ever read the result."""
        self._file_is_gone = self._identity_of_file() != self._identity
        if self._file_is_gone:
            raise WorkflowRunStorageError(
                f"The journal {self.location} was deleted or replaced while this process had it open, "
                "so nothing more can be recorded."
            )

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
            self._in_transaction(self._migrate, sync=True)

    def _migrate(self) -> None:
        """Bring the tables up to date. The version is read again, so that only one of several processes does it."""
        is_old = 0 < schema.version_of(self._writer) < schema.VERSION
        if is_old:
            self.upgrade()
        schema.create_missing_tables(self._writer)
        if is_old:
            self.fill_new_tables()

    @contextlib.contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        """Turn the errors of SQLite and the system into one that names the journal."""
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._failure(verb, error) from error

    def _failure(self, verb: str, error: Exception) -> WorkflowRunStorageError:
        return WorkflowRunStorageError(f"Cannot {verb} the journal {self.location}: {error}.")

    def _in_transaction(self, work: Callable[[], T], *, sync: bool) -> T:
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

    def _retry_while_locked(self, attempt: Callable[[], T], *, wait: bool = True) -> T:
        """Call `attempt` until no other process holds the lock, or without `wait`, raise `Busy` if one does.

        The connection itself never waits for a lock, so that the event loop may use it.
        """
        began = time.monotonic()
        pause = 0.0005
        has_warned = False
        while True:
            if not self._write_lock.acquire(blocking=wait):
                raise Busy
            try:
                return attempt()
            except sqlite3.OperationalError as error:
                is_locked = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                if not is_locked or time.monotonic() - began > limits.SQLITE_LOCK_SECONDS:
                    raise
                if not wait:
                    raise Busy from None
                if self._closing.is_set():
                    raise
            finally:
                self._write_lock.release()
            if not has_warned and time.monotonic() - began > 2:
                has_warned = True
                logging.getLogger("atomic").warning("Waiting for another process's lock on %s.", self.location)
            pause = min(pause * 1.5, 0.02)
            time.sleep(pause)

    def _transact(self, work: Callable[[], T], *, sync: bool = True, wait: bool = True) -> T:
        try:  # Every commit comes this way, and `_explained` would cost it several calls.
            if sync or self._file_is_gone:  # Beside a sync, the check costs nothing.
                self._check_file()
            return self._retry_while_locked(lambda: self._in_transaction(work, sync=sync), wait=wait)
        except (sqlite3.Error, OSError) as error:
            raise self._failure("write to", error) from error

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
        """Poll the file. Any commit is news on every topic, and the file's deletion ends the lease."""
        has_worker = any(self._owners.copy().values())
        if self._closing.wait(min(0.04 if has_worker else 0.25, self._lease_seconds / 4)):
            return set()
        with self._explained("read"):
            if not self._file_is_gone and self._identity_of_file() != self._identity:
                self._file_is_gone = True
                return {"lapsed"}
        before = self._last_version
        self._last_version = self._query("select *, total_changes() from pragma_data_version")
        return set() if before == self._last_version else {""}

    def close(self) -> None:
        """End this process's leases, and close the file."""
        super().close()
        with self._read_lock:
            self._reader.close()
        with self._write_lock:
            self._writer.close()
        self._presence.close()
