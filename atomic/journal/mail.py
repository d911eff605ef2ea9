"""Says who a run's messages are for, and how far each has come. All of it is read from the run's state."""

from collections.abc import Iterator
from typing import Literal

from atomic.journal import addresses
from atomic.journal.events import Posted
from atomic.journal.state import Node, RunState
from atomic.journal.statuses import ENDED
from atomic.values.records import Json
from atomic.values.secrets import short_text

DeliveryState = Literal["queued", "delivered", "answered", "skipped"]

_REPORTED_MESSAGES = 50


def is_receive(node: Node) -> bool:
    """Return whether the step is a `ctx.receive`."""
    return node.start.kind == "gate" and "receive" in node.details


def has_ended(state: RunState, node: Node) -> bool:
    """Return whether the step, or its whole run, has ended."""
    return state.final or node.status in ENDED


def path_of(state: RunState, node: Node) -> tuple[addresses.Place, ...]:
    """Return the nested workflows around the step, outermost first, and then the step. The node caches the result."""
    if not node.path:
        around = [outer for outer in state.enclosing(node) if outer.start.kind == "workflow"]
        node.path = tuple((each.start.name, state.node_id(each)) for each in (*reversed(around), node))
    return node.path


def address_of(state: RunState, node: Node) -> str:
    """Return the address that reaches this step and no other."""
    return addresses.address_of(state.run_id, path_of(state, node))


def group_of(state: RunState, stage: Node) -> str:
    """Return the group that the stage's options name, or else its run's."""
    setup = state.stage_setups.get(stage.index)
    if setup and setup.group:
        return setup.group
    return addresses.PREFIX + state.run_id


def is_for(state: RunState, message: Posted, node: Node) -> bool:
    """Return whether the message is for this step. No stage gets its own message."""
    segments = addresses.parse(message.to).segments
    if is_receive(node):
        # It must be named in full, so that a message to everyone does not end its wait. It cannot answer a question.
        if "*" in segments[-1] or message.until is not None:
            return False
    elif node.start.kind != "stage":
        return False
    if message.group and message.group != group_of(state, node):
        return False
    return addresses.matches(segments, path_of(state, node)) and message.sender != address_of(state, node)


def deliveries(state: RunState, message: Posted) -> Iterator[tuple[Node, DeliveryState]]:
    """Yield each step that has had the message, awaits it or has missed it, with which of those it is."""
    receipts = state.receipts.get(message.key, {})
    for node in state.nodes:
        if node.index in receipts:
            yield node, receipts[node.index]
        elif node.start.kind == "stage" and is_for(state, message, node):
            if not has_ended(state, node):
                yield node, "queued"
            elif not node.ended_at or node.ended_at >= message.at:
                yield node, "skipped"


def report(state: RunState, message: Posted) -> Json:
    """Return the message as a run's status shows it."""
    if message.key in state.receipts:
        status = "delivered"
    elif state.final:
        status = "undeliverable"
    else:
        status = "queued"
    return {
        "id": message.id,
        "from": message.sender,
        "to": message.to,
        "message": short_text(message.message),
        "status": status,
        "deliveryStates": [
            {"stageId": state.node_id(node), "name": node.start.name, "state": delivery}
            for node, delivery in deliveries(state, message)
        ],
    }


def reports(state: RunState) -> list[Json]:
    """Return the reports of the run's latest messages, oldest first."""
    return [report(state, message) for message in list(state.posts.values())[-_REPORTED_MESSAGES:]]
