"""Keeps a run that has waited in its process from working on files that are no longer as it needs them."""

from collections.abc import Mapping
from pathlib import Path

import trio

from atomic.actors.branch import Branch
from atomic.actors.lifecycle import Stopping
from atomic.actors.parts import RunParts
from atomic.actors.steps import Steps
from atomic.authoring.worktree_setup import finish_setup
from atomic.control.files.resuming import ResumeFiles
from atomic.journal.events import RecordedError, RunChanged
from atomic.values.errors import AtomicError


async def prepare_files(
    parts: RunParts, steps: Steps, caller: Branch, setup_commands: Mapping[str, str], *, has_waited: bool
) -> None:
    """Apply the rule of a resume if the run `has_waited`, and set up the worktrees that have been made again.

    A worktree that has none of the `setup_commands` follows the settings.
    If the run cannot go on, it stops as blocked, and keeps the answers that it has been given.
    """
    recorder = parts.recorder
    try:
        if has_waited:
            await _apply_rule(parts)
        for tree in recorder.state.files.worktrees.values():
            if tree.was_made_outside_steps and Path(tree.path).exists():
                await finish_setup(
                    parts, steps, caller, Path(tree.path), Path(tree.repo or tree.path), setup_commands.get(tree.path)
                )
    except AtomicError as error:
        parts.lifecycle.stop(RunChanged(recorder.clock(), "blocked", error=RecordedError("files_missing", str(error))))
        raise Stopping from None


async def _apply_rule(parts: RunParts) -> None:
    recorder = parts.recorder
    files = await ResumeFiles.of(recorder.log, parts.services)
    with trio.CancelScope(shield=True):  # A worktree that has been made must also be recorded.
        await files.prepare("check")
        has_moved = files.folders != recorder.state.folders
        for fact in files.facts:
            recorder.record(fact)
        await recorder.flushed()
    if has_moved:  # The body holds the old path, and replay will give it the new one.
        short_id = recorder.state.run_id[:8]
        raise AtomicError(
            f"A worktree of run {short_id} had to be made at a new path. Go on with: atomic resume {short_id}"
        )
