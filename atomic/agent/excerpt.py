"""Turns old messages into lines, of which compaction keeps some, word for word."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import msgspec

from atomic.values.messages import Image, Message, Text, Thinking, ToolCall, ToolResult, UserMessage

Kind = Literal["user", "assistant", "call", "result", "gap"]
IMAGE_TOKENS = 1500
_HEADING = "[Note from Atomic] The conversation so far, with lines dropped to fit. What remains is word for word.\n"


class ExcerptLine(msgspec.Struct, frozen=True):
    """One line of a message, which a compaction keeps or drops as a whole."""

    kind: Kind
    source: str
    """Who wrote it, shown above each run of lines."""
    text: str
    depth: int = 0
    """How far it lies from the nearer end of its message."""
    image: Image | None = None

    @property
    def tokens(self) -> float:
        """An estimate of what the line costs, with its newline."""
        if self.image:
            return IMAGE_TOKENS
        return tokens_in(self.text) + 0.25


GAP = ExcerptLine("gap", "", "[…]")


def tokens_in(text: str) -> float:
    """Estimate the tokens of a text from its bytes, so that the estimate holds for other scripts too."""
    return len(text.encode(errors="replace")) / 4


def message_tokens(message: Message) -> float:
    """Estimate the tokens of a message."""
    total = 4.0
    for part in message.content:
        if isinstance(part, Image):
            total += IMAGE_TOKENS
        elif isinstance(part, ToolCall):
            total += tokens_in(part.arguments)
        else:
            total += tokens_in(part.text)
    return total


def lines_of(message: Message) -> Iterator[ExcerptLine]:
    """Yield the lines of a message, without its thoughts.

    Stored compactions refer to these lines by number, so a change here changes what old conversations hold.
    """
    kind: Kind
    if isinstance(message, ToolResult):
        kind = "result"
        source = f"{message.name} error" if message.is_error else f"{message.name} result"
    else:
        kind = "user" if isinstance(message, UserMessage) else "assistant"
        source = message.tag
    for part in message.content:
        match part:
            case Text(text):
                rows = text.split("\n")
                for number, row in enumerate(rows):
                    yield ExcerptLine(kind, source, row, depth=min(number, len(rows) - 1 - number))
            case Image():
                yield ExcerptLine(kind, source, "[image]", image=part)
            case ToolCall(_, name, arguments):
                yield ExcerptLine("call", "tool call", f"{name} {arguments}")
            case Thinking():
                pass


def keep(lines: Sequence[ExcerptLine], ranges: Iterable[tuple[int, int]]) -> list[ExcerptLine]:
    """Return the lines in `ranges`, with a mark wherever some are gone."""
    kept: list[ExcerptLine] = []
    reached = 0
    for start, end in (*ranges, (len(lines), len(lines))):
        if start > reached:
            kept.append(GAP)
        kept += lines[start:end]
        reached = end
    return kept


def as_message(lines: Sequence[ExcerptLine]) -> UserMessage:
    """Return the one message in which the model is sent the kept lines."""
    rows = [_HEADING]
    source = ""
    for line in lines:
        if line.source and line.source != source:
            source = line.source
            rows.append(f"[{source}]")
        rows.append(line.text)
    return UserMessage((Text("\n".join(rows)), *(line.image for line in lines if line.image)))
