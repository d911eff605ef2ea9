"""Subscriptions that go on from a cursor: the time, in milliseconds, up to which a client has heard."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any

import trio

from atomic.control.operations.observation import Frame, StageEvent
from atomic.values.errors import WorkflowRunNotFoundError

SLACK = 60.0
"""Seconds by which an event's time may come before its commit, or differ between hosts."""


def _is_news(ended_at: float | None, cursor: int) -> bool:
    return ended_at is None or (ended_at + SLACK) * 1000 >= cursor


@trio.as_safe_channel
async def observe(runtime: Any, cursor: int) -> AsyncGenerator[Frame, None]:
    """The snapshot also has the project's runs that are unfinished, or have ended since."""
    async with runtime.observe() as frames:
        runs = {run.run_id: run for run in (await frames.receive()).runs}
        for run in await runtime.list_runs(limit=1 << 31):
            if run.run_id not in runs and _is_news(run.ended_at, cursor):
                with contextlib.suppress(WorkflowRunNotFoundError):
                    runs[run.run_id] = await runtime.get_run(run.run_id)
        yield Frame("snapshot", tuple(runs.values()))
        async for frame in frames:
            yield frame


@trio.as_safe_channel
async def stream(runtime: Any, cursor: int, run_id: str) -> AsyncGenerator[StageEvent, None]:
    """Every stage that had not ended by then, as if it were subscribed to alone: each begins with a snapshot."""
    send, events = trio.open_memory_channel[StageEvent](0)
    followed: dict[str, trio.CancelScope] = {}

    async def follow(stage_id: str, scope: trio.CancelScope) -> None:
        with scope:
            async with runtime.stream(run_id, stage_id) as items:
                async for item in items:
                    await send.send(item)

    async def conclude(stage_id: str) -> None:
        if scope := followed.pop(stage_id, None):
            scope.cancel()
        async with runtime.stream(run_id, stage_id) as items:
            await send.send(await items.receive())

    async def discover() -> None:
        async with send, runtime.observe(run_id) as frames:
            async for frame in frames:
                [run] = frame.runs
                for node in run.nodes:
                    if node.kind == "stage" and _is_news(node.ended_at, cursor):
                        if node.ended_at or not run.owner_pid:
                            await conclude(node.id)
                        elif node.id not in followed:
                            nursery.start_soon(follow, node.id, followed.setdefault(node.id, trio.CancelScope()))
                if not run.owner_pid:
                    for stage_id in list(followed):
                        await conclude(stage_id)
                    return

    async with trio.open_nursery() as nursery:
        nursery.start_soon(discover)
        async for event in events:
            yield event
