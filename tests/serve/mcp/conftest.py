import contextlib
import json
import os

import httpx2
import pytest
import trio
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.support import ATOMIC


class Workflows:
    """The `workflow` tool, through the official client."""

    def __init__(self, client, cli):
        self.client, self._cli = client, cli

    async def __call__(self, action, *, fails=False, **fields):
        result = await self.client.call_tool("workflow", {"action": action, **fields})
        text = result.content[0].text
        assert (result.is_error, len(text.encode()) <= 24_000) == (fails, True), text
        reply = json.loads(text)
        assert result.structured_content == (reply if isinstance(reply, dict) else {"result": reply})
        if isinstance(reply, dict) and reply.get("ownerPid"):
            self._cli.detached.append(reply["ownerPid"])
        return reply["error"]["message"] if fails else reply

    async def until(self, run, *statuses):
        for _ in range(100):
            if (reply := await self("await", runId=run["runId"], waitMs=1000))["status"] in statuses:
                return reply
            await trio.sleep(0.1)
        raise AssertionError(reply)


@pytest.fixture
def connect(cli):
    """Starts the real `atomic mcp`."""

    @contextlib.asynccontextmanager
    async def connected(way="stdio", **options):
        async with contextlib.AsyncExitStack() as stack:
            transport = StdioServerParameters(command=ATOMIC, args=["mcp"], env=dict(os.environ))
            if way == "http":
                ready = json.loads(cli.start("mcp", "--port=0", "--json").stdout.readline())
                http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {ready['token']}"}, timeout=60)
                transport = streamable_http_client(ready["url"], http_client=await stack.enter_async_context(http))
            yield Workflows(await stack.enter_async_context(Client(transport, **options)), cli)

    return connected
