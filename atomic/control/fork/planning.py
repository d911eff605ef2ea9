"""The plan of a fork: where it starts, which answers it has, and which steps must make their files again."""

from collections.abc import Mapping
from pathlib import Path

import attrs

from atomic.actors.snapshots import all_files
from atomic.control.files import is_recorded, parcel_of
from atomic.control.fork import untracked
from atomic.control.host import Host
from atomic.journal.lineage import ForkPlan, is_question
from atomic.journal.selectors import find_step, question_of
from atomic.journal.state import RunState
from atomic.system import parcels
from atomic.system.repository import Repository
from atomic.system.worktrees import Git
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.records import Json


def plan_for(
    source: RunState, start: str | None, retry_failed: bool, replies: Mapping[int, Json], actor: str
) -> ForkPlan:
    accepted = {}
    for index, reply in replies.items():
        if not (0 <= index < len(source.nodes) and is_question(source, source.nodes[index])):
            raise InvalidInput(f"Step {index} of run {source.run_id[:8]} is no question that its workflow asked.")
        accepted[index] = question_of(source.nodes[index]).accept(reply)
    try:
        return ForkPlan(find_step(source, start).index if start else None, retry_failed, accepted, actor)
    except AtomicError as error:  # No run is made, so it is a mistake in the request.
        raise InvalidInput(str(error)) from None


async def with_files_checked(plan: ForkPlan, source: RunState, folder: Path, host: Host) -> ForkPlan:
    """Looks in the fork's folder for what the source's steps did to files."""
    lost = (*untracked.gone(source, folder), *await untracked.replaced(source, folder, host))
    repository = Repository.around(folder)
    git = Git(host.services.processes, repository.root) if repository else None
    if await _lacks_tools_changes(source, git, {folder / each.path for each in lost}):
        return attrs.evolve(plan, files_through=0)
    unsure = not is_recorded(source) and await _may_have_lost_work(source, repository, git)
    return attrs.evolve(plan, unsure=unsure, lost=lost)


async def _lacks_tools_changes(source: RunState, git: Git | None, explained: set[Path]) -> bool:
    """Whether a change that git saw is gone, and neither a stage nor a known tool node had made it."""
    if not (parcel := parcel_of(source)):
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


async def _may_have_lost_work(source: RunState, repository: Repository | None, git: Git | None) -> bool:
    """For a run that left no note of its changes."""
    if repository != Repository.around(Path(source.created.cwd)):
        return True
    return git is not None and await parcels.may_have_lost_work(git, source.updated_at)
