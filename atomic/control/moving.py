"""Brings a stored run to this process's checkout, which may be at another path or on another host, with its files."""

from pathlib import Path

from atomic.actors.begun_calls import commit_begun_calls
from atomic.actors.journal_writer import RunLog
from atomic.control.host import Host
from atomic.journal.changes import CHECKOUT
from atomic.journal.events import RunFact, RunMoved, Warned
from atomic.journal.file_events import FilesPolicy
from atomic.journal.folders import PROJECT
from atomic.journal.state import REFUSED, RunState
from atomic.values.errors import WorkflowRunNotResumableError, WorkflowRunOwnershipError


def check_belongs_here(host: Host, state: RunState) -> None:
    """Raise `WorkflowRunOwnershipError` if a run is another project's, or cannot follow its own to this path."""
    if state.root == str(host.root):
        return
    short_id = state.run_id[:8]
    if state.created.project != host.project:
        raise WorkflowRunOwnershipError(
            f"Run {short_id} belongs to {state.created.project}. Resume it there, move it here with `--cwd .`, "
            f"or start a copy here with: atomic fork {short_id}",
            state.run_id,
        )
    if state.plan:
        raise WorkflowRunOwnershipError(f"Run {short_id} is a plan, which goes on only in {state.root}.", state.run_id)


def folder_here(host: Host, state: RunState) -> str:
    """Return the folder of this process's checkout that stands where a run's own does in its project."""
    folder = Path(state.created.cwd)
    if state.root == str(host.root) or not folder.is_relative_to(state.root):
        return state.created.cwd
    return str(host.root / folder.relative_to(state.root))


def source_here(host: Host, state: RunState) -> str | None:
    """Return the workflow's file in this process's checkout, if the run comes from another and this has that file."""
    if state.root == str(host.root):
        return None
    source = Path(state.source or "")
    if not source.is_relative_to(state.root):
        return None
    moved = host.root / source.relative_to(state.root)
    return str(moved) if moved.is_file() else None


async def bring_here(host: Host, log: RunLog, cwd: Path | None, policy: FilesPolicy) -> None:
    """Have a stored run's folders ready for it, and queue the events that say where they are now.

    Raises `WorkflowRunNotResumableError` if the run lacks its branch or its changes. Its status then shows why.
    """
    state = log.state
    own_folder = str(cwd or folder_here(host, state))
    if state.files.worktree_named(CHECKOUT):  # The run's folder goes where that worktree does.
        own_folder = state.created.cwd
    folders = state.folders.with_paths({PROJECT: str(host.root), CHECKOUT: own_folder})
    at = state.updated_at  # For a crashed run, this is how the time that it lost is known.
    facts: list[RunFact] = []
    await commit_begun_calls(log)
    if state.files.may_be_needed:
        from atomic.control.files.history import record_released_cut_off
        from atomic.control.files.resuming import ResumeFiles, record_own_cut_off_calls

        if state.files.released:
            await record_released_cut_off(log)
        await record_own_cut_off_calls(log, host.services)
        files = await ResumeFiles.of(log, host.services, folders, cwd=cwd)
        try:
            await files.prepare(policy)
        except WorkflowRunNotResumableError as error:
            if (REFUSED, "") not in state.warnings:  # Workers with different reasons would never stop adding them.
                log.append(Warned(at, REFUSED, str(error)))
            raise
        facts = files.facts
    place = (host.project, folders.paths[PROJECT], folders.paths[CHECKOUT])
    if place != (state.created.project, state.root, state.created.cwd):
        log.append(RunMoved(at, *place))
    for fact in facts:
        log.append(fact)


async def release_unless_files_are_ready(host: Host, run_id: str, policy: FilesPolicy) -> None:
    """Let go of a run that is idle in this process, if its files need what only the resume of a stored run does."""
    hosted = host.runs.value.get(run_id)
    if not hosted or not hosted.log.state.files.may_be_needed:
        return
    from atomic.control.files.resuming import ResumeFiles

    def is_idle() -> bool:
        state = hosted.log.state
        has_tool_at_work = any(node.start.kind == "tool" and node.status == "running" for node in state.nodes)
        return state.status in ("paused", "waiting") and not has_tool_at_work

    if not is_idle():
        return
    files = await ResumeFiles.of(hosted.log, host.services)
    if (policy.startswith("restore") or not await files.are_ready()) and is_idle():
        await hosted.let_go("release")
        await hosted.wait_until_released()
