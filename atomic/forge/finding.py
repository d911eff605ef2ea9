"""Finds the forge of a repository, and its token."""

import functools
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import httpx2

from atomic.forge.client import Forge
from atomic.forge.gitea import Gitea
from atomic.forge.github import PUBLIC_URL, GitHub
from atomic.forge.http import Api
from atomic.forge.watching import Watch
from atomic.system.certificates import trusted_certificates
from atomic.system.processes import Processes
from atomic.values.errors import Blocked, InvalidConfig
from atomic.values.secrets import remember_key
from atomic.values.settings import Settings
from atomic.workspace.worktrees import Git

_KINDS: dict[str, type[Forge]] = {"github": GitHub, "gitea": Gitea}
_REMOTE = re.compile(
    r"(?:(?P<scheme>[\w+]+)://)?(?:[^/]*@)?(?P<host>[\w.-]+|\[[\da-f:]+\])[:/](?:.*/)?"
    r"(?P<repository>(?<=[:/])[\w.-]+/[\w.-]+?)(?:\.git)?/?"
)
_EXAMPLE = '{"forge": {"kind": "gitea", "url": "https://git.example.com", "token": "$GITEA_TOKEN"}}'


class Forges:
    """One runtime's clients, of which each repository has one, so that all its runs share what is known of it."""

    def __init__(self, settings: Settings, processes: Processes, clock: Callable[[], float]) -> None:
        self._settings = settings
        self._processes = processes
        self._clock = clock
        self._http = httpx2.AsyncClient(timeout=None, verify=trusted_certificates(), headers={"User-Agent": "atomic"})
        self._forges: dict[tuple[str, str], Forge] = {}
        self._watches: dict[Forge, Watch] = {}
        self.poll_seconds = settings.get("forge.pollSeconds", float, 30.0)
        if self.poll_seconds <= 0:
            raise InvalidConfig("forge.pollSeconds must be more than 0.")

    async def of(self, folder: Path) -> Forge:
        """Return the repository that a folder's `origin` names. Raises `InvalidConfig` if its forge is unknown."""
        remote = await Git(self._processes, folder)("remote", "get-url", "origin", accept=2)
        if not remote:
            raise InvalidConfig(f"{folder} has no remote named origin. Add it with: git remote add origin URL")
        found = _REMOTE.fullmatch(remote)
        if not found:
            raise InvalidConfig(f"The origin of {folder} is not a repository on a forge, such as HOST/OWNER/NAME.")
        host = found["host"].lower()
        if host in ("github.com", "www.github.com", "ssh.github.com"):
            return self.at(PUBLIC_URL, found["repository"])
        url = self._configured_url()
        is_http = found["scheme"] in ("http", "https")  # The host of an SSH remote may be an alias.
        if url is None or (is_http and urlsplit(url).hostname != host.strip("[]")):
            raise InvalidConfig(f"The forge at {host} is not known. Name it in the settings, as in {_EXAMPLE}.")
        return self.at(url, found["repository"])

    def at(self, url: str, repository: str) -> Forge:
        """Return a repository of github.com or of the forge in the settings. No other address ever gets a token."""
        if (url, repository) not in self._forges:
            kind, variable = self._kind_and_variable(url)
            root = f"{kind.api_url(url)}/repos/{repository}"
            token = functools.partial(self._token, kind, url, variable)
            api = Api(self._http, root, kind.headers, token, self._clock)
            self._forges[url, repository] = kind(url, repository, api)
        return self._forges[url, repository]

    def watch(self, url: str, repository: str) -> Watch:
        """Return what follows the pull requests of a repository."""
        forge = self.at(url, repository)
        if forge not in self._watches:
            self._watches[forge] = Watch(forge, self._clock, self.poll_seconds)
        return self._watches[forge]

    async def aclose(self) -> None:
        """Close the connections."""
        await self._http.aclose()

    def _configured_url(self) -> str | None:
        url: str | None = self._settings.get("forge.url", str, None)
        if url is not None and not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
            raise InvalidConfig(f"forge.url must be the address of the forge's pages, as in {_EXAMPLE}.")
        return url and url.rstrip("/")

    def _kind_and_variable(self, url: str) -> tuple[type[Forge], str | None]:
        """Return a forge's class, and the variable that the settings name for its token."""
        kind = self._settings.get("forge.kind", Literal["github", "gitea"], None)
        configured = self._configured_url() or (None if kind == "gitea" else PUBLIC_URL)
        if url != configured:
            if url == PUBLIC_URL:
                return GitHub, None
            raise InvalidConfig(f"The settings no longer name the forge at {url}. Set forge.url to it.")
        if kind is None and url != PUBLIC_URL:
            raise InvalidConfig("forge.kind must say what is at forge.url: github or gitea.")
        token: str | None = self._settings.get("forge.token", str, None)
        if token is not None and not re.fullmatch(r"\$\w+|\$\{\w+\}", token):
            raise InvalidConfig("forge.token must name a variable, such as $GITEA_TOKEN, since agents can read files.")
        return _KINDS[kind or "github"], token and token.strip("${}")

    async def _token(self, kind: type[Forge], url: str, variable: str | None) -> str:
        if variable:
            token = os.environ.get(variable, "")
            advice = f"Set {variable}"
        elif kind is GitHub:
            token = os.environ.get("GITHUB_TOKEN") or await self._token_of_gh(url)
            advice = "Set GITHUB_TOKEN, or run `gh auth login`"
        else:
            token = ""
            advice = f"Name its variable in the settings, as in {_EXAMPLE}"
        token = token.strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise Blocked("auth_required", f"There is no usable token for {url}. {advice}.")
        remember_key(token)
        return token

    async def _token_of_gh(self, url: str) -> str:
        program = shutil.which("gh")
        if program is None:
            return ""
        done = await self._processes.run([program, "auth", "token", "--hostname", urlsplit(url).netloc])
        return "" if done.exit_code else done.stdout
