"""Finds the files that were changed at certain times, where git cannot tell."""

import contextlib
import ctypes
import fnmatch
import functools
import hashlib
import itertools
import os
import re
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from stat import S_ISDIR
from typing import NamedTuple

from atomic.values import limits

_SAMPLED = 4096
_BY_PRODUCTS = (
    ".git .atomic* atomic-artifacts __pycache__ .*cache .coverage .hypothesis .DS_Store nohup.out *.log *.pid *.tmp"
    " *-wal *-shm *-journal *-owner-* .*.sw? *~ .#* #*#"
)
"""Logs, caches and editors' files, which come and go, and which no later step needs."""
_NOT_ENTERED = re.compile(r"\..*|node_modules|venv")
"""Such a folder stands for all that is in it."""


class ChangedFile(NamedTuple):
    """A change gives a file's path, when the file was made and when it last changed."""

    path: str
    made_at: float
    """Zero where the file system does not keep it."""
    changed_at: float


@functools.cache
def _by_product() -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, _BY_PRODUCTS.split())))


def is_by_product(path: str) -> bool:
    """Return whether the path is, or is inside, a log, a cache or an editor's file."""
    return any(map(_by_product().match, path.split("/")))


def changed_files(
    folder: Path, roots: Iterable[str], wanted: Callable[[float], bool], skipped: Iterable[Path]
) -> Iterator[ChangedFile]:
    """Yield the files at or under `roots` whose last change was at a `wanted` time, the shallowest first."""
    outputs = _own_outputs()
    for path, status, entered in _walk(folder, roots, skipped):
        if wanted(status.st_ctime) and not any(os.path.samestat(status, each) for each in outputs):
            made_at = getattr(status, "st_birthtime", None) or _birth_on_linux(f"{folder}/{path}")
            if not entered or wanted(made_at):
                yield ChangedFile(path, made_at, status.st_ctime)


def may_have_lost_files(folder: Path, roots: Iterable[str], since: float) -> bool:
    """Return whether any folder has changed since that time, which shows that an entry came or went, but not which."""
    folders = [folder.stat(), *(status for _, status, _ in _walk(folder, roots, ()) if S_ISDIR(status.st_mode))]
    return any(status.st_ctime > since for status in folders)


def _walk(folder: Path, roots: Iterable[str], skipped: Iterable[Path]) -> Iterator[tuple[str, os.stat_result, bool]]:
    """Yield each path, its status, and whether it is a folder that the walk enters."""
    queue = deque(itertools.islice(roots, limits.UNTRACKED_FILES_VISITED))
    room = limits.UNTRACKED_FILES_VISITED - len(queue)
    left_out = set(map(str, skipped))
    while queue:
        path = queue.popleft()
        file = f"{folder}/{path}"  # This is text, since a `Path` costs more than its `lstat`.
        name = path.rpartition("/")[2]
        if _by_product().match(name) or file in left_out:
            continue
        with contextlib.suppress(OSError):
            status = os.lstat(file)
            entered = S_ISDIR(status.st_mode) and not _NOT_ENTERED.fullmatch(name)
            yield path, status, entered
            if entered and room:
                with os.scandir(file) as entries:
                    inside = [f"{path}/{entry.name}" for entry in itertools.islice(entries, room)]
                queue += inside
                room -= len(inside)


def stamp_of(file: Path) -> str:
    """Return a plain file's size and a hash of its two ends, a folder's number of entries, or otherwise ""."""
    with contextlib.suppress(OSError):
        if file.is_file():
            return _stamp(file, file.stat().st_size)
        if not _NOT_ENTERED.fullmatch(file.name):
            return str(len(os.listdir(file)))
    return ""


def is_rewritten(file: Path, stamp: str) -> bool:
    """Return whether the plain file that had this stamp has been changed, and not only added to."""
    size, is_plain, _ = stamp.partition(" ")
    with contextlib.suppress(OSError):
        return bool(is_plain) and file.is_file() and _stamp(file, int(size)) != stamp
    return False


def _stamp(file: Path, size: int) -> str:
    with file.open("rb") as stream:
        length = min(size, _SAMPLED)
        start = stream.read(length)
        stream.seek(size - length)
        return f"{size} {hashlib.blake2b(start + stream.read(length), digest_size=8).hexdigest()}"


def _own_outputs() -> list[os.stat_result]:
    """Return the status of the files to which this process's stdout and stderr go."""
    outputs = []
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            outputs.append(os.fstat(descriptor))
    return outputs


def _birth_on_linux(file: str) -> float:
    """Return when a file was made, or 0 if that is unknown. It calls statx(2), since `os.stat` leaves this out."""
    here = -100  # AT_FDCWD
    no_follow = 0x100  # AT_SYMLINK_NOFOLLOW
    birth_time = 0x800  # STATX_BTIME
    answer = ctypes.create_string_buffer(256)
    statx = getattr(ctypes.pythonapi, "statx", None)
    if not statx or statx(here, os.fsencode(file), no_follow, birth_time, answer):
        return 0
    seconds, nanoseconds = struct.unpack_from("qI", answer, 80)
    return float(seconds + nanoseconds / 1e9)
