"""Compares a fork's steps with those of its source: which are the same, and which come after the same.

A step's *twin* is the step of the source that has the same key.
"""

from collections import Counter
from collections.abc import Sequence

from atomic.fork.fingerprints import may_write
from atomic.journal.fork_events import ForkPlan, LostFile, Verdict
from atomic.journal.replay import Key
from atomic.journal.state import Node, RunState

NOT_PRESENT = "its changes to files may not be present"


def may_have_made(source: RunState, node: Node, file: LostFile) -> bool:
    """Tell whether a step may have written a lost file. A stage costs too much to count only for lying between."""
    first, last = source.nodes[file.first], source.nodes[file.last]
    if not (node.opened <= last.opened and node.settled >= first.opened and is_writer(source, node)):
        return False
    return node.start.kind == "tool" or node is first or node.settled >= last.opened


def is_work(state: RunState, node: Node) -> bool:
    """Whether the workflow asked for it, and it is more than bookkeeping."""
    return node.start.kind not in ("note", "decision", "timeout") and not state.is_inner_gate(node)


def is_writer(state: RunState, node: Node) -> bool:
    """A tool node that may change files, or a prompt whose agent has used a tool that can."""
    return may_write(node.start.recipe) if node.start.kind == "tool" else node.index in state.files.of_prompts


def is_question(state: RunState, node: Node) -> bool:
    return node.start.kind == "gate" and "question" in node.details and not state.is_inner_gate(node)


def key_of(node: Node) -> Key:
    return node.start.branch, node.start.kind, node.start.name, node.start.occurrence


def ruled_out(source: RunState, plan: ForkPlan, twin: Node) -> str | None:
    """Why a step of the source is not reused, whatever the workflow asks for."""
    if any(node.index == plan.start for node in (twin, *source.enclosing(twin))):
        return "the fork starts here"
    if twin.error and (plan.retry_failed or twin.index in source.retry or not twin.outcome):
        return "it had failed"
    if twin.start.kind == "tool" and plan.files_through is not None and twin.settled > plan.files_through:
        return NOT_PRESENT
    return None


class Lineage:
    def __init__(self, fork: RunState, source: RunState, plan: ForkPlan) -> None:
        self._fork, self.source, self.plan = fork, source, plan
        self.twins = {key_of(node): node for node in source.nodes if not node.superseded}
        self._sizes = Counter(node.start.within for node in source.nodes if self._counts(source, node))
        self._inside: dict[int | None, list[Node]] = {}
        self._grouped = 0
        """How many of the fork's steps are in `_inside`."""
        self._blocks: dict[int, bool] = {}
        """Whether each block that has ended is unchanged."""
        self._judged = 0
        self._joins: dict[tuple[int, int], tuple[object, str | None]] = {}

    @staticmethod
    def _counts(state: RunState, node: Node) -> bool:
        return is_work(state, node) and node.status != "cancelled" and not node.superseded

    def ruled_out(self, twin: Node) -> str | None:
        return ruled_out(self.source, self.plan, twin)

    def steps_in(self, index: int) -> list[Node]:
        for node in self._fork.nodes[self._grouped :]:
            self._inside.setdefault(node.start.within, []).append(node)
        self._grouped = len(self._fork.nodes)
        return [node for node in self._inside.get(index, ()) if self._counts(self._fork, node)]

    def is_unchanged(self, node: Node) -> bool:
        """Whether a finished step of the fork is as its twin was, with all that came before it."""
        twin = self.twins.get(key_of(node))
        if twin is None or node.resets:
            return False
        if node.start.block:
            while self._judged < node.index:  # Oldest first, or a long row of blocks would recurse to its start.
                earlier, self._judged = self._fork.nodes[self._judged], self._judged + 1
                if earlier.start.block and earlier.outcome:
                    self.is_unchanged(earlier)
            if not node.outcome:
                return self._is_whole(node, twin)
            if node.index not in self._blocks:
                self._blocks[node.index] = self._is_whole(node, twin)
            return self._blocks[node.index]
        verdict = self._fork.verdicts.get(node.index) or Verdict(None)
        return verdict.alike == "yes" or (verdict.alike == "if same" and _same_result(node, twin))

    def _is_whole(self, block: Node, twin: Node) -> bool:
        inside = self.steps_in(block.index)
        if self.ruled_out(twin) or self.other_ancestors(block.parents, block.start.within, twin):
            return False
        whole = len(inside) == self._sizes[twin.index] and all(map(self.is_unchanged, inside))
        return whole and block.start.kind != "timeout" and (block.start.kind == "stage" or _same_result(block, twin))

    def changed_before(self, parents: Sequence[int], within: int | None) -> Node | None:
        """The first steps of a nested workflow come after what the workflow came after."""
        if parents or within is None:
            return next(
                (node for node in map(self._fork.nodes.__getitem__, parents) if not self.is_unchanged(node)), None
            )
        outer = self._fork.nodes[within]
        return self.changed_before(outer.parents, outer.start.within)

    def other_ancestors(self, parents: Sequence[int], within: int | None, twin: Node) -> str | None:
        """Why a step that has these parents does not come after the same work as its twin did."""
        if not (parents or twin.parents) and within is not None:
            outer = self._fork.nodes[within]
            return self.other_ancestors(outer.parents, outer.start.within, self.twins[key_of(outer)])
        if len(parents) < 2:
            return self._compare(parents, twin)
        if (join := (id(parents), id(twin.parents))) not in self._joins:  # Siblings share one tuple, which may be long.
            self._joins[join] = parents, self._compare(parents, twin)
        return self._joins[join][1]

    def _compare(self, parents: Sequence[int], twin: Node) -> str | None:
        if changed := self.changed_before(parents, None):
            return f"it comes after {changed.start.name!r}, which is not reused"
        same = {self.twins[key_of(self._fork.nodes[index])].index for index in parents} == set(twin.parents)
        return None if same else "it comes after other steps"


def _same_result(node: Node, twin: Node) -> bool:
    ours, theirs = node.outcome, twin.outcome
    if not (ours and theirs):
        return False
    return (ours.value, ours.error and ours.error.message) == (theirs.value, theirs.error and theirs.error.message)
