"""Calls Trio code, in a thread of its own, from asyncio."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import trio

from atomic.aio.tools import PROGRAMS_LOOP
from atomic.values.errors import WorkflowRunControlUnavailableError

T = TypeVar("T")

_CLOSED = "The runtime has closed."


class Bridge:
    """The way into a Trio run from another thread. Make it inside that run."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._token = trio.lowlevel.current_trio_token()

    def soon(self, function: Callable[[], object]) -> None:
        """Have Trio call the function, without waiting for that. Nothing happens if Trio has finished."""
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(function)

    def now(self, function: Callable[[], T]) -> T:
        """Have Trio call the function, and return its result. The caller's loop is held up meanwhile."""
        try:
            return trio.from_thread.run_sync(function, trio_token=self._token)
        except trio.RunFinishedError:
            raise WorkflowRunControlUnavailableError(_CLOSED) from None

    def close(self) -> None:
        """Cancel every call that is under way, and let the Trio run end."""
        self.soon(self._nursery.cancel_scope.cancel)

    def _start(self, function: Callable[[], Awaitable[T]], scope: trio.CancelScope) -> "asyncio.Future[T]":
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()

        async def work() -> None:
            try:
                with scope:
                    outcome.set_result(await function())
            except Exception as error:
                outcome.set_exception(error)
            finally:
                if not outcome.done():
                    outcome.set_exception(WorkflowRunControlUnavailableError(_CLOSED))

        def begin() -> None:
            if self._nursery.cancel_scope.cancel_called:
                outcome.set_exception(WorkflowRunControlUnavailableError(_CLOSED))
            else:
                self._nursery.start_soon(work)

        try:
            self._token.run_sync_soon(begin)
        except trio.RunFinishedError:
            raise WorkflowRunControlUnavailableError(_CLOSED) from None
        return asyncio.wrap_future(outcome)

    async def call(self, function: Callable[[], Awaitable[T]]) -> T:
        """Await the function in a Trio task, and return its result. Cancelling the caller cancels that task."""
        scope = trio.CancelScope()
        try:
            return await self._start(function, scope)
        except asyncio.CancelledError:
            self.soon(scope.cancel)
            raise

    @contextlib.asynccontextmanager
    async def enter(self, manager: Callable[[], contextlib.AbstractAsyncContextManager[T]]) -> AsyncIterator[T]:
        """Hold a Trio context manager open for this block. One task both enters and leaves it, as Trio demands."""
        entered: Future[T] = Future()
        entered.set_running_or_notify_cancel()
        leave = trio.Event()

        async def hold() -> None:
            async with manager() as value:
                entered.set_result(value)
                await leave.wait()

        left = self._start(hold, trio.CancelScope())
        try:
            either: list[asyncio.Future[Any]] = [asyncio.wrap_future(entered), left]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if entered.done():
                yield entered.result()
        finally:
            self.soon(leave.set)
            await asyncio.shield(left)


@contextlib.asynccontextmanager
async def open_bridge() -> AsyncIterator[Bridge]:
    """Run Trio in a new thread for the length of the block."""
    loop = asyncio.get_running_loop()
    opened: Future[Bridge] = Future()
    ended: Future[None] = Future()

    async def main() -> None:
        PROGRAMS_LOOP.set(loop)
        async with trio.open_nursery() as nursery:
            opened.set_result(Bridge(nursery))
            await trio.sleep_forever()

    def serve() -> None:
        try:
            ended.set_result(trio.run(main))
        except BaseException as error:
            if opened.done():
                ended.set_exception(error)
            else:
                opened.set_exception(error)

    threading.Thread(target=serve, name="atomic", daemon=True).start()
    bridge = opened.result()
    try:
        yield bridge
    finally:
        bridge.close()
        await asyncio.shield(asyncio.wrap_future(ended))
