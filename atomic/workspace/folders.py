"""Finds the folders in which a run records changes: its checkout, its worktrees, and other repositories."""

import os
from pathlib import Path

from atomic.journal.changes import CHECKOUT
from atomic.journal.state import RunState
from atomic.workspace.plain_git import PlainGit
from atomic.workspace.repository import Repository
from atomic.workspace.worktrees import GitFailed


def folder_path(state: RunState, name: str) -> Path:
    """Return the folder at which the paths of a change start. Raises `KeyError` if the run has no such folder.

    For `CHECKOUT` it is the top of the repository in which the run works, or outside git the run's own folder.
    Another repository in which a step works is named by its path.
    """
    if name.startswith("/") and name not in state.folders.paths:
        return Path(name)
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


def folder_for_work(state: RunState, cwd: Path) -> str | None:
    """Return the name of the folder in which a step that works in `cwd` records its changes, or `None`. It blocks.

    That is the repository around `cwd`, unless the checkpoints of one of the run's own folders include it.
    """
    name = folder_name(state, cwd)
    repository = Repository.around(cwd)
    if repository is None:
        return name
    if name is not None and _includes(folder_path(state, name), repository):
        return name
    return str(repository.root)


def _includes(folder: Path, repository: Repository) -> bool:
    if repository.root == folder:
        return True
    outer = Repository.around(folder)
    if outer is None or outer.root not in repository.root.parents:
        return False
    path = os.fsencode(f"./{repository.root.relative_to(outer.root)}")
    try:
        return not PlainGit.of(outer)("check-ignore", "--no-index", "--stdin", "-z", input=path, accept=1)
    except (GitFailed, OSError):  # The checkpoint of the outer folder will say what is wrong.
        return True
