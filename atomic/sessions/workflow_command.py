"""`/workflow` in a session that has no pickers: a workflow's name or an operation's, with its command's words."""

from typing import Any

from atomic.control.command_words import parse_operation, parse_run, split
from atomic.control.table import OPERATIONS
from atomic.sessions.events import WorkflowReply
from atomic.values.errors import InvalidInput


async def carry_out(runtime: Any, text: str) -> WorkflowReply:
    """Do on a `Runtime` what the text after `/workflow` says. Raises `InvalidInput`, or the operation's own errors."""
    words = [word for word in split(text) if word != "--no-picker"]
    if words in ([], ["run"]):
        raise InvalidInput("Name the workflow to run: /workflow NAME name=value. `/workflow list` shows them.")
    operation = OPERATIONS.get(words[0])
    if operation is None or operation.streams or operation.internal:
        words.insert(0, "run")
    elif operation.name != "run":
        return WorkflowReply(operation.name, await operation(runtime, **parse_operation(operation, words[1:])))
    options, inputs = parse_run(runtime.find_workflow(words[1]), words[1:], runtime.cwd)
    return WorkflowReply("run", await runtime.run(inputs=inputs, **options))
