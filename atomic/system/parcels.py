"""What has been done to a checkout since some moment, packed so that another clone can get it back."""

import base64
import codecs
import contextlib
import os
import zlib
from pathlib import Path

import attrs

from atomic.system.snapshots import Changes, changes, contents, is_ancestor, scratch_file
from atomic.system.worktrees import Git, GitFailed

LARGEST = 32 << 20
"""Bytes of changed files that a parcel takes."""
_CLOCK_TICK = 0.02  # A file's time comes from a coarser clock.


@attrs.frozen
class Parcel:
    head: str
    bundle: str | None = None
    """The new commits that no remote has."""
    tree: str | None = None
    changed: Changes = attrs.Factory(dict)
    patch: str | None = None
    """From `head` to `tree`."""


def _packed(file: Path) -> str:
    if file.stat().st_size > 2 * LARGEST:
        raise GitFailed(f"The changes are larger than {LARGEST >> 20} MiB.")
    return base64.b64encode(zlib.compress(file.read_bytes(), 1)).decode()


def _unpack(text: str, file: Path) -> Path:
    file.write_bytes(zlib.decompress(base64.b64decode(text)))
    return file


def _unquoted(path: str) -> str:
    return os.fsdecode(codecs.escape_decode(path[1:-1])[0]) if path.startswith('"') else path


def _status(file: Path) -> os.stat_result:
    """Of a deleted file, that of the nearest folder, which changed when it went."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return file.lstat()
    return _status(file.parent)


async def pack(git: Git, since: float) -> Parcel | None:
    """`git` is at the root. Uncommitted work from before `since` is someone else's, and is left out."""
    listing = await git("status", "--porcelain", "--untracked-files=all", "--no-renames", "--ignore-submodules")
    found = {line[3:]: _status(git.folder / _unquoted(line[3:])) for line in listing.splitlines()}
    paths = [path for path, status in found.items() if status.st_ctime >= since - _CLOCK_TICK]
    commits = (await git.attempt("rev-list", f"--max-age={int(since)}", "HEAD", "--not", "--remotes")).stdout.split()
    if not (paths or commits) or not (head := await git.commit("HEAD")):
        return None
    if sum(found[path].st_size for path in paths) > LARGEST:
        raise GitFailed(f"The changed files are larger than {LARGEST >> 20} MiB.")
    parcel = Parcel(head)
    if commits:
        with scratch_file() as file:
            await git("bundle", "create", "--quiet", file, "HEAD", "--not", f"{commits[-1]}^@")
            parcel = attrs.evolve(parcel, bundle=_packed(file))
    if not paths:
        return parcel
    with scratch_file() as index, scratch_file() as file:
        await git("read-tree", head, GIT_INDEX_FILE=str(index))
        words = ("update-index", "--add", "--remove", "--replace", "--stdin")
        await git(*words, input="".join(f"{path}\n" for path in paths), GIT_INDEX_FILE=str(index))
        tree = await git("write-tree", GIT_INDEX_FILE=str(index))
        await git("diff-tree", "-p", "--binary", "--no-renames", f"--output={file}", head, tree)
        return attrs.evolve(parcel, tree=tree, changed=await changes(git, head, tree), patch=_packed(file))


async def _lacks_commits(git: Git, parcel: Parcel) -> bool:
    if not parcel.bundle or await is_ancestor(git, parcel.head):
        return False
    return not await git.commit(parcel.head) or await is_ancestor(git, "HEAD", parcel.head)


async def lost_files(git: Git, parcel: Parcel) -> list[str]:
    """In the clone where the work was done, a file that is in some third state has been edited on top of it."""
    if not parcel.tree:
        return []
    now = await contents(git, parcel.changed)
    elsewhere = (await git.attempt("cat-file", "-e", parcel.tree)).exit_code
    differing = [path for path, (_, new) in parcel.changed.items() if now.get(path) != new]
    return [path for path in differing if elsewhere or now.get(path) == parcel.changed[path][0]]


async def missing(git: Git, parcel: Parcel) -> list[str]:
    """What is not in this checkout, for people."""
    commits = [f"commit {parcel.head[:8]}"] if await _lacks_commits(git, parcel) else []
    return commits + await lost_files(git, parcel)


async def unpack(git: Git, parcel: Parcel) -> None:
    """Brings back what is missing. Git refuses what would overwrite other work."""
    with scratch_file() as file:
        if parcel.bundle and await _lacks_commits(git, parcel):
            await git("bundle", "unbundle", _unpack(parcel.bundle, file))
            await git("merge", "--quiet", "--ff-only", parcel.head)
        if parcel.patch and (lost := set(await lost_files(git, parcel))):
            parts = (b"\n" + _unpack(parcel.patch, file).read_bytes()).split(b"\ndiff --git ")[1:]
            headings = {_heading(path) for path in lost}
            wanted = (part for part in parts if part.partition(b"\n")[0] in headings)
            file.write_bytes(b"".join(b"diff --git %b\n" % part for part in wanted))
            await git("apply", "--binary", "--whitespace=nowarn", file)


def _heading(path: str) -> bytes:
    return (f'"a/{path[1:]} "b/{path[1:]}' if path.startswith('"') else f"a/{path} b/{path}").encode()
