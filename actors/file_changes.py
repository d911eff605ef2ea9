"""Puts a change to files into a run's journal, with the contents that it names."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from atomic.actors.journal_writer import RunLog, in_thread
from atomic.agent.services import Services
from atomic.journal.changes import Change, CheckpointTaken, FilesChanged
from atomic.journal.contents import NewContent
from atomic.journal.events import Warned
from atomic.values import limits
from atomic.values.errors import AtomicError, WorkflowRunControlError
from atomic.workspace.checkpoint_store import load_checkpoint, local_contents
from atomic.workspace.commits import with_commits
from atomic.workspace.folders import folder_path
from atomic.workspace.writers import Difference, SharedFolders, Sighting, Writer

_BYTES_AT_ONCE = 32 * 2**20
"""Roughly how much of a large change is in memory at one time."""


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
    edits = difference.change.files.values()
    earlier = {edit.after.content: edit.before.content for edit in edits if edit.before and edit.after}
    sides = ([edit.before for edit in edits], [edit.after for edit in edits])
    for versions, (checkpoint, git_folders) in zip(sides, difference.checkpoints, strict=True):
        sizes = {each.content: each.size for each in versions if each and each.size <= limits.STORED_FILE_BYTES}
        for ids in _portions({id: sizes[id] for id in await log.lacking(sizes.keys())}):
            found = await in_thread(local_contents, checkpoint, git_folders.values(), ids)
            is_new = versions is sides[1]
            await log.keep([NewContent(id, data, earlier.get(id) if is_new else None) for id, data in found.items()])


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
