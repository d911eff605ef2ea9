"""Clears away what finished runs have left in repositories: when a run ends, when it is deleted, and for `clean`."""

import os
import re
from pathlib import Path

from atomic.agent.services import Services
from atomic.journal.file_events import WorktreeOpened
from atomic.journal.state import RunState
from atomic.values.leftovers import Leftover
from atomic.values.records import dump
from atomic.values.settings import atomic_home
from atomic.workspace.leftovers import RunLeftovers
from atomic.workspace.repository import Repository
from atomic.workspace.worktrees import Git


def _worktrees_by_repository(state: RunState) -> list[tuple[Repository, list[WorktreeOpened]]]:
    """Return the run's worktrees on this host, with their repositories. An imported run may name any other folder."""
    grouped: dict[Path, tuple[Repository, list[WorktreeOpened]]] = {}
    for tree in state.files.worktrees.values():
        path = Path(tree.path)
        if path.parent != atomic_home().resolve() / "worktrees":
            continue
        folder = path if (path / ".git").exists() else Path(tree.repo or state.created.cwd)
        if repository := Repository.around(folder):
            grouped.setdefault(repository.common, (repository, []))[1].append(tree)
    return list(grouped.values())


async def clear_leftovers(
    state: RunState, services: Services, *, thorough: bool, dry_run: bool = False
) -> list[Leftover]:
    """Remove those of a run's worktrees and branches that hold no work, and return all that was removed or kept.

    A failure becomes a diagnostic. `RunLeftovers.clear` says what `thorough` adds.
    """
    if state.created.trial and not thorough:
        return []  # Its eval has yet to score what it left, and removes that afterwards.
    result = dump(state.last.result).decode()
    found = []
    for repository, trees in _worktrees_by_repository(state):
        try:
            leftovers = RunLeftovers(services.processes, repository, state.run_id, dry_run=dry_run)
            found += await leftovers.clear(trees, thorough=thorough, result=result)
        except Exception as error:  # A host's `admission` may refuse git with any error.
            services.diagnose(str(repository.root), str(error))
    return found


def kept_for_unfinished(state: RunState) -> list[Leftover]:
    """Return the worktrees of a run that may still go on, each with that as the reason to keep it."""
    paths = [tree.path for tree in state.files.worktrees.values() if os.path.isdir(tree.path)]
    reason = f"its run is {state.status}, and can go on"
    return [Leftover(state.run_id, "worktree", path, removed=False, reason=reason) for path in paths]


async def runs_with_leftovers(services: Services, folder: Path) -> list[str]:
    """Return the short run ids in the names of this host's worktrees, and of branches in the folder's repository."""
    names = [path.name for kind in ("worktrees", "worktree-refs") for path in (atomic_home() / kind).glob("*")]
    if repository := Repository.around(folder):
        git = Git(services.processes, repository.root)
        names += (await git("for-each-ref", "--format=%(refname:lstrip=3)", "refs/heads/atomic/")).splitlines()
    return sorted({name[:8] for name in names if re.match(r"[0-9a-f]{8}[-/]", name)})
