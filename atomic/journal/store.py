"""What a journal's storage must do. Its methods block, and are called from threads."""

import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import attrs

from atomic.journal.events import RunCreated
from atomic.journal.statuses import RunStatus
from atomic.values.errors import InvalidConfig
from atomic.values.settings import Settings, atomic_home

EVENTS = -1
"""The stream of a run's events. Each conversation is a stream of its own, numbered as its stage is."""
CHAT = "chat:"
"""A chat is stored as a run whose project begins with this."""


@attrs.frozen
class Owner:
    """A runtime that hosts runs."""

    id: str
    host: str
    pid: int
    socket: str | None = None


@attrs.frozen
class Lease:
    """The right to write to one run. A later claim has a higher fence, which ends it."""

    run_id: str
    owner: Owner
    fence: int = 1


@attrs.define
class Write:
    """One run's part of a commit."""

    lease: Lease
    rows: list[tuple[int, bytes]] = attrs.Factory(list)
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


Refusal = Literal["displaced", "duplicate", "mail"]
"""`mail` refuses a release while the inbox has a letter for the run that its owner has not collected."""


@attrs.frozen
class Listing:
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
    """Grows with each run."""


class Taken(NamedTuple):
    lease: Lease
    needs: str
    """The same for runs of one definition and folder."""
    events: list[bytes]
    """All of them, or none if they could not be read."""


class Busy(Exception):
    """A write that must not wait would have had to."""

    def __init__(self, resume: Callable[[bool], dict[str, Refusal]] | None = None, socket: int | None = None) -> None:
        self.resume = resume
        """If the write has begun, the caller must go on with this. It takes `wait`, and may raise `Busy` again."""
        self.socket = socket
        """Once this is readable, it may not have to wait."""


class Store(Protocol):
    """Failures of storage raise `WorkflowRunStorageError`, naming the place and the cause."""

    @property
    def location(self) -> str:
        """What messages call it. It has no password."""

    @property
    def address(self) -> str:
        """What `--journal` takes to open it again."""

    @property
    def files(self) -> Sequence[Path]:
        """What the sandbox must hide."""

    @property
    def never_blocks(self) -> bool:
        """Whether a write without `wait` is instant however slow the storage is."""

    def write(self, writes: Sequence[Write], *, sync: bool, wait: bool) -> dict[str, Refusal]:
        """Commits all in one transaction, leaving out the runs that it refuses, which it returns by id.

        Without `wait` it is called on the event loop, and raises `Busy` unless it expects to be instant.
        """

    def claim(self, run_id: str, owner: Owner) -> Lease | Owner | None:
        """A lease on the run, or the live owner that has it, or `None` if there is no such run."""

    def read(self, run_id: str, stream: int = EVENTS, start: int = 0) -> list[bytes]:
        """A stream's rows, oldest first, without the first `start`."""

    def read_row(self, run_id: str, stream: int, position: int) -> bytes:
        """One of the rows that `read` gives. Raises `LookupError` if there is none."""

    def read_all(self, run_id: str) -> list[tuple[int, bytes]]:
        """The rows of every stream, as of one moment."""

    def count(self, run_id: str) -> int:
        """How many events the run has."""

    def find(self, selector: str, project: str) -> list[Listing]:
        """The project's run with this key, or else the runs with this id or 8-character prefix.

        It finds chats, and only chats, if `project` is a chat's.
        """

    def list_runs(
        self, project: str | None, statuses: Sequence[RunStatus] | None, limit: int, asking: bool = False
    ) -> list[Listing]:
        """Newest first, by their recorded status. `asking` leaves out those released with no open question."""

    def scan(self, project: str | None, after: int, limit: int) -> list[Listing]:
        """Oldest first, from the row after this one. With no project, chats too."""

    def forks(self, run_id: str) -> list[str]:
        """The ids of the runs that were forked from it."""

    def delete(self, lease: Lease) -> None: ...

    # The queue.

    def enlist(self, owner: Owner, project: str | None) -> None:
        """Records the project for which the owner is a worker from now on."""

    def has_worker(self, project: str) -> bool: ...

    def take(self, owner: Owner, project: str, limit: int, skip: Collection[str]) -> list[Taken]:
        """Claims runs whose owner has died, and then those that are due, longest first. `skip` has ids and `needs`."""

    def watch(self, listener: Callable[[str], None]) -> Callable[[], None]:
        """While the store has an owner, a thread calls the listener, until the function returned is called.

        It is given an owner's id when that one may have mail, `due` when a run may be due, or "" for either.
        It is given `lapsed` when the lease has not been renewed in time, so that others may have taken its runs.
        """

    def schedules(self, project: str) -> list[bytes]: ...

    def swap_schedule(self, project: str, name: str, old: bytes | None, new: bytes | None) -> bool:
        """Adds, replaces or removes a schedule, if it is still `old`."""

    # The inbox.

    def post(self, letter_id: str, run_id: str, owner: Owner, body: bytes) -> bool:
        """Leaves a letter for the owner, if it still has the run."""

    def collect(self, owner: Owner) -> list[tuple[str, bytes]]:
        """The ids and bodies of the owner's letters, oldest first, each only once."""

    def reply(self, letter_id: str, body: bytes) -> None: ...

    def reply_to(self, letter_id: str) -> bytes | None: ...

    def withdraw(self, letter_id: str) -> bool:
        """Removes a letter, and tells whether its owner never collected it."""

    def close(self) -> None:
        """Ends every lease that it granted."""


def choose_journal(journal: str | os.PathLike[str] | None, settings: Settings) -> str:
    """The caller's choice, else the environment's, else the settings', else the default file."""
    if chosen := journal or os.environ.get("ATOMIC_WORKFLOW_JOURNAL_PATH"):
        return os.fspath(chosen)
    for layer in settings.layers:
        if path := layer.get("workflows.journal.path", str):
            return str(path if "://" in path else atomic_home() / os.path.expanduser(path))
        if adapter := layer.get("workflows.journal.adapter", str):
            return f"adapter:{adapter}"
        if layer.get("workflows.journal.memory", bool):
            return ":memory:"
    return str(atomic_home() / "workflows/journal.sqlite")


def open_store(location: str, settings: Settings) -> Store:
    if location.startswith("adapter:"):
        return _open_adapter(location.removeprefix("adapter:"), settings)
    lease_seconds = settings.get("workflows.leaseSeconds", float, 20.0)
    if lease_seconds <= 0:
        raise InvalidConfig("workflows.leaseSeconds must be more than 0.")
    if location.lower().startswith(("postgresql:", "postgres:")):
        try:
            from atomic.journal.postgres import PostgresStore
        except ImportError:
            raise InvalidConfig("A PostgreSQL journal needs: pip install 'atomic-runtime[postgres]'") from None
        return PostgresStore(location, lease_seconds)
    if "://" in location:
        raise InvalidConfig(f"No journal store handles {location.partition(':')[0]}:// addresses.")
    from atomic.journal.sqlite import SqliteStore

    return SqliteStore(location, lease_seconds)


def _open_adapter(name: str, settings: Settings) -> Store:
    import pkgutil

    try:
        factory = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidConfig(f"Cannot import the journal adapter {name!r}: {error}") from None
    return factory(**settings.get("workflows.journal.options", dict, {}))  # type: ignore[no-any-return]
