"""Drops lines of old messages when a conversation outgrows its model. It asks no model, and rewrites nothing."""

import re
from collections.abc import Sequence

import attrs
import msgspec

from atomic.agent import excerpt
from atomic.agent.branch import ConversationBranch
from atomic.agent.entries import Compacted
from atomic.agent.events import CompactionEnd, CompactionReason, CompactionStart, Show
from atomic.agent.excerpt import ExcerptLine
from atomic.agent.recorder import ConversationRecorder
from atomic.models.chain import Chain
from atomic.values.messages import Message, ToolResult

_WORTH_BY_KIND = {"user": 100.0, "assistant": 30.0, "call": 30.0, "result": 8.0}
_SIGN_OF_TROUBLE = re.compile(r"error|fail|exception|denied|warning", re.IGNORECASE)
_LONE_LINE_TOKENS = 5
"""A kept line with no kept neighbour also costs the tokens of a gap mark and a heading."""


@attrs.frozen
class CompactionSettings:
    """The `compaction` setting."""

    enabled: bool = True
    """Whether to compact unasked."""
    reserve_tokens: int = 16384
    """The room left for an answer, up to a quarter of the window."""
    before_dearer_price: bool = True
    """Whether to stay below a size from which the model bills every token of a request at a higher rate."""

    def limit(self, context_window: int) -> int:
        """Return the most tokens that a request may have before it is compacted."""
        return context_window - min(self.reserve_tokens, context_window // 4)


class Compactor(msgspec.Struct, frozen=True):
    """Compacts one agent's conversation, and shows that it does."""

    _settings: CompactionSettings
    _recorder: ConversationRecorder
    _show: Show

    async def fit(self, model: Chain) -> None:
        """Compact to half of the limit, if the next request would be over it."""
        room = model.context_window
        if self._settings.before_dearer_price:
            room = min(room, model.dearer_above or room)
        limit = self._settings.limit(room)
        tokens = self._recorder.branch.tokens
        if self._settings.enabled and tokens > limit:
            await self.compact("threshold", limit / 2 / tokens)

    async def after_overflow(self) -> bool:
        """Halve a conversation that the provider found too long, and tell whether anything was dropped."""
        return self._settings.enabled and await self.compact("overflow", 0.5) is not None

    async def compact(self, reason: CompactionReason, share: float, query: str = "") -> CompactionEnd | None:
        """Keep about `share` of the messages' size. Returns `None` if nothing can be dropped."""
        branch = self._recorder.branch
        tokens_before = branch.tokens
        entry = plan(branch, branch.estimate * share, query)
        if entry is None:
            return None
        self._show(CompactionStart(reason))
        try:
            await self._recorder.record(entry)
        finally:
            ended = CompactionEnd(reason, tokens_before, branch.tokens)
            self._show(ended)
        return ended


def plan(branch: ConversationBranch, target: float, query: str = "") -> Compacted | None:
    """Return the entry that brings the messages down to about `target` estimated tokens, or `None` if no line can go.

    The newest messages stay whole, and so does every line of the latest prompt and of unanswered messages.
    """
    whole = branch.whole_messages
    old_count = _count_older(whole, target / 2)
    if old_count >= len(whole) - 1:  # The latest turn, whose results the model has yet to see, may take more room.
        old_count = min(old_count, _count_older(whole, target * 0.9))
    lines = branch.lines(old_count)

    kept = set(_prompt_lines(branch, lines))
    if old_count == len(whole):
        kept.update(_unanswered_lines(lines))
    room = target - sum(map(excerpt.message_tokens, whole[old_count:]))
    room = max(room - sum(lines[number].tokens for number in kept), room / 4)

    ranked = _ranked(lines, query)
    for number in ranked:
        cost = lines[number].tokens
        if number - 1 not in kept and number + 1 not in kept:
            cost += _LONE_LINE_TOKENS
        if number not in kept and cost <= room:
            kept.add(number)
            room -= cost
    if len(kept) >= len(ranked):
        return None
    return Compacted(old_count, _ranges(sorted(kept)))


def _count_older(messages: Sequence[Message], room: float) -> int:
    """Return how many messages lie before the newest that fit in `room`. A result is never parted from its call."""
    count = len(messages)
    for position in reversed(range(len(messages))):
        room -= excerpt.message_tokens(messages[position])
        if room < 0:
            break
        if not isinstance(messages[position], ToolResult):
            count = position
    return count


def _prompt_lines(branch: ConversationBranch, lines: Sequence[ExcerptLine]) -> range:
    """Return the numbers of the latest prompt's lines, which are none if the prompt is still a whole message."""
    if branch.prompt is None:
        return range(0)
    wanted = list(excerpt.lines_of(branch.prompt.message()))
    for start in reversed(range(len(lines) - len(wanted) + 1)):
        if lines[start] == wanted[0] and lines[start : start + len(wanted)] == wanted:
            return range(start, start + len(wanted))
    return range(0)


def _unanswered_lines(lines: Sequence[ExcerptLine]) -> range:
    """Return the numbers of the user's lines at the very end."""
    start = len(lines)
    while start > 0 and lines[start - 1].kind == "user":
        start -= 1
    return range(start, len(lines))


def _ranked(lines: Sequence[ExcerptLine], query: str) -> list[int]:
    """Return line numbers, best first: people's words, then the agent's, then the ends and errors of tool output."""
    words = set(re.findall(r"\w{4,}", query.lower()) or query.lower().split())

    def worth(number: int) -> float:
        line = lines[number]
        recency = 1 + 2 * number / len(lines)
        value = _WORTH_BY_KIND[line.kind] * recency
        if line.kind == "result":
            value /= 1 + line.depth / 3
            if _SIGN_OF_TROUBLE.search(line.text):
                value += 10
        else:
            value /= 1 + line.depth / 30
        if line.kind != "user":
            value /= 1 + line.tokens / 100
        matches = sum(word in line.text.lower() for word in words)
        return value + 1000 * matches

    numbers = [number for number, line in enumerate(lines) if line.kind != "gap"]
    return sorted(numbers, key=worth, reverse=True)


def _ranges(numbers: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """Return sorted numbers as half-open ranges."""
    ranges: list[tuple[int, int]] = []
    for number in numbers:
        start = number
        if ranges and ranges[-1][1] == number:
            start, _ = ranges.pop()
        ranges.append((start, number + 1))
    return tuple(ranges)
