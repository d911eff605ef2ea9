"""The plan of a fork: where it starts, which answers it has, and which steps must make their files again."""

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from atomic.actors.journal_writer import in_thread
from atomic.actors.snapshots import all_files
from atomic.control.files import untracked
from atomic.control.files.changes import latest_parcel
from atomic.control.host import Host
from atomic.fork.lineage import is_question
from atomic.fork.overwritten import overwritten
from atomic.journal.fork_events import ForkPlan
from atomic.journal.selectors import find_step, question_of
from atomic.journal.state import RunState
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.records import Json
from atomic.workspace import parcels
from atomic.workspace.repository import Repository
from atomic.workspace.worktrees import Git


def plan_for(
    source: RunState, start: str | None, retry_failed: bool, replies: Mapping[int, Json], actor: str
) -> ForkPlan:
    """Return the plan that a request for a fork asks for. Raises `InvalidInput` if a step or a reply is wrong."""
    accepted = {}
    for index, reply in replies.items():
        if not (0 <= index < len(source.nodes) and is_question(source, source.nodes[index])):
            raise InvalidInput(f"Step {index} of run {source.run_id[:8]} is no question that its workflow asked.")
        accepted[index] = question_of(source.nodes[index]).accept(reply)
    try:
        start_index = find_step(source, start).index if start else None
    except AtomicError as error:  # No run is made, so it is a mistake in the request.
        raise InvalidInput(str(error)) from None
    return ForkPlan(start_index, retry_failed, accepted, actor)


async def with_files_checked(plan: ForkPlan, source: RunState, folder: Path, host: Host) -> ForkPlan:
    """Look in the fork's folder for what the source's steps did to files, and return the plan with what is lost."""
    repository = Repository.around(folder)
    git = Git(host.services.processes, repository.root) if repository else None
    lost = (*await in_thread(untracked.missing_files, source, folder), *await overwritten(source, folder, git, host))
    unseen = await in_thread(untracked.unscanned_tools, source)
    lost_paths = {Path(os.path.normpath(folder / each.path)) for each in lost}
    if await _lacks_tools_changes(source, git, lost_paths):
        if unseen:
            return msgspec.structs.replace(plan, unsure_after=0, lost=lost)
        return msgspec.structs.replace(plan, files_through=0)
    if unseen and await _may_have_lost_work(source, folder, git, host):
        plan = msgspec.structs.replace(plan, unsure_after=untracked.scanned_through(source))
    return msgspec.structs.replace(plan, lost=lost)


async def _lacks_tools_changes(source: RunState, git: Git | None, explained: set[Path]) -> bool:
    """Return whether a change that git saw is gone, although neither a stage nor a known tool node had made it."""
    parcel = latest_parcel(source)
    if not parcel:
        return False
    stages = [files for _, files in all_files(source)]
    lost = set(await parcels.lost_files(git, parcel) if git else parcel.changed)
    lost -= {path for files in stages for path in files.changed or ()}
    if not git:
        return bool(lost)
    if any(git.folder / path not in explained for path in lost):
        return True
    heads = {each.after.head for each in stages if each.before and each.after and each.before.head != each.after.head}
    return parcel.head not in heads and await parcels.lacks_commits(git, parcel)


async def _may_have_lost_work(source: RunState, folder: Path, git: Git | None, host: Host) -> bool:
    """Return whether the work of steps whose changes were never scanned may be missing from the folder.

    A batch's completed rows have no notes and share a folder that keeps changing, so its times say nothing of them.
    """
    original = Path(source.created.cwd)
    if Repository.around(folder) != Repository.around(original):
        return True
    if git and await parcels.may_have_lost_work(git, source.updated_at):
        return True
    if source.status == "completed":
        return False
    return folder != original or await untracked.may_be_gone(folder, source.updated_at, host.services)
