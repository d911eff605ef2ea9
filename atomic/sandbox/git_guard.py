"""Disables the git settings and hooks that a confined command has made, which the user's own git would go on to run.

An OS sandbox guards those that exist. It cannot forbid new ones, because `git init` and `git clone` have to work.
"""

import base64
import contextlib
import json
import os
import re
import subprocess
import sys
import threading
import time
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from atomic.sandbox.git_locks import LockNotes
from atomic.sandbox.policy import Policy, real
from atomic.sandbox.stale_files import StaleFiles
from atomic.sandbox.tracked_places import TrackedPlaces
from atomic.system.processes import system_program
from atomic.workspace.private_refs import PrivateRefs
from atomic.workspace.repository import Repository, git_folder, text_of

_CONTROL_NAMES = ("config", "config.worktree", "hooks")
_LINKED_COMMONDIR = "../..\n"
"""The `commondir` of every linked worktree."""
_DISARM_LOCK = threading.Lock()
_LISTING_TIMEOUT_SECONDS = 60
_CLOCK_SLACK = 2
_SECTION = r'\[(\w+)(?: "[^"\\]*")?\]'
_ENTRY = r"\s*(\w+) = [^\\]*"
_HARMLESS_SETTINGS = {
    "core": "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode symlinks autocrlf "
    "worktree sparsecheckout sparsecheckoutcone",
    "extensions": "objectformat refstorage worktreeconfig partialclone",
    "remote": "url pushurl fetch tagopt promisor partialclonefilter",
    "branch": "remote merge",
    "submodule": "url active",
    "user": "name email",
}
"""What making or cloning a repository writes. None of it names a program."""


def _checkouts(folder: Path, seen: set[Path] | None = None) -> Iterator[Path]:
    """Yield the folder, and each repository inside it that its git does not ignore.

    Each is yielded before git is run in it, so that the caller can first make its settings safe.
    """
    if seen is None:
        seen = set()
    seen.add(folder)
    yield folder
    for inner in map(real, _possible_repositories_in(folder)):
        if inner not in seen and os.path.lexists(inner / ".git"):
            yield from _checkouts(inner, seen)


def _possible_repositories_in(folder: Path) -> list[Path]:
    """Return the submodules and untracked repositories in a checkout, or a plain folder's children with a `.git`."""
    if any(os.path.lexists(place / ".git") for place in (folder, *folder.parents)):
        git = [system_program("git"), "-c", "core.fsmonitor=", "ls-files", "-zso", "--exclude-standard"]
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            env = {"HOME": str(Path.home())}
            done = subprocess.run(
                git, cwd=folder, env=env, capture_output=True, check=True, timeout=_LISTING_TIMEOUT_SECONDS
            )
            rows = done.stdout.split(b"\0")
            names = [row for row in rows if row.endswith(b"/")]
            names += [row.partition(b"\t")[2] for row in rows if row.startswith(b"160000 ")]
            return [folder / os.fsdecode(name) for name in names]
    return [marker.parent for marker in folder.glob("*/.git")]


def _git_folders(root: Path) -> list[Path]:
    """Return each folder that git might use for a checkout's data. It uses the root itself if `.git` is damaged."""
    folders = [root, git_folder(root)]
    if around := Repository.around(root):
        folders += [around.own, around.common, *around.common.glob("worktrees/*")]
    folders += [folder.parent.parent for folder in folders if folder.parent.name == "worktrees"]
    return [
        folder
        for folder in dict.fromkeys(folders)
        if os.path.lexists(folder / "HEAD") and any(os.path.exists(folder / name) for name in ("refs", "commondir"))
    ]


class GitGuard(msgspec.Struct, frozen=True):
    """A guard checks the git data in an agent's folder after each command. All of its methods block."""

    policy: Policy
    """The agent's policy, extended to guard the repositories inside its folder as well."""
    _users_controls: frozenset[Path]
    """The settings and hooks that existed before the agent's first command."""
    _started_at: float
    _locks: LockNotes | None = None
    tracked: TrackedPlaces | None = None
    stale: StaleFiles | None = None

    @classmethod
    def over(cls, policy: Policy, *, enforced: bool = True) -> "GitGuard":
        """Return a guard for the policy's folder. Call this before the agent's first command.

        It runs git to find the repositories inside the folder. Without `enforced`, commands can write the policy's
        guarded places after all.
        """
        started_at = time.time() - _CLOCK_SLACK
        roots = [*_checkouts(policy.cwd)]
        controls: list[Path] = []
        for root in roots:
            if repository := Repository.around(root):
                controls += repository.controls()
            controls += [folder / name for folder in _git_folders(root) for name in _CONTROL_NAMES]
        users_controls = frozenset(
            real(path) for path in controls if os.path.lexists(path) and path.name != "commondir"
        )
        locks = LockNotes(policy.repository, started_at) if policy.repository else None
        policy = policy.protecting(users_controls)
        if not enforced:
            return cls(policy, users_controls, started_at, locks)
        if stale := StaleFiles.of(policy):
            policy = msgspec.structs.replace(policy, rules={**policy.rules, stale.folder: "read"})
        return cls(policy, users_controls, started_at, locks, TrackedPlaces.of(policy), stale)

    def with_git_settings(self, given: Mapping[str, str]) -> dict[str, str]:
        """Return an environment in which git knows of the files that the sandbox keeps it from updating."""
        variables = dict(given)
        if self.tracked:
            variables |= self.tracked.variables(variables)
        if self.stale:
            variables |= self.stale.variables(variables)
        return variables

    def as_word(self) -> str:
        """Return the guard as one argument for this module, which is run as a program to disarm if Atomic is killed."""
        rules = {str(path): access for path, access in self.policy.rules.items()}
        tracked_names = self.tracked.names if self.tracked else []
        state = [str(self.policy.cwd), rules, [*map(str, self._users_controls)], self._started_at, tracked_names]
        return base64.b64encode(zlib.compress(json.dumps(state).encode())).decode()

    @classmethod
    def from_word(cls, word: str) -> "GitGuard":
        """Return the guard that `as_word` encoded."""
        cwd, rules, users_controls, started_at, tracked_names = json.loads(zlib.decompress(base64.b64decode(word)))
        rules = {Path(path): access for path, access in rules.items()}
        policy = Policy(Path(cwd), rules, caches=(), repository=Repository.around(Path(cwd)), network=False)
        tracked = TrackedPlaces(policy.repository, tracked_names) if policy.repository and tracked_names else None
        return cls(policy, frozenset(map(Path, users_controls)), started_at, None, tracked)

    def after_command(self) -> str:
        """Disarm, and return what the agent should be told about git's settings, refs and locks."""
        notes = ""
        new_names = ", ".join(map(str, self.disarm()))
        if new_names:
            notes += "[The sandbox allows no git settings or hooks that could run a program, "
            notes += f"and moved them to {new_names}]\n"
        if private := PrivateRefs.of(self.policy.repository):
            notes += private.take_notes()
        if self._locks:
            notes += self._locks.take()
        return notes

    def settle_tracked_places(self) -> str:
        """Call this after `disarm`. Return a warning if git could not update files in a guarded place, or else ""."""
        with _DISARM_LOCK:
            warnings = [each.settle() for each in (self.tracked, self.stale) if each]
        return "\n".join(filter(None, warnings))

    def disarm(self) -> list[Path]:
        """Rename each new file that could name a program, and return the new names. Nothing is deleted.

        In one of Atomic's worktrees, it then publishes the agent's commits and branches.
        """
        renamed: list[Path] = []
        with _DISARM_LOCK:
            for root in _checkouts(self.policy.cwd):
                for folder in _git_folders(root):
                    with contextlib.suppress(FileNotFoundError):  # Another command has removed it.
                        renamed += self._disarm(folder)
        if private := PrivateRefs.of(self.policy.repository):
            private.synchronize()
        return renamed

    def _is_new(self, path: Path) -> bool:
        """Return whether the agent may have made or changed this path, going by its ctime, which cannot be set back."""
        if self.policy.rule_for(path.parent)[1] != "write":
            return False
        if real(path) in self._users_controls or not os.path.lexists(path):
            return False
        return any(each.lstat().st_ctime > self._started_at for each in (path, *path.glob("*")))

    def _disarm(self, folder: Path) -> Iterator[Path]:
        """Disable what is new and unsafe in one git folder, and yield the new names."""
        pointer = folder / "commondir"
        if self._is_new(pointer):
            linked = folder.parent.name == "worktrees"
            if pointer.is_symlink() or not linked or text_of(pointer) not in ("", _LINKED_COMMONDIR):
                yield _disable(pointer)
                if linked:
                    with pointer.open("x") as file:
                        file.write(_LINKED_COMMONDIR)

        for config in filter(self._is_new, (folder / "config", folder / "config.worktree")):
            lines = [line for line in text_of(config).split("\n") if line]
            kept = list(_harmless_lines(lines))
            if kept != lines or config.is_symlink():
                yield _disable(config)
                with config.open("x", errors="surrogateescape") as file:
                    file.writelines(f"{line}\n" for line in kept)

        hooks = folder / "hooks"
        if self._is_new(hooks) and (hooks.is_symlink() or any(hook.suffix != ".sample" for hook in hooks.glob("*"))):
            yield _disable(hooks)


def _harmless_lines(lines: list[str]) -> Iterator[str]:
    """Yield the lines of a git config that are known to name no program."""
    section = ""
    for line in lines:
        if heading := re.fullmatch(_SECTION, line):
            section = heading[1].lower()
            yield line
        elif entry := re.fullmatch(_ENTRY, line):
            harmless_names = _HARMLESS_SETTINGS.get(section, "").split()
            if entry[1].lower() in harmless_names:
                yield line


def _disable(path: Path) -> Path:
    """Rename a file or folder so that git ignores it, and return the new path."""
    if not os.access(path.parent, os.W_OK):
        path.parent.chmod(path.parent.stat().st_mode | 0o700)
    return path.rename(f"{path}.disabled-{os.urandom(3).hex()}")


if __name__ == "__main__":
    left_behind = GitGuard.from_word(sys.argv[1])
    left_behind.disarm()
    left_behind.settle_tracked_places()
