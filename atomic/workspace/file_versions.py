"""Reads the exact bytes of files, and remembers them for as long as the file system shows no change."""

import contextlib
import errno
import hashlib
import io
import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from atomic.journal.changes import FileVersion
from atomic.journal.contents import content_id
from atomic.values import limits
from atomic.workspace.checkpoint_store import hashes_folder

_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_FINE_TICK_NS = 50_000_000
_COARSE_TICK_NS = 2_000_000_000
"""How long a file system may give the same time to two changes, if its times have fractions of a second or not."""

Signature = tuple[int, ...]
Keep = Callable[[str, FileVersion, bytes], None]
"""Is given the path, the version and the bytes of each file that is read and is not over the stated size."""


def signature_of(status: os.stat_result) -> Signature | None:
    """Return a value that any later change to the file alters, or `None` if the file changed too lately for that."""
    tick = _FINE_TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
    if time.time_ns() - status.st_ctime_ns < tick:
        return None
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino, status.st_mode


class FileReader:
    """Gives the versions of files under `root`. It follows no link, so it never reads a file outside that folder."""

    def __init__(self, root: Path, is_left_out: Callable[[os.stat_result], bool]) -> None:
        self._root = root
        self._is_left_out = is_left_out
        self._known: dict[str, tuple[Signature, FileVersion]] = {}

    def read(self, paths: Iterable[str], keep: Keep) -> tuple[dict[str, FileVersion], list[str]]:
        """Return the versions of those paths that are files or links, and the paths that could not be read."""
        by_folder = defaultdict(list)
        for path in paths:
            by_folder[path.rpartition("/")[0]].append(path)
        versions = {}
        unread = []
        for folder, inside in by_folder.items():
            try:
                with _opened_folder(self._root, folder) as descriptor:
                    for path in inside:
                        try:
                            if version := self._version_of(path, descriptor, keep):
                                versions[path] = version
                        except OSError as error:
                            _pass_on_unless_about_the_file(error)
                            if error.errno not in _GONE:
                                unread.append(path)
            except OSError as error:
                _pass_on_unless_about_the_file(error)
                if error.errno not in _GONE:
                    unread += inside
        self._known = {path: self._known[path] for path in versions if path in self._known}
        return versions, unread

    def _version_of(self, path: str, folder: int, keep: Keep) -> FileVersion | None:
        name = path.rpartition("/")[2]
        status = os.lstat(name, dir_fd=folder)
        if self._is_left_out(status):
            raise PermissionError(errno.EACCES, "It is Atomic's own output.")
        signature = signature_of(status)
        known = self._known.pop(path, None)
        if known and known[0] == signature:
            version = known[1]
        elif stat.S_ISLNK(status.st_mode) or stat.S_ISREG(status.st_mode):
            version, data = _read(name, folder, status)
            if data is not None:
                keep(path, version, data)
        else:
            return None
        if signature:
            self._known[path] = (signature, version)
        return version


def _pass_on_unless_about_the_file(error: OSError) -> None:
    """Raise an error such as a full disk, which must not make a file look ignored."""
    if error.errno not in (*_GONE, errno.EACCES, errno.EPERM, errno.EINVAL):
        raise error


@contextlib.contextmanager
def _opened_folder(root: Path, path: str) -> Iterator[int]:
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in filter(None, path.split("/")):
            outer = descriptor
            descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=outer)
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


def _read(name: str, folder: int, status: os.stat_result) -> tuple[FileVersion, bytes | None]:
    """Return the version of a file or a link, and its bytes unless it is over the stated size."""
    if stat.S_ISLNK(status.st_mode):
        target = os.fsencode(os.readlink(name, dir_fd=folder))
        return FileVersion("link", content_id(target), len(target)), target
    data = None
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
        size = status.st_size
        if size > limits.STORED_FILE_BYTES:
            id = _id_of_large(file, status)
        else:
            data = file.read(size) or b""
            id, size = content_id(data), len(data)
    return FileVersion("executable" if status.st_mode & stat.S_IXUSR else "file", id, size), data


def _id_of_large(file: io.BufferedReader, status: os.stat_result) -> str:
    """Return the content id of a large file. It is noted on disk, or each process would read a data set again."""
    signature = signature_of(status)
    note = hashes_folder() / hashlib.sha256(repr((status.st_dev, signature)).encode()).hexdigest()
    with contextlib.suppress(OSError):
        return os.readlink(note)
    header = hashlib.sha1(b"blob %d\0" % status.st_size, usedforsecurity=False)
    id = hashlib.file_digest(file, lambda: header).hexdigest()
    if signature:
        with contextlib.suppress(OSError):
            note.symlink_to(id)  # A link is made whole or not at all.
    return id


def content_id_at(file: Path) -> str | None:
    """Return the id of a file's bytes as they are now, following links, or `None` if it cannot be read as a file."""
    with contextlib.suppress(OSError, ValueError):
        real = Path(os.path.realpath(file))
        status = real.lstat()
        if stat.S_ISREG(status.st_mode):
            with _opened_folder(real.parent, "") as folder:
                return _read(real.name, folder, status)[0].content
    return None
