"""Who a run's messages are for, and how far each has come. All of it is read from the fold."""

from collections.abc import Iterator
from typing import Literal

from atomic.journal import addresses
from atomic.journal.events import Posted
from atomic.journal.state import Node, RunState
from atomic.journal.statuses import ENDED
from atomic.values.records import Json
from atomic.values.secrets import short_text

DeliveryState = Literal["queued", "delivered", "answered", "skipped"]


def is_receive(node: Node) -> bool:
    return node.start.kind == "gate" and "receive" in node.details


def has_ended(state: RunState, node: Node) -> bool:
    return state.final or node.status in ENDED


def path_of(state: RunState, node: Node) -> tuple[addresses.Place, ...]:
    if not node.path:
        around = [outer for outer in state.enclosing(node) if outer.start.kind == "workflow"]
        node.path = tuple((each.start.name, state.node_id(each)) for each in (*reversed(around), node))
    return node.path


def address_of(state: RunState, node: Node) -> str:
    return addresses.address_of(state.run_id, path_of(state, node))


def group_of(state: RunState, stage: Node) -> str:
    setup = state.stage_setups.get(stage.index)
    return (setup and setup.group) or f"{addresses.PREFIX}{state.run_id}"


def is_for(state: RunState, letter: Posted, node: Node) -> bool:
    """`ctx.receive` must be named in full, so that a message to everyone does not end its wait."""
    segments = addresses.parse(letter.to)[1]
    if is_receive(node):
        if "*" in segments[-1] or letter.until is not None:
            return False
    elif node.start.kind != "stage":
        return False
    if letter.group and letter.group != group_of(state, node):
        return False
    path = path_of(state, node)
    return addresses.matches(segments, path) and letter.sender != addresses.address_of(state.run_id, path)


def deliveries(state: RunState, letter: Posted) -> Iterator[tuple[Node, DeliveryState]]:
    receipts = state.receipts.get(letter.key, {})
    for node in state.nodes:
        if node.index in receipts:
            yield node, receipts[node.index]
        elif node.start.kind == "stage" and is_for(state, letter, node):
            if not has_ended(state, node):
                yield node, "queued"
            elif (node.ended_at or letter.at) >= letter.at:
                yield node, "skipped"


def report(state: RunState, letter: Posted) -> Json:
    found = list(deliveries(state, letter))
    return {
        "id": letter.id,
        "from": letter.sender,
        "to": letter.to,
        "message": short_text(letter.message),
        "status": "delivered" if letter.key in state.receipts else "undeliverable" if state.final else "queued",
        "deliveryStates": [{"stageId": state.node_id(n), "name": n.start.name, "state": how} for n, how in found],
    }


def reports(state: RunState, latest: int = 50) -> list[Json]:
    return [report(state, letter) for letter in list(state.posts.values())[-latest:]]
