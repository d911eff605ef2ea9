"""Tells which of a project's runs have changed, from the store's index alone."""

from collections.abc import Collection

import attrs

from atomic.actors.journal_writer import in_thread
from atomic.journal.statuses import TRANSITIONS
from atomic.journal.store import Listing, Owner, Store

_UNFINISHED = [status for status, successors in TRANSITIONS.items() if successors]
_NEWEST = 16
"""How many of the newest runs are listed each time. More than one, since rows may be committed out of order."""
_ALL = 1 << 31


@attrs.frozen
class RunChange:
    """A run that a follower should keep track of."""

    run_id: str
    since: int | None
    """If the follower does not know the run yet, the version after which its events are new."""
    is_news: bool
    """Whether the run has to be read now. The first call also gives the unfinished runs that no process has."""


@attrs.frozen
class _Fingerprint:
    """What differs after any change to a run."""

    owner: Owner | None
    version: int | None
    """Only while a process has the run. Otherwise its summary is enough, and costs no further query."""
    summary_hash: int


class ProjectIndex:
    """Compares the project's unfinished and newest runs with what they were at the previous call."""

    def __init__(self, store: Store, project: str, began: float) -> None:
        self._store = store
        self._project = project
        self._began = began
        self._known: set[str] = set()
        self._unfinished: dict[str, _Fingerprint | None] = {}
        self._oldest_row: int | None = None
        """No new run has a row before this one. It is `None` until the first call."""
        self._newest_row = 0

    def note_run(self, run_id: str, created_at: float) -> bool:
        """Record a run that this process has written to. Return whether it is new since the index was made."""
        is_new = run_id not in self._known and created_at >= self._began
        self._known.add(run_id)
        return is_new

    async def changes(self, skip: Collection[str]) -> list[RunChange]:
        """Return the runs that are new or have changed, oldest first. `skip` has those that are followed in memory."""
        is_first = self._oldest_row is None
        listings, versions = await in_thread(self._read, frozenset(skip), is_first)
        before = self._unfinished
        self._unfinished = {}
        changes = []
        for listing in listings:
            run_id = listing.run_id
            fingerprint = None
            if run_id not in skip:
                version = versions.get(run_id) if listing.owner else None
                fingerprint = _Fingerprint(listing.owner, version, hash(listing.summary))
            is_open = listing.owner is not None or listing.status in _UNFINISHED
            if is_open:
                self._unfinished[run_id] = fingerprint
            is_unknown = run_id not in self._known
            self._known.add(run_id)
            if is_first and listing.created_at < self._began:
                if is_open:
                    changes.append(RunChange(run_id, versions.get(run_id), is_news=listing.owner is not None))
            elif is_unknown:
                changes.append(RunChange(run_id, 0, is_news=True))
            elif fingerprint and (is_open or run_id in before) and before.get(run_id) != fingerprint:
                changes.append(RunChange(run_id, None, is_news=True))
            before.pop(run_id, None)
        # What is left was unfinished and is no longer listed, so it has ended or been deleted.
        return [RunChange(run_id, None, is_news=True) for run_id in before] + changes

    def _read(self, skip: Collection[str], is_first: bool) -> tuple[list[Listing], dict[str, int]]:
        """Return the listings, and the versions of the runs that have an owner or, at first, are unfinished."""
        unfinished = self._store.list_runs(self._project, _UNFINISHED, _ALL)
        by_id = {listing.run_id: listing for listing in [*unfinished, *self._newest()]}
        versions = {
            run_id: self._store.count(run_id)
            for run_id, listing in by_id.items()
            if run_id not in skip and (listing.owner or (is_first and listing.status in _UNFINISHED))
        }
        return sorted(by_id.values(), key=lambda listing: listing.row), versions

    def _newest(self) -> list[Listing]:
        """Return the newest runs, back to those that were listed before."""
        limit = _NEWEST
        listings = self._store.list_runs(self._project, None, limit)
        if self._oldest_row is None:
            self._oldest_row = listings[-1].row if len(listings) == limit else 0
            self._newest_row = self._oldest_row
        while len(listings) == limit and listings[-1].row > self._newest_row:
            limit *= 4
            listings = self._store.list_runs(self._project, None, limit)
        self._newest_row = listings[0].row if listings else 0
        return [listing for listing in listings if listing.row >= self._oldest_row]
