"""`--restore-files`: gives a fork a worktree with the files as they were before a step."""

from pathlib import Path

import attrs
import msgspec

from atomic.actors.snapshots import all_files, take_snapshot
from atomic.actors.worktrees import make_worktree
from atomic.agent.services import Services
from atomic.control.files import untracked
from atomic.journal.events import RunCreated, RunFact, Warned
from atomic.journal.file_events import Snapshot, WorktreeOpened
from atomic.journal.fork_events import ForkPlan
from atomic.journal.state import Node, RunState
from atomic.values.errors import InvalidInput
from atomic.workspace import snapshots
from atomic.workspace.repository import Repository
from atomic.workspace.worktrees import Git


async def rewind(
    source: RunState, plan: ForkPlan, created: RunCreated, services: Services
) -> tuple[ForkPlan, list[RunFact]]:
    """Make a worktree with the files as they were before the fork's first step, and set it as `created.cwd`.

    Return the plan as adjusted to those files, and the events that the fork's journal must begin with.
    """
    if plan.start is None:
        raise InvalidInput("--restore-files needs --from: the step before which to take the files.")
    step = source.nodes[plan.start]
    folder = Path(source.created.cwd)
    repository = Repository.around(folder)
    if repository is None:
        raise InvalidInput(f"{folder} is not in a git repository, so the files of the run were not recorded.")
    before = await _files_before(source, step, repository.root, services)
    tree = await make_worktree(services, created.run_id, "fork", repository.root, base=before.snapshot.head or None)
    await snapshots.rewind(Git(services.processes, tree.path), before.snapshot.head, before.snapshot.tree)
    cwd = tree.path / folder.relative_to(repository.root)
    cwd.mkdir(parents=True, exist_ok=True)
    created.cwd = str(cwd)
    facts: list[RunFact] = [WorktreeOpened(created.at, str(tree.path), tree.branch, temporary=False)]
    if not before.exact:
        text = f"No snapshot precedes {step.start.name!r}: the files may hold later tools' changes."
        facts.append(Warned(created.at, "rewind", text))
    lost = tuple(untracked.missing_files(source, cwd))  # No snapshot has the files that git ignores.
    return msgspec.structs.replace(plan, files_through=before.position, lost=lost), facts


@attrs.frozen
class _RestorePoint:
    """The snapshot from which a fork's files are restored."""

    snapshot: Snapshot
    position: int
    """Its position in the journal. What a tool did to files after it may be missing."""
    exact: bool = True
    """Whether it is sure to hold nothing from the step onwards."""


async def _files_before(state: RunState, step: Node, root: Path, services: Services) -> _RestorePoint:
    """Return the snapshot that best shows the files before a step.

    Only stages have snapshots. The next one is right if nothing can have changed files between the step and it.
    Otherwise the previous one is taken, and the tool nodes since then run again.
    """
    recorded = [
        (position, snapshot)
        for node, files in all_files(state)
        for position, snapshot in ((node.opened, files.before), (node.settled, files.after))
        if files.root == str(root) and snapshot and position
    ]
    earlier = max((each for each in recorded if each[0] < step.opened), default=None, key=lambda each: each[0])
    later = min((each for each in recorded if each[0] >= step.opened), default=None, key=lambda each: each[0])
    until = later[0] if later else state.version
    tools = [node for node in state.nodes if node.start.kind == "tool"]
    untouched = not any(step.opened <= node.opened <= until for node in tools)
    ends_a_stage = any(node.settled == until for node, _ in all_files(state))
    if later and untouched and not ends_a_stage:
        return _RestorePoint(later[1], step.opened)
    if earlier:
        return _RestorePoint(earlier[1], earlier[0])
    snapshot = later[1] if later else await take_snapshot(services, root)
    return _RestorePoint(snapshot, step.opened, exact=untouched)
