"""Runs a stage in another coding agent, over the Agent Client Protocol."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from atomic.agent.protocol import Agent, AgentOptions, Host
    from atomic.agent.services import Services


def open_external(
    options: "AgentOptions", history: Sequence[bytes], host: "Host", services: "Services"
) -> "contextlib.AbstractAsyncContextManager[Agent]":
    """The program starts with the first prompt. Raises `InvalidInput` for an option that it cannot honour."""
    from atomic.agent.external.agent import opened

    return opened(options, history, host, services)
