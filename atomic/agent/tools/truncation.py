"""How much of a file, search or command the model is given at once."""

from collections.abc import Iterable

from atomic.agent.tools.protocol import ToolError
from atomic.values import limits
from atomic.values.secrets import hide_keys


def clip(line: str, width: int) -> str:
    """Return a line cut to `width` characters. Secrets are masked first, so that the cut leaves no part of one."""
    line = hide_keys(line)
    if len(line) <= width:
        return line
    return f"{line[:width]}… [line cut]"


def first_page(lines: Iterable[str], limit: int) -> tuple[list[str], bool]:
    """Return the first lines, at most `limit` and no more than fit in a result, and whether any are left."""
    page: list[str] = []
    size = 0
    for line in lines:
        size += len(line) + 1
        if len(page) == limit or size > limits.TOOL_RESULT_CHARACTERS:
            return page, True
        page.append(line)
    return page, False


def require_at_least(least: int, **values: float | None) -> None:
    """Raise `ToolError` if one of the named arguments is below `least`. One that is `None` passes."""
    for name, value in values.items():
        if value is not None and value < least:
            raise ToolError(f"{name} must be {least} or more, not {value}.")
