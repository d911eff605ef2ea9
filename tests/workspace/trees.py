"""Folders as dictionaries, for tests of changes to files. A value is bytes, or a pair of a kind and bytes."""

import os
import stat
from pathlib import Path

from atomic.journal.changes import CHECKOUT, Change, FileEdit, FilesChanged, FileVersion
from atomic.journal.contents import content_id
from atomic.workspace.net_changes import net_change


def lines(*changed):
    """Twenty numbered lines, of which those with these numbers are changed."""
    return b"".join(b"changed %d\n" % n if n in changed else b"line %d\n" % n for n in range(20))


def write_tree(folder, tree):
    for path, value in tree.items():
        kind, data = value if isinstance(value, tuple) else ("file", value)
        file = Path(folder, path)
        file.parent.mkdir(parents=True, exist_ok=True)
        if kind == "link":
            os.symlink(data, os.fsencode(file))
        else:
            file.write_bytes(data)
            file.chmod(0o755 if kind == "executable" else 0o644)


def read_tree(folder, prefix=""):
    tree = {}
    for file in Path(folder).iterdir():
        if file.name == ".git":
            continue
        if file.is_symlink():
            tree[prefix + file.name] = ("link", os.readlink(os.fsencode(file)))
        elif file.is_dir():
            tree |= read_tree(file, f"{prefix}{file.name}/")
        elif file.stat().st_mode & stat.S_IXUSR:
            tree[prefix + file.name] = ("executable", file.read_bytes())
        else:
            tree[prefix + file.name] = file.read_bytes()
    return tree


class Recording:
    """Changes as a run would record them."""

    def __init__(self):
        self.events = []
        self.contents = {}

    def add(self, before, after, shared=False):
        files = {
            path: FileEdit(self._version(before.get(path)), self._version(after.get(path)))
            for path in {**before, **after}
            if before.get(path) != after.get(path)
        }
        self.events.append(FilesChanged(0, (1,), CHECKOUT, None, Change(files), shared))
        return self

    def _version(self, value):
        if value is None:
            return None
        kind, data = value if isinstance(value, tuple) else ("file", value)
        self.contents[content_id(data)] = data
        return FileVersion(kind, content_id(data), len(data))

    async def net(self, processes):
        async def read(ids):
            return {name: self.contents[name] for name in ids if name in self.contents}

        return await net_change(processes, self.events, read)
