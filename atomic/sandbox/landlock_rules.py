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
from atomic.sandbox.policy import Policy, SandboxUnavailable, real
from atomic.system.processes import succeeds
from atomic.values.settings import is_trusted
from atomic.workspace.private_refs import PrivateRefs

Guard = Literal["mounts", "narrow", "none"]
"""How `.atomic/` and git's hooks and config are kept from the shell."""

NARROW = "in a git or Atomic project the shell cannot commit, or add or remove entries directly in its folder"
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm")
_PROGRAM = [sys.executable, "-I", "-S", landlock.__file__]


@functools.cache
def can_mount() -> bool:
    return succeeds([*_PROGRAM, "online", "read", "/usr", "/usr", "--", "read", "/", "--", "/bin/sh", "-c", ":"])


def gaps(network: bool, guard: Guard) -> list[str]:
    """The sandbox's promises that Landlock does not keep."""
    found = {
        "mounts": [],
        "narrow": [f"{NARROW} (sandbox.strict=false allows that, and so lets it write git hooks and .atomic/)"],
        "none": ["the shell can write .atomic/, git hooks and git config"],
    }[guard]
    found.append("the shell can change any file's mode and times")
    if landlock.version() < landlock.GUARDS_SOCKETS:
        found.append("the shell can connect to Atomic's sockets")
    return found if network else [*found, "only TCP is cut off from the network"]


def _own(policy: Policy) -> list[Path]:
    return [policy.cwd, *([policy.repository.common] if policy.repository else [])]


def guarded_within(policy: Policy) -> list[Path]:
    """In the folder and its git data. A new `.atomic` does nothing in a project that is not trusted."""
    within = [path for path in policy.paths("read") if any(map(path.is_relative_to, _own(policy)))]
    return [path for path in within if path.name != ".atomic" or os.path.lexists(path) or is_trusted(path.parent)]


def prefix(policy: Policy, guard: Guard) -> list[str]:
    rules = policy.ordered()
    hidden = [path for path, access in rules if access == "none" and os.path.lexists(path)]
    if inside := [path for path in hidden if policy.cwd in path.parents]:
        raise SandboxUnavailable(
            f"Landlock cannot hide {inside[0]}, which is inside the agent's folder. Move it, or install bubblewrap."
        )
    own = _own(policy)
    closed = hidden + (guarded_within(policy) if guard == "narrow" else [])
    if guard == "narrow" and policy.repository and PrivateRefs.of(policy.repository):
        closed.append(policy.repository.common)  # No copy of the refs can be mounted, and the shell cannot commit.
    # A shared folder, such as /tmp, that holds a guarded path is writable only in its other parts.
    guarded = closed + [path for path in policy.paths("read") if not any(map(path.is_relative_to, own))]
    scratch = real(tempfile.gettempdir()) / f"atomic-scratch-{os.getuid()}"
    scratch.mkdir(0o700, exist_ok=True)
    grants = [("read", tree) for tree in _trees(Path("/"), hidden)]
    grants += [("write", tree) for tree in (*map(Path, _DEVICES), *own) for tree in _trees(tree, closed)]
    for path, access in rules:
        if access != "none":
            grants += [(access, tree) for tree in _trees(path, guarded if access == "write" else hidden)]
    mounts = [
        str(word)
        for access, source, path in (bubblewrap.mounts(policy) if guard == "mounts" else ())
        if access == "write" or (access == "read" and any(map(path.is_relative_to, own)))
        for word in (access, source, path)
    ]
    words = ["online" if policy.network else "offline", *mounts, "--", *(str(word) for each in grants for word in each)]
    return ["/usr/bin/env", f"TMPDIR={scratch}", *_PROGRAM, *words, "--"]


def _trees(path: Path, avoided: list[Path]) -> Iterator[Path]:
    """The largest trees under `path` that hold nothing to be avoided."""
    if path in avoided:
        return
    below = [other for other in avoided if other.is_relative_to(path)]
    if not below:
        yield path
    elif path.is_dir() and os.access(path, os.R_OK):
        for child in path.iterdir():
            yield from _trees(child, below)
