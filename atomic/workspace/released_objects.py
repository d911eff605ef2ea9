"""Reads the git objects in which version 0.1.0 kept files: snapshots in the user's repository, and packed changes.

Everything here blocks. What has to be unpacked goes into a scratch repository, so the user's gains nothing.
"""

import base64
import contextlib
import os
import tempfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from atomic.journal.changes import FileVersion
from atomic.journal.contents import content_id
from atomic.values import limits
from atomic.workspace.plain_git import PlainGit
from atomic.workspace.worktrees import GitFailed

Kind = Literal["file", "executable", "link"]
_KINDS: dict[bytes, Kind] = {b"100644": "file", b"100755": "executable", b"120000": "link"}


class Blob(NamedTuple):
    """A file in a git tree."""

    kind: Kind
    id: str


class ReleasedObjects:
    """The objects of some repositories, with what a run packed. `contents` gathers the bytes that were read."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._git = PlainGit(scratch / "git", scratch / "files")
        self.contents: dict[str, bytes] = {}

    @classmethod
    @contextlib.contextmanager
    def of(cls, git_folders: Collection[Path]) -> Iterator["ReleasedObjects"]:
        """Open the objects of those of these repositories that are on this host."""
        with tempfile.TemporaryDirectory(prefix="atomic-released-") as name:
            scratch = Path(name)
            for folder in ("files", "git/refs", "git/objects/info"):
                (scratch / folder).mkdir(parents=True)
            (scratch / "git/HEAD").write_text("ref: refs/heads/scratch\n")
            others = [os.fsencode(folder / "objects") for folder in git_folders if (folder / "objects").is_dir()]
            (scratch / "git/objects/info/alternates").write_bytes(b"\n".join(others))
            yield cls(scratch)

    def differences(self, before: str, after: str) -> dict[str, tuple[Blob | None, Blob | None]] | None:
        """Return the files in which two trees differ, or `None` if one of the trees is not here."""
        try:
            fields = self._git("diff-tree", "-r", "-z", "--no-renames", "--end-of-options", before, after).split(b"\0")
        except GitFailed:
            return None
        found = {}
        for entry, path in zip(fields[::2], fields[1::2], strict=False):
            old_mode, new_mode, old, new, _ = entry.removeprefix(b":").split()
            found[os.fsdecode(path)] = (_blob(old_mode, old), _blob(new_mode, new))
        return found

    def files_of(self, tree: str) -> dict[str, FileVersion]:
        """Return each file of a tree or a commit, without reading it. A tree that is not here has none."""
        files = {}
        with contextlib.suppress(GitFailed):
            for row in self._git("ls-tree", "-r", "-z", "--long", "--end-of-options", tree).split(b"\0")[:-1]:
                entry, _, path = row.partition(b"\t")
                mode, _, name, size = entry.split()
                if mode in _KINDS and size.isdigit():
                    files[os.fsdecode(path)] = FileVersion(_KINDS[mode], name.decode(), int(size))
        return files

    def tree_of_folder(self, folder: Path, start: str) -> str:
        """Return a tree of the files that a checkout has now, counting those that the tree `start` has as tracked."""
        git = PlainGit(self._scratch / "git", folder)
        git("read-tree", "--end-of-options", start)
        git("add", "--all", "--ignore-errors", accept=1)
        return git("write-tree").decode().strip()

    def add_bundle(self, packed: str) -> tuple[str | None, str]:
        """Unpack a run's commits. Return the commit that they build on, and the content id of their git pack."""
        heading, _, pack = _unpacked(packed).partition(b"\n\n")
        with contextlib.suppress(GitFailed):  # This clone lacks what they build on. Whatever needs them says so.
            self._git("index-pack", "--stdin", "--fix-thin", input=pack)
        bases = [line[1:].split()[0].decode() for line in heading.splitlines() if line.startswith(b"-")]
        self.contents[content_id(pack)] = pack
        return (bases[0] if bases else None), content_id(pack)

    def add_patch(self, commit: str, packed: str) -> None:
        """Unpack a run's uncommitted changes, which were packed as a patch to this commit."""
        with contextlib.suppress(GitFailed):  # As in `add_bundle`.
            self._git("read-tree", "--end-of-options", commit)
            self._git("apply", "--cached", "--binary", "--whitespace=nowarn", input=_unpacked(packed))
            self._git("write-tree")

    def versions(self, blobs: Sequence[Blob]) -> dict[Blob, FileVersion]:
        """Return those of the blobs that are here as versions of files, and add their bytes to `contents`."""
        asked = "".join(f"{blob.id}\n" for blob in blobs).encode()
        rows = [row.split() for row in self._git("cat-file", "--batch-check", input=asked).decode().splitlines()]
        sizes = {row[0]: int(row[2]) for row in rows if row[1] == "blob"}
        storable = [name for name, size in sizes.items() if size <= limits.STORED_FILE_BYTES]
        self.contents |= self._git.blobs(storable)
        return {blob: FileVersion(blob.kind, blob.id, sizes[blob.id]) for blob in blobs if blob.id in sizes}


def _blob(mode: bytes, name: bytes) -> Blob | None:
    """Return an entry of a tree, or `None` if there is none or it is a submodule."""
    return Blob(_KINDS[mode], name.decode()) if mode in _KINDS else None


def _unpacked(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))
