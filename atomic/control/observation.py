"""Subscriptions: runs as they change, and stages as they stream."""

import contextlib
from collections.abc import AsyncGenerator, Iterable
from typing import Annotated, Any, Literal

import attrs
import trio

from atomic.actors.core import Overrun
from atomic.actors.steering import standing
from atomic.actors.writer import in_thread
from atomic.control.base import Operations, RunId
from atomic.control.host import Hosted
from atomic.control.node_views import Graph, NodeView
from atomic.control.table import OPERATIONS, subscription
from atomic.control.views import RunView
from atomic.journal.events import Steered
from atomic.journal.selectors import find_step
from atomic.journal.state import Node, RunState
from atomic.journal.statuses import ENDED
from atomic.journal.store import Owner, Store
from atomic.values.errors import AtomicError
from atomic.values.records import Json, to_json

FRAME_INTERVAL = 0.02
"""Changes that come faster than this share a frame."""
POLL_INTERVAL = 0.25
PIECES_A_SECOND, LONGEST_GATHERING = 1000, 0.1
"""Where answers stream faster than this in all, their pieces are gathered for so many seconds, and joined."""


@attrs.frozen
class Frame:
    """A `snapshot` replaces all that was known. In `changed`, each run has only the nodes that changed."""

    kind: Literal["snapshot", "changed"]
    runs: tuple[RunView, ...]


@attrs.frozen
class StageEvent:
    """A `snapshot` has the stage's transcript so far, and replaces all that came before. The rest are agent events."""

    stage_id: str
    event: Json


class Observation(Operations):
    @subscription
    async def observe(
        self, run_id: Annotated[str | None, "One run, wherever it is. The default is all that are hosted here"] = None
    ) -> AsyncGenerator[Frame, None]:
        """Follow runs: a snapshot, then changes. A slow reader gets fewer frames, and never slows a run."""
        host = self.host
        only = run_id and await host.resolve(run_id)
        while True:
            owner = (await host.find(only)).owner if only and only not in host.runs.value else None
            for frames in (self._owners(owner, "observe", {"runId": only}), self._frames(only, owner)):
                async with contextlib.aclosing(frames):
                    async for frame in frames:
                        yield frame
            if self.forwarded or host.closed:
                return

    async def _owners(self, owner: Owner | None, name: str, request: Json) -> AsyncGenerator[Any, None]:
        """The subscription as another process serves it, for as long as it has the run and can be reached."""
        if owner and owner != self.host.owner and not self.forwarded:
            from atomic.control.local import reach

            with contextlib.suppress(AtomicError):  # The journal has the rest.
                async with reach(owner, self.actor) as client:
                    async for item in client.items(OPERATIONS[name], request):
                        yield item

    async def _frames(self, only: str | None, tried: Owner | None) -> AsyncGenerator[Frame, None]:
        """From this process and the journal. It ends when the run has a new owner to ask."""
        host = self.host
        seen: dict[str, tuple[int, Owner | None]] = {}
        changed: dict[str, RunState] = {}
        wake = trio.Event()

        def note(state: RunState, _events: object = None) -> None:
            if only in (None, state.run_id):
                changed[state.run_id] = state
                wake.set()

        async def view(state: RunState, owner: Owner | None) -> RunView:
            since, _ = seen.get(state.run_id, (0, None))
            seen[state.run_id] = state.version, owner
            if not (owner or only):
                del seen[state.run_id]
            news = (node for node in state.nodes if node.version > since or (node.inbox and node.status not in ENDED))
            run = attrs.evolve(host.view(state, owner, nodes=False), nodes=Graph(state, owned=bool(owner)).views(news))
            await count_queues(host.store, state, run.nodes, owned=bool(owner))
            return run

        with host.watching(note):
            first = (
                [await host.state_of(only)] if only else [(h.log.state, host.owner) for h in host.runs.value.values()]
            )
            yield Frame("snapshot", tuple([await view(*each) for each in first]))
            while not host.closed:
                away = only and only not in host.runs.value
                if only and away and not changed and (self.forwarded or seen[only][1] not in (None, tried, host.owner)):
                    return
                with trio.move_on_after(POLL_INTERVAL if away else 60):
                    await wake.wait()
                wake, states = trio.Event(), list(changed.values())
                changed.clear()
                found = [(state, host.owner if state.run_id in host.runs.value else None) for state in states]
                if only and not found and only not in host.runs.value:
                    found = await self._polled(only, *seen[only])
                if found:
                    began = trio.current_time()
                    frame = Frame("changed", tuple([await view(*each) for each in found]))
                    pause = max(FRAME_INTERVAL, 10 * (trio.current_time() - began))  # A huge graph is drawn less often.
                    yield frame
                    await trio.sleep(pause)

    async def _polled(self, run_id: str, version: int, owner: Owner | None) -> list[tuple[RunState, Owner | None]]:
        """A run that is not hosted here, if it has changed."""
        listing = await self.host.find(run_id)
        if listing.owner == owner and await in_thread(self.host.store.count, run_id) == version:
            return []
        return [await self.host.state_of(run_id)]

    @subscription
    async def stream(
        self, run_id: RunId, stage_id: Annotated[str | None, "One stage, after a snapshot of it"] = None
    ) -> AsyncGenerator[StageEvent, None]:
        """Follow what a run's agents say and do, for as long as a process has the run."""
        state, owner = await self.host.state_of(run_id)
        stage = find_step(state, stage_id, prefer_live=True).index if stage_id else None
        graph, told = Graph(state), False
        request = {"runId": state.run_id, "stageId": None if stage is None else graph.id(stage)}
        async with contextlib.aclosing(self._owners(owner, "stream", request)) as items:
            async for item in items:
                told = True
                yield item
        if told:
            return
        hosted = self.host.runs.value.get(state.run_id)
        graph = Graph(hosted.log.state) if hosted else graph
        if not hosted and stage is None:
            async with contextlib.aclosing(self._stored_messages(state, owner)) as items:
                async for item in items:
                    yield item
            return
        async with contextlib.aclosing(self._live(hosted, stage) if hosted else self._stored(state, stage)) as events:
            async for index, event in events:
                yield StageEvent(graph.id(index), event)

    async def _live(self, hosted: Hosted, stage: int | None) -> AsyncGenerator[tuple[int, Json], None]:
        feed, run_id = hosted.run.feed, hosted.log.state.run_id
        with feed.subscribe() as events:
            while True:
                history = None if stage is None else await in_thread(self.host.store.read, run_id, stage)
                if any(_ends_message(each, stage) for each in _drained(events)):  # The history may lack it.
                    continue
                missed = feed.so_far(stage)
                if stage is not None and history is not None:
                    yield stage, _snapshot(history)
                for index, event in _joined(missed):
                    yield index, to_json(event)
                if stage is not None and (queue := await self._held_queue(hosted.log.state, stage, owned=True)):
                    yield stage, queue
                if hosted.released:
                    return
                async for first in events:
                    batch: list[Any] = [first, *_drained(events)]
                    if any(isinstance(item, Overrun) for item in batch):
                        break
                    for index, event in _joined(item for item in batch if stage in (None, item[0])):
                        yield index, to_json(event)
                    if (pieces := sum(event.tag == "delta" for _, event in batch)) > 1:
                        await trio.sleep(min(LONGEST_GATHERING, pieces / PIECES_A_SECOND))
                else:
                    return

    async def _stored(self, state: RunState, stage: int | None) -> AsyncGenerator[tuple[int, Json], None]:
        """Whole messages from the journal, for as long as a process that cannot be reached has the run."""
        host, known = self.host, -1
        while stage is not None:
            owned = (await host.find(state.run_id)).owner and not self.forwarded
            if len(history := await in_thread(host.store.read, state.run_id, stage)) > known:
                known = len(history)
                yield stage, _snapshot(history)
            if not owned:
                if queue := await self._held_queue(state, stage, owned=False):
                    yield stage, queue
                return
            await trio.sleep(POLL_INTERVAL)

    async def _stored_messages(self, state: RunState, owner: Owner | None) -> AsyncGenerator[StageEvent, None]:
        """Every stage's new messages, for as long as that owner has the run. A stage is read when its node changes."""
        if not owner or self.forwarded:
            return
        from atomic.agent.conversation import announcement
        from atomic.agent.entries import decode

        def histories(nodes: Iterable[Node]) -> dict[int, list[bytes]]:
            return {
                node.index: self.host.store.read(run_id, node.index) for node in nodes if node.start.kind == "stage"
            }

        run_id = state.run_id
        now: Owner | None = owner
        first = await in_thread(histories, [node for node in state.nodes if node.status not in ENDED])
        known = {stage: len(history) for stage, history in first.items()}
        while now == owner:
            await trio.sleep(POLL_INTERVAL)
            if found := await self._polled(run_id, since := state.version, owner):
                state, now = found[0]
                changed = await in_thread(histories, [node for node in state.nodes if node.version > since])
                for stage, history in changed.items():
                    for event in filter(None, map(announcement, map(decode, history[known.get(stage) :]))):
                        yield StageEvent(state.node_id(state.nodes[stage]), to_json(event))
                    known[stage] = len(history)

    async def _held_queue(self, state: RunState, stage: int, *, owned: bool) -> Json:
        held = await unread(self.host.store, state, state.nodes[stage], owned=owned)
        steering, later = ([each.text for each in held if each.when == when] for when in ("next_turn", "after"))
        return held and {"type": "queue_update", "steering": steering, "followUp": later}


async def unread(store: Store, state: RunState, node: Node, *, owned: bool) -> list[Steered]:
    """The messages that wait for a stage whose agent is closed. An open agent shows its own queue."""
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


def _snapshot(history: list[bytes]) -> Json:
    from atomic.agent.conversation import transcript

    return {"type": "snapshot", "entries": to_json(transcript(history))}


def _drained(events: "trio.MemoryReceiveChannel[Any]") -> list[Any]:
    return [events.receive_nowait() for _ in range(events.statistics().current_buffer_used)]


def _joined(items: Iterable[tuple[int, Any]]) -> list[tuple[int, Any]]:
    """Each stage's events keep their order, and its pieces that follow one another become one."""
    groups: list[tuple[int, list[Any]]] = []
    latest: dict[int, list[Any]] = {}
    for stage, event in items:
        group = latest.get(stage)
        if group and event.tag == group[0].tag == "delta" and event.kind == group[0].kind:
            group.append(event)
        else:
            latest[stage] = [event]
            groups.append((stage, latest[stage]))
    return [
        (stage, attrs.evolve(group[0], text="".join(each.text for each in group)) if len(group) > 1 else group[0])
        for stage, group in groups
    ]


def _ends_message(item: Any, stage: int | None) -> bool:
    return stage is not None and (isinstance(item, Overrun) or (item[0] == stage and item[1].tag == "message_end"))
