"""Keeps a user's tool that ignores cancellation from holding up a pause, a timeout or the end of a stage."""

import attrs
import trio

from atomic.agent.tools.protocol import Call, Output, Tool, ToolError
from atomic.models.protocol import ToolSpec

_CLEANUP_SECONDS = 5.0
"""How long a cancelled call gets to end before its agent goes on without it."""


@attrs.frozen
class AbandonableTool:
    """Runs each call of a tool in a task that may outlive the calling agent.

    Only the tool's own code is left running. It cannot record anything, so an agent that opens the same conversation
    later is its only writer, and finds a call whose outcome is unknown.
    """

    _tool: Tool
    _nursery: trio.Nursery
    """The runtime's nursery."""

    @property
    def spec(self) -> ToolSpec:
        return self._tool.spec

    @property
    def concurrent(self) -> bool:
        return self._tool.concurrent

    async def __call__(self, call: Call) -> Output:
        running = _RunningCall()
        self._nursery.start_soon(running.run, self._tool, call)
        try:
            await running.ended.wait()
        except BaseException as interruption:
            running.scope.cancel()
            with trio.move_on_after(_CLEANUP_SECONDS, shield=True):
                await running.ended.wait()
            # A call that did finish keeps its result. The caller meets the cancellation at its next checkpoint.
            if running.result is None or not isinstance(interruption, trio.Cancelled):
                raise
        if running.result is None:
            raise ToolError(f"{self.spec.name} was stopped, because the runtime is closing.")
        if isinstance(running.result, BaseException):
            raise running.result
        return running.result


@attrs.define
class _RunningCall:
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    ended: trio.Event = attrs.Factory(trio.Event)
    result: Output | BaseException | None = None
    """What the tool returned or raised. It stays `None` if the call is cancelled."""

    async def run(self, tool: Tool, call: Call) -> None:
        try:
            with self.scope:
                self.result = await tool(call)
        except trio.Cancelled:
            raise
        except BaseException as error:  # The caller raises it. From here it would end the whole runtime.
            self.result = error
        finally:
            self.ended.set()
