"""States of a working tree, as git objects. Nothing here touches the user's index or stash.

A path is relative to the repository's root, and quoted as git quotes it, so any file name is ASCII.
"""

import contextlib
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from atomic.journal.file_events import Changes
from atomic.workspace.worktrees import Git


@contextlib.contextmanager
def scratch_file() -> Iterator[Path]:
    """Yield a path for a temporary file, which is removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="atomic-git-") as folder:
        yield Path(folder, "file")


async def keep(git: Git, owner: str, *objects: str | None) -> None:
    """Save objects from `git gc` with refs under `refs/atomic/OWNER`, which no push or list of branches shows."""
    updates = (f"update refs/atomic/{owner}/{each} {each}\n" for each in set(objects) if each)
    await git("update-ref", "--stdin", input="".join(updates))


async def forget(git: Git, owner: str) -> None:
    """Delete the refs that `keep` made for this owner."""
    if deletions := await git("for-each-ref", "--format=delete %(refname)", f"refs/atomic/{owner}/"):
        await git("update-ref", "--stdin", input=deletions + "\n")


async def changes(git: Git, before: str, after: str) -> Changes:
    """Return the old and new object id of each path that differs between two trees. None means no file."""
    found: Changes = {}
    for line in (await git("diff-tree", "-r", "--no-renames", before, after)).splitlines():
        facts, path = line.split("\t", 1)
        old, new = (each if each.strip("0") else None for each in facts.split()[2:4])
        found[path] = old, new
    return found


async def contents(git: Git, paths: Collection[str]) -> dict[str, str]:
    """Return the object id of the present content of each of these files that exists."""
    with scratch_file() as index:
        words = ("update-index", "--add", "--remove", "--info-only", "--stdin")
        await git(*words, input="".join(f"{path}\n" for path in paths), GIT_INDEX_FILE=str(index))
        lines = (await git("ls-files", "--stage", GIT_INDEX_FILE=str(index))).splitlines()
    return {line.split("\t", 1)[1]: line.split()[1] for line in lines}


async def is_ancestor(git: Git, commit: str, of: str = "HEAD") -> bool:
    """Return whether `commit` is in the history of `of`."""
    return (await git.attempt("merge-base", "--is-ancestor", commit, of)).exit_code == 0


async def are_kept(git: Git, *objects: str) -> bool:
    """Return whether this clone has all of these objects."""
    return not (await git.attempt("rev-parse", *(f"{each}^{{object}}" for each in objects))).exit_code


async def merge(git: Git, base: str, ours: str, theirs: str) -> str:
    """Return a tree with both sides' changes. Raise `GitFailed` if they changed a file in different ways."""
    with scratch_file() as index:
        await git("read-tree", "-i", "-m", "--aggressive", base, ours, theirs, GIT_INDEX_FILE=str(index))
        return await git("write-tree", GIT_INDEX_FILE=str(index))


async def rewind(git: Git, commit: str, tree: str) -> None:
    """Give one of Atomic's own worktrees this HEAD and these files. What differs between them is uncommitted."""
    await git("add", "--all")
    await git("read-tree", "--reset", "-u", tree)
    await git("reset", "--quiet", commit, "--")
