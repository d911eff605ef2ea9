"""The logic of a journal in a SQL database: runs, contents, the queue, the inbox and mail."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec

from atomic.journal import sql_groups, sql_outbox, sql_spending
from atomic.journal.events import RunCreated
from atomic.journal.leases import Leases, Statement
from atomic.journal.mailboxes import MailChange, MailResult, OpenMailbox, StoredMailbox
from atomic.journal.outbox import Backlog, QueuedNotice
from atomic.journal.spending import SpendingQuery, Subtotal
from atomic.journal.sql_contents import ADD_IF_USED, LOCK_CONTENTS, USE, ContentTransaction, packed_with_bases
from atomic.journal.sql_mail import (
    IN_SCOPE,
    MAILBOX_COLUMNS,
    SAME_MESSAGE,
    MailTransaction,
    mailbox_from_row,
    mailbox_id,
    message_key,
    placeholders,
    scope_bounds,
)
from atomic.journal.statuses import RunStatus
from atomic.journal.store import CHAT, EVENTS, Lease, Listing, Owner, PackedContent, Refusal, Taken, Write
from atomic.values.errors import WorkflowRunStorageError

_REQUEST_SECONDS = 3600
"""How long a request stays in the inbox. After that, its sender is taken to have died."""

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


def _matched(cursor: Any) -> bool:
    """Return whether a statement changed or selected any row."""
    return bool(cursor.rowcount > 0 or (cursor.description and cursor.fetchall()))


def _creation(write: Write, run: RunCreated) -> Statement:
    """Return the statement that adds a run to the index, either held by its creator or released at once."""
    needs = repr((run.name, run.variant, run.source, run.cwd))
    fixed = (run.run_id, run.project, run.key, run.name, run.at, run.forked_from, needs, write.status or "pending")
    if write.release is None:
        return _CREATE, (*fixed, write.lease.fence, write.lease.owner.id, None, 0, 1)
    return _CREATE, (*fixed, write.lease.fence, None, write.release or None, write.due, int(write.asking))


class SqlStore(Leases):
    """A `Store` for any SQL database. A subclass supplies the tables of `schema` and the abstract methods of `Leases`.

    The methods are documented on `Store`. While a run is held, its `due` is 0 and its `asking` is 1, so that it is
    taken and listed correctly if its owner dies.
    """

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

    def fill_new_tables(self) -> None:
        """Finish an upgrade, in the same transaction, once the tables that were missing have been made."""
        sql_spending.keep_all(self._execute)

    def write(self, writes: Sequence[Write], *, sync: bool, wait: bool) -> dict[str, Refusal]:
        return self._transact(lambda: self._apply(writes), sync=sync, wait=wait)

    def _apply(self, writes: Sequence[Write]) -> dict[str, Refusal]:
        """Carry out the writes in the open transaction, and return those that were refused."""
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
        """Yield the statements that a commit needs once, however many of its writes call for them.

        They come last, so that the lock on an owner's row holds up no renewal of its lease.
        """
        creators = set()
        any_is_due = False
        contents: dict[str, bytes] = {}
        for write in writes:
            for content in write.contents:
                contents[content.id] = content.body
            if write.release is not None:
                any_is_due |= write.due is not None or write.leaves_group
            elif write.create:
                creators.add(write.lease.owner)
            if write.leaves_group:
                yield sql_groups.LEAVE, (write.lease.run_id, write.lease.fence)
        if contents:
            yield LOCK_CONTENTS, ()
            for content_id, body in contents.items():
                yield ADD_IF_USED, (content_id, body, content_id)
        for owner in creators:
            yield self._renewal(owner)
        if self.NOTIFY and any_is_due:
            yield self.NOTIFY, ("due",)

    def _plan(self, write: Write) -> Iterator[tuple[Refusal, Statement]]:
        """Yield a write's statements, each with the refusal that applies if it matches no row.

        None needs another's result, so a store may send them all at once.
        """
        run_id = write.lease.run_id
        rows = iter(write.rows)
        if write.create:
            yield "duplicate", _creation(write, write.create)
        else:
            yield "displaced", self._fenced(write.lease, next(rows, None))
        for row in rows:
            yield "displaced", (_APPEND, (*row, run_id))
        for content in write.contents:
            yield "displaced", (USE, (run_id, content.id))
        for notice in write.notices:
            yield "displaced", sql_outbox.adding(notice)
        if write.joins_group:
            yield "displaced", (sql_groups.JOIN, (write.joins_group, run_id))
        if write.project:
            yield "displaced", ("update runs set project = ? where run_id = ?", (write.project, run_id))
        if write.expenses:
            for statement in sql_spending.keeping(run_id, write.expenses):
                yield "displaced", statement
        if write.status and not write.create:
            yield "displaced", ("update runs set status = ? where run_id = ?", (write.status, run_id))
        if write.release is not None and not write.create:
            yield "mail", (_RELEASE, (write.release or None, write.due, int(write.asking), run_id))

    def _fenced(self, lease: Lease, row: tuple[int, bytes] | None = None) -> Statement:
        """Return a statement that matches only while the lease holds. It locks the run, and adds the row, if any."""
        held = (lease.run_id, lease.fence, lease.owner.id)
        if row:
            return _APPEND + _HELD + self.LOCK, (*row, *held)
        return "select id from runs where run_id = ?" + _HELD + self.LOCK, held

    def _grant(self, owner: Owner, run_ids: Sequence[str]) -> list[Lease]:
        """Give the runs to the owner in the open transaction, each with a higher fence."""
        self._execute(*self._renewal(owner))
        granted = self._select(
            f"{_GRANT} run_id in ({placeholders(run_ids)}) returning run_id, fence", owner.id, *run_ids
        )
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
                self._change("delete from group_queue where run_id = ?", lease.run_id)
                ContentTransaction(self._execute).release(lease.run_id)

        self._transact(work)

    # The contents of files. They need no sync of their own, because a later sync covers all that came before it.

    def use_contents(self, run_id: str, ids: Collection[str]) -> set[str]:
        return self._transact(lambda: ContentTransaction(self._execute).use(run_id, ids), sync=False)

    def add_contents(self, contents: Sequence[PackedContent]) -> None:
        self._transact(lambda: ContentTransaction(self._execute).add(contents), sync=False)

    def packed_contents(self, ids: Collection[str]) -> list[PackedContent]:
        return packed_with_bases(self._query, ids)

    def contents_used_by(self, run_id: str) -> list[str]:
        return [content for (content,) in self._query("select content from content_uses where run_id = ?", run_id)]

    def release_contents(self, run_id: str) -> None:
        self._transact(lambda: ContentTransaction(self._execute).release(run_id))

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
        tests = []
        values: list[object] = []
        if project:
            tests.append("project = ?")
            values.append(project)
        else:
            tests.append(f"not {_IS_CHAT}")
        if asking:
            tests.append("asking = 1")
        if statuses:
            status = "status || ''" if asking else "status"  # An expression keeps the planner from the larger index.
            tests.append(f"{status} in ({placeholders(statuses)})")
            values += statuses
        return self._listings(f"{' and '.join(tests)} order by id desc limit ?", *values, limit)

    def scan(self, project: str | None, after: int, limit: int) -> list[Listing]:
        if project:
            return self._listings("project = ? and id > ? order by id limit ?", project, after, limit)
        return self._listings("id > ? order by id limit ?", after, limit)

    def forks(self, run_id: str) -> list[str]:
        return [fork for (fork,) in self._query("select run_id from runs where forked_from = ? order by id", run_id)]

    # What runs have spent.

    def unreleased(self, projects: Sequence[str]) -> list[str]:
        statement, values = sql_spending.unreleased(projects)
        return [run_id for (run_id,) in self._query(statement, *values)]

    def sum_spending(self, query: SpendingQuery, *, without: Collection[str]) -> list[Subtotal]:
        statement, values = sql_spending.summing(query, without)
        return [sql_spending.subtotal_from_row(row) for row in self._query(statement, *values)]

    # The queue.

    def take(self, owner: Owner, project: str, limit: int, skip: Collection[str]) -> list[Taken]:
        unskipped = ""
        if skip:
            unskipped = f"and needs not in ({placeholders(skip)}) and run_id not in ({placeholders(skip)})"
        values = (project, *skip, *skip)
        query = (
            f"select run_id, owner, needs from runs where project = ? and due <= {self.CLOCK} {unskipped}"
            f" and (owner is null or owner not in (select id from owners)) and {sql_groups.NONE_AHEAD}"
            " order by due, id limit ?"
        )

        def work() -> list[Taken]:
            if an_owner_died:
                self._forget_the_dead()
            needs = {
                run_id: needs
                for run_id, holder, needs in self._select(query + self.SKIP_LOCKED, *values, limit)
                if not self._holder(self._select, holder)  # One that arrived while the query ran.
            }
            leases = {each.run_id: each for each in self._grant(owner, list(needs))} if needs else {}
            return [Taken(leases[run_id], needs[run_id], []) for run_id in needs]

        an_owner_died = not all(self._census(self._query, "true").values())
        if not an_owner_died and not self._query(query, *values, 1):  # An idle worker takes no write lock.
            return []
        taken = self._transact(work, sync=False)
        if taken:  # After the transaction, which every other commit waits for.
            with contextlib.suppress(WorkflowRunStorageError):  # The caller must get its leases.
                self._read_into({each.lease.run_id: each.events for each in taken})
        return taken

    def _read_into(self, events: dict[str, list[bytes]]) -> None:
        """Append each run's events to its list, with one query for all the runs."""
        query = f"select run_id, body from runs join events on run = runs.id where run_id in ({placeholders(events)})"
        for run_id, body in self._query(query + " and stream = ? order by events.id", *events, EVENTS):
            events[run_id].append(body)

    def take_turn(self, run_id: str, group: str) -> str | None:
        return self._transact(lambda: sql_groups.take_turn(self._execute, run_id, group), sync=False)

    def count_pending(self, project: str) -> int:
        return int(self._query("select count(*) from runs where project = ? and status = 'pending'", project)[0][0])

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

    # Notices. If the machine loses one of these changes, a notice is only sent again.

    def notice_backlog(self, project: str, now: float) -> list[Backlog]:
        return [Backlog(*row) for row in self._query(sql_outbox.BACKLOG, now, project)]

    def claim_notices(self, owner: Owner, project: str, notifier: str, now: float) -> list[QueuedNotice]:
        def work() -> list[QueuedNotice]:
            self._forget_the_dead()
            self._execute(*self._renewal(owner))
            rows = self._select(sql_outbox.claiming(self.SKIP_LOCKED), owner.id, project, notifier, now, owner.id)
            return sorted((QueuedNotice(*row) for row in rows), key=lambda notice: (notice.at, notice.id))

        return self._transact(work, sync=False)

    def postpone_notices(self, ids: Collection[str], until: float, problem: str) -> None:
        rows = [(until, problem, each) for each in ids]
        self._transact(lambda: self._execute_each(sql_outbox.POSTPONE, rows), sync=False)

    def delete_notices(self, ids: Collection[str]) -> None:
        rows = [(each,) for each in ids]
        self._transact(lambda: self._execute_each("delete from notices where id = ?", rows), sync=False)

    def expire_notices(self, project: str, before: float) -> None:
        delete = "delete from notices where project = ? and at < ?"
        self._transact(lambda: self._change(delete, project, before), sync=False)

    # The inbox. Collecting a request empties its `request` column.

    def post(self, request_id: str, run_id: str, owner: Owner, body: bytes) -> bool:
        def work() -> bool:
            if self._select("select owner from runs where run_id = ?" + self.LOCK, run_id) != [(owner.id,)]:
                return False
            self._change(f"delete from inbox where sent_at < {self.CLOCK} - {_REQUEST_SECONDS}")
            if self.NOTIFY:
                self._execute(self.NOTIFY, (owner.id,))
            insert = f"insert into inbox (id, run_id, owner, request, sent_at) values (?, ?, ?, ?, {self.CLOCK})"
            return self._change(insert, request_id, run_id, owner.id, body)

        return self._transact(work, sync=False)

    def collect(self, owner: Owner) -> list[tuple[str, bytes]]:
        query = "select id, request from inbox where owner = ? and request is not null order by sent_at, id"

        def work() -> list[tuple[str, bytes]]:
            requests = self._select(query + self.LOCK, owner.id)
            for request_id, _ in requests:
                self._change("update inbox set request = null where id = ?", request_id)
            return requests

        if not self._query(query, owner.id):
            return []
        return self._transact(work, sync=False)

    def reply(self, request_id: str, body: bytes) -> None:
        self._transact(lambda: self._change("update inbox set reply = ? where id = ?", body, request_id), sync=False)

    def reply_to(self, request_id: str) -> bytes | None:
        return next((body for (body,) in self._query("select reply from inbox where id = ?", request_id)), None)

    def withdraw(self, request_id: str) -> bool:
        delete = "delete from inbox where id = ? returning request is not null"
        return any(unread for (unread,) in self._transact(lambda: self._select(delete, request_id), sync=False))

    # Sessions' mail.

    def write_mail(self, scope: str, owner: Owner, changes: Sequence[MailChange]) -> list[MailResult]:
        def is_alive(owner_id: str) -> bool:
            return self._holder(self._select, owner_id) is not None

        def work() -> list[MailResult]:
            transaction = MailTransaction(self._execute, is_alive, self.CLOCK, scope, owner.id)
            results = transaction.apply(changes)
            if any(isinstance(change, OpenMailbox) for change in changes):
                self._execute(*self._renewal(owner))
            if self.NOTIFY:
                for owner_id in transaction.owners_to_notify:
                    self._execute(self.NOTIFY, (owner_id,))
            return results

        return self._transact(work)

    def mailboxes(self, scope: str, name: str | None = None) -> list[StoredMailbox]:
        if name is None:
            query = f"select {MAILBOX_COLUMNS} from mailboxes where {IN_SCOPE} order by id"
            rows = self._query(query, *scope_bounds(scope))
        else:
            rows = self._query(f"select {MAILBOX_COLUMNS} from mailboxes where id = ?", mailbox_id(scope, name))
        holder = functools.cache(functools.partial(self._holder, self._query))
        found = map(mailbox_from_row, rows)
        return [each if holder(each.owner_id) else msgspec.structs.replace(each, owner_id=None) for each in found]

    def unread_mail(self, scope: str, owner: Owner) -> dict[str, int]:
        query = f"select name, last from mailboxes where {IN_SCOPE} and owner = ? and last > taken"
        return dict(self._query(query, *scope_bounds(scope), owner.id))

    def read_mail(self, scope: str, name: str, after: int, limit: int) -> list[tuple[int, bytes]]:
        query = "select cursor, body from messages where mailbox = ? and cursor > ? order by cursor limit ?"
        return self._query(query, mailbox_id(scope, name), after, limit)

    def find_mail(self, scope: str, name: str, sender: str, message_id: str) -> bytes | None:
        key = message_key(scope, name, sender, message_id)
        return next((body for (body,) in self._query(f"select body from messages where {SAME_MESSAGE}", *key)), None)

    def open_questions(self, scope: str, name: str, now: float) -> list[bytes]:
        query = "select body from messages where mailbox = ? and open_until > ? order by id"
        return [body for (body,) in self._query(query, mailbox_id(scope, name), now)]
