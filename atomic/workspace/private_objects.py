"""Keeps an agent in one of Atomic's worktrees from deleting or damaging the repository's objects.

The agent's git has an object folder of its own, and borrows from the real one, which it can only read. After each
command its new objects are checked and moved there. The agent can write its folder, so no link in it is followed.
Git LFS's files are kept in the same way.
"""

import contextlib
import functools
import hashlib
import io
import os
import re
import shutil
import stat
import subprocess
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import msgspec

from atomic.sandbox.policy import Access
from atomic.system.processes import system_program
from atomic.workspace import ref_files
from atomic.workspace.repository import object_format_of

_PIECE_BYTES = 2**16
_LARGE_FILE_ID = re.compile(r"[0-9a-f]{64}")


class PrivateObjects(msgspec.Struct, frozen=True):
    """One worktree's new objects. Its caller holds a lock, and all its methods block."""

    _common: Path
    """The real git folder."""
    _folder: Path
    """Where this keeps its own folders."""

    def prepare(self) -> dict[Path, tuple[Access, Path]]:
        """Make the private folders. Return the access and the source of each path to mount."""
        borrowed = self._common / "shared-objects"  # Beside `objects`, so that its own relative alternates still hold.
        for name in ("objects", "objects-info", "lfs", "lfs-lender/objects", "lfs-lender/lfs/objects"):
            (self._folder / name).mkdir(parents=True, exist_ok=True)
        mounts: dict[Path, tuple[Access, Path]] = {
            self._common / "lfs": ("write", self._folder / "lfs"),
            self._common / "objects": ("write", self._folder / "objects"),
            self._common / "objects/info": ("read", self._folder / "objects-info"),
            borrowed: ("read", self._common / "objects"),
        }
        alternates = f"{borrowed}\n"
        if (self._common / "lfs/objects").is_dir():
            lender = self._common / "shared-lfs"  # Git LFS borrows from the `lfs/objects` beside any alternate.
            mounts[lender] = ("read", self._folder / "lfs-lender")
            mounts[lender / "lfs/objects"] = ("read", self._common / "lfs/objects")
            alternates += f"{lender / 'objects'}\n"
        ref_files.replace_file(self._folder / "objects-info/alternates", alternates)
        return mounts

    def publish(self) -> None:
        """Move the finished objects and packs to the real folder. What is damaged stays where it is."""
        if not (self._folder / "objects").exists():
            return
        self._publish_large_files()
        for path, _, names, folder in os.fwalk(self._folder / "objects"):
            place = os.path.relpath(path, self._folder / "objects")
            for name in names:
                with contextlib.suppress(FileNotFoundError):  # A running command has removed it.
                    if place == "pack" and name.endswith(".idx"):
                        self._publish_pack(folder, name.removesuffix(".idx"), names)
                    elif len(place) == 2 and re.fullmatch(ref_files.OBJECT_ID, place + name):
                        self._publish_loose(folder, place, name)

    def _publish_loose(self, folder: int, prefix: str, name: str) -> None:
        target = self._common / "objects" / prefix / name
        if target.exists() or _copy_if_sound(folder, target, lambda copy: _holds_object(copy, prefix + name)):
            os.unlink(name, dir_fd=folder)

    def _publish_large_files(self) -> None:
        """Copy Git LFS's new files. The agent keeps its own, since not every command of Git LFS borrows."""
        if not (self._folder / "lfs").exists():
            return
        for _, _, names, folder in os.fwalk(self._folder / "lfs"):
            for name in filter(_LARGE_FILE_ID.fullmatch, names):
                target = self._common / "lfs/objects" / name[:2] / name[2:4] / name
                if not target.exists():
                    with contextlib.suppress(FileNotFoundError):  # A running command has removed it.
                        _copy_if_sound(folder, target, functools.partial(_holds_large_file, file_id=name))

    def _publish_pack(self, folder: int, stem: str, names: list[str]) -> None:
        """Have git index a copy of the pack, so that each object gets the name that its content has."""
        git = [system_program("git"), f"--git-dir={self._common}", "index-pack", "--stdin"]
        if f"{stem}.promisor" in names:
            git.append("--promisor")
        with _open_regular(folder, f"{stem}.pack") as pack:
            done = subprocess.run(git, stdin=pack, env={"HOME": str(Path.home())}, capture_output=True)
        if done.returncode == 0:
            for name in sorted(names):  # The index goes before its pack, so that git never looks for what is gone.
                if name.startswith(f"{stem}."):
                    os.unlink(name, dir_fd=folder)


def _copy_if_sound(folder: int, target: Path, is_sound: Callable[[io.BufferedRandom], bool]) -> bool:
    """Copy the target's namesake from an open folder, unless the copy is damaged. Return whether it is there."""
    for parent in reversed([parent for parent in target.parents if not parent.exists()]):
        with contextlib.suppress(FileExistsError):
            parent.mkdir()
            shutil.copymode(parent.parent, parent)  # The repository may be shared with a group.
    draft = target.with_name(f"tmp_obj_{os.urandom(6).hex()}")
    try:
        with _open_regular(folder, target.name) as source, draft.open("x+b") as copy:
            shutil.copyfileobj(source, copy)
            os.fchmod(copy.fileno(), os.fstat(source.fileno()).st_mode & 0o444 | 0o400)
            copy.seek(0)
            if not is_sound(copy):
                return False
        draft.replace(target)
        return True
    finally:
        draft.unlink(missing_ok=True)


def _holds_large_file(file: io.BufferedRandom, file_id: str) -> bool:
    return hashlib.file_digest(file, "sha256").hexdigest() == file_id


def _open_regular(folder: int, name: str) -> BinaryIO:
    """Open a file in an open folder. Raises `FileNotFoundError` for anything but a regular file that can be read."""
    try:
        if stat.S_ISREG(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode):
            return open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")
    except PermissionError:
        pass
    raise FileNotFoundError(name)


def _holds_object(file: BinaryIO, object_id: str) -> bool:
    """Return whether a loose object's content has this id."""
    digest = hashlib.new(object_format_of(object_id))
    inflater = zlib.decompressobj()
    try:
        while piece := file.read(_PIECE_BYTES):
            digest.update(inflater.decompress(piece))
    except zlib.error:
        return False
    return inflater.eof and not inflater.unused_data and digest.hexdigest() == object_id
