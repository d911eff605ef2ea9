"""Keeps an agent from storing the mark that it was shown in place of a secret."""

from collections.abc import Sequence

from atomic.agent.tools.protocol import ToolError
from atomic.values.messages import AssistantMessage, Message, ToolResult
from atomic.values.secrets import MARK


def refuse_copied_mark(text: str, messages: Sequence[Message]) -> None:
    """Refuse text for a file or a command if it holds the mark, and the agent has that from a tool's result.

    The mark is an ordinary word to an agent that wrote it, or was asked to, before any tool had shown it.
    """
    if MARK in text and isinstance(_first_with_mark(messages), ToolResult):
        raise ToolError(
            f"Nothing was done, because this holds {MARK}, which is what you are shown in place of a secret. Storing"
            " it would lose that secret. Change only the text beside it, with edit or sed, and copy it with cp or"
            " grep. If you mean the word itself, have a command spell it: printf '[%s]' redacted"
        )


def _first_with_mark(messages: Sequence[Message]) -> Message | None:
    for message in messages:
        if MARK in message.text:
            return message
        if isinstance(message, AssistantMessage) and any(MARK in call.arguments for call in message.tool_calls):
            return message
    return None
