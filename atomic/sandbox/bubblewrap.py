"""The Linux sandbox: the policy as mounts in new namespaces."""

import atexit
import contextlib
import fcntl
import functools
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from atomic.sandbox.policy import Access, Policy, real
from atomic.system.processes import succeeds, system_program
from atomic.values.settings import atomic_home, find_project
from atomic.workspace.private_refs import PrivateRefs

# No --new-session: the command already has a session with no terminal, and must stay in the group that is killed.
# No --die-with-parent: it would end what the shell leaves running, and it fires when the spawning *thread* exits.
_ISOLATION = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]
_DEVICES = ["--dev", "/dev", "--proc", "/proc"]


def probe() -> list[str]:
    """Return a command that succeeds if bubblewrap works on this machine."""
    return [system_program("bwrap"), *_ISOLATION, "--ro-bind", "/", "/", *_DEVICES, "/bin/sh", "-c", ":"]


@functools.cache
def can_nest() -> bool:
    """Return whether a program in the sandbox can start a sandbox of its own. Root's cannot, nor any under AppArmor."""
    sandbox = [system_program("bwrap"), *_ISOLATION, "--ro-bind", "/", "/"]
    return succeeds([*sandbox, *_DEVICES, *sandbox, "/bin/sh", "-c", ":"])


def prefix(policy: Policy, join_network: Sequence[str] = ()) -> list[str]:
    """Return the words to put before a command so that it runs under the policy.

    `join_network` is the words that enter a private network, which the command then has in place of none.
    """
    words = [*join_network, system_program("bwrap"), *_ISOLATION]
    if not policy.network and not join_network:
        words.append("--unshare-net")
    last: list[str] = []  # A hidden folder becomes read-only only after the mounts inside it are made.
    for access, source, path in mounts(policy):
        if access != "none":
            # Another stage's worktree may be removed between here and the mount.
            option = "--bind-try" if access == "write" else "--ro-bind-try"
            words += [option, str(source), str(path)]
            if path == Path("/"):
                words += _DEVICES
        elif path.is_dir():  # It can be passed through, to reach a worktree or skill inside, but not listed.
            words += ["--perms", "0111", "--tmpfs", str(path)]
            last += ["--remount-ro", str(path)]
        else:
            words += ["--ro-bind", "/dev/null", str(path)]
    for device in policy.devices:
        words += ["--dev-bind-try", str(device), str(device)]
    return [*words, *last, "--"]


def mounts(policy: Policy) -> list[tuple[Access, Path, Path]]:
    """Return the access, source and target of each mount, from the outermost in.

    This makes missing mount points, and brings a worktree's private refs up to date.
    """
    sources = _make_mount_points(policy)
    rules: dict[Path, Access] = {Path("/"): "read", **dict.fromkeys(policy.pins(), "write"), **dict(policy.ordered())}
    if private := PrivateRefs.of(policy.repository):
        for path, (access, source) in private.prepare().items():
            sources[path] = source
            allowed = policy.rule_for(path)[1]  # The copy never gives a right that the policy withholds.
            rules[path] = access if allowed == "write" else allowed
    wanted = [(access, sources.get(path, path), path) for path, access in sorted(rules.items())]
    return [(access, source, path) for access, source, path in wanted if os.path.exists(source)]


def _make_mount_points(policy: Policy) -> dict[Path, Path]:
    """Make the guarded folders that are missing, since only what exists can be mounted on.

    Return what to mount on an empty `.atomic`: a folder that git ignores, so that `git clean` leaves it alone.
    """
    hook_folders = policy.repository.hook_folders() if policy.repository else []
    for hooks in map(real, hook_folders):
        if policy.rules.get(hooks) == "read":
            with contextlib.suppress(OSError):
                hooks.mkdir(parents=True)
    folder = find_project(policy.cwd) / ".atomic"
    if policy.rules.get(folder) != "read":
        return {}
    with contextlib.suppress(OSError):
        folder.mkdir(stat.S_ISVTX | 0o777)  # The sticky bit marks it as ours to remove.
    if not folder.is_dir() or any(folder.iterdir()):
        return {}
    if folder.stat().st_mode & stat.S_ISVTX and not folder.with_name(".git").is_file():
        _remove_at_exit(folder)
    ignored = atomic_home() / "ignored"
    ignored.mkdir(exist_ok=True)
    if not (ignored / ".gitignore").exists():
        (ignored / ".gitignore").write_text("*\n")
    return {folder: ignored}


@functools.cache
def _remove_at_exit(folder: Path) -> None:
    """Have the last process that uses the folder remove it. Removing it sooner would undo the others' mounts."""
    descriptor = os.open(folder, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_SH)  # `filelock` cannot share a lock on a folder.

    @atexit.register
    def remove() -> None:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            folder.rmdir()
