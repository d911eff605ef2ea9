"""Compares a fork's steps with those of its source: which are the same, and which come after the same.

A step's *twin* is the step of the source that has the same key.
"""

from collections import Counter
from collections.abc import Sequence

from atomic.control.files.history import History
from atomic.fork.fingerprints import is_of_release
from atomic.fork.paths import PathsInFork
from atomic.fork.source_changes import SourceChanges
from atomic.journal.fork_events import ForkPlan
from atomic.journal.replay import Key
from atomic.journal.state import Node, RunState
from atomic.journal.step_data import PromptRecipe


def is_work(state: RunState, node: Node) -> bool:
    """Return whether the workflow asked for a step, and it is more than bookkeeping."""
    if "setup" in node.details or state.is_inner_gate(node):
        return False
    return node.start.kind not in ("note", "decision", "timeout")


def is_question(state: RunState, node: Node) -> bool:
    """Return whether a step is a question that the workflow itself asked."""
    return node.start.kind == "gate" and "question" in node.details and not state.is_inner_gate(node)


def began_under_release(state: RunState) -> bool:
    """Return whether version 0.1.0 recorded a run's first steps."""
    return is_of_release(next((node.start.recipe for node in state.nodes if node.start.recipe is not None), None))


def key_of(node: Node) -> Key:
    """Return the key by which a step is matched with its twin."""
    return node.start.branch, node.start.kind, node.start.name, node.start.occurrence


def ruled_out(source: RunState, plan: ForkPlan, twin: Node) -> str | None:
    """Return why a step of the source is not reused, whatever the workflow asks for, or `None`."""
    if plan.start is not None and any(node.index == plan.start for node in (twin, *source.enclosing(twin))):
        return "the fork starts here"
    if twin.error and (plan.retry_failed or twin.index in source.retry or not twin.outcome):
        return "it had failed"
    return None


class Lineage:
    """Tells which of a fork's steps are unchanged from their twins.

    A *block* is a step that holds others: a nested workflow, a stage with several prompts, or a time limit.
    """

    def __init__(self, fork: RunState, source: RunState, plan: ForkPlan, history: History) -> None:
        self._fork = fork
        self.source = source
        self.plan = plan
        self.paths = PathsInFork(fork, source)
        self.changes = SourceChanges(fork, source, plan, history, self.paths)
        self._twins = {key_of(node): node for node in source.nodes if not node.superseded}
        inside_blocks = (node for node in source.nodes if node.start.within is not None)
        self._twin_sizes = Counter(node.start.within for node in inside_blocks if self._counts(source, node))
        """How many steps each block of the source holds."""
        self._steps_by_block: dict[int | None, list[Node]] = {}
        self._grouped = 0
        """How many of the fork's steps are in `_steps_by_block`."""
        self._unchanged_blocks: dict[int, bool] = {}
        """Whether each block that has ended is unchanged."""
        self._judged = 0
        """How many of the fork's steps `_judge_blocks_before` has passed."""
        self.reused_early: dict[int, int] = {}
        """The index of the twin of each step that was reused before its commit, and so may have no node yet."""
        self._compared_joins: dict[tuple[int, int], tuple[object, str | None]] = {}

    @staticmethod
    def _counts(state: RunState, node: Node) -> bool:
        return is_work(state, node) and node.status != "cancelled" and not node.superseded

    def twin_of(self, key: Key) -> Node | None:
        """Return the source's step with this key, in which a name or a map's item may hold a path of the fork's."""
        return self._twins.get(key) or self._twins.get(self.paths.key_in_source(key))

    def ruled_out(self, twin: Node) -> str | None:
        """Return why this fork does not reuse a step of the source, whatever the workflow asks for, or `None`."""
        return ruled_out(self.source, self.plan, twin)

    def steps_in(self, index: int) -> list[Node]:
        """Return the steps that a block of the fork holds so far, without bookkeeping and cancelled ones."""
        for node in self._fork.nodes[self._grouped :]:
            self._steps_by_block.setdefault(node.start.within, []).append(node)
        self._grouped = len(self._fork.nodes)
        return [node for node in self._steps_by_block.get(index, ()) if self._counts(self._fork, node)]

    def is_unchanged(self, node: Node) -> bool:
        """Return whether a finished step of the fork is as its twin was, with all that came before it."""
        twin = self.twin_of(key_of(node))
        if twin is None or node.resets:
            return False
        if node.start.block:
            self._judge_blocks_before(node.index)
            if not node.outcome:
                return self._is_block_unchanged(node, twin)
            if node.index not in self._unchanged_blocks:
                self._unchanged_blocks[node.index] = self._is_block_unchanged(node, twin)
            return self._unchanged_blocks[node.index]
        verdict = self._fork.verdicts.get(node.index)
        if verdict is None or verdict.alike != "if same":
            return verdict is not None and verdict.alike == "yes"
        return self._same_result(node, twin) and self.changes.was_repeated_by(node, twin)

    def _judge_blocks_before(self, index: int) -> None:
        """Judge the earlier blocks, the oldest first. Otherwise a long row of them would recurse to its start."""
        while self._judged < index:
            earlier = self._fork.nodes[self._judged]
            self._judged += 1
            if earlier.start.block and earlier.outcome:
                self.is_unchanged(earlier)

    def _is_block_unchanged(self, block: Node, twin: Node) -> bool:
        inside = self.steps_in(block.index)
        if self.ruled_out(twin) or self.other_ancestors(block.parents, block.start.within, twin):
            return False
        if len(inside) != self._twin_sizes[twin.index] or not all(map(self.is_unchanged, inside)):
            return False
        if block.start.kind == "timeout":
            return False
        return block.start.kind == "stage" or self._same_result(block, twin)

    def changed_before(self, parents: Sequence[int], within: int | None) -> Node | None:
        """Return a changed step among these parents, if any. A block's first steps have the block's own parents."""
        if not parents and within is not None:
            outer = self._fork.nodes[within]
            return self.changed_before(outer.parents, outer.start.within)
        for index in parents:
            if index not in self.reused_early and not self.is_unchanged(self._fork.nodes[index]):
                return self._fork.nodes[index]
        return None

    def other_ancestors(self, parents: Sequence[int], within: int | None, twin: Node) -> str | None:
        """Return why a step with these parents does not come after the same work as its twin did, or `None`."""
        if not (parents or twin.parents) and within is not None:
            outer = self._fork.nodes[within]
            outer_twin = self.twin_of(key_of(outer))
            assert outer_twin  # A step's key holds those of the blocks around it.
            return self.other_ancestors(outer.parents, outer.start.within, outer_twin)
        if len(parents) < 2:
            return self._compare_parents(parents, twin)
        # Siblings share one tuple of parents, which may be long. The cache holds it so that its id is not reused.
        join = (id(parents), id(twin.parents))
        if join not in self._compared_joins:
            self._compared_joins[join] = parents, self._compare_parents(parents, twin)
        return self._compared_joins[join][1]

    def _compare_parents(self, parents: Sequence[int], twin: Node) -> str | None:
        if changed := self.changed_before(parents, None):
            return f"it comes after {changed.start.name!r}, which is not reused"
        same = set(map(self._index_of_twin, parents)) == set(twin.parents)
        return None if same else "it comes after other steps"

    def _index_of_twin(self, index: int) -> int | None:
        if index in self.reused_early:
            return self.reused_early[index]
        twin = self.twin_of(key_of(self._fork.nodes[index]))
        return twin.index if twin else None

    def _same_result(self, node: Node, twin: Node) -> bool:
        """Return whether two steps have both finished, with the same value or the same message of error."""
        ours, theirs = node.outcome, self.paths.outcome_of(twin)
        if not (ours and theirs):
            return False
        if ours.error or theirs.error:
            return bool(ours.error and theirs.error and ours.error.message == theirs.error.message)
        if isinstance(node.start.recipe, PromptRecipe):  # What an answer cost is no part of it.
            return all(ours.value[part] == theirs.value[part] for part in ("text", "value"))
        return bool(ours.value == theirs.value)
