"""Reads and replaces the files of a folder, by paths that come from a journal and so cannot be trusted."""

import contextlib
import errno
import fcntl
import os
import shutil
import stat
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath

import attrs

from atomic.journal.changes import FileVersion
from atomic.workspace.file_versions import FileReader, Keep

STAGING_FOLDER = ".atomic-replacing"
"""Where new files wait for their turn. It is at the top of the folder, and so on the same file system."""


class ChangedMeanwhile(Exception):
    """Someone changed a file after it was read. The message is its path."""


@attrs.frozen
class Replacement:
    """What a path must hold before it is replaced, and what it holds afterwards. `None` means no file."""

    present: FileVersion | None
    wanted: FileVersion | None


def is_safe(path: str) -> bool:
    """Return whether a path stays inside its folder and out of git's own data, on any file system."""
    for part in path.split("/"):
        # Some file systems ignore case and invisible characters, or dots and spaces at the end of a name.
        visible = "".join(letter for letter in part if unicodedata.category(letter) != "Cf")
        if part in ("", ".", "..") or "\0" in part or visible.casefold().rstrip(". ") in (".git", "git~1"):
            return False
    return True


def parents_of(path: str) -> list[str]:
    """Return the folders that lead to a path, the outermost first."""
    return [str(parent) for parent in reversed(PurePosixPath(path).parents[:-1])]


def first_non_folder(folder: Path, path: str) -> str | None:
    """Return the outermost parent of a path that is missing or is no real folder, or `None` if all are folders."""
    for parent in parents_of(path):
        if (folder / parent).is_symlink() or not (folder / parent).is_dir():
            return parent
    return None


def version_at(folder: Path, path: str, keep: Keep = lambda *_: None) -> FileVersion | None:
    """Return the file or symbolic link at this path, as a checkpoint would see it, or `None` if there is neither.

    No link is followed. `keep` is given its bytes, unless it is too large to store.
    """
    versions, unread = FileReader(folder, is_left_out=lambda _: False).read([path], keep)
    if unread:
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    return versions.get(path)


def obstacle(folder: Path, path: str, removed: Collection[str]) -> str | None:
    """Return what stands in the way of a new file at this path, even once the files in `removed` are gone."""
    if parent := first_non_folder(folder, path):
        if os.path.lexists(folder / parent) and parent not in removed:
            return parent
        return None
    return next((name for name in _files_under(folder, path) if name not in removed), None)


def _files_under(folder: Path, path: str) -> Iterator[str]:
    """Yield everything but folders at or under a path."""
    entry = folder / path
    if entry.is_dir() and not entry.is_symlink():
        for name in sorted(os.listdir(entry)):
            yield from _files_under(folder, f"{path}/{name}")
    elif os.path.lexists(entry):
        yield path


def replace_files(folder: Path, replacements: Mapping[str, Replacement], contents: Mapping[str, bytes]) -> None:
    """Make all the replacements, or none. It blocks.

    Everything is written beside the files first, so that a full disk changes nothing. Each file is then replaced by one
    rename, and if one fails, those before it are renamed back. A kill leaves each file in one of its two
    versions, and a staging folder, which the next call removes.

    Raises `ChangedMeanwhile` or `OSError`, with the folder as it was.
    """
    staging = folder / STAGING_FOLDER
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)  # So a staging folder that is there belongs to no living process.
        if os.path.lexists(staging):
            shutil.rmtree(staging)
        if replacements:
            _replace_or_roll_back(folder, replacements, contents, staging)
    finally:
        os.close(descriptor)


def _replace_or_roll_back(
    folder: Path, replacements: Mapping[str, Replacement], contents: Mapping[str, bytes], staging: Path
) -> None:
    staging.mkdir(mode=0o700)
    rollback = contextlib.ExitStack()
    try:
        _replace(folder, replacements, contents, staging, rollback)
    except BaseException:
        rollback.close()  # If this fails too, the folder is left as by a kill.
        shutil.rmtree(staging)
        raise
    shutil.rmtree(staging)
    for path, replacement in replacements.items():
        if replacement.wanted is None:
            _remove_empty_parents(folder, path)


def _replace(
    folder: Path,
    replacements: Mapping[str, Replacement],
    contents: Mapping[str, bytes],
    staging: Path,
    rollback: contextlib.ExitStack,
) -> None:
    """Make the replacements, keeping the originals in `staging`, and add to `rollback` what takes each one back."""
    drafts = {path: staging / f"new-{number}" for number, path in enumerate(replacements)}
    originals = {path: staging / f"old-{number}" for number, path in enumerate(replacements)}
    removed = [path for path, each in replacements.items() if each.wanted is None]
    written = {path: each.wanted for path, each in replacements.items() if each.wanted}

    (staging / ".gitignore").write_text("*\n")
    for path, wanted in written.items():
        _write_draft(drafts[path], wanted, contents[wanted.content])
        if replacements[path].present:
            shutil.copy2(folder / path, originals[path], follow_symlinks=False)
            _keep_permissions(originals[path], drafts[path])

    for path in removed:
        _require_unchanged(folder, path, replacements[path])
        os.rename(folder / path, originals[path])
        rollback.callback(os.rename, originals[path], folder / path)
    for path in written:
        _require_unchanged(folder, path, replacements[path])
        _make_room(folder, path, rollback)
        os.replace(drafts[path], folder / path)
        if replacements[path].present:
            rollback.callback(os.replace, originals[path], folder / path)
        else:
            rollback.callback(os.unlink, folder / path)


def _require_unchanged(folder: Path, path: str, replacement: Replacement) -> None:
    if version_at(folder, path) != replacement.present:
        raise ChangedMeanwhile(path)


def _write_draft(draft: Path, version: FileVersion, data: bytes) -> None:
    if version.kind == "link":
        os.symlink(data, os.fsencode(draft))
        return
    mode = 0o777 if version.kind == "executable" else 0o666
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(data)


def _keep_permissions(original: Path, draft: Path) -> None:
    """Give a draft the permissions of the file that it replaces, apart from whether it is executable."""
    if original.is_symlink() or draft.is_symlink():
        return
    mode = stat.S_IMODE(original.stat().st_mode) & 0o777
    is_executable = bool(draft.stat().st_mode & stat.S_IXUSR)
    if not is_executable:
        mode &= ~0o111
    elif not mode & stat.S_IXUSR:
        mode |= (mode & 0o444) >> 2  # Whoever may read it may run it.
    with draft.open("rb") as file:
        os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())  # It may hold the only copy of someone's edits, once it has replaced the file.


def _make_room(folder: Path, path: str, rollback: contextlib.ExitStack) -> None:
    """Make the folders that lead to a path, and remove the empty ones that are in its place."""
    while parent := first_non_folder(folder, path):
        os.mkdir(folder / parent)  # This fails at a symbolic link, so nothing is written through one.
        rollback.callback(os.rmdir, folder / parent)
    if not (folder / path).is_symlink():
        for empty, _, _ in os.walk(folder / path, topdown=False):
            os.rmdir(empty)
            rollback.callback(os.mkdir, empty)


def _remove_empty_parents(folder: Path, path: str) -> None:
    """Remove the folders that a deletion has left empty, as git does, but not the one that this process works in."""
    if first_non_folder(folder, path):
        return
    with contextlib.suppress(OSError):  # The first one that is not empty ends the search.
        for parent in reversed(parents_of(path)):
            if (folder / parent).samefile("."):
                return
            os.rmdir(folder / parent)
