"""Git settings and hooks that a confined command has made, which the user's own git would go on to run.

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
from collections.abc import Iterator
from pathlib import Path

import attrs

from atomic.sandbox.git_locks import LockNotes
from atomic.sandbox.policy import Policy, real
from atomic.system.processes import system_program
from atomic.workspace.private_refs import PrivateRefs
from atomic.workspace.repository import Repository, git_folder, text_of

_CONTROLS = ("config", "config.worktree", "hooks")
_LINKED = "../..\n"
"""The `commondir` of every linked worktree."""
_DISARMING = threading.Lock()
_LISTING_TIME = 60
_CLOCK_SLACK = 2
_SECTION = r'\[(\w+)(?: "[^"\\]*")?\]'
_ENTRY = r"\s*(\w+) = [^\\]*"
_HARMLESS = {
    "core": "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode symlinks autocrlf "
    "worktree sparsecheckout sparsecheckoutcone",
    "extensions": "objectformat refstorage worktreeconfig partialclone",
    "remote": "url pushurl fetch tagopt promisor partialclonefilter",
    "branch": "remote merge",
    "submodule": "url active",
    "user": "name email",
}
"""What making or cloning a repository writes. None of it names a program."""


def checkouts(folder: Path, seen: set[Path] | None = None) -> Iterator[Path]:
    """The folder, and each repository inside it that its git does not ignore. One is given before git looks into it."""
    seen = set() if seen is None else seen
    seen.add(folder)
    yield folder
    for inner in map(real, _inside(folder)):
        if inner not in seen and os.path.lexists(inner / ".git"):
            yield from checkouts(inner, seen)


def _inside(folder: Path) -> list[Path]:
    if any(os.path.lexists(place / ".git") for place in (folder, *folder.parents)):
        git = [system_program("git"), "-c", "core.fsmonitor=", "ls-files", "-zso", "--exclude-standard"]
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            env = {"HOME": str(Path.home())}
            done = subprocess.run(git, cwd=folder, env=env, capture_output=True, check=True, timeout=_LISTING_TIME)
            rows = done.stdout.split(b"\0")
            names = [row for row in rows if row.endswith(b"/")]
            names += [row.partition(b"\t")[2] for row in rows if row.startswith(b"160000 ")]
            return [folder / os.fsdecode(name) for name in names]
    return [marker.parent for marker in folder.glob("*/.git")]


def _git_folders(root: Path) -> list[Path]:
    """Git takes the root itself for its data if `.git` is spoilt."""
    folders = [root, git_folder(root)]
    if around := Repository.around(root):
        folders += [around.own, around.common, *around.common.glob("worktrees/*")]
    folders += [folder.parent.parent for folder in folders if folder.parent.name == "worktrees"]
    return [
        folder
        for folder in dict.fromkeys(folders)
        if os.path.lexists(folder / "HEAD") and any(os.path.exists(folder / name) for name in ("refs", "commondir"))
    ]


@attrs.frozen
class GitGuard:
    policy: Policy
    """With the repositories inside the folder guarded as the folder's own is."""
    _theirs: frozenset[Path]
    _began: float
    _locks: LockNotes | None = None

    @classmethod
    def over(cls, policy: Policy) -> "GitGuard":
        """Make it before the first command. It runs git to find the repositories inside the folder."""
        began = time.time() - _CLOCK_SLACK
        roots = [*checkouts(policy.cwd)]
        controls = [path for each in map(Repository.around, roots) if each for path in each.controls()]
        controls += [folder / name for root in roots for folder in _git_folders(root) for name in _CONTROLS]
        theirs = frozenset(real(path) for path in controls if os.path.lexists(path) and path.name != "commondir")
        locks = LockNotes(policy.repository, began) if policy.repository else None
        return cls(policy.protecting(theirs), theirs, began, locks)

    def as_word(self) -> str:
        """The argument with which this module, run as a program, disarms in this guard's place."""
        rules = {str(path): access for path, access in self.policy.rules.items()}
        state = [str(self.policy.cwd), rules, [*map(str, self._theirs)], self._began]
        return base64.b64encode(zlib.compress(json.dumps(state).encode())).decode()

    @classmethod
    def from_word(cls, word: str) -> "GitGuard":
        cwd, rules, theirs, began = json.loads(zlib.decompress(base64.b64decode(word)))
        rules = {Path(path): access for path, access in rules.items()}
        policy = Policy(Path(cwd), rules, (), Repository.around(Path(cwd)), False)
        return cls(policy, frozenset(map(Path, theirs)), began)

    def after_command(self) -> str:
        """Disarm, and return what the agent should be told about git's settings, refs and locks."""
        notes = ""
        if aside := ", ".join(map(str, self.disarm())):
            notes += "[The sandbox allows no git settings or hooks that could run a program, "
            notes += f"and moved them to {aside}]\n"
        if private := PrivateRefs.of(self.policy.repository):
            notes += private.take_notes()
        if self._locks:
            notes += self._locks.take()
        return notes

    def disarm(self) -> list[Path]:
        """Rename each new file that could name a program, and return the new names. Nothing is deleted.

        In one of Atomic's worktrees, it then publishes the agent's commits and branches.
        """
        aside: list[Path] = []
        with _DISARMING:
            for root in checkouts(self.policy.cwd):
                for folder in _git_folders(root):
                    with contextlib.suppress(FileNotFoundError):  # Another command has removed it.
                        aside += self._disarm(folder)
        if private := PrivateRefs.of(self.policy.repository):
            private.synchronize()
        return aside

    def _is_new(self, path: Path) -> bool:
        """The system sets the time of a change, and no command can set it back."""
        if self.policy.rule_for(path.parent)[1] != "write" or real(path) in self._theirs or not os.path.lexists(path):
            return False
        return any(each.lstat().st_ctime > self._began for each in (path, *path.glob("*")))

    def _disarm(self, folder: Path) -> Iterator[Path]:
        if self._is_new(pointer := folder / "commondir"):
            linked = folder.parent.name == "worktrees"
            if pointer.is_symlink() or not (linked and text_of(pointer) in ("", _LINKED)):
                yield _set_aside(pointer)
                if linked:
                    with pointer.open("x") as file:
                        file.write(_LINKED)
        for config in filter(self._is_new, (folder / "config", folder / "config.worktree")):
            lines = [line for line in text_of(config).split("\n") if line]
            if (kept := [*_harmless(lines)]) != lines or config.is_symlink():
                yield _set_aside(config)
                with config.open("x", errors="surrogateescape") as file:
                    file.writelines(f"{line}\n" for line in kept)
        hooks = folder / "hooks"
        if self._is_new(hooks) and (hooks.is_symlink() or any(hook.suffix != ".sample" for hook in hooks.glob("*"))):
            yield _set_aside(hooks)


def _harmless(lines: list[str]) -> Iterator[str]:
    section = ""
    for line in lines:
        if heading := re.fullmatch(_SECTION, line):
            section = heading[1].lower()
            yield line
        elif (entry := re.fullmatch(_ENTRY, line)) and entry[1].lower() in _HARMLESS.get(section, "").split():
            yield line


def _set_aside(path: Path) -> Path:
    if not os.access(path.parent, os.W_OK):
        path.parent.chmod(path.parent.stat().st_mode | 0o700)
    return path.rename(f"{path}.disabled-{os.urandom(3).hex()}")


if __name__ == "__main__":
    GitGuard.from_word(sys.argv[1]).disarm()
