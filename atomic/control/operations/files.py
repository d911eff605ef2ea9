"""Operations on what a run did to files. They read the journal, and never run its code."""

import contextlib
from typing import Annotated

from atomic.actors.begun_calls import commit_begun_calls, notes_of_begun_calls
from atomic.actors.journal_writer import RunLog
from atomic.control.caller import Caller
from atomic.control.file_views import FilesOutcome, RunDiff
from atomic.control.host import Elsewhere, Host
from atomic.control.operations.declaring import RunId, operation
from atomic.control.reading import FoundRun, look_at

OneStep = Annotated[str | None, "Only what this step changed"]
OneWorktree = Annotated[str | None, "Only what it changed in the worktree with this branch"]
Shared = Annotated[bool, "Go on with files that may hold someone else's work too"]
Exclude = Annotated[list[str] | None, "Files or folders to leave as they are"]


async def _look_at_files(host: Host, selector: str) -> FoundRun:
    """Return a run and its owner. If a kill cut off a call of the run, first record what that call has changed."""
    state, owner = await look_at(host, selector)
    if owner or not (state.files.cut_off or notes_of_begun_calls(state)):
        return state, owner
    from atomic.actors.file_changes import record_cut_off_calls

    with contextlib.suppress(Elsewhere):
        async with host.claiming(state.run_id) as held:
            if isinstance(held, RunLog):
                await commit_begun_calls(held)
                await record_cut_off_calls(held, host.services)
    return await look_at(host, state.run_id)


@operation()
async def diff(
    host: Host,
    caller: Caller,
    run_id: RunId,
    *,
    step: OneStep = None,
    worktree: OneWorktree = None,
    stat: Annotated[bool, "Only list the files, with their counts of lines"] = False,
    readable: Annotated[bool, "Mask secrets and only name binary files, as on a terminal"] = False,
    secrets: Annotated[bool, "Give the exact patch even if it holds a secret"] = False,
) -> RunDiff:
    """Show what a run changed in files, committed or not, as a patch that `git apply` takes."""
    from atomic.control.files.showing import show_changes

    state, _ = await _look_at_files(host, run_id)
    return await show_changes(
        host, caller, state, step=step, worktree=worktree, stat=stat, readable=readable, secrets=secrets
    )


@operation(mutates=True)
async def undo(
    host: Host,
    caller: Caller,
    run_id: RunId,
    *,
    from_step: Annotated[str | None, "Only what this step and those that started after it changed"] = None,
    worktree: OneWorktree = None,
    shared: Shared = False,
    exclude: Exclude = None,
) -> FilesOutcome:
    """Take a run's changes out of the working files, and keep everyone else's.

    It rewrites no commit. If any file conflicts, none is changed.
    """
    from atomic.control.files import applying, selection

    state, owner = await _look_at_files(host, run_id)
    steps = None if from_step is None else selection.steps_from(state, from_step)
    return await applying.merge_changes(
        host, caller, state, owner, undo=True, steps=steps, worktree=worktree, shared=shared, exclude=exclude or ()
    )


@operation(mutates=True)
async def apply(
    host: Host,
    caller: Caller,
    run_id: RunId,
    *,
    step: OneStep = None,
    worktree: OneWorktree = None,
    shared: Shared = False,
    exclude: Exclude = None,
) -> FilesOutcome:
    """Put a run's changes into the working files of the current checkout.

    It reverses `undo`, and makes no commit. If any file conflicts, none is changed.
    """
    from atomic.control.files import applying, selection

    state, owner = await _look_at_files(host, run_id)
    steps = None if step is None else selection.steps_within(state, step)
    return await applying.merge_changes(
        host, caller, state, owner, undo=False, steps=steps, worktree=worktree, shared=shared, exclude=exclude or ()
    )
