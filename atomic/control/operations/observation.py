"""The subscriptions `observe` and `stream`: runs as they change, and what their agents say and do."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, Sequence
from typing import Annotated, Literal

import attrs
import trio

from atomic.actors.core import unwrapped
from atomic.control.caller import Caller
from atomic.control.follow import StreamEnded, follow, follow_project, follow_with_pieces
from atomic.control.host import Host
from atomic.control.operations.declaring import RunId, subscription
from atomic.control.operations.inspection import get_run, list_runs
from atomic.control.reading import look_at, view_with_nodes
from atomic.control.stage_events import StageEvent
from atomic.control.updates import Update
from atomic.control.views import RunView
from atomic.journal.selectors import find_step
from atomic.journal.state import Node
from atomic.journal.statuses import ENDED
from atomic.values.errors import WorkflowRunNotFoundError

FRAME_INTERVAL = 0.02
"""Changes that come faster than this many seconds share a frame."""
CURSOR_SLACK = 60.0
"""Seconds by which an event's time may come before its commit, or differ between hosts."""

Cursor = Annotated[int | None, "Also give what has happened since this time, in milliseconds since 1970"]
Here = Annotated[bool, "Only the runs that this process hosts, and not all of the project's"]


@attrs.frozen
class Frame:
    """One item of the `observe` subscription.

    A `snapshot` replaces all that was known. In a `changed` frame, each run has only the nodes that have changed.
    """

    kind: Literal["snapshot", "changed"]
    runs: tuple[RunView, ...]


@subscription
async def observe(
    host: Host,
    caller: Caller,
    run_id: Annotated[str | None, "One run. The default is all of the project's that a process has"] = None,
    *,
    here: Here = False,
    brief: Annotated[bool, "Leave out the runs' nodes"] = False,
    cursor: Cursor = None,
) -> AsyncGenerator[Frame, None]:
    """Follow runs: a snapshot, then changes. A slow reader gets fewer frames, and never slows a run."""
    versions: dict[str, int] = {}

    async def view_of(update: Update) -> RunView:
        state = update.state
        since = versions.pop(state.run_id, 0)
        if update.owner or run_id:
            versions[state.run_id] = state.version
        nodes = () if brief else (node for node in state.nodes if _may_have_changed(node, since))
        return await view_with_nodes(host, state, update.owner, nodes)

    async with contextlib.AsyncExitStack() as stack:
        if run_id:
            updates = await stack.enter_async_context(follow(host, run_id, events=False))
            batches = _as_batches(host, caller, updates)
        else:
            batches = follow_project(host, here=here or caller.session is not None, events=False)
        stack.push_async_callback(batches.aclose)
        runs = [await view_of(update) for update in await anext(batches)]
        if cursor is not None and not run_id:
            runs += await _runs_since(host, caller, cursor, but={run.run_id for run in runs})
        yield Frame("snapshot", tuple(runs))
        async for batch in batches:
            began = trio.current_time()
            frame = Frame("changed", tuple([await view_of(update) for update in batch]))
            pause = max(FRAME_INTERVAL, 10 * (trio.current_time() - began))  # A huge graph is drawn less often.
            yield frame
            await trio.sleep(pause)


async def _as_batches(
    host: Host, caller: Caller, updates: AsyncIterable[Update]
) -> AsyncGenerator[Sequence[Update], None]:
    async for update in updates:
        yield [update]
        if caller.forwarded and update.owner != host.owner:  # The process that asked will find the next owner.
            return


def _may_have_changed(node: Node, since: int) -> bool:
    """Tell whether a node's view may differ from that at a version. Its queue changes with no new version."""
    return node.version > since or (bool(node.inbox) and node.status not in ENDED)


def _was_unfinished_at(cursor: int, ended_at: float | None) -> bool:
    return ended_at is None or (ended_at + CURSOR_SLACK) * 1000 >= cursor


async def _runs_since(host: Host, caller: Caller, cursor: int, but: set[str]) -> list[RunView]:
    """Return the project's runs that are unfinished, or have ended since the cursor."""
    runs = []
    everything = [*await list_runs(host, caller, "all", 1 << 31), *await list_runs(host, caller, "trials", 1 << 31)]
    for listed in everything:
        if listed.run_id not in but and _was_unfinished_at(cursor, listed.ended_at):
            with contextlib.suppress(WorkflowRunNotFoundError):
                runs.append(await get_run(host, caller, listed.run_id))
    return runs


@subscription
async def stream(
    host: Host,
    caller: Caller,
    run_id: RunId,
    stage_id: Annotated[str | None, "One stage, after a snapshot of it"] = None,
    *,
    cursor: Cursor = None,
) -> AsyncGenerator[StageEvent, None]:
    """Follow what a run's agents say and do, for as long as a process has the run."""
    state, owner = await look_at(host, run_id)
    if caller.forwarded and owner != host.owner:  # The process that asked reads the journal itself.
        return
    if cursor is not None and not stage_id:
        async with _stages_since(host, state.run_id, cursor) as events:
            async for event in events:
                yield event
        return
    stage = find_step(state, stage_id, prefer_live=True).index if stage_id else None
    async with follow_with_pieces(host, state.run_id, stage=stage, events=False) as items:
        async for item in items:
            if isinstance(item, StreamEnded):
                return
            if isinstance(item, StageEvent):
                yield item


@trio.as_safe_channel
async def _stages_since(host: Host, run_id: str, cursor: int) -> AsyncGenerator[StageEvent, None]:
    """Stream each stage that had not ended by the cursor as if alone, with a last snapshot when it ends."""
    send, receive = trio.open_memory_channel[StageEvent](0)
    streaming: dict[int, trio.CancelScope] = {}

    async def send_pieces(stage: int, *, only_snapshot: bool) -> None:
        async with follow_with_pieces(host, run_id, stage=stage, events=False) as items:
            async for item in items:
                if isinstance(item, StreamEnded):
                    return
                if isinstance(item, StageEvent):
                    await send.send(item)
                    if only_snapshot:
                        return

    async def stream_stage(stage: int, scope: trio.CancelScope) -> None:
        with scope:
            await send_pieces(stage, only_snapshot=False)

    async def send_last_snapshot(stage: int) -> None:
        if stage in streaming:
            streaming.pop(stage).cancel()
        await send_pieces(stage, only_snapshot=True)

    async def follow_stages() -> None:
        since = 0
        async with send, follow(host, run_id, events=False) as updates:
            async for update in updates:
                changed = [node for node in update.state.nodes if node.start.kind == "stage" and node.version > since]
                since = update.state.version
                for node in changed:
                    if not _was_unfinished_at(cursor, node.ended_at):
                        continue
                    if node.ended_at or not update.owner:
                        await send_last_snapshot(node.index)
                    elif node.index not in streaming:
                        streaming[node.index] = trio.CancelScope()
                        nursery.start_soon(stream_stage, node.index, streaming[node.index])
                if not update.owner:
                    break
                await trio.sleep(FRAME_INTERVAL)
            for stage in list(streaming):
                await send_last_snapshot(stage)

    with unwrapped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(follow_stages)
            async for event in receive:
                yield event
