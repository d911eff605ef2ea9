"""Finds the folders in which a run records changes: its checkout, and each of its worktrees."""

from pathlib import Path

from atomic.journal.changes import CHECKOUT
from atomic.journal.state import RunState
from atomic.workspace.repository import Repository


def folder_path(state: RunState, name: str) -> Path:
    """Return the folder at which the paths of a change start. Raises `KeyError` if the run has no such folder.

    For `CHECKOUT` it is the top of the repository in which the run works, or outside git the run's own folder.
    """
    if name != CHECKOUT:
        return Path(state.folders.paths[name])
    cwd = Path(state.created.cwd)
    if own := state.files.worktree_named(CHECKOUT):
        return Path(own.path)
    repository = Repository.around(cwd)
    return repository.root if repository else cwd


def folder_name(state: RunState, path: Path) -> str | None:
    """Return the name of the run's folder that holds this path, or `None` if none does."""
    for folder in (path, *path.parents):
        if tree := state.files.worktrees.get(str(folder)):
            return tree.name
    return CHECKOUT if path.is_relative_to(folder_path(state, CHECKOUT)) else None
