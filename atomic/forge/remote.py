"""Reads and moves the branches of a repository on its forge, with the token.

An agent may have written the checkout's hooks or config. So git works in an empty repository that shares only the
checkout's objects, where nothing of that can run, or send the token elsewhere.
"""

import base64
import contextlib
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import attrs
import trio

from atomic.forge.client import Forge
from atomic.forge.http import OUTAGE_SECONDS
from atomic.forge.values import ForgeError
from atomic.system.processes import Processes
from atomic.values.errors import Blocked
from atomic.values.secrets import error_text, remember_key
from atomic.values.settings import agent_dir
from atomic.workspace.repository import Repository
from atomic.workspace.worktrees import Git

_TRANSFER_SECONDS = 1800
_OUTAGE_SIGNS = ("Could not resolve", "Failed to connect", "timed out", "hung up", "returned error: 5", "cannot lock")
"""The last means that another push is moving the branch, such as that of a process which was killed."""


@attrs.frozen
class Remote:
    """The forge's copy of a repository."""

    url: str
    _git: Git
    _variables: dict[str, str] = attrs.field(repr=False)
    _clock: Callable[[], float]

    async def branches(self) -> dict[str, str]:
        """Return the commit of each branch."""
        rows = (line.split("\t") for line in (await self._transfer("ls-remote", "--heads", self.url)).splitlines())
        return {ref.removeprefix("refs/heads/"): commit for commit, ref in rows}

    async def fetch(self, branches: list[str], known: str) -> None:
        """Add the commits of these branches to the checkout's objects. Those up to `known` are not sent again."""
        await self._git("update-ref", "refs/heads/known", known, accept=0, input=None, **self._variables)
        refs = [f"refs/heads/{branch}" for branch in branches]
        await self._transfer("fetch", "--quiet", "--no-tags", "--no-auto-gc", self.url, *refs)

    async def push(self, commit: str, branch: str, tip: str) -> bool:
        """Move a branch forward from `tip`, which is "" for a new one. Return `False` if it is no longer there.

        A plain push would make a branch again that was deleted a moment ago, and a lease does not. As a lease would
        also let commits be dropped, that is ruled out first.
        """
        if tip:
            await self._git("merge-base", "--is-ancestor", tip, commit, accept=0, input=None, **self._variables)
        ref = f"refs/heads/{branch}"
        lease = f"--force-with-lease={ref}:{tip}"
        try:
            await self._transfer("push", "--quiet", "--no-follow-tags", lease, self.url, f"{commit}:{ref}")
        except ForgeError:
            if (await self.branches()).get(branch, "") != tip:
                return False
            raise
        return True

    async def _transfer(self, *words: str) -> str:
        said = "It timed out."
        with trio.move_on_after(_TRANSFER_SECONDS):
            done = await self._git.attempt(*words, input=None, **self._variables)
            if done.exit_code == 0:
                return done.stdout
            said = error_text(done.stderr.strip())
        problem = f"git {words[0]} failed for {self.url}: {said}"
        if any(sign in said for sign in _OUTAGE_SIGNS):
            raise Blocked("unavailable", problem, self._clock() + OUTAGE_SECONDS)
        raise ForgeError(problem)


@contextlib.asynccontextmanager
async def open_remote(
    forge: Forge, repository: Repository, processes: Processes, clock: Callable[[], float]
) -> AsyncIterator[Remote]:
    """Give the forge's copy of a checkout's repository, for as long as the block lasts."""
    url = f"{forge.url}/{forge.repository}.git"
    login = base64.b64encode(f"x-access-token:{await forge.api.token()}".encode()).decode()
    remember_key(login)
    variables = {"GIT_OBJECT_DIRECTORY": str(repository.common / "objects"), "GIT_TERMINAL_PROMPT": "0"}
    # In the environment, since every user can read a command's words. An empty value drops the user's own.
    header = f"http.{url}.extraHeader"
    settings = [("credential.helper", ""), (header, ""), (header, f"Authorization: Basic {login}")]
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    for number, (key, value) in enumerate(settings, first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    variables["GIT_CONFIG_COUNT"] = str(first + len(settings))

    hashing = await Git(processes, repository.root)("rev-parse", "--show-object-format")
    agent_dir().mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="push-", dir=agent_dir()) as folder:  # No agent can write there.
        git = Git(processes, Path(folder), run_hooks=False)
        await git("init", "--quiet", "--bare", "--template=", f"--object-format={hashing}")
        if (repository.common / "shallow").is_file():
            shutil.copy(repository.common / "shallow", folder)
        yield Remote(url, git, variables | {"GIT_DIR": folder}, clock)
