"""Tells at once whether a journal's owner on this machine is alive, by a lock that dies with its process.

It calls `flock` itself. A probe needs a shared lock, or two probes at once would take each other for the owner, and
`filelock.FileLock` is only exclusive. Importing that library would also slow the start of every command.
"""

import contextlib
import errno
import fcntl
import os
import socket
from pathlib import Path


def is_stale(path: str) -> bool:
    """Return whether there is a socket at this path on which nobody listens."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(path) == errno.ECONNREFUSED and Path(path).is_socket()


def remove_if_stale(path: str) -> None:
    """Remove the socket at this path if nobody listens on it."""
    if is_stale(path):
        with contextlib.suppress(OSError):
            os.unlink(path)


class Presence:
    """Each owner locks a file beside the journal. A journal in memory has no file, and only its own process."""

    def __init__(self, journal: Path | None) -> None:
        self._journal = journal
        self._held: dict[str, int | None] = {}

    def _file(self, owner_id: str) -> str:
        return f"{self._journal}-owner-{owner_id}"

    def announce(self, owner_id: str) -> None:
        """Lock the owner's file. Call it before the journal names the owner, so that nobody finds the file unlocked."""
        if owner_id in self._held:
            return
        descriptor = None
        if self._journal:
            descriptor = os.open(self._file(owner_id), os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        self._held[owner_id] = descriptor

    def is_alive(self, owner_id: str) -> bool:
        """Return whether the owner's process still holds its lock. A dead owner's file is removed."""
        if owner_id in self._held:
            return True
        try:
            with open(self._file(owner_id), "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                os.unlink(file.name)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def close(self) -> None:
        """Unlock and remove the files of this process's owners."""
        while self._held:
            owner_id, descriptor = self._held.popitem()
            if descriptor is not None:
                with contextlib.suppress(OSError):
                    os.unlink(self._file(owner_id))
                os.close(descriptor)
