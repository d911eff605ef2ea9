"""The messages that wait for a stage whose agent is closed. An open agent shows its own queue."""

from collections.abc import Iterable

from atomic.actors.run_control import standing
from atomic.actors.writer import in_thread
from atomic.control.node_views import NodeView
from atomic.journal.events import Steered
from atomic.journal.state import Node, RunState
from atomic.journal.statuses import ENDED
from atomic.journal.store import Store


async def unread(store: Store, state: RunState, node: Node, *, owned: bool) -> list[Steered]:
    at_work = owned and node.status == "running"
    if at_work or node.status in ENDED or not (messages := standing(state, node)):
        return []
    from atomic.agent.conversation import Conversation

    read = Conversation(await in_thread(store.read, state.run_id, node.index)).branch.inputs
    return [each for each in messages if each.id not in read]


async def count_queues(store: Store, state: RunState, views: Iterable[NodeView], *, owned: bool) -> None:
    for view in views:
        if (node := state.nodes[view.index]).inbox:
            view.queued = len(await unread(store, state, node, owned=owned))
