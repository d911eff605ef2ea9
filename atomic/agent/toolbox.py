"""Which tools an agent is offered. Their order is fixed, so that prompt caches hit."""

from collections.abc import Iterable, Sequence
from typing import Any

from atomic.agent.calls import RESUMABLE
from atomic.agent.protocol import AgentOptions
from atomic.agent.services import Services
from atomic.agent.tools.function import function_tool
from atomic.agent.tools.protocol import Tool
from atomic.values.errors import InvalidInput
from atomic.values.spelling import did_you_mean

_SWITCHES = {
    "web_fetch": "web",
    "web_search": "web",
    "subagent": "subagents",
    "workflow": "workflows",
    "intercom": "intercom",
}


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
    chosen += [tool for tool in asked if tool.spec.name not in options.excluded_tools]
    return {tool.spec.name: tool for tool in chosen}
