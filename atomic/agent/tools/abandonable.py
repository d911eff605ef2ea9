"""Keeps a user's tool that ignores cancellation from holding up a pause, a timeout or the end of a stage."""

import msgspec
import trio

from atomic.agent.abandoning import NurseryCancelled, run_abandonable
from atomic.agent.tools.protocol import Call, Output, Tool, ToolError
from atomic.models.protocol import ToolSpec


class AbandonableTool(msgspec.Struct, frozen=True):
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
        try:
            output = await run_abandonable(lambda: self._tool(call), self._nursery)
        except NurseryCancelled:
            raise ToolError(f"{self.spec.name} was stopped, because the runtime is closing.") from None
        if not isinstance(output, Output):
            raise ToolError(f"The tool {self.spec.name} must return an Output, not {type(output).__name__}.")
        return output
