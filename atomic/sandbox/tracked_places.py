"""Keeps git honest about tracked files in places that the sandbox keeps read-only, such as `.atomic/`.

Git cannot update those files when the agent switches or merges branches. Left alone, it would then take them for the
agent's edits, and the next `commit -a` would undo someone else's change. So the agent's git, and no other, is told
that the places lie outside a sparse checkout. It then marks their files `skip-worktree`, and commits what the index
has. After each command the mark is taken off again, except from the files that really are out of date.
"""

import hashlib
import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from atomic.sandbox.policy import Policy, real
from atomic.system.processes import system_program
from atomic.workspace.filters import LIST_FILTERS, without_filters
from atomic.workspace.ref_files import read_file, replace_file
from atomic.workspace.repository import Repository, config_variables, literal_pattern, object_format_of, text_of

_HEADER = "# Atomic wrote this for the git of its sandboxed agents. Your own git does not use it.\n"
_NEWEST_REFS = 200
_MOST_NAMES_SHOWN = 10


class _Entry(NamedTuple):
    object_id: str
    skipped: bool


class TrackedPlaces(msgspec.Struct):
    """These are the read-only places of one checkout in which a branch has files. All of its methods block."""

    _repository: Repository
    names: Sequence[str]
    """The places, from the checkout's root."""
    _entries: Mapping[str, _Entry] = msgspec.field(default_factory=dict)
    """What the index had in them after the last command."""

    @classmethod
    def of(cls, policy: Policy) -> "TrackedPlaces | None":
        """Return the policy's tracked places, with the settings for the agent's git written, or None if it has none."""
        repository = policy.repository
        if repository is None or policy.rule_for(repository.own)[1] != "write":
            return None
        inside = [
            path.relative_to(repository.root)
            for path in sorted(policy.guarded)
            if repository.root in path.parents and (path.name == ".atomic" or path.exists())
        ]
        places = cls(repository, [str(path) for path in inside if ".git" not in path.parts and "\n" not in str(path)])
        if not places.names:
            return None
        places._entries = places._read_index()
        if (places._entries or places._are_on_a_branch()) and places._write_settings(policy):
            return places
        return None

    def variables(self, given: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that give git these settings in this checkout alone, to add to those `given`."""
        return including_config(given, self._repository, self._repository.own / "info/atomic-config")

    def settle(self) -> str:
        """Unmark the files that are up to date, and return a warning if the last command left others behind, or ""."""
        before = self._entries
        now = self._read_index()
        stale = []
        unmarked = []
        for name, entry in now.items():
            if not entry.skipped:
                continue
            # A file that differs from an unchanged entry holds the user's own edit, which must stay visible.
            was_moved = name not in before or before[name].skipped or before[name].object_id != entry.object_id
            if not was_moved or self._has_content(name, entry.object_id):
                unmarked.append(name)
            elif before.get(name) != entry:
                stale.append(name)
        if unmarked and self._unmark(unmarked):
            now |= {name: now[name]._replace(skipped=False) for name in unmarked}
        self._entries = now
        root = self._repository.root
        removed = [name for name in before if name not in now and os.path.lexists(root / name)]
        self._repository.exclude(root / name for name in removed)  # Or `git add -A` would bring them back.
        return stale_warning(root, stale, removed, mark="skip-worktree")

    def _unmark(self, names: Sequence[str]) -> bool:
        """Take the mark off these files, and return whether that could be done."""
        settings = without_filters(self._git(*LIST_FILTERS) or "")
        done = self._git("update-index", "--no-skip-worktree", "-z", "--stdin", input=names, settings=settings)
        return done is not None

    def _read_index(self) -> dict[str, _Entry]:
        listing = self._git("ls-files", "-zst", "--", *self.names)
        if listing is None:
            return dict(self._entries)
        rows = re.findall(r"(\w) \d+ (\w+) \d\t([^\0]+)\0", listing)
        return {name: _Entry(object_id, skipped=tag == "S") for tag, object_id, name in rows}

    def _are_on_a_branch(self) -> bool:
        newest = ["--sort=-committerdate", f"--count={_NEWEST_REFS}", "refs/heads", "refs/remotes", "refs/tags"]
        tips = (self._git("for-each-ref", "--format=%(objectname)", *newest) or "").split()
        asked = [f"{tip}:{name}" for tip in dict.fromkeys(tips) for name in self.names]
        answers = self._git("cat-file", "--batch-check=found", input=asked, separator="\n") or ""
        return "found" in answers.split("\n")

    def _write_settings(self, policy: Policy) -> bool:
        """Write the sparse checkout's files, and return whether that could be done."""
        info = self._repository.own / "info"
        if real(info) != info or has_users_sparse_checkout(self._repository):
            return False
        info.mkdir(exist_ok=True)
        patterns = [f"/{literal_pattern(name)}\n" for name in self.names]
        replace_file(info / "sparse-checkout", f"{_HEADER}/*\n" + "".join(f"!{pattern}" for pattern in patterns))
        # `git add -A` fails on a new file outside a sparse checkout, unless that file is ignored.
        replace_file(info / "atomic-excludes", self._users_excludes(policy) + "\n" + "".join(patterns))
        excludes = re.sub(r'(["\\])', r"\\\1", str(info / "atomic-excludes"))
        replace_file(
            info / "atomic-config",
            f'{_HEADER}[core]\n\tsparseCheckout = true\n\tsparseCheckoutCone = false\n\texcludesFile = "{excludes}"\n'
            "[sparse]\n\texpectFilesOutsideOfPatterns = true\n",
        )
        return True

    def _users_excludes(self, policy: Policy) -> str:
        usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "git/ignore"
        configured = (self._git("config", "--path", "core.excludesFile") or "").removesuffix("\n")
        path = real(self._repository.root / (configured or usual))
        return "" if policy.access(path) == "none" else text_of(path)

    def _has_content(self, name: str, object_id: str) -> bool:
        """Return whether a file is what the index has. Git is not asked, since it could run a filter."""
        path = self._repository.root / name
        if path.is_symlink():
            content = os.fsencode(os.readlink(path))
        elif path.is_file():
            content = path.read_bytes()
        else:
            return path.is_dir()  # It is a submodule, or it is missing.
        return any(
            hashlib.new(object_format_of(object_id), b"blob %d\0%b" % (len(form), form)).hexdigest() == object_id
            for form in (content, content.replace(b"\r\n", b"\n"))
        )

    def _git(
        self, *words: str, input: Sequence[str] = (), separator: str = "\0", settings: Mapping[str, str] = {}
    ) -> str | None:
        """Return what git prints, or None if it fails. It runs no hook, since it is outside the sandbox."""
        git = [system_program("git"), "--literal-pathspecs", "-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null"]
        env = {name: os.environ[name] for name in ("HOME", "XDG_CONFIG_HOME") if name in os.environ}
        done = subprocess.run(
            [*git, f"--git-dir={self._repository.own}", *words],
            cwd=self._repository.root,
            env=env | config_variables(settings, env),
            input=os.fsencode("".join(line + separator for line in input)),
            capture_output=True,
        )
        return None if done.returncode else os.fsdecode(done.stdout)


def has_users_sparse_checkout(repository: Repository) -> bool:
    """Return whether the checkout has sparse patterns that are not Atomic's."""
    patterns = read_file(repository.own, "info/sparse-checkout")
    return bool(patterns) and not patterns.startswith(_HEADER)


def including_config(given: Mapping[str, str], repository: Repository, config: Path) -> dict[str, str]:
    """Return the variables that have git read a file of settings in this checkout alone, to add to those `given`."""
    return config_variables({f"includeIf.gitdir:{literal_pattern(str(repository.own))}.path": str(config)}, given)


def stale_warning(root: Path, stale: list[str], removed: list[str], *, mark: str) -> str:
    """Return the warning about files that git could not update or remove, or "". The stale ones have git's `mark`."""
    if not stale and not removed:
        return ""
    remedies = []
    if stale:
        remedies.append(shlex.join(["git", "update-index", f"--no-{mark}", "--", *stale]))
        remedies.append(shlex.join(["git", "restore", "--", *stale]))
    if removed:
        remedies.append(shlex.join(["rm", "--", *removed]))
    return (
        f"The sandbox kept git from updating {', '.join([*stale, *removed][:_MOST_NAMES_SHOWN])}. Commits have the"
        " branch's version, and the old files stay on disk. Once they have read the change, the user can update"
        f" them with: cd {shlex.quote(str(root))} && {' && '.join(remedies)}"
    )
