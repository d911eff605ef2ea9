"""Where a plan stands and how it was revised, as JSON, from the journal alone."""

import difflib
from collections.abc import Iterator

from atomic.authoring.plans.reading import parse
from atomic.journal import mail
from atomic.journal.events import Posted
from atomic.journal.plan_events import PlanState
from atomic.journal.selectors import find_step, open_gates
from atomic.journal.state import Node, RunState
from atomic.values.errors import InvalidInput
from atomic.values.records import Json


def _stages(state: RunState) -> dict[str, Node]:
    return {node.start.name: node for node in state.nodes if node.start.kind == "stage"}


def _plan_of(state: RunState) -> PlanState:
    if not state.plan:
        is_plan = (state.created.source or "").lower().endswith(".toml")
        why = "has not begun its plan" if is_plan else "is no plan"
        raise InvalidInput(f"Run {state.run_id[:8]} {why}. See it with: atomic status {state.run_id[:8]}")
    return state.plan


def _patches(state: RunState) -> Iterator[Json]:
    stages, recorded = _stages(state), _plan_of(state)
    for number, patch in recorded.patches.items():
        decided = recorded.decisions.get(number)
        stage = stages.get(patch.replanner)
        if decided is None:
            outcome = "open"
        else:
            outcome = "blocked" if decided.definition is None else "applied"
        yield {
            "patch": number,
            "requests": patch.requests,
            "replanner": patch.replanner,
            "stageId": state.node_id(stage) if stage else None,
            "outcome": outcome,
            "decision": decided.decision if decided else None,
            "revision": number + 1 if outcome == "applied" else None,
        }


def standing(state: RunState, status: str | None = None) -> Json:
    """`status` is the run's, where the journal alone cannot tell it."""
    recorded = _plan_of(state)
    definitions, status = recorded.definitions, status or state.status
    plan, revision = parse(definitions[-1]), len(definitions)
    idle = {stage.index for stage, _ in idle_stages(state)}
    attempts = {}
    for name, stage in _stages(state).items():
        begun = recorded.stages[name]
        if begun.output and (begun.revision == revision or recorded.submitted.get(begun.output) == name):
            attempts[begun.output] = stage

    def status_of(output: str) -> str:
        if not (stage := attempts.get(output)):
            return "pending"
        if stage.status == "completed":
            return "submitted" if output in recorded.submitted else "patch requested"
        return "idle" if stage.index in idle else "crashed" if status == "crashed" else stage.status

    nodes = [
        {
            "phase": node.phase,
            "title": node.title,
            "status": status_of(node.output),
            "inputs": list(node.inputs),
            "output": node.output,
            "stageId": state.node_id(attempts[node.output]) if node.output in attempts else None,
        }
        for node in plan.nodes
    ]
    return {
        "runId": state.run_id,
        "title": plan.title,
        "status": status,
        "revision": revision,
        "cwd": recorded.begun.cwd,
        "handoffs": f"{recorded.folder}/handoffs" if recorded.folder else None,
        "nodes": nodes,
        "patches": list(_patches(state)),
    }


def history(state: RunState, before: int | None, after: int | None) -> Json:
    """Every revision against the one before it, or else one against another, which by default is the latest."""
    definitions = _plan_of(state).definitions
    for number in (before, after):
        if number is not None and not 1 <= number <= len(definitions):
            raise InvalidInput(f"Run {state.run_id[:8]} has no revision {number}. Its latest is {len(definitions)}.")

    def compared(old: int, new: int) -> Json:
        texts = definitions[old - 1], definitions[new - 1]
        was, now = ({node.output: node for node in parse(text).nodes} for text in texts)
        lines = [text.splitlines() for text in texts]
        diff = difflib.unified_diff(lines[0], lines[1], f"revision {old}", f"revision {new}", lineterm="")
        return {
            "before": old,
            "after": new,
            "added": [node.title for output, node in now.items() if output not in was],
            "changed": [node.title for output, node in now.items() if was.get(output, node) != node],
            "removed": [node.title for output, node in was.items() if output not in now],
            "diff": "\n".join(diff),
        }

    last = len(definitions)
    pairs = [(before or 1, after or last)] if before or after else [(n, n + 1) for n in range(1, last)]
    return {
        "revisions": [{"revision": number, "definition": text} for number, text in enumerate(definitions, 1)],
        "patches": [
            each for each in _patches(state) if not (before or after) or min(pairs[0]) <= each["patch"] < max(pairs[0])
        ],
        "comparisons": [compared(*pair) for pair in pairs],
    }


def idle_stages(state: RunState) -> list[tuple[Node, Node]]:
    """Each stage whose turn ended with nothing handed in, and the question that it waits on."""
    stages = _stages(state)
    return [
        (stages[gate.start.name.removeprefix("help ")], gate)
        for gate in open_gates(state)
        if not state.is_inner_gate(gate)
    ]


def woken_by(state: RunState, message: Posted | str) -> list[str]:
    """The ids of the questions that a letter, or steering for the stage so named, makes needless."""

    def hears(stage: Node) -> bool:
        if isinstance(message, str):
            return find_step(state, message, prefer_live=True) is stage
        return mail.is_for(state, message, stage) and stage.index not in state.receipts.get(message.key, ())

    return [state.node_id(gate) for stage, gate in idle_stages(state) if hears(stage)]
