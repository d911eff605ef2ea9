"""Subscriptions: runs as they change, and stages as they stream."""

from collections.abc import AsyncGenerator
from typing import Annotated, Literal

import attrs
import trio

from atomic.actors.core import Overrun
from atomic.actors.writer import in_thread
from atomic.control.base import Operations, RunId
from atomic.control.table import OPERATIONS, subscription
from atomic.control.views import Graph, RunView
from atomic.journal.selectors import find_step
from atomic.journal.state import RunState
from atomic.journal.store import Owner
from atomic.values.errors import AtomicError, WorkflowRunNotFoundError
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


class Observation(Operations):
    @subscription
    async def observe(
        self, run_id: Annotated[str | None, "One run, wherever it is. The default is all that are hosted here"] = None
    ) -> AsyncGenerator[Frame, None]:
        """Follow runs: a snapshot, then changes. A slow reader gets fewer frames, and never slows a run."""
        host = self.host
        only = run_id and await host.resolve(run_id)
        seen: dict[str, tuple[int, Owner | None]] = {}
        changed: dict[str, RunState] = {}
        wake = trio.Event()

        def note(state: RunState, _events: object = None) -> None:
            if only in (None, state.run_id):
                changed[state.run_id] = state
                wake.set()

        def view(state: RunState, owner: Owner | None) -> RunView:
            since, _ = seen.get(state.run_id, (0, None))
            seen[state.run_id] = state.version, owner
            if not (owner or only):
                del seen[state.run_id]
            nodes = Graph(state).views(node for node in state.nodes if node.version > since)
            return attrs.evolve(host.view(state, owner, nodes=False), nodes=nodes)

        with host.watching(note):
            first = (
                [await host.state_of(only)] if only else [(h.log.state, host.owner) for h in host.runs.value.values()]
            )
            yield Frame("snapshot", tuple(view(*each) for each in first))
            while not host.closed:
                with trio.move_on_after(POLL_INTERVAL if only and only not in host.runs.value else 60):
                    await wake.wait()
                wake, states = trio.Event(), list(changed.values())
                changed.clear()
                found = [(state, host.owner if state.run_id in host.runs.value else None) for state in states]
                if only and not found and only not in host.runs.value:
                    found = await self._polled(only, *seen[only])
                if found:
                    began = trio.current_time()
                    frame = Frame("changed", tuple(view(*each) for each in found))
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
        host = self.host
        state, owner = await host.state_of(run_id)
        stage = find_step(state, stage_id, prefer_live=True) if stage_id else None
        if owner and owner != host.owner and not self.forwarded:
            from atomic.control.local import reach

            try:
                async with reach(owner, self.actor) as client:
                    request = {"runId": state.run_id, "stageId": stage and state.node_id(stage)}
                    async for item in client.items(OPERATIONS["stream"], request):
                        yield item
                return
            except WorkflowRunNotFoundError:
                raise
            except AtomicError:  # The owner has gone, or is on another host: the journal has what was said.
                pass
        hosted = host.runs.value.get(state.run_id)
        graph = Graph(state)

        async def snapshot() -> AsyncGenerator[StageEvent, None]:
            if stage:
                from atomic.agent.conversation import transcript

                history = await in_thread(host.store.read, state.run_id, stage.index)
                yield StageEvent(graph.id(stage.index), {"type": "snapshot", "entries": to_json(transcript(history))})

        if hosted is None:
            async for item in snapshot():
                yield item
            return
        with hosted.run.feed.subscribe() as events:
            async for item in snapshot():
                yield item
            async for event in events:
                if isinstance(event, Overrun):
                    async for item in snapshot():
                        yield item
                elif stage is None or event[0] == stage.index:
                    yield StageEvent(graph.id(event[0]), to_json(event[1]))
