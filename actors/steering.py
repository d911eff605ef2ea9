"""Messages for a stage's agent: making them, and taking them back."""

import contextlib
import os
import time
from typing import Any

from atomic.actors.core import ActorGone
from atomic.actors.journal_writer import RunLog, in_thread
from atomic.actors.steps import Steps
from atomic.journal.events import RunChanged, Steered, SteerWithdrawn
from atomic.journal.selectors import find_step
from atomic.journal.state import Node, RunState
from atomic.values.errors import WorkflowStageNotFoundError


def unfinished_stage(state: RunState, selector: str) -> Node:
    node = find_step(state, selector, prefer_live=True)
    if node.start.kind != "stage" or node.status == "completed" or state.final:
        raise WorkflowStageNotFoundError(f"{selector!r} is a {node.status} {node.start.kind}, and no stage at work.")
    return node


def steering(node: Node, text: str, when: Any, actor: str | None) -> Steered:
    return Steered(time.time(), node.index, os.urandom(8).hex(), text, when, actor)


def standing(state: RunState, node: Node) -> list[Steered]:
    """A stage's messages, but for those that were withdrawn."""
    return [each for each in node.inbox if each.id not in state.withdrawn]


def skip_downtime(log: RunLog) -> None:
    """Before an event is added to a crashed run, whose work would otherwise seem to have lasted until that event."""
    if log.state.status == "running":
        log.append(RunChanged(log.state.updated_at, "pending", "release"))
        log.append(RunChanged(time.time(), "running"))


async def withdraw(log: RunLog, steps: Steps | None, selector: str, actor: str) -> list[str]:
    """Notes every message of this kind of actor as withdrawn, which changes nothing for one that has been read."""
    from atomic.actors.stage import Recall
    from atomic.agent.conversation import Conversation

    node, kind = unfinished_stage(log.state, selector), actor.partition(":")[0]
    own = [each for each in standing(log.state, node) if (each.sender or "").partition(":")[0] == kind]
    if not own:
        return []
    if not steps:
        skip_downtime(log)
    for each in own:
        log.append(SteerWithdrawn(time.time(), each.id, actor))
    if steps and node.index in steps.stages:
        with contextlib.suppress(ActorGone):
            await steps.stages[node.index].ask(Recall(frozenset(each.id for each in own)))
    await log.flushed()
    read = Conversation(await in_thread(log.store.read, log.state.run_id, node.index)).branch.inputs
    return [each.text for each in own if each.id not in read]


def stages_to_resume(state: RunState) -> list[Node]:
    return [
        node for node in state.nodes if node.start.kind == "stage" and node.status not in ("completed", "cancelled")
    ]
