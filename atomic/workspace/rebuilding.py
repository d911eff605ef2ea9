"""Does again, in a worktree, what recorded changes did in another: their files, and their commits."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
import trio

from atomic.journal.changes import FilesChanged, Head, HeadMove
from atomic.system.processes import Processes
from atomic.workspace.merging import carry_out, plan
from atomic.workspace.net_changes import NetChange, net_change
from atomic.workspace.repository import object_format_of
from atomic.workspace.staging import put_staged
from atomic.workspace.three_way import ReadContents
from atomic.workspace.working_files import first_non_folder, is_safe
from atomic.workspace.worktrees import Git, GitFailed


def git_in(git: Git, repository: str) -> Git | None:
    """Return git for "", which is the folder's own repository, or for a submodule. `None` if that is not there."""
    if not repository:
        return git
    if not is_safe(repository) or first_non_folder(git.folder, f"{repository}/.git"):
        return None
    folder = git.folder / repository
    return attrs.evolve(git, folder=folder) if (folder / ".git").exists() else None


def moves_of(events: Sequence[FilesChanged], repository: str) -> Iterator[HeadMove]:
    """Yield the moves of one repository's head, in order."""
    return (event.change.heads[repository] for event in events if repository in event.change.heads)


async def is_ancestor(git: Git, earlier: str, later: str) -> bool:
    """Return whether `later` is the commit `earlier`, or comes after it. Both must be known here."""
    return not (await git.attempt("merge-base", "--is-ancestor", "--end-of-options", earlier, later)).exit_code


async def add_commits(git: Git, moves: Sequence[HeadMove], read: ReadContents) -> None:
    """Give a repository the commits that these moves made. Raises `GitFailed` if it still lacks the last one."""
    for move in moves:
        commit = move.after.commit
        if move.commits and commit and not await git.commit(commit):
            for pack in (await read([move.commits])).values():
                await _add_pack(git, pack, object_format_of(commit))
    last = moves[-1].after.commit
    if last and not await _has_all_objects(git, last):
        raise GitFailed(
            f"The commit {last[:8]} needs commits that neither this clone nor the journal has. "
            "Push them from where the run was, and run `git fetch` here."
        )


async def _has_all_objects(git: Git, commit: str) -> bool:
    """Return whether a repository has this commit, with its files and its history."""
    done = await git.attempt("rev-list", "--quiet", "--objects", "--not", "--all", "--not", "--end-of-options", commit)
    return done.exit_code == 0


async def _add_pack(git: Git, pack: bytes, object_format: str) -> None:
    """Store a pack's objects, if the repository has those that they build on."""
    with tempfile.NamedTemporaryFile(prefix="atomic-commits-") as bundle:
        # A pack becomes a bundle by this heading, and git reads a bundle from a file.
        heading = f"# v3 git bundle\n@object-format={object_format}\n\n".encode()
        await trio.Path(bundle.name).write_bytes(heading + pack)
        await git.attempt("bundle", "unbundle", bundle.name)


async def add_tags(git: Git, events: Sequence[FilesChanged]) -> None:
    """Make each tag of these changes that is missing here, if its commit is present. No tag is moved."""
    tags = {name: tag for event in events for name, tag in event.change.tags.items()}
    for name, tag in tags.items():
        if not await git.commit(f"refs/tags/{name}") and (commit := await git.commit(tag.commit)):
            target = await git("mktag", input=tag.annotation) if tag.annotation else commit
            await git("update-ref", f"refs/tags/{name}", target, "")


async def put_head(git: Git, head: Head) -> None:
    """Have a repository's head and index be at this commit, on this branch. The working files stay as they are."""
    if head.commit:
        await git("update-ref", "--no-deref", "HEAD", await git.commit(head.commit))
        await git("reset", "--quiet")
        if head.branch:
            await git("branch", "--quiet", "--force", "--no-track", "--", head.branch, "HEAD")
            await git("switch", "--quiet", "--end-of-options", head.branch)


async def put_files(git: Git, events: Sequence[FilesChanged], change: NetChange) -> None:
    """Give a worktree the net `change` of these events, their commits, and their submodules' heads.

    Its own head is left to the caller. Raises `FilesConflict` or `GitFailed` before it changes any file or ref.
    """
    found = {name: inside for name in change.heads if (inside := git_in(git, name))}
    for name, inside in found.items():
        await add_commits(inside, list(moves_of(events, name)), change.read)
    await carry_out(await plan(git.processes, git.folder, change))
    for name, inside in found.items():
        if name:
            await put_head(inside, change.heads[name].after)


async def rebuild(processes: Processes, folder: Path, events: Sequence[FilesChanged], read: ReadContents) -> None:
    """Repeat another worktree's changes in the one at `folder`. Their commits go on the branch that this one is on.

    Raises `FilesConflict` or `GitFailed`, and changes no file or ref, if a file conflicts, if the commits were made on
    another commit than the one that is checked out, or if the changes end on another branch than they began on.
    Doing it twice is harmless, so a process that is killed before it records the result may begin again.
    """
    git = Git(processes, folder, run_hooks=False)
    change = await net_change(processes, events, read)
    for name, move in change.heads.items():
        inside = git_in(git, name)
        if inside is None or await inside.commit("HEAD") not in (move.before.commit, move.after.commit):
            raise GitFailed(f"{folder / name} is not at the commit on which these changes were made.")
    own = change.heads.get("")
    if own and own.before.branch != own.after.branch:
        raise GitFailed("These changes switched to another branch, which two worktrees cannot share.")
    with trio.CancelScope(shield=True):
        await put_files(git, events, change)
        if own and own.after.commit:
            await git("reset", "--quiet", await git.commit(own.after.commit), "--")
        await put_staged(git, events, read)
