"""Git worktrees for stages and runs, and what changed in a working tree."""

import contextlib
import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

import attrs
import trio

from atomic.system.processes import Finished, Processes
from atomic.values import limits
from atomic.values.errors import AtomicError
from atomic.values.secrets import hide_keys
from atomic.workspace.private_refs import PrivateRefs
from atomic.workspace.repository import Repository, text_of

_EXCLUDE_DRAFTS = ":(top,exclude,glob)**/.atomic-????????????"
"""Leaves out the file tools' temporary files, since another stage may be in the middle of a write."""
_UNFINISHED_LOCK_REASONS = ("initializing", "added with --lock")
"""Git's words for the lock on a worktree that is being made."""
_OLDEST_GIT = (2, 31)
_CACHES = (
    *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".dmypy.json", ".pytype"),
    *(".eslintcache", ".stylelintcache", ".parcel-cache", ".sass-cache", ".turbo", ".gradle", ".DS_Store"),
)
"""The names of files and folders that tools make again by themselves, and in which nobody keeps work."""
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
"""These are set when a git hook runs Atomic, and would point our own git at the wrong repository."""


class GitFailed(AtomicError):
    """There is no repository to work in, or git refused."""

    code = "git_failed"


def git_version_problem(version_line: str) -> str | None:
    """Return what to tell the user if this output of `git version` names one that is too old."""
    version = re.search(r"(\d+)\.(\d+)\S*", version_line)
    if version and (int(version[1]), int(version[2])) < _OLDEST_GIT:
        return f"Atomic needs git 2.31 or later, and this is git {version[0]}. Install a newer git."
    return None


@attrs.frozen
class Worktree:
    """A worktree is a separate checkout of the repository, in the folder `path` and on the branch `branch`."""

    path: Path
    branch: str


@attrs.frozen
class Git:
    """This runs git in one folder, outside the sandbox. Keywords in capitals are environment variables."""

    processes: Processes
    folder: Path

    async def attempt(self, *words: str | Path, input: str | None = None, **variables: str) -> Finished:
        """Run git and return how it finished, even if it failed."""
        env = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
        env |= {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", **variables}
        settings = ("-c", "core.fsmonitor=false", "-c", "core.quotePath=true")
        return await self.processes.run(["git", "-C", self.folder, *settings, *words], env=env, input=input)

    async def __call__(self, *words: str | Path, accept: int = 0, input: str | None = None, **variables: str) -> str:
        """Run git and return its output, without the last newline.

        Raise `GitFailed` unless it exits with 0 or with `accept`.
        """
        done = await self.attempt(*words, input=input, **variables)
        if done.exit_code in (0, accept):
            return done.stdout.removesuffix("\n")
        if "not a git repository" in done.stderr:
            raise GitFailed(f"{self.folder} is not in a git repository. Run `git init` there, and make a commit.")
        raise await self._failure(f"git {words[0]} failed in {self.folder}: {done.stderr.strip()}")

    async def _failure(self, message: str) -> GitFailed:
        """Return the error to raise. The version is asked for only now, so that a git that works costs nothing."""
        if problem := git_version_problem((await self.attempt("version")).stdout):
            return GitFailed(f"{problem}\n{message}")
        return GitFailed(message)

    async def repository(self) -> Repository:
        """Return the repository that git finds for the folder, or raise `GitFailed`."""
        places = ("--show-toplevel", "--git-dir", "--git-common-dir")
        paths = (await self("rev-parse", "--path-format=absolute", *places)).split("\n")
        if len(paths) != len(places):  # An old git prints the option that it does not know, and succeeds.
            raise await self._failure(f"git rev-parse did not say where the repository of {self.folder} is.")
        return Repository(*map(Path, paths))

    async def commit(self, name: str) -> str:
        """Return the id of the commit that a name refers to, or "" if there is none."""
        return await self("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}", accept=1)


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


async def ensure_worktree(processes: Processes, repo: Path, path: Path, *, branch: str, base: str | None) -> Worktree:
    """Return the worktree at `path`, making it first if it is missing or half-made.

    If `branch` does not exist, it starts at `base`, or else at HEAD. Raise `GitFailed` if `repo` is not a repository,
    the branch or base cannot be used, or something else is at `path`.
    """
    git = Git(processes, repo)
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
        await git("worktree", "add", "--quiet", "--lock", *arguments)
        await git("worktree", "unlock", path)
    return Worktree(path, branch)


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


async def snapshot(processes: Processes, path: Path, *, hidden: Iterable[Path] = ()) -> str:
    """Store every file that git does not ignore as a tree, and return its id.

    The index, branches and stash stay as they are. `hidden` names files, such as the journal, that must not be copied
    into git's objects.
    """
    git = Git(processes, path)
    repository = await git.repository()
    repository.exclude(file.resolve() for file in hidden)
    with tempfile.TemporaryDirectory(prefix="atomic-index-") as scratch:
        index = f"{scratch}/index"
        with contextlib.suppress(FileNotFoundError):  # With the times in this copy, git reads only what changed.
            await trio.to_thread.run_sync(shutil.copy2, repository.own / "index", index)
        await git("add", "--all", "--ignore-errors", "--", ":/", _EXCLUDE_DRAFTS, accept=1, GIT_INDEX_FILE=index)
        return await git("write-tree", GIT_INDEX_FILE=index)


async def diff_since(processes: Processes, path: Path, tree: str, *, hidden: Iterable[Path] = ()) -> str:
    """Return a unified diff from the snapshot `tree` to the files as they are now."""
    return await diff_between(processes, path, tree, await snapshot(processes, path, hidden=hidden))


async def diff_between(processes: Processes, path: Path, tree: str, now: str) -> str:
    """Return a unified diff of two snapshots, with keys masked. A long one is cut, with a note on how to see it all."""
    with tempfile.NamedTemporaryFile(prefix="atomic-diff-") as file:
        options = ("-p", "--find-renames", f"--output={file.name}", "--end-of-options")
        await Git(processes, path)("diff-tree", *options, tree, now)
        diff = file.read(limits.WORKTREE_DIFF_BYTES + 1)
    if len(diff) > limits.WORKTREE_DIFF_BYTES:
        diff = diff[: diff.rfind(b"\n") + 1] + f"[Cut. See it all with: git diff {tree} {now}]\n".encode()
    return hide_keys(diff.decode(errors="replace"))


async def is_dirty(processes: Processes, path: Path) -> bool:
    """Return whether there is uncommitted work: a change, or a new file that git does not ignore."""
    git = Git(processes, path)
    return bool(await git("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"))


async def _holds_unseen_work(git: Git) -> bool:
    """Return whether there are files that `git status` passes over, apart from caches.

    These are the ignored files, and those that the index marks as assume-unchanged or skip-worktree.
    """
    ignored = await git("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    names = [name for name in ignored.split("\0") if name]
    if any("\ufffd" in name for name in names):  # A name that is not UTF-8 cannot be looked up from this listing.
        return True
    tracked = await git("ls-files", "-z", "-v")
    names += [row[2:] for row in tracked.split("\0") if row and not row.startswith("H ")]
    return await trio.to_thread.run_sync(lambda: any(_is_more_than_cache(git.folder, name) for name in names))


def _is_more_than_cache(root: Path, name: str) -> bool:
    """Return whether this path is, or holds, a file that is not part of a known cache."""
    path = root / name
    if any(part in _CACHES for part in Path(name).parts):
        return False
    if path.is_dir() and not path.is_symlink():
        return any(_is_more_than_cache(path, child) for child in os.listdir(path))
    return os.path.lexists(path)


async def remove_if_clean(processes: Processes, path: Path) -> bool:
    """Remove a worktree unless something would be lost, and return whether it is gone. Its branch stays.

    It stays if it has uncommitted work, ignored files other than caches, or commits on no branch.
    """
    if not path.exists():
        return True
    git = Git(processes, path)
    repository = await git.repository()
    private = PrivateRefs.of(repository)
    async with _worktree_lock(repository):
        if private and not await trio.to_thread.run_sync(private.synchronize):
            return False
        if await is_dirty(processes, path):
            return False
        commit_on_no_branch = await git("rev-list", "-1", "HEAD", "--not", "--branches", "--remotes")
        if commit_on_no_branch or await _holds_unseen_work(git):
            return False
        removal = await git.attempt("worktree", "remove", path.resolve())
        if removal.exit_code:
            return False
        if private:
            await trio.to_thread.run_sync(private.remove)
        return True
