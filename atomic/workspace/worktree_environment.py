"""Points a command's environment at the worktree in which it runs, so that it does not use another checkout's code."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from atomic.values.settings import atomic_home
from atomic.workspace.repository import REPOSITORY_VARIABLES, Repository

_NOT_THE_PROJECTS = ("HOME", "TMPDIR", "ATOMIC_CODING_AGENT_DIR", "ATOMIC_WORKFLOW_JOURNAL_PATH")
"""These name the user's or Atomic's own places, even where those lie inside a checkout."""


def environment_in(cwd: Path, variables: Mapping[str, str], *, keep: Collection[str] = ()) -> dict[str, str]:
    """Return the variables for a command in `cwd`. They change only if that is in one of Atomic's worktrees.

    There, each path into another checkout of the repository becomes the same path in the worktree, whether or not that
    exists. A value may be one path or a list like `PATH`. The variables in `keep` stay as they are.
    """
    worktree = worktree_around(cwd)
    if worktree is None:
        return dict(variables)
    result = {}
    for name, value in variables.items():
        if name in keep or name in _NOT_THE_PROJECTS:
            result[name] = value
        elif name not in REPOSITORY_VARIABLES:
            result[name] = os.pathsep.join(_moved(entry, worktree) for entry in value.split(os.pathsep))
    return result


def worktree_around(cwd: Path) -> Repository | None:
    """Return the worktree of Atomic's that holds this folder, or None."""
    worktrees = Path(os.path.realpath(atomic_home() / "worktrees"))
    folder = Path(os.path.realpath(cwd))
    if worktrees not in folder.parents:
        return None
    root = worktrees / folder.relative_to(worktrees).parts[0]
    repository = Repository.around(root)
    return repository if repository and repository.root == root else None


def _moved(entry: str, worktree: Repository) -> str:
    """Return the worktree's counterpart of a path into a checkout of its repository, and any other text as it is."""
    if not entry.startswith("/") or entry.startswith("//"):  # The second is what follows the colon of a URL.
        return entry
    path = Path(os.path.normpath(entry))
    for folder in (path, *path.parents):
        if not os.path.exists(folder / ".git"):
            continue
        checkout = Repository.around(folder.resolve())
        if checkout is None or checkout.common != worktree.common:
            continue
        inside = path.relative_to(folder)
        # A repository may hold the home folder, whose programs and settings are not the project's.
        is_in_home = Path.home().is_relative_to(folder) and path.is_relative_to(Path.home())
        if is_in_home or ".git" in inside.parts:
            return entry
        return str(worktree.root / inside) + ("/" if entry.endswith("/") else "")
    return entry
