"""Finds the step or gate that a person means."""

import time

from atomic.journal.events import StepFinished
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


def _matches(state: RunState, nodes: list[Node], selector: str) -> list[Node]:
    """An exact name wins over an id, which may be given whole or as its first 8 digits."""
    if named := [node for node in nodes if node.start.name == selector]:
        return named
    selector = selector.removeprefix(f"{state.run_id}:")
    ids = ((node, state.node_id(node)) for node in nodes)
    return [node for node, id_ in ids if selector in (id_, (digits := id_.partition(":")[2]), digits[:8])]


def _asks(node: Node) -> str:
    return f"  {one_line(question_of(node).message, 80)}" if "question" in (node.details or {}) else ""


def _ambiguous(state: RunState, problem: str, nodes: list[Node]) -> WorkflowStageAmbiguousError:
    lines = [
        f"  {state.node_id(node)}  {node.start.name} ({node.start.kind}, {node.status}){_asks(node)}"
        for node in nodes[:20]
    ]
    more = [f"  and {len(nodes) - 20} more"] if len(nodes) > 20 else []
    return WorkflowStageAmbiguousError("\n".join([problem, *lines, *more]), state.run_id)


def find_step(state: RunState, selector: str, *, prefer_live: bool = False) -> Node:
    """`prefer_live` lets a name that a loop repeats mean the one call that has not ended."""
    nodes = [node for node in state.nodes if node.start.kind in SHOWN]
    found = _matches(state, nodes, selector)
    asides = {gate for node in found for gate in node.asides}  # The gates that a step opens have its name.
    found = [node for node in found if node.index not in asides]
    if prefer_live:
        found = [node for node in found if node.status in UNFINISHED] or found
    if not found:
        hint = did_you_mean(selector, dict.fromkeys(node.start.name for node in nodes))
        raise WorkflowStageNotFoundError(f"Run {state.run_id[:8]} has no step {selector!r}.{hint}", state.run_id)
    if len(found) > 1:
        raise _ambiguous(state, f"{len(found)} steps match {selector!r}. Name one by its id:", found)
    return found[0]


def question_of(gate: Node) -> Question:
    return from_json(gate.details["question"], Question)


def open_gates(state: RunState) -> list[Node]:
    return [node for node in state.open_waits("gate") if "question" in node.details]


def find_gate(state: RunState, selector: str | None) -> Node:
    run = f"Run {state.run_id[:8]}"
    gates = open_gates(state)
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


def answer_to(state: RunState, selector: str | None, reply: object, actor: str | None) -> StepFinished:
    """The event that answers a gate. Raises if the reply is no answer, or comes too late."""
    gate, now = find_gate(state, selector), time.time()
    question = question_of(gate)
    if any(state.time_left(state.nodes[index], now) <= 0 for index in (gate.index, *gate.details["timeouts"])):
        raise WorkflowRunControlError(f"The time to answer {question.message!r} has run out.", state.run_id)
    return StepFinished(now, gate.index, question.accept(reply), actor=actor)
