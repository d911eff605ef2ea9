"""Makes a run's worktree again from the journal, because it was deleted or the run has come from another host.

A run may come back to a host that still has a worktree from its last stay. So each copy but the first has a random id,
in its git folder and in the journal, and only the copy that the journal names is up to date.
"""

import contextlib
import itertools
import os
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec
import trio

from atomic.journal.changes import FileEdit, FilesChanged, Head
from atomic.journal.file_events import WorktreeOpened
from atomic.values import limits
from atomic.values.settings import atomic_home
from atomic.workspace.net_changes import NetChange, net_change
from atomic.workspace.prepared_files import count_as_prepared
from atomic.workspace.rebuilding import add_tags, is_ancestor, moves_of, put_files, put_head
from atomic.workspace.repository import Repository, git_folder, text_of
from atomic.workspace.restoring import head_of
from atomic.workspace.staging import put_staged
from atomic.workspace.three_way import ReadContents
from atomic.workspace.working_files import is_safe, version_at
from atomic.workspace.worktree_lifecycle import ensure_worktree, is_vacant
from atomic.workspace.worktree_removal import forget_deleted_worktree, remove_worktree
from atomic.workspace.worktrees import Git, GitFailed, Worktree


def _copy_id_file(path: Path) -> Path:
    return git_folder(path) / "atomic-copy"


def is_up_to_date(tree: WorktreeOpened) -> bool:
    """Return whether the copy of a worktree that the journal names is here, and belongs to the run's own clone."""
    path = Path(tree.path)
    found = Repository.around(path)
    if not found or found.root != path or text_of(_copy_id_file(path)) != tree.copy:
        return False
    source = Repository.around(Path(tree.repo)) if tree.repo else None
    return source is None or source.common == found.common


async def reconnect(source: Git, tree: WorktreeOpened) -> None:
    """Connect a worktree to its repository again, if that has been renamed. Git refuses one that is not its own."""
    path = Path(tree.path)
    if (path / ".git").is_file() and not git_folder(path).exists():
        await source.attempt("worktree", "repair", path)


def new_copy(tree: WorktreeOpened) -> WorktreeOpened:
    """Return the record of a new copy of a worktree. It has the old one's path, if that is on this host and is free."""
    first = _first_path(tree)
    numbered = (first.with_name(f"{first.name}.{number}") for number in itertools.count(2))
    former = first.parent / Path(tree.path).name
    path = next(filter(is_vacant, itertools.chain([former, first], numbered)))
    return msgspec.structs.replace(tree, path=str(path), copy=os.urandom(8).hex())


def _first_path(tree: WorktreeOpened) -> Path:
    return atomic_home().resolve() / "worktrees" / (Path(tree.path).name.partition(".")[0] or "worktree")


def outdated_copies(repository: Repository, tree: WorktreeOpened) -> list[Path]:
    """Return the copies of a worktree that this clone has. Call it only if none of them is up to date."""
    first = _first_path(tree)
    copies = []
    for path in (first, *first.parent.glob(f"{first.name}.*")):
        found = Repository.around(path)
        if found and found.root == path and found.common == repository.common:
            copies.append(path)
    return copies


async def remake(
    source: Git,
    tree: WorktreeOpened,
    events: Sequence[FilesChanged],
    read: ReadContents,
    *,
    outdated: Collection[Path],
    hidden: Sequence[Path],
) -> None:
    """Make the copy that `tree` describes, with the commits and files of these changes. Its set-up is left pending.

    The `outdated` copies give up their branches. Raises `GitFailed` or `FilesConflict`, and leaves no new copy, if a
    commit or a content is missing, or the branch is checked out elsewhere.
    """
    assert tree.base
    path = Path(tree.path)
    if not await source.commit(tree.base):
        raise GitFailed(
            f"It began at commit {tree.base[:8]}, which {source.folder} lacks. "
            "Push that from where the run was, and run `git fetch` here."
        )
    repository = await source.repository()
    await forget_deleted_worktree(repository, Worktree(path, tree.branch))
    superseded = {await _take_off_branch(Git(source.processes, copy, run_hooks=False)) for copy in outdated}

    scratch = f"atomic/remaking-{tree.copy}"
    await _make_copy(source, tree, scratch, tree.base, hidden)
    git = Git(source.processes, path, run_hooks=False)
    try:
        await _take_off_branch(git)
        await git("update-ref", "-d", f"refs/heads/{scratch}")
        await put_files(git, events, await _last_versions(git, events, read))
        await _put_branches(git, tree, events, superseded)
        await put_staged(git, events, read)
        await add_tags(git, events)
    except BaseException:
        with trio.CancelScope(shield=True), contextlib.suppress(GitFailed, OSError):
            await trio.to_thread.run_sync(shutil.rmtree, path)  # It was never handed out, so it holds nobody's work.
            await forget_deleted_worktree(repository, Worktree(path, scratch))
        raise


async def remake_bare(source: Git, tree: WorktreeOpened, hidden: Sequence[Path]) -> None:
    """Make the copy that `tree` describes, with only what its branch has here, or on a new branch of that name."""
    await _make_copy(source, tree, tree.branch, None, hidden)


async def _make_copy(source: Git, tree: WorktreeOpened, branch: str, base: str | None, hidden: Sequence[Path]) -> None:
    path = Path(tree.path)
    await ensure_worktree(
        source.processes, source.folder, path, branch=branch, base=base, hidden=hidden, needs_setup=True
    )
    _copy_id_file(path).write_text(tree.copy)


async def _take_off_branch(git: Git) -> str | None:
    """Detach a worktree's head, and return the branch that it was on."""
    head = await head_of(git)
    if head.commit:
        await git("update-ref", "--no-deref", "HEAD", head.commit)
    return head.branch


async def _last_versions(git: Git, events: Sequence[FilesChanged], read: ReadContents) -> NetChange:
    """Return the change that gives each file of a new worktree the last version that these events recorded."""
    final = {path: edit.after for event in events for path, edit in event.change.files.items()}

    def edits() -> dict[str, FileEdit]:
        return {path: FileEdit(version_at(git.folder, path), final[path]) for path in filter(is_safe, final)}

    moves = [event for event in events if event.change.heads]
    heads = (await net_change(git.processes, moves, read)).heads
    return NetChange(await trio.to_thread.run_sync(edits), read, heads=heads)


async def _put_branches(
    git: Git, tree: WorktreeOpened, events: Sequence[FilesChanged], superseded: Collection[str | None]
) -> None:
    """Put the branches that the worktree was on where it left them, and check out the last.

    A branch that has someone else's commits keeps them, unless it is `superseded`: then an outdated copy has them.
    """
    heads = [Head(tree.branch, tree.base), *(move.after for move in moves_of(events, ""))]
    own_commits = {head.commit for head in heads}

    async def may_move(head: Head) -> bool:
        tip = await git.commit(f"refs/heads/{head.branch}")
        if not tip or tip in own_commits or head.branch in superseded:
            return True
        return await is_ancestor(git, tip, str(head.commit))

    last = heads[-1]
    committed_on = {tree.branch, *(move.after.branch for move in moves_of(events, "") if move.commits)}
    for branch, head in {head.branch: head for head in heads}.items():
        if branch and branch != last.branch and branch in committed_on and head.commit and await may_move(head):
            await git.attempt("branch", "--quiet", "--force", "--no-track", "--", branch, head.commit)
    if last.branch is None or await may_move(last):
        await put_head(git, last)
    else:
        await put_head(git, Head(None, last.commit))
        await git("switch", "--quiet", "--end-of-options", last.branch)


async def discard(git: Git, events: Sequence[FilesChanged], successor: Path) -> str | None:
    """Remove an outdated copy and return `None`, or keep it and return why. What the journal has is no reason."""
    stored = {
        (path, edit.after)
        for event in events
        for path, edit in event.change.files.items()
        if edit.after and edit.after.size <= limits.STORED_FILE_BYTES and is_safe(path)
    }

    def mark_stored_files() -> None:
        paths = {path for path, _ in stored}
        count_as_prepared(git.folder, [path for path in paths if (path, version_at(git.folder, path)) in stored])

    await trio.to_thread.run_sync(mark_stored_files)
    return await remove_worktree(git.processes, git.folder, applied_to=successor)
