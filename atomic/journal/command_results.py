"""Finds how a step's command ended, in the result or the error that the journal has of the step."""

from typing import TypedDict, cast

from atomic.journal.state import Node

_SHELL_RESULT = "atomic.authoring.results:ShellResult"


class CommandResult(TypedDict):
    """The fields that a `ShellResult` shares with the error of a failed command or check."""

    exit_code: int
    stdout: str
    stderr: str


def command_result(node: Node) -> CommandResult | None:
    """Return how a tool node's command ended, or `None` if the step is at work or has no such result."""
    outcome = node.outcome
    if outcome is None or node.start.kind != "tool":
        return None
    if outcome.error is None:
        value = outcome.value
        is_result = type(value) is dict and value.get("$") == "object" and value.get("class") == _SHELL_RESULT
        fields = value["v"] if is_result else None
    else:
        fields = (outcome.error.exception or {}).get("attributes")
    if fields and all(type(fields.get(name)) is kind for name, kind in CommandResult.__annotations__.items()):
        return cast(CommandResult, fields)
    return None
