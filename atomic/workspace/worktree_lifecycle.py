"""Makes the git worktrees of stages and runs, and removes those that hold no work."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import trio

from atomic.system.processes import Processes
from atomic.workspace.prepared_files import PreparedFiles, copy_included
from atomic.workspace.private_refs import PrivateRefs
from atomic.workspace.repository import Repository, git_folder, text_of
from atomic.workspace.submodules import clone_submodules, has_own_commits, repositories_in, submodules_of
from atomic.workspace.worktrees import Git, GitFailed, Worktree

_UNFINISHED_LOCK_REASONS = ("initializing", "added with --lock")
"""Git's words for the lock on a worktree that is being made."""
_CACHES = (
    *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".dmypy.json", ".pytype"),
    *(".eslintcache", ".stylelintcache", ".parcel-cache", ".sass-cache", ".turbo", ".gradle", ".DS_Store"),
)
"""The names of files and folders that tools make again by themselves, and in which nobody keeps work."""


@contextlib.asynccontextmanager
async def _worktree_lock(repository: Repository) -> AsyncIterator[None]:
    """Hold the repository's lock between processes, since git fails on a worktree that another git is changing."""
    # The lock is on the folder itself. `filelock.FileLock` needs a file, which would stay in the user's repository.
    descriptor = os.open(repository.common, os.O_RDONLY)
    try:
        pause = 0.005
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            pause = min(pause * 1.3, 0.2)
            await trio.sleep(pause)
        yield
    finally:
        os.close(descriptor)


async def ensure_worktree(
    processes: Processes,
    repo: Path,
    path: Path,
    *,
    branch: str,
    base: str | None,
    hidden: Sequence[Path] = (),
    needs_setup: bool = False,
) -> Worktree:
    """Return the worktree at `path`, making it first if it is missing or half-made.

    A new one gets the checkout's submodules, and the files that `.worktreeinclude` names apart from those in `hidden`.
    With `needs_setup`, it also gets its `pending_setup_marker`.

    If `branch` does not exist, it starts at `base`, or else at HEAD. Raise `GitFailed` if `repo` is not a repository,
    the branch or base cannot be used, or something else is at `path`.
    """
    git = Git(processes, repo, run_hooks=False)  # A hook could fail, wait for a terminal, or lock the worktree.
    path = path.resolve()
    repository = await git.repository()
    if branch.startswith("-") or (await git.attempt("check-ref-format", f"refs/heads/{branch}")).exit_code:
        raise GitFailed(f"Git does not allow a branch named {branch!r}.")
    async with _worktree_lock(repository):
        if await trio.to_thread.run_sync(_reuse_or_clear, repository, path, branch):
            return Worktree(path, branch)
        if await git.commit(f"refs/heads/{branch}"):
            arguments = ["--", str(path), branch]
        elif start := await git.commit(base or "HEAD"):
            arguments = ["-b", branch, "--", str(path), start]
        elif await git.commit("HEAD"):
            raise GitFailed(f"{repo} has no branch, tag or commit {base!r} for the worktree to start from.")
        else:
            raise GitFailed(f"{repo} has no commit yet, and a worktree needs one to start from.")
        repository.exclude([path])
        inside = Git(processes, path, run_hooks=False)
        try:
            await git("worktree", "add", "--quiet", "--lock", *arguments)
            await clone_submodules(repository.root, inside)
            await copy_included(repository.root, inside, hidden)
            if needs_setup:
                pending_setup_marker(path).touch()
            await git("worktree", "unlock", path)
        except BaseException:
            with trio.CancelScope(shield=True), contextlib.suppress(GitFailed, OSError):
                await trio.to_thread.run_sync(_reuse_or_clear, repository, path, branch)
            raise
    return Worktree(path, branch)


def pending_setup_marker(path: Path) -> Path:
    """Return the file that exists from the making of a worktree until its set-up command has succeeded."""
    return git_folder(path) / "atomic-setup-pending"


def _reuse_or_clear(repository: Repository, path: Path, branch: str) -> bool:
    """Return whether a whole worktree is at `path`, and remove what is left of a half-made or deleted one."""
    for pointer in list(repository.common.glob("worktrees/*/gitdir")):
        own = pointer.parent
        if (own / os.fsdecode(pointer.read_bytes().strip())).resolve() != path / ".git":
            continue
        if text_of(own / "locked").strip() in _UNFINISHED_LOCK_REASONS:
            shutil.rmtree(path, ignore_errors=True)  # It was never handed out, so it holds nobody's work.
            (repository.common / f"refs/heads/{branch}.lock").unlink(missing_ok=True)
        if private := PrivateRefs.of(Repository(path, own, repository.common)):
            private.synchronize()  # The machine may have stopped between an agent's commit and its publication.
        if (path / ".git").exists():
            return True
        if _is_vacant(path):
            shutil.rmtree(own)
    if not _is_vacant(path):
        raise GitFailed(f"{path} is in the way: it is not a worktree of {repository.root}. Move it, or use another.")
    return False


def _is_vacant(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


async def _has_uncommitted_work(git: Git, prepared: PreparedFiles) -> bool:
    """Return whether `git status` shows anything but unstaged files that are as they were prepared."""
    # A submodule's files are judged on their own, so only a change of its commit counts here.
    status = await git("status", "--porcelain", "-z", "--untracked-files=all", "--ignore-submodules=dirty")
    rows = [row for row in status.split("\0") if row]
    return not all(row.startswith(("?? ", " M ")) and prepared.has_unchanged(git.folder / row[3:]) for row in rows)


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


async def _holds_work(git: Git, prepared: PreparedFiles) -> bool:
    """Return whether a checkout, or a submodule of it, has files or submodule commits that exist nowhere else."""
    if await _has_uncommitted_work(git, prepared) or await _holds_unseen_work(git, prepared):
        return True
    submodules = []
    for path in await submodules_of(git):
        folder = git.folder / path
        if (folder / ".git").exists():
            submodules.append(Git(git.processes, folder))
        elif not _is_vacant(folder):  # Git shows no file in the folder of a submodule that is not initialised.
            return True
    if repositories_in(git_folder(git.folder) / "modules") != {git_folder(each.folder) for each in submodules}:
        return True  # Someone has made a repository here, or has removed a submodule whose commits may be needed.
    for submodule in submodules:
        if await has_own_commits(submodule) or await _holds_work(submodule, prepared):
            return True
    return False


async def remove_if_clean(processes: Processes, path: Path) -> bool:
    """Remove a worktree unless something would be lost, and return whether it is gone. Its branch stays.

    It stays if it has uncommitted work, ignored files other than caches, commits on no branch, or work in a
    submodule. The files that it was prepared with count only if they have changed.
    """
    if not path.exists():
        return True
    git = Git(processes, path)
    repository = await git.repository()
    private = PrivateRefs.of(repository)
    async with _worktree_lock(repository):
        if private and not await trio.to_thread.run_sync(private.synchronize):
            return False
        commit_on_no_branch = await git("rev-list", "-1", "HEAD", "--not", "--branches", "--remotes")
        prepared = await trio.to_thread.run_sync(PreparedFiles.of, repository.root)
        if commit_on_no_branch or await _holds_work(Git(processes, repository.root), prepared):
            return False
        # Git refuses any worktree with a submodule unless it is forced. One that is locked it refuses even then.
        removal = await git.attempt("worktree", "remove", "--force", path.resolve())
        if removal.exit_code:
            return False
        if private:
            await trio.to_thread.run_sync(private.remove)
        return True
