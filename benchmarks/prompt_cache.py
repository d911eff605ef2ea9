"""A simulation of Anthropic's prompt cache, by its documented rules. Four bytes of JSON count as a token."""

import hashlib
import json
import math
from collections.abc import Iterator
from typing import Any

import attrs

WRITE_PRICE = 1.25
READ_PRICE = 0.1
"""Prices are multiples of that of plain input."""
SMALLEST_ENTRY_TOKENS = 1024
LIFETIME_SECONDS = 300
MOST_BREAKPOINTS = 4
LOOKBACK_BLOCKS = 20
"""How far before a breakpoint an entry is looked for."""


@attrs.frozen
class Block:
    """A tool, a part of the system prompt, or a part of a message."""

    prefix: str
    """A hash of the request up to the end of this block."""
    tokens: float
    is_breakpoint: bool
    is_fixed: bool
    """Whether it is a tool or an instruction, and no part of the task or the work."""


@attrs.frozen
class Charge:
    """What one request is billed, in tokens at the price of plain input."""

    fixed: float
    """For its tools and its system prompt."""
    total: float
    written: tuple[str, ...]
    """The entries that can be read once its answer has begun."""


class PromptCache:
    """The entries of one account and one model."""

    def __init__(self) -> None:
        self._expiries: dict[str, float] = {}

    def charge(self, body: dict[str, Any], now: float) -> Charge:
        """Return what a Messages request costs that arrives now."""
        blocks = _blocks(body)
        breakpoints = [position for position, block in enumerate(blocks) if block.is_breakpoint]
        if len(breakpoints) > MOST_BREAKPOINTS:
            raise ValueError(f"A request may have {MOST_BREAKPOINTS} breakpoints, and this has {len(breakpoints)}.")
        searched = {position for end in breakpoints for position in range(max(0, end - LOOKBACK_BLOCKS + 1), end + 1)}
        hits = [position for position in searched if self._expiries.get(blocks[position].prefix, -math.inf) > now]
        read_to = max(hits, default=-1)
        for position in hits:
            self._expiries[blocks[position].prefix] = now + LIFETIME_SECONDS
        written = [
            end
            for end in breakpoints
            if end > read_to and sum(block.tokens for block in blocks[: end + 1]) >= SMALLEST_ENTRY_TOKENS
        ]
        written_to = max(written, default=-1)

        fixed = total = 0.0
        for position, block in enumerate(blocks):
            price = 1.0
            if position <= read_to:
                price = READ_PRICE
            elif position <= written_to:
                price = WRITE_PRICE
            total += block.tokens * price
            fixed += block.tokens * price if block.is_fixed else 0
        return Charge(fixed, total, tuple(blocks[end].prefix for end in written))

    def begin_answer(self, charge: Charge, now: float) -> None:
        """Make the entries that a request wrote readable."""
        self._expiries.update(dict.fromkeys(charge.written, now + LIFETIME_SECONDS))


def _blocks(body: dict[str, Any]) -> list[Block]:
    digest = hashlib.sha256()
    blocks = []
    for place, content in _contents(body):
        text = json.dumps(
            {key: value for key, value in content.items() if key != "cache_control"}, separators=(",", ":")
        )
        digest.update(f"{place} {text}".encode())
        is_fixed = place in ("tools", "system") or content.get("text", "").startswith("<environment>")
        blocks.append(Block(digest.hexdigest(), len(text) / 4, "cache_control" in content, is_fixed))
    if "cache_control" in body:
        blocks[-1] = attrs.evolve(blocks[-1], is_breakpoint=True)
    return blocks


def _contents(body: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each block in the order of caching, with its place and the options that it depends on."""
    options = json.dumps([body.get("tool_choice"), body.get("thinking")])
    places = [("tools", body.get("tools", [])), ("system", body.get("system", []))]
    places += [(f"{message['role']} {options}", message["content"]) for message in body["messages"]]
    for place, content in places:
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            yield place, block
