"""Works out what to send an external agent: all of the conversation that its session has not had yet."""

import itertools
from collections.abc import Sequence

from atomic.agent import excerpt
from atomic.agent.branch import ConversationBranch
from atomic.agent.entries import InputEntry
from atomic.agent.external.vendors.base import Vendor
from atomic.values.errors import StageFailed
from atomic.values.messages import AssistantMessage, Image, Message, Text, UserMessage
from atomic.values.records import Json

_RECAP_CHARACTERS = 300_000
_CONTINUE = (
    "Your work on the task above was interrupted. Continue it, and do not start over. "
    "Before you repeat an action, check whether it already took effect."
)


def note(text: str) -> UserMessage:
    """Return a message that is marked as coming from Atomic."""
    return InputEntry(text, origin="note").message()


def inputs_since(messages: Sequence[Message], start: int) -> list[UserMessage]:
    """Return the messages from `start` on that the agent did not write itself."""
    return [message for message in messages[start:] if isinstance(message, UserMessage)]


def catch_up(
    branch: ConversationBranch, system: str | None, *, has_history: bool, has_latest_work: bool, resumed: bool
) -> list[UserMessage]:
    """Return the messages for a program that has just started, or has dropped a turn.

    It may never have had its prompt, so that is sent again. Unless its session `has_history`, the earlier conversation
    is sent as a transcript. So is its own work on the prompt, unless it `has_latest_work`.
    """
    assert branch.prompt
    messages = branch.messages
    start = _start_of_unanswered(messages, branch.prompt.message())
    unsent = []
    if system and (resumed or not has_history):
        unsent.append(UserMessage.of(f"<instructions>\n{system}\n</instructions>"))
    if not has_history:
        unsent += _recap(messages[:start], "The conversation so far")
    unsent += inputs_since(messages, start)
    if not has_latest_work:
        work = [message for message in messages[start:] if not isinstance(message, UserMessage)]
        unsent += _recap(work, "Your work so far")
    if resumed:
        unsent.append(note(_CONTINUE))
    return unsent


def content_blocks(messages: Sequence[UserMessage], vendor: Vendor, *, takes_images: bool) -> list[Json]:
    """Return messages as the content of one prompt. Raises `StageFailed` for images that the agent does not take."""
    parts = [part for message in messages for part in message.content]
    images = [part for part in parts if isinstance(part, Image)]
    if images and not takes_images:
        raise StageFailed(f"The agent {vendor.name} takes no images.", "agent_failed")
    text = "\n\n".join(part.text for part in parts if isinstance(part, Text))
    blocks = [{"type": "text", "text": vendor.prompt_text(text)}]
    blocks += [{"type": "image", "data": image.data, "mimeType": image.mime_type} for image in images]
    return blocks


def _start_of_unanswered(messages: Sequence[Message], prompt: UserMessage) -> int:
    """Return the position of the latest prompt, or that after the latest answer if this comes later."""
    for position in reversed(range(len(messages))):
        message = messages[position]
        if message == prompt:
            return position
        if isinstance(message, AssistantMessage) and not message.tool_calls:
            return position + 1
    return 0


def _recap(messages: Sequence[Message], title: str) -> list[UserMessage]:
    """Return one note with a transcript of the messages, or none if they have no text. A long one loses its middle."""
    lines = (line for message in messages for line in excerpt.lines_of(message))
    rows = []
    for source, lines_of_source in itertools.groupby(lines, lambda line: line.source):
        rows.append(f"[{source}]")
        rows.extend(line.text for line in lines_of_source)
    text = "\n".join(rows)
    if not text:
        return []
    if len(text) > _RECAP_CHARACTERS:
        text = f"{text[: _RECAP_CHARACTERS // 4]}\n[…]\n{text[-_RECAP_CHARACTERS * 3 // 4 :]}"
    return [note(f"{title}:\n<transcript>\n{text}\n</transcript>")]
