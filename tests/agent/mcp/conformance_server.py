"""Serves the tools that the conformance suite calls with Atomic's MCP server, and runs the given command against it.

The suite cannot send a token, so a relay in front of the server adds that one header, and changes nothing else.
"""

import base64
import functools
import re
import sys

import trio

from atomic.agent.mcp.listening import serve_http
from atomic.agent.mcp.server import ToolServer, caller
from atomic.agent.tools.function import function_tool
from atomic.agent.tools.protocol import Call, Output, ToolError
from atomic.models.protocol import ToolSpec
from atomic.values.messages import Image

PNG = Image(base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode(), "image/png")
TITLED = [{"const": "value1", "title": "First"}, {"const": "value2", "title": "Second"}]
OPTIONS = {"type": "string", "enum": ["option1", "option2", "option3"]}


async def ask(message, **fields):
    return f"Answered: {await caller().elicit(message, {'type': 'object', 'properties': fields})}"


async def simple_text():
    return "Some text."


async def image_content():
    return PNG


async def error_handling():
    raise ToolError("This tool always fails.")


async def tool_with_progress(call: Call):
    for step in ("One", "Two", "Three"):
        call.progress(step)
        await trio.sleep(0.05)
    return "Done."


async def elicitation(message: str):
    return await ask(message, username={"type": "string"}, email={"type": "string"})


async def elicitation_sep1034_defaults():
    return await ask(
        "Check these.",
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    )


async def elicitation_sep1330_enums():
    return await ask(
        "Choose.",
        untitledSingle=OPTIONS,
        titledSingle={"type": "string", "oneOf": TITLED},
        legacyEnum={"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
        untitledMulti={"type": "array", "items": OPTIONS},
        titledMulti={"type": "array", "items": {"anyOf": TITLED}},
    )


class ToolWithFullSchema:
    concurrent = False
    spec = ToolSpec(
        "json_schema_2020_12_tool",
        "Has a schema with definitions.",
        {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "type": "object",
            "$defs": {"address": {"type": "object", "properties": {"city": {"type": "string"}}}},
            "properties": {"address": {"$ref": "#/$defs/address"}},
            "additionalProperties": False,
        },
    )

    async def __call__(self, call):
        return Output.of("Done.")


def tools():
    functions = (simple_text, image_content, error_handling, tool_with_progress, elicitation)
    for function in (*functions, elicitation_sep1034_defaults, elicitation_sep1330_enums):
        function.__doc__ = "A tool for the conformance suite."
        yield function_tool(function, name=f"test_{function.__name__}")
    yield ToolWithFullSchema()


async def relay(address, client):
    with_token = rb"\g<0>Authorization: Bearer %s\r\n" % address.token.encode()

    async def copy(source, target):
        try:
            async for data in source:
                await target.send_all(re.sub(rb"\A[A-Z]+ /mcp HTTP/1.1\r\n", with_token, data))
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            pass
        nursery.cancel_scope.cancel()

    port = int(re.search(r":(\d+)/", address.url)[1])
    async with await trio.open_tcp_stream("127.0.0.1", port) as server, trio.open_nursery() as nursery:
        nursery.start_soon(copy, client, server)
        nursery.start_soon(copy, server, client)


async def main(command):
    async with serve_http(ToolServer(list(tools()))) as address, trio.open_nursery() as nursery:
        serve = functools.partial(trio.serve_tcp, functools.partial(relay, address), 0, host="127.0.0.1")
        [listener] = await nursery.start(serve)
        url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}/mcp"
        done = await trio.run_process([*command, "--url", url], check=False)
        nursery.cancel_scope.cancel()
    return done.returncode


if __name__ == "__main__":
    sys.exit(trio.run(main, sys.argv[1:]))
