"""Shows what a run, or one of its steps, changed in files."""

import trio

from atomic.control.caller import Caller
from atomic.control.file_views import ChangedFile, RunDiff
from atomic.control.files.access import AgentAccess
from atomic.control.files.history import History, history_of
from atomic.control.files.selection import Selection, branch_of, select, steps_within, what_is_unrecorded
from atomic.control.host import Host
from atomic.journal.changes import CHECKOUT
from atomic.journal.state import RunState
from atomic.values.errors import InvalidInput
from atomic.workspace.diffs import FileDiff, diff_of
from atomic.workspace.file_secrets import remember_secrets_around
from atomic.workspace.folders import folder_path
from atomic.workspace.net_changes import NetChange
from atomic.workspace.patches import exact_patch, listed, quoted, readable_patch, reveals_secret
from atomic.workspace.repository import object_format_of


async def show_changes(
    host: Host,
    caller: Caller,
    state: RunState,
    *,
    step: str | None,
    worktree: str | None,
    stat: bool,
    readable: bool,
    secrets: bool = False,
) -> RunDiff:
    """Return the diff of a run, or of one step. An agent is shown only what its own tools would show it.

    A readable patch has secrets masked. An exact one cannot, so it raises `InvalidInput` unless `secrets` allows them.
    """
    processes = host.services.processes
    history = await history_of(host.store, processes, state)
    steps = None if step is None else steps_within(state, step)
    selection = await select(state, history, host.cwd, steps, worktree)
    checkout = selection.repository or folder_path(state, CHECKOUT)
    access = AgentAccess.of(host, caller)
    if not stat:
        await trio.to_thread.run_sync(remember_secrets_around, checkout)

    def print_patch(diffs: list[FileDiff]) -> str:
        if readable or access:
            return readable_patch(diffs)
        if not (secrets and caller.may_see_secrets):
            _refuse_secrets(diffs)
        return exact_patch(diffs, _object_format(history))

    files: list[ChangedFile] = []
    hidden: list[str] = []
    patch = ""
    for heading, change in _sections(state, selection):
        if access:
            hidden += await trio.to_thread.run_sync(access.unreadable, checkout, change.files)
        diffs = await diff_of(processes, change.without(hidden))
        files += [_changed_file(diff, change) for diff in diffs]
        if not stat:
            patch += heading + await trio.to_thread.run_sync(print_patch, diffs)
    if access:
        patch = await trio.to_thread.run_sync(access.masked, patch)

    branches = (branch_of(state, folder) for folder in selection.changes)
    return RunDiff(
        run_id=state.run_id,
        files=tuple(files),
        patch=None if stat else patch,
        worktrees=tuple(filter(None, branches)),
        notes=(*_notes(state, selection, files, hidden), *what_is_unrecorded(state, host.settings)),
    )


def _refuse_secrets(diffs: list[FileDiff]) -> None:
    if paths := [diff.path for diff in diffs if reveals_secret(diff)]:
        raise InvalidInput(
            f"The patch would hold what looks like a secret, in {listed(paths)}. "
            "--readable shows it with secrets masked, and --secrets gives it exactly, except to a limited token."
        )


def _object_format(history: History) -> str:
    """Return the hash by which the run's repository names its objects. The repository itself may be gone."""
    commits = (event.head.commit for event in history.events if event.head and event.head.commit)
    return object_format_of(next(commits, ""))


def _sections(state: RunState, selection: Selection) -> list[tuple[str, NetChange]]:
    """Return the changes to print, each with its heading. Only worktrees whose edits overlap are kept apart."""
    if whole := selection.as_one():
        return [("", whole)]
    return [
        (f"Worktree {quoted(branch_of(state, folder) or folder)}\n", change)
        for folder, change in selection.changes.items()
    ]


def _changed_file(diff: FileDiff, change: NetChange) -> ChangedFile:
    return ChangedFile(
        path=diff.path,
        status=diff.status,
        old_path=diff.old_path if diff.status == "renamed" else None,
        form=diff.form,
        added=diff.added,
        removed=diff.removed,
        shared=any(path in change.shared or path in change.mixed for path in (diff.path, diff.old_path)),
    )


def _notes(state: RunState, selection: Selection, files: list[ChangedFile], hidden: list[str]) -> list[str]:
    notes = []
    if selection.repository:
        notes.append(f"These changes belong in {selection.repository}.")
    if state.files.cut_off:
        notes.append("This lacks what a call that has not ended has done.")
    if shared := [file.path for file in files if file.shared]:
        notes.append(f"Some of this may be someone else's work: {listed(shared)}")
    if too_large := [file.path for file in files if file.form == "too_large"]:
        notes.append(f"These are too large for the journal, so no patch has them: {listed(too_large)}")
    if hidden:
        notes.append(f"These are left out, because the agent may not read them: {listed(hidden)}")
    if selection.as_one() is None:
        notes.append("Its worktrees have different edits to the same files. --worktree BRANCH picks one of them.")
    return notes + selection.what_is_left_out()
