"""Finds what is rarely meant to be committed: dependencies, very large or very many files, and secrets."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

import attrs
import trio

from atomic.delivery.checkout import Checkout, EntryEdit
from atomic.delivery.results import CommitRefused
from atomic.values import limits
from atomic.values.plurals import counted
from atomic.values.secrets import likely_secrets
from atomic.workspace.file_secrets import is_named_like_secrets, remember_secrets_around
from atomic.workspace.patches import quoted
from atomic.workspace.working_files import parents_of

_DEPENDENCY_FOLDERS = {"node_modules", "bower_components", "site-packages", "vendor", "Pods", ".venv", ".tox", ".nox"}
_DEPENDENCY_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
"""A folder with one of these is a virtual environment or a build's cache, whatever it is called."""
_MOST_NAMED = 20


def is_bytecode(path: str) -> bool:
    """Return whether a file is one that Python leaves wherever it has run, and that is nobody's work."""
    return "/__pycache__/" in f"/{path}"


@attrs.frozen
class Screening:
    """Judges the changes that are to go on top of a commit. `allow` has paths, folders and patterns that pass."""

    _checkout: Checkout
    _committed: Collection[str]
    """The paths of that commit."""
    _allow: Sequence[str] = ()

    def allows(self, path: str) -> bool:
        """Return whether `allow` lists this path, or a folder that holds it."""
        patterns = [pattern.removeprefix("./").rstrip("/") for pattern in self._allow]
        if not patterns:
            return False
        places = (path, *parents_of(path))
        return any(place == pattern or fnmatchcase(place, pattern) for place in places for pattern in patterns)

    def by_products(self, paths: Collection[str]) -> set[str]:
        """Return the new files among these that are left out without a word."""
        return {path for path in paths if is_bytecode(path) and path not in self._committed and not self.allows(path)}

    def by_path(self, paths: Collection[str]) -> dict[str, str]:
        """Return the reason to refuse each folder whose files need not even be read. It blocks."""
        judged = [path for path in sorted(paths) if not self.allows(path)]
        parents = {path: parents_of(path) for path in judged}
        tracked = {path.rsplit("/", depth)[0] for path in self._committed for depth in range(1, path.count("/") + 1)}
        new_folders = {folder for folders in parents.values() for folder in folders} - tracked
        dependencies = {folder for folder in new_folders if self._holds_dependencies(folder, paths)}

        counts: Counter[str] = Counter()
        others = []
        for path in judged:
            if folder := next((each for each in parents[path] if each in dependencies), None):
                counts[folder] += 1
            else:
                others.append(path)
        problems = {
            f"{folder}/": f"is a folder of dependencies ({counted(count, 'file')})" for folder, count in counts.items()
        }
        if len(others) > limits.COMMIT_FILES:
            tops = Counter("".join(path.partition("/")[:2]) for path in others)
            too_many = f"of the {len(others):,} that changed, and the limit is {limits.COMMIT_FILES:,}"
            problems |= {top: f"has {counted(count, 'file')} {too_many}" for top, count in tops.most_common()}
        return problems

    def _holds_dependencies(self, folder: str, changed: Collection[str]) -> bool:
        if os.path.basename(folder) in _DEPENDENCY_FOLDERS:
            return True
        markers = (f"{folder}/{marker}" for marker in _DEPENDENCY_MARKERS)
        return any(marker in changed or os.path.lexists(self._checkout.root / marker) for marker in markers)

    async def by_content(self, edits: Mapping[str, EntryEdit]) -> dict[str, str]:
        """Return the reason to refuse each file that is very large, or has gained what looks like a secret."""
        judged = {path: edit for path, edit in edits.items() if edit.after and not self.allows(path)}
        sizes = await self._sizes(judged.values())
        problems = {}
        readable = {}
        for path, (before, after) in judged.items():
            assert after
            is_large = sizes.get(after.id, 0) > limits.COMMIT_FILE_BYTES
            was_large = before is not None and sizes.get(before.id, 0) > limits.COMMIT_FILE_BYTES
            if is_large and not was_large:
                problems[path] = f"is over {limits.COMMIT_FILE_BYTES // 2**20} MiB"
            elif before is None and is_named_like_secrets(path):
                problems[path] = "is named like a file of secrets"
            else:
                readable[path] = judged[path]
        contents = await self._checkout.contents(entry for edit in readable.values() for entry in edit)
        await trio.to_thread.run_sync(remember_secrets_around, self._checkout.root)
        for path, edit in readable.items():
            old, new = (contents.get(entry.id, b"") if entry else b"" for entry in edit)
            if line := await trio.to_thread.run_sync(_line_of_new_secret, old, new):
                problems[path] = f"has what looks like a secret, in line {line}"
        return problems

    async def _sizes(self, edits: Collection[EntryEdit]) -> dict[str, int]:
        ids = "".join(f"{entry.id}\n" for edit in edits for entry in edit if entry)
        rows = await self._checkout("cat-file", "--batch-check=%(objectname) %(objectsize)", input=ids)
        return {name: int(size) for name, size in map(str.split, rows.splitlines()) if size != "missing"}


async def problems_in_commit(
    checkout: Checkout, commit: str, parents: Sequence[str], allow: Sequence[str]
) -> dict[str, str]:
    """Return the reason to refuse each path of a commit. A merge answers only for what none of its parents has."""
    trees = [await checkout.tree_of(parent) for parent in parents or [""]]
    edits_by_parent = [await checkout.edits(tree, commit) for tree in trees]
    changed = {
        path
        for path, edit in edits_by_parent[0].items()
        if edit.after and all(path in edits for edits in edits_by_parent)
    }
    problems_by_parent = []
    for tree, edits in zip(trees, edits_by_parent, strict=True):
        screening = Screening(checkout, await checkout.entries(tree), allow)
        found = await trio.to_thread.run_sync(screening.by_path, changed)
        refused_folders = tuple(name for name in found if name.endswith("/"))
        rest = {path: edits[path] for path in sorted(changed) if not path.startswith(refused_folders)}
        problems_by_parent.append(found | await screening.by_content(rest))
    first, *others = problems_by_parent
    return {path: reason for path, reason in first.items() if all(path in found for found in others)}


def _line_of_new_secret(old: bytes, new: bytes) -> int | None:
    """Return the number of the first line with a secret that the file did not have before."""
    text = new.decode(errors="replace")
    old_text = old.decode(errors="replace")
    starts = [text.index(secret) for secret in likely_secrets(text) if secret not in old_text]
    return text.count("\n", 0, min(starts)) + 1 if starts else None


def as_lines(reasons: Mapping[str, str]) -> str:
    """Return a line for each of the first few paths, with its reason."""
    lines = [f"  {quoted(path)} {reason}" for path, reason in list(reasons.items())[:_MOST_NAMED]]
    if len(reasons) > _MOST_NAMED:
        lines.append(f"  and {len(reasons) - _MOST_NAMED:,} more")
    return "\n".join(lines)


def refusal(checkout: Checkout, problems: Mapping[str, str]) -> CommitRefused:
    """Return the error for these reasons."""
    return CommitRefused(
        f"Nothing was committed in {checkout.root}:\n{as_lines(problems)}\n"
        "Remove them or have git ignore them, and resume the run. "
        "To commit them, list them in `allow` of ctx.git.commit.",
        problems,
    )
