"""Runs git in a working tree."""

import os
import re
from pathlib import Path

import attrs

from atomic.system.processes import Finished, Processes
from atomic.values.errors import AtomicError
from atomic.workspace.filters import LIST_FILTERS, MAY_RUN_FILTERS, filters_for_worktree
from atomic.workspace.repository import REPOSITORY_VARIABLES, Repository, config_variables
from atomic.workspace.worktree_environment import worktree_around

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
        if words[0] in MAY_RUN_FILTERS and (worktree := worktree_around(self.folder)):
            env |= config_variables(await self.filters_for(worktree), env)
        settings = ["-c", "core.fsmonitor=false", "-c", "core.quotePath=true"]
        if not self.run_hooks:
            settings += ["-c", f"core.hooksPath={os.devnull}"]
        return await self.processes.run(["git", "-C", self.folder, *settings, *words], env=env, input=input)

    async def filters_for(self, worktree: Repository) -> dict[str, str]:
        """Return the settings that keep the filters from the files of this worktree, which an agent may have edited."""
        listing = await self(*LIST_FILTERS, accept=1)
        if "\ufffd" in listing:  # A setting whose key cannot be spelt cannot be replaced.
            raise GitFailed(f"The git config of {self.folder} has a filter that is not written in UTF-8.")
        return filters_for_worktree(listing, worktree, in_submodule=self.folder.resolve() != worktree.root)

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
