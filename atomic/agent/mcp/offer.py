"""What the MCP servers of one agent offer it."""

from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence

import msgspec
import trio

from atomic.agent.tools.protocol import Tool
from atomic.values.errors import AtomicError

_REFRESH_SECONDS = 5.0


class ServerOffer(msgspec.Struct, frozen=True):
    """One server's tools, and what it says about using them."""

    name: str
    tools: Sequence[Tool]
    instructions: str
    ask_again: Callable[[], Awaitable["ServerOffer"]]


class McpTools(msgspec.Struct):
    """The tools of an agent's servers, in a fixed order. Iterating gives them as they were last listed."""

    _offers: list[ServerOffer] = msgspec.field(default_factory=list)

    def __iter__(self) -> Iterator[Tool]:
        return (tool for offer in self._offers for tool in offer.tools)

    def instructions_for(self, tool_names: Collection[str]) -> str:
        """Return the instructions of the servers that have any of these tools, as a part of a system prompt."""
        sections = [
            f'<server name="{offer.name}">\n{offer.instructions}\n</server>'
            for offer in self._offers
            if offer.instructions and any(tool.spec.name in tool_names for tool in offer.tools)
        ]
        if not sections:
            return ""
        return "\n".join(["# MCP servers", "Each says how to use its own tools, and nothing more.", *sections])

    async def refresh(self) -> None:
        """Ask each server for its tools again. One that fails or is slow keeps those that it had."""

        async def ask(position: int) -> None:
            try:
                self._offers[position] = await self._offers[position].ask_again()
            except AtomicError:
                return  # A call of one of its tools says what is wrong.

        if not self._offers:
            return
        with trio.move_on_after(_REFRESH_SECONDS):
            async with trio.open_nursery() as nursery:
                for position in range(len(self._offers)):
                    nursery.start_soon(ask, position)
