"""The journal in a SQLite file: WAL mode, synced commits, one owner for each run."""

import contextlib
import functools
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import attrs

from atomic.journal import schema
from atomic.journal.presence import Presence
from atomic.journal.statuses import RunStatus
from atomic.journal.store import EVENTS, Busy, Lease, Listing, Owner, Refusal, Write
from atomic.values.errors import WorkflowRunStorageError
from atomic.values.records import dump, load

T = TypeVar("T")

LOCK_PATIENCE = 120.0
"""Seconds to wait for another process's write lock."""

_LISTING = "select run_id, name, project, status, created_at, owner, expires, summary from runs"


@functools.lru_cache(16)
def _owner_text(owner: Owner) -> str:
    return dump(attrs.asdict(owner)).decode()


class SqliteStore:
    def __init__(self, location: str, lease_seconds: float = 20.0) -> None:
        self._path = None if location == ":memory:" else Path(location).expanduser().resolve()
        self.location = str(self._path or location)
        self.files = [self._path] if self._path else []
        self._lease_seconds = lease_seconds
        self._presence = Presence(self._path)
        self._owners: set[Owner] = set()
        self._closing = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="atomic-lease", daemon=True)
        self._syncing: bool | None = None
        self._write_lock = threading.Lock()
        self._read_lock = threading.Lock() if self._path else self._write_lock
        with self._explained("open"), contextlib.ExitStack() as on_failure:
            self._create_file()
            self._writer = on_failure.enter_context(contextlib.closing(self._connect(timeout=0)))
            self._patiently(self._prepare)
            self._reader = self._connect(timeout=LOCK_PATIENCE) if self._path else self._writer
            on_failure.pop_all()

    def _create_file(self) -> None:
        """SQLite gives its side files the mode of this one."""
        if self._path:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):  # Closing a file that is in use would drop SQLite's locks.
                os.close(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))

    def _connect(self, timeout: float) -> sqlite3.Connection:
        return sqlite3.connect(self.location, timeout, isolation_level=None, check_same_thread=False)

    def _prepare(self) -> None:
        version = schema.version_of(self._writer)
        if version == 0 and self._path:
            self._path.chmod(0o600)
        # A small WAL is soon overwritten in place, which syncs twice as fast as one that grows.
        for pragma in ("page_size = 8192", "journal_mode = wal", "fullfsync = on", "wal_autocheckpoint = 256"):
            self._writer.execute(f"pragma {pragma}").fetchall()
        if version < len(schema.MIGRATIONS):
            self._attempt(lambda: schema.migrate(self._writer), sync=True)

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
        deadline, pause = time.monotonic() + LOCK_PATIENCE, 0.0005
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
            time.sleep(pause := min(pause * 1.5, 0.02))

    def _transact(self, work: Callable[[], T], *, sync: bool = True, wait: bool = True) -> T:
        with self._explained("write to"):
            return self._patiently(lambda: self._attempt(work, sync=sync), wait=wait)

    def _query(self, query: str, *values: object) -> list[Any]:
        with self._explained("read"), self._read_lock:
            return self._reader.execute(query, values).fetchall()

    def write(self, writes: Sequence[Write], *, sync: bool, wait: bool) -> dict[str, Refusal]:
        def work() -> dict[str, Refusal]:
            return {each.lease.run_id: refusal for each in writes if (refusal := self._write(each))}

        return self._transact(work, sync=sync, wait=wait)

    def _write(self, write: Write) -> Refusal | None:
        lease, execute = write.lease, self._writer.execute
        if run := write.create:
            values = (run.run_id, run.project, run.key, run.name, run.at, run.forked_from, *self._hold(lease.owner))
            inserted = execute(
                "insert into runs (run_id, project, key, name, created_at, forked_from, owner, expires, status, fence)"
                " values (?, ?, ?, ?, ?, ?, ?, ?, 'pending', 1) on conflict do nothing",
                values,
            )
            if not inserted.rowcount:
                return "duplicate"
            lease.row, lease.fence = inserted.lastrowid or 0, 1
        elif not self._holds(lease):
            return "displaced"
        rows = [(lease.row, stream, body) for stream, body in write.rows]
        self._writer.executemany("insert into events (run, stream, body) values (?, ?, ?)", rows)
        if write.status:
            execute("update runs set status = ? where id = ?", (write.status, lease.row))
        if write.project:
            execute("update runs set project = ? where id = ?", (write.project, lease.row))
        if write.release is not None:
            execute("update runs set owner = null, summary = ? where id = ?", (write.release or None, lease.row))
        return None

    def _holds(self, lease: Lease) -> bool:
        found = self._writer.execute("select fence, run_id from runs where id = ?", (lease.row,)).fetchall()
        return found == [(lease.fence, lease.run_id)]

    def _hold(self, owner: Owner) -> tuple[str, float]:
        """The `owner` and `expires` of a run that this owner takes."""
        if owner not in self._owners:
            self._presence.announce(owner.id)
            if not self._owners:
                self._renewer.start()
            self._owners.add(owner)
        return _owner_text(owner), time.time() + self._lease_seconds

    def _renew(self) -> None:
        """In a thread of its own, so that an author who blocks the event loop keeps the run."""

        def work() -> None:
            leases = [self._hold(owner)[::-1] for owner in self._owners]
            self._writer.executemany("update runs set expires = ? where owner = ?", leases)

        while not self._closing.wait(self._lease_seconds / 4):
            with contextlib.suppress(WorkflowRunStorageError):  # The run's own next write reports it.
                self._transact(work, sync=False)

    def _live(self, text: str | None, expires: float) -> Owner | None:
        if text is None:
            return None
        owner = Owner(**load(text))
        alive = self._presence.is_alive(owner.id) and (expires > time.time() or owner in self._owners)
        return owner if alive else None

    def claim(self, run_id: str, owner: Owner) -> Lease | Owner | None:
        def work() -> Lease | Owner | None:
            query = "select id, fence, owner, expires from runs where run_id = ?"
            for row, fence, holder, expires in self._writer.execute(query, (run_id,)).fetchall():
                if live := self._live(holder, expires):
                    return live
                update = "update runs set fence = ?, owner = ?, expires = ?, summary = null where id = ?"
                self._writer.execute(update, (fence + 1, *self._hold(owner), row))
                return Lease(run_id, owner, fence + 1, row)
            return None

        return self._transact(work, sync=False)

    def read(self, run_id: str, stream: int = EVENTS) -> list[bytes]:
        query = "select body from events where run = (select id from runs where run_id = ?) and stream = ? order by id"
        return [body for (body,) in self._query(query, run_id, stream)]

    def count(self, run_id: str) -> int:
        query = "select count(*) from events where run = (select id from runs where run_id = ?) and stream = ?"
        return int(self._query(query, run_id, EVENTS)[0][0])

    def _listings(self, clause: str, *values: object) -> list[Listing]:
        with self._explained("read"):
            return [
                Listing(run_id, name, project, status, created_at, self._live(owner, expires), summary)
                for run_id, name, project, status, created_at, owner, expires, summary in self._query(
                    f"{_LISTING} {clause}", *values
                )
            ]

    def find(self, selector: str, project: str) -> list[Listing]:
        found = self._listings("where project = ? and key = ?", project, selector)
        if found or len(selector) not in (8, 36):
            return found
        return self._listings("where run_id between ? and ?", selector.lower(), selector.lower() + "~")

    def list_runs(self, project: str | None, statuses: Sequence[RunStatus] | None, limit: int) -> list[Listing]:
        tests = ["project = ?"] * bool(project) + [f"status in ({', '.join('?' * len(statuses or ()))})"] * bool(
            statuses
        )
        values = [project] * bool(project) + list(statuses or ())
        return self._listings(f"where {' and '.join(tests) or 1} order by id desc limit ?", *values, limit)

    def forks(self, run_id: str) -> list[str]:
        return [fork for (fork,) in self._query("select run_id from runs where forked_from = ? order by id", run_id)]

    def delete(self, lease: Lease) -> None:
        def work() -> None:
            if self._holds(lease):
                self._writer.execute("delete from events where run = ?", (lease.row,))
                self._writer.execute("delete from runs where id = ?", (lease.row,))

        self._transact(work)

    def close(self) -> None:
        self._closing.set()
        if self._owners:
            self._renewer.join()
        with self._read_lock:
            self._reader.close()
        with self._write_lock:
            self._writer.close()
        self._presence.close()
