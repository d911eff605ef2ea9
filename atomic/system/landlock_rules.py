"""The policy in Landlock's terms. Landlock only allows whole trees, so it cannot guard a path inside a writable one."""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from atomic.system import landlock
from atomic.system.policy import Policy, SandboxUnavailable, real

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm")


def gaps(network: bool) -> list[str]:
    """The sandbox's promises that Landlock does not keep."""
    found = ["the shell can write .atomic/, git hooks and git config", "the shell can change any file's mode and times"]
    if landlock.version() < landlock.GUARDS_SOCKETS:
        found.append("the shell can connect to Atomic's sockets")
    return found if network else [*found, "only TCP is cut off from the network"]


def prefix(policy: Policy) -> list[str]:
    rules = policy.ordered()
    hidden = [path for path, access in rules if access == "none" and os.path.lexists(path)]
    if inside := [path for path in hidden if policy.cwd in path.parents]:
        raise SandboxUnavailable(
            f"Landlock cannot hide {inside[0]}, which is inside the agent's folder. Move it, or install bubblewrap."
        )
    # A shared folder, such as /tmp, that holds a guarded path is writable only in its other parts.
    own = [policy.cwd, *([policy.repository.common] if policy.repository else [])]
    guarded = hidden + [path for path in policy.paths("read") if not any(map(path.is_relative_to, own))]
    scratch = real(tempfile.gettempdir()) / f"atomic-scratch-{os.getuid()}"
    scratch.mkdir(0o700, exist_ok=True)
    grants = [("read", tree) for tree in _trees(Path("/"), hidden)]
    grants += [("write", tree) for tree in (*map(Path, _DEVICES), *own) for tree in _trees(tree, hidden)]
    for path, access in rules:
        if access != "none":
            grants += [(access, tree) for tree in _trees(path, guarded if access == "write" else hidden)]
    words = [word for access, tree in grants for word in (access, str(tree))]
    program = [sys.executable, "-I", "-S", landlock.__file__, "online" if policy.network else "offline"]
    return ["/usr/bin/env", f"TMPDIR={scratch}", *program, *words, "--"]


def _trees(path: Path, avoided: list[Path]) -> Iterator[Path]:
    """The largest trees under `path` that hold nothing to be avoided."""
    if path in avoided:
        return
    below = [other for other in avoided if other.is_relative_to(path)]
    if not below:
        yield path
    elif os.access(path, os.R_OK):
        for child in path.iterdir():
            yield from _trees(child, below)
