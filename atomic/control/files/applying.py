"""Puts a run's changes into the current checkout, or takes them out of it."""

from collections.abc import Collection, Sequence
from pathlib import Path

import trio

from atomic.control.caller import Caller
from atomic.control.file_views import FilesOutcome
from atomic.control.files.access import AgentAccess
from atomic.control.files.history import history_of
from atomic.control.files.selection import Selection, branch_of, select, what_is_unrecorded
from atomic.control.host import Host
from atomic.journal.changes import CHECKOUT
from atomic.journal.state import RunState
from atomic.journal.store import Owner
from atomic.values import limits
from atomic.values.errors import FilesConflict, InvalidInput, WorkflowRunControlError
from atomic.workspace import merging
from atomic.workspace.folders import folder_name, folder_path
from atomic.workspace.net_changes import NetChange
from atomic.workspace.patches import listed
from atomic.workspace.repository import Repository
from atomic.workspace.worktrees import GitFailed

_SHARED = "may hold someone else's work too"


async def merge_changes(
    host: Host,
    caller: Caller,
    state: RunState,
    owner: Owner | None,
    *,
    undo: bool,
    steps: Collection[int] | None,
    worktree: str | None,
    shared: bool,
    exclude: Sequence[str],
) -> FilesOutcome:
    """Apply or undo the changes of these steps, or with `None` of the whole run, in the checkout of `host.cwd`.

    Raises `FilesConflict` if any file stands in the way, and then changes nothing.
    """
    processes = host.services.processes
    selection = await select(state, await history_of(host.store, processes, state), host.cwd, steps, worktree)
    folder = _current_checkout(host, state)
    if selection.repository not in (None, folder):
        raise InvalidInput(f"These changes belong in another repository. Run this in {selection.repository}.")
    if owner and state.status == "running":
        _refuse_if_at_work_in(folder, state)

    change = _one_change(state, selection)
    change = change.without(_excluded(change, exclude))
    plan = await merging.plan(processes, folder, change.reversed() if undo else change)

    reasons = _irreversible(plan)
    if not shared:
        reasons |= dict.fromkeys(plan.alters.keys() & (change.shared | change.mixed), _SHARED)
    reasons |= plan.conflicts
    if access := AgentAccess.of(host, caller):
        forbidden = await trio.to_thread.run_sync(access.unwritable, folder, [*plan.alters, *plan.conflicts])
        reasons |= dict.fromkeys(forbidden, "is not one that this agent may write, so ask the user to do this")
    if reasons:
        raise _refusal(state, folder, reasons, undo=undo)

    await merging.carry_out(plan)
    lines = [_summary(state, change, plan, undo=undo), *_remarks(state, selection, plan, undo=undo)]
    lines += what_is_unrecorded(state, host.settings)
    return FilesOutcome(run_id=state.run_id, folder=str(folder), files=tuple(plan.alters), message="\n".join(lines))


def _current_checkout(host: Host, state: RunState) -> Path:
    repository = Repository.around(host.cwd)
    if repository is None:
        where = folder_path(state, CHECKOUT)
        raise GitFailed(f"{host.cwd} is not in a git repository. Run this in a checkout, such as {where}.")
    is_submodule = repository.own == repository.common != repository.root / ".git"
    if is_submodule and (name := folder_name(state, repository.root)) is not None:
        return folder_path(state, name)
    return repository.root


def _own_folder(state: RunState, checkout: Path) -> str | None:
    """Return the name under which the run knows a checkout, or `None` if it never worked in that one."""
    if str(checkout) in state.files.checkpoints:  # Another repository is named by its path.
        return str(checkout)
    name = folder_name(state, checkout)
    return name if name is not None and folder_path(state, name) == checkout else None


def _refuse_if_at_work_in(folder: Path, state: RunState) -> None:
    """Raise if a working run could be writing in the folder, since its steps would take a merge for their own work."""
    if _own_folder(state, folder) is not None:
        run = state.run_id[:8]
        raise WorkflowRunControlError(
            f"Run {run} is still at work in {folder}. Wait for it, or stop it first: atomic pause {run}", state.run_id
        )


def _one_change(state: RunState, selection: Selection) -> NetChange:
    change = selection.as_one()
    if change is None:
        branches = "".join(f"\n  {branch_of(state, folder)}" for folder in selection.changes)
        raise InvalidInput(
            f"The worktrees of run {state.run_id[:8]} have different edits to the same files. "
            f"Pick one with --worktree:{branches}"
        )
    return change


def _excluded(change: NetChange, names: Sequence[str]) -> list[str]:
    """Return the changed files that these names of files and folders stand for. Each must stand for some."""
    paths = []
    for name in names:
        prefix = name.removeprefix("./").removesuffix("/") + "/"
        matching = [path for path in change.files if f"{path}/".startswith(prefix)]
        if not matching:
            raise InvalidInput(
                f"There is no change to {name!r} to exclude. Paths start at the top of the repository, as in the diff."
            )
        paths += matching
    return paths


def _irreversible(plan: merging.Plan) -> dict[str, str]:
    """Return the reason for each file that the journal could not give, or could not give back afterwards."""
    return {
        path: merging.NOT_STORED
        for path, each in plan.alters.items()
        if any(version and version.size > limits.STORED_FILE_BYTES for version in (each.present, each.wanted))
    }


def _refusal(state: RunState, folder: Path, reasons: dict[str, str], *, undo: bool) -> FilesConflict:
    action = "taken out of" if undo else "put into"
    advice = "--exclude PATH leaves a file or a folder as it is."
    if _SHARED in reasons.values():
        advice += " --shared goes on with those that may hold someone else's work."
    return FilesConflict(
        f"The changes of run {state.run_id[:8]} cannot be {action} {folder}, so no file was changed:\n"
        f"{merging.list_reasons(reasons)}\n{advice}",
        reasons,
    )


def _summary(state: RunState, change: NetChange, plan: merging.Plan, *, undo: bool) -> str:
    run = f"run {state.run_id[:8]}"
    if not change.files:
        return f"There is no change of {run} to {'undo' if undo else 'apply'}."
    if not plan.alters:
        return (
            f"{plan.folder} has none of the changes of {run}."
            if undo
            else f"{plan.folder} already has the changes of {run}."
        )
    if undo:
        return f"Took the changes of {run} out of {plan.folder}: {listed(plan.alters)}"
    return f"Put the changes of {run} into {plan.folder}: {listed(plan.alters)}"


def _remarks(state: RunState, selection: Selection, plan: merging.Plan, *, undo: bool) -> list[str]:
    """Return what the merge has left as it was, where the user may expect otherwise."""
    remarks = []
    name = _own_folder(state, plan.folder)
    if undo and plan.alters and name is not None and name in selection.changes:
        change = selection.changes[name]
        if change.heads:
            remarks.append("The run committed or switched branches, and that stays. Only the working files changed.")
        if change.appeared:
            remarks.append(f"What it made that git ignores stays: {listed(sorted(change.appeared))}")
        if not state.final:
            remarks.append("The run can still go on, and needs its changes for that. `atomic apply` puts them back.")
    branches = [branch for folder in selection.changes if (branch := branch_of(state, folder))]
    if undo and branches and name not in selection.changes:
        remarks.append(f"They stay in the worktrees in which it made them: {listed(branches)}")
    if not undo and not state.final:
        remarks.append("The run has not ended, so it may change more.")
    return remarks + selection.what_is_left_out()
