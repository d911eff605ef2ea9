"""Finds the step or gate that a person means."""

from collections.abc import Callable

from atomic.journal.state import UNFINISHED, Node, RunState
from atomic.values.errors import (
    WorkflowRunControlError,
    WorkflowStageAmbiguousError,
    WorkflowStageNotFoundError,
)
from atomic.values.questions import Question
from atomic.values.records import from_json
from atomic.values.spelling import did_you_mean
from atomic.values.terminal import one_line

SHOWN = ("tool", "stage", "gate", "timer", "workflow")
"""The kinds of step that are nodes of the graph."""


_MOST_LISTED = 20


def _names_of(node: Node) -> tuple[str, ...]:
    start = node.start
    return (start.name, f"{start.name} [{start.item_key}]") if start.item_key else (start.name,)


def _matches(state: RunState, nodes: list[Node], selector: str) -> list[Node]:
    """Return the nodes with this name, or else the one with this id, which may be whole or its first 8 digits."""
    if named := [node for node in nodes if selector in _names_of(node)]:
        return named
    selector = selector.removeprefix(f"{state.run_id}:")
    found = []
    for node in nodes:
        node_id = state.node_id(node)
        if node_id == selector:
            return [node]
        digits = node_id.partition(":")[2]
        if selector in (digits, digits[:8]):
            found.append(node)
    return found


def _ambiguous(state: RunState, problem: str, nodes: list[Node]) -> WorkflowStageAmbiguousError:
    lines = [problem]
    for node in nodes[:_MOST_LISTED]:
        line = f"  {state.node_id(node)}  {_names_of(node)[-1]} ({node.start.kind}, {node.status})"
        if "question" in node.details:
            line += f"  {one_line(question_of(node).message, 80)}"
        lines.append(line)
    if len(nodes) > _MOST_LISTED:
        lines.append(f"  and {len(nodes) - _MOST_LISTED} more")
    return WorkflowStageAmbiguousError("\n".join(lines), state.run_id)


def find_steps(state: RunState, selector: str) -> list[Node]:
    """Return the steps with this name or id. Raises if there is none."""
    nodes = [node for node in state.nodes if node.start.kind in SHOWN]
    found = _matches(state, nodes, selector)
    inner_gates = {gate for node in found for gate in node.inner_gates}  # They have the name of their step.
    found = [node for node in found if node.index not in inner_gates]
    if not found:
        hint = did_you_mean(selector, dict.fromkeys(node.start.name for node in nodes))
        raise WorkflowStageNotFoundError(f"Run {state.run_id[:8]} has no step {selector!r}.{hint}", state.run_id)
    return [node for node in found if not node.superseded] or found


def find_step(state: RunState, selector: str, *, prefer_live: bool = False, prefer_stage: bool = False) -> Node:
    """Return the step with this name or id. Raises if there is none, or more than one.

    `prefer_live` lets a name that a loop repeats mean the one call that has not ended. `prefer_stage` lets a
    name that a stage shares with another kind of step, such as its worktree, mean the stage.
    """
    found = find_steps(state, selector)
    if prefer_stage:
        found = [node for node in found if node.start.kind == "stage"] or found
    if prefer_live:
        found = [node for node in found if node.status in UNFINISHED] or found
    if len(found) > 1:
        raise _ambiguous(state, f"{len(found)} steps match {selector!r}. Name one by its id:", found)
    return found[0]


def question_of(gate: Node) -> Question:
    """Return the question that a gate asks."""
    return from_json(gate.details["question"], Question)


def open_gates(state: RunState) -> list[Node]:
    """Return the gates that wait for a person's answer."""
    return [node for node in state.open_waits("gate") if "question" in node.details]


def find_gate(state: RunState, selector: str | None, is_answered: Callable[[int], bool] | None = None) -> Node:
    """Return the open gate with this name or id, or with `None` the only one. Raises unless there is exactly one.

    `is_answered` tells which gates have an answer that the state does not show yet.
    """
    run = f"Run {state.run_id[:8]}"
    gates = open_gates(state)
    if is_answered is not None:
        gates = [gate for gate in gates if not is_answered(gate.index)]
    found = gates if selector is None else _matches(state, gates, selector)
    if len(found) > 1:
        raise _ambiguous(state, f"{run} has {len(found)} open questions. Name one with --prompt:", found)
    if found:
        return found[0]
    if selector is None:
        raise WorkflowRunControlError(f"{run} is {state.status}, and has no open question.", state.run_id)
    if _matches(state, [node for node in state.nodes if node.start.kind == "gate"], selector):
        raise WorkflowRunControlError(f"The question {selector!r} is no longer open.", state.run_id)
    hint = did_you_mean(selector, (state.node_id(gate) for gate in gates))
    raise WorkflowStageNotFoundError(f"{run} has no open question {selector!r}.{hint}", state.run_id)
