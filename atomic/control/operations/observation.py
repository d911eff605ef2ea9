"""Subscriptions: runs as they change, and stages as they stream."""

import contextlib
from collections.abc import AsyncGenerator, Iterable
from typing import Annotated, Any, Literal

import attrs
import trio

from atomic.actors.journal_writer import in_thread
from atomic.actors.steering import standing
from atomic.control.caller import Caller
from atomic.control.following import look_at
from atomic.control.host import Host
from atomic.control.node_views import Graph, NodeView
from atomic.control.operations.declaring import RunId, subscription
from atomic.control.table import OPERATIONS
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


@subscription
async def observe(
    host: Host,
    caller: Caller,
    run_id: Annotated[str | None, "One run, wherever it is. The default is all that are hosted here"] = None,
) -> AsyncGenerator[Frame, None]:
    """Follow runs: a snapshot, then changes. A slow reader gets fewer frames, and never slows a run."""
    only = run_id and await host.resolve(run_id)
    while True:
        owner = (await host.find(only)).owner if only and only not in host.runs.value else None
        for frames in (_owners(host, caller, owner, "observe", {"runId": only}), _frames(host, caller, only, owner)):
            async with contextlib.aclosing(frames):
                async for frame in frames:
                    yield frame
        if caller.forwarded or host.closed:
            return


async def _owners(
    host: Host, caller: Caller, owner: Owner | None, name: str, request: Json
) -> AsyncGenerator[Any, None]:
    """The subscription as another process serves it, for as long as it has the run and can be reached."""
    if owner and owner != host.owner and not caller.forwarded:
        from atomic.control.forwarding import reach

        with contextlib.suppress(AtomicError):  # The journal has the rest.
            async with reach(owner, caller.actor) as client:
                async for item in client.items(OPERATIONS[name], request):
                    yield item


async def _frames(host: Host, caller: Caller, only: str | None, tried: Owner | None) -> AsyncGenerator[Frame, None]:
    """From this process and the journal. It ends when the run has a new owner to ask."""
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
        first = [await look_at(host, only)] if only else [(h.log.state, host.owner) for h in host.runs.value.values()]
        yield Frame("snapshot", tuple([await view(*each) for each in first]))
        while not host.closed:
            away = only and only not in host.runs.value
            if only and away and not changed and (caller.forwarded or seen[only][1] not in (None, tried, host.owner)):
                return
            with trio.move_on_after(POLL_INTERVAL if away else 60):
                await wake.wait()
            wake, states = trio.Event(), list(changed.values())
            changed.clear()
            found = [(state, host.owner if state.run_id in host.runs.value else None) for state in states]
            if only and not found and only not in host.runs.value:
                found = await _polled(host, only, *seen[only])
            if found:
                began = trio.current_time()
                frame = Frame("changed", tuple([await view(*each) for each in found]))
                pause = max(FRAME_INTERVAL, 10 * (trio.current_time() - began))  # A huge graph is drawn less often.
                yield frame
                await trio.sleep(pause)


async def _polled(host: Host, run_id: str, version: int, owner: Owner | None) -> list[tuple[RunState, Owner | None]]:
    """A run that is not hosted here, if it has changed."""
    listing = await host.find(run_id)
    if listing.owner == owner and await in_thread(host.store.count, run_id) == version:
        return []
    return [await look_at(host, run_id)]


@subscription
async def stream(
    host: Host,
    caller: Caller,
    run_id: RunId,
    stage_id: Annotated[str | None, "One stage, after a snapshot of it"] = None,
) -> AsyncGenerator[StageEvent, None]:
    """Follow what a run's agents say and do, for as long as a process has the run."""
    state, owner = await look_at(host, run_id)
    stage = find_step(state, stage_id, prefer_live=True).index if stage_id else None
    graph, told = Graph(state), False
    request = {"runId": state.run_id, "stageId": None if stage is None else graph.id(stage)}
    async with contextlib.aclosing(_owners(host, caller, owner, "stream", request)) as items:
        async for item in items:
            told = True
            yield item
    if told:
        return
    hosted = host.runs.value.get(state.run_id)
    graph = Graph(hosted.log.state) if hosted else graph
    if not hosted and stage is None:
        async with contextlib.aclosing(_stored_messages(host, caller, state, owner)) as items:
            async for item in items:
                yield item
        return
    from atomic.control.stage_events import live, stored

    events = live(host, hosted, stage) if hosted else stored(host, state, stage, follow=not caller.forwarded)
    async with contextlib.aclosing(events):
        async for index, event in events:
            yield StageEvent(graph.id(index), event)


async def _stored_messages(
    host: Host, caller: Caller, state: RunState, owner: Owner | None
) -> AsyncGenerator[StageEvent, None]:
    """Every stage's new messages, for as long as that owner has the run. A stage is read when its node changes."""
    if not owner or caller.forwarded:
        return
    from atomic.agent.conversation import announcement
    from atomic.agent.entries import decode

    def histories(nodes: Iterable[Node]) -> dict[int, list[bytes]]:
        return {node.index: host.store.read(run_id, node.index) for node in nodes if node.start.kind == "stage"}

    run_id, version = state.run_id, state.version
    now: Owner | None = owner
    first = await in_thread(histories, [node for node in state.nodes if node.status not in ENDED])
    known = {stage: len(history) for stage, history in first.items()}
    while now == owner:
        await trio.sleep(POLL_INTERVAL)
        if found := await _polled(host, run_id, since := version, owner):
            state, now = found[0]
            version = state.version
            changed = await in_thread(histories, [node for node in state.nodes if node.version > since])
            for stage, history in changed.items():
                for event in filter(None, map(announcement, map(decode, history[known.get(stage) :]))):
                    yield StageEvent(state.node_id(state.nodes[stage]), to_json(event))
                known[stage] = len(history)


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
