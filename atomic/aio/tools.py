"""Calls asyncio code from Trio."""

import asyncio
import contextlib
import functools
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

import trio

from atomic.values.errors import StepCancelled
from atomic.values.exits import carrying_exits

P = ParamSpec("P")
T = TypeVar("T")

PROGRAMS_LOOP: trio.lowlevel.RunVar[asyncio.AbstractEventLoop | None] = trio.lowlevel.RunVar("programs_loop", None)
"""The asyncio loop of the program that opened this runtime, if one did."""


@functools.cache
def _spare_loop() -> asyncio.AbstractEventLoop:
    """Return the process's one loop for asyncio tools, so that a client made in one tool still works in the next."""
    loop = asyncio.new_event_loop()

    def serve() -> None:
        while True:
            # A task that a tool started may exit too. That stops the loop, and whoever awaits the task gets the error.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    threading.Thread(target=serve, name="atomic-asyncio", daemon=True).start()
    return loop


def tool(function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Turn an asyncio function into one that a workflow can give to `ctx.tool`, or to an agent in `custom_tools`.

    It runs on the loop that opened the runtime, if one did. Cancelling the step cancels it, and waits for it to end.
    Its result and its errors are the step's, and a replay gives the recorded result without calling it. If something
    else cancels its asyncio task, the call raises `StepCancelled`.
    """

    @functools.wraps(function)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        loop = PROGRAMS_LOOP.get() or _spare_loop()
        token = trio.lowlevel.current_trio_token()
        ended = trio.Event()
        task: asyncio.Task[T]

        async def work() -> T:
            with carrying_exits():  # asyncio stops its whole loop for a task that exits.
                return await function(*args, **kwargs)

        def end(_task: object) -> None:
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(ended.set)

        def begin() -> None:
            nonlocal task
            task = loop.create_task(work())
            task.add_done_callback(end)

        loop.call_soon_threadsafe(begin)
        try:
            await ended.wait()
        except trio.Cancelled:
            loop.call_soon_threadsafe(lambda: task.cancel())
            with trio.CancelScope(shield=True):
                await ended.wait()
            raise
        if task.cancelled():
            raise StepCancelled("The asyncio task of this step was cancelled.")
        return task.result()

    return call
