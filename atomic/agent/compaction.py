"""Chooses the lines to drop when a conversation outgrows its model. It asks no model, and rewrites nothing."""

import itertools
import re
from collections.abc import Sequence

import attrs

from atomic.agent import excerpt
from atomic.agent.branch import ConversationBranch
from atomic.agent.entries import Compacted
from atomic.agent.excerpt import Line
from atomic.values.messages import Message, ToolResult

_WORTH = {"user": 100.0, "assistant": 30.0, "call": 30.0, "result": 8.0}
_TROUBLE = re.compile(r"error|fail|exception|denied|warning", re.IGNORECASE)
_MARKS = 5  # The tokens of the gap mark and the heading that a lone line brings with it.


@attrs.frozen
class CompactionSettings:
    enabled: bool = True
    """Whether to compact unasked."""
    reserve_tokens: int = 16384
    """The room left for an answer, up to a quarter of the window."""

    def limit(self, context_window: int) -> int:
        return context_window - min(self.reserve_tokens, context_window // 4)


def plan(branch: ConversationBranch, target: float, query: str = "") -> Compacted | None:
    """Brings the messages down to about `target` estimated tokens, or returns `None` if no line can go.

    The newest messages stay whole, and so does every line of the latest prompt and of unanswered messages.
    """
    whole = branch.whole_messages
    count = _older(whole, target / 2)
    if count >= len(whole) - 1:  # The latest turn, whose results the model has yet to see, may take more.
        count = min(count, _older(whole, target * 0.9))
    lines = branch.lines(count)
    pinned = set(_prompt_lines(branch, lines))
    if count == len(whole):
        pinned.update(itertools.takewhile(lambda number: lines[number].kind == "user", reversed(range(len(lines)))))
    room = target - sum(map(excerpt.message_tokens, whole[count:]))
    room = max(room - sum(lines[number].tokens for number in pinned), room / 4)
    kept = set(pinned)
    ranked = _ranked(lines, query)
    for number in ranked:
        cost = lines[number].tokens + (0 if number - 1 in kept or number + 1 in kept else _MARKS)
        if number not in kept and cost <= room:
            kept.add(number)
            room -= cost
    return Compacted(count, _ranges(sorted(kept))) if len(kept) < len(ranked) else None


def _older(messages: Sequence[Message], room: float) -> int:
    """How many messages lie before the newest that fit in `room`. A result is never parted from its call."""
    count = len(messages)
    for position in reversed(range(len(messages))):
        room -= excerpt.message_tokens(messages[position])
        if room < 0:
            break
        if not isinstance(messages[position], ToolResult):
            count = position
    return count


def _prompt_lines(branch: ConversationBranch, lines: Sequence[Line]) -> range:
    """Where the latest prompt lies among the lines."""
    wanted = list(excerpt.lines_of(branch.prompt.message())) if branch.prompt else []
    for start in reversed(range(len(lines) - len(wanted) + 1) if wanted else ()):
        if lines[start] == wanted[0] and lines[start : start + len(wanted)] == wanted:
            return range(start, start + len(wanted))
    return range(0)


def _ranked(lines: Sequence[Line], query: str) -> list[int]:
    """Line numbers, best first: people's words, then the agent's, then the ends and the errors of tool output."""
    words = set(re.findall(r"\w{4,}", query.lower()) or query.lower().split())

    def worth(number: int) -> float:
        line = lines[number]
        value = _WORTH[line.kind] * (1 + 2 * number / len(lines))
        value /= 1 + line.depth / (3 if line.kind == "result" else 30)
        if line.kind == "result" and _TROUBLE.search(line.text):
            value += 10
        if line.kind != "user":
            value /= 1 + line.tokens / 100
        return value + 1000 * sum(word in line.text.lower() for word in words)

    return sorted((number for number, line in enumerate(lines) if line.kind != "gap"), key=worth, reverse=True)


def _ranges(numbers: Sequence[int]) -> tuple[tuple[int, int], ...]:
    ranges: list[tuple[int, int]] = []
    for number in numbers:
        start = ranges.pop()[0] if ranges and ranges[-1][1] == number else number
        ranges.append((start, number + 1))
    return tuple(ranges)
