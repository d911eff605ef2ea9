"""Carries requests and results between a fork and its source, which have different worktrees and perhaps projects."""

import attrs

from atomic.journal.changes import CHECKOUT
from atomic.journal.codec import plain
from atomic.journal.events import StepFinished
from atomic.journal.folders import Folders
from atomic.journal.relocation import relocated, was_asked, worktree_name
from atomic.journal.replay import Key, digest
from atomic.journal.state import Node, RunState
from atomic.values.records import Json

_PLAN_FOLDER = "/plan"


def openers_of(state: RunState) -> dict[str, Node]:
    """Return the step that opened each of a run's worktrees, by the worktree's name."""
    trees = [tree for tree in state.files.worktrees.values() if tree.name != CHECKOUT]
    by_name = {}
    for node in state.nodes if trees else ():
        by_name[worktree_name(node)] = node
    openers = {tree.name: by_name[tree.name] for tree in trees if tree.name in by_name}
    # Version 0.1.0 named a worktree after its run. There, the opener is the first step whose result gives its path.
    unmatched = {state.folders_at(0).paths.get(tree.name, tree.path): tree.name for tree in trees}
    for node in state.nodes if len(openers) < len(trees) else ():
        result = plain(node.outcome.value) if node.outcome else None
        path = result.get("path", result.get("worktree")) if isinstance(result, dict) else result
        if isinstance(path, str) and path in unmatched:
            openers.setdefault(unmatched[path], node)
    return openers


def as_first_attempt(twin: Node) -> Node:
    """Return a step of the source as a fork has it, where no earlier step had its key."""
    return attrs.evolve(twin, repeat=0)


class PathsInFork:
    """Knows where a fork has each of its source's folders."""

    def __init__(self, fork: RunState, source: RunState) -> None:
        self._fork = fork
        self._source = source
        openers = openers_of(source)
        self.openers = {node.index: name for name, node in openers.items()}
        """For each step of the source that opened a worktree, the name of that worktree."""
        self._names_in_fork = {name: worktree_name(as_first_attempt(node)) for name, node in openers.items()}
        self._known_for: Folders | None = None
        self._moved: Folders | None = None

    def name_in_fork(self, folder: str) -> str:
        """Return the name that the fork has for one of the source's folders."""
        return self._names_in_fork.get(folder, folder)

    def _here(self) -> Folders | None:
        """Return the fork's folders by the source's names, or `None` if each is where the source always had it."""
        ours, theirs = self._fork.folders, self._source.folders
        if self._known_for is not ours:
            self._known_for = ours
            names = {name: self.name_in_fork(name) for name in theirs.paths}
            here = Folders({name: ours.paths[own] for name, own in names.items() if own in ours.paths})
            unmoved = here.paths.items() <= theirs.paths.items() and not self._source.former_folders
            self._moved = None if unmoved else here
        return self._moved

    def was_asked(self, twin: Node, asked: Json) -> bool:
        """Return whether a step of the source was asked this, apart from the paths of the two runs' folders."""
        ours, theirs = self._fork.plan, self._source.plan
        if ours and theirs and ours.folder and theirs.folder:  # Each run of a plan has a folder for its handoffs.
            asked = Folders({_PLAN_FOLDER: ours.folder}).carry(asked, Folders({_PLAN_FOLDER: theirs.folder}))
        here = self._here()
        return was_asked(self._source, twin, asked, here) if here else digest(asked) == twin.start.digest

    def outcome_of(self, twin: Node) -> StepFinished | None:
        """Return the result of a step of the source, with the fork's paths in it."""
        here = self._here()
        return relocated(self._source, twin, here).outcome if here else twin.outcome

    def key_in_source(self, key: Key) -> Key:
        """Return the key of a step of the fork, with the source's paths in it."""
        here = self._here()
        if here is None:
            return key
        branch, name = here.carry([key[0], key[2]], self._source.folders)
        return branch, key[1], name, key[3]
