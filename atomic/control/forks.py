"""The plan of a fork, and its reports: what it may reuse as it is admitted, and what it did."""

from collections.abc import Mapping
from pathlib import Path

import attrs

from atomic.actors.worktrees import make_worktree, worktree_note
from atomic.agent.services import Services
from atomic.control.files import files_before
from atomic.control.views import RunView
from atomic.journal.codec import plain
from atomic.journal.events import RunCreated
from atomic.journal.lineage import Plan, key_of, ruled_out
from atomic.journal.selectors import find_step, question_of
from atomic.journal.state import Node, RunState
from atomic.system import snapshots
from atomic.system.repository import Repository
from atomic.system.worktrees import Git
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.records import Json


@attrs.frozen
class StepReport:
    index: int
    kind: str
    name: str
    reused: bool
    reason: str | None
    """Why it is not."""
    source_index: int | None = None


@attrs.frozen
class GateReport:
    """A question of the source, which the fork asks again unless `replies` has its index."""

    index: int
    name: str
    message: str
    answer: Json
    """The source's, if it had one."""


@attrs.frozen
class Eligibility:
    """Of the source's steps, before the body runs. It is the most that can be reused: an edit shows when reached."""

    source_run_id: str
    inputs_changed: bool
    reusable: int
    steps: tuple[StepReport, ...]
    gates: tuple[GateReport, ...]


@attrs.frozen
class ForkReport:
    """Of the fork's own steps so far."""

    source_run_id: str
    reused: int
    ran: int
    steps: tuple[StepReport, ...]


@attrs.frozen(kw_only=True)
class Forked(RunView):
    eligibility: Eligibility


def _is_question(state: RunState, node: Node) -> bool:
    return node.start.kind == "gate" and "question" in node.details and not state.is_aside(node)


def plan_for(source: RunState, start: str | None, retry_failed: bool, replies: Mapping[int, Json], actor: str) -> Plan:
    accepted = {}
    for index, reply in replies.items():
        if not (0 <= index < len(source.nodes) and _is_question(source, source.nodes[index])):
            raise InvalidInput(f"Step {index} of run {source.run_id[:8]} is no question that its workflow asked.")
        accepted[index] = question_of(source.nodes[index]).accept(reply)
    try:
        return Plan(find_step(source, start).index if start else None, retry_failed, accepted, actor)
    except AtomicError as error:  # No run is made, so it is a mistake in the request.
        raise InvalidInput(str(error)) from None


async def rewind(source: RunState, plan: Plan, created: RunCreated, services: Services) -> tuple[Plan, dict[str, Json]]:
    """Moves the new run into a worktree with the files as they were. Returns the plan, and notes for its journal."""
    if plan.start is None:
        raise InvalidInput("--restore-files needs --from: the step before which to take the files.")
    step, folder = source.nodes[plan.start], Path(source.created.cwd)
    repository = Repository.around(folder)
    if repository is None:
        raise InvalidInput(f"{folder} is not in a git repository, so the files of the run were not recorded.")
    before = await files_before(source, step, repository.root, services)
    tree = await make_worktree(services, created.run_id, "fork", repository.root, base=before.moment.head or None)
    await snapshots.rewind(Git(services.processes, tree.path), before.moment.head, before.moment.tree)
    (cwd := tree.path / folder.relative_to(repository.root)).mkdir(parents=True, exist_ok=True)
    created.cwd = str(cwd)
    notes = dict([worktree_note(tree, temporary=False)])
    if not before.exact:
        notes["warning rewind"] = f"No snapshot precedes {step.start.name!r}: the files may hold later tools' changes."
    return attrs.evolve(plan, files_through=before.position), notes


def eligibility(source: RunState, plan: Plan, created: RunCreated) -> Eligibility:
    steps, gates = [], []
    spoiled: dict[int, str] = {}
    joins: dict[int, str | None] = {}  # Siblings share one tuple of parents, which may be long.
    for node in source.nodes:
        start = node.start
        if start.kind in ("note", "decision", "timeout") or source.is_aside(node):
            continue
        if id(node.parents) not in joins:
            joins[id(node.parents)] = next((spoiled[index] for index in node.parents if index in spoiled), None)
        before = joins[id(node.parents)] if node.parents or start.within is None else spoiled.get(start.within)
        why = (
            ruled_out(source, plan, node) or before or (None if node.outcome or start.block else "it had not finished")
        )
        if why:
            spoiled[node.index] = before or f"it comes after {start.name!r}, which is not reused"
        if _is_question(source, node):
            answer = node.outcome and node.outcome.value
            gates.append(GateReport(node.index, start.name, question_of(node).message, answer))
        elif not start.block:
            steps.append(StepReport(node.index, start.kind, start.name, not why, why, node.index))
        if why and node.parents:
            spoiled |= {outer.index: spoiled[node.index] for outer in source.enclosing(node)}
    changed = plain(created.inputs) != plain(source.created.inputs)
    return Eligibility(source.run_id, changed, sum(step.reused for step in steps), tuple(steps), tuple(gates))


def report(fork: RunState, source: RunState | None) -> ForkReport:
    twins = {key_of(node): node.index for node in source.nodes} if source else {}
    steps = tuple(
        StepReport(node.index, node.start.kind, node.start.name, why is None, why, twins.get(key_of(node)))
        for node in fork.nodes
        for why in fork.notes.get(f"fork {node.index}", ())[:1]
    )
    reused = sum(step.reused for step in steps)
    return ForkReport(str(fork.created.forked_from), reused, len(steps) - reused, steps)
