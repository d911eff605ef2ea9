"""Puts a change to files into a run's journal, with the contents that it names."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from atomic.actors.journal_writer import RunLog, in_thread
from atomic.agent.services import Services
from atomic.journal.changes import Change, CheckpointTaken, FilesChanged, FileVersion
from atomic.journal.contents import NewContent
from atomic.journal.events import Warned
from atomic.journal.state import RunState
from atomic.values import limits
from atomic.values.errors import AtomicError, WorkflowRunControlError
from atomic.workspace.checkpoint_store import load_checkpoint, local_contents
from atomic.workspace.commits import with_commits
from atomic.workspace.folders import folder_path
from atomic.workspace.writers import Difference, SharedFolders, Sighting, Writer

_BYTES_AT_ONCE = 32 * 2**20
"""Roughly how much of a large change is in memory at one time."""
_CHANGES_SEARCHED = 200
"""How far back a file's earlier version is looked for, so that a step costs no more in a long run."""


def not_recorded(at: float, reason: object) -> Warned:
    """Return the warning that a change is missing from the journal, wholly or in part. The work itself goes on."""
    text = f"A change to files could not be recorded, so diff, undo, resume and fork will not know of it: {reason}"
    return Warned(at, "snapshot", text)


async def store_change(log: RunLog, difference: Difference) -> tuple[Change, Exception | None]:
    """Store the contents and commits of a change. Return it as it is to be recorded, and what went wrong if any did."""
    change = difference.change
    try:
        await _store_files(log, difference)
        if change.heads or difference.new_tags:
            git_folders = difference.checkpoints[-1][1]
            change, packs = await in_thread(with_commits, change, difference.new_tags, difference.head, git_folders)
            await log.keep([NewContent(id, pack) for id, pack in packs.items()])
    except (AtomicError, OSError) as error:
        return change, error
    return change, None


async def _store_files(log: RunLog, difference: Difference) -> None:
    """Store the files as they were and as they are, each as a delta against the version before it if that is known."""
    files = difference.change.files
    befores = {path: edit.before for path, edit in files.items() if edit.before}
    afters = {path: edit.after for path, edit in files.items() if edit.after}
    before, after = difference.checkpoints
    await _store_versions(log, befores, before, lambda paths: _as_the_run_left(log.state, paths))
    await _store_versions(log, afters, after, lambda _paths: befores)


async def _store_versions(
    log: RunLog,
    versions: Mapping[str, FileVersion],
    checkpoint: tuple[str, Mapping[str, str]],
    earlier_versions: Callable[[set[str]], Mapping[str, FileVersion]],
) -> None:
    checkpoint_id, git_folders = checkpoint
    paths = {each.content: path for path, each in versions.items() if each.size <= limits.STORED_FILE_BYTES}
    lacking = {paths[id] for id in await log.lacking(paths.keys())}
    like = {versions[path].content: old.content for path, old in earlier_versions(lacking).items() if path in lacking}
    for ids in _portions({versions[path].content: versions[path].size for path in lacking}):
        found = await in_thread(local_contents, checkpoint_id, git_folders.values(), ids)
        await log.keep([NewContent(id, data, like.get(id)) for id, data in found.items()])


def _as_the_run_left(state: RunState, paths: set[str]) -> dict[str, FileVersion]:
    """Return the latest versions that the run has recorded of these files, which someone else may have edited since."""
    found: dict[str, FileVersion] = {}
    for event in reversed(state.files.changes[-_CHANGES_SEARCHED:] if paths else ()):
        for path in paths & event.change.files.keys():
            if version := event.change.files[path].after:
                found.setdefault(path, version)
    return found


def _portions(sizes: Mapping[str, int]) -> Iterator[list[str]]:
    portion: list[str] = []
    total = 0
    for id, size in sizes.items():
        portion.append(id)
        total += size
        if total > _BYTES_AT_ONCE:
            yield portion
            portion, total = [], 0
    if portion:
        yield portion


async def record_cut_off_calls(log: RunLog, services: Services) -> None:
    """Record what changed since a kill cut a run's writing calls off. It is shared, as anyone may have written since.

    Call this before the run's changes are judged. Nothing can be learned on another host, or of a folder that is gone.
    Such a call stays open, for the host that can tell, until the run takes another checkpoint of that folder.
    """
    state = log.state
    at = state.updated_at  # A later time would hide how long the run was without a process.
    for name, taken in state.files.cut_off.items():
        sighting = await in_thread(_since, taken, folder_path(state, name), state.run_id, services.shared_folders)
        if sighting is None or sighting.checkpoint is None:
            continue
        if difference := sighting.difference:
            change, problem = await store_change(log, difference)
            log.append(FilesChanged(at, taken.writing, name, difference.head, change, shared=True))
            if problem:
                log.append(not_recorded(at, problem))
        log.append(CheckpointTaken(at, name, sighting.checkpoint))
    with contextlib.suppress(WorkflowRunControlError):  # The log keeps its failure, for whoever uses it next.
        await log.flushed()


def _since(taken: CheckpointTaken, root: Path, run_id: str, folders: SharedFolders) -> Sighting | None:
    """Return what a new checkpoint shows to have changed, if this host took the earlier one of this folder."""
    before = load_checkpoint(taken.checkpoint or "")
    if before is None or before.root != str(root):
        return None
    writer = Writer(run_id, follows_others=True, latest=before)
    folders.at(root).checkpoint(writer)
    return writer.sightings.pop()
