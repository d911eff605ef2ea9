"""An external agent, behind the same protocol and the same turn loop as Atomic's own."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence

import attrs
import trio

from atomic.agent import toolbox
from atomic.agent.base import BaseAgent
from atomic.agent.conversation import Conversation
from atomic.agent.desk import Desk
from atomic.agent.external.launch import OWN_TOOLS, launch_for
from atomic.agent.external.link import Link
from atomic.agent.external.permissions import Permissions
from atomic.agent.external.table import row_for
from atomic.agent.external.turns import Turns
from atomic.agent.loop import Loop, answer_in
from atomic.agent.mcp import open_mcp_tools
from atomic.agent.protocol import AgentOptions, Answer, Host, Prompt
from atomic.agent.services import Services
from atomic.agent.tools import ask
from atomic.agent.tools.protocol import Tool
from atomic.agent.tools.structured import StructuredOutput
from atomic.sandbox.confinement import Sandbox
from atomic.values.reasons import first_error


class ExternalAgent(BaseAgent):
    def __init__(self, desk: Desk, link: Link, permissions: Permissions, tools: Mapping[str, Tool]) -> None:
        super().__init__(desk)
        self._link, self._permissions, self._tools = link, permissions, tools

    async def _work(self, prompt: Prompt, result: StructuredOutput | None, *, resumed: bool) -> Answer:
        desk = self._desk
        if not resumed:
            await desk.record(await self._input_for(prompt))
        tools = {**self._tools, **({result.spec.name: result} if result else {})}
        self._link.rejected.clear()
        turns = Turns(desk, self._link, self._permissions, resumed and not answer_in(desk.branch, result))
        return await Loop(desk, turns, tools, result).run(resumed=resumed)

    async def halt(self) -> None:
        await self._link.close()

    async def wrap_up(self) -> str | None:
        """Another turn could be held to no length, and would stay in the agent's own session."""
        return None


def _within_limit(options: AgentOptions) -> AgentOptions:
    """Return the options with the launcher's limit written into those that restrict the agent's own tools."""
    limit, tools = options.tool_limit, options.tools
    if tools is None and (limit.only is not None or limit.servers is not None):
        # Only a list keeps the agent from the tools and MCP servers that Atomic has no name for.
        tools = [*OWN_TOOLS, *(tool.spec.name for tool in options.host_tools)]
    if tools is not None:
        return attrs.evolve(options, tools=[name for name in tools if limit.allows(name)])
    withheld = [name for name in OWN_TOOLS if not limit.allows(name)]
    return attrs.evolve(options, excluded_tools=[*options.excluded_tools, *withheld])


@contextlib.asynccontextmanager
async def open_external(
    options: AgentOptions, history: Sequence[bytes], host: Host, services: Services
) -> AsyncIterator[ExternalAgent]:
    """The program starts with the first prompt. Raises `InvalidInput` for an option that it cannot honour."""
    options = _within_limit(options)
    row = row_for(services.settings, str(options.agent))
    asked = toolbox.custom_tools(options)
    sandbox = await trio.to_thread.run_sync(Sandbox, services.settings, options.cwd, services.hidden, options.sandbox)
    launch = launch_for(row, options, sandbox, services.settings)
    options = attrs.evolve(options, system="\n\n".join(filter(None, (options.system, launch.notice))) or None)
    desk = Desk(options, host, services, Conversation(history))
    usual = [*options.host_tools, *([ask.ask_tool(desk)] if ask.NAME in (options.tools or ()) else [])]
    try:
        async with open_mcp_tools(services, options.cwd, options.mcp or False, desk.starting) as served:
            toolbox.check_names(options, {*toolbox.known_names([*usual, *asked, *served]), *OWN_TOOLS})
            tools = toolbox.select(options, services, usual, [*asked, *served])
            async with trio.open_nursery() as nursery:
                link = Link(desk, row, launch, nursery)
                try:
                    yield ExternalAgent(desk, link, Permissions(desk, sandbox, launch.barred), tools)
                finally:
                    await link.close()
    except BaseExceptionGroup as group:
        raise first_error(group) from None
