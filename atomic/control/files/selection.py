"""Chooses the changes that a diff, an undo or an apply is about: of which steps, and in which of the run's folders."""

from collections.abc import Collection, Mapping
from pathlib import Path

import attrs
import msgspec

from atomic.actors.journal_writer import in_thread
from atomic.control.files.history import History
from atomic.journal.changes import CHECKOUT
from atomic.journal.selectors import find_step
from atomic.journal.state import RunState
from atomic.values.errors import InvalidInput
from atomic.values.settings import Settings
from atomic.workspace.folders import folder_for_work, folder_path
from atomic.workspace.net_changes import NetChange, combined
from atomic.workspace.patches import listed
from atomic.workspace.repository import Repository
from atomic.workspace.worktrees import GitFailed

_OPENER = ("tool", "worktree")
"""The kind and the name of the step that makes a workflow's worktree."""


@attrs.frozen
class Selection:
    """The net changes that were asked for, by the names of their folders. None of them is empty."""

    changes: Mapping[str, NetChange]
    repository: Path | None = None
    """The repository that they belong in, if it is not the run's own."""
    other_worktrees: tuple[str, ...] = ()
    """The branches of the worktrees of that repository which the same steps changed, and which are left out."""
    other_repositories: tuple[Path, ...] = ()

    def what_is_left_out(self) -> list[str]:
        """Return remarks on the other folders that the same steps changed."""
        remarks = []
        if self.other_worktrees:
            remarks.append(f"It also changed worktrees, which --worktree picks: {listed(self.other_worktrees)}")
        if self.other_repositories:
            remarks.append(f"For its other changes, run this in: {listed(map(str, self.other_repositories))}")
        return remarks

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


def what_is_unrecorded(state: RunState, settings: Settings) -> list[str]:
    """Return the reasons for which the journal may lack some of a run's changes."""
    reasons = [text for (kind, _), text in state.warnings.items() if kind == "snapshot"]
    if CHECKOUT not in state.files.checkpoints and not settings.get("workflows.snapshots", bool, True):
        reasons.append("The setting workflows.snapshots is off, so only changes to worktrees are recorded.")
    return reasons


def branch_of(state: RunState, folder: str) -> str | None:
    """Return the branch by which people know one of a run's folders, or `None` if the folder is no worktree."""
    tree = state.files.worktree_named(folder)
    return tree.branch if tree else None


async def select(
    state: RunState, history: History, here: Path, steps: Collection[int] | None, worktree: str | None
) -> Selection:
    """Return what these steps changed in one repository, or with `None` what the whole run did.

    The repository is the one around `here` if they changed that, and otherwise the run's own. If they changed its
    checkout, or the worktree that the whole workflow works in, that is all, because work that was merged there must
    not count twice. Otherwise it is their changes to its worktrees. `worktree` picks one, by its branch or path.

    Raises `GitFailed` if the steps worked outside git, and `InvalidInput` if the run has no such worktree.
    """
    if steps is not None:
        history = _only(history, frozenset(steps))
    if history.events and all(event.head is None for event in history.events):
        raise GitFailed(
            f"Run {state.run_id[:8]} worked outside a git repository, so what it did to files was not recorded."
        )
    by_repository: dict[str, dict[str, NetChange]] = {}
    for folder in history.folders() if worktree is None else [_find_worktree(state, worktree)]:
        change = await history.net(folder)
        if change.files:
            checkout = await in_thread(_checkout_of, state, folder)
            by_repository.setdefault(checkout, {})[folder] = change
    if not by_repository:
        return Selection({})

    around = Repository.around(here)
    preferred = (str(around.root) if around else CHECKOUT, CHECKOUT, *by_repository)
    checkout = next(name for name in preferred if name in by_repository)
    changes = by_repository.pop(checkout)
    main = next((name for name in (checkout, _worktree_of_workflow(state)) if name in changes), None)
    chosen = changes if main is None else {main: changes[main]}
    return Selection(
        changes=chosen,
        repository=None if checkout == CHECKOUT else Path(checkout),
        other_worktrees=tuple(branch_of(state, folder) or folder for folder in changes if folder not in chosen),
        other_repositories=tuple(folder_path(state, name) for name in by_repository),
    )


def _worktree_of_workflow(state: RunState) -> str | None:
    """Return the name of the worktree that `@workflow(worktree=True)` or a trigger has given the run, if it has one."""
    for tree in state.files.worktrees.values():
        if tree.step == 0 and tree.temporary and (state.nodes[0].start.kind, state.nodes[0].start.name) == _OPENER:
            return tree.name
    return None


def _checkout_of(state: RunState, folder: str) -> str:
    """Return the name of the folder that a worktree was made from, and that of any other folder as it is. It blocks."""
    seen = {CHECKOUT}
    while folder not in seen and (tree := state.files.worktree_named(folder)):
        seen.add(folder)
        folder = (folder_for_work(state, Path(tree.repo)) if tree.repo else None) or CHECKOUT
    return CHECKOUT if folder in seen else folder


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
