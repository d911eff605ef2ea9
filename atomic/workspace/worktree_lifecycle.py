"""Makes the git worktrees of stages and runs."""

import contextlib
import fcntl
import os
import shutil
import weakref
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import trio

from atomic.system.processes import Processes
from atomic.workspace.prepared_files import copy_included
from atomic.workspace.private_refs import PrivateRefs
from atomic.workspace.repository import Repository, git_folder, text_of
from atomic.workspace.submodules import clone_submodules
from atomic.workspace.worktrees import Git, GitFailed, Worktree

_UNFINISHED_LOCK_REASONS = ("initializing", "added with --lock")
"""Git's words for the lock on a worktree that is being made."""


_queues: weakref.WeakValueDictionary[tuple[trio.lowlevel.TrioToken, Path], trio.Lock] = weakref.WeakValueDictionary()
"""The tasks of one event loop wait here for a repository's lock, so that each gets it at once and need not poll."""


@contextlib.asynccontextmanager
async def worktree_lock(repository: Repository) -> AsyncIterator[None]:
    """Hold the repository's lock between processes, since git fails on a worktree that another git is adding."""
    queue = _queues.setdefault((trio.lowlevel.current_trio_token(), repository.common), trio.Lock())
    async with queue, _locked(repository.common):
        yield


@contextlib.asynccontextmanager
async def _locked(folder: Path) -> AsyncIterator[None]:
    # The lock is on the folder itself. `filelock.FileLock` needs a file, which would stay in the user's repository.
    descriptor = os.open(folder, os.O_RDONLY)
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
    if branch.startswith("-") or "@{" in branch:  # Git would take these for an option, and for another branch.
        raise _bad_name(branch)
    with contextlib.suppress(FileExistsError):
        path.mkdir(parents=True)
    async with _locked(path):
        try:
            async with worktree_lock(repository):
                if await trio.to_thread.run_sync(reuse_or_clear, repository, path, branch):
                    return Worktree(path, branch)
                repository.exclude([path])
                await _add_empty(git, path, branch, base or "HEAD")
            await _fill(repository, Git(processes, path, run_hooks=False), hidden, needs_setup=needs_setup)
        except BaseException:
            with trio.CancelScope(shield=True), contextlib.suppress(GitFailed, OSError):
                async with worktree_lock(repository):
                    await trio.to_thread.run_sync(reuse_or_clear, repository, path, branch)
                path.rmdir()
            raise
    return Worktree(path, branch)


async def _fill(repository: Repository, inside: Git, hidden: Sequence[Path], *, needs_setup: bool) -> None:
    """Give a new worktree its files. This is most of the work, and several worktrees can do it at once."""
    await inside("reset", "--quiet", "--hard", "--no-recurse-submodules")
    await clone_submodules(repository.root, inside)
    await copy_included(repository.root, inside, hidden)
    if needs_setup:
        pending_setup_marker(inside.folder).touch()
    (git_folder(inside.folder) / "locked").unlink()


async def _add_empty(git: Git, path: Path, branch: str, base: str) -> None:
    """Add a locked worktree without files, on a branch that starts at `base` if it is new.

    A new branch is tried first, since it is the usual case, and each question to git costs a process.
    """
    add = ("worktree", "add", "--quiet", "--lock", "--no-checkout")
    refusal = ""
    if not base.startswith("-"):
        done = await git.attempt(*add, "-b", branch, "--", path, f"{base}^{{commit}}")
        if done.exit_code == 0:
            return
        refusal = done.stderr.strip()
    if (await git.attempt("check-ref-format", f"refs/heads/{branch}")).exit_code:
        raise _bad_name(branch)
    if await git.commit(f"refs/heads/{branch}"):
        await git(*add, "--", path, branch)
    elif await git.commit(base):
        raise GitFailed(f"git worktree failed in {git.folder}: {refusal}")
    elif await git.commit("HEAD"):
        raise GitFailed(f"{git.folder} has no branch, tag or commit {base!r} for the worktree to start from.")
    else:
        raise GitFailed(f"{git.folder} has no commit yet, and a worktree needs one to start from.")


def _bad_name(branch: str) -> GitFailed:
    return GitFailed(f"Git does not allow a branch named {branch!r}.")


def pending_setup_marker(path: Path) -> Path:
    """Return the file that exists from the making of a worktree until its set-up command has succeeded."""
    return git_folder(path) / "atomic-setup-pending"


def reuse_or_clear(repository: Repository, path: Path, branch: str) -> bool:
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
        if is_vacant(path):
            shutil.rmtree(own)
    if not is_vacant(path):
        raise GitFailed(f"{path} is in the way: it is not a worktree of {repository.root}. Move it, or use another.")
    return False


def is_vacant(path: Path) -> bool:
    """Return whether nothing is at this path, or only an empty folder."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))
