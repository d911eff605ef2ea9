"""What has been done to a checkout by a run, packed so that another clone can get it back."""

import base64
import codecs
import contextlib
import os
import zlib
from pathlib import Path
from typing import Literal

import msgspec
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
    """Return one of git's quoted paths as a plain path, relative to a folder of the checkout."""
    return os.path.relpath(git.folder / _unquoted(path), folder)


def _status(file: Path) -> os.stat_result:
    """Return a file's status. For a deleted file, return that of the nearest folder, which its deletion changed."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return file.lstat()
    return _status(file.parent)


async def _uncommitted(git: Git) -> list[str]:
    listing = await git("status", "--porcelain", "--untracked-files=all", "--no-renames", "--ignore-submodules")
    return [line[3:] for line in listing.splitlines()]


async def may_have_lost_work(git: Git, since: float) -> bool:
    """Return whether uncommitted work may have been lost since that time.

    Work is lost when a file is put back as it was committed, or leaves its folder. Either shows in the change times.
    """
    uncommitted = set(await _uncommitted(git))
    tracked = set((await git("ls-files")).splitlines())

    def look() -> bool:
        folders = {str(folder) for path in uncommitted | tracked for folder in Path(_unquoted(path)).parents}
        watched = [*folders, *map(_unquoted, tracked - uncommitted)]
        return any(_status(git.folder / path).st_ctime > since for path in watched)

    return await trio.to_thread.run_sync(look)


async def pack(git: Git, work: Work, detail: Detail) -> Parcel | None:
    """Return the commits and changed files that belong to `work`, or None if there are none.

    `git` must be at the repository's root. Unless `detail` is "whole", the result leaves out logs and caches, and can
    only tell what is missing, not restore it.
    """
    uncommitted = await _uncommitted(git)
    known = set(work.paths)
    whole = detail == "whole"

    def is_own(file: Path) -> bool:
        return work.covers(_status(file).st_ctime, CLOCK_TICK)

    def sizes() -> dict[str, int]:
        found = {}
        for path in uncommitted:
            if whole or not is_by_product(path):
                status = _status(git.folder / _unquoted(path))
                if path in known or work.covers(status.st_ctime, CLOCK_TICK):
                    found[path] = status.st_size
        return found

    paths = await trio.to_thread.run_sync(sizes)
    since = f"--max-age={int(min(work.spans)[0])}"
    unpushed = (await git.attempt("rev-list", "--timestamp", since, "HEAD", "--not", "--remotes")).stdout.splitlines()
    commits = [commit for at, commit in map(str.split, unpushed) if work.covers(int(at), 1)]
    names = await refs.made(git, is_own, commits) if whole else None
    if not (paths or commits or names):
        return None
    head = await git.commit("HEAD")
    if not head:
        return None
    if sum(paths.values()) > limits.KEPT_CHANGES_BYTES:
        raise GitFailed(f"The changed files are larger than {limits.KEPT_CHANGES_BYTES >> 20} MiB.")
    parcel = Parcel(head, "" if commits else None, names=names)
    if commits:
        base = await git.commit(f"{commits[-1]}^") or await git("mktree", input="")
        parcel = msgspec.structs.replace(parcel, committed=await changes(git, base, head))
    if commits and whole:
        with scratch_file() as file:
            await git("bundle", "create", "--quiet", file, "HEAD", "--not", f"{commits[-1]}^@")
            parcel = msgspec.structs.replace(parcel, bundle=_packed(file))
    if not paths:
        return parcel
    with scratch_file() as index, scratch_file() as file:
        await git("read-tree", head, GIT_INDEX_FILE=str(index))
        options = ["--info-only"] if detail == "ids" else []
        words = ("update-index", "--add", "--remove", "--replace", *options, "--stdin")
        await git(*words, input="".join(f"{path}\n" for path in paths), GIT_INDEX_FILE=str(index))
        tree = await git("write-tree", "--missing-ok", GIT_INDEX_FILE=str(index))
        if whole:
            await git("diff-tree", "-p", "--binary", "--no-renames", f"--output={file}", head, tree)
            parcel = msgspec.structs.replace(parcel, patch=_packed(file))
        return msgspec.structs.replace(parcel, tree=tree, changed=await changes(git, head, tree))


async def lacks_commits(git: Git, parcel: Parcel) -> bool:
    """Return whether the packed commits are unknown to this clone, or are ahead of its HEAD."""
    if parcel.bundle is None or await is_ancestor(git, parcel.head):
        return False
    return not await git.commit(parcel.head) or await is_ancestor(git, "HEAD", parcel.head)


async def is_elsewhere(git: Git, tree: str) -> bool:
    """Return whether this is not the clone in which the snapshot was taken."""
    return (await git.attempt("cat-file", "-e", tree)).exit_code != 0


async def lost_files(git: Git, parcel: Parcel) -> list[str]:
    """Return the packed files whose changes are missing from this checkout.

    In the clone where the work was done, a file with neither its old nor its new content was edited afterwards, and
    does not count.
    """
    if not parcel.tree:
        return []
    now = await contents(git, parcel.changed)
    elsewhere = await is_elsewhere(git, parcel.tree)
    differing = [path for path, (_, new) in parcel.changed.items() if now.get(path) != new]
    return [path for path in differing if elsewhere or now.get(path) == parcel.changed[path][0]]


async def missing(git: Git, parcel: Parcel) -> list[str]:
    """Return the names of the packed commit and files that this checkout lacks, to show to a person."""
    commits = [f"commit {parcel.head[:8]}"] if await lacks_commits(git, parcel) else []
    return commits + await lost_files(git, parcel)


async def unpack(git: Git, parcel: Parcel) -> None:
    """Restore the commits, files and refs that are missing. Git refuses what would overwrite other work."""
    names = parcel.names or Refs()
    behind = bool(parcel.bundle) and await lacks_commits(git, parcel)
    await refs.restore_branch(git, names, gets_commits=behind)
    with scratch_file() as file:
        if parcel.bundle and behind:
            await git("bundle", "unbundle", _unpack(parcel.bundle, file))
            await git("merge", "--quiet", "--ff-only", parcel.head)
        lost = set(await lost_files(git, parcel)) if parcel.patch else set()
        if parcel.patch and lost:
            parts = (b"\n" + _unpack(parcel.patch, file).read_bytes()).split(b"\ndiff --git ")[1:]
            headings = {_heading(path) for path in lost}
            wanted = (part for part in parts if part.partition(b"\n")[0] in headings)
            file.write_bytes(b"".join(b"diff --git %b\n" % part for part in wanted))
            await git("apply", "--binary", "--whitespace=nowarn", file)
    await refs.restore_tags(git, names)


def _heading(path: str) -> bytes:
    """Return what follows `diff --git ` in a patch of this path."""
    return (f'"a/{path[1:]} "b/{path[1:]}' if path.startswith('"') else f"a/{path} b/{path}").encode()
