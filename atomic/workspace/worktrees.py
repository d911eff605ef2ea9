"""Runs git in a working tree, and tells what changed there."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import attrs
import trio

from atomic.system.processes import Finished, Processes
from atomic.values import limits
from atomic.values.errors import AtomicError
from atomic.values.secrets import hide_keys
from atomic.workspace.repository import REPOSITORY_VARIABLES, Repository

_EXCLUDE_DRAFTS = ":(top,exclude,glob)**/.atomic-????????????"
"""Leaves out the file tools' temporary files, since another stage may be in the middle of a write."""
_OLDEST_GIT = (2, 31)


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
    run_hooks: bool = True

    async def attempt(self, *words: str | Path, input: str | None = None, **variables: str) -> Finished:
        """Run git and return how it finished, even if it failed."""
        env = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
        env |= {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", **variables}
        settings = ["-c", "core.fsmonitor=false", "-c", "core.quotePath=true"]
        if not self.run_hooks:
            settings += ["-c", f"core.hooksPath={os.devnull}"]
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
