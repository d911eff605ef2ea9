"""Tells whether the steps of a run have edited a workflow. Such an edit is an agent's, and must not run unconfined."""

import contextlib
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from atomic.actors.journal_writer import read_state
from atomic.control.host import Host
from atomic.journal.changes import CHECKOUT, FilesChanged
from atomic.journal.state import RunState
from atomic.values.errors import WorkflowRunStorageError
from atomic.values.records import load
from atomic.workspace.checkpoint_store import load_checkpoint
from atomic.workspace.folders import folder_path
from atomic.workspace.plain_git import PlainGit
from atomic.workspace.repository import Repository
from atomic.workspace.worktrees import GitFailed

_RUNS_AT_ONCE = 1000


def edit_by_run(state: RunState, root: Path, path: Path) -> str | None:
    """Return a clause if the run's own steps may have changed this file of its workflow. This blocks.

    `root` is the project's folder on this host, and `path` starts from there.
    """
    file = root / path
    changes = list(_changes_to(state, path, file, state.code.since))
    if not all(event.shared for event in changes):
        return f"the run's own steps edited {path}"
    if changes or _has_open_call(state, file) or _was_written_unseen(state, file):
        return f"the run's own steps may have edited {path}"
    return None


class _Edit(NamedTuple):
    at: float
    run_id: str
    is_certain: bool


class OtherRunsEdits:
    """Looks among all the project's runs for one that wrote a file, once for each time that the file was written."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._lock = threading.Lock()
        self._found: dict[Path, tuple[float, list[_Edit]]] = {}

    def edit_since(self, state: RunState, path: Path) -> str | None:
        """Return a clause if another run may have changed a file since this run came to its code. This blocks."""
        try:
            written_at = (self._host.root / path).stat().st_ctime
        except OSError:
            return None
        with self._lock:
            if path not in self._found or self._found[path][0] != written_at:
                self._found[path] = written_at, list(self._edits(path, written_at))
            _, edits = self._found[path]
        for edit in edits:
            if edit.run_id != state.run_id and edit.at >= state.code.chosen_at:
                verb = "edited" if edit.is_certain else "may have edited"
                return f"the steps of run {edit.run_id[:8]} {verb} {path}"
        return None

    def _edits(self, path: Path, written_at: float) -> Iterator[_Edit]:
        file = self._host.root / path
        for state, has_owner in self._runs_unfinished_at(written_at):
            # A killed call stays open until its run is resumed, which must not hold every later edit back.
            is_its_workflow = state.code.current and any(Path(each.path) == path for each in state.code.current.files)
            if (has_owner or is_its_workflow) and _has_open_call(state, file):
                yield _Edit(written_at, state.run_id, is_certain=False)
            if has_owner or state.updated_at >= written_at:
                for event in _changes_to(state, path, file, since=0):
                    yield _Edit(event.at, state.run_id, is_certain=not event.shared)
                if _was_written_unseen(state, file):
                    yield _Edit(written_at, state.run_id, is_certain=False)

    def _runs_unfinished_at(self, time: float) -> Iterator[tuple[RunState, bool]]:
        """Yield the state of each run that had begun by then and not ended, and whether a process has it now."""
        store = self._host.store
        row = 0
        while listings := store.scan(self._host.project, row, _RUNS_AT_ONCE):
            row = listings[-1].row
            for listing in listings:
                ended_ms = load(listing.summary).get("endedAt") if listing.summary else None
                if listing.created_at <= time and (ended_ms is None or ended_ms + 1 >= 1000 * time):
                    with contextlib.suppress(WorkflowRunStorageError):  # It is damaged, or has just been deleted.
                        yield read_state(store, listing.run_id), listing.owner is not None


def _changes_to(state: RunState, path: Path, file: Path, since: int) -> Iterator[FilesChanged]:
    """Yield the changes of the run's steps to a file, after its first `since`. `path` is from the project's root."""
    names: dict[str, set[str]] = {}
    for event in state.files.changes[since:]:
        if event.folder not in names:
            top = folder_path(state, event.folder)
            inside = [each for each in (file, file.resolve(), Path(state.root, path)) if each.is_relative_to(top)]
            names[event.folder] = {each.relative_to(top).as_posix() for each in inside}
            if event.folder == CHECKOUT and not top.is_dir():  # The run comes from another host.
                names[event.folder].add(path.as_posix())
        change = event.change
        if event.steps and any(name in change.files or name in change.appeared for name in names[event.folder]):
            yield event


def _has_open_call(state: RunState, file: Path) -> bool:
    """Return whether a writing call on this host, whose changes are not recorded yet, could have reached the file."""
    return any(
        file.resolve().is_relative_to(folder_path(state, name)) and load_checkpoint(taken.checkpoint or "")
        for name, taken in state.files.cut_off.items()
    )


def _was_written_unseen(state: RunState, file: Path) -> bool:
    """Return whether git ignores a file, so that no checkpoint has its bytes, and it changed while a step worked."""
    try:
        changed_at = file.stat().st_ctime
    except OSError:
        return False
    steps = (node for node in state.nodes if node.start.kind in ("tool", "stage", "prompt") and not node.start.block)
    if changed_at < state.code.chosen_at or not any(
        node.start.at <= changed_at <= (node.ended_at or math.inf) for node in steps
    ):
        return False
    repository = Repository.around(file.parent)
    if repository is None:
        return False
    name = os.fsencode(f"./{file.relative_to(repository.root)}")
    try:
        return bool(PlainGit.of(repository)("check-ignore", "--stdin", "-z", input=name, accept=1))
    except (GitFailed, OSError):
        return True
