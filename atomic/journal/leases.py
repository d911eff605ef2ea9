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
Execute = Callable[[str, Sequence[Any]], Any]
"""Executes a statement in the open transaction, and returns a cursor."""


class Leases(abc.ABC):
    """One row says that an owner is alive, however many runs it has. Statements take `?` for each value."""

    CLOCK: str
    """The database's time, in seconds since the epoch."""
    LOCK = ""
    """How a `select` locks its rows, where transactions can overlap."""
    SKIP_LOCKED = ""
    """The same, for a `select` that leaves out the rows that others have locked."""
    REMOTE = False
    """Whether others may be using the database while this process cannot."""
    NOTIFY = ""
    """Tells every process's `_news` of a topic, once the open transaction commits."""

    _execute: Execute

    def __init__(self, lease_seconds: float, *, renews_leases: bool = True) -> None:
        self._renews_leases = renews_leases
        self._lease_seconds = lease_seconds
        self._unexpired = f"expires > {self.CLOCK}"
        self._owners: dict[Owner, str | None] = {}
        """Those in this process, each with the project for which it is a worker."""
        self._listeners: list[Callable[[str], None]] = []
        self._closing = threading.Event()
        self._keeper = threading.Thread(target=self._keep_leases, name="atomic-lease", daemon=True)
        self._lapse_timer = threading.Thread(target=self._report_lapses, name="atomic-lapse", daemon=True)
        self._unstarted = threading.Lock()
        """The thread that takes this, for good, starts the other two."""
        self._held_until = 0.0
        """When the lease runs out, by the wall clock, which goes on while a laptop sleeps."""

    @abc.abstractmethod
    def _transact(self, work: Callable[[], T], *, sync: bool = True, wait: bool = True) -> T:
        """Commit the work once, though it may be called several times. Only one transaction is open at a time."""

    @abc.abstractmethod
    def _query(self, query: str, *values: object) -> list[Any]:
        """Return a query's rows, read outside any transaction."""

    @abc.abstractmethod
    def _has_died(self, owner: Owner) -> bool:
        """Return whether this machine can tell that the process has gone, without waiting for its lease."""

    @abc.abstractmethod
    def _news(self) -> set[str]:
        """Wait for at most a quarter of a lease, and return the topics on which there is news."""

    def _execute_each(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        for values in rows:
            self._execute(statement, values)

    def _select(self, query: str, *values: object) -> list[Any]:
        """Return a query's rows, read in the open transaction."""
        rows: list[Any] = self._execute(query, values).fetchall()
        return rows

    def _change(self, statement: str, *values: object) -> bool:
        """Execute a statement in the open transaction, and return whether it changed a row."""
        return bool(self._execute(statement, values).rowcount)

    def _renewal(self, owner: Owner) -> Statement:
        """Return the statement that starts or renews the owner's lease."""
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
            self._held_until = time.time() + self._lease_seconds
            self._keeper.start()
            if self.REMOTE:
                self._lapse_timer.start()

    def _tell_listeners(self, topic: str) -> None:
        for listener in self._listeners.copy():
            listener(topic)

    def _keep_leases(self) -> None:
        """Renew the leases and pass on news. It has a thread, so a run that blocks the event loop is kept."""
        last_try = time.monotonic()
        while not self._closing.is_set():
            topics: set[str] = set()
            with contextlib.suppress(WorkflowRunStorageError):  # The run's own next write reports it.
                topics = self._news()
            if time.monotonic() - last_try >= self._lease_seconds / 4 and not self._closing.is_set():
                last_try = time.monotonic()
                began = time.time()
                with contextlib.suppress(WorkflowRunStorageError):
                    self._renew()
                    if time.time() >= self._held_until:  # Others may have taken runs until this moment.
                        topics.add("lapsed")
                    self._held_until = began + self._lease_seconds
            for topic in topics:
                self._tell_listeners(topic)

    def _report_lapses(self) -> None:
        """Report a lapse as it happens. The keeper cannot, as it may wait minutes for a server that is out of reach."""
        pause = 0.0
        while not self._closing.wait(pause):
            pause = self._held_until - time.time()
            if pause <= 0:
                self._tell_listeners("lapsed")
                pause = self._lease_seconds

    def _renew(self) -> None:
        def work() -> None:
            for owner in self._owners.copy():
                self._execute(*self._renewal(owner))

        self._transact(work, sync=False)

    def _census(self, select: Callable[..., list[Any]], test: str, *values: object) -> dict[Owner, bool]:
        """Return the owners that pass an SQL test, and whether each is alive."""
        rows = select(f"select id, host, pid, socket, {self._unexpired} from owners where {test}", *values)
        census = {}
        for *fields, lease_holds in rows:
            owner = Owner(*fields)
            census[owner] = owner in self._owners or (lease_holds and not self._has_died(owner))
        return census

    def _holder(self, select: Callable[..., list[Any]], owner_id: str | None) -> Owner | None:
        """Return the owner with this id, if it is alive."""
        census = self._census(select, "id = ?", owner_id) if owner_id else {}
        return next((owner for owner, alive in census.items() if alive), None)

    def _forget_the_dead(self) -> None:
        """Delete dead owners' rows. One that was only frozen writes its row again, and keeps the runs not taken."""
        for owner, alive in self._census(self._select, f"true {self.SKIP_LOCKED}").items():
            if not alive:
                self._change("delete from owners where id = ?", owner.id)
                if self._has_died(owner) and owner.socket and owner.socket.endswith(f"/{owner.id}.sock"):
                    remove_if_stale(owner.socket)

    def enlist(self, owner: Owner, project: str | None) -> None:
        """Record the project for which the owner is a worker from now on."""

        def work() -> None:
            self._owners[owner] = project
            self._execute(*self._renewal(owner))

        self._transact(work, sync=False)

    def has_worker(self, project: str) -> bool:
        """Return whether a live owner is a worker for the project."""
        return any(self._census(self._query, "works_for = ?", project).values())

    def watch(self, listener: Callable[[str], None]) -> Callable[[], None]:
        """Give the listener each topic of news, in a thread, until the function returned is called."""
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def close(self) -> None:
        """Stop renewing this process's leases, and end them."""

        def work() -> None:
            for owner in self._owners:
                self._change("delete from owners where id = ?", owner.id)

        if self._closing.is_set():
            return
        self._closing.set()
        for thread in (self._keeper, self._lapse_timer):
            if thread.is_alive():
                thread.join()
        if self._owners:
            with contextlib.suppress(WorkflowRunStorageError):  # Then the lease runs out.
                self._transact(work, sync=False)
