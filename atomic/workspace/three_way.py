"""Makes an edit to a version of a file other than the one that it was first made to."""

import os
import tempfile
from collections.abc import Awaitable, Callable, Collection, Mapping
from pathlib import Path

import attrs

from atomic.journal.changes import FileEdit, FileVersion
from atomic.journal.contents import content_id
from atomic.system.processes import Processes
from atomic.workspace.worktrees import Git

ReadContents = Callable[[Collection[str]], Awaitable[Mapping[str, bytes]]]
"""Returns the contents with these ids, and leaves out those that are not stored."""


class Conflict(Exception):
    """An edit cannot be made to this version of a file. The message gives the reason, and follows the file's name."""


@attrs.frozen
class Contents:
    """Files' contents by id: the stored ones, and those that a merge has made or that were read from a folder."""

    _read_stored: ReadContents
    _added: dict[str, bytes] = attrs.field(factory=dict)

    def add(self, data: bytes) -> str:
        """Hold a content in memory, and return its id."""
        name = content_id(data)
        self._added[name] = data
        return name

    async def read(self, ids: Collection[str]) -> Mapping[str, bytes]:
        """Return the contents with these ids, leaving out those that are not stored."""
        found = {name: self._added[name] for name in ids if name in self._added}
        if others := set(ids) - found.keys():
            found.update(await self._read_stored(others))
        return found


def reversed_edit(edit: FileEdit) -> FileEdit:
    """Return the edit that takes this one back."""
    return FileEdit(edit.after, edit.before)


def git_without_settings(scratch: Path) -> dict[str, str]:
    """Return the variables that keep the user's settings and repositories from a git that works in this folder."""
    return {
        "HOME": str(scratch),
        "XDG_CONFIG_HOME": str(scratch),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
        "GIT_CONFIG_COUNT": "0",
        "GIT_CONFIG_PARAMETERS": "",
        "GIT_CEILING_DIRECTORIES": str(scratch.parent),
    }


async def merge(
    processes: Processes, contents: Contents, edit: FileEdit, present: FileVersion | None
) -> FileVersion | None:
    """Return what `present` becomes when `edit` is made to it. A merged content is added to `contents`.

    Raises `Conflict` if the edit and what else was done to the file cannot both be kept.
    """
    before, after = edit.before, edit.after
    if present in (before, after):
        return after
    if present is None:
        raise Conflict("is not there")
    if before is None:
        raise Conflict("is there already, with other contents")
    if after is None:
        raise Conflict("would be deleted, but has other edits")
    if "link" in (before.kind, after.kind, present.kind):
        raise Conflict("is or was a symbolic link, and has been changed in another way")

    kind = present.kind
    if before.kind != after.kind:
        kind = after.kind
    if present.content in (before.content, after.content):
        return FileVersion(kind, after.content, after.size)
    if before.content == after.content:
        return FileVersion(kind, present.content, present.size)

    ids = (present.content, before.content, after.content)
    found = await contents.read(ids)
    if any(name not in found for name in ids):
        raise Conflict("has other edits, and is too large to merge")
    merged = await _merge_lines(processes, *(found[name] for name in ids))
    return FileVersion(kind, contents.add(merged), len(merged))


async def _merge_lines(processes: Processes, present: bytes, before: bytes, after: bytes) -> bytes:
    with tempfile.TemporaryDirectory(prefix="atomic-merge-") as name:
        scratch = Path(name)
        sides = {"present": present, "before": before, "after": after}
        for side, data in sides.items():
            (scratch / side).write_bytes(data)
        done = await Git(processes, scratch).attempt("merge-file", *sides, **git_without_settings(scratch))
        if done.exit_code == 0:
            return (scratch / "present").read_bytes()
    if "binary" in done.stderr:
        raise Conflict("is binary, and has other edits")
    raise Conflict("has other edits in or beside the same lines")
