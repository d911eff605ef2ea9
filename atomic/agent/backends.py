"""Opens an agent: Atomic's own, or an external one. Neither is imported until it is needed."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING

from atomic.agent.services import Services

if TYPE_CHECKING:
    from atomic.agent.protocol import Agent, AgentOptions, AgentOwner


@contextlib.asynccontextmanager
async def open_agent(
    options: "AgentOptions", history: Sequence[bytes], owner: "AgentOwner", services: Services
) -> AsyncIterator["Agent"]:
    """Give an agent that continues `history`. Leaving the block stops all that it started.

    Raises `InvalidInput` for a wrong tool name, model or option.
    """
    if options.agent is None:
        from atomic.agent.opening import open_native

        async with open_native(options, history, owner, services) as native:
            yield native
    else:
        from atomic.agent.external.agent import open_external

        async with services.session(), open_external(options, history, owner, services) as external:
            yield external
