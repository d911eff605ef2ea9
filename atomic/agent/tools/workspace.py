"""The agent's view of the disk: paths from its folder, within the sandbox's policy. Every method blocks."""

import contextlib
import fcntl
import os
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import attrs

from atomic.agent.tools.protocol import ToolError
from atomic.sandbox.confinement import Sandbox
from atomic.sandbox.env_files import remember_env_file
from atomic.sandbox.policy import real
from atomic.system.sockets import private_folder
from atomic.values.spelling import did_you_mean

_LOCKS = 64
_FOLDER = os.O_DIRECTORY | os.O_NOFOLLOW | getattr(os, "O_PATH", os.O_RDONLY)


@attrs.frozen
class Workspace:
    cwd: Path
    sandbox: Sandbox

    def may_read(self, path: Path) -> bool:
        return not self.sandbox.mode or self.sandbox.policy.access(path) != "none"

    def hidden_in(self, folder: Path) -> list[Path]:
        """The outermost places inside a real folder that exist, and that the sandbox hides."""
        if not self.sandbox.mode:
            return []
        hidden = {*self.sandbox.policy.paths("none"), Path("/proc")}
        inside = {path for path in hidden if path.is_relative_to(folder) and os.path.exists(path)}
        return sorted(path for path in inside if inside.isdisjoint(path.parents))

    def show(self, path: Path) -> str:
        """As the model would write it: from the folder if it is inside."""
        return str(path.relative_to(self.cwd) if path.is_relative_to(self.cwd) else path)

    @contextlib.contextmanager
    def reading(self, written: str) -> Iterator[Path]:
        """The real path, if the agent may read it. An OS error in the block becomes advice for the model."""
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
        """Like `reading`, for a path that the agent may write. Changes to one file take turns, across processes."""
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
            with open(private_folder() / f"edit-{zlib.crc32(bytes(path)) % _LOCKS}.lock", "ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield path

    def _suggestion(self, path: Path) -> str:
        with contextlib.suppress(OSError):
            if self.may_read(path.parent):
                return did_you_mean(path.name, sorted(os.listdir(path.parent))[:2000])
        return f" Relative paths start from {self.cwd}."


@contextlib.contextmanager
def _folder_of(path: Path, *, create: bool = False) -> Iterator[int]:
    """Follows no symlink, so that a command cannot redirect a real path after it has been checked."""
    folder = os.open("/", _FOLDER)
    try:
        for name in path.parent.parts[1:]:
            if create and not os.access(name, os.F_OK, dir_fd=folder):
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            outer, folder = folder, os.open(name, _FOLDER, dir_fd=folder)
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def open_file(path: Path) -> BinaryIO:
    """Opens a real path that is a regular file."""
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        kind = "a folder. List it with ls" if stat.S_ISDIR(mode) else "a device, pipe or socket, not a file"
        raise ToolError(f"{path} is {kind}.")
    with _folder_of(path) as folder:
        return open(os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")


def replace_file(path: Path, data: bytes) -> None:
    """Gives a real path new content in one step, keeping its mode and owner."""
    draft = f".atomic-{os.urandom(6).hex()}"
    with _folder_of(path, create=True) as folder:
        old = path.stat() if path.exists() else None
        if old and not os.access(path, os.W_OK):
            raise ToolError(f"{path} is read-only.")
        created = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666, dir_fd=folder)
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
