"""Reads and writes the files in which git keeps refs.

An agent can write the folders that these functions are given, so they follow no symlink inside them.
"""

import contextlib
import os
import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

OBJECT_ID = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"


def _read(folder: int, name: str) -> str:
    """Return the text of a regular file in an open folder, or "" if there is no such file."""
    try:
        if not stat.S_ISREG(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode):
            return ""
        with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
            return os.fsdecode(file.read())
    except FileNotFoundError:
        return ""


@contextlib.contextmanager
def _open_parent(git_folder: Path, name: str) -> Iterator[int]:
    """Open the folder that holds `name`, which is a path relative to `git_folder`."""
    with contextlib.ExitStack() as opened:
        folder = os.open(git_folder, os.O_RDONLY | os.O_DIRECTORY)
        opened.callback(os.close, folder)
        for part in name.split("/")[:-1]:
            folder = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            opened.callback(os.close, folder)
        yield folder


def read_file(git_folder: Path, name: str) -> str:
    """Return the text of a file in the git folder, or "" if there is no such file."""
    try:
        with _open_parent(git_folder, name) as folder:
            return _read(folder, os.path.basename(name))
    except (FileNotFoundError, NotADirectoryError):
        return ""


def replace_file(path: Path, text: str) -> None:
    """Give the file this text in one step, unless it has the text already."""
    if os.path.lexists(path) and read_file(path.parent, path.name) == text:
        return
    draft = path.with_name(f"{path.name}.{os.urandom(6).hex()}")
    with draft.open("xb") as file:
        file.write(os.fsencode(text))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def loose_refs(git_folder: Path) -> dict[str, str]:
    """Return the refs that have files of their own. A value is an object id, or "ref: NAME" for a symbolic ref."""
    refs = {}
    with contextlib.suppress(FileNotFoundError):
        for path, subfolders, names, folder in os.fwalk(git_folder / "refs"):
            prefix = os.path.relpath(path, git_folder)
            if prefix == "refs" and "atomic" in subfolders:
                subfolders.remove("atomic")  # These are snapshots from 0.1.0, which no agent needs.
            for name in names:
                if not name.endswith(".lock") and (value := _read(folder, name).strip()):
                    refs[f"{prefix}/{name}"] = value
    return refs


def all_refs(git_folder: Path, loose: Mapping[str, str]) -> dict[str, str]:
    """Return the object id of each ref that is not symbolic.

    The loose refs are read first, as git reads them, so that a ref that is being packed is not missed.
    """
    rows = re.findall(rf"(?m)^({OBJECT_ID}) (refs/(?!atomic/).+)$", read_file(git_folder, "packed-refs"))
    refs = {name: value for value, name in rows} | dict(loose)
    return {name: value for name, value in refs.items() if re.fullmatch(OBJECT_ID, value)}


def write_packed_refs(git_folder: Path, refs: Mapping[str, str]) -> None:
    """Replace the `packed-refs` file with one that holds exactly these refs."""
    replace_file(git_folder / "packed-refs", "".join(f"{refs[name]} {name}\n" for name in sorted(refs)))


def remove_loose_ref(git_folder: Path, name: str, value: str) -> bool:
    """Remove a ref's file under git's lock, if it still has this value. Return whether it was removed."""
    file = os.path.basename(name)
    try:
        with _open_parent(git_folder, name) as folder:
            os.close(os.open(f"{file}.lock", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder))
            try:
                if _read(folder, file).strip() != value:
                    return False
                os.unlink(file, dir_fd=folder)
                return True
            finally:
                os.unlink(f"{file}.lock", dir_fd=folder)
    except (FileExistsError, FileNotFoundError):
        return False
