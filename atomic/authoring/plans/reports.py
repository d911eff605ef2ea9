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
    """Return a run's plan. Raises `InvalidInput` if it has none."""
    if not state.plan:
        is_plan = (state.created.source or "").lower().endswith(".toml")
        why = "has not begun its plan" if is_plan else "is no plan"
        raise InvalidInput(f"Run {state.run_id[:8]} {why}. See it with: atomic status {state.run_id[:8]}")
    return state.plan


def _patches(state: RunState) -> Iterator[Json]:
    """Yield each request for a patch, with what became of it."""
    stages = _stages(state)
    recorded = _plan_of(state)
    for number, patch in recorded.patches.items():
        decided = recorded.decisions.get(number)
        stage = stages.get(patch.replanner)
        if decided is None:
            outcome = "open"
        elif decided.definition is None:
            outcome = "blocked"
        else:
            outcome = "applied"
        yield {
            "patch": number,
            "requests": patch.requests,
            "replanner": patch.replanner,
            "stageId": state.node_id(stage) if stage else None,
            "outcome": outcome,
            "decision": decided.decision if decided else None,
            "revision": number + 1 if outcome == "applied" else None,
        }


def attempts_by_output(state: RunState) -> dict[str, Node]:
    """Return, for each output, the stage that submitted it or that works on it in the latest revision."""
    recorded = _plan_of(state)
    revision = len(recorded.definitions)
    attempts = {}
    for name, stage in _stages(state).items():
        begun = recorded.stages[name]
        if begun.output and (begun.revision == revision or recorded.submitted.get(begun.output) == name):
            attempts[begun.output] = stage
    return attempts


def standing(state: RunState, now: float | None) -> Json:
    """Return the plan's nodes and how far each has come. `now` is the time, or `None` if no process has the run."""
    recorded = _plan_of(state)
    status = "crashed" if state.status == "running" and now is None else state.status
    until = state.updated_at if now is None else now
    plan = parse(recorded.definitions[-1])
    revision = len(recorded.definitions)
    idle = {stage.index for stage, _ in idle_stages(state)}
    attempts = attempts_by_output(state)

    def elapsed_of(output: str) -> int | None:
        stage = attempts.get(output)
        if not stage:
            return None
        return round(1000 * max(0, (stage.ended_at or until) - stage.start.at - stage.idle))

    def status_of(output: str) -> str:
        stage = attempts.get(output)
        if not stage:
            return "pending"
        if stage.status == "completed":
            return "submitted" if output in recorded.submitted else "patch requested"
        if stage.index in idle:
            return "idle"
        return "crashed" if status == "crashed" else stage.status

    nodes = [
        {
            "phase": node.phase,
            "title": node.title,
            "status": status_of(node.output),
            "elapsedMs": elapsed_of(node.output),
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
        "elapsedMs": round(1000 * state.work.read(until)),
        "cwd": recorded.begun.cwd,
        "handoffs": f"{recorded.folder}/handoffs" if recorded.folder else None,
        "nodes": nodes,
        "patches": list(_patches(state)),
    }


def history(state: RunState, before: int | None, after: int | None) -> Json:
    """Return the plan's revisions and patches, and a comparison of each revision with the one before.

    With `before` or `after`, only those two are compared. They default to the first revision and the latest.
    """
    definitions = _plan_of(state).definitions
    for number in (before, after):
        if number is not None and not 1 <= number <= len(definitions):
            raise InvalidInput(f"Run {state.run_id[:8]} has no revision {number}. Its latest is {len(definitions)}.")

    def compared(old: int, new: int) -> Json:
        old_text = definitions[old - 1]
        new_text = definitions[new - 1]
        was = {node.output: node for node in parse(old_text).nodes}
        now = {node.output: node for node in parse(new_text).nodes}
        diff = difflib.unified_diff(
            old_text.splitlines(), new_text.splitlines(), f"revision {old}", f"revision {new}", lineterm=""
        )
        return {
            "before": old,
            "after": new,
            "added": [node.title for output, node in now.items() if output not in was],
            "changed": [node.title for output, node in now.items() if was.get(output, node) != node],
            "removed": [node.title for output, node in was.items() if output not in now],
            "diff": "\n".join(diff),
        }

    last = len(definitions)
    patches = list(_patches(state))
    if before or after:
        pair = (before or 1, after or last)
        pairs = [pair]
        patches = [each for each in patches if min(pair) <= each["patch"] < max(pair)]
    else:
        pairs = [(number, number + 1) for number in range(1, last)]
    return {
        "revisions": [{"revision": number, "definition": text} for number, text in enumerate(definitions, 1)],
        "patches": patches,
        "comparisons": [compared(*pair) for pair in pairs],
    }


def idle_stages(state: RunState) -> list[tuple[Node, Node]]:
    """Return each stage whose turn ended with nothing handed in, with the question that it waits on."""
    stages = _stages(state)
    return [
        (stages[gate.start.name.removeprefix("help ")], gate)
        for gate in open_gates(state)
        if not state.is_inner_gate(gate)
    ]


def woken_by(state: RunState, message: Posted | str) -> list[str]:
    """Return the ids of the questions that need no answer once this message has come.

    `message` is an Intercom message, or the name or id of a stage that has been steered.
    """

    def receives(stage: Node) -> bool:
        if isinstance(message, str):
            return find_step(state, message, prefer_live=True) is stage
        return mail.is_for(state, message, stage) and stage.index not in state.receipts.get(message.key, ())

    return [state.node_id(gate) for stage, gate in idle_stages(state) if receives(stage)]
