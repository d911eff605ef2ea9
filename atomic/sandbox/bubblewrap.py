"""The Linux sandbox: the policy as mounts in new namespaces."""

import atexit
import contextlib
import fcntl
import functools
import os
import stat
from pathlib import Path

from atomic.sandbox.policy import Access, Policy, real
from atomic.system.processes import system_program
from atomic.values.settings import atomic_home, find_project
from atomic.workspace.private_refs import PrivateRefs

# No --new-session: the command already has a session with no terminal, and must stay in the group that is killed.
# No --die-with-parent: it would end what the shell leaves running, and it fires when the spawning *thread* exits.
_ISOLATION = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]
_DEVICES = ["--dev", "/dev", "--proc", "/proc"]


def probe() -> list[str]:
    return [system_program("bwrap"), *_ISOLATION, "--ro-bind", "/", "/", *_DEVICES, "/bin/sh", "-c", ":"]


def prefix(policy: Policy) -> list[str]:
    words = [system_program("bwrap"), *_ISOLATION, *([] if policy.network else ["--unshare-net"])]
    last: list[str] = []
    for access, source, path in mounts(policy):
        if access != "none":
            # Another stage's worktree may be removed between here and the mount.
            words += ["--bind-try" if access == "write" else "--ro-bind-try", str(source), str(path)]
            words += _DEVICES if path == Path("/") else []
        elif path.is_dir():  # It can be passed through, to reach a worktree or skill inside, but not listed.
            words += ["--perms", "0111", "--tmpfs", str(path)]
            last += ["--remount-ro", str(path)]
        else:
            words += ["--ro-bind", "/dev/null", str(path)]
    return [*words, *last, "--"]


def mounts(policy: Policy) -> list[tuple[Access, Path, Path]]:
    """From the outermost in: each access, what to mount, and where."""
    stand_ins = _reserve(policy)
    rules: dict[Path, Access] = {Path("/"): "read", **dict.fromkeys(policy.pins(), "write"), **dict(policy.ordered())}
    if private := PrivateRefs.of(policy.repository):
        for path, (access, source) in private.prepare().items():
            stand_ins[path] = source
            allowed = policy.rule_for(path)[1]  # The copy never gives a right that the policy withholds.
            rules[path] = access if allowed == "write" else allowed
    return [(access, stand_ins.get(path, path), path) for path, access in sorted(rules.items()) if os.path.exists(path)]


def _reserve(policy: Policy) -> dict[Path, Path]:
    """Only what exists can be mounted on, so this makes the guarded folders that are missing.

    Returns what to mount on an empty `.atomic`: a folder that git ignores, which `git clean` does not try to remove.
    """
    for hooks in map(real, policy.repository.hook_folders() if policy.repository else []):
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
    """The last process to use the folder removes it. Doing so sooner would lift the others' mounts."""
    held = os.open(folder, os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_SH)

    @atexit.register
    def remove() -> None:
        with contextlib.suppress(OSError):
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            folder.rmdir()
