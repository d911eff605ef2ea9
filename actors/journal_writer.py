"""The journal's one writer, and each run's handle on it.

Whatever is queued goes into one transaction, so parallel steps and runs share a sync.
"""

import contextlib
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Never, Protocol, TypeVar

import msgspec
import trio
from trio.lowlevel import enable_ki_protection

from atomic.actors.core import Actor, Watched
from atomic.journal.codec import is_unicode
from atomic.journal.encoding import decode_events, encode_event
from atomic.journal.events import Event, RunChanged, RunCreated, RunMoved, StepFinished
from atomic.journal.mailboxes import MailChange, MailResult
from atomic.journal.outbox import QueuedNotice
from atomic.journal.state import RunState, fold
from atomic.journal.store import EVENTS, Busy, Lease, Owner, PackedContent, Refusal, Store, Write
from atomic.system.threads import UNLIMITED
from atomic.values.checking import check
from atomic.values.errors import (
    InvalidInput,
    WorkflowRunControlError,
    WorkflowRunOwnershipError,
    WorkflowRunStorageError,
)
from atomic.values.records import load

if TYPE_CHECKING:
    from atomic.journal.contents import NewContent

T = TypeVar("T")
NoticesFor = Callable[[RunState, list[Event]], Sequence[QueuedNotice]]

FAST_COMMIT_SECONDS = 0.002
"""While commits are faster than this they run on the event loop: a trip to a thread would cost more than they do."""
COMMITS_BETWEEN_PROBES = 128
"""After so many unsynced commits in a thread, one is synced, to see whether the disk is fast again."""
LINGER_SECONDS = 0.005
"""How long a commit waits for a run that is about to add more."""
LARGE_COMMIT_BYTES = 1 << 18
"""Bytes from which a commit is made in a thread."""
ANSWER_WAIT_SECONDS = 1.0
"""How long the event loop waits for a server to answer a commit. Then a thread does, which knows when to give up."""
_SECONDS_PER_ROW = 1e-5
"""What each of its rows adds to the time that a fast commit may take."""
_CLOSED = "The runtime has closed."


class DuplicateKey(WorkflowRunControlError):
    """Another run already has this launch key."""


async def in_thread(work: Callable[..., T], *args: object) -> T:
    """Return `work(*args)` from a thread. It takes none of Trio's shared threads, which users' code may use up."""
    return await trio.to_thread.run_sync(work, *args, limiter=UNLIMITED)


async def _readable(socket: int) -> bool:
    with trio.CancelScope(relative_deadline=ANSWER_WAIT_SECONDS, shield=True) as waiting:
        await trio.lowlevel.wait_readable(socket)
    return not waiting.cancelled_caught


def fill_quotes(store: Store, run_id: str, results: Iterable[StepFinished]) -> None:
    """Give each result the text that it quotes from a conversation."""
    for result in results:
        if result.quote:
            stream, row, start, end = result.quote
            result.value["text"] = load(store.read_row(run_id, stream, row)[start:end])


def read_state(store: Store, run_id: str, rows: list[bytes] | None = None) -> RunState:
    """Return a stored run's state. `rows` are its events, if the caller has read them.

    Raises `WorkflowRunStorageError` if the run cannot be read or is damaged.
    """
    rows = rows or store.read(run_id)
    try:
        state = fold(decode_events(rows))
        fill_quotes(store, run_id, (node.outcome for node in state.nodes if node.outcome))
        return state
    except WorkflowRunStorageError:
        raise
    except Exception as error:
        raise WorkflowRunStorageError(
            f"Run {run_id} in the journal {store.location} is damaged: {error!r}. It was left as it is.", run_id
        ) from error


def delete_run(store: Store, lease: Lease) -> None:
    """Delete a run or a chat. It blocks.

    Its expenses are stored first. They outlast it, and a process that died has not stored them.
    """
    expenses = []
    with contextlib.suppress(WorkflowRunStorageError):  # A damaged run can be deleted too.
        expenses = list(read_state(store, lease.run_id).expenses.values())
    if expenses:
        store.write([Write(lease, expenses=expenses)], sync=False, wait=True)
    store.delete(lease)


class _MailBatch(msgspec.Struct, eq=False):
    """The changes to sessions' mail that will share a transaction."""

    changes: list[MailChange] = msgspec.field(default_factory=list)
    results: list[MailResult] = msgspec.field(default_factory=list)
    problem: str | None = None
    done: trio.Event = msgspec.field(default_factory=trio.Event)


class JournalWriter(Actor[Never]):
    """Commits what every run of a runtime has queued.

    In place of a mailbox it has the list of logs with something to write. Each log is bounded by its run's open steps.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self._due: Watched[list[RunLog]] = Watched([])
        self._disk_is_fast = False
        """Whether the latest commits were fast enough to make on the event loop."""
        self._writing = False
        self._unsynced_in_thread = 0
        self._alone: Lease | None = None
        """The only run in the last commit."""
        self._mail: dict[tuple[str, Owner], _MailBatch] = {}
        """What is queued for sessions' mailboxes, by scope and owner."""
        self._stopped = False
        self.notices_for: NoticesFor | None = None
        """Gives the notices to commit with a run's next events. It is set only if there is a notifier."""

    async def receive(self, message: Never) -> None: ...

    def enqueue(self, log: "RunLog") -> None:
        """Include this log in the next commit."""
        self._due.value.append(log)
        if not self._writing:  # Otherwise whoever is writing looks for more at the end.
            self._due.touch()

    @enable_ki_protection
    async def run(self) -> None:
        try:
            while True:
                await self._due.until(lambda due: (due or self._mail) and not self._writing)
                if self._due.value:
                    await self._commit_runs()
                if self._mail and not self._writing:
                    await self._commit_mail()
        finally:
            self._stopped = True
            for batch in self._mail.values():
                batch.problem = _CLOSED
                batch.done.set()

    @enable_ki_protection
    async def _commit_runs(self) -> None:
        self._writing = True
        deadline = time.monotonic() + LINGER_SECONDS
        while any(map(RunLog.expects_more, self._due.value)) and time.monotonic() < deadline:
            await trio.lowlevel.checkpoint()
        await self.commit()
        for _ in range(2 if self._due.value else 0):  # Those whom it woke may add to the next commit.
            await trio.lowlevel.checkpoint()

    async def write_mail(self, scope: str, owner: Owner, changes: Sequence[MailChange]) -> list[MailResult]:
        """Queue changes to sessions' mail, and return their results once they are synced.

        Cancelling the wait does not withdraw them. Raises `WorkflowRunStorageError` if the commit fails.
        """
        if self._stopped:
            raise WorkflowRunStorageError(_CLOSED)
        if (scope, owner) not in self._mail:
            self._mail[scope, owner] = _MailBatch()
            self._due.touch()
        batch = self._mail[scope, owner]
        start = len(batch.changes)
        batch.changes += changes
        await batch.done.wait()
        if batch.problem:
            raise WorkflowRunStorageError(batch.problem)
        return batch.results[start : start + len(changes)]

    @enable_ki_protection
    async def _commit_mail(self) -> None:
        """Commit mail in a transaction of its own, so that its failure stops no run."""
        scope, owner = next(iter(self._mail))
        batch = self._mail.pop((scope, owner))
        self._writing = True
        try:
            with trio.CancelScope(shield=True):
                batch.results = await in_thread(self.store.write_mail, scope, owner, batch.changes)
        except WorkflowRunStorageError as error:
            batch.problem = str(error)
        except Exception as error:  # A store of the user's own may raise anything.
            batch.problem = f"Cannot write to the journal {self.store.location}: {error!r}."
        finally:
            self._writing = False
            batch.done.set()
        await trio.lowlevel.checkpoint()  # Those whom it woke may add to the next commit.

    def is_idle_after(self, log: "RunLog") -> bool:
        """Return whether nothing is queued or being written, and the last commit was a fast one of this log alone."""
        busy = self._writing or self._due.value or self._mail or self._stopped
        return not busy and self._alone is log.lease and self._disk_is_fast and not log.expects_more()

    @enable_ki_protection
    async def commit_in_caller(self, queue: Callable[[], None]) -> None:
        """Call `queue`, and commit what it queues without waking the writer, which must be idle."""
        self._writing = True
        try:
            queue()
            await trio.lowlevel.cancel_shielded_checkpoint()  # Other tasks that are ready may add to the commit.
        finally:
            await self.commit()

    def waits_only_for(self, log: "RunLog") -> bool:
        """Return whether nothing could share the log's next commit, so that its own task may as well make it."""
        alone = self._alone is log.lease and self._disk_is_fast and not self._writing and self._due.value == [log]
        return alone and not self._mail and not log.expects_more()

    @enable_ki_protection
    async def commit(self) -> None:
        """Write every queued batch in one transaction, and tell each log how that went.

        Neither cancellation nor Ctrl+C stops it: a run that went on after a dropped batch would have a gap.
        """
        logs = self._due.value
        self._due.value = []
        self._writing = True
        self._alone = logs[0].lease if len(logs) == 1 else None
        batches: dict[RunLog, QueuedWrite] = {}
        for log in logs:
            if batch := log.take():
                batches[log] = batch
        refused: dict[str, Refusal] = {}
        failure = None
        try:
            if self.notices_for:
                _add_notices(batches, self.notices_for)
            refused = await self._write(batches.values()) if batches else {}
        except WorkflowRunStorageError as error:
            failure = error
        except BaseException as error:  # A store of the user's own, or a signal handler, may raise anything.
            failure = WorkflowRunStorageError(f"Cannot write to the journal {self.store.location}: {error!r}.")
            if not isinstance(error, Exception):
                raise
        finally:
            for log, batch in batches.items():
                try:
                    log.settle(batch, failure or refused.get(log.lease.run_id))
                except Exception as error:  # One run's bug must not stop the writer, on which all the others wait.
                    log.settle(batch, WorkflowRunStorageError(f"Cannot follow the run's own events: {error!r}."))
            self._writing = False
            if self._due.value or self._mail:
                self._due.touch()

    async def _write(self, batches: Iterable["QueuedWrite"]) -> dict[str, Refusal]:
        writes = []
        sync = False
        size = 0
        for batch in batches:
            writes.append(batch.write)
            sync |= batch.sync
            size += batch.size
        # Only a sync can show that a slow disk is fast again, so a long row of unsynced commits gets one.
        if sync or self._disk_is_fast or self._unsynced_in_thread == COMMITS_BETWEEN_PROBES:
            self._unsynced_in_thread = 0
        else:
            self._unsynced_in_thread += 1
            sync = self._unsynced_in_thread == COMMITS_BETWEEN_PROBES

        def begin(wait: bool) -> "dict[str, Refusal]":  # Unquoted, the annotation would be built for every commit.
            return self.store.write(writes, sync=sync, wait=wait)

        write: Callable[[bool], dict[str, Refusal]] = begin
        inline = self._disk_is_fast and size < LARGE_COMMIT_BYTES
        while inline:
            try:
                return self._timed(write, False, writes, sync)
            except Busy as busy:
                write = busy.resume or write
                socket = busy.socket
            inline = socket is not None and await _readable(socket)
        with trio.CancelScope(shield=True):  # A write that has begun holds the store until it is resumed.
            refused = await in_thread(self._timed, write, True, writes, sync)
        return refused

    def _timed(
        self, write: Callable[[bool], dict[str, Refusal]], wait: bool, writes: list[Write], sync: bool
    ) -> dict[str, Refusal]:
        began = time.monotonic()
        refused = write(wait)
        allowed = FAST_COMMIT_SECONDS
        for each in writes:
            allowed += _SECONDS_PER_ROW * len(each.rows)
        quick = time.monotonic() - began < allowed
        # Only a sync shows that the disk is fast.
        self._disk_is_fast = self.store.never_blocks or (quick and (sync or self._disk_is_fast))
        return refused


def _add_notices(batches: "dict[RunLog, QueuedWrite]", notices_for: NoticesFor) -> None:
    """Give each batch its notices. If that fails, take the batch out and fail its run, so that no notice is lost."""
    for log, batch in list(batches.items()):
        try:
            if batch.events:
                batch.write.notices = notices_for(log.state, batch.events)
        except Exception as error:
            del batches[log]
            log.settle(batch, WorkflowRunStorageError(f"Cannot make the run's notifications: {error!r}."))


class QueuedWrite:
    """What one run has queued for one commit."""

    __slots__ = ("done", "events", "problem", "size", "sync", "write")

    problem: WorkflowRunStorageError | Refusal | None

    def __init__(self, lease: Lease) -> None:
        self.write = Write(lease)
        self.events: list[Event] = []
        self.sync = False
        self.size = 0
        self.done = trio.Event()


class LogObserver(Protocol):
    """Whoever is acting on a run's log: the run's actor, or one request to a run that no process has."""

    def committed(self, events: list[Event]) -> None:
        """Hear a commit, which the run's state already includes."""

    def log_failed(self) -> None:
        """Hear that nothing more can be written. `RunLog.failure` says why."""

    def expects_more(self) -> bool:
        """Return whether more events are about to be queued, so that the writer should wait briefly for them."""


class RunLog:
    """A run's lease, and its state as far as it is committed. After a failure it writes nothing more."""

    def __init__(self, writer: JournalWriter, lease: Lease, state: RunState) -> None:
        self._writer, self.lease, self.state = writer, lease, state
        self.store = writer.store
        self.watched = Watched(state)
        self.turned = Watched(state)
        """Announces a new status, a failure or a `touch`, whereas `watched` also announces every other commit."""
        self.status = state.status
        """The status once everything queued is committed."""
        self.failure: WorkflowRunControlError | None = None
        self._observer: LogObserver | None = None
        self._open: QueuedWrite | None = None
        self._latest: QueuedWrite | None = None

    @classmethod
    def create(cls, writer: JournalWriter, lease: Lease, created: RunCreated) -> "RunLog":
        """Queue a new run, and return its log, whose `flushed` raises `DuplicateKey` if the run's key is taken."""
        for option, given in (("key", created.key), ("label", created.label), ("session", created.session)):
            if given is not None:  # The journal would store any type, and could then not read the run.
                check(given, str, option)
        for text in (created.project, created.name, created.key or ""):
            if not is_unicode(text):  # The index would refuse it, and with it the others in its commit.
                raise InvalidInput(f"The journal cannot list a run under {text!r}: it is not valid Unicode.")
        log = cls(writer, lease, RunState.begin(created))
        log.append_entry(EVENTS, encode_event(created)).write.create = created
        return log

    @contextlib.contextmanager
    def observed_by(self, observer: LogObserver) -> Iterator[None]:
        """Tell the observer of each commit and failure for as long as the block lasts. A log has one at a time."""
        assert self._observer is None
        self._observer = observer
        try:
            yield
        finally:
            self._observer = None

    def expects_more(self) -> bool:
        """Return whether more events are about to be queued."""
        return self._observer is not None and self._observer.expects_more()

    def _batch(self) -> QueuedWrite:
        if self._open is None:
            self._open = self._latest = QueuedWrite(self.lease)
            self._writer.enqueue(self)
        return self._open

    @enable_ki_protection
    def append(self, event: Event, *, sync: bool = True) -> None:
        """Queue an event. Without `sync` it outlasts the process, and the next sync makes it outlast the machine."""
        batch = self.append_entry(EVENTS, encode_event(event), sync=sync)
        batch.events.append(event)
        if type(event) is RunChanged:
            batch.write.status = self.status = event.status
        elif type(event) is RunMoved:
            batch.write.project = event.project

    @enable_ki_protection
    def append_entry(self, stream: int, body: bytes, *, sync: bool = True) -> QueuedWrite:
        """Queue a row for one of the run's streams, such as a stage's conversation, and return its batch."""
        batch = self._open or self._batch()
        batch.write.rows.append((stream, body))
        batch.size += len(body)
        batch.sync |= sync
        return batch

    async def lacking(self, ids: Collection[str]) -> set[str]:
        """Record that the run uses these contents of files, and return those whose bytes `keep` would need."""
        return await in_thread(self.store.use_contents, self.lease.run_id, ids) if ids else set()

    async def keep(self, contents: "Collection[NewContent]") -> None:
        """Store the contents of files for as long as the run exists. Do so before an event names them."""
        from atomic.journal.contents import keep_contents

        await in_thread(keep_contents, self.store, self.lease.run_id, contents)

    def keep_with_next_commit(self, contents: Sequence[PackedContent]) -> None:
        """Do as `keep` does for a few small contents, without a transaction of their own."""
        write = self._batch().write
        write.contents = (*write.contents, *contents)

    def join_group_with_next_commit(self, group: str) -> None:
        """Put a new run in its group's queue, in the commit that creates it."""
        self._batch().write.joins_group = group

    def sync(self) -> None:
        """Have the next commit synced. It is made even if it is empty, and so checks the lease."""
        self._batch().sync = True

    async def flushed(self) -> None:
        """Wait until everything queued is committed. Raises the failure if it never will be."""
        if self._open and not self._open.sync and self._writer.waits_only_for(self):
            await self._writer.commit()
        elif self._latest and not self.failure:
            await self._latest.done.wait()
        if self.failure:
            raise self.failure

    async def write(self, queue: Callable[[], None]) -> None:
        """Call `queue`, which appends to this log, and then do as `flushed` does.

        A run that has the journal to itself makes the commit in this task, which saves a switch to the writer's.
        """
        if not self._writer.is_idle_after(self):
            queue()
            await self.flushed()
            return
        await self._writer.commit_in_caller(queue)
        if self.failure:
            raise self.failure
        await trio.lowlevel.checkpoint_if_cancelled()

    def release_with_next_commit(self, summary: bytes, due: float | None, asking: bool) -> None:
        """Give up the lease in the next commit. The arguments must describe the state that this commit gives."""
        write = self._batch().write
        write.release, write.due, write.asking = summary, due, asking
        write.expenses = list(self.state.expenses.values())
        if self.state.group:
            write.leaves_group = self.state.final or self.state.status == "failed"

    async def release(
        self, summary: bytes, due: float | None = None, asking: bool = False
    ) -> WorkflowRunStorageError | Refusal | None:
        """Give up the lease, even after a failure, or return what prevented it. The arguments must describe `state`."""
        failure, self._open = self.failure, None
        batch = self._batch()
        self.release_with_next_commit(summary, due, asking)
        await batch.done.wait()
        self.failure = failure
        return batch.problem

    def take(self) -> QueuedWrite | None:
        """Hand the writer what is queued. After a failure that is at most a release, without the run's summary."""
        batch, self._open = self._open, None
        if batch and self.failure:
            if batch.write.release is None:
                return None
            batch.write, batch.events = Write(self.lease, release=b""), []
        return batch

    def settle(self, batch: QueuedWrite, problem: WorkflowRunStorageError | Refusal | None) -> None:
        """Fold a committed batch into the state, or else fail the log with the problem. Then wake its watchers."""
        batch.problem = problem
        batch.done.set()
        if problem == "mail":  # The release was refused until the inbox is read. The log itself is sound.
            return
        if problem is None:
            for event in batch.events:
                self.state.apply(event)
            if self._observer is not None:
                self._observer.committed(batch.events)
        else:
            self.failure = self._explain(problem)
            if self._open:
                self._open.done.set()
            if self._observer is not None:
                self._observer.log_failed()
        self.watched.touch()
        if problem or batch.write.status:
            self.turned.touch()

    def touch(self) -> None:
        """Wake every watcher, for a change that is not in the journal."""
        self.watched.touch()
        self.turned.touch()

    def _explain(self, problem: WorkflowRunStorageError | Refusal) -> WorkflowRunControlError:
        run_id = self.lease.run_id
        if problem == "duplicate":
            return DuplicateKey("The launch key is taken.", run_id)
        if problem == "displaced":
            return WorkflowRunOwnershipError(f"Another process took over run {run_id}, so this one stopped.", run_id)
        return WorkflowRunStorageError(str(problem), run_id)
