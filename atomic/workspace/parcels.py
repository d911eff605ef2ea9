"""What has been done to a checkout by a run, packed so that another clone can get it back."""

import base64
import codecs
import contextlib
import os
import zlib
from pathlib import Path
from typing import Literal

import attrs
import trio

from atomic.journal.file_events import Parcel, Refs, Work
from atomic.values import limits
from atomic.workspace import refs
from atomic.workspace.recent_files import is_by_product
from atomic.workspace.snapshots import changes, contents, is_ancestor, scratch_file
from atomic.workspace.worktrees import Git, GitFailed

CLOCK_TICK = 0.02  # A file's time comes from a coarser clock.

Detail = Literal["ids", "objects", "whole"]
"""What is kept of changed files: the ids of their contents, those contents in git too, or all that a clone needs."""


def _packed(file: Path) -> str:
    if file.stat().st_size > 2 * limits.KEPT_CHANGES_BYTES:
        raise GitFailed(f"The changes are larger than {limits.KEPT_CHANGES_BYTES >> 20} MiB.")
    return base64.b64encode(zlib.compress(file.read_bytes(), 1)).decode()


def _unpack(text: str, file: Path) -> Path:
    file.write_bytes(zlib.decompress(base64.b64decode(text)))
    return file


def _unquoted(path: str) -> str:
    return os.fsdecode(codecs.escape_decode(path[1:-1])[0]) if path.startswith('"') else path


def seen_from(folder: Path, git: Git, path: str) -> str:
    """One of git's paths, as a plain one from a folder of the checkout."""
    return os.path.relpath(git.folder / _unquoted(path), folder)


def _status(file: Path) -> os.stat_result:
    """Of a deleted file, that of the nearest folder, which changed when it went."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return file.lstat()
    return _status(file.parent)


async def _uncommitted(git: Git) -> list[str]:
    listing = await git("status", "--porcelain", "--untracked-files=all", "--no-renames", "--ignore-submodules")
    return [line[3:] for line in listing.splitlines()]


async def may_have_lost_work(git: Git, since: float) -> bool:
    """Work goes when a file is put back as it was committed, or leaves its folder. Either shows in the times."""
    uncommitted, tracked = set(await _uncommitted(git)), set((await git("ls-files")).splitlines())

    def look() -> bool:
        folders = {str(folder) for path in uncommitted | tracked for folder in Path(_unquoted(path)).parents}
        watched = [*folders, *map(_unquoted, tracked - uncommitted)]
        return any(_status(git.folder / path).st_ctime > since for path in watched)

    return await trio.to_thread.run_sync(look)


async def pack(git: Git, work: Work, detail: Detail) -> Parcel | None:
    """`git` is at the root. One that is not whole can only tell what is missing, and leaves out logs and caches."""
    uncommitted, known, whole = await _uncommitted(git), set(work.paths), detail == "whole"

    def sizes() -> dict[str, int]:
        found = (
            (path, _status(git.folder / _unquoted(path))) for path in uncommitted if whole or not is_by_product(path)
        )
        return {path: each.st_size for path, each in found if path in known or work.covers(each.st_ctime, CLOCK_TICK)}

    paths = await trio.to_thread.run_sync(sizes)
    since = f"--max-age={int(min(work.spans)[0])}"
    unpushed = (await git.attempt("rev-list", "--timestamp", since, "HEAD", "--not", "--remotes")).stdout.splitlines()
    commits = [commit for at, commit in map(str.split, unpushed) if work.covers(int(at), 1)]
    names = (
        await refs.made(git, lambda file: work.covers(_status(file).st_ctime, CLOCK_TICK), commits) if whole else None
    )
    if not (paths or commits or names) or not (head := await git.commit("HEAD")):
        return None
    if sum(paths.values()) > limits.KEPT_CHANGES_BYTES:
        raise GitFailed(f"The changed files are larger than {limits.KEPT_CHANGES_BYTES >> 20} MiB.")
    parcel = Parcel(head, "" if commits else None, names=names)
    if commits:
        base = await git.commit(f"{commits[-1]}^") or await git("mktree", input="")
        parcel = attrs.evolve(parcel, committed=await changes(git, base, head))
    if commits and whole:
        with scratch_file() as file:
            await git("bundle", "create", "--quiet", file, "HEAD", "--not", f"{commits[-1]}^@")
            parcel = attrs.evolve(parcel, bundle=_packed(file))
    if not paths:
        return parcel
    with scratch_file() as index, scratch_file() as file:
        await git("read-tree", head, GIT_INDEX_FILE=str(index))
        words = ("update-index", "--add", "--remove", "--replace", *["--info-only"] * (detail == "ids"), "--stdin")
        await git(*words, input="".join(f"{path}\n" for path in paths), GIT_INDEX_FILE=str(index))
        tree = await git("write-tree", "--missing-ok", GIT_INDEX_FILE=str(index))
        if whole:
            await git("diff-tree", "-p", "--binary", "--no-renames", f"--output={file}", head, tree)
            parcel = attrs.evolve(parcel, patch=_packed(file))
        return attrs.evolve(parcel, tree=tree, changed=await changes(git, head, tree))


async def lacks_commits(git: Git, parcel: Parcel) -> bool:
    if parcel.bundle is None or await is_ancestor(git, parcel.head):
        return False
    return not await git.commit(parcel.head) or await is_ancestor(git, "HEAD", parcel.head)


async def is_elsewhere(git: Git, tree: str) -> bool:
    """Whether this is not the clone in which the snapshot was taken."""
    return (await git.attempt("cat-file", "-e", tree)).exit_code != 0


async def lost_files(git: Git, parcel: Parcel) -> list[str]:
    """In the clone where the work was done, a file that is in some third state has been edited on top of it."""
    if not parcel.tree:
        return []
    now = await contents(git, parcel.changed)
    elsewhere = await is_elsewhere(git, parcel.tree)
    differing = [path for path, (_, new) in parcel.changed.items() if now.get(path) != new]
    return [path for path in differing if elsewhere or now.get(path) == parcel.changed[path][0]]


async def missing(git: Git, parcel: Parcel) -> list[str]:
    """What is not in this checkout, for people."""
    commits = [f"commit {parcel.head[:8]}"] if await lacks_commits(git, parcel) else []
    return commits + await lost_files(git, parcel)


async def unpack(git: Git, parcel: Parcel) -> None:
    """Brings back what is missing. Git refuses what would overwrite other work."""
    names, behind = parcel.names or Refs(), bool(parcel.bundle) and await lacks_commits(git, parcel)
    await refs.restore_branch(git, names, gets_commits=behind)
    with scratch_file() as file:
        if parcel.bundle and behind:
            await git("bundle", "unbundle", _unpack(parcel.bundle, file))
            await git("merge", "--quiet", "--ff-only", parcel.head)
        if parcel.patch and (lost := set(await lost_files(git, parcel))):
            parts = (b"\n" + _unpack(parcel.patch, file).read_bytes()).split(b"\ndiff --git ")[1:]
            headings = {_heading(path) for path in lost}
            wanted = (part for part in parts if part.partition(b"\n")[0] in headings)
            file.write_bytes(b"".join(b"diff --git %b\n" % part for part in wanted))
            await git("apply", "--binary", "--whitespace=nowarn", file)
    await refs.restore_tags(git, names)


def _heading(path: str) -> bytes:
    return (f'"a/{path[1:]} "b/{path[1:]}' if path.startswith('"') else f"a/{path} b/{path}").encode()
