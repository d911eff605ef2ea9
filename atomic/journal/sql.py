"""The logic of a journal in a SQL database: runs, the queue and the inbox. SQLite and PostgreSQL share it."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from atomic.journal.events import RunCreated
from atomic.journal.leases import Leases, Statement
from atomic.journal.statuses import RunStatus
from atomic.journal.store import CHAT, EVENTS, Lease, Listing, Owner, Refusal, Taken, Write
from atomic.values.errors import WorkflowRunStorageError

LETTER_LIFE = 3600
"""Seconds after which a letter is taken to have lost its sender."""

_IS_CHAT = f"substr(project, 1, {len(CHAT)}) = '{CHAT}'"
_OF_RUN = "from events where run = (select id from runs where run_id = ?)"
_APPEND = "insert into events (run, stream, body) select id, ?, ? from runs where run_id = ?"
_HELD = " and fence = ? and owner = ?"
_CREATE = (
    "insert into runs (run_id, project, key, name, created_at, forked_from, needs, status, fence, owner, summary, due,"
    " asking) values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) on conflict do nothing"
)
_RELEASE = (
    "update runs set owner = null, summary = ?, due = ?, asking = ? where run_id = ? and not exists"
    " (select 1 from inbox where inbox.run_id = runs.run_id and inbox.owner = runs.owner and request is not null)"
)
_GRANT = "update runs set fence = fence + 1, owner = ?, summary = null, due = 0, asking = 1 where"


def _marks(values: Collection[object]) -> str:
    return ", ".join("?" * len(values))


def _matched(cursor: Any) -> bool:
    return bool(cursor.rowcount > 0 or (cursor.description and cursor.fetchall()))


def _creation(write: Write, run: RunCreated) -> Statement:
    needs = repr((run.name, run.variant, run.source, run.cwd))
    fixed = (run.run_id, run.project, run.key, run.name, run.at, run.forked_from, needs, write.status or "pending")
    if write.release is None:
        return _CREATE, (*fixed, write.lease.fence, write.lease.owner.id, None, 0, 1)
    return _CREATE, (*fixed, write.lease.fence, None, write.release or None, write.due, int(write.asking))


class SqlStore(Leases):
    """While a run is held, `due` is 0 and `asking` is 1, which is right for it if its owner dies."""

    location: str
    never_blocks = False

    def upgrade(self) -> None:
        """Convert the rows of the previous format, and drop its `owners` table, which the caller then makes anew.

        Call it in a transaction that keeps other writers out. It refuses while a process of that version has runs.
        """
        from atomic.journal.migrations import convert_journal

        for owner, alive in self._census(self._select, "id in (select owner from runs)").items():
            if alive:
                raise WorkflowRunStorageError(
                    f"Cannot upgrade the journal {self.location}: process {owner.pid} on {owner.host}, of an older "
                    "version of Atomic, has runs or chats in it. Stop that process, or let it finish. "
                    "Nothing was changed."
                )
        convert_journal(self._execute)
        self._execute("drop table owners", ())

    def write(self, writes: Sequence[Write], *, sync: bool, wait: bool) -> dict[str, Refusal]:
        return self._transact(lambda: self._apply(writes), sync=sync, wait=wait)

    def _apply(self, writes: Sequence[Write]) -> dict[str, Refusal]:
        refused: dict[str, Refusal] = {}
        rows = []
        for write in writes:
            for refusal, (statement, values) in self._plan(write):
                if statement is _APPEND:
                    rows.append(values)
                elif not _matched(self._execute(statement, values)):
                    refused[write.lease.run_id] = refusal
                    break
        self._execute_each(_APPEND, rows)
        for statement, values in self._postscript(writes):
            self._execute(statement, values)
        return refused

    def _postscript(self, writes: Sequence[Write]) -> Iterator[Statement]:
        """What a commit does once, however many of its writes need it. It is last, so as to hold up no renewal."""
        yield from map(self._renewal, {write.lease.owner for write in writes if write.create and write.release is None})
        if self.NOTIFY and any(write.release is not None and write.due is not None for write in writes):
            yield self.NOTIFY, ("due",)

    def _plan(self, write: Write) -> Iterator[tuple[Refusal, Statement]]:
        """A write's statements. None needs another's result, and one that matches no row refuses the rest."""
        run_id, rows = write.lease.run_id, iter(write.rows)
        if write.create:
            yield "duplicate", _creation(write, write.create)
        else:
            yield "displaced", self._fenced(write.lease, next(rows, None))
        for row in rows:
            yield "displaced", (_APPEND, (*row, run_id))
        if write.project:
            yield "displaced", ("update runs set project = ? where run_id = ?", (write.project, run_id))
        if write.status and not write.create:
            yield "displaced", ("update runs set status = ? where run_id = ?", (write.status, run_id))
        if write.release is not None and not write.create:
            yield "mail", (_RELEASE, (write.release or None, write.due, int(write.asking), run_id))

    def _fenced(self, lease: Lease, row: tuple[int, bytes] | None = None) -> Statement:
        """Locks the run if the lease still holds, and then adds the row."""
        statement = _APPEND if row else "select id from runs where run_id = ?"
        return statement + _HELD + self.LOCK, (*(row or ()), lease.run_id, lease.fence, lease.owner.id)

    def _grant(self, owner: Owner, run_ids: Sequence[str]) -> list[Lease]:
        self._execute(*self._renewal(owner))
        granted = self._select(f"{_GRANT} run_id in ({_marks(run_ids)}) returning run_id, fence", owner.id, *run_ids)
        return [Lease(run_id, owner, fence) for run_id, fence in granted]

    def claim(self, run_id: str, owner: Owner) -> Lease | Owner | None:
        def work() -> Lease | Owner | None:
            for (holder,) in self._select("select owner from runs where run_id = ?" + self.LOCK, run_id):
                if live := self._holder(self._select, holder):
                    return live
                if holder:
                    self._forget_the_dead()
                return self._grant(owner, [run_id])[0]
            return None

        self._start_keeper()  # It may have to end a frozen owner's lock on the run.
        return self._transact(work, sync=False)

    def delete(self, lease: Lease) -> None:
        def work() -> None:
            for (row,) in self._execute(*self._fenced(lease)).fetchall():
                self._change("delete from events where run = ?", row)
                self._change("delete from runs where id = ?", row)

        self._transact(work)

    # Reading.

    def read(self, run_id: str, stream: int = EVENTS, start: int = 0) -> list[bytes]:
        query = f"select body {_OF_RUN} and stream = ? order by id limit {2**62} offset ?"
        return [body for (body,) in self._query(query, run_id, stream, start)]

    def read_row(self, run_id: str, stream: int, position: int) -> bytes:
        query = f"select body {_OF_RUN} and stream = ? order by id limit 1 offset ?"
        return bytes(self._query(query, run_id, stream, position)[0][0])

    def read_all(self, run_id: str) -> list[tuple[int, bytes]]:
        return self._query(f"select stream, body {_OF_RUN} order by id", run_id)

    def count(self, run_id: str) -> int:
        return int(self._query(f"select count(*) {_OF_RUN} and stream = ?", run_id, EVENTS)[0][0])

    def _listings(self, clause: str, *values: object) -> list[Listing]:
        query = f"select run_id, name, project, status, created_at, owner, summary, key, id from runs where {clause}"
        holder = functools.cache(functools.partial(self._holder, self._query))
        rows = self._query(query, *values)
        if any(row[5] and not holder(row[5]) for row in rows):  # It may have finished and left between the two reads.
            rows = self._query(query, *values)
        return [Listing(*row[:5], holder(row[5]), *row[6:]) for row in rows]  # type: ignore[call-arg]

    def find(self, selector: str, project: str) -> list[Listing]:
        found = self._listings("project = ? and key = ?", project, selector)
        if found or len(selector) not in (8, 36):
            return found
        kind = _IS_CHAT if project.startswith(CHAT) else f"not {_IS_CHAT}"
        return self._listings(f"run_id between ? and ? and {kind}", selector.lower(), selector.lower() + "~")

    def list_runs(
        self, project: str | None, statuses: Sequence[RunStatus] | None, limit: int, asking: bool = False
    ) -> list[Listing]:
        tests = ["project = ?" if project else f"not {_IS_CHAT}"]
        tests += ["asking = 1"] if asking else []
        status = "status || ''" if asking else "status"  # Keeps the planner from the larger index.
        tests += [f"{status} in ({_marks(statuses)})"] if statuses else []
        values = [*filter(None, [project]), *(statuses or ()), limit]
        return self._listings(f"{' and '.join(tests)} order by id desc limit ?", *values)

    def scan(self, project: str | None, after: int, limit: int) -> list[Listing]:
        clause = "project = ? and " * bool(project) + "id > ? order by id limit ?"
        return self._listings(clause, *filter(None, [project]), after, limit)

    def forks(self, run_id: str) -> list[str]:
        return [fork for (fork,) in self._query("select run_id from runs where forked_from = ? order by id", run_id)]

    # The queue.

    def take(self, owner: Owner, project: str, limit: int, skip: Collection[str]) -> list[Taken]:
        unskipped = f"and needs not in ({_marks(skip)}) and run_id not in ({_marks(skip)})" * bool(skip)
        query = (
            f"select run_id, owner, needs from runs where project = ? and due <= {self.CLOCK} {unskipped}"
            " and (owner is null or owner not in (select id from owners)) order by due, id limit ?"
        )

        def work() -> list[Taken]:
            if deaths:
                self._forget_the_dead()
            needs = {
                run_id: needs
                for run_id, holder, needs in self._select(query + self.SKIP_LOCKED, *values, limit)
                if not self._holder(self._select, holder)  # One that arrived while the query ran.
            }
            leases = {each.run_id: each for each in self._grant(owner, list(needs))} if needs else {}
            return [Taken(leases[run_id], needs[run_id], []) for run_id in needs]

        values = (project, *skip, *skip)
        deaths = not all(self._census(self._query, "true").values())
        taken = self._transact(work, sync=False) if deaths or self._query(query, *values, 1) else []
        if taken:  # After the transaction, which every other commit waits for.
            with contextlib.suppress(WorkflowRunStorageError):  # The caller must get its leases.
                self._read_into({each.lease.run_id: each.events for each in taken})
        return taken

    def _read_into(self, events: dict[str, list[bytes]]) -> None:
        query = f"select run_id, body from runs join events on run = runs.id where run_id in ({_marks(events)})"
        for run_id, body in self._query(query + " and stream = ? order by events.id", *events, EVENTS):
            events[run_id].append(body)

    def schedules(self, project: str) -> list[bytes]:
        return [body for (body,) in self._query("select body from schedules where project = ? order by id", project)]

    def swap_schedule(self, project: str, name: str, old: bytes | None, new: bytes | None) -> bool:
        def work() -> bool:
            row = f"{project}:{name}"
            if old is None:
                return self._change("insert into schedules values (?, ?, ?) on conflict do nothing", row, project, new)
            if new is None:
                return self._change("delete from schedules where id = ? and body = ?", row, old)
            return self._change("update schedules set body = ? where id = ? and body = ?", new, row, old)

        return self._transact(work)

    # The inbox. Collecting a letter empties its request.

    def post(self, letter_id: str, run_id: str, owner: Owner, body: bytes) -> bool:
        def work() -> bool:
            if self._select("select owner from runs where run_id = ?" + self.LOCK, run_id) != [(owner.id,)]:
                return False
            self._change(f"delete from inbox where sent_at < {self.CLOCK} - {LETTER_LIFE}")
            if self.NOTIFY:
                self._execute(self.NOTIFY, (owner.id,))
            insert = f"insert into inbox (id, run_id, owner, request, sent_at) values (?, ?, ?, ?, {self.CLOCK})"
            return self._change(insert, letter_id, run_id, owner.id, body)

        return self._transact(work, sync=False)

    def collect(self, owner: Owner) -> list[tuple[str, bytes]]:
        query = "select id, request from inbox where owner = ? and request is not null order by sent_at, id"

        def work() -> list[tuple[str, bytes]]:
            letters = self._select(query + self.LOCK, owner.id)
            for letter_id, _ in letters:
                self._change("update inbox set request = null where id = ?", letter_id)
            return letters

        return self._query(query, owner.id) and self._transact(work, sync=False)

    def reply(self, letter_id: str, body: bytes) -> None:
        self._transact(lambda: self._change("update inbox set reply = ? where id = ?", body, letter_id), sync=False)

    def reply_to(self, letter_id: str) -> bytes | None:
        return next((body for (body,) in self._query("select reply from inbox where id = ?", letter_id)), None)

    def withdraw(self, letter_id: str) -> bool:
        delete = "delete from inbox where id = ? returning request is not null"
        return any(unread for (unread,) in self._transact(lambda: self._select(delete, letter_id), sync=False))
