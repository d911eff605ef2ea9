"""The tool server, against the official client."""

import contextlib
import sys
from pathlib import Path

import httpx2
import pytest
import trio
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

from atomic.agent.mcp.listening import serve_command, serve_http
from atomic.agent.mcp.server import ToolServer, caller
from atomic.agent.tools.function import function_tool
from atomic.system.sockets import private_folder
from tests.support import eventually


def served(effects):
    async def greet(greeting: str) -> str:
        """Greets the user by name."""
        form = {"type": "object", "properties": {"name": {"type": "string"}}}
        answer = await caller().elicit("Who are you?", form)
        return f"{greeting}, {answer['name'] if answer else 'stranger'}"

    def fail() -> str:
        raise OSError("The disk is full.")

    async def linger() -> str:
        try:
            effects.append("began")
            await trio.sleep_forever()
        finally:
            effects.append("stopped")

    return ToolServer([function_tool(each) for each in (greet, fail, linger)])


@contextlib.asynccontextmanager
async def connected(server, way, **options):
    if way == "http":
        async with serve_http(server) as endpoint:
            headers = {"Authorization": f"Bearer {endpoint.token}"}
            async with (
                httpx2.AsyncClient(headers=headers) as http,
                Client(streamable_http_client(endpoint.url, http_client=http), **options) as client,
            ):
                yield client
    else:
        async with (
            serve_command(server, private_folder()) as (command, *args),
            Client(StdioServerParameters(command=command, args=args), **options) as client,
        ):
            yield client


@pytest.mark.parametrize("way", ["http", "command"])
async def test_a_client_lists_calls_answers_and_cancels(way, effects):
    async def answer(_context, params):
        return types.ElicitResult(action="accept", content={"name": f"Ada ({params.message})"})

    async with connected(served(effects), way, elicitation_callback=answer) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["greet", "fail", "linger"]
        greeted = await client.call_tool("greet", {"greeting": "Hi\u2028你好"})
        assert greeted.content[0].text == "Hi\u2028你好, Ada (Who are you?)"
        for name, words in (("fail", "The disk is full."), ("greet", "greeting")):
            failed = await client.call_tool(name, {})
            assert failed.is_error and words in failed.content[0].text
        async with trio.open_nursery() as nursery:
            nursery.start_soon(client.call_tool, "linger", {})
            await eventually(lambda: effects)
            nursery.cancel_scope.cancel()
        await eventually(lambda: effects == ["began", "stopped"])


async def test_a_client_that_cannot_ask_its_user_is_not_asked(effects):
    async with connected(served(effects), "http") as client:
        assert (await client.call_tool("greet", {"greeting": "Hi"})).content[0].text == "Hi, stranger"


@pytest.mark.parametrize("way", ["http", "command"])
async def test_a_question_can_be_answered_after_the_call_that_asked_it_has_ended(way, effects, nursery):
    shown, call_ended = trio.Event(), trio.Event()

    async def ask_later() -> str:
        async def ask():
            effects.append(await caller().elicit("Ship?", {"type": "object", "properties": {}}))

        nursery.start_soon(ask)
        await shown.wait()
        return "Asked."

    async def answer(_context, _params):
        shown.set()
        await call_ended.wait()
        return types.ElicitResult(action="accept", content={"ship": True})

    async with connected(ToolServer([function_tool(ask_later)]), way, elicitation_callback=answer) as client:
        await client.call_tool("ask_later", {})
        call_ended.set()
        await eventually(lambda: effects == [{"ship": True}])


async def test_http_refuses_a_wrong_token_a_web_page_and_nonsense(effects):
    call = b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "linger"}}'
    async with serve_http(served(effects)) as endpoint, httpx2.AsyncClient() as http:
        token = {"Authorization": f"Bearer {endpoint.token}"}
        attempts = [({}, call), ({"Authorization": "Bearer guess"}, call), (token | {"Origin": "null"}, call)]
        attempts += [(token, b"{"), (token, call), (token | {"Mcp-Session-Id": "old"}, call)]
        replies = [await http.post(endpoint.url, headers=headers, content=body) for headers, body in attempts]
    assert ([reply.status_code for reply in replies], effects) == ([401, 401, 403, 400, 400, 404], [])


async def test_a_tool_that_prints_does_not_break_stdio():
    Path("serve.py").write_text(
        "import trio\n"
        "from atomic.agent.mcp.server import ToolServer, serve_stdio\n"
        "from atomic.agent.tools.function import function_tool\n"
        "def noisy() -> str:\n"
        "    print('noise', end='', flush=True)\n"
        "    return 'signal'\n"
        "trio.run(serve_stdio, ToolServer([function_tool(noisy)]))\n"
    )
    async with Client(StdioServerParameters(command=sys.executable, args=["serve.py"])) as client:
        assert (await client.call_tool("noisy", {})).content[0].text == "signal"
