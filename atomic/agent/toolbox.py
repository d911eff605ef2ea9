"""Decides which tools an agent is offered. Their order is fixed, so that prompt caches hit."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from atomic.agent.protocol import AgentOptions
from atomic.agent.tools.coding import CODING_TOOL_NAMES
from atomic.agent.tools.function import function_tool
from atomic.agent.tools.protocol import Tool
from atomic.values.checking import check
from atomic.values.errors import InvalidInput
from atomic.values.spelling import did_you_mean
from atomic.values.tool_limits import MCP_PREFIX, ToolLimit

RESUMABLE_TOOLS = ("structured_output", "ask_user_question", "subagent")
"""These tools continue from what was recorded, so running a call of one again repeats nothing."""

_BUILTIN_OF_TOOL = {
    "web_fetch": "web",
    "web_search": "web",
    "subagent": "subagents",
    "workflow": "workflows",
    "intercom": "intercom",
}
"""For each tool that the `builtins` setting can turn off, its key in that setting."""
_BUILT_IN_TOOLS = {*CODING_TOOL_NAMES, *_BUILTIN_OF_TOOL}


class Builtins(Protocol):
    """Knows which of Atomic's optional features the user has left on."""

    def has(self, builtin: str, /) -> bool:
        """Tell whether the feature with this key in the `builtins` setting is on."""


def as_tool(given: Any) -> Tool:
    """Return a user's function or `Tool` as a `Tool`. Raises `InvalidInput` if it is neither, or its name is taken."""
    if not callable(given):
        raise InvalidInput(f"A tool must be a function, not {given!r}.")
    tool: Tool = given if hasattr(given, "spec") else function_tool(given)
    if tool.spec.name in RESUMABLE_TOOLS:
        raise InvalidInput(f"The tool name {tool.spec.name} is Atomic's own. Choose another.")
    return tool


def custom_tools(options: AgentOptions) -> list[Tool]:
    """Return the tools of the `custom_tools` option. Raises `InvalidInput` if two have one name."""
    tools = [as_tool(given) for given in options.custom_tools]
    names = [tool.spec.name for tool in tools]
    for name in names:
        if names.count(name) > 1:
            raise InvalidInput(f"custom_tools: two are named {name}.")
    return tools


def is_wanted(name: str, options: AgentOptions, builtins: Builtins) -> bool:
    """Tell whether the options, the launcher's limit and the `builtins` setting all allow a tool."""
    if options.tools is not None and name not in options.tools:
        return False
    if name in options.excluded_tools or not options.tool_limit.allows(name):
        return False
    return name not in _BUILTIN_OF_TOOL or builtins.has(_BUILTIN_OF_TOOL[name])


def known_names(tools: Iterable[Tool]) -> set[str]:
    """Return the names of `tools`, and of the built-in tools that may be turned off or absent."""
    return {*RESUMABLE_TOOLS, *_BUILT_IN_TOOLS, *(tool.spec.name for tool in tools)}


def check_names(options: AgentOptions, known: set[str]) -> None:
    """Raise `InvalidInput` if `tools` or `excluded_tools` names a tool that is not known."""
    for option, names in (("tools", options.tools or ()), ("excluded_tools", options.excluded_tools)):
        for name in names:
            if name not in known:
                raise InvalidInput(f"{option}: there is no tool {name!r}.{did_you_mean(name, sorted(known))}")


def select(options: AgentOptions, builtins: Builtins, usual: Sequence[Tool], asked: Sequence[Tool]) -> dict[str, Tool]:
    """Return the tools to offer, by name.

    The `usual` tools must pass the `tools` option. Those `asked` for by another option, such as `custom_tools`, need
    not, and they replace a usual tool of the same name.
    """
    chosen = [tool for tool in usual if is_wanted(tool.spec.name, options, builtins)]
    chosen += [tool for tool in asked if _may_be_asked_for(tool.spec.name, options)]
    return {tool.spec.name: tool for tool in chosen}


def _may_be_asked_for(name: str, options: AgentOptions) -> bool:
    if name in options.excluded_tools or name in options.tool_limit.excluded:
        return False
    if name in _BUILT_IN_TOOLS or name.startswith(MCP_PREFIX):
        return options.tool_limit.allows(name)
    # A custom tool is its workflow's own code, so a launcher's list of tools does not withhold it.
    return True


def limit_of(options: AgentOptions, builtins: Builtins) -> ToolLimit:
    """Return the limit that a session with these options puts on the runs that it launches."""
    only = check(options.tools, list[str] | None, "tools")
    # A session that has nobody to ask can still launch a run, whose questions wait as gates.
    excluded = set(check(options.excluded_tools, list[str], "excluded_tools")) - {"ask_user_question"}
    excluded |= {name for name, builtin in _BUILTIN_OF_TOOL.items() if not builtins.has(builtin)}
    # A session whose own function stands in for a built-in tool does not have that tool.
    check(options.custom_tools, list[object], "custom_tools")
    excluded |= {tool.spec.name for tool in custom_tools(options)} & _BUILT_IN_TOOLS
    servers: list[str] | None = None
    if options.mcp is False or not builtins.has("mcp"):
        servers = []
    elif isinstance(options.mcp, list | tuple | Mapping):
        servers = [str(name) for name in options.mcp]
    return ToolLimit(only, excluded, servers)
