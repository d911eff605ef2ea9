"""Tells an agent about git's lock files, since from its sandbox it cannot see whether their owners are alive.

A lock file does not name its owner, which may even be on another machine, so Atomic removes none of them.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from atomic.workspace.private_refs import PrivateRefs
from atomic.workspace.repository import Repository, text_of

_PATTERNS = ("*.lock", "refs/*.lock", "refs/heads/**/*.lock", "refs/tags/**/*.lock", "refs/remotes/**/*.lock")
_NEVER_LOCK = {b"fsmonitor--daemon", b"cat-file", b"log", b"show", b"blame"}
"""These git commands stay alive for hours, under an editor or a pager, and take no lock."""


class LockNotes(msgspec.Struct):
    """This finds the lock files in an agent's way, and reports each one to the agent once."""

    _repository: Repository
    _started_at: float
    """When the agent started. A younger lock with a live owner is ordinary work, and needs no note."""
    _reported: set[tuple[Path, int, str]] = msgspec.field(default_factory=set)

    def take(self) -> str:
        """Return a note for each lock that is in the agent's way, unless it has been given already."""
        notes = []
        for shown, lock in self._locks():
            with contextlib.suppress(FileNotFoundError):
                before = lock.lstat()
                advice = self._advice(shown, lock, before.st_mtime)
                fact = (lock, before.st_mtime_ns, advice)
                # An owner that finished while it was looked for has removed its lock.
                if advice and lock.lstat().st_mtime_ns == before.st_mtime_ns and fact not in self._reported:
                    self._reported.add(fact)
                    notes.append(f"[Git's lock file {shown} exists. {advice}]\n")
        return "".join(notes)

    def _locks(self) -> Iterator[tuple[Path, Path]]:
        """Yield each lock's path as the agent sees it, and its real path."""
        own = self._repository.own
        common = self._repository.common
        folders = {own: own, common: common}
        private = PrivateRefs.of(self._repository)
        if private and private.exists:
            folders[common] = private.copy
        for shown, folder in folders.items():
            for pattern in _PATTERNS:
                with contextlib.suppress(FileNotFoundError):  # Git removes the folders of refs as they empty.
                    yield from ((shown / lock.relative_to(folder), lock) for lock in folder.glob(pattern))

    def _advice(self, shown: Path, lock: Path, made_at: float) -> str:
        """Return what the agent should do about a lock, or "" if it needs no note."""
        is_old = made_at < self._started_at
        if not os.path.isdir("/proc/self/fd"):
            if is_old:
                return "If no git command is running in this repository, remove it and go on."
            return ""
        if owner := self._possible_owner({str(shown), str(lock)}):
            if is_old:
                return f"Process {owner} may hold it, so do not remove it. Try again later."
            return ""
        return "No process here holds it, so a git command was killed. Remove it, check `git status`, and go on."

    def _possible_owner(self, paths: set[str]) -> str | None:
        """Return the id of a process that has the lock open, or of a git that is at work in the repository.

        Git closes a lock file, and still holds it, while a hook or an editor runs.
        """
        common = self._repository.common
        checkouts = [self._repository.root, common.parent]
        checkouts += [Path(text_of(pointer).strip()).parent for pointer in common.glob("worktrees/*/gitdir")]
        for process in Path("/proc").glob("[0-9]*"):
            is_git = False
            try:
                program, *arguments = (process / "cmdline").read_bytes().split(b"\0")
                is_git = os.path.basename(program) == b"git" and _NEVER_LOCK.isdisjoint(arguments)
                if is_git and any(map((process / "cwd").readlink().is_relative_to, checkouts)):
                    return process.name
                if not paths.isdisjoint(_open_files(process)):
                    return process.name
            except PermissionError:
                if is_git:  # It is another user's, and could be anywhere.
                    return process.name
            except (FileNotFoundError, ProcessLookupError):
                continue
        return None


def _open_files(process: Path) -> Iterator[str]:
    """Yield the paths that a process has open, given its folder in /proc."""
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            yield os.readlink(descriptor)
