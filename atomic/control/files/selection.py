"""Chooses the changes that a diff, an undo or an apply is about: of which steps, and in which of the run's folders."""

from collections.abc import Collection, Mapping

import attrs
import msgspec

from atomic.control.files.history import History
from atomic.journal.changes import CHECKOUT
from atomic.journal.selectors import find_step
from atomic.journal.state import RunState
from atomic.values.errors import InvalidInput
from atomic.workspace.net_changes import NetChange, combined
from atomic.workspace.worktrees import GitFailed


@attrs.frozen
class Selection:
    """The net changes that were asked for, by the names of their folders. None of them is empty."""

    changes: Mapping[str, NetChange]
    left_out: tuple[str, ...]
    """The other folders that the same steps changed."""

    def as_one(self) -> NetChange | None:
        """Return the changes as one, or `None` if two of the folders have different edits to one file."""
        return combined(self.changes.values())


def steps_within(state: RunState, selector: str) -> set[int]:
    """Return the step with this name or id, and the steps inside it: a stage's prompts, or a nested workflow's."""
    outer = find_step(state, selector).index
    steps = {outer}
    for node in state.nodes[outer:]:  # A step comes after the one that it is within.
        if node.start.within in steps:
            steps.add(node.index)
    return steps


def steps_from(state: RunState, selector: str) -> set[int]:
    """Return the step with this name or id, and every step that started after it."""
    return set(range(find_step(state, selector).index, len(state.nodes)))


def branch_of(state: RunState, folder: str) -> str | None:
    """Return the branch by which people know one of a run's folders, or `None` if the folder is no worktree."""
    return next((tree.branch for tree in state.files.worktrees.values() if tree.name == folder), None)


async def select(state: RunState, history: History, steps: Collection[int] | None, worktree: str | None) -> Selection:
    """Return what these steps changed, or with `None` the whole run.

    That is the change to the run's own folder if there is one, because work that was merged there from a worktree must
    not count twice. Otherwise it is the changes to the run's worktrees. `worktree` picks one, by its branch or path.

    Raises `GitFailed` if the steps worked outside git, and `InvalidInput` if the run has no such worktree.
    """
    if steps is not None:
        history = _only(history, frozenset(steps))
    if history.events and all(event.head is None for event in history.events):
        raise GitFailed(
            f"Run {state.run_id[:8]} worked outside a git repository, so what it did to files was not recorded."
        )
    folders = history.folders() if worktree is None else [_find_worktree(state, worktree)]
    changes = {folder: await history.net(folder) for folder in folders}
    changed = [folder for folder, change in changes.items() if change.files]
    if CHECKOUT in changed:
        return Selection({CHECKOUT: changes[CHECKOUT]}, tuple(folder for folder in changed if folder != CHECKOUT))
    return Selection({folder: changes[folder] for folder in changed}, ())


def _only(history: History, steps: frozenset[int]) -> History:
    """Return these steps' part of a history. A change counts as shared if other steps were at work on it too."""
    events = [
        event if steps.issuperset(event.steps) else msgspec.structs.replace(event, shared=True)
        for event in history.of_steps(steps).events
    ]
    return attrs.evolve(history, events=events)


def _find_worktree(state: RunState, selector: str) -> str:
    trees = state.files.worktrees.values()
    for tree in trees:
        if selector.removesuffix("/") in (tree.branch, tree.path):
            return tree.name
    known = "".join(f"\n  {tree.branch}" for tree in trees)
    hint = f" Name one by its branch:{known}" if known else ""
    raise InvalidInput(f"Run {state.run_id[:8]} has no worktree {selector!r}.{hint}")
