"""Removes a worktree if nothing would be lost with it, and otherwise says what would."""

import filecmp
import os
from pathlib import Path

import trio

from atomic.system.processes import Processes
from atomic.workspace.prepared_files import PreparedFiles
from atomic.workspace.private_refs import PrivateRefs
from atomic.workspace.repository import Repository, git_folder, text_of
from atomic.workspace.submodules import has_own_commits, repositories_in, submodules_of
from atomic.workspace.worktree_lifecycle import is_vacant, reuse_or_clear, worktree_lock
from atomic.workspace.worktrees import Git, Worktree

_CACHES = (
    *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".dmypy.json", ".pytype"),
    *(".eslintcache", ".stylelintcache", ".parcel-cache", ".sass-cache", ".turbo", ".gradle", ".DS_Store"),
)
"""The names of files and folders that tools make again by themselves, and in which nobody keeps work."""
_DETACHED_AT = "atomic-detached-at"
"""The file in a worktree's git folder with the commit at which Atomic took the worktree off its branch."""


def _is_same_in(copy: Path, original: Path) -> bool:
    """Return whether two paths hold the same bytes, or the same link, or nothing."""
    if copy.is_symlink() or original.is_symlink():
        return copy.is_symlink() and original.is_symlink() and copy.readlink() == original.readlink()
    if copy.is_file() and original.is_file():
        return filecmp.cmp(copy, original, shallow=False)
    return not copy.exists() and not original.exists()


async def _has_uncommitted_work(git: Git, prepared: PreparedFiles, applied_to: Path | None) -> bool:
    """Return whether `git status` shows anything but unstaged files that are as prepared, or as in `applied_to`."""
    # A submodule's files are judged on their own, so only a change of its commit counts here.
    status = await git("status", "--porcelain", "-z", "--untracked-files=all", "--ignore-submodules=dirty")

    def is_work(row: str) -> bool:
        name = row[3:]
        if not row.startswith(("?? ", " M ", " D ")) or "\ufffd" in name:
            return True
        if prepared.has_unchanged(git.folder / name):
            return False
        return applied_to is None or not _is_same_in(git.folder / name, applied_to / name)

    return await trio.to_thread.run_sync(lambda: any(is_work(row) for row in status.split("\0") if row))


async def _holds_unseen_work(git: Git, prepared: PreparedFiles) -> bool:
    """Return whether there are files that `git status` passes over, apart from caches and prepared files.

    These are the ignored files, and those that the index marks as assume-unchanged or skip-worktree.
    """
    ignored = await git("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    names = [name for name in ignored.split("\0") if name]
    if any("\ufffd" in name for name in names):  # A name that is not UTF-8 cannot be looked up from this listing.
        return True
    tracked = await git("ls-files", "-z", "-v")
    names += [row[2:] for row in tracked.split("\0") if row and not row.startswith("H ")]
    return await trio.to_thread.run_sync(lambda: any(_is_work(git.folder, name, prepared) for name in names))


def _is_work(root: Path, name: str, prepared: PreparedFiles) -> bool:
    """Return whether this path is, or holds, a file that is neither part of a known cache nor as it was prepared."""
    path = root / name
    if any(part in _CACHES for part in Path(name).parts):
        return False
    if path.is_dir() and not path.is_symlink():
        return any(_is_work(path, child, prepared) for child in os.listdir(path))
    return os.path.lexists(path) and not prepared.has_unchanged(path)


async def _work_in(git: Git, prepared: PreparedFiles, applied_to: Path | None = None) -> str | None:
    """Return what a checkout or a submodule of it holds that exists nowhere else, as words that follow "it has"."""
    if await _has_uncommitted_work(git, prepared, applied_to):
        return "uncommitted changes"
    if await _holds_unseen_work(git, prepared):
        return "files that git ignores"
    submodules = []
    for path in await submodules_of(git):
        folder = git.folder / path
        if (folder / ".git").exists():
            submodules.append(Git(git.processes, folder))
        elif not is_vacant(folder):  # Git shows no file in the folder of a submodule that is not initialised.
            return "files in a submodule that is not initialised"
    if repositories_in(git_folder(git.folder) / "modules") != {git_folder(each.folder) for each in submodules}:
        return "a repository that is not one of its submodules"
    for submodule in submodules:
        if await has_own_commits(submodule) or await _work_in(submodule, prepared):
            return "work in a submodule"
    return None


def _open_every_folder(root: Path) -> None:
    """Raise `PermissionError` if a folder under this one cannot be listed. Git takes such a folder for empty."""

    def refuse(error: OSError) -> None:
        if isinstance(error, PermissionError):
            raise error

    for _ in os.walk(root, onerror=refuse):
        pass


async def _has_commits_on_no_branch(git: Git) -> bool:
    detached_at = text_of(git_folder(git.folder) / _DETACHED_AT).split()
    return bool(await git("rev-list", "-1", "HEAD", "--not", "--branches", "--remotes", *detached_at))


async def remove_worktree(
    processes: Processes, path: Path, *, applied_to: Path | None = None, dry_run: bool = False
) -> str | None:
    """Remove a worktree, and return `None`, or keep it and return why. Its branch stays.

    It is kept if it has uncommitted work, ignored files other than caches, commits on no branch, or work in a
    submodule. The files that it was prepared with count only if they have changed, and uncommitted changes only if
    the checkout `applied_to` lacks them.
    """
    if not path.exists():
        return None
    git = Git(processes, path)
    repository = await git.repository()
    private = PrivateRefs.of(repository)
    async with worktree_lock(repository):
        if private and not await trio.to_thread.run_sync(private.synchronize):
            return "git refused to publish a branch that its agent changed"
        if await _has_commits_on_no_branch(git):
            return "it has commits that are on no branch"
        prepared = await trio.to_thread.run_sync(PreparedFiles.of, repository.root)
        try:
            await trio.to_thread.run_sync(_open_every_folder, repository.root)
            if work := await _work_in(Git(processes, repository.root), prepared, applied_to):
                return f"it has {work}"
        except PermissionError:
            return "it has files that cannot be read"
        if (repository.own / "locked").exists():
            return "it is locked"
        if dry_run:
            return None
        # Git refuses any worktree with a submodule unless it is forced.
        removal = await git.attempt("worktree", "remove", "--force", path.resolve())
        if removal.exit_code:
            return f"git refused to remove it: {removal.stderr.strip()}"
        if private:
            await trio.to_thread.run_sync(private.remove)
        return None


async def forget_deleted_worktree(repository: Repository, tree: Worktree) -> None:
    """Remove what git and Atomic still keep for a worktree whose folder is gone, which frees its branch."""
    async with worktree_lock(repository):
        await trio.to_thread.run_sync(reuse_or_clear, repository, tree.path, tree.branch)
    if private := PrivateRefs.of(Repository(tree.path, repository.common / "worktrees", repository.common)):
        await trio.to_thread.run_sync(private.remove)


async def detach(processes: Processes, path: Path) -> None:
    """Take a worktree off its branch, which can then be checked out elsewhere. No file changes."""
    git = Git(processes, path, run_hooks=False)
    commit = await git.commit("HEAD")
    (git_folder(path) / _DETACHED_AT).write_text(commit)
    await git("update-ref", "--no-deref", "-m", "atomic: the run has ended", "HEAD", commit)
