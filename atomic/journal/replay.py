"""Matches the steps that a resumed body asks for with those that the journal recorded."""

import hashlib
from collections.abc import Collection, Iterable

import msgspec

from atomic.journal.cleanup import cleanup_after_outages, descendants, did_work
from atomic.journal.state import UNFINISHED, WAITS, Node, RunState
from atomic.values.records import Json

Key = tuple[str, str, str, int]
"""A step's branch, kind, name, and occurrence within that branch."""

Turn = int
"""A point at which the body is woken: a step's result, or the opening of a block."""

_canonical = msgspec.json.Encoder(order="sorted").encode


def result_turn(step: int) -> Turn:
    """Return the turn at which the body gets this step's result."""
    return 2 * step + 1


def opening_turn(step: int) -> Turn:
    """Return the turn at which the body enters this block."""
    return 2 * step


def steps_of_results(turns: Iterable[Turn]) -> set[int]:
    """Return the steps whose results are among these turns."""
    return {turn // 2 for turn in turns if turn % 2}


def digest(asked: Json) -> str:
    """Return the hash of what a step is asked. The order of an object's keys does not matter."""
    return hashlib.blake2b(_canonical(asked), digest_size=12).hexdigest()


class Replay:
    """A run's history at the moment that a process takes the run up, and how far the body has come in it."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self.version = state.version
        """The position in the journal at which the history ends."""
        self.recorded: dict[Key, Node] = {}
        self.unasked: dict[int, Node] = {}
        """Steps with a result that the body has yet to ask for."""
        self.waited: dict[int, None] = {}
        """Nested workflows that had a gate or timer inside."""
        self.unclaimed: dict[int, None] = {}
        """Steps that look unfinished, and that the body is not waiting on."""
        self.optional: dict[Turn, None] = {}
        """Decisions. One that was made for an error is not asked for once that error is tried again.

        A result that a person has accepted, although the body does not ask for it in its place, is optional too.
        """
        turns: list[tuple[int, Turn]] = []
        for node in state.nodes:
            if node.superseded:
                continue
            start = node.start
            self.recorded[start.branch, start.kind, start.name, start.occurrence] = node
            if state.former_folders:  # A step's name, or the key of a map's item, may hold a path.
                branch, name = state.folders_at(node.opened).carry([start.branch, start.name], state.folders)
                self.recorded[branch, start.kind, name, start.occurrence] = node
            covered = "setup" in node.details or (start.within is not None and self._is_covered(node))
            if node.status in UNFINISHED and (covered or not start.block):
                self.unclaimed[node.index] = None
            if covered:
                continue
            if start.block:
                turns.append((node.opened, opening_turn(node.index)))
            if node.outcome:
                turns.append((node.settled, result_turn(node.index)))
                if start.kind == "decision":
                    self.optional[result_turn(node.index)] = None
                else:
                    self.unasked[node.index] = node
        for accepted in state.code.accepted.values():
            if accepted.unasked:
                self.unasked.pop(accepted.step, None)
                self.optional[opening_turn(accepted.step)] = None
                self.optional[result_turn(accepted.step)] = None
        self.order = [turn for _, turn in sorted(turns)]
        """The turns that the body had, in the order in which it must have them again."""

    def _is_covered(self, node: Node) -> bool:
        """Return whether the body will not ask for the step: it is an inner gate, or inside a finished workflow."""
        enclosing = list(self._state.enclosing(node))
        if node.start.kind in WAITS:
            for outer in enclosing:
                self.waited[outer.index] = None
        return self._state.is_inner_gate(node) or any(outer.outcome for outer in enclosing)

    def given_up(self) -> list[int]:
        """Return the unfinished steps that replay did not come back to, such as those that had lost a race."""
        still_asked: set[int] = set()
        for node in self._state.nodes:
            if node.index not in self.unclaimed and not node.outcome:
                still_asked.update(node.inner_gates)
        return sorted(self.unclaimed.keys() - still_asked)

    def displaced_by(self, key: Key) -> Node | None:
        """Return a result of this new step's branch that the body no longer asks for, if there is one."""
        if key in self._state.code.replaced:
            return None  # It has the place of a recorded step.
        branch = key[0]
        for node in self.unasked.values():
            if node.start.branch == branch or node.start.branch.startswith(branch + "/"):
                return node
        return None


def finished_after(state: RunState, failed: Collection[int]) -> tuple[Node, Node] | None:
    """Return a failed step and a finished one, such as a rollback, that forbids trying it again, if there is a pair."""
    superseded = {node.index for node in cleanup_after_outages(state.nodes, failed)}
    for source, node in descendants(state.nodes, failed):
        if did_work(node) and node.index not in superseded:
            return source, node
    return None
