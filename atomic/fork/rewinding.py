"""Finds a run's files as they were before one of its steps, and puts them into a worktree for a fork."""

from collections.abc import Collection, Mapping
from pathlib import Path

import attrs
import msgspec

from atomic.actors.journal_writer import in_thread
from atomic.actors.worktrees import make_worktree
from atomic.agent.services import Services
from atomic.control.files.history import History
from atomic.fork.source_changes import reads_of
from atomic.journal.changes import CHECKOUT, Change, FilesChanged
from atomic.journal.file_events import WorktreeOpened
from atomic.journal.state import Node, RunState
from atomic.values.errors import AtomicError, InvalidInput
from atomic.workspace.checkpoint_store import CheckpointStore, contents_of, load_checkpoint
from atomic.workspace.checkpoints import Checkpoint, change_between
from atomic.workspace.merging import carry_out, plan
from atomic.workspace.net_changes import net_change
from atomic.workspace.rebuilding import put_files
from atomic.workspace.released_changes import released_checkpoint
from atomic.workspace.scanning import FolderScanner
from atomic.workspace.worktrees import Git


@attrs.frozen
class FilesBefore:
    """A run's checkout as it was before one of its steps."""

    checkpoint: Checkpoint | None
    """`None` if the run took none there, or this host does not have it."""
    changes: int
    """How many of the run's changes it holds."""
    later: tuple[FilesChanged, ...]
    """What this step and those after it went on to change there."""


def files_before(state: RunState, history: History, step: Node) -> FilesBefore:
    """Return the run's checkout as it was before a step. It blocks.

    That is the checkpoint from which the first call of this step or a later one started, or else the run's last.
    """
    starts = [
        (earlier_changes, read.step, read.checkpoint)
        for read, earlier_changes in reads_of(state, history)
        if read.step >= step.index and read.folder == CHECKOUT and read.checkpoint
    ]
    later = [
        position
        for position, event in enumerate(history.events)
        if event.folder == CHECKOUT and any(each >= step.index for each in event.steps)
    ]
    undone = tuple(history.events[position] for position in later)
    changes = min(later, default=len(history.events))
    if starts and min(starts)[0] <= changes:
        changes, _, checkpoint = min(starts)
        return FilesBefore(load_checkpoint(checkpoint), changes, undone)
    if state.files.released:
        return FilesBefore(released_checkpoint(state, step), changes, undone)
    last = state.files.checkpoints.get(CHECKOUT)
    return FilesBefore(load_checkpoint(last.checkpoint or "") if last and not later else None, changes, undone)


async def take_checkpoint(services: Services, run_id: str, root: Path) -> Checkpoint:
    """Return the state of a folder now. It is kept for as long as the run with this id exists."""

    def take() -> Checkpoint:
        scanner = FolderScanner(root, CheckpointStore([run_id]), services.hidden)
        try:
            return scanner.take()
        finally:
            scanner.close()

    return await in_thread(take)


@attrs.frozen
class Restored:
    """A worktree with a run's earlier files."""

    checkpoint: Checkpoint
    opened: WorktreeOpened
    """Records it as the folder of the run for which it was made."""
    uncommitted: Change
    """How its files differ from its commit."""


async def worktree_with(before: FilesBefore, history: History, root: Path, services: Services, run_id: str) -> Restored:
    """Make a worktree of the repository at `root` for the run with this id, with the files as they were.

    Without the checkpoint, it has today's files with the later changes taken out. Raises `InvalidInput` if the files
    cannot be had, and then leaves no worktree.
    """
    wanted = before.checkpoint or await take_checkpoint(services, run_id, root)
    undone = await net_change(services.processes, () if before.checkpoint else before.later, history.read)
    head = undone.heads[""].before if "" in undone.heads else wanted.head
    if head is None or head.commit is None:
        raise InvalidInput(f"{root} had no commit in git then, so its files cannot be restored.")
    tree = await make_worktree(services, run_id, "fork", root, base=head.commit, needs_setup=True)
    git = Git(services.processes, tree.path, run_hooks=False)
    try:
        committed = await take_checkpoint(services, run_id, tree.path)
        await put_checkpoint(git, wanted, committed)
        await carry_out(await plan(services.processes, tree.path, undone.reversed()))
    except AtomicError as error:
        await Git(services.processes, root).attempt("worktree", "remove", "--force", "--force", tree.path)
        await Git(services.processes, root).attempt("branch", "--delete", "--force", tree.branch)
        raise InvalidInput(f"The files cannot be restored as they were. {error}") from None
    opened = WorktreeOpened(
        services.clock(), str(tree.path), tree.branch, False, CHECKOUT, repo=str(root), base=head.commit
    )
    restored = await take_checkpoint(services, run_id, tree.path)
    return Restored(restored, opened, Change(change_between(committed, restored).files))


async def put_checkpoint(git: Git, wanted: Checkpoint, present: Checkpoint) -> None:
    """Give a new worktree the files of a checkpoint, and its submodules' commits."""

    async def read(ids: Collection[str]) -> Mapping[str, bytes]:
        return await in_thread(contents_of, wanted, ids)

    change = change_between(present, wanted)
    submodules = {name: move for name, move in change.heads.items() if name and move.before.commit != move.after.commit}
    events = [FilesChanged(0, (), CHECKOUT, wanted.head, msgspec.structs.replace(change, heads=submodules))]
    await put_files(git, events, await net_change(git.processes, events, read))
