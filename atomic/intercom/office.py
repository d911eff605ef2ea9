"""Where sessions' messages are kept: one SQLite file that the user's processes on a journal share.

A process that stores a message rings the recipient's bell, a datagram socket. A bell that is gone marks its
sessions as offline, so nothing needs to be cleaned up after a crash.
"""

import contextlib
import functools
import socket
import sqlite3
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

import attrs
import filelock
import trio

from atomic.actors.core import Watched
from atomic.actors.journal_writer import in_thread
from atomic.control.host import Host
from atomic.intercom import tables
from atomic.intercom.letters import Undeliverable, derived_id
from atomic.journal.events import Posted
from atomic.system.sockets import private_folder
from atomic.values import limits
from atomic.values.errors import AtomicError, WorkflowRunStorageError
from atomic.values.records import dump, load
from atomic.values.settings import atomic_home

T = TypeVar("T")

PATIENCE = 60.0
"""Seconds to wait for another process's write."""


@attrs.frozen
class Session:
    name: str
    kind: str
    groups: list[str]
    online: bool


@attrs.define
class _Job(Generic[T]):
    work: Callable[[sqlite3.Connection], T]
    result: T = attrs.field(init=False)
    error: AtomicError | None = None

    def perform(self, db: sqlite3.Connection) -> None:
        """A job that refuses has written nothing."""
        try:
            self.result = self.work(db)
        except AtomicError as error:
            self.error = error


class Office:
    """Whatever is queued shares a commit. No writer holds up a read."""

    def __init__(self, host: Host) -> None:
        self.readers: dict[str, Watched[int]] = {}
        """This process's sessions, each with the cursor of its last message."""
        self._taken: Watched[dict[str, int]] = Watched({})
        """Cursors for the next commit to record."""
        self._fresh: dict[tuple[str, int], Posted] = {}
        """The messages of the last commit, which most readers take at once."""
        self._stored: dict[tuple[str, int], Posted] = {}
        """Those of the commit under way."""
        self._jobs: Watched[list[_Job[Any]]] = Watched([])
        self._committed = trio.Event()
        self._host, self._stack = host, contextlib.ExitStack()
        self._bell = str(private_folder() / f"{host.owner.id}.bell")
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setblocking(False)

    async def run(self, task_status: "trio.TaskStatus[None]") -> None:
        with self._stack, self._socket:
            await in_thread(self._open)
            self._socket.bind(self._bell)
            self._stack.callback(Path(self._bell).unlink, missing_ok=True)
            self._seen = self._reader.execute("SELECT coalesce(max(row), 0) FROM letters").fetchone()[0]
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._listen)
                nursery.start_soon(self._settle)
                task_status.started()
                await self._write()

    def _open(self) -> None:
        location = self._host.store.location
        folder = atomic_home() / "intercom"
        if location == ":memory:":
            folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(dir=private_folder())))
        self._path = path = folder / f"{derived_id(location)}.sqlite"
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            with filelock.FileLock(f"{path}.lock"):  # Switching a new file to WAL races.
                self._writer, self._reader = (self._connect(path) for _ in range(2))
                self._writer.executescript(tables.SCHEMA)
            self._writer.execute("PRAGMA synchronous = FULL")
            self._writer.execute("PRAGMA wal_autocheckpoint = 4000")
            self._expire(self._writer)
            self._writer.execute("PRAGMA busy_timeout = 0")
        except (OSError, sqlite3.Error) as error:
            raise WorkflowRunStorageError(f"Cannot open Intercom's file {path}: {error}.") from None

    def _expire(self, db: sqlite3.Connection) -> None:
        self._expired = time.time()
        tables.expire(db, self._expired - limits.MESSAGE_AGE_SECONDS, self._ring)

    def _connect(self, path: Path) -> sqlite3.Connection:
        connection = sqlite3.connect(path, timeout=PATIENCE, isolation_level=None, check_same_thread=False)
        return self._stack.enter_context(contextlib.closing(connection))

    async def _listen(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._socket)
            with contextlib.suppress(BlockingIOError):
                while self._socket.recv(1):
                    pass
            self._wake()

    def _wake(self) -> None:
        for row, name, last in self._reader.execute(
            "SELECT row, name, cursor FROM letters WHERE row > ? AND cursor", [self._seen]
        ):
            self._seen = row
            if reader := self.readers.get(name):
                reader.set(last)

    def _ring(self, bell: str | None) -> bool:
        """Whether a process is there."""
        if bell and bell != self._bell:
            try:
                self._socket.sendto(b"!", bell)
            except OSError as error:
                return not isinstance(error, FileNotFoundError | ConnectionRefusedError)
        return bool(bell)

    # Writing.

    async def _write(self) -> None:
        """Only the sync runs in a thread, where each statement would have to wait for the interpreter's lock."""
        db = self._writer
        while True:
            await self._jobs.until(bool)
            failure = await self._begin()
            jobs, taken, committed = self._jobs.value, self._taken.value, self._committed
            self._jobs.value, self._taken.value, self._committed = [], {}, trio.Event()
            self._stored = {}
            try:
                if failure:
                    raise failure
                db.executemany("UPDATE sessions SET taken = ?2 WHERE name = ?1", taken.items())
                for job in jobs:
                    job.perform(db)
                await in_thread(db.commit)
                self._fresh = self._stored
            except sqlite3.Error as error:
                db.rollback()
                self._taken.value = taken | self._taken.value
                for job in jobs:
                    job.error = WorkflowRunStorageError(f"Cannot write to Intercom's file {self._path}: {error}.")
            self._wake()
            committed.set()

    def mark(self, name: str, cursor: int) -> None:
        """Notes how far a session has read."""
        self._taken.value[name] = cursor
        self._taken.touch()

    async def _settle(self) -> None:
        """Commits cursors when nothing else does, since senders in other processes count the unread by them."""
        while True:
            await self._taken.until(bool)
            await trio.sleep(0.1)
            with contextlib.suppress(AtomicError):
                await self._do(self._expire if time.time() > self._expired + 3600 else lambda _: None)

    async def _begin(self) -> sqlite3.Error | None:
        deadline = trio.current_time() + PATIENCE
        while True:
            try:
                self._writer.execute("BEGIN IMMEDIATE")
                return None
            except sqlite3.Error as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or trio.current_time() > deadline:
                    return error
            await trio.sleep(0.002)

    async def _do(self, work: Callable[[sqlite3.Connection], T]) -> T:
        self._jobs.value.append(job := _Job(work))
        self._jobs.touch()
        await self._committed.wait()
        if job.error:
            raise job.error
        return job.result

    async def register(self, name: str, kind: str, groups: list[str], holder: str | None) -> tuple[int, int, list[str]]:
        """The cursors of its last message and of the last that it was handed, and its groups.

        A `holder` gets only a name that is new, or that it was the first to have.
        """

        def work(db: sqlite3.Connection) -> tuple[int, int, list[str]]:
            query = "SELECT bell, kind, holder FROM sessions WHERE name = ?"
            for bell, known, first in db.execute(query, [name]).fetchall():
                if known != kind or holder not in (None, first) or (bell != self._bell and self._ring(bell)):
                    raise Undeliverable(f"Another session is named {name!r}. Choose another name.")
            [(last, taken, joined)] = db.execute(
                "INSERT INTO sessions (name, kind, groups, bell, seen, holder) VALUES (?1, ?2, ?3, ?4, ?5, ?6) "
                "ON CONFLICT DO UPDATE SET bell = ?4, seen = ?5 RETURNING last, taken, groups",
                [name, kind, dump(groups), self._bell, time.time(), holder],
            )
            return last, taken, load(joined)

        return await self._do(work)

    async def leave(self, name: str, *, forget: bool) -> None:
        def work(db: sqlite3.Connection) -> None:
            query = "UPDATE sessions SET bell = NULL, seen = ? WHERE name = ? AND bell = ?"
            if db.execute(query, [time.time(), name, self._bell]).rowcount and forget:
                tables.forget(db, name)

        await self._do(work)

    async def set_groups(self, name: str, groups: list[str]) -> None:
        await self._do(lambda db: db.execute("UPDATE sessions SET groups = ? WHERE name = ?", [dump(groups), name]))

    async def close_question(self, name: str, question: Posted) -> None:
        await self._do(functools.partial(tables.close_question, name, question))

    async def store(self, name: str, letter: Posted) -> bool:
        """Returns once the message is synced, with whether the session is online. A repeat is not stored again."""

        def work(db: sqlite3.Connection) -> str | None:
            cursor, bell = tables.insert(db, name, letter)
            if cursor:
                self._stored[name, cursor] = letter
            return bell

        return self._ring(await self._do(work))

    async def keep_reply(self, name: str, reply: Posted) -> None:
        """Keeps a reply that its session already has, for `find` alone."""
        await self._do(lambda db: tables.add(db, name, None, reply))

    # Reading.

    def after(self, name: str, cursor: int) -> tuple[int, Posted] | None:
        if letter := self._fresh.pop((name, cursor + 1), None):
            return cursor + 1, letter
        return next(iter(tables.letters(self._reader, name, "cursor > ? ORDER BY cursor LIMIT 1", cursor)), None)

    def find(self, name: str, sender: str, message_id: str) -> Posted | None:
        found = tables.letters(self._reader, name, "id = ? AND sender = ?", message_id, sender)
        return found[0][1] if found else None

    def questions(self, name: str) -> list[Posted]:
        return [letter for _, letter in tables.letters(self._reader, name, "open_until > ?", time.time())]

    def sessions(self, name: str | None = None) -> list[Session]:
        where, values = ("", []) if name is None else ("WHERE name = ?", [name])
        rows = self._reader.execute(f"SELECT name, kind, groups, bell FROM sessions {where}", values).fetchall()
        alive = functools.cache(self._ring)
        return [Session(name, kind, load(groups), alive(bell)) for name, kind, groups, bell in rows]
