"""Git worktrees for stages and runs, and what changed in a working tree."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

import attrs
import trio

from atomic.system.processes import Finished, Processes
from atomic.system.repository import Repository
from atomic.values.errors import AtomicError
from atomic.values.secrets import hide_keys

LARGEST_DIFF = 256 * 1024
_NOT_DRAFTS = ":(top,exclude,glob)**/.atomic-????????????"  # A stage beside this one may be in the middle of a write.
_UNFINISHED = "initializing"  # Git's own word for the lock on a worktree that it is still making.
_POINT_ELSEWHERE = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")  # Set when a hook runs Atomic.


class GitFailed(AtomicError):
    """There is no repository to work in, or git refused."""

    code = "git_failed"


@attrs.frozen
class Worktree:
    path: Path
    branch: str


@attrs.frozen
class Git:
    processes: Processes
    folder: Path

    async def attempt(self, *words: str | Path, input: str | None = None, **variables: str) -> Finished:
        env = {name: value for name, value in os.environ.items() if name not in _POINT_ELSEWHERE}
        env |= {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", **variables}
        settings = ("-c", "core.fsmonitor=false", "-c", "core.quotePath=true")
        return await self.processes.run(["git", "-C", self.folder, *settings, *words], env=env, input=input)

    async def __call__(self, *words: str | Path, accept: int = 0, input: str | None = None, **variables: str) -> str:
        done = await self.attempt(*words, input=input, **variables)
        if done.exit_code in (0, accept):
            return done.stdout.removesuffix("\n")
        if "not a git repository" in done.stderr:
            raise GitFailed(f"{self.folder} is not in a git repository. Run `git init` there, and make a commit.")
        raise GitFailed(f"git {words[0]} failed in {self.folder}: {done.stderr.strip()}")

    async def repository(self) -> Repository:
        places = ("--show-toplevel", "--git-dir", "--git-common-dir")
        return Repository(*map(Path, (await self("rev-parse", "--path-format=absolute", *places)).split("\n")))

    async def commit(self, name: str) -> str:
        """The commit's id, or nothing."""
        return await self("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}", accept=1)


@contextlib.asynccontextmanager
async def _turn(repository: Repository) -> AsyncIterator[None]:
    """Git trips over a worktree that another git is making or removing, so processes take turns."""
    held = os.open(repository.common, os.O_RDONLY)
    try:
        pause = 0.005
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await trio.sleep(pause := min(pause * 1.3, 0.2))
        yield
    finally:
        os.close(held)


async def ensure_worktree(processes: Processes, repo: Path, path: Path, *, branch: str, base: str | None) -> Worktree:
    """The worktree at `path`, made if it is missing or half-made. A new branch starts at `base`, or else at HEAD."""
    git, path = Git(processes, repo), path.resolve()
    repository = await git.repository()
    if branch.startswith("-") or (await git.attempt("check-ref-format", f"refs/heads/{branch}")).exit_code:
        raise GitFailed(f"Git does not allow a branch named {branch!r}.")
    async with _turn(repository):
        if await trio.to_thread.run_sync(_reuse_or_clear, repository, path, branch):
            return Worktree(path, branch)
        if await git.commit(f"refs/heads/{branch}"):
            what = ["--", str(path), branch]
        elif start := await git.commit(base or "HEAD"):
            what = ["-b", branch, "--", str(path), start]
        elif await git.commit("HEAD"):
            raise GitFailed(f"{repo} has no branch, tag or commit {base!r} for the worktree to start from.")
        else:
            raise GitFailed(f"{repo} has no commit yet, and a worktree needs one to start from.")
        repository.exclude([path])
        await git("worktree", "add", "--quiet", "--lock", "--reason", _UNFINISHED, *what)
        await git("worktree", "unlock", path)
    return Worktree(path, branch)


def _reuse_or_clear(repository: Repository, path: Path, branch: str) -> bool:
    """Whether a whole worktree is there. What is left of a half-made or deleted one is removed."""
    for pointer in list(repository.common.glob("worktrees/*/gitdir")):
        own = pointer.parent
        if (own / os.fsdecode(pointer.read_bytes().strip())).resolve() != path / ".git":
            continue
        if (own / "locked").exists() and (own / "locked").read_bytes().strip().decode(errors="replace") == _UNFINISHED:
            shutil.rmtree(path, ignore_errors=True)  # It was never handed out, so it holds nobody's work.
            (repository.common / f"refs/heads/{branch}.lock").unlink(missing_ok=True)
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
    """The id of a tree with all that git does not ignore. The index, branches and stash stay as they are.

    `hidden` names files, such as the journal, that must not be copied into git's objects.
    """
    git = Git(processes, path)
    repository = await git.repository()
    repository.exclude(file.resolve() for file in hidden)
    with tempfile.TemporaryDirectory(prefix="atomic-index-") as scratch:
        index = f"{scratch}/index"
        with contextlib.suppress(FileNotFoundError):  # With the times in this copy, git reads only what changed.
            await trio.to_thread.run_sync(shutil.copy2, repository.own / "index", index)
        await git("add", "--all", "--ignore-errors", "--", ":/", _NOT_DRAFTS, accept=1, GIT_INDEX_FILE=index)
        return await git("write-tree", GIT_INDEX_FILE=index)


async def diff_since(processes: Processes, path: Path, tree: str, *, hidden: Iterable[Path] = ()) -> str:
    return await diff_between(processes, path, tree, await snapshot(processes, path, hidden=hidden))


async def diff_between(processes: Processes, path: Path, tree: str, now: str) -> str:
    """A unified diff of two snapshots, cut at `LARGEST_DIFF` bytes with a note that says how to see it all."""
    with tempfile.NamedTemporaryFile(prefix="atomic-diff-") as file:
        options = ("-p", "--find-renames", f"--output={file.name}", "--end-of-options")
        await Git(processes, path)("diff-tree", *options, tree, now)
        diff = file.read(LARGEST_DIFF + 1)
    if len(diff) > LARGEST_DIFF:
        diff = diff[: diff.rfind(b"\n") + 1] + f"[Cut. See it all with: git diff {tree} {now}]\n".encode()
    return hide_keys(diff.decode(errors="replace"))


async def is_dirty(processes: Processes, path: Path) -> bool:
    """Whether there is uncommitted work: a change, or a new file that git does not ignore."""
    git = Git(processes, path)
    return bool(await git("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"))


async def remove_if_clean(processes: Processes, path: Path) -> bool:
    """Whether the worktree is gone. It stays if it has uncommitted work, or commits on no branch. Its branch stays."""
    if not path.exists():
        return True
    git = Git(processes, path)
    repository = await git.repository()
    async with _turn(repository):
        if await is_dirty(processes, path) or await git("rev-list", "-1", "HEAD", "--not", "--branches", "--remotes"):
            return False
        return (await git.attempt("worktree", "remove", path.resolve())).exit_code == 0
