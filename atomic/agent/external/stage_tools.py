"""The stage's own tools, such as `structured_output` and custom tools, as an external agent calls them over MCP."""

import math
from collections.abc import Awaitable, Callable, Mapping

import attrs
import trio

from atomic.agent.mcp.server import outcome
from atomic.agent.tools import structured
from atomic.agent.tools.protocol import Call, Output, Tool
from atomic.models.arguments import as_meant
from atomic.models.protocol import ToolSpec
from atomic.values.records import Json


@attrs.frozen
class _ServedTool:
    """Looks its tool up at each call, because one running program serves several prompts."""

    spec: ToolSpec
    call_by_name: Callable[[str, Call], Awaitable[Output]]
    concurrent: bool = True

    async def __call__(self, call: Call) -> Output:
        return await self.call_by_name(self.spec.name, call)


class ServedTools:
    """Runs the agent's calls of the stage's tools, and keeps the results that it hands in."""

    def __init__(self) -> None:
        self.offered: Mapping[str, Tool] = {}
        """The tools of the current prompt, by name."""
        self.accepted_result: dict[str, Json] | None = None
        """The arguments of the `structured_output` call that was accepted in this turn."""
        self.rejections: list[str] = []
        """Why each result was rejected in this attempt at the prompt."""
        self._exclusive = trio.StrictFIFOLock()
        self._running_calls = 0
        self._last_call_ended = -math.inf

    def offer(self, tools: Mapping[str, Tool]) -> None:
        """Begin an attempt at a prompt that has these tools."""
        self.offered = tools
        self.rejections = []

    def served(self) -> list[Tool]:
        """Return the tools to give to the MCP server."""
        return [_ServedTool(tool.spec, self._call) for tool in self.offered.values()]

    @property
    def busy_until(self) -> float:
        """The time on Trio's clock when the agent last waited for a call, or infinity if it is waiting now."""
        return math.inf if self._running_calls else self._last_call_ended

    async def _call(self, name: str, call: Call) -> Output:
        tool = self.offered[name]
        call = attrs.evolve(call, arguments=as_meant(call.arguments, tool.spec.parameters))
        self._running_calls += 1
        try:
            if tool.concurrent:
                return await tool(call)
            async with self._exclusive:
                output = await outcome(tool(call))
        finally:
            self._running_calls -= 1
            self._last_call_ended = trio.current_time()
        if name == structured.NAME:
            if output.is_error:
                self.rejections.append(output.text)
            else:
                self.accepted_result = call.arguments
        return output
