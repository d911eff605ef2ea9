"""What an agent is sent: all that its session has not heard yet."""

import itertools
from collections.abc import Sequence

from atomic.agent import excerpt
from atomic.agent.entries import Input
from atomic.values.messages import AssistantMessage, Message, UserMessage

_LONGEST_RECAP = 300_000
_CONTINUE = (
    "Your work on the task above was interrupted. Continue it, and do not start over. "
    "Before you repeat an action, check whether it already took effect."
)


def note(text: str) -> UserMessage:
    return Input(text, origin="note").message()


def since(messages: Sequence[Message], start: int) -> list[UserMessage]:
    return [message for message in messages[start:] if isinstance(message, UserMessage)]


def catching_up(
    messages: Sequence[Message], prompt: Input, *, loaded: bool, resumed: bool, forgetful: bool
) -> list[UserMessage]:
    """For a program that has just started, or dropped a turn. It may not have its prompt, so that is sent again."""
    asked, start = prompt.message(), len(messages)
    while start and messages[start - 1] != asked and not _is_answer(messages[start - 1]):
        start -= 1
    start -= start > 0 and messages[start - 1] == asked
    recap = [] if loaded else _recap(messages[:start], "The conversation so far")
    told = since(messages, start)
    done = [message for message in messages[start:] if not isinstance(message, UserMessage)]
    work = _recap(done, "Your work so far") if forgetful or not loaded else []
    return [*recap, *told, *work, *([note(_CONTINUE)] if resumed else [])]


def _is_answer(message: Message) -> bool:
    return isinstance(message, AssistantMessage) and not message.tool_calls


def _recap(messages: Sequence[Message], title: str) -> list[UserMessage]:
    lines = (line for message in messages for line in excerpt.lines_of(message))
    runs = itertools.groupby(lines, lambda line: line.source)
    text = "\n".join(row for source, run in runs for row in (f"[{source}]", *(line.text for line in run)))
    if len(text) > _LONGEST_RECAP:
        text = f"{text[: _LONGEST_RECAP // 4]}\n[…]\n{text[-_LONGEST_RECAP * 3 // 4 :]}"
    return [note(f"{title}:\n<transcript>\n{text}\n</transcript>")] if text else []
