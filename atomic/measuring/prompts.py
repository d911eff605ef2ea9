"""Reads what each of a run's prompts said in full, and what followed it. Only conversations have that."""

from collections import defaultdict
from collections.abc import Iterable

import attrs

from atomic.agent.conversation import Conversation
from atomic.agent.entries import Entry, InputEntry
from atomic.journal.state import Node, RunState
from atomic.journal.store import Store


@attrs.frozen
class Exchange:
    """A prompt, and the entries of its conversation from there to the next prompt."""

    prompt: InputEntry
    entries: list[Entry]


def is_prompt(node: Node) -> bool:
    """Return whether a step is one prompt: a `ctx.task`, or one of those in a `ctx.stage`."""
    return node.start.kind == "prompt" or (node.start.kind == "stage" and not node.start.block)


def stage_of(prompt: Node) -> int:
    """Return the index of the stage that has a prompt's conversation."""
    if prompt.start.kind == "prompt" and prompt.start.within is not None:
        return prompt.start.within
    return prompt.index


def exchanges_in(entries: Iterable[Entry]) -> list[Exchange]:
    """Return the entries of one branch of a conversation, divided at its prompts."""
    exchanges = []
    for entry in entries:
        if isinstance(entry, InputEntry) and entry.origin == "prompt":
            exchanges.append(Exchange(entry, []))
        elif exchanges:
            exchanges[-1].entries.append(entry)
    return exchanges


def read_exchanges(store: Store, state: RunState, prompts: Iterable[Node]) -> dict[int, Exchange]:
    """Return the exchange of each of these prompts that reached its agent, by the step's index. It blocks."""
    by_stage: dict[int, list[Node]] = defaultdict(list)
    for node in prompts:
        by_stage[stage_of(node)].append(node)
    found = {}
    for stage, nodes in by_stage.items():
        path = Conversation(store.read(state.run_id, stage)).path()
        by_id = {each.prompt.id: each for each in exchanges_in(entry for _, entry in path)}
        for node in nodes:
            if exchange := by_id.get(state.node_id(node)):
                found[node.index] = exchange
    return found
