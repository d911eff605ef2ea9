"""Keeps an agent in one of Atomic's worktrees from deleting or damaging the repository's objects.

The agent's git has an object folder of its own, and borrows from the real one, which it can only read. After each
command its new objects are checked and moved there. The agent can write its folder, so no link in it is followed.
"""

import contextlib
import hashlib
import os
import re
import shutil
import stat
import subprocess
import zlib
from pathlib import Path
from typing import BinaryIO

import attrs

from atomic.sandbox.policy import Access
from atomic.system.processes import system_program
from atomic.workspace import ref_files

_PIECE_BYTES = 2**16
_HASH_BY_LENGTH = {40: "sha1", 64: "sha256"}


@attrs.frozen
class PrivateObjects:
    """One worktree's new objects. Its caller holds a lock, and all its methods block."""

    _common: Path
    """The real git folder."""
    _folder: Path
    """Where this keeps its own folders."""

    def prepare(self) -> dict[Path, tuple[Access, Path]]:
        """Make the private folders. Return the access and the source of each path to mount."""
        borrowed = self._common / "shared-objects"  # Beside `objects`, so that its own relative alternates still hold.
        for name in ("objects", "objects-info"):
            (self._folder / name).mkdir(exist_ok=True)
        ref_files.replace_file(self._folder / "objects-info/alternates", f"{borrowed}\n")
        return {
            self._common / "objects": ("write", self._folder / "objects"),
            self._common / "objects/info": ("read", self._folder / "objects-info"),
            borrowed: ("read", self._common / "objects"),
        }

    def publish(self) -> None:
        """Move the finished objects and packs to the real folder. What is damaged stays where it is."""
        if not (self._folder / "objects").exists():
            return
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
        if not target.exists():
            with contextlib.suppress(FileExistsError):
                target.parent.mkdir()
                shutil.copymode(target.parent.parent, target.parent)  # The repository may be shared with a group.
            draft = target.with_name(f"tmp_obj_{os.urandom(6).hex()}")
            try:
                with _open_regular(folder, name) as source, draft.open("x+b") as copy:
                    shutil.copyfileobj(source, copy)
                    os.fchmod(copy.fileno(), os.fstat(source.fileno()).st_mode & 0o444 | 0o400)
                    copy.seek(0)
                    if not _holds_object(copy, prefix + name):
                        return
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)
        os.unlink(name, dir_fd=folder)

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
    digest = hashlib.new(_HASH_BY_LENGTH[len(object_id)])
    inflater = zlib.decompressobj()
    try:
        while piece := file.read(_PIECE_BYTES):
            digest.update(inflater.decompress(piece))
    except zlib.error:
        return False
    return inflater.eof and not inflater.unused_data and digest.hexdigest() == object_id
