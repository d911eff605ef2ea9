"""The git worktrees of a run. Each is noted in the journal, so that resume finds it and status lists it."""

import re
import time
from pathlib import Path

from atomic.actors.steps import Steps
from atomic.agent.services import Services
from atomic.journal.file_events import BaselineTaken, WorktreeOpened
from atomic.journal.state import Node, RunState
from atomic.values.settings import atomic_home
from atomic.workspace.worktrees import Worktree, ensure_worktree, remove_if_clean, snapshot


async def make_worktree(
    services: Services, run_id: str, name: str, repo: Path, *, base: str | None = None, branch: str | None = None
) -> Worktree:
    run = run_id[:8]
    slug = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[-80:] or "worktree"
    path = atomic_home().resolve() / "worktrees" / f"{run}-{slug}"
    return await ensure_worktree(services.processes, repo, path, branch=branch or f"atomic/{run}/{slug}", base=base)


async def open_worktree(
    steps: Steps, name: str, repo: Path, *, base: str | None = None, branch: str | None = None, temporary: bool = False
) -> Worktree:
    """A `temporary` one is removed when the run ends, unless it holds work or output. Its branch stays."""
    tree = await make_worktree(steps.services, steps.state.run_id, name, repo, base=base, branch=branch)
    steps.record(WorktreeOpened(time.time(), str(tree.path), tree.branch, temporary))
    await steps.flushed()
    return tree


async def baseline(steps: Steps, node: Node, cwd: Path) -> str | None:
    """The files as they were before the step's first attempt, if it works in one of the run's worktrees."""
    files = steps.state.files
    if node.index not in files.baselines and any(str(folder) in files.worktrees for folder in (cwd, *cwd.parents)):
        tree = await snapshot(steps.services.processes, cwd, hidden=steps.services.hidden)
        steps.record(BaselineTaken(time.time(), node.index, tree))
        await steps.flushed()
    return files.baselines.get(node.index)


async def remove_worktrees(state: RunState, services: Services, *, only_temporary: bool) -> None:
    for tree in state.files.worktrees.values():
        if tree.temporary or not only_temporary:
            try:
                await remove_if_clean(services.processes, Path(tree.path))
            except Exception as error:  # A host's `admission` may refuse git with any error.
                services.diagnose(tree.path, str(error))
