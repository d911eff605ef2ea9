"""What a run's commands print: so far, or as they go."""

import contextlib
import math
from collections.abc import AsyncGenerator, Callable
from typing import Annotated

import trio

from atomic.control.caller import Caller
from atomic.control.follow import follow
from atomic.control.host import Host
from atomic.control.operations.declaring import RunId, operation, subscription
from atomic.control.reading import look_at
from atomic.control.step_output import OutputReader, Printed
from atomic.journal.selectors import find_steps
from atomic.journal.state import Node, RunState
from atomic.values.errors import InvalidInput

READ_INTERVAL = 0.05
"""The seconds between two looks at the logs of the commands that are running."""

WhichSteps = Annotated[str | None, "Only the steps with this name or id"]


@operation()
async def logs(
    host: Host,
    caller: Caller,
    run_id: RunId,
    step_id: WhichSteps = None,
    *,
    last_bytes: Annotated[int, "Give only this much of the end of each step's output"] = 64 * 1024,
) -> list[Printed]:
    """Show what a run's commands have printed so far, and its lines of `ctx.log`."""
    async with output(host, caller, run_id, step_id, last_bytes=last_bytes, once=True) as pieces:
        return [piece async for piece in pieces]


@subscription
async def output(
    host: Host,
    caller: Caller,
    run_id: RunId,
    step_id: WhichSteps = None,
    *,
    last_bytes: Annotated[int | None, "Skip output so as never to be more than this far behind a step"] = None,
    once: Annotated[bool, "End after what has been printed so far"] = False,
) -> AsyncGenerator[Printed, None]:
    """Follow what a run's commands print, from their start until the step ends or no process has the run."""
    if last_bytes is not None and last_bytes < 1:
        raise InvalidInput(f"lastBytes must be at least 1, not {last_bytes}.")
    state, _ = await look_at(host, run_id)
    reader = OutputReader(None if step_id is None else _steps_named(state, step_id), last_bytes)
    async with follow(host, state.run_id, events=False) as updates:
        update = await updates.receive()
        while True:
            is_last = once or (update.owner is None and update.state.status != "pending")
            async with contextlib.aclosing(reader.read(update.state)) as pieces:
                async for piece in pieces:
                    yield piece
            if is_last or (step_id is not None and not reader.running):
                return
            await trio.sleep(READ_INTERVAL)
            with trio.move_on_after(READ_INTERVAL / 10 if reader.running else math.inf):
                try:
                    update = await updates.receive()
                except trio.EndOfChannel:  # The runtime has closed.
                    return


def _steps_named(state: RunState, selector: str) -> Callable[[Node], bool]:
    """Return a test for the tool nodes that a selector means. Raises if it means none."""
    found = find_steps(state, selector)
    indexes = {node.index for node in found if node.start.kind == "tool"}
    if not indexes:
        kind = found[0].start.kind
        command = "transcript" if kind == "stage" else "stage"
        run = state.run_id[:8]
        step = state.node_id(found[0])
        raise InvalidInput(f"{selector!r} is a {kind}, and no command. See: atomic {command} {run} {step}")
    return lambda node: node.index in indexes
