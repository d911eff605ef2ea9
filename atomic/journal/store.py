"""What a journal's storage must do. Its methods block, and are called from threads."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

import attrs

from atomic.journal.events import RunCreated
from atomic.journal.statuses import RunStatus
from atomic.values.errors import InvalidConfig
from atomic.values.settings import Settings, atomic_home

EVENTS = -1
"""The stream of a run's events. Each conversation is a stream of its own, numbered as its stage is."""


@attrs.frozen
class Owner:
    """A runtime that hosts runs."""

    id: str
    host: str
    pid: int
    socket: str | None = None


@attrs.define
class Lease:
    """The right to write to one run. A later claim has a higher fence, which ends it."""

    run_id: str
    owner: Owner
    fence: int = 0
    """Zero until the write that creates the run."""
    row: int = 0
    """For the store's own use."""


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
    """Gives the run up, leaving this summary for listings."""


Refusal = Literal["displaced", "duplicate"]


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


class Busy(Exception):
    """A write that must not wait would have had to."""


class Store(Protocol):
    """Failures of storage raise `WorkflowRunStorageError`, naming the place and the cause."""

    @property
    def location(self) -> str:
        """What `--journal` takes to open it again."""

    @property
    def files(self) -> Sequence[Path]:
        """What the sandbox must hide."""

    def write(self, writes: Sequence[Write], *, sync: bool, wait: bool) -> dict[str, Refusal]:
        """Commits all in one transaction, leaving out the runs that it refuses, which it returns by id.

        Without `wait` it is called on the event loop, and raises `Busy` unless it expects to be instant.
        """

    def claim(self, run_id: str, owner: Owner) -> Lease | Owner | None:
        """A lease on the run, or the live owner that has it, or `None` if there is no such run."""

    def read(self, run_id: str, stream: int = EVENTS) -> list[bytes]: ...

    def count(self, run_id: str) -> int:
        """How many events the run has."""

    def find(self, selector: str, project: str) -> list[Listing]:
        """The project's run with this key, or else the runs with this id or 8-character prefix."""

    def list_runs(self, project: str | None, statuses: Sequence[RunStatus] | None, limit: int) -> list[Listing]:
        """Newest first, by their recorded status."""

    def forks(self, run_id: str) -> list[str]:
        """The ids of the runs that were forked from it."""

    def delete(self, lease: Lease) -> None: ...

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
    if "://" in location:
        raise InvalidConfig(f"No journal store handles {location.partition(':')[0]}:// addresses.")
    from atomic.journal.sqlite import SqliteStore

    return SqliteStore(location, settings.get("workflows.leaseSeconds", float, 20.0))


def _open_adapter(name: str, settings: Settings) -> Store:
    import pkgutil

    try:
        factory = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidConfig(f"Cannot import the journal adapter {name!r}: {error}") from None
    return factory(**settings.get("workflows.journal.options", dict, {}))  # type: ignore[no-any-return]
