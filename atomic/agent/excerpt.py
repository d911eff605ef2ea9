"""Old messages as lines, of which compaction keeps some, word for word."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import attrs

from atomic.values.messages import Image, Message, Text, Thinking, ToolCall, ToolResult, UserMessage

Kind = Literal["user", "assistant", "call", "result", "gap"]
IMAGE_TOKENS = 1500
_HEADING = "[Note from Atomic] The conversation so far, with lines dropped to fit. What remains is word for word.\n"


@attrs.frozen
class Line:
    kind: Kind
    source: str
    """Who wrote it, shown above each run of lines."""
    text: str
    depth: int = 0
    """How far it lies from the nearer end of its message."""
    image: Image | None = None

    @property
    def tokens(self) -> float:
        return IMAGE_TOKENS if self.image else tokens_in(self.text) + 0.25


GAP = Line("gap", "", "[…]")


def tokens_in(text: str) -> float:
    """An estimate, from bytes so that it holds for other scripts too."""
    return len(text.encode(errors="replace")) / 4


def message_tokens(message: Message) -> float:
    total = 4.0
    for part in message.content:
        if isinstance(part, Image):
            total += IMAGE_TOKENS
        else:
            total += tokens_in(part.arguments if isinstance(part, ToolCall) else part.text)
    return total


def lines_of(message: Message) -> Iterator[Line]:
    """Stored compactions count these lines, so a change here changes what old conversations hold."""
    kind: Kind
    if isinstance(message, ToolResult):
        kind, source = "result", f"{message.name} {'error' if message.is_error else 'result'}"
    else:
        kind = "user" if isinstance(message, UserMessage) else "assistant"
        source = message.tag
    for part in message.content:
        match part:
            case Text(text):
                rows = text.split("\n")
                yield from (Line(kind, source, row, min(n, len(rows) - 1 - n)) for n, row in enumerate(rows))
            case Image():
                yield Line(kind, source, "[image]", image=part)
            case ToolCall(_, name, arguments):
                yield Line("call", "tool call", f"{name} {arguments}")
            case Thinking():
                pass


def keep(lines: Sequence[Line], ranges: Iterable[tuple[int, int]]) -> list[Line]:
    """The lines in `ranges`, with a mark wherever some are gone."""
    kept: list[Line] = []
    reached = 0
    for start, end in (*ranges, (len(lines), len(lines))):
        if start > reached:
            kept.append(GAP)
        kept += lines[start:end]
        reached = end
    return kept


def as_message(lines: Sequence[Line]) -> UserMessage:
    rows, source = [_HEADING], ""
    for line in lines:
        if line.source and line.source != source:
            source = line.source
            rows.append(f"[{source}]")
        rows.append(line.text)
    return UserMessage((Text("\n".join(rows)), *(line.image for line in lines if line.image)))
