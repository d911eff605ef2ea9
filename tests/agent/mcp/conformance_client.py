"""Atomic's MCP client, as the conformance suite runs it: with its server's URL as the last argument.

It does what a user would: run a stage that calls every tool, and log in whenever Atomic says to.
"""

import json
import os
import sys
import webbrowser
from pathlib import Path

import httpx2
import trio

from atomic.agent.mcp import open_mcp_tools
from atomic.agent.mcp.config import named_servers
from atomic.agent.mcp.oauth import log_in
from atomic.agent.services import Services
from atomic.agent.tools.protocol import Call, ToolError
from atomic.values.errors import Blocked
from atomic.values.settings import Settings, agent_dir, write_config

MOST_LOGINS = 3


def definition(url):
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    if "client_id" not in context:
        is_old = os.environ["MCP_CONFORMANCE_SCENARIO"].endswith("metadata-backcompat")  # Its issuer breaks RFC 8414.
        return {"url": url, "oauth": {"acceptOtherIssuer": is_old}}
    metadata = httpx2.get(httpx2.URL(url).copy_with(path="/.well-known/oauth-protected-resource/mcp")).json()
    issuer = metadata["authorization_servers"][0]
    return {
        "url": url,
        "oauth": {"issuer": issuer, "clientId": context["client_id"], "clientSecret": context["client_secret"]},
    }


async def call_every_tool(services):
    async with open_mcp_tools(services, Path.cwd(), ["suite"]) as tools:
        for tool in tools:
            arguments = dict.fromkeys(tool.spec.parameters.get("required", ()), 2)
            print((await tool(Call("1", arguments))).text)


async def main(url):
    write_config(agent_dir() / "mcp.json", {"mcpServers": {"suite": definition(url)}})
    webbrowser.open = lambda address: httpx2.get(address, follow_redirects=True)
    settings = Settings.load(Path.cwd())
    async with trio.open_nursery() as nursery:
        services = Services(settings, nursery)
        for _ in range(MOST_LOGINS):
            try:
                await call_every_tool(services)
                break
            except (Blocked, ToolError) as error:
                if "atomic mcp-login suite" not in str(error):
                    raise
                await log_in(*named_servers(settings, ["suite"]))
        nursery.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(main, sys.argv[-1])
