"""Gives an agent the tools of Model Context Protocol servers."""

import contextlib
import importlib
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import trio

from atomic.agent.mcp.config import select_servers
from atomic.agent.mcp.offer import McpTools
from atomic.agent.services import Services
from atomic.values.records import Json


@contextlib.asynccontextmanager
async def open_mcp_tools(
    services: Services,
    cwd: Path,
    selection: Json,
    starting: Callable[[str], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
) -> AsyncIterator[McpTools]:
    """Yield the tools of the servers that a stage's `mcp` option selects.

    Args:
        services: The runtime's services.
        cwd: The stage's folder.
        selection: `None` or `True` is every configured server, and one that fails is reported and left out. A server
            that is asked for, in a list of names or a dict of definitions, must work, or this raises. `False` is none.
        starting: Gives a block, for a description, that lasts while the servers start.
    """
    servers = select_servers(services.settings, services.diagnose, selection, cwd)
    if not servers:
        yield McpTools()
        return
    async with contextlib.AsyncExitStack() as stack:
        with starting("connecting to MCP"):
            # The import takes most of a second, during which a thread lets other runs go on.
            await trio.to_thread.run_sync(importlib.import_module, "atomic.agent.mcp.tools")
            from atomic.agent.mcp.connection import Connector
            from atomic.agent.mcp.tools import open_tools

            connector = Connector(services.nursery, services.processes, services.diagnose)
            required = selection not in (None, True)
            tools = await stack.enter_async_context(open_tools(connector, servers, cwd, required=required))
        yield tools
