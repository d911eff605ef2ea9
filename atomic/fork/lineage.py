"""Compares a fork's steps with those of its source: which are the same, and which come after the same.

A step's *twin* is the step of the source that has the same key.
"""

from collections import Counter
from collections.abc import Sequence

from atomic.fork.fingerprints import may_write
from atomic.journal.fork_events import ForkPlan, LostFile, ReuseVerdict
from atomic.journal.replay import Key
from atomic.journal.state import Node, RunState

NOT_PRESENT = "its changes to files may not be present"


def may_have_made(source: RunState, node: Node, file: LostFile) -> bool:
    """Return whether a step may have written a lost file, because it was at work between its first and last change.

    A stage costs too much to repeat on a guess, so it counts only if it was at work at one of those two changes.
    """
    first = source.nodes[file.first]
    last = source.nodes[file.last]
    if not (node.opened <= last.opened and node.settled >= first.opened and is_writer(source, node)):
        return False
    return node.start.kind == "tool" or node is first or node.settled >= last.opened


def is_work(state: RunState, node: Node) -> bool:
    """Return whether the workflow asked for a step, and it is more than bookkeeping."""
    if "setup" in node.details or state.is_inner_gate(node):
        return False
    return node.start.kind not in ("note", "decision", "timeout")


def is_writer(state: RunState, node: Node) -> bool:
    """Return whether a step is a tool node that may change files, or a prompt whose agent used a tool that can."""
    if node.start.kind == "tool":
        return may_write(node.start.recipe)
    return node.index in state.files.of_prompts


def is_question(state: RunState, node: Node) -> bool:
    """Return whether a step is a question that the workflow itself asked."""
    return node.start.kind == "gate" and "question" in node.details and not state.is_inner_gate(node)


def key_of(node: Node) -> Key:
    """Return the key by which a step is matched with its twin."""
    return node.start.branch, node.start.kind, node.start.name, node.start.occurrence


def ruled_out(source: RunState, plan: ForkPlan, twin: Node) -> str | None:
    """Return why a step of the source is not reused, whatever the workflow asks for, or `None`."""
    if any(node.index == plan.start for node in (twin, *source.enclosing(twin))):
        return "the fork starts here"
    if twin.error and (plan.retry_failed or twin.index in source.retry or not twin.outcome):
        return "it had failed"
    if twin.start.kind == "tool" and plan.files_through is not None and twin.settled > plan.files_through:
        return NOT_PRESENT
    return None


class Lineage:
    """Tells which of a fork's steps are unchanged from their twins.

    A *block* is a step that holds others: a nested workflow, a stage with several prompts, or a time limit.
    """

    def __init__(self, fork: RunState, source: RunState, plan: ForkPlan) -> None:
        self._fork = fork
        self.source = source
        self.plan = plan
        self.twins = {key_of(node): node for node in source.nodes if not node.superseded}
        self._twin_sizes = Counter(node.start.within for node in source.nodes if self._counts(source, node))
        """How many steps each block of the source holds."""
        self._steps_by_block: dict[int | None, list[Node]] = {}
        self._grouped = 0
        """How many of the fork's steps are in `_steps_by_block`."""
        self._unchanged_blocks: dict[int, bool] = {}
        """Whether each block that has ended is unchanged."""
        self._judged = 0
        """How many of the fork's steps `_judge_blocks_before` has passed."""
        self._compared_joins: dict[tuple[int, int], tuple[object, str | None]] = {}

    @staticmethod
    def _counts(state: RunState, node: Node) -> bool:
        return is_work(state, node) and node.status != "cancelled" and not node.superseded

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
        twin = self.twins.get(key_of(node))
        if twin is None or node.resets:
            return False
        if node.start.block:
            self._judge_blocks_before(node.index)
            if not node.outcome:
                return self._is_block_unchanged(node, twin)
            if node.index not in self._unchanged_blocks:
                self._unchanged_blocks[node.index] = self._is_block_unchanged(node, twin)
            return self._unchanged_blocks[node.index]
        verdict = self._fork.verdicts.get(node.index) or ReuseVerdict(None)
        return verdict.alike == "yes" or (verdict.alike == "if same" and _same_result(node, twin))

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
        return block.start.kind == "stage" or _same_result(block, twin)

    def changed_before(self, parents: Sequence[int], within: int | None) -> Node | None:
        """Return a changed step among these parents, if any. A block's first steps have the block's own parents."""
        if not parents and within is not None:
            outer = self._fork.nodes[within]
            return self.changed_before(outer.parents, outer.start.within)
        for index in parents:
            if not self.is_unchanged(self._fork.nodes[index]):
                return self._fork.nodes[index]
        return None

    def other_ancestors(self, parents: Sequence[int], within: int | None, twin: Node) -> str | None:
        """Return why a step with these parents does not come after the same work as its twin did, or `None`."""
        if not (parents or twin.parents) and within is not None:
            outer = self._fork.nodes[within]
            return self.other_ancestors(outer.parents, outer.start.within, self.twins[key_of(outer)])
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
        same = {self.twins[key_of(self._fork.nodes[index])].index for index in parents} == set(twin.parents)
        return None if same else "it comes after other steps"


def _same_result(node: Node, twin: Node) -> bool:
    """Return whether two steps have both finished, with the same value or the same message of error."""
    ours, theirs = node.outcome, twin.outcome
    if not (ours and theirs):
        return False
    if ours.error and theirs.error:
        same_error = ours.error.message == theirs.error.message
    else:
        same_error = not ours.error and not theirs.error
    return same_error and bool(ours.value == theirs.value)
