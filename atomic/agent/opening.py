"""Opens Atomic's own agent: checks its options, and gathers its tools."""

import contextlib
import functools
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence

import trio

from atomic.agent import toolbox
from atomic.agent.concurrency import open_background_nursery
from atomic.agent.conversation import Conversation
from atomic.agent.events import showing_startup
from atomic.agent.mcp import open_mcp_tools
from atomic.agent.mcp.offer import McpTools
from atomic.agent.native import NativeAgent
from atomic.agent.protocol import AgentOptions, AgentOwner, Incoming
from atomic.agent.resources.hooks import SessionEvent
from atomic.agent.services import Services
from atomic.agent.tools.abandonable import AbandonableTool
from atomic.agent.tools.coding import open_coding_tools
from atomic.agent.tools.protocol import Tool
from atomic.agent.tools.web import can_be_used, web_tools
from atomic.models.protocol import Effort
from atomic.sandbox.environment import check_secrets
from atomic.values.checking import check
from atomic.values.errors import InvalidInput
from atomic.values.tool_limits import MCP_PREFIX

_SHUTDOWN_SECONDS = 5.0
"""How long subagents get to stop before the `session_shutdown` hooks run, and how long those hooks then get."""


@contextlib.asynccontextmanager
async def open_native(
    options: AgentOptions, history: Sequence[bytes], owner: AgentOwner, services: Services
) -> AsyncIterator[NativeAgent]:
    """Give Atomic's own agent on a stored history. Its commands and subagents end with the block.

    Raises `InvalidInput` for a wrong tool name, model or option.
    """
    _check(options)
    asked: list[Tool] = [AbandonableTool(tool, services.nursery) for tool in toolbox.custom_tools(options)]
    conversation = Conversation(history)
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(services.session())
        coding = await stack.enter_async_context(
            open_coding_tools(
                services,
                options.cwd,
                options.sandbox,
                network=options.network,
                on_refusal=options.on_refusal,
                ask=owner.ask,
                env=options.env,
                readable=options.readable,
                secrets=options.secrets,
                output_folder=options.output_folder,
                may_change_workflows=options.may_change_workflows,
            )
        )
        usual = [*coding.tools, *_web_tools(options, services), *options.host_tools]
        mcp_tools = McpTools()
        if _needs_mcp(options, services):
            starting = functools.partial(showing_startup, owner.show)
            mcp_tools = await stack.enter_async_context(open_mcp_tools(services, options.cwd, options.mcp, starting))
        known = toolbox.known_names([*usual, *asked, *mcp_tools, *services.resources.extensions.tools.values()])
        if not list(mcp_tools):  # Whether a server would have had such a tool cannot be known.
            known |= {name for name in options.excluded_tools if name.startswith(MCP_PREFIX)}
        toolbox.check_names(options, known)

        def choose_tools(own: Sequence[Tool]) -> Mapping[str, Tool]:
            added = [AbandonableTool(tool, services.nursery) for tool in services.resources.extensions.tools.values()]
            if options.mcp:
                return toolbox.select(options, services, [*usual, *own, *added], [*asked, *mcp_tools])
            return toolbox.select(options, services, [*usual, *mcp_tools, *own, *added], asked)

        nursery = await stack.enter_async_context(open_background_nursery())
        agent = NativeAgent(
            options,
            conversation,
            owner,
            services,
            nursery=nursery,
            choose_tools=choose_tools,
            files=coding.files,
            mcp=mcp_tools,
            tasks=coding.tasks,
        )
        coding.tasks.on_end = lambda task: agent.deliver(Incoming(str(uuid.uuid4()), task.summary, sender="tasks"))
        coding.tasks.in_background = lambda task: owner.using_tool("bash", {"command": task.command})
        event = SessionEvent(resumed=bool(history))
        try:
            await agent.hooks.notify("session_start", event)
            yield agent
        finally:
            with trio.move_on_after(_SHUTDOWN_SECONDS, shield=True):
                await agent.subagents.halt()
            with trio.move_on_after(_SHUTDOWN_SECONDS, shield=True):
                await agent.hooks.notify("session_shutdown", event)


def _check(options: AgentOptions) -> None:
    check(options.tools, list[str] | None, "tools")
    check(options.excluded_tools, list[str], "excluded_tools")
    check(options.custom_tools, list[object], "custom_tools")
    check(options.fallback_models, list[str], "fallback_models")
    check_secrets(check(options.secrets, list[str], "secrets"), "secrets")
    check(options.system, str | None, "system")
    check(options.system_prompt, str | None, "system_prompt")
    if options.system_prompt is not None and not options.system_prompt.strip():
        raise InvalidInput("system_prompt is empty. Leave it out to keep Atomic's own instructions.")
    check(options.thinking, Effort | None, "thinking")
    check(options.max_turns, int | None, "max_turns")
    if options.max_turns is not None and options.max_turns < 1:
        raise InvalidInput(f"max_turns must be at least 1, not {options.max_turns}.")
    if not options.cwd.is_dir():
        raise InvalidInput(f"cwd: {options.cwd} is not a folder.")


def _needs_mcp(options: AgentOptions, builtins: toolbox.Builtins) -> bool:
    """Tell whether the agent could be offered an MCP tool. Servers start only for such an agent."""
    if not builtins.has("mcp"):
        if options.mcp:
            raise InvalidInput(f"{options.name} asks for MCP servers, and builtins turns mcp off.")
        return False
    if options.mcp is not None:
        return True
    return options.tools is None or any(name.startswith(MCP_PREFIX) for name in options.tools)


def _web_tools(options: AgentOptions, services: Services) -> list[Tool]:
    if not any(toolbox.is_wanted(name, options, services) for name in ("web_fetch", "web_search")):
        return []
    # One that is asked for by name is offered in any case, so that its error can say what is missing.
    return [
        tool
        for tool in web_tools(services.settings, options.network, options.on_refusal)
        if tool.spec.name in (options.tools or ()) or can_be_used(tool.spec.name, services.settings, options.network)
    ]
