"""Opens Atomic's own agent: checks its options, and gathers its tools."""

import contextlib
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence

import trio

from atomic.agent import toolbox
from atomic.agent.conversation import Conversation
from atomic.agent.desk import Desk
from atomic.agent.native import NativeAgent
from atomic.agent.protocol import AgentOptions, Host, Incoming
from atomic.agent.resources.hooks import SessionEvent
from atomic.agent.services import Services
from atomic.agent.tools.coding import CODING_TOOL_NAMES, open_coding_tools
from atomic.agent.tools.protocol import Tool
from atomic.models.protocol import Effort
from atomic.sandbox.environment import check_secrets
from atomic.values.checking import check
from atomic.values.errors import InvalidInput

_SHUTDOWN = 5.0
"""The seconds that subagents get to stop, and then again `session_shutdown` hooks."""
_MCP = "mcp__"


@contextlib.asynccontextmanager
async def open_native(
    options: AgentOptions, history: Sequence[bytes], host: Host, services: Services
) -> AsyncIterator[NativeAgent]:
    _check(options)
    asked = toolbox.custom_tools(options)
    desk = Desk(options, host, services, Conversation(history))
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(services.session())
        coding = await stack.enter_async_context(
            open_coding_tools(
                services,
                options.cwd,
                options.sandbox,
                env=options.env,
                readable=options.readable,
                secrets=options.secrets,
                output_folder=options.output_folder,
            )
        )
        usual = [*coding.tools, *_web_tools(options, services), *options.host_tools]
        served: list[Tool] = []
        if _needs_mcp(options, services):
            from atomic.agent.mcp import open_mcp_tools

            served = await stack.enter_async_context(open_mcp_tools(services, options.cwd, options.mcp, desk.starting))
        (asked if options.mcp else usual).extend(served)
        known = toolbox.known_names([*usual, *asked, *services.resources.extensions.tools.values()])
        if not served:  # Whether a server would have had such a tool cannot be known.
            known |= {name for name in options.excluded_tools if name.startswith(_MCP)}
        toolbox.check_names(options, {*known, *CODING_TOOL_NAMES})

        def choose_tools(own: Sequence[Tool]) -> Mapping[str, Tool]:
            added = services.resources.extensions.tools.values()
            return toolbox.select(options, services, [*usual, *own, *added], asked)

        agent = NativeAgent(desk, choose_tools, coding.tasks)
        coding.tasks.on_end = lambda task: agent.deliver(Incoming(str(uuid.uuid4()), task.summary, sender="tasks"))
        event = SessionEvent(resumed=bool(history))
        try:
            await desk.notify("session_start", event)
            yield agent
        finally:
            with trio.move_on_after(_SHUTDOWN, shield=True):
                await agent.subagents.halt()
            with trio.move_on_after(_SHUTDOWN, shield=True):
                await desk.notify("session_shutdown", event)


def _check(options: AgentOptions) -> None:
    check(options.tools, list[str] | None, "tools")
    check(options.excluded_tools, list[str], "excluded_tools")
    check(options.custom_tools, list[object], "custom_tools")
    check(options.fallback_models, list[str], "fallback_models")
    check_secrets(check(options.secrets, list[str], "secrets"), "secrets")
    check(options.system, str | None, "system")
    check(options.thinking, Effort | None, "thinking")
    if check(options.max_turns, int | None, "max_turns") is not None and (options.max_turns or 0) < 1:
        raise InvalidInput(f"max_turns must be at least 1, not {options.max_turns}.")
    if not options.cwd.is_dir():
        raise InvalidInput(f"cwd: {options.cwd} is not a folder.")


def _needs_mcp(options: AgentOptions, services: Services) -> bool:
    """Servers start only for an agent that could be offered their tools."""
    if not services.has("mcp"):
        if options.mcp:
            raise InvalidInput(f"{options.name} asks for MCP servers, and builtins turns mcp off.")
        return False
    if options.mcp is not None:
        return True
    return options.tools is None or any(name.startswith(_MCP) for name in options.tools)


def _web_tools(options: AgentOptions, services: Services) -> list[Tool]:
    if not any(toolbox.is_wanted(name, options, services) for name in ("web_fetch", "web_search")):
        return []
    from atomic.agent.tools.web import web_tools

    return web_tools(services)
