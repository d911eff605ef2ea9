"""The files that a plan's agents read and write.

Agents can write here, and this code runs outside their sandbox. So it follows no link that one may have left.
"""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

import attrs

from atomic.values import limits
from atomic.values.errors import InvalidInput


@attrs.frozen
class Folder:
    """Its files are named by their full paths."""

    cwd: Path
    name: str

    @property
    def path(self) -> Path:
        return self.cwd / "atomic-artifacts" / self.name

    def handoff(self, name: str) -> Path:
        return self.path / "handoffs" / name

    def patch_file(self, name: str) -> Path:
        return self.path / "patches" / name

    @contextlib.contextmanager
    def _inside(self, folder: Path) -> Iterator[int]:
        with contextlib.ExitStack() as stack:
            try:
                stack.callback(os.close, opened := os.open(self.cwd, os.O_DIRECTORY))
                for part in folder.relative_to(self.cwd).parts:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(part, dir_fd=opened)
                    stack.callback(os.close, opened := os.open(part, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=opened))
                yield opened
            except OSError as error:
                raise InvalidInput(f"Cannot use {folder}, which must be a folder and no link: {error}") from None

    def read(self, file: Path) -> bytes | None:
        """`None` unless it is a plain file. Of one that is too large, it gives one byte too many."""
        with self._inside(file.parent) as folder:
            try:
                opened = os.open(file.name, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            except OSError:
                return None
            try:
                if not stat.S_ISREG(os.fstat(opened).st_mode):
                    return None
                with open(opened, "rb", closefd=False) as stream:
                    return stream.read(limits.PLAN_HANDOFF_BYTES + 1)
            finally:
                os.close(opened)

    def archive(self, file: Path) -> Path | None:
        """Moves whatever has that name out of the way, and tells where to."""
        content = self.read(file)
        mark = os.urandom(4).hex() if content is None else hashlib.blake2b(content, digest_size=4).hexdigest()
        target = self.path / "archive" / f"{mark}-{file.name}"
        with self._inside(file.parent) as folder:
            if file.name not in os.listdir(folder):
                return None
            with self._inside(target.parent) as archive:
                os.replace(file.name, target.name, src_dir_fd=folder, dst_dir_fd=archive)
        return target

    def write(self, file: Path, content: bytes) -> None:
        """Other content that is there is archived."""
        if self.read(file) == content:
            return
        self.archive(file)
        with self._inside(file.parent) as folder:
            opened = os.open(file.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
            with open(opened, "wb") as stream:
                stream.write(content)
