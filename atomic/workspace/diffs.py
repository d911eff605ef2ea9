"""A net change as files, counts and hunks. `patches.py` prints it."""

import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import attrs
import trio

from atomic.journal.changes import FileVersion
from atomic.system.processes import Processes
from atomic.workspace.file_secrets import secrets_in_file
from atomic.workspace.net_changes import NetChange
from atomic.workspace.three_way import git_without_settings
from atomic.workspace.worktrees import Git

_BINARY_TEST_BYTES = 8000
"""Git takes a file for binary if it has a zero byte this early."""
_SECTION = re.compile(rb"^diff --git a/old/(\d+) b/new/(\d+)\n", re.MULTILINE)
_HUNK = re.compile(rb"^@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@ ?(.*)\n", re.MULTILINE)
NO_NEWLINE = b"\n\\ No newline at end of file\n"
"""What a hunk has after a file's last line, if that has no ending of its own."""


@attrs.frozen
class Hunk:
    """Some changed lines, with a few around them."""

    old_start: int
    new_start: int
    text: bytes
    """The lines as git prints them, each after a space, `+` or `-`. As objects they would take far more memory."""
    heading: bytes = b""
    """The start of the function or section that the lines are in."""

    def count(self, signs: bytes) -> int:
        """Return how many lines start with one of these signs."""
        return sum(self.text.count(b"\n%c" % sign) for sign in signs) + (self.text[0] in signs)


@attrs.frozen
class FileDiff:
    """How one file differs. A file that became a symbolic link, or the reverse, has one deletion and one addition."""

    path: str
    old_path: str
    """It differs from `path` only for a rename."""
    before: FileVersion | None
    after: FileVersion | None
    form: Literal["text", "binary", "too_large"]
    """Only text has hunks. The contents of a file that is too large are not stored."""
    hunks: tuple[Hunk, ...] = ()
    data: bytes = b""
    """The file's new contents."""
    old_data: bytes = b""

    @property
    def status(self) -> Literal["added", "deleted", "renamed", "modified"]:
        """What happened to the file. A renamed one may be modified too."""
        if self.before is None:
            return "added"
        if self.after is None:
            return "deleted"
        return "modified" if self.path == self.old_path else "renamed"

    @property
    def added(self) -> int:
        """How many lines were added."""
        return sum(hunk.count(b"+") for hunk in self.hunks)

    @property
    def removed(self) -> int:
        """How many lines were removed."""
        return sum(hunk.count(b"-") for hunk in self.hunks)

    def secrets(self) -> set[str]:
        """Return the secrets in either version of the file. It blocks."""
        return secrets_in_file(self.old_path, self.old_data) | secrets_in_file(self.path, self.data)


async def diff_of(processes: Processes, change: NetChange) -> list[FileDiff]:
    """Return how each file of a change differs, in the order of their paths. Renames are found as git finds them."""
    old = {path: edit.before for path, edit in change.files.items() if edit.before}
    new = {path: edit.after for path, edit in change.files.items() if edit.after}
    contents = await change.read({version.content for version in (*old.values(), *new.values())})
    # Links have no lines to compare, and any two empty files would pass for a rename.
    whole = {
        path
        for path, version in (*old.items(), *new.items())
        if version.kind == "link" or not contents.get(version.content)
    }
    compared = await _compare(
        processes,
        {path: contents[version.content] for path, version in old.items() if path not in whole},
        {path: contents[version.content] for path, version in new.items() if path not in whole},
    )

    diffs: list[FileDiff] = []
    for (old_path, path), hunks in compared.items():
        diffs.append(_file_diff(old_path, path, old.pop(old_path), new.pop(path), contents, hunks))
    for path in {**old, **new}:
        before, after = old.get(path), new.get(path)
        if before and after and (before.kind == "link") != (after.kind == "link"):
            diffs += [_file_diff(path, path, before, None, contents), _file_diff(path, path, None, after, contents)]
        else:
            diffs.append(_file_diff(path, path, before, after, contents))
    return sorted(diffs, key=lambda diff: diff.path)


def _file_diff(
    old_path: str,
    path: str,
    before: FileVersion | None,
    after: FileVersion | None,
    contents: Mapping[str, bytes],
    hunks: tuple[Hunk, ...] | None = None,
) -> FileDiff:
    """Return a file's diff. Without `hunks`, all its old lines are removed and all its new ones added."""
    if before and after and before.content == after.content:
        return FileDiff(path, old_path, before, after, "text")
    old_data = contents.get(before.content) if before else b""
    data = contents.get(after.content) if after else b""
    if old_data is None or data is None:
        return FileDiff(path, old_path, before, after, "too_large")
    if b"\0" in old_data[:_BINARY_TEST_BYTES] or b"\0" in data[:_BINARY_TEST_BYTES]:
        return FileDiff(path, old_path, before, after, "binary", (), data, old_data)
    if hunks is None:
        text = _with_sign(b"-", old_data) + _with_sign(b"+", data)
        hunks = (Hunk(int(bool(old_data)), int(bool(data)), text),) if text else ()
    return FileDiff(path, old_path, before, after, "text", hunks, data, old_data)


def _with_sign(sign: bytes, data: bytes) -> bytes:
    """Return all the lines of a file as a hunk has them."""
    if not data:
        return b""
    ending = b"\n" if data.endswith(b"\n") else NO_NEWLINE
    return sign + data.removesuffix(b"\n").replace(b"\n", b"\n" + sign) + ending


async def _compare(
    processes: Processes, old: Mapping[str, bytes], new: Mapping[str, bytes]
) -> dict[tuple[str, str], tuple[Hunk, ...]]:
    """Return the hunks of each modified or renamed file, by its old path and its new one.

    Git is given the files under numbers, so that no name can lead it astray or needs to be parsed.
    """
    if not (old and new):
        return {}
    paths = sorted({*old, *new})
    with tempfile.TemporaryDirectory(prefix="atomic-diff-") as name:
        scratch = Path(name)
        await trio.to_thread.run_sync(_write_numbered, scratch / "old", paths, old)
        await trio.to_thread.run_sync(_write_numbered, scratch / "new", paths, new)
        options = ("--no-index", "--no-ext-diff", "--find-renames", "--diff-filter=MR", "--output=patch")
        variables = git_without_settings(scratch) | {"GIT_DIFF_OPTS": ""}
        await Git(processes, scratch)("diff", *options, "old", "new", accept=1, input=None, **variables)
        _, *parts = _SECTION.split((scratch / "patch").read_bytes())
    sections = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    return {(paths[int(before)], paths[int(after)]): _parse_hunks(text) for before, after, text in sections}


def _write_numbered(folder: Path, paths: list[str], files: Mapping[str, bytes]) -> None:
    os.mkdir(folder)
    for number, path in enumerate(paths):
        if path in files:
            (folder / str(number)).write_bytes(files[path])


def _parse_hunks(text: bytes) -> tuple[Hunk, ...]:
    _, *parts = _HUNK.split(text)
    hunks = []
    for start in range(0, len(parts), 4):
        old_start, new_start, heading, body = parts[start : start + 4]
        hunks.append(Hunk(int(old_start), int(new_start), body, heading))
    return tuple(hunks)
