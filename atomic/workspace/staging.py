"""Stages again, in a worktree, what a run had staged in another, so that its next `git commit` has the same files."""

import tempfile
from collections.abc import Sequence

import trio

from atomic.journal.changes import FilesChanged, StagedFile
from atomic.workspace.three_way import ReadContents
from atomic.workspace.working_files import is_safe
from atomic.workspace.worktrees import Git


async def put_staged(git: Git, events: Sequence[FilesChanged], read: ReadContents) -> None:
    """Give the index what was staged after the last of these changes. If none tells of that, it stays as it is.

    A version that neither this clone nor the journal has is replaced by the working file.
    """
    recorded = [event.change.staged for event in events if event.change.staged is not None]
    if not recorded:
        return
    staged = {path: entry for path, entry in recorded[-1].items() if is_safe(path)}
    lacking = await _add_objects(git, {entry.id for entry in staged.values() if entry}, read)
    deleted, exact, as_they_are = "", "", ""
    for path, entry in staged.items():
        if entry is None:
            deleted += f"{path}\0"
        elif entry.id in lacking and not _is_submodule(entry):
            as_they_are += f"{path}\0"
        else:
            exact += f"{entry.mode} {entry.id}\t{path}\0"
    await git("reset", "--quiet")
    await git("update-index", "--force-remove", "-z", "--stdin", input=deleted)
    await git("update-index", "-z", "--index-info", input=exact)
    await git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=as_they_are)


def _is_submodule(entry: StagedFile) -> bool:
    return entry.mode == "160000"


async def _add_objects(git: Git, ids: set[str], read: ReadContents) -> set[str]:
    """Give a repository those of these contents that only the journal has, and return those that it still lacks."""
    answers = await git("cat-file", "--batch-check", input="".join(f"{each}\n" for each in ids))
    lacking = {line.removesuffix(" missing") for line in answers.splitlines() if line.endswith(" missing")}
    with tempfile.TemporaryDirectory(prefix="atomic-staged-") as folder:
        listing = ""
        for number, data in enumerate((await read(lacking)).values()):
            await trio.Path(folder, str(number)).write_bytes(data)
            listing += f"{folder}/{number}\n"
        stored = await git("hash-object", "-w", "--no-filters", "--stdin-paths", input=listing)
    return lacking.difference(stored.split())
