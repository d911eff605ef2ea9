"""How a file's bytes differ from the text that a model is shown, and how a change keeps what was not shown.

A problem is described in words that follow the file's name, with what to do about it.
"""

import collections
import re
from collections.abc import Iterable, Sequence

from atomic.agent.tools.protocol import ToolError
from atomic.values.messages import AssistantMessage, Message, ToolResult
from atomic.values.secrets import MARK, hide_keys

_BOM = "\ufeff"
_INVISIBLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ufeff]|\r(?!\n)")
"""Control characters and rare line separators. `read` passes them on, but a model easily drops them from a copy."""


class FormLost(Exception):
    """New content cannot be stored without losing something that its writer could not see."""


def not_text(data: bytes) -> str | None:
    """Return why these bytes cannot be changed as text, if they cannot."""
    if b"\0" in data:
        return "is binary or UTF-16. Change it with a command that knows its format."
    try:
        data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        return (
            f"is not UTF-8: line {line} has the byte 0x{data[error.start]:02X}, and such bytes are shown as \ufffd."
            " Change it with a command that names its encoding."
        )
    return None


def hidden_content(data: bytes) -> str | None:
    """Return why the text that is shown of these bytes must never be stored in their place, if it must not."""
    if problem := not_text(data):
        return problem
    if _count_secrets(data.decode()):
        return (
            f"holds a secret, which is shown as {MARK}. Change it with edit, and copy it with cp, to keep the secret."
        )
    return None


def in_form_of(old: str, content: str) -> str:
    """Return `content` with the byte order mark, the line endings and the final newline, or lack of one, of `old`.

    Raises `FormLost` if `old` has mixed line endings, or invisible characters that `content` lacks.
    """
    if not content:
        return content
    crlf_count = old.count("\r\n")
    if 0 < crlf_count < old.count("\n"):
        raise FormLost("mixes CRLF and LF line endings, which read does not show. Change it with edit.")
    if not old.endswith("\n"):
        content = re.sub(r"\r?\n\Z", "", content)
    elif not content.endswith("\n"):
        content += "\n"
    if crlf_count:
        content = re.sub(r"\r?\n", "\r\n", content)
    if old.startswith(_BOM) and not content.startswith(_BOM):
        content = _BOM + content
    lost = collections.Counter(_INVISIBLE.findall(old)) - collections.Counter(_INVISIBLE.findall(content))
    if lost:
        names = ", ".join(f"U+{ord(character):04X}" for character in lost)
        raise FormLost(f"has invisible characters that your content lacks ({names}). Change it with edit.")
    return content


def check_secrets_survive(before: str, after: str, removed: Iterable[str]) -> None:
    """Refuse an edit that changes a secret which the `removed` texts do not spell out, or that copies its mark."""
    secrets = _count_secrets(before)
    if not secrets:
        return
    if _count_secrets(after) < secrets - sum(map(_count_secrets, removed)):
        raise ToolError(f"oldText also matches inside a secret, which is shown as {MARK}, so nothing was changed.")
    if after.count(MARK) > before.count(MARK):
        raise ToolError(f"newText holds {MARK}, which only stands for a secret of this file, so nothing was changed.")


def _count_secrets(text: str) -> int:
    return hide_keys(text).count(MARK) - text.count(MARK)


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
