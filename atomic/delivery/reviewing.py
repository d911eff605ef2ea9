"""`ctx.ui.review`: shows a person the run's changes, and holds their yes to the files that they saw."""

from collections.abc import Awaitable, Iterator
from pathlib import Path
from typing import Protocol

import attrs
import trio

from atomic.actors.journal_writer import in_thread
from atomic.control.files.history import History
from atomic.delivery.checkout import NOT_INTO_SUBMODULES, Checkout
from atomic.delivery.results import Review
from atomic.delivery.review_diff import DiffHunk, ReviewDiff, ReviewedFile
from atomic.delivery.screening import is_bytecode
from atomic.delivery.steps import DeliverySteps
from atomic.journal.changes import FileEdit, FileVersion
from atomic.journal.contents import NewContent, content_id
from atomic.values import limits
from atomic.values.records import Json, dump, to_json
from atomic.values.secrets import hide_keys
from atomic.workspace.diffs import NO_NEWLINE, FileDiff, Hunk, diff_of
from atomic.workspace.file_secrets import remember_secrets_around
from atomic.workspace.folders import folder_path
from atomic.workspace.net_changes import NetChange
from atomic.workspace.patches import quoted, readable_patch
from atomic.workspace.three_way import Contents
from atomic.workspace.working_files import parents_of, version_at

_CHANGED_SINCE = "The files have changed since they were approved. This is how they are now.\n\n"


@attrs.frozen
class Seen:
    """The run's changes at one moment."""

    is_whole: bool
    """Whether the summary has all of them."""
    summary: str
    diff: str
    """The id under which the journal keeps the whole `ReviewDiff`. The same files give the same id."""


class AskReview(Protocol):
    """Takes the gate of a review."""

    def __call__(self, details: str, diff: str) -> Awaitable[Json]:
        """Return true, false or a text. `diff` is the id of the stored diff that `details` sums up."""


async def review(steps: DeliverySteps, ask: AskReview, name: str, folder: Path, *, or_worktrees: bool) -> Review:
    """Ask about the changes in a folder until a yes holds for the files as they are, or the answer is another.

    With `or_worktrees`, a folder without changes gives way to the run's worktrees.
    """

    async def look() -> Seen:
        diff = await _diff_now(steps, folder, or_worktrees=or_worktrees)
        data = dump(to_json(diff))
        await steps.parts.recorder.log.keep([NewContent(content_id(data), data)])
        summary, is_whole = diff.summary()
        return Seen(is_whole, summary, content_id(data))

    seen = await steps.observe(f"changes for {name}", look, folder)
    preface = ""
    while True:
        details = preface + seen.summary
        if not seen.is_whole:
            details += f"\n[Cut. See it all with: atomic review {steps.run_id[:8]}]"
        answer = await ask(details, seen.diff)
        if answer is not True:
            return Review(approved=False, feedback=answer or "")
        now = await steps.observe(f"changes after {name}", look, folder)
        if now.diff == seen.diff:
            return Review(approved=True)
        seen, preface = now, _CHANGED_SINCE


async def _diff_now(steps: DeliverySteps, folder: Path, *, or_worktrees: bool) -> ReviewDiff:
    checkout = await Checkout.around(steps.processes, folder)
    steps.require_record(checkout.root)
    await trio.to_thread.run_sync(remember_secrets_around, checkout.root)
    state = steps.parts.recorder.state
    own = await steps.folder_name(checkout.root)
    files = await _changed_files(steps, own, None)
    if or_worktrees and not files:
        for tree in state.files.worktrees.values():
            if tree.name != own and tree.step is not None and Path(tree.path).exists():
                files += await _changed_files(steps, tree.name, state.nodes[tree.step].start.name)
    return ReviewDiff(tuple(_within_limit(files)), await _unlike_last_commit(steps, checkout, own))


async def _unlike_last_commit(steps: DeliverySteps, checkout: Checkout, folder: str) -> tuple[str, ...]:
    """Return the run's files that differ from its commits. A person sees the files, and a push sends the commits."""
    changes = [event.change for event in (await steps.history()).events if event.folder == folder]
    if not any(change.heads for change in changes):
        return ()
    touched = {path for change in changes for path in change.files if not is_bytecode(path)}
    return tuple(map(quoted, sorted(touched & await checkout.uncommitted())))


async def _changed_files(steps: DeliverySteps, folder: str, worktree: str | None) -> list[ReviewedFile]:
    """Return the files that the run has changed in one of its folders. In a worktree, anyone's changes count."""
    state = steps.parts.recorder.state
    is_worktree = state.files.worktree_named(folder) is not None
    if is_worktree:
        tracker = steps.parts.files.tracker
        await in_thread(tracker.checkpoint, folder)
        await tracker.record_sightings()
    change = await _up_to_now(await steps.history(), folder, folder_path(state, folder), others=is_worktree)
    change = change.without(await _ignored_by_now(steps, folder_path(state, folder), change))
    diffs = await diff_of(steps.processes, change)
    doubtful = change.mixed if is_worktree else change.mixed | change.shared
    return await trio.to_thread.run_sync(lambda: [_reviewed(each, worktree, each.path in doubtful) for each in diffs])


async def _ignored_by_now(steps: DeliverySteps, root: Path, change: NetChange) -> list[str]:
    """Return the new files that git has been told to ignore since they were made. No commit will have them."""
    checkout = await Checkout.around(steps.processes, root)
    rows = await checkout.rows("status", "--porcelain", "--ignored=matching", "--no-renames", NOT_INTO_SUBMODULES)
    ignored = {row[3:].removesuffix("/") for row in rows if row.startswith("!!")}
    new = (path for path, edit in change.files.items() if edit.before is None)
    return [path for path in new if not ignored.isdisjoint((path, *parents_of(path)))]


async def _up_to_now(history: History, folder: str, root: Path, *, others: bool) -> NetChange:
    """Return the net change to a folder, carried on to what its files hold now. Those edited since count as mixed."""
    net = await history.net(folder, others=others)
    contents = Contents(net.read)
    files = {}
    edited_since = set()

    def hold(_path: str, _version: FileVersion, data: bytes) -> None:
        contents.add(data)

    def read_files() -> None:
        for path, edit in net.files.items():
            if edit.before is None and is_bytecode(path):
                continue
            now = version_at(root, path)
            if now != edit.after:
                now = version_at(root, path, hold)
                edited_since.add(path)
            if now != edit.before:
                files[path] = FileEdit(edit.before, now)

    await trio.to_thread.run_sync(read_files)
    return NetChange(files, contents.read, net.shared, net.mixed | edited_since)


def _reviewed(diff: FileDiff, worktree: str | None, shared: bool) -> ReviewedFile:
    file = ReviewedFile(
        path=quoted(diff.path),
        status=diff.status,
        old_path=quoted(diff.old_path) if diff.status == "renamed" else None,
        form=diff.form,
        added=diff.added,
        removed=diff.removed,
        shared=shared,
        version=f"{diff.after.kind} {diff.after.content}" if diff.after else "",
        worktree=worktree,
    )
    # Masking and printing take many times the lines' own size, so what cannot fit is left out before that.
    if sum(len(hunk.text) for hunk in diff.hunks) > limits.REVIEW_DIFF_BYTES:
        return _only_named(file)
    secrets = diff.secrets()
    hunks = tuple(_as_text(hunk, secrets) for hunk in diff.hunks)
    return attrs.evolve(file, hunks=hunks, patch=readable_patch([diff]))


def _only_named(file: ReviewedFile) -> ReviewedFile:
    return attrs.evolve(file, form="too_large", hunks=(), patch=f"{file.path} is too large to show.\n")


def _as_text(hunk: Hunk, secrets: set[str]) -> DiffHunk:
    text = hide_keys(hunk.text.replace(NO_NEWLINE, b"\n").removesuffix(b"\n").decode(errors="replace"), secrets)
    heading = hide_keys(hunk.heading.decode(errors="replace"), secrets)
    return DiffHunk(old_start=hunk.old_start, new_start=hunk.new_start, heading=heading, lines=tuple(text.split("\n")))


def _within_limit(files: list[ReviewedFile]) -> Iterator[ReviewedFile]:
    """Yield the files, without the lines of those that no longer fit in the stated size."""
    room = limits.REVIEW_DIFF_BYTES
    for file in files:
        size = len(dump(file.patch))
        if size <= room:
            room -= size
            yield file
        else:
            yield _only_named(file)
