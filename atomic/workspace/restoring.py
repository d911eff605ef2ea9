"""Tells whether a folder still has a run's branch, commits and changes, and brings back those that it lacks."""

import os
from collections.abc import Sequence

import attrs
import trio

from atomic.journal.changes import FileEdit, FilesChanged, FileVersion, Head, HeadMove
from atomic.journal.contents import content_id
from atomic.values.errors import FilesConflict
from atomic.workspace.checkpoints import content_of
from atomic.workspace.merging import carry_out, list_reasons, plan
from atomic.workspace.net_changes import NetChange, net_change
from atomic.workspace.plain_git import PlainGit
from atomic.workspace.rebuilding import add_commits, add_tags, git_in, is_ancestor, moves_of
from atomic.workspace.repository import object_format_of
from atomic.workspace.three_way import ReadContents
from atomic.workspace.working_files import is_safe, version_at
from atomic.workspace.worktrees import Git


@attrs.frozen
class Loss:
    """What a folder lacks of a run's work. It is false if the folder lacks nothing."""

    needed: Head
    """What the run had checked out when it last changed something."""
    found: Head
    on_other_branch: bool
    commits: Sequence[str]
    files: Sequence[str]

    def __bool__(self) -> bool:
        return bool(self.on_other_branch or self.commits or self.files)


async def head_of(git: Git) -> Head:
    """Return what a repository has checked out."""
    ref = await git("symbolic-ref", "--quiet", "HEAD", accept=1)
    return Head(ref.removeprefix("refs/heads/") or None, await git.commit("HEAD") or None)


async def find_loss(git: Git, events: Sequence[FilesChanged], read: ReadContents, *, elsewhere: bool) -> Loss | None:
    """Return what the repository lacks of these changes, or `None` if they amount to nothing that the run needs.

    Where the run made them, a shared change is not needed, and an edit on top of a change, a rebase or an amended
    commit is no loss. `elsewhere` says that this is another checkout, in which those cannot be told from a loss.
    """
    own = [event for event in events if elsewhere or not event.shared]
    change = await _change_to_judge(git, events, read)
    if not elsewhere:
        change = change.without(change.shared)
    if not (change.files or any(event.change.heads for event in own)):
        return None

    needed, latest, found = own[-1].head, events[-1].head, await head_of(git)
    assert needed and latest
    # A shared switch of branch may be the run's own. It is no loss if it has kept what the run had committed.
    has_followed = found.branch == latest.branch and await is_ancestor(git, needed.commit or "HEAD", "HEAD")
    on_other_branch = found.branch != needed.branch and not has_followed
    commits = []
    for name, move in change.heads.items():
        last_move_is_own = list(moves_of(events, name))[-1] in moves_of(own, name)
        if last_move_is_own and await _lacks_commit(git_in(git, name), move, elsewhere=elsewhere):
            commits.append(str(move.after.commit))
    merge = await plan(git.processes, git.folder, change)
    files = {*merge.alters, *merge.conflicts} if elsewhere else set(merge.alters)
    return Loss(needed, found, on_other_branch, commits, sorted(files))


async def _lacks_commit(git: Git | None, move: HeadMove, *, elsewhere: bool) -> bool:
    """Return whether the commit to which a head moved is unknown here, or the head is now behind it."""
    commit = move.after.commit
    if commit is None:
        return False
    if git is None or not await git.commit(commit):
        return True
    if await is_ancestor(git, commit, "HEAD"):
        return False
    return elsewhere or await is_ancestor(git, "HEAD", commit)


async def _change_to_judge(git: Git, events: Sequence[FilesChanged], read: ReadContents) -> NetChange:
    """Return the net change, in which a file that is as the run committed it has only the later edits left to get.

    Against the version from before the run, such a file would look like someone's edit on top.
    """
    change = await net_change(git.processes, events, read)
    final: dict[str, FileVersion | None] = {}  # The last version of each file that was edited after its last commit.
    committed: dict[str, str | None] = {}  # The content with which the run last committed each file.
    for event in events:
        for path, edit in event.change.files.items():
            if path in final:
                follows_on = edit.before == final[path]
            else:
                follows_on = content_of(edit.before) == committed.get(path)
            if not follows_on:  # Someone else's edit came in between, so only a merge can judge the file.
                committed.pop(path, None)
        for name, move in event.change.heads.items():
            if inside := git_in(git, name):
                for path, blob in (await committed_by(inside, move)).items():
                    committed[os.path.join(name, path)] = blob
                    # The commit may hold someone's edit on top of the run's earlier ones, so those are not later.
                    final.pop(os.path.join(name, path), None)
        final |= {path: edit.after for path, edit in event.change.files.items()}

    def later_edits() -> dict[str, FileEdit]:
        edits = {}
        for path in filter(is_safe, committed.keys() & final.keys()):
            present = version_at(git.folder, path)
            if content_of(present) == committed[path]:
                edits[path] = FileEdit(present, final[path])
        return edits

    edits = await trio.to_thread.run_sync(later_edits) if committed else {}
    shared = {path for event in events if event.shared for path in event.change.files if path in edits}
    return attrs.evolve(change, files={**change.files, **edits}, shared=change.shared | shared)


async def committed_by(git: Git, move: HeadMove) -> dict[str, str | None]:
    """Return the content id, or `None` for a deletion, of each file in which a move's two commits differ."""
    if not (move.before.commit and move.after.commit):
        return {}
    listing = await git.attempt("diff-tree", "-r", "-z", "--end-of-options", move.before.commit, move.after.commit)
    fields = listing.stdout.split("\0")
    contents: dict[str, str | None] = {}
    for entry, path in zip(fields[::2], fields[1::2], strict=False):
        *_, blob, status = entry.split()
        contents[path] = None if status == "D" else blob
    if object_format_of(move.after.commit) != "sha1":  # Only SHA-1 gives git's objects the ids that contents have.
        blobs = PlainGit.of(await git.repository()).blobs
        found = await trio.to_thread.run_sync(blobs, list(filter(None, contents.values())))
        contents |= {path: content_id(found[blob]) for path, blob in contents.items() if blob in found}
    return contents


async def restore(
    git: Git, events: Sequence[FilesChanged], read: ReadContents, *, elsewhere: bool, with_shared: bool
) -> None:
    """Switch to the run's branch, fast-forward it to the run's commits, and merge the run's other changes in.

    No work is overwritten, and no other branch moves. Raises `GitFailed` if git refuses, and `FilesConflict` if a file
    conflicts, or would get a shared change without `with_shared`. Then no file has got an uncommitted change.
    """
    if not (with_shared or elsewhere):
        events = [event for event in events if not _is_shared_switch(event)]
    change = await net_change(git.processes, events, read)
    if not (change.files or any(event.change.heads or event.change.tags for event in events)):
        return
    if not with_shared:
        await _refuse_shared(git, await _change_to_judge(git, events, read))
    head = events[-1].head
    assert head
    await _restore_head(git, list(moves_of(events, "")), head.branch, read, elsewhere=elsewhere)
    for name, move in sorted(change.heads.items()):
        if name and (inside := git_in(git, name)):
            await _restore_head(inside, list(moves_of(events, name)), move.after.branch, read, elsewhere=elsewhere)
    await carry_out(await plan(git.processes, git.folder, await _change_to_judge(git, events, read)))
    await add_tags(git, events)


def _is_shared_switch(event: FilesChanged) -> bool:
    """Return whether this is a switch of branch that someone else may have made, as after a kill."""
    move = event.change.heads.get("")
    return bool(event.shared and move and move.before.branch != move.after.branch)


async def _refuse_shared(git: Git, change: NetChange) -> None:
    shared = change.shared & (await plan(git.processes, git.folder, change)).alters.keys()
    if shared:
        reasons = dict.fromkeys(shared, "may hold someone else's work too")
        raise FilesConflict(f"To restore these as well, add --shared:\n{list_reasons(reasons)}", reasons)


async def _restore_head(
    git: Git, moves: Sequence[HeadMove], branch: str | None, read: ReadContents, *, elsewhere: bool
) -> None:
    """Switch to a branch, which is made if it is missing, and fast-forward it if it lacks the last of these moves."""
    commit = moves[-1].after.commit if moves else None
    was_unknown = bool(commit) and not await git.commit(str(commit))
    if was_unknown:
        await add_commits(git, moves, read)
    target = await git.commit(commit or "HEAD")
    if (await head_of(git)).branch != branch:
        if branch is None:
            await git("switch", "--quiet", "--detach", target)
        elif await git.commit(f"refs/heads/{branch}"):
            await git("switch", "--quiet", "--end-of-options", branch)
        else:
            await git("switch", "--quiet", "--no-track", f"--create={branch}", target)
    if moves and await _lacks_commit(git, moves[-1], elsewhere=elsewhere or was_unknown):
        await git("merge", "--quiet", "--ff-only", target)
