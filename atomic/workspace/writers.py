"""Decides whose each change to a folder is: that of the calls which were at work between two checkpoints.

Everything here blocks, and may be called from any thread.
"""

import math
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import attrs

from atomic.journal.changes import Change, Head
from atomic.journal.presence import Presence
from atomic.values.errors import AtomicError
from atomic.workspace.checkpoint_store import CheckpointStore, free_checkpoints, writers_folder
from atomic.workspace.checkpoints import Checkpoint, change_between, hidden_by_permissions
from atomic.workspace.scanning import FolderScanner

_STORE_SECONDS = 600
"""After this long, new runs get a new store. One that a worker used for ever would never lose its last run."""


@attrs.frozen
class Difference:
    """A change, with what is needed to find its contents. It does not hold the checkpoints, which may be large."""

    change: Change
    new_tags: Mapping[str, str]
    head: Head | None
    checkpoints: tuple[tuple[str, Mapping[str, str]], tuple[str, Mapping[str, str]]]
    """The `id` and the `git_folders` of the checkpoint before it, and of the one after."""

    @classmethod
    def between(cls, before: Checkpoint | None, after: Checkpoint) -> "Difference | None":
        """Return what differs between two checkpoints, or `None` if nothing does or the first is unknown."""
        if before is None or before is after:
            return None
        change = change_between(before, after)
        new_tags = {name: id for name, id in after.tags.items() if before.head and name not in before.tags}
        if change == Change() and not new_tags:
            return None
        return cls(change, new_tags, after.head, ((before.id, before.git_folders), (after.id, after.git_folders)))


class Reader(NamedTuple):
    """A step that starts from a checkpoint."""

    step: int
    everything: bool
    """Whether it could read any of the files."""


@attrs.frozen
class Sighting:
    """What one run is told of a checkpoint, from which it records its events."""

    checkpoint: str | None
    """Its id, or `None` if it could not be taken."""
    difference: Difference | None
    wrote: tuple[int, ...]
    """The run's steps that were at work up to the checkpoint."""
    shared: bool
    """Whether another run or process was writing in the folder too."""
    writing: tuple[int, ...]
    """Those that are at work from it on."""
    readers: tuple[Reader, ...]
    """The run's steps that start from it."""
    problem: str | None = None
    """Why a change may be missing."""


@attrs.define(eq=False)
class Writer:
    """One run in one folder. Only the folder changes it, except that the run takes the `sightings` out."""

    run_id: str
    follows_others: bool
    """Whether the run is also told what changed while none of its calls was at work, as it is in its worktrees."""
    latest: Checkpoint | None = None
    journal: Path | None = None
    """The file that has the run. Its checkpoints are also freed if that is removed."""
    calls: list[int] = attrs.Factory(list)
    """The step of each call that is at work."""
    sightings: deque[Sighting] = attrs.Factory(deque)

    @property
    def steps(self) -> tuple[int, ...]:
        """The steps that have a call at work."""
        return tuple(sorted(set(self.calls)))


@attrs.frozen
class _Request:
    writer: Writer
    beginning: int | None
    ending: int | None
    reader: Reader | None


class _OtherProcesses:
    """Tells whether another process on this host has had a call at work in a folder.

    A process holds a lock of its own while it has one, and adds a byte to the folder's file when its last one ends.
    """

    def __init__(self, root: Path) -> None:
        self._endings = writers_folder(root) / "endings"
        self._presence = Presence(self._endings)
        self._name = os.urandom(8).hex()
        self._known_endings = 0
        self._saw_one = False
        self._is_announced = False

    def announce(self) -> None:
        if not self._is_announced:
            self._endings.parent.mkdir(parents=True, exist_ok=True)
            self._presence.announce(self._name)
            self._is_announced = True

    def withdraw(self) -> None:
        if not self._is_announced:
            return
        self._is_announced = False
        try:
            with self._endings.open("ab") as file:
                file.write(b".")
            self._known_endings += 1
        finally:
            self._presence.close()

    def were_writing(self) -> bool:
        """Return whether one was at work at any time since this was last asked."""
        locks = self._endings.parent.glob("endings-owner-*")
        others = [name for lock in locks if (name := lock.name.rpartition("-")[2]) != self._name]
        is_writing = any(map(self._presence.is_alive, others))
        endings = self._endings.stat().st_size if self._endings.exists() else 0
        were_writing = is_writing or self._saw_one or endings != self._known_endings
        self._saw_one = is_writing  # It may be killed, and then never tells of its ending.
        self._known_endings = endings
        return were_writing


class SharedFolder:
    """A folder in which the runs of this process write. `hidden` are the journal's files."""

    def __init__(self, root: Path, hidden: Iterable[Path]) -> None:
        self.root = root
        self.latest_changer: str | None = None
        """The id of a run that has the latest change which calls made here."""
        self._hidden = hidden
        self._lock = threading.Lock()
        self._requests: deque[_Request] = deque()
        self._at_work: set[Writer] = set()
        self._writers: weakref.WeakSet[Writer] = weakref.WeakSet()
        self._others = _OtherProcesses(root)
        self._store: CheckpointStore | None = None
        self._store_expires = math.inf
        self._scanner: FolderScanner | None = None
        self._latest: Checkpoint | None = None

    def checkpoint(
        self, writer: Writer, *, beginning: int | None = None, ending: int | None = None, reader: Reader | None = None
    ) -> str | None:
        """Take a checkpoint, with which a call of the step `beginning` begins, or one of the step `ending` ends.

        Each writer that it concerns gets a sighting. Threads that ask while a scan is under way share the next one.
        Returns the id of the folder's latest checkpoint, or `None` if that could not be taken.
        """
        self._writers.add(writer)
        self._requests.append(_Request(writer, beginning, ending, reader))
        with self._lock:
            requests = [self._requests.popleft() for _ in range(len(self._requests))]
            if requests:
                self._serve(requests)
            return self._latest.id if self._latest else None

    def _serve(self, requests: list[_Request]) -> None:
        asking = {request.writer for request in requests}
        wrote = {writer: writer.steps for writer in self._at_work | asking}
        readers: dict[Writer, tuple[Reader, ...]] = dict.fromkeys(wrote, ())
        for request in requests:
            if request.reader:
                readers[request.writer] += (request.reader,)
            if request.beginning is not None:
                request.writer.calls.append(request.beginning)
            if request.ending is not None:
                request.writer.calls.remove(request.ending)
        were_at_work = self._at_work
        self._at_work = {writer for writer in wrote if writer.calls}
        before, self._latest = self._latest, None
        try:
            after, others_wrote = self._scan(asking)
        except (AtomicError, OSError) as error:
            problem = str(error) if self.root.is_dir() else None  # The step itself says that its folder is missing.
            for writer, steps in wrote.items():
                writer.latest = None
                writer.sightings.append(Sighting(None, None, steps, False, writer.steps, readers[writer], problem))
            return
        self._latest = after
        common = Difference.between(before, after) if were_at_work else None
        if common:
            self.latest_changer = next(iter(were_at_work)).run_id
        hidden = hidden_by_permissions(before, after) if before else []
        shared = others_wrote or len(were_at_work) > 1
        for writer, steps in wrote.items():
            difference = common if steps else Difference.between(writer.latest, after)
            if difference or writer in asking:
                is_shared = shared and bool(steps)
                writer.sightings.append(Sighting(after.id, difference, steps, is_shared, writer.steps, readers[writer]))
            if steps and hidden:
                others = f" and {len(hidden) - 1:,} more" if len(hidden) > 1 else ""
                problem = f"Atomic has no permission to read {hidden[0]!r}{others}."
                writer.sightings.append(Sighting(after.id, None, steps, False, writer.steps, (), problem))
            writer.latest = after if writer.follows_others else None

    def _scan(self, writers: set[Writer]) -> tuple[Checkpoint, bool]:
        """Return a new checkpoint for these runs, and whether another process has been writing since the last."""
        try:
            scanner = self._scanner_for(writers)
            if self._at_work:
                self._others.announce()
            return scanner.take(), self._others.were_writing()
        finally:
            if not self._at_work:
                self._others.withdraw()

    def _scanner_for(self, writers: set[Writer]) -> FolderScanner:
        """Return a scanner whose store these runs use. The earlier store may have gone with its last run."""
        run_ids = {writer.run_id for writer in writers}
        if self._scanner is None or self._store is None or not all(map(self._store.add_user, run_ids)):
            self._store = CheckpointStore(run_ids, next(iter(writers)).journal)
            self._store_expires = time.monotonic() + _STORE_SECONDS
            self._scanner = FolderScanner(self.root, self._store, self._hidden)
        return self._scanner

    @property
    def is_in_use(self) -> bool:
        """Whether a run that has taken a checkpoint here is still live."""
        return bool(self._writers)

    @property
    def has_old_store(self) -> bool:
        """Whether it is time for another store."""
        return time.monotonic() > self._store_expires

    def close(self) -> None:
        """Free what serves only to take more checkpoints, unless a call is at work. It can still be used afterwards."""
        with self._lock:
            if self._scanner and not self._at_work:
                self._scanner.close()
                self._scanner = self._store = self._latest = None


class SharedFolders:
    """The folders in which the runs of one runtime write. `hidden` are the journal's files."""

    def __init__(self, hidden: Iterable[Path]) -> None:
        self._hidden = hidden
        self._lock = threading.Lock()
        self._all: weakref.WeakValueDictionary[Path, SharedFolder] = weakref.WeakValueDictionary()
        self._open: set[SharedFolder] = set()
        self._unsaved_runs: list[str] = []

    def at(self, root: Path) -> SharedFolder:
        """Return the folder at this path, and close the others that no live run uses."""
        with self._lock:
            folder = self._all[root] = self._all.get(root) or SharedFolder(root, self._hidden)
            unused = {other for other in self._open if other is not folder and not other.is_in_use}
            self._open = (self._open - unused) | {folder}
        for other in unused:
            other.close()
        if folder.has_old_store:
            folder.close()
        return folder

    def forget(self, root: Path) -> None:
        """Close a folder that is being removed. Otherwise it stays open until its runs are collected as garbage."""
        with self._lock:
            folder = self._all.pop(root, None)
            self._open -= {folder}
        if folder:
            folder.close()

    def free_on_close(self, run_id: str) -> None:
        """Have the checkpoints of a run go with the runtime, as its journal in memory does."""
        self._unsaved_runs.append(run_id)

    def close(self) -> None:
        """Close every folder."""
        for folder in list(self._all.values()):
            folder.close()
        for run_id in self._unsaved_runs:
            free_checkpoints(run_id)
