"""Keeps git honest about files that it could not update, where `tracked_places` cannot use a sparse checkout.

That is so in a checkout that is sparse already, and outside the folder of a stage that works in a subfolder. There the
agent's git, and no other, gets hooks of Atomic's, which go on to run the user's. A merge stops at a file that it
cannot write, but a switch of branches goes on. A hook then marks the file `assume-unchanged`, so that no commit takes
the old text for an edit.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from atomic.sandbox.policy import Policy, real
from atomic.sandbox.tracked_places import has_users_sparse_checkout, including_config, stale_warning
from atomic.system.processes import system_program
from atomic.values.settings import atomic_home
from atomic.workspace.ref_files import read_file, replace_file
from atomic.workspace.repository import Repository

_RECORD = "atomic-stale"
"""The file in the git folder that names what git could not update during the current command."""
_HOOK_NAMES = """
    applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg commit-msg post-commit
    pre-rebase post-checkout post-merge pre-push post-rewrite pre-auto-gc reference-transaction sendemail-validate
    post-index-change
"""
_HOOK = f"""\
#!/bin/sh
name=${{0##*/}}
if [ "$name" = post-index-change ] && [ "$1" = 1 ]; then  # Git has tried to update the files.
    "$ATOMIC_PYTHON" -P -m {__name__}
fi
[ ! -x "$ATOMIC_GIT_HOOKS/$name" ] || exec "$ATOMIC_GIT_HOOKS/$name" "$@"
"""


class StaleFiles(msgspec.Struct, frozen=True):
    """Atomic's side of the hooks, for one checkout. All of its methods block."""

    _repository: Repository
    folder: Path
    """The hooks, which commands must be able to read."""
    _users_hooks: Path

    @classmethod
    def of(cls, policy: Policy) -> "StaleFiles | None":
        """Return the hooks for the policy's checkout, with their files written, or None if it needs none."""
        repository = policy.repository
        if repository is None or policy.rule_for(repository.own)[1] != "write":
            return None
        if policy.rule_for(repository.root)[1] == "write" and not has_users_sparse_checkout(repository):
            return None
        folder = real(atomic_home()) / "git-hooks"
        folder.mkdir(parents=True, exist_ok=True)
        for name in _HOOK_NAMES.split():
            replace_file(folder / name, _HOOK)
            (folder / name).chmod(0o755)
        quoted = str(folder).replace("\\", "\\\\").replace('"', '\\"')
        replace_file(folder / "config", f'[core]\n\thooksPath = "{quoted}"\n')
        asked = [system_program("git"), "rev-parse", "--git-path", "hooks"]
        users_hooks = subprocess.run(asked, cwd=repository.root, capture_output=True).stdout.removesuffix(b"\n")
        return cls(repository, folder, repository.root / os.fsdecode(users_hooks or b".git/hooks"))

    def variables(self, given: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that give git the hooks in this checkout alone, to add to those `given`."""
        return including_config(given, self._repository, self.folder / "config") | {
            "ATOMIC_PYTHON": sys.executable,
            "ATOMIC_GIT_HOOKS": str(self._users_hooks),
        }

    def settle(self) -> str:
        """Return a warning if git left files behind during the last command, or else ""."""
        repository = self._repository
        stale, removed = _recorded(repository)
        if not stale and not removed:
            return ""
        with contextlib.suppress(OSError):
            (repository.own / _RECORD).unlink()
        return stale_warning(repository.root, stale, removed, mark="assume-unchanged")


def _recorded(repository: Repository) -> tuple[list[str], list[str]]:
    """Return the files that git could not write, and those that it could not remove. An agent can write the record."""
    entries = dict.fromkeys(read_file(repository.own, _RECORD).split("\0"))
    inside = [entry for entry in entries if not os.path.isabs(entry[1:]) and ".." not in Path(entry[1:]).parts]
    return [entry[1:] for entry in inside if entry[:1] == "W"], [entry[1:] for entry in inside if entry[:1] == "D"]


# What follows runs inside the sandbox, as the hook. HEAD has not moved yet when git has just updated the files.


def _git(*words: str, names: Iterable[str] = ()) -> set[str]:
    git = ["git", "-c", f"core.hooksPath={os.devnull}", *words]
    done = subprocess.run(git, input=os.fsencode("".join(f"{name}\0" for name in names)), capture_output=True)
    return set(os.fsdecode(done.stdout).split("\0")) - {""}


def _differing(*words: str) -> set[str]:
    return _git("diff", "--name-only", "--no-renames", "--no-relative", "--ignore-submodules", "-z", *words, "--")


def _is_read_only(path: Path) -> bool:
    if path.exists() and not os.access(path, os.W_OK):
        return True
    try:  # Only an attempt shows what Landlock forbids.
        tempfile.TemporaryFile(dir=next(folder for folder in path.parents if folder.is_dir())).close()
    except OSError:
        return True
    return False


def _mark_what_was_left(repository: Repository) -> None:
    root = repository.root
    moved = _differing("--cached", "--diff-filter=AMT", "HEAD")
    unwritten = (moved & _differing()) - _differing("HEAD")  # A file that differs from HEAD holds the user's own edit.
    stale = [name for name in sorted(unwritten) if _is_read_only(root / name)]
    deleted = sorted(_differing("--cached", "--diff-filter=D", "HEAD"))
    removed = [name for name in deleted if os.path.lexists(root / name) and _is_read_only(root / name)]
    if not stale and not removed:
        return
    _git("update-index", "--assume-unchanged", "-z", "--stdin", names=stale)
    repository.exclude(root / name for name in removed)  # Or `git add -A` would bring them back.
    entries = [*(f"W{name}\0" for name in stale), *(f"D{name}\0" for name in removed)]
    with (repository.own / _RECORD).open("ab") as record:
        record.write(os.fsencode("".join(entries)))


if __name__ == "__main__" and (checkout := Repository.around(Path.cwd())):
    _mark_what_was_left(checkout)
