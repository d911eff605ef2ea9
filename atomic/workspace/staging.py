"""Stages again, in a worktree, what a run had staged in another, so that its next `git commit` has the same files."""

import tempfile
from collections.abc import Mapping, Sequence

import trio

from atomic.journal.changes import FilesChanged, StagedFile
from atomic.workspace.three_way import ReadContents
from atomic.workspace.working_files import is_safe
from atomic.workspace.worktrees import Git

_SUBMODULE = "160000"


async def put_staged(git: Git, events: Sequence[FilesChanged], read: ReadContents) -> None:
    """Give the index what was staged after the last of these changes. If none tells of that, it stays as it is.

    A version that neither this clone nor the journal has is replaced by the working file.
    """
    recorded = [event.change.staged for event in events if event.change.staged is not None]
    if not recorded:
        return
    staged = {path: entry for path, entry in recorded[-1].items() if is_safe(path)}
    lacking = await _lacking(git, staged)
    if lacking:
        await _add_recorded_versions(git, lacking, events, read)
        lacking = await _lacking(git, staged)
    deleted, exact, as_they_are = "", "", ""
    for path, entry in staged.items():
        if entry is None:
            deleted += f"{path}\0"
        elif path in lacking:
            as_they_are += f"{path}\0"
        else:
            exact += f"{entry.mode} {entry.id}\t{path}\0"
    await git("reset", "--quiet")
    await git("update-index", "--force-remove", "-z", "--stdin", input=deleted)
    await git("update-index", "-z", "--index-info", input=exact)
    await git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=as_they_are)


async def _lacking(git: Git, staged: Mapping[str, StagedFile | None]) -> set[str]:
    """Return the files whose staged version the repository does not have. It never has a submodule's."""
    files = {path: entry.id for path, entry in staged.items() if entry and entry.mode != _SUBMODULE}
    answers = await git("cat-file", "--batch-check", input="".join(f"{each}\n" for each in files.values()))
    return {path for path, answer in zip(files, answers.splitlines(), strict=True) if answer.endswith(" missing")}


async def _add_recorded_versions(git: Git, paths: set[str], events: Sequence[FilesChanged], read: ReadContents) -> None:
    """Give the repository every version of these files that the changes made. Only git knows which was staged."""
    edits = (edit for event in events for path, edit in event.change.files.items() if path in paths)
    contents = await read({edit.after.content for edit in edits if edit.after})
    with tempfile.TemporaryDirectory(prefix="atomic-staged-") as folder:
        listing = ""
        for number, data in enumerate(contents.values()):
            await trio.Path(folder, str(number)).write_bytes(data)
            listing += f"{folder}/{number}\n"
        await git("hash-object", "-w", "--no-filters", "--stdin-paths", input=listing)
