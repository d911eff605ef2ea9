"""What a journal's storage must do. Its methods block, and are called from threads."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import msgspec

from atomic.journal.events import RunCreated
from atomic.journal.mailboxes import MailChange, MailResult, StoredMailbox
from atomic.journal.outbox import Backlog, QueuedNotice
from atomic.journal.spending import Expense, SpendingQuery, Subtotal
from atomic.journal.statuses import RunStatus

EVENTS = -1
"""The stream of a run's events. Each conversation is a stream of its own, numbered as its stage is."""
CHAT = "chat:"
"""A chat is stored as a run whose project begins with this."""
EVAL = "eval:"
"""The launch keys of the runs that an eval makes begin with this."""


class Owner(msgspec.Struct, frozen=True):
    """A runtime that hosts runs."""

    id: str
    host: str
    pid: int
    socket: str | None = None


class Lease(msgspec.Struct, frozen=True):
    """The right to write to one run. A later claim has a higher fence, which ends it."""

    run_id: str
    owner: Owner
    fence: int = 1


class Write(msgspec.Struct):
    """One run's part of a commit."""

    lease: Lease
    rows: list[tuple[int, bytes]] = msgspec.field(default_factory=list)
    """Pairs of a stream and a JSON value."""
    create: RunCreated | None = None
    status: RunStatus | None = None
    project: str | None = None
    release: bytes | None = None
    """Gives the run up, leaving this summary for listings. Such a write has no rows, unless it creates the run."""
    due: float | None = 0.0
    """With `release`: from when a worker should take the run, if ever."""
    asking: bool = True
    """With `release`: whether the run may have an open question."""
    contents: "Sequence[PackedContent]" = ()
    """Whole contents that the run uses from now on, such as its source. Those that are new are stored."""
    joins_group: str | None = None
    """With `create`: the group whose queue the run joins. The name is unique across projects."""
    leaves_group: bool = False
    """With `release`: the run leaves its group's queue, if it is in one."""
    notices: Sequence[QueuedNotice] = ()
    expenses: Sequence[Expense] = ()
    """All that the run has spent so far. They replace those stored before, and outlast its deletion."""


Refusal = Literal["displaced", "duplicate", "mail"]
"""Why a run's write was left out of a commit.

`displaced`: its lease has ended. `duplicate`: the run that it creates, or that run's key, exists. `mail`: it releases
a run for which the inbox has a request that the owner has not collected.
"""


class Listing(msgspec.Struct, frozen=True):
    """A run's row in the index."""

    run_id: str
    name: str
    project: str
    status: RunStatus
    created_at: float
    owner: Owner | None
    """Only an owner that is alive and whose lease holds."""
    summary: bytes | None
    key: str | None = None
    row: int = 0
    """Its place in the index, which is higher for each new run."""

    @property
    def is_of_eval(self) -> bool:
        """Whether an eval made the run, as a trial or to score one."""
        return (self.key or "").startswith(EVAL)


class Taken(NamedTuple):
    """A run that a worker has taken from the queue."""

    lease: Lease
    needs: str
    """The same for runs of one definition and folder."""
    events: list[bytes]
    """All of the run's events, or none if they could not be read."""


class PackedContent(NamedTuple):
    """A file's content as it is stored. `atomic.journal.deltas` packs and unpacks it."""

    id: str
    base: str | None
    """The content against which `body` is a delta, if it is one."""
    body: bytes


class Busy(Exception):
    """A write that must not wait would have had to."""

    def __init__(self, resume: Callable[[bool], dict[str, Refusal]] | None = None, socket: int | None = None) -> None:
        self.resume = resume
        """If the write has begun, the caller must go on with this. It takes `wait`, and may raise `Busy` again."""
        self.socket = socket
        """The socket on which the store expects its answer, if any. Once that is readable, `resume` is worth a try."""


class Store(Protocol):
    """A journal's storage. A failure raises `WorkflowRunStorageError`, which names the place and the cause."""

    @property
    def location(self) -> str:
        """The store's name in messages, which has no password."""

    @property
    def address(self) -> str:
        """What `--journal` takes to open it again."""

    @property
    def files(self) -> Sequence[Path]:
        """The files that lead to the journal, which the sandbox must hide."""

    @property
    def never_blocks(self) -> bool:
        """Whether a write without `wait` is instant however slow the storage is."""

    def write(self, writes: Sequence[Write], *, sync: bool, wait: bool) -> dict[str, Refusal]:
        """Commit the writes in one transaction. Leave out those that are refused, and return why, by run id.

        Without `wait` it is called on the event loop, and raises `Busy` unless it expects to be instant.
        """

    def claim(self, run_id: str, owner: Owner) -> Lease | Owner | None:
        """Return a lease on the run, or the live owner that has it, or `None` if there is no such run."""

    def read(self, run_id: str, stream: int = EVENTS, start: int = 0) -> list[bytes]:
        """Return a stream's rows, oldest first, without the first `start`."""

    def read_row(self, run_id: str, stream: int, position: int) -> bytes:
        """Return one of the rows that `read` gives. Raises `LookupError` if there is none."""

    def read_all(self, run_id: str) -> list[tuple[int, bytes]]:
        """Return the rows of every stream, as of one moment."""

    def count(self, run_id: str) -> int:
        """Return how many events the run has."""

    def find(self, selector: str, project: str) -> list[Listing]:
        """Return the project's run with this key, or else the runs with this id or 8-character prefix.

        It finds chats, and only chats, if `project` is a chat's.
        """

    def list_runs(
        self, project: str | None, statuses: Sequence[RunStatus] | None, limit: int, asking: bool = False
    ) -> list[Listing]:
        """Return runs by their recorded status, newest first.

        `asking` leaves out those that were released with no open question.
        """

    def scan(self, project: str | None, after: int, limit: int) -> list[Listing]:
        """Return the runs after this row of the index, oldest first. With no project, chats are included."""

    def forks(self, run_id: str) -> list[str]:
        """Return the ids of the runs that were forked from it."""

    def delete(self, lease: Lease) -> None:
        """Delete the run and all its rows, and do as `release_contents` does, if the lease still holds."""

    # What runs have spent.

    def unreleased(self, projects: Sequence[str]) -> list[str]:
        """Return the ids of the runs and chats that have no summary, whose stored expenses may be out of date.

        With no projects it looks in all. Here and below, a chat about a run belongs to that run's project.
        """

    def sum_spending(self, query: SpendingQuery, *, without: Collection[str]) -> list[Subtotal]:
        """Add up the stored expenses of runs and chats, other than those with the ids in `without`."""

    # The contents of files. What these methods write must be at least as durable as any later commit.

    def use_contents(self, run_id: str, ids: Collection[str]) -> set[str]:
        """Record that a run, which need not exist yet, uses these contents. Return those that are not stored."""

    def add_contents(self, contents: Sequence[PackedContent]) -> None:
        """Store those of the contents that are new. Each is used by a run, and so is its base."""

    def packed_contents(self, ids: Collection[str]) -> list[PackedContent]:
        """Return those of the contents that are stored, and all the bases that they need."""

    def contents_used_by(self, run_id: str) -> list[str]:
        """Return the ids of the contents that the run uses, whether or not they are stored."""

    def release_contents(self, run_id: str) -> None:
        """Delete the contents that only this run uses. A delta against one of them is first stored whole."""

    # The queue.

    def enlist(self, owner: Owner, project: str | None) -> None:
        """Record the project for which the owner is a worker from now on."""

    def has_worker(self, project: str) -> bool:
        """Return whether a live owner is a worker for the project."""

    def take(self, owner: Owner, project: str, limit: int, skip: Collection[str]) -> list[Taken]:
        """Claim runs whose owner has died, and then those that are due, the longest due first.

        A run is passed over if `skip` has its id or its `needs`, or if another is ahead of it in its group's queue.
        """

    def take_turn(self, run_id: str, group: str) -> str | None:
        """Put the run in the group's queue unless it is there, and give it the turn if no other run is ahead.

        Return the id of the run that is ahead, if one is. A run keeps the turn until it leaves the queue.
        """

    def count_pending(self, project: str) -> int:
        """Return how many of the project's runs are queued."""

    def watch(self, listener: Callable[[str], None]) -> Callable[[], None]:
        """Have a thread call the listener while the store has an owner. Return a function that stops the calls.

        The listener is given an owner's id when that owner may have a request in the inbox or a message in one of
        its mailboxes, `due` when a run may be due, or "" for any of those.
        It is given `lapsed` when others may have taken the owner's runs: as soon as its lease runs out, and again
        after a late renewal.
        """

    def schedules(self, project: str) -> list[bytes]:
        """Return the project's schedules, in the order of their names."""

    def swap_schedule(self, project: str, name: str, old: bytes | None, new: bytes | None) -> bool:
        """Add, replace or remove a schedule if it is still `old`, and return whether it was."""

    # Notices.

    def notice_backlog(self, project: str, now: float) -> list[Backlog]:
        """Return what waits for each of the project's notifiers that has any notices."""

    def claim_notices(self, owner: Owner, project: str, notifier: str, now: float) -> list[QueuedNotice]:
        """Claim the notifier's notices that are due and that no other live owner has, oldest first."""

    def postpone_notices(self, ids: Collection[str], until: float, problem: str) -> None:
        """Count a failure of each notice, and give up the claim on it."""

    def delete_notices(self, ids: Collection[str]) -> None:
        """Delete these notices."""

    def expire_notices(self, project: str, before: float) -> None:
        """Delete the project's notices of what happened before this time."""

    # The inbox, which carries requests to an owner whose socket is out of reach.

    def post(self, request_id: str, run_id: str, owner: Owner, body: bytes) -> bool:
        """Leave a request for the owner if it still has the run, and return whether it has."""

    def collect(self, owner: Owner) -> list[tuple[str, bytes]]:
        """Return the ids and bodies of the owner's requests, oldest first, each only once."""

    def reply(self, request_id: str, body: bytes) -> None:
        """Record the reply to a request."""

    def reply_to(self, request_id: str) -> bytes | None:
        """Return the reply to a request, if it has come."""

    def withdraw(self, request_id: str) -> bool:
        """Remove a request, and return true if its owner never collected it."""

    # Sessions' mail. `atomic.journal.mailboxes` describes scopes, cursors and each change.

    def write_mail(self, scope: str, owner: Owner, changes: Sequence[MailChange]) -> list[MailResult]:
        """Make the changes in order, in one synced transaction, and return the result of each."""

    def mailboxes(self, scope: str, name: str | None = None) -> list[StoredMailbox]:
        """Return the scope's mailboxes in the order of their names, or only the one with this name."""

    def unread_mail(self, scope: str, owner: Owner) -> dict[str, int]:
        """Return the newest cursor of each mailbox that the owner has open, if it has unread messages."""

    def read_mail(self, scope: str, name: str, after: int, limit: int) -> list[tuple[int, bytes]]:
        """Return the cursors and bodies of a mailbox's messages after this cursor, oldest first."""

    def find_mail(self, scope: str, name: str, sender: str, message_id: str) -> bytes | None:
        """Return the body of a mailbox's message with this sender and id, if it has one."""

    def open_questions(self, scope: str, name: str, now: float) -> list[bytes]:
        """Return the bodies of a mailbox's questions that are still open at this time, oldest first."""

    def close(self) -> None:
        """Close the store, which ends every lease that it granted."""
