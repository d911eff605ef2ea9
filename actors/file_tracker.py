"""Records what a live run does to files, by a checkpoint before and after each call that may write."""

import contextlib
import os
import threading
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import trio

from atomic.actors.begun_calls import note_begun_call
from atomic.actors.file_changes import not_recorded, store_change
from atomic.actors.journal_writer import in_thread
from atomic.actors.recorder import RunRecorder
from atomic.actors.tool_writes import Act
from atomic.agent.services import Services
from atomic.journal.changes import CHECKOUT, Change, CheckpointTaken, FilesChanged, FilesRead
from atomic.values.errors import WorkflowRunControlError
from atomic.workspace.checkpoint_store import load_checkpoint
from atomic.workspace.file_versions import content_id_at
from atomic.workspace.folders import folder_for_work, folder_name, folder_path
from atomic.workspace.writers import Reader, SharedFolder, Sighting, Writer

_trackers: "weakref.WeakValueDictionary[tuple[SharedFolder, str | None], FileTracker]" = weakref.WeakValueDictionary()
"""The tracker of each live run in each of its folders, by the folder and the run's id."""


class _Place(NamedTuple):
    """One of the run's folders, and the run as one of those that write there."""

    name: str
    folder: SharedFolder
    writer: Writer


class FileTracker:
    """Turns the checkpoints of one run's folders into its events."""

    def __init__(self, recorder: RunRecorder, services: Services, token: trio.lowlevel.TrioToken) -> None:
        self._recorder = recorder
        self._state = recorder.state
        self._services = services
        self._token = token
        self._only_worktrees = not services.settings.get("workflows.snapshots", bool, True)
        """A worktree's changes are always recorded, since its stages' diffs and its remaking depend on them."""
        self._folders = services.shared_folders
        self._is_stored = recorder.log.store.location != ":memory:"
        if not self._is_stored:
            self._folders.free_on_close(self._state.run_id)
        self._places: dict[str, _Place] = {}
        self._joining = threading.Lock()
        self._recording = trio.Lock()
        self._readers: set[tuple[str, Reader]] = set()
        self._named_reads: set[tuple[int, Path]] = set()

    # What steps use.

    @contextlib.asynccontextmanager
    async def writing(self, step: int, cwd: Path, command: str = "", *, reads: bool = True) -> AsyncIterator[None]:
        """Count what changes during the block as the step's, in the folders that `folders_reached` gives.

        `reads` says that the step could also read any file there. The change is queued when the block ends, even if
        it is cancelled, so it is committed with or before whatever is recorded next.
        """
        call = self.new_call(step, reads=reads)
        try:
            await call.begin(cwd, command)
            yield
        finally:
            await call.end()

    def new_call(self, step: int, *, reads: bool) -> "WritingCall":
        """Return a call that has not begun, for a caller that cannot use `writing`. That caller must end it."""
        return WritingCall(self, step, reads=reads)

    async def note_search(self, step: int, cwd: Path) -> None:
        """Record that a step which does not write could have read any file, unless that is known."""
        reader = Reader(step, everything=True)

        def take_checkpoints() -> None:
            for name in self.folders_reached(cwd, ""):
                if (name, reader) not in self._readers:
                    self.checkpoint(name, reader=reader)

        try:
            await in_thread(take_checkpoints)
        finally:
            await self.record_sightings()

    async def note_read(self, step: int, cwd: Path, file: Path) -> None:
        """Record the content that a file had when a step that works in `cwd` first read it by name."""
        if (step, file) in self._named_reads:
            return
        self._named_reads.add((step, file))
        if read := await in_thread(self._read_of, step, cwd, file):
            self._recorder.record_effect(read)

    def record_repeated(self, event: FilesChanged) -> None:
        """Record a change that the caller has made itself outside any call, such as one that a fork reuses."""
        self._recorder.record_effect(event)
        self._recorder.record_effect(CheckpointTaken(event.at, event.folder, None))
        if place := self._places.get(event.folder):
            place.writer.latest = None

    def _read_of(self, step: int, cwd: Path, file: Path) -> FilesRead | None:
        real = Path(os.path.realpath(file))
        name = folder_for_work(self._state, real) if real.is_relative_to(cwd) else folder_name(self._state, real)
        if name is None or not self._recorded({name}) or (name, Reader(step, everything=True)) in self._readers:
            return None
        path = str(real.relative_to(folder_path(self._state, name)))
        return FilesRead(self._recorder.clock(), step, name, named={path: content_id_at(real)})

    # What a `WritingCall` uses. Those that are not async block, and may be called from any thread.

    def records_any_folder(self) -> bool:
        """Return whether the run has a folder whose changes are recorded. This one does not block."""
        return not self._only_worktrees or bool(self._state.files.worktrees)

    def folders_holding(self, path: Path) -> set[str]:
        """Return the name of the folder that holds this path, if the run has one or has already worked in it."""
        real = Path(os.path.realpath(path))
        name = folder_for_work(self._state, real)
        if name is None or (name not in self._places and folder_name(self._state, real) is None):
            return set()
        return self._recorded({name})

    def folders_reached(self, cwd: Path | None, command: str) -> set[str]:
        """Return the folders in which a command may write: the one where it starts, and the run's that it names.

        A `cwd` of `None` is that of this process. Its repository may be a host program's, and nothing to the run.
        """
        if cwd is None:
            names = self.folders_holding(Path()) or {CHECKOUT}
        else:
            names = {folder_for_work(self._state, Path(os.path.realpath(cwd))) or CHECKOUT}
        if "/" in command:
            names |= {tree.name for path, tree in self._state.files.worktrees.items() if path in command}
            if CHECKOUT not in names and str(folder_path(self._state, CHECKOUT)) in command:
                names.add(CHECKOUT)
        return self._recorded(names)

    def _recorded(self, names: set[str]) -> set[str]:
        if self._only_worktrees:
            return {name for name in names if self._state.files.worktree_named(name)}
        return names

    def checkpoint(
        self, name: str, *, beginning: int | None = None, ending: int | None = None, reader: Reader | None = None
    ) -> str | None:
        """Take a checkpoint of one of the run's folders, for `record_sightings` to record, and return its id."""
        with self._joining:
            if name not in self._places:
                self._places = {**self._places, name: self._join(name)}
            if reader:
                is_known = (name, reader) in self._readers
                self._readers.add((name, reader))
                reader = None if is_known else reader
        _, folder, writer = self._places[name]
        return folder.checkpoint(writer, beginning=beginning, ending=ending, reader=reader)

    def _join(self, name: str) -> _Place:
        root = folder_path(self._state, name)
        journal = next(iter(self._recorder.log.store.files), None)
        writer = Writer(self._state.run_id, follows_others=str(root) in self._state.files.worktrees, journal=journal)
        if writer.follows_others and (taken := self._state.files.checkpoints.get(name)):
            latest = load_checkpoint(taken.checkpoint or "")
            writer.latest = latest if latest and latest.root == str(root) else None
        folder = self._folders.at(root)
        _trackers[folder, writer.run_id] = self
        return _Place(name, folder, writer)

    async def record_sightings(self) -> None:
        """Queue the events of the checkpoints that have been taken, in their order. It cannot be cancelled."""
        with trio.CancelScope(shield=True):
            async with self._recording:
                for name, _, writer in self._places.values():
                    while writer.sightings:
                        await self._record(name, writer.sightings.popleft())

    async def commit_sightings(self) -> None:
        """Commit that a call has begun, so that a kill cannot hide it.

        Another run's change just before it is stored first. The files that this call finds are then in the journal as
        deltas, where this run alone would have to store them whole.
        """
        await self.record_sightings()
        for _, folder, _ in self._places.values():
            if other := _trackers.get((folder, folder.latest_changer)):
                await other.record_sightings()
        with contextlib.suppress(WorkflowRunControlError):  # The log has told the run's actor.
            await self._recorder.log.flushed()

    def commit_beginning_soon(self, step: int, checkpoints: Mapping[str, str | None]) -> None:
        """Note on disk that a call has begun at these folders' checkpoints, and have the event loop commit that."""
        notes = []
        if self._is_stored:
            for name, checkpoint in checkpoints.items():
                with contextlib.suppress(OSError):  # The tool must not fail for want of it.
                    notes.append(note_begun_call(self._state.run_id, CheckpointTaken(0, name, checkpoint, (step,))))

        async def commit() -> None:
            await self.commit_sightings()
            if not self._recorder.log.failure:
                for note in notes:
                    note.unlink(missing_ok=True)

        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._start_task, commit)

    def _start_task(self, task: Callable[[], Awaitable[None]]) -> None:
        nursery = self._services.nursery
        if not nursery.cancel_scope.cancel_called:
            nursery.start_soon(task)

    async def _record(self, name: str, sighting: Sighting) -> None:
        recorder = self._recorder
        problem: object = sighting.problem
        if difference := sighting.difference:
            change, problem = await store_change(recorder.log, difference)
            if change != Change():
                event = FilesChanged(recorder.clock(), sighting.wrote, name, difference.head, change, sighting.shared)
                recorder.record_effect(event)
        now = recorder.clock()
        if problem and ("snapshot", "") not in self._state.warnings:
            recorder.record_effect(not_recorded(now, problem))
        recorder.record_effect(CheckpointTaken(now, name, sighting.checkpoint, sighting.writing))
        for step, everything in sighting.readers:
            recorder.record_effect(FilesRead(now, step, name, sighting.checkpoint, None if everything else {}))


class WritingCall:
    """One call that may write, from its first checkpoint in each folder that it reaches to its last."""

    def __init__(self, tracker: FileTracker, step: int, *, reads: bool) -> None:
        self._tracker = tracker
        self._step = step
        self._reader = Reader(step, everything=reads)
        self._lock = threading.Lock()
        self._folders: set[str] = set()
        self._noticed: set[tuple[Act, str]] = set()
        self._ended = False

    async def begin(self, cwd: Path, command: str = "") -> None:
        """Take a checkpoint of the folders that a command reaches, and commit that the call is at work in them."""
        if not self._tracker.records_any_folder():
            return
        if await in_thread(lambda: self._enter(self._tracker.folders_reached(cwd, command))):
            await self._tracker.commit_sightings()

    def notice(self, act: Act) -> None:
        """Do as `begin` does, for what a tool is about to do in the calling thread. It blocks, even the event loop."""
        try:
            where = (act, "" if os.path.isabs(act.folder) else os.getcwd())
            if where in self._noticed:
                return
            if act.command is None:
                names = self._tracker.folders_holding(Path(act.folder))
            else:
                names = self._tracker.folders_reached(Path(act.folder) if act.folder else None, act.command)
        except (OSError, ValueError):  # The tool's own call is the one to refuse such a path.
            return
        if checkpoints := self._enter(names):
            self._tracker.commit_beginning_soon(self._step, checkpoints)
        self._noticed.add(where)

    async def record_so_far(self) -> None:
        """Queue what has changed up to now. A long call does so that less of its work is unknown after a kill."""
        for name in list(self._folders):
            await in_thread(self._tracker.checkpoint, name)
        await self._tracker.record_sightings()

    async def end(self) -> None:
        """Take the last checkpoints, and queue the changes. It cannot be cancelled, and a second call does nothing."""
        self._ended = True
        if self._lock.locked() or self._folders:
            with trio.CancelScope(shield=True):
                await in_thread(self._leave)
            await self._tracker.record_sightings()

    def _enter(self, names: Iterable[str]) -> dict[str, str | None]:
        """Begin in those of these folders in which the call is not at work yet, and return their checkpoints' ids."""
        checkpoints = {}
        with self._lock:
            if self._ended:
                return {}
            for name in set(names) - self._folders:
                checkpoints[name] = self._tracker.checkpoint(name, beginning=self._step, reader=self._reader)
                self._folders.add(name)
        return checkpoints

    def _leave(self) -> None:
        with self._lock:
            while self._folders:
                self._tracker.checkpoint(self._folders.pop(), ending=self._step)
