"""Fetches the commit from which a triggered run starts, so that it builds on nothing stale or unpublished."""

import re
from pathlib import Path

import trio

from atomic.agent.services import Services
from atomic.workspace.worktrees import Git, GitFailed

_ATTEMPTS = 4
"""A fetch fails if the network does, or if another run's fetch is moving the same ref."""
_ATTEMPT_SECONDS = 600


async def fetch_base(services: Services, folder: Path, branch: str | None) -> str | None:
    """Fetch a branch of `origin`, by default that remote's own, and return the name that it has here.

    A repository without that remote has nothing to fetch, so `branch` is returned as it is. Raises `GitFailed`.
    """
    git = Git(services.processes, folder, run_hooks=False)
    if "origin" not in (await git("remote")).split():
        return branch
    for attempt in range(_ATTEMPTS):
        await trio.sleep(2**attempt - 1)
        problem = f"It took more than {_ATTEMPT_SECONDS} seconds."
        with trio.move_on_after(_ATTEMPT_SECONDS):
            try:
                return await _fetch(git, branch or await _default_branch(git))
            except GitFailed as error:
                problem = str(error)
    raise GitFailed(f"A triggered run starts from a branch of origin, which could not be fetched. {problem}")


async def _default_branch(git: Git) -> str:
    listing = await git("ls-remote", "--symref", "origin", "HEAD", GIT_TERMINAL_PROMPT="0")
    found = re.match(r"ref: refs/heads/(\S+)\tHEAD", listing)
    if not found:
        raise GitFailed("It has no default branch. Name one in the trigger, such as base='main'.")
    return found[1]


async def _fetch(git: Git, branch: str) -> str:
    options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules")
    await git(
        "fetch", *options, "origin", f"+refs/heads/{branch}:refs/remotes/origin/{branch}", GIT_TERMINAL_PROMPT="0"
    )
    return f"origin/{branch}"
