"""What an agent may read and write. The file tools and every OS sandbox enforce this one policy."""

import fnmatch
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from atomic.sandbox.credentials import hidden_credentials
from atomic.values.errors import AtomicError
from atomic.values.settings import agent_dir, atomic_home, find_project
from atomic.workspace.repository import SIDECARS, Repository

Access = Literal["write", "read", "none"]

_CACHES = {
    "npm": (".npm",),
    "yarn": (".yarn/berry",),
    "pnpm": (".local/share/pnpm/store", "Library/pnpm/store"),
    "bun": (".bun/install/cache",),
    "cargo": (".cargo/registry", ".cargo/git"),
    "go": ("go/pkg",),
    "java": (".m2/repository", ".gradle/caches", ".gradle/wrapper"),
    "dotnet": (".nuget/packages",),
}
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "PIP_CACHE_DIR", "UV_CACHE_DIR", "npm_config_cache", "GOMODCACHE", "GOCACHE")
_PUBLIC_SSH_FILES = ("config", "known_hosts", "*.pub")
"""What ssh needs of its folder to work through an ssh-agent that the user has lent."""
_RESOLVER_SOCKETS = ("/run/systemd/resolve", "/run/nscd", "/run/avahi-daemon", "/run/dbus/system_bus_socket")
"""These look names up for whoever asks, so a name could carry a secret out of a sandbox that has no network."""
_SIDECAR = "(?:" + "|".join(map(fnmatch.translate, SIDECARS)) + ")"
_GUARDED_NAME = r"(?i)(^|/)\.(atomic|git)(/|$)"


class SandboxUnavailable(AtomicError):
    """This machine cannot confine a command as was asked."""

    code = "sandbox_unavailable"


class Refused(AtomicError):
    """The sandbox kept an agent from something that the user may want to know of. The message says what they can do."""

    code = "refused"

    def __init__(self, message: str, subject: str) -> None:
        super().__init__(message)
        self.subject = subject
        """What was refused, such as a host. It tells one refusal from another."""


def real(path: Path | str) -> Path:
    """Return the path with every symlink followed.

    Unlike `Path.resolve`, this accepts a loop of links, which opening the path then reports.
    """
    return Path(os.path.realpath(path))


class Policy(msgspec.Struct, frozen=True, dict=True):
    """A policy says which paths an agent that works in `cwd` may read and write, and whether it has the network."""

    cwd: Path
    rules: Mapping[Path, Access]
    """The access to each real path. The nearest rule above a path decides, and a path with none may be read."""
    caches: Sequence[Path]
    """The package caches to make before a command runs, since it could not make them itself."""
    repository: Repository | None
    network: bool
    """Whether it shares the machine's network."""
    devices: Sequence[Path] = ()
    """The devices that it may use, beside the likes of /dev/null."""
    guarded: frozenset[Path] = frozenset()
    """The places that are read-only because they decide what runs outside the sandbox."""
    absent_credentials: Sequence[Path] = ()
    """Places that held nothing when the policy was made. They are hidden too, if the user then logs in."""

    @functools.cached_property
    def _absent_prefixes(self) -> tuple[str, ...]:
        return tuple(f"{path}/".lower() for path in self.absent_credentials)

    def rule_for(self, path: Path) -> tuple[Path, Access]:
        """Return the nearest place at or above a real path that has a rule, and the access that it gives."""
        for place in (path, *path.parents):
            if place in self.rules:
                return place, self.rules[place]
        return Path("/"), "read"

    def paths(self, access: Access) -> list[Path]:
        """Return the places whose rule gives exactly this access."""
        return [path for path, given in self.rules.items() if given == access]

    def ordered(self) -> list[tuple[Path, Access]]:
        """Return the rules from the outermost in, with one for each sidecar and new credential that exists now."""
        rules = dict(self.rules)
        for hidden in filter(os.path.isfile, self.paths("none")):
            for neighbour in hidden.parent.iterdir():
                if _is_sidecar(neighbour, hidden):
                    rules[neighbour] = "none"
        for credential in filter(os.path.exists, self.absent_credentials):
            rules[real(credential)] = "none"
        return sorted(rules.items())

    def protecting(self, paths: Iterable[Path]) -> "Policy":
        """Return a policy in which those of the paths that were writable are read-only.

        It never adds a right, since one of the paths may be a symlink to something hidden.
        """
        writable = [path for path in map(real, paths) if self.rule_for(path)[1] == "write"]
        rules: dict[Path, Access] = {**self.rules, **dict.fromkeys(writable, "read")}
        return msgspec.structs.replace(self, rules=rules, guarded=self.guarded.union(writable))

    def pins(self) -> list[Path]:
        """Return the writable folders above a guarded path, which must not be renamed.

        Renaming one would move the guarded path out from under its rule.
        """
        above = {folder for path, access in self.rules.items() if access != "write" for folder in path.parents}
        return sorted(folder for folder in above if self.rule_for(folder)[1] == "write")

    def access(self, path: Path) -> Access:
        """Return what the file tools may do with a real path.

        They have fewer rights than commands: they write nothing of git's own data, and nothing in any folder named
        `.git` or `.atomic`, even one that does not exist yet.
        """
        place, access = self.rule_for(path)
        if any(_is_hidden_by(path, hidden, place) for hidden in self.paths("none")):
            return "none"
        if path.parts[1:2] == ("proc",):
            return "none"  # The tools run inside Atomic, whose environment and open files /proc would show.
        if f"{path}/".lower().startswith(self._absent_prefixes):
            return "none"
        if access == "write" and re.search(_GUARDED_NAME, str(path.relative_to(place.parent))):
            return "read"
        # The file tools run outside the sandbox's mounts, so they would reach the real refs and not the private copy.
        git_folders = (self.repository.common, self.repository.own) if self.repository else ()
        if access == "write" and any(_is_inside(path, folder, place) for folder in git_folders):
            return "read"
        return access


def _is_sidecar(path: Path, of: Path) -> bool:
    """Return whether `path` is named like one of the files that lie beside the journal `of`."""
    return path.name.startswith(of.name) and bool(re.match(_SIDECAR, path.name[len(of.name) :]))


def _is_hidden_by(path: Path, hidden: Path, ruled_by: Path) -> bool:
    """Return whether hiding the place `hidden` also hides `path`, whose nearest rule is at `ruled_by`."""
    if _is_sidecar(path, hidden) and path.parent == hidden.parent:
        return True
    return _is_inside(path, hidden, ruled_by)


def _is_inside(path: Path, folder: Path, ruled_by: Path) -> bool:
    """Return whether `path` is in `folder`, unless its rule, at `ruled_by`, makes an exception deeper in the folder."""
    # Another letter case names the same file on macOS.
    return f"{path}/".lower().startswith(f"{folder}/".lower()) and len(ruled_by.parts) <= len(folder.parts)


def _service_sockets() -> list[Path]:
    """Return the sockets of services that would run a command outside the sandbox."""
    user = os.getuid()
    names = ("/run/docker.sock", f"/run/user/{user}/bus", f"/run/user/{user}/systemd", f"/tmp/tmux-{user}")
    return [*map(Path, names)]


def build_policy(
    cwd: Path,
    *,
    hidden: Iterable[Path],
    writable: Iterable[Path],
    readable: Iterable[Path],
    lent: Sequence[Path],
    network: bool,
    devices: Sequence[Path],
) -> Policy:
    """Return the policy for an agent that works in `cwd`.

    `hidden` and `writable` add to the places that are so by default. `readable` makes exceptions inside `hidden` and
    Atomic's folders, and `lent` makes exceptions among the user's credentials.
    """
    cwd = real(cwd)
    home = real(Path.home())
    repository = Repository.around(cwd)
    configured_caches = [Path(os.environ.get(name, "")) for name in _CACHE_VARIABLES]
    caches = [home / ".cache", *filter(Path.is_absolute, configured_caches)]
    installed_tools_caches = [home / names[0] for tool, names in _CACHES.items() if shutil.which(tool)]

    # The policy sees each rule as it is added. A later rule for a path replaces an earlier one, so the order matters.
    rules: dict[Path, Access] = {}
    policy = Policy(cwd, rules, caches=[*caches, *installed_tools_caches], repository=repository, network=network)

    def grant(access: Access, paths: Iterable[Path | str]) -> None:
        rules.update(dict.fromkeys(map(real, paths), access))

    def protect(paths: Iterable[Path]) -> None:
        rules.update(policy.protecting(paths).rules)

    temporary = [*map(real, ("/tmp", "/var/tmp", tempfile.gettempdir()))]
    grant("write", temporary)
    checkouts = [repository.root, repository.common.parent] if repository else []
    protect(folder for folder in (home, *checkouts) if folder not in temporary)  # They may lie in a temporary folder.

    known_caches = [home / name for names in _CACHES.values() for name in names]
    grant("write", [*caches, *known_caches, home / "Library/Caches"])
    grant("none", _service_sockets())
    if not network:
        grant("none", _RESOLVER_SOCKETS)

    allowed = [*map(real, lent)]
    places = hidden_credentials()
    absent = [path for path in places if not os.path.exists(path)]
    credentials = [real(path) for path in places if os.path.exists(path)]
    credentials = [path for path in credentials if not any(map(path.is_relative_to, allowed))]
    grant("none", credentials)
    allowed += [real(path) for pattern in _PUBLIC_SSH_FILES for path in home.glob(f".ssh/{pattern}")]
    grant("read", [path for path in allowed if policy.rule_for(path)[0] in credentials])

    grant("write", [cwd, *writable])
    if repository:
        grant("write", [repository.common])
        if repository.own != repository.common:
            protect([repository.common / "worktrees"])
            grant("write", [repository.own])

    secret = [atomic_home(), agent_dir(), *hidden]
    grant("none", secret)
    grant("read", [path for path in readable if any(folder in path.parents for folder in secret)])
    controls = [find_project(cwd) / ".atomic", cwd / ".atomic", home / ".gitconfig", home / ".config/git"]
    controls += repository.controls() if repository else []
    allowed_prefixes = tuple(f"{path}/" for path in allowed)
    absent = [path for path in absent if not f"{path}/".startswith(allowed_prefixes)]
    return msgspec.structs.replace(policy, absent_credentials=absent, devices=devices).protecting(controls)
