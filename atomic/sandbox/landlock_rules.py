"""The policy in Landlock's terms. Landlock only allows whole trees, so it cannot guard a path inside a writable one.

Read-only mounts do that where user namespaces work. Elsewhere, the folders above a guarded path are not writable.
"""

import functools
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from atomic.sandbox import bubblewrap, landlock
from atomic.sandbox.policy import Access, Policy, SandboxUnavailable, real
from atomic.system.processes import succeeds
from atomic.values.settings import is_trusted
from atomic.workspace.private_refs import PrivateRefs

Guard = Literal["mounts", "narrow", "none"]
"""How `.atomic/` and git's hooks and config are kept from the shell.

With "mounts" they are mounted read-only. With "narrow" the folders above them are not writable. With "none" they are
not guarded.
"""

NARROW = "in a git or Atomic project the shell cannot commit, or add or remove entries directly in its folder"
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm")
_PROGRAM = [sys.executable, "-I", "-S", landlock.__file__]


@functools.cache
def can_mount() -> bool:
    """Return whether the Landlock program can make mounts here, for which it needs user namespaces."""
    return succeeds([*_PROGRAM, "online", "read", "/usr", "/usr", "--", "read", "/", "--", "/bin/sh", "-c", ":"])


def gaps(network: bool, guard: Guard) -> list[str]:
    """Return a phrase for each of the sandbox's promises that Landlock does not keep here."""
    found = []
    if guard == "narrow":
        found.append(f"{NARROW} (sandbox.strict=false allows that, and so lets it write git hooks and .atomic/)")
    elif guard == "none":
        found.append("the shell can write .atomic/, git hooks and git config")
    found.append("the shell can change any file's mode and times")
    if landlock.version() < landlock.GUARDS_SOCKETS:
        found.append("the shell can connect to Atomic's sockets")
    if not network:
        found.append("only TCP is cut off from the network")
    return found


def _own_folders(policy: Policy) -> list[Path]:
    if policy.repository:
        return [policy.cwd, policy.repository.common]
    return [policy.cwd]


def guarded_within(policy: Policy) -> list[Path]:
    """Return the read-only paths inside the agent's folder and its git data.

    A missing `.atomic` is left out if the project is not trusted, since making one would have no effect.
    """
    within = [path for path in policy.paths("read") if any(map(path.is_relative_to, _own_folders(policy)))]
    return [path for path in within if path.name != ".atomic" or os.path.lexists(path) or is_trusted(path.parent)]


def prefix(policy: Policy, guard: Guard) -> list[str]:
    """Return the words to put before a command so that it runs under the policy.

    Raise `SandboxUnavailable` if a hidden path is inside the agent's folder.
    """
    rules = policy.ordered()
    hidden = [path for path, access in rules if access == "none" and os.path.lexists(path)]
    if inside := [path for path in hidden if policy.cwd in path.parents]:
        raise SandboxUnavailable(
            f"Landlock cannot hide {inside[0]}, which is inside the agent's folder. Move it, or install bubblewrap."
        )
    scratch = real(tempfile.gettempdir()) / f"atomic-scratch-{os.getuid()}"
    scratch.mkdir(0o700, exist_ok=True)
    grants = _grant_arguments(policy, guard, rules, hidden)
    mounts = _mount_arguments(policy) if guard == "mounts" else []
    network = "online" if policy.network else "offline"
    return ["/usr/bin/env", f"TMPDIR={scratch}", *_PROGRAM, network, *mounts, "--", *grants, "--"]


def _grant_arguments(policy: Policy, guard: Guard, rules: list[tuple[Path, Access]], hidden: list[Path]) -> list[str]:
    """Return an access and a path for each tree that the command may use."""
    own = _own_folders(policy)
    closed = list(hidden)
    if guard == "narrow":
        closed += guarded_within(policy)
        if policy.repository and PrivateRefs.of(policy.repository):
            closed.append(policy.repository.common)  # No copy of the refs can be mounted, and the shell cannot commit.
    # A shared folder, such as /tmp, that holds a guarded path is writable only in its other parts.
    guarded = closed + [path for path in policy.paths("read") if not any(map(path.is_relative_to, own))]
    arguments: list[str] = []

    def grant(access: Access, path: Path, avoided: list[Path]) -> None:
        for tree in _trees_avoiding(path, avoided):
            arguments.extend([access, str(tree)])

    grant("read", Path("/"), hidden)
    for path in (*map(Path, _DEVICES), *policy.devices, *own):
        grant("write", path, closed)
    for path, access in rules:
        if access == "write":
            grant("write", path, guarded)
        elif access == "read":
            grant("read", path, hidden)
    return arguments


def _mount_arguments(policy: Policy) -> list[str]:
    """Return an access, a source and a target for each mount that guarding the agent's own folders needs."""
    own = _own_folders(policy)
    arguments: list[str] = []
    for access, source, path in bubblewrap.mounts(policy):
        if access == "write" or (access == "read" and any(map(path.is_relative_to, own))):
            arguments += [access, str(source), str(path)]
    return arguments


def _trees_avoiding(path: Path, avoided: list[Path]) -> Iterator[Path]:
    """Yield the largest trees at or under `path` that hold none of the avoided paths."""
    if path in avoided:
        return
    below = [other for other in avoided if other.is_relative_to(path)]
    if not below:
        yield path
    elif path.is_dir() and os.access(path, os.R_OK):
        for child in path.iterdir():
            yield from _trees_avoiding(child, below)
