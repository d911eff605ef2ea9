"""What stages stream: from the agents of a run that is hosted here, or else from the conversations in the journal."""

from collections.abc import AsyncGenerator, Iterable
from typing import Any

import attrs
import trio

from atomic.actors.core import Overrun
from atomic.actors.journal_writer import in_thread
from atomic.control.host import Hosted
from atomic.control.node_views import Graph
from atomic.control.reading import queued_messages
from atomic.journal.state import RunState
from atomic.journal.statuses import ENDED
from atomic.journal.store import Store
from atomic.values.records import Json, to_json

PIECES_A_SECOND = 1000
"""Where a run's answers stream faster than this in all, their pieces are gathered and joined."""
LONGEST_GATHERING = 0.1
"""The most seconds for which pieces are gathered."""


@attrs.frozen
class StageEvent:
    """One item of the `stream` subscription.

    An event of the type `snapshot` has the stage's transcript so far, and replaces all that came before it. The others
    are agent events.
    """

    stage_id: str
    event: Json


async def live_events(store: Store, hosted: Hosted, stage: int | None) -> AsyncGenerator[StageEvent, None]:
    """Give the events of a hosted run's agents, or of one stage after its snapshot, until the run stops.

    A reader that falls too far behind starts again, from a new snapshot.
    """
    feed = hosted.feed
    state = hosted.log.state
    graph = Graph(state)
    with feed.subscribe() as items:
        while True:
            history = [] if stage is None else await in_thread(store.read, state.run_id, stage)
            arrived = _take_waiting(items)
            if stage is not None and any(_may_end_message(item, stage) for item in arrived):
                continue  # The history that was just read may lack that message.
            missed = feed.so_far(stage)
            if stage is not None:
                yield StageEvent(graph.id(stage), _snapshot(history))
            for index, event in join_deltas(missed):
                yield StageEvent(graph.id(index), to_json(event))
            if stage is not None:
                for update in await _queue_update(store, state, stage, owned=True):
                    yield update

            async for first in items:
                batch: list[Any] = [first, *_take_waiting(items)]
                if any(isinstance(item, Overrun) for item in batch):
                    break
                for index, event in join_deltas(item for item in batch if stage in (None, item[0])):
                    yield StageEvent(graph.id(index), to_json(event))
                deltas = sum(event.tag == "delta" for _, event in batch)
                if deltas > 1:
                    await trio.sleep(min(LONGEST_GATHERING, deltas / PIECES_A_SECOND))
            else:
                return


class StoredMessages:
    """Reads what stages have added to their conversations, for a run whose agents cannot be heard directly."""

    def __init__(self, store: Store, stage: int | None) -> None:
        self._store = store
        self._stage = stage
        self._lengths: dict[int, int] = {}
        """How many rows each stage's conversation had when it was last read."""
        self._version: int | None = None

    async def read(self, state: RunState, *, owned: bool) -> list[StageEvent]:
        """Return what is new since the last call: for one stage a snapshot, and for a whole run each new message."""
        if self._stage is None:
            return await self._new_messages(state, owned=owned)
        events = []
        history = await in_thread(self._store.read, state.run_id, self._stage)
        if len(history) != self._lengths.get(self._stage):
            self._lengths[self._stage] = len(history)
            events.append(StageEvent(state.node_id(state.nodes[self._stage]), _snapshot(history)))
        if not owned:
            events += await _queue_update(self._store, state, self._stage, owned=False)
        return events

    async def _new_messages(self, state: RunState, *, owned: bool) -> list[StageEvent]:
        """Read the stages whose nodes have changed. The first call only notes how long the conversations are."""
        from atomic.agent.conversation import announcement
        from atomic.agent.entries import decode

        since = self._version
        self._version = state.version
        if since == state.version or (since is None and not owned):
            return []
        stages = [node for node in state.nodes if node.start.kind == "stage"]
        if since is None:
            stages = [node for node in stages if node.status not in ENDED]
        else:
            stages = [node for node in stages if node.version > since]
        events = []
        for node in stages:
            known = self._lengths.get(node.index, 0)
            rows = await in_thread(self._store.read, state.run_id, node.index, known)
            self._lengths[node.index] = known + len(rows)
            if since is not None:
                added = (announcement(decode(row)) for row in rows)
                events += [StageEvent(state.node_id(node), to_json(event)) for event in added if event]
        return events


async def _queue_update(store: Store, state: RunState, stage: int, *, owned: bool) -> list[StageEvent]:
    """Return the event that lists the messages which wait for a closed agent, or nothing if there are none."""
    node = state.nodes[stage]
    queued = await queued_messages(store, state, node, owned=owned)
    if not queued:
        return []
    steering = [message.text for message in queued if message.when == "next_turn"]
    follow_ups = [message.text for message in queued if message.when == "after"]
    return [StageEvent(state.node_id(node), {"type": "queue_update", "steering": steering, "followUp": follow_ups})]


def _snapshot(history: list[bytes]) -> Json:
    from atomic.agent.conversation import transcript

    return {"type": "snapshot", "entries": to_json(transcript(history))}


def _take_waiting(items: "trio.MemoryReceiveChannel[Any]") -> list[Any]:
    return [items.receive_nowait() for _ in range(items.statistics().current_buffer_used)]


def _may_end_message(item: Any, stage: int) -> bool:
    if isinstance(item, Overrun):
        return True
    index, event = item
    return bool(index == stage and event.tag == "message_end")


def join_deltas(items: Iterable[tuple[int, Any]]) -> list[tuple[int, Any]]:
    """Join each stage's consecutive deltas of one kind into one. Each stage's events keep their order."""
    groups: list[tuple[int, list[Any]]] = []
    last_group: dict[int, list[Any]] = {}
    for stage, event in items:
        group = last_group.get(stage)
        if group and event.tag == group[0].tag == "delta" and event.kind == group[0].kind:
            group.append(event)
        else:
            last_group[stage] = [event]
            groups.append((stage, last_group[stage]))
    joined = []
    for stage, group in groups:
        event = group[0]
        if len(group) > 1:
            event = attrs.evolve(event, text="".join(delta.text for delta in group))
        joined.append((stage, event))
    return joined
