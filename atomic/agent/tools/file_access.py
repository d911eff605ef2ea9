"""How the file tools reach the disk: by paths from the agent's folder, and within the sandbox's policy.

Everything here blocks, so call it in a thread.
"""

import contextlib
import fcntl
import functools
import os
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from atomic.agent.tools.protocol import ToolError
from atomic.sandbox.confinement import Sandbox
from atomic.sandbox.env_files import remember_env_file
from atomic.sandbox.policy import real
from atomic.system.sockets import private_folder
from atomic.values.settings import find_project
from atomic.values.spelling import did_you_mean

_LOCK_FILES = 64
_FOLDER_FLAGS = os.O_DIRECTORY | os.O_NOFOLLOW | getattr(os, "O_PATH", os.O_RDONLY)


class FileAccess(msgspec.Struct, frozen=True, dict=True):
    """Turns the paths that a model writes into real ones, and refuses those that its sandbox forbids."""

    cwd: Path
    sandbox: Sandbox

    @functools.cached_property
    def own_folders(self) -> list[Path]:
        """The folders from the project's root down to the agent's, as they were when first asked for."""
        root = find_project(self.cwd)
        return [each for each in (*reversed(self.cwd.parents), self.cwd) if each.is_relative_to(root)]

    def may_read(self, path: Path) -> bool:
        """Tell whether the sandbox lets the agent see a real path."""
        return not self.sandbox.mode or self.sandbox.policy.access(path) != "none"

    def hidden_in(self, folder: Path) -> list[Path]:
        """Return the outermost places inside a real folder that exist, and that the sandbox hides."""
        if not self.sandbox.mode:
            return []
        hidden = {*self.sandbox.policy.paths("none"), Path("/proc")}
        inside = {path for path in hidden if path.is_relative_to(folder) and os.path.exists(path)}
        return sorted(path for path in inside if inside.isdisjoint(path.parents))

    def show(self, path: Path) -> str:
        """Return a path as the model would write it: relative to the agent's folder if it is inside that."""
        if path.is_relative_to(self.cwd):
            return str(path.relative_to(self.cwd))
        return str(path)

    @contextlib.contextmanager
    def reading(self, written: str) -> Iterator[Path]:
        """Give the real path. Raises `ToolError` if the agent may not read it, and for an `OSError` in the block."""
        try:
            path = real(self.cwd / os.path.expanduser(written))
        except ValueError as error:
            raise ToolError(f"{written!r} is not a path: {error}.") from None
        if not self.may_read(path):
            raise ToolError(f"The sandbox hides {written} from agents.")
        self.sandbox.remember_project_secrets()
        remember_env_file(path)
        try:
            yield path
        except FileNotFoundError:
            raise ToolError(f"{written} does not exist.{self._suggestion(path)}") from None
        except OSError as error:
            raise ToolError(f"Cannot use {written}: {error.strerror or error}.") from None

    @contextlib.contextmanager
    def changing(self, written: str) -> Iterator[Path]:
        """Give the real path as `reading` does, if the agent may write it. The block holds a lock across processes."""
        with self.reading(written) as path:
            if self.sandbox.protects(path):
                raise ToolError(
                    f"Workflows are loaded from the place that holds {path}, and their code could use tools that this"
                    " session lacks. Ask the user to make this change."
                )
            if self.sandbox.mode and self.sandbox.policy.access(path) != "write":
                raise ToolError(
                    f"The sandbox does not allow writing {path}. You can write in {self.cwd} and in temporary"
                    " folders, but not in .atomic/ or another place that workflows are loaded from, nor in git hooks or"
                    " git's own data. Use git commands for that."
                )
            # The lock is not on the file, which is replaced, nor anywhere that a confined command could hold it.
            # It is not `filelock`'s, which polls while it waits and, from Python 3.12, leaves an audit hook that
            # slows the whole process.
            lock_number = zlib.crc32(bytes(path)) % _LOCK_FILES
            with open(private_folder() / f"edit-{lock_number}.lock", "ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield path

    def _suggestion(self, path: Path) -> str:
        with contextlib.suppress(OSError):
            if self.may_read(path.parent):
                return did_you_mean(path.name, sorted(os.listdir(path.parent))[:2000])
        return f" Relative paths start from {self.cwd}."


@contextlib.contextmanager
def _folder_of(path: Path, *, create: bool = False) -> Iterator[int]:
    """Give a descriptor of a path's folder. No symlink is followed, so a command cannot redirect a checked path."""
    folder = os.open("/", _FOLDER_FLAGS)
    try:
        for name in path.parent.parts[1:]:
            if create and not os.access(name, os.F_OK, dir_fd=folder):
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            outer = folder
            folder = os.open(name, _FOLDER_FLAGS, dir_fd=outer)
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def open_file(path: Path) -> BinaryIO:
    """Open a real path for reading. Raises `ToolError` unless it is a regular file."""
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise ToolError(f"{path} is a folder. List it with ls.")
    if not stat.S_ISREG(mode):
        raise ToolError(f"{path} is a device, pipe or socket, not a file.")
    with _folder_of(path) as folder:
        return open(os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")


def replace_file(path: Path, data: bytes) -> None:
    """Give a real path new content in one step, and keep its mode and owner. Missing folders are created."""
    draft = f".atomic-{os.urandom(6).hex()}"
    with _folder_of(path, create=True) as folder:
        old = path.stat() if path.exists() else None
        if old and not os.access(path, os.W_OK):
            raise ToolError(f"{path} is read-only.")
        mode = 0o600 if old else 0o666  # A private file's content must not be readable before its mode is copied.
        created = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
        try:
            with open(created, "wb") as file:
                file.write(data)
                file.flush()
                if old:
                    with contextlib.suppress(PermissionError):
                        os.fchown(created, old.st_uid, old.st_gid)
                    os.fchmod(created, stat.S_IMODE(old.st_mode))
                os.fsync(created)
            os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(draft, dir_fd=folder)
            raise
