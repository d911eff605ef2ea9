"""Which tools an agent is offered. Their order is fixed, so that prompt caches hit."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from atomic.agent.calls import RESUMABLE
from atomic.agent.protocol import AgentOptions
from atomic.agent.services import Services
from atomic.agent.tools.coding import CODING_TOOL_NAMES
from atomic.agent.tools.function import function_tool
from atomic.agent.tools.protocol import Tool
from atomic.values.checking import check
from atomic.values.errors import InvalidInput
from atomic.values.spelling import did_you_mean
from atomic.values.tool_limits import MCP_PREFIX, ToolLimit

_SWITCHES = {
    "web_fetch": "web",
    "web_search": "web",
    "subagent": "subagents",
    "workflow": "workflows",
    "intercom": "intercom",
}
_BUILT_IN = {*CODING_TOOL_NAMES, *_SWITCHES}


def as_tool(given: Any) -> Tool:
    if not callable(given):
        raise InvalidInput(f"A tool must be a function, not {given!r}.")
    tool: Tool = given if hasattr(given, "spec") else function_tool(given)
    if tool.spec.name in RESUMABLE:
        raise InvalidInput(f"The tool name {tool.spec.name} is Atomic's own. Choose another.")
    return tool


def custom_tools(options: AgentOptions) -> list[Tool]:
    tools = [as_tool(given) for given in options.custom_tools]
    names = [tool.spec.name for tool in tools]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise InvalidInput(f"custom_tools: two are named {repeated}.")
    return tools


def is_wanted(name: str, options: AgentOptions, services: Services) -> bool:
    return (
        (options.tools is None or name in options.tools)
        and name not in options.excluded_tools
        and options.tool_limit.allows(name)
        and (name not in _SWITCHES or services.has(_SWITCHES[name]))
    )


def known_names(tools: Iterable[Tool]) -> set[str]:
    """Those of `tools`, and of the built-in tools that may be turned off or absent."""
    return {*RESUMABLE, *_SWITCHES, *(tool.spec.name for tool in tools)}


def check_names(options: AgentOptions, known: set[str]) -> None:
    for option, names in (("tools", options.tools or ()), ("excluded_tools", options.excluded_tools)):
        for name in names:
            if name not in known:
                raise InvalidInput(f"{option}: there is no tool {name!r}.{did_you_mean(name, sorted(known))}")


def select(options: AgentOptions, services: Services, usual: Sequence[Tool], asked: Sequence[Tool]) -> dict[str, Tool]:
    """`usual` tools must pass the `tools` option. Those `asked` for by another option need not, and win a name."""
    chosen = [tool for tool in usual if is_wanted(tool.spec.name, options, services)]
    chosen += [tool for tool in asked if _may_be_asked_for(tool.spec.name, options)]
    return {tool.spec.name: tool for tool in chosen}


def _may_be_asked_for(name: str, options: AgentOptions) -> bool:
    """A custom tool is its workflow's own code, so a launcher withholds it only by its name or a built-in one's."""
    if name in options.excluded_tools or name in options.tool_limit.excluded:
        return False
    if name in _BUILT_IN or name.startswith(MCP_PREFIX):
        return options.tool_limit.allows(name)
    return True


def limit_of(options: AgentOptions, services: Services) -> ToolLimit:
    """Return the limit that a session with these options puts on the runs that it launches."""
    only = check(options.tools, list[str] | None, "tools")
    # A session that has nobody to ask can still launch a run, whose questions wait as gates.
    excluded = set(check(options.excluded_tools, list[str], "excluded_tools")) - {"ask_user_question"}
    excluded |= {name for name, switch in _SWITCHES.items() if not services.has(switch)}
    # A session whose own function stands in for a built-in tool does not have that tool.
    check(options.custom_tools, list[object], "custom_tools")
    excluded |= {tool.spec.name for tool in custom_tools(options)} & _BUILT_IN
    servers: list[str] | None = None
    if options.mcp is False or not services.has("mcp"):
        servers = []
    elif isinstance(options.mcp, list | tuple | Mapping):
        servers = [str(name) for name in options.mcp]
    return ToolLimit(only, excluded, servers)
