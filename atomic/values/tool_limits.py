"""The limit that a session's choice of tools puts on the runs that it launches."""

from collections.abc import Iterable

import attrs

MCP_PREFIX = "mcp__"


def _sorted_names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names)))


def _sorted_names_or_none(names: Iterable[str] | None) -> tuple[str, ...] | None:
    return None if names is None else _sorted_names(names)


def _in_both(first: tuple[str, ...] | None, second: tuple[str, ...] | None) -> Iterable[str] | None:
    """Return the names that two lists share, where `None` stands for every name."""
    if first is None:
        return second
    if second is None:
        return first
    return set(first) & set(second)


@attrs.frozen
class ToolLimit:
    """The tools that a launcher has, and so the most that its stages get. The default limits nothing."""

    only: tuple[str, ...] | None = attrs.field(default=None, converter=_sorted_names_or_none)
    """The only tools that are allowed, or `None` for all."""
    excluded: tuple[str, ...] = attrs.field(default=(), converter=_sorted_names)
    servers: tuple[str, ...] | None = attrs.field(default=None, converter=_sorted_names_or_none)
    """The only MCP servers whose tools are allowed, or `None` for all."""

    def allows(self, tool: str) -> bool:
        """Return whether a stage may have the tool of this name."""
        if tool in self.excluded:
            return False
        if self.only is not None and tool not in self.only:
            return False
        if self.servers is not None and tool.startswith(MCP_PREFIX):
            return any(tool.startswith(f"{MCP_PREFIX}{server}__") for server in self.servers)
        return True

    def narrowed_by(self, other: "ToolLimit") -> "ToolLimit":
        """Return the limit that allows only what both allow."""
        return ToolLimit(
            _in_both(self.only, other.only), self.excluded + other.excluded, _in_both(self.servers, other.servers)
        )


NO_LIMIT = ToolLimit()
