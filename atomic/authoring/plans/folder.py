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
    """The folder of one run of a plan, under `atomic-artifacts` in `cwd`. Its methods take and return full paths."""

    cwd: Path
    name: str

    @property
    def path(self) -> Path:
        """The folder's own path."""
        return self.cwd / "atomic-artifacts" / self.name

    def handoff(self, name: str) -> Path:
        """Return the path of the handoff, or the node's output, that has this name."""
        return self.path / "handoffs" / name

    def patch_file(self, name: str) -> Path:
        """Return the path of a problem report, a candidate plan or a replanner's decision."""
        return self.path / "patches" / name

    @contextlib.contextmanager
    def _opened(self, folder: Path) -> Iterator[int]:
        """Give a descriptor of a folder under `cwd`, which is made if need be. No part of its path may be a link."""
        with contextlib.ExitStack() as stack:
            try:
                opened = os.open(self.cwd, os.O_DIRECTORY)
                stack.callback(os.close, opened)
                for part in folder.relative_to(self.cwd).parts:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(part, dir_fd=opened)
                    opened = os.open(part, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=opened)
                    stack.callback(os.close, opened)
                yield opened
            except OSError as error:
                raise InvalidInput(f"Cannot use {folder}, which must be a folder and no link: {error}") from None

    def read(self, file: Path) -> bytes | None:
        """Return a plain file's content, or `None` for anything else. It reads at most one byte over the limit."""
        with self._opened(file.parent) as folder:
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
        """Move whatever has this path into `archive/`. Return its new path, or `None` if there was nothing."""
        content = self.read(file)
        mark = os.urandom(4).hex() if content is None else hashlib.blake2b(content, digest_size=4).hexdigest()
        target = self.path / "archive" / f"{mark}-{file.name}"
        with self._opened(file.parent) as folder:
            if file.name not in os.listdir(folder):
                return None
            with self._opened(target.parent) as archive:
                os.replace(file.name, target.name, src_dir_fd=folder, dst_dir_fd=archive)
        return target

    def write(self, file: Path, content: bytes) -> None:
        """Give a file this content. Any other content that it has is archived first."""
        if self.read(file) == content:
            return
        self.archive(file)
        with self._opened(file.parent) as folder:
            opened = os.open(file.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
            with open(opened, "wb") as stream:
                stream.write(content)
