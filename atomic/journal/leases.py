"""What a SQL database must supply to be a journal, and how its owners show that they are alive."""

import abc
import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from atomic.journal.presence import remove_if_stale
from atomic.journal.schema import VERSION
from atomic.journal.store import Owner
from atomic.values.errors import WorkflowRunStorageError

T = TypeVar("T")
Statement = tuple[str, Sequence[object]]


class Leases(abc.ABC):
    """One row says that an owner is alive, however many runs it has. Statements take `?` for each value."""

    CLOCK: str
    """The database's time, in seconds since the epoch."""
    LOCK = SKIP_LOCKED = ""
    """How a `select` locks its rows, where transactions can overlap."""
    REMOTE = False
    """Whether others may be using the database while this process cannot."""
    NOTIFY = ""
    """Tells every process's `_news` of a topic, once the open transaction commits."""

    _execute: Callable[[str, Sequence[Any]], Any]
    """A statement of the open transaction. It returns a cursor."""

    def __init__(self, lease_seconds: float, *, renews_leases: bool = True) -> None:
        self._renews_leases = renews_leases
        self._lease_seconds = lease_seconds
        self._unexpired = f"expires > {self.CLOCK}"
        self._owners: dict[Owner, str | None] = {}
        """Those in this process, each with the project for which it is a worker."""
        self._listeners: list[Callable[[str], None]] = []
        self._closing = threading.Event()
        self._keeper = threading.Thread(target=self._keep, name="atomic-lease", daemon=True)
        self._unstarted = threading.Lock()
        """The thread that takes this, for good, starts the keeper."""

    @abc.abstractmethod
    def _transact(self, work: Callable[[], T], *, sync: bool = True, wait: bool = True) -> T:
        """Commits the work once. It may call it several times, and only one transaction is open at a time."""

    @abc.abstractmethod
    def _query(self, query: str, *values: object) -> list[Any]:
        """Reads outside any transaction."""

    @abc.abstractmethod
    def _has_died(self, owner: Owner) -> bool:
        """Whether this machine can tell that the process has gone, without waiting for its lease."""

    @abc.abstractmethod
    def _news(self) -> set[str]:
        """Waits for topics, for at most a quarter of a lease."""

    def _execute_each(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        for values in rows:
            self._execute(statement, values)

    def _select(self, query: str, *values: object) -> list[Any]:
        return self._execute(query, values).fetchall()  # type: ignore[no-any-return]

    def _change(self, statement: str, *values: object) -> bool:
        return bool(self._execute(statement, values).rowcount)

    def _renewal(self, owner: Owner) -> Statement:
        """Starts or renews the owner's lease."""
        values = (owner.id, owner.host, owner.pid, owner.socket, self._owners.setdefault(owner, None))
        self._start_keeper()
        return (
            "insert into owners (id, host, pid, socket, works_for, format, expires)"
            f" values (?, ?, ?, ?, ?, {VERSION}, {self.CLOCK} + ?)"
            " on conflict (id) do update set expires = excluded.expires, works_for = excluded.works_for",
            (*values, self._lease_seconds),
        )

    def _start_keeper(self) -> None:
        if self._renews_leases and self._unstarted.acquire(blocking=False):
            self._keeper.start()

    def _keep(self) -> None:
        """In a thread of its own, so that an author who blocks the event loop keeps the run."""
        renewed, held_from = time.monotonic(), time.time()  # The wall clock goes on while a laptop sleeps.
        while not self._closing.is_set():
            topics: set[str] = set()
            with contextlib.suppress(WorkflowRunStorageError):  # The run's own next write reports it.
                topics = self._news()
            if time.monotonic() - renewed >= self._lease_seconds / 4 and not self._closing.is_set():
                renewed, began, held_until = time.monotonic(), time.time(), held_from + self._lease_seconds
                with contextlib.suppress(WorkflowRunStorageError):
                    self._renew()
                    held_from = began
                if time.time() >= held_until and (held_from == began or self.REMOTE):
                    topics.add("lapsed")
            for topic in topics:
                for listener in self._listeners.copy():
                    listener(topic)

    def _renew(self) -> None:
        def work() -> None:
            for owner in self._owners.copy():
                self._execute(*self._renewal(owner))

        self._transact(work, sync=False)

    def _census(self, select: Callable[..., list[Any]], test: str, *values: object) -> dict[Owner, bool]:
        """The owners that pass the test, and whether each is alive."""
        rows = select(f"select id, host, pid, socket, {self._unexpired} from owners where {test}", *values)
        found = {Owner(*row[:4]): row[4] for row in rows}
        return {each: each in self._owners or (holds and not self._has_died(each)) for each, holds in found.items()}

    def _holder(self, select: Callable[..., list[Any]], owner_id: str | None) -> Owner | None:
        """The owner with this id, if it is alive."""
        census = self._census(select, "id = ?", owner_id) if owner_id else {}
        return next((owner for owner, alive in census.items() if alive), None)

    def _forget_the_dead(self) -> None:
        """One that was only frozen writes its row again, and keeps the runs that nobody has taken."""
        for owner, alive in self._census(self._select, f"true {self.SKIP_LOCKED}").items():
            if not alive:
                self._change("delete from owners where id = ?", owner.id)
                if self._has_died(owner) and owner.socket and owner.socket.endswith(f"/{owner.id}.sock"):
                    remove_if_stale(owner.socket)

    def enlist(self, owner: Owner, project: str | None) -> None:
        def work() -> None:
            self._owners[owner] = project
            self._execute(*self._renewal(owner))

        self._transact(work, sync=False)

    def has_worker(self, project: str) -> bool:
        return any(self._census(self._query, "works_for = ?", project).values())

    def watch(self, listener: Callable[[str], None]) -> Callable[[], None]:
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def close(self) -> None:
        def work() -> None:
            for owner in self._owners:
                self._change("delete from owners where id = ?", owner.id)

        if self._closing.is_set():
            return
        self._closing.set()
        if self._keeper.is_alive():
            self._keeper.join()
        if self._owners:
            with contextlib.suppress(WorkflowRunStorageError):  # Then the lease runs out.
                self._transact(work, sync=False)
