"""The files that a new worktree is given. They can be made again, so they are nobody's work until they change."""

import contextlib
import json
import os
import shutil
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from pathlib import Path

import attrs
import msgspec
import trio

from atomic.workspace.repository import git_folder, text_of
from atomic.workspace.worktrees import Git, GitFailed

_RECORD = "atomic-prepared-files.json"
"""The file in a worktree's git folder that holds the stamp of each prepared file."""


def _stamp(path: str | Path) -> str:
    """Return a text that changes when a file does. It has no ctime, which a new hard link elsewhere would change."""
    status = os.lstat(path)
    return f"{status.st_ino} {status.st_mode} {status.st_size} {status.st_mtime_ns}"


class PreparedFiles(msgspec.Struct, frozen=True):
    """This is the record of one worktree's prepared files. All its methods block."""

    _root: Path
    _stamps: Mapping[str, str]
    """By absolute path."""

    @classmethod
    def of(cls, root: Path) -> "PreparedFiles":
        """Read the record of the worktree at `root`. One that is damaged counts as empty, which keeps the worktree."""
        try:
            return cls(root, json.loads(text_of(git_folder(root) / _RECORD)))
        except ValueError:
            return cls(root, {})

    def add(self, stamps: Mapping[str, str]) -> None:
        """Store the record with these files added."""
        (git_folder(self._root) / _RECORD).write_text(json.dumps({**self._stamps, **stamps}))

    def has_unchanged(self, path: Path) -> bool:
        """Return whether this file was prepared, and is still as it was then."""
        return os.path.lexists(path) and self._stamps.get(str(path)) == _stamp(path)


def count_as_prepared(root: Path, paths: Iterable[str]) -> None:
    """Record that these files of a worktree, as they are now, can be made again. It blocks."""
    PreparedFiles.of(root).add({str(root / path): _stamp(root / path) for path in paths})


@contextlib.asynccontextmanager
async def recording_changes(root: Path) -> AsyncIterator[None]:
    """Record the files that the block makes or changes in a worktree as prepared, even if it fails or is cancelled."""
    before = await trio.to_thread.run_sync(_stamps_under, root)

    def record() -> None:
        changed = {path: stamp for path, stamp in _stamps_under(root).items() if before.get(path) != stamp}
        PreparedFiles.of(root).add(changed)

    try:
        yield
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(record)


def _stamps_under(root: Path) -> dict[str, str]:
    """Return the stamp of each file and link under a folder, by its path."""
    stamps = {}
    for parent, folders, files in os.walk(root):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        for name in (*files, *links):
            path = os.path.join(parent, name)
            with contextlib.suppress(FileNotFoundError):  # A process that set-up left running has removed it.
                stamps[path] = _stamp(path)
    return stamps


async def copy_included(source: Path, git: Git, hidden: Sequence[Path]) -> None:
    """Copy the ignored files that `.worktreeinclude` names from the checkout at `source` into a new worktree.

    The files in `hidden`, such as the journal, are left out. Raise `GitFailed` if a file cannot be copied.
    """
    patterns = source / ".worktreeinclude"
    if not patterns.is_file():
        return
    checkout = attrs.evolve(git, folder=source)
    listing = await checkout("ls-files", "-z", "--others", "--ignored", f"--exclude-from={patterns}")
    names = await trio.to_thread.run_sync(_copyable, listing.split("\0"), source, git.folder, hidden)
    # The worktree's own rules decide, so that `git add` there never commits a copy. "./" keeps a name from being magic.
    ignored = await git("check-ignore", "-z", "--stdin", input="".join(f"./{name}\0" for name in names), accept=1)
    await trio.to_thread.run_sync(_copy, filter(None, ignored.split("\0")), source, git.folder)


def _copyable(names: Iterable[str], source: Path, root: Path, hidden: Sequence[Path]) -> list[str]:
    """Return the names that are files, are not hidden, and would neither replace a file nor pass through a link."""
    hidden_paths = {path.resolve() for path in hidden}
    copyable = []
    for name in names:
        if not name or name.endswith("/"):  # Git lists a nested repository as a folder.
            continue
        if not hidden_paths.isdisjoint((source / name, *(source / name).parents)):
            continue
        target = root / name
        if not os.path.lexists(target) and target.resolve() == target:
            copyable.append(name)
    return copyable


def _copy(names: Iterable[str], source: Path, root: Path) -> None:
    """Copy files with their modes and times, and links as links, and record them as prepared."""
    stamps = {}
    for name in names:
        target = root / name
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source / name, target, follow_symlinks=False)
        except OSError as error:
            raise GitFailed(f"Cannot copy {source / name}, which .worktreeinclude names: {error}") from None
        stamps[str(target)] = _stamp(target)
    PreparedFiles.of(root).add(stamps)
