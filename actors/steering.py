"""Messages from a person or a program to a stage's agent: making them, and taking them back."""

import os
from collections.abc import Sequence
from typing import Literal

import msgspec

from atomic.actors.journal_writer import in_thread
from atomic.journal.events import Steered
from atomic.journal.selectors import find_step
from atomic.journal.state import Node, RunState
from atomic.journal.store import Store
from atomic.values.checking import check
from atomic.values.errors import WorkflowStageNotFoundError


def unfinished_stage(state: RunState, selector: str) -> Node:
    """Return the stage with this name or id. Raises `WorkflowStageNotFoundError` if it can take no more messages."""
    node = find_step(state, selector, prefer_live=True)
    if node.start.kind != "stage" or node.status == "completed" or state.final:
        raise WorkflowStageNotFoundError(f"{selector!r} is a {node.status} {node.start.kind}, and no stage at work.")
    return node


def stages_to_resume(state: RunState) -> list[Node]:
    """Return the stages that go on when a stored run is resumed."""
    stages = [node for node in state.nodes if node.start.kind == "stage"]
    return [stage for stage in stages if stage.status not in ("completed", "cancelled")]


def steering(stage: Node, text: str, when: Literal["next_turn", "after"], actor: str | None, *, at: float) -> Steered:
    """Return the event that gives a stage a message, with a new id. Raises `InvalidInput` if it is no text."""
    check(text, str, "The message")
    return Steered(at, stage.index, os.urandom(8).hex(), text, when, actor)


def standing(state: RunState, stage: Node) -> list[Steered]:
    """Return a stage's messages, except those that were withdrawn."""
    return [each for each in stage.inbox if each.id not in state.withdrawn]


class Withdrawal(msgspec.Struct, frozen=True):
    """The messages that a request has withdrawn from a stage."""

    stage: int
    messages: Sequence[Steered]

    async def unread_texts(self, store: Store, run_id: str) -> list[str]:
        """Return the texts of those that had not entered the stage's conversation."""
        if not self.messages:
            return []
        from atomic.agent.conversation import Conversation

        read = Conversation(await in_thread(store.read, run_id, self.stage)).branch.inputs
        return [each.text for each in self.messages if each.id not in read]
