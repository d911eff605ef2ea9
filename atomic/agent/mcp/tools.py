"""Offers an MCP server's tools to an agent, and bounds what they return."""

import base64
import contextlib
import re
import zlib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import attrs
import trio
from mcp import Client, types

from atomic.agent.mcp.config import Server
from atomic.agent.mcp.connection import Connection
from atomic.agent.services import Services
from atomic.agent.tools.images import image_of
from atomic.agent.tools.protocol import Call, Output, Tool, ToolError
from atomic.models.protocol import ToolSpec
from atomic.values import limits
from atomic.values.errors import AtomicError
from atomic.values.messages import Image, Text
from atomic.values.records import dump
from atomic.values.secrets import hide_keys

IMAGE_LIMIT = 8
_PAGE_LIMIT = 100


@attrs.frozen
class _ServerTool:
    spec: ToolSpec
    concurrent: bool
    connection: Connection
    name: str

    async def __call__(self, call: Call) -> Output:
        async def progress(progress: float, total: float | None, message: str | None) -> None:
            call.progress((message or f"{progress:g}" + (f" of {total:g}" if total else "")) + "\n")

        async def send(client: Client) -> types.CallToolResult:
            return await client.call_tool(self.name, call.arguments, self.connection.server.timeout, progress)

        try:
            return output_of(await self.connection.request(send, repeatable=False))
        except AtomicError as error:
            raise ToolError(str(error)) from None


def tool_name(server: str, tool: str) -> str:
    """`mcp__SERVER__TOOL`. A name that providers would refuse is changed, and gets a checksum that keeps it apart."""
    name = f"mcp__{server}__{tool}"
    if re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) and "__" not in server + "_":
        return name
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:55] + f"_{zlib.crc32(ascii((server, tool)).encode()):08x}"


async def _tools_of(connection: Connection) -> list[Tool]:
    async def listed(client: Client) -> dict[str, types.Tool]:
        tools: dict[str, types.Tool] = {}
        cursor = None
        with trio.fail_after(connection.server.startup_timeout):
            for _ in range(_PAGE_LIMIT if client.server_capabilities.tools else 0):
                page = await client.list_tools(cursor=cursor)
                tools |= {tool.name: tool for tool in page.tools}
                if not (cursor := page.next_cursor):
                    break
        return tools

    offered: list[Tool] = []
    # Sorted, because a provider's prompt cache needs the same tools in the same order.
    for name, tool in sorted((await connection.request(listed, repeatable=True)).items()):
        schema = {"type": "object", "properties": {}} | tool.input_schema
        spec = ToolSpec(tool_name(connection.server.name, name), tool.description or tool.title or name, schema)
        offered.append(_ServerTool(spec, bool(tool.annotations and tool.annotations.read_only_hint), connection, name))
    return offered


@contextlib.asynccontextmanager
async def open_tools(
    services: Services, servers: Sequence[Server], cwd: Path, *, required: bool
) -> AsyncIterator[list[Tool]]:
    """Starts the servers together."""
    tools: dict[str, list[Tool]] = {}
    failures: list[AtomicError] = []

    async def gather(server: Server) -> None:
        try:
            connection = Connection.shared(services, server, cwd)
            stack.enter_context(connection.held())
            tools[server.name] = await _tools_of(connection)
        except AtomicError as error:
            failures.append(error)

    with contextlib.ExitStack() as stack:
        async with trio.open_nursery() as nursery:
            for server in servers:
                nursery.start_soon(gather, server)
        for failure in failures:
            if required:
                raise failure
            services.diagnose("mcp.json", str(failure))
        yield [tool for server in servers for tool in tools.get(server.name, ())]


def _part(block: types.ContentBlock) -> str | Image:
    content = block.resource if isinstance(block, types.EmbeddedResource) else block
    match content:
        case types.TextContent(text=text) | types.TextResourceContents(text=text):
            return text
        case types.ResourceLink():
            return f"[Resource {content.name}: {content.uri}]"
        case types.ImageContent(data=data) | types.BlobResourceContents(blob=data):
            with contextlib.suppress(ValueError):
                if image := image_of(base64.b64decode(data)):
                    return image
    return f"[Left out: {content.mime_type or 'binary'} data that is too large, or of a kind that cannot be shown.]"


def output_of(result: types.CallToolResult) -> Output:
    parts = list(map(_part, result.content))
    images = [part for part in parts if isinstance(part, Image)]
    text = "\n".join(part for part in parts if isinstance(part, str))
    if not text and result.structured_content is not None:
        text = dump(result.structured_content).decode()
    if (size := len(text)) > limits.TOOL_RESULT_CHARACTERS:
        most = limits.TOOL_RESULT_CHARACTERS
        text = f"{hide_keys(text)[:most]}\n[Cut after {most} of {size} characters. Ask for less.]"
    if len(images) > IMAGE_LIMIT:
        text += f"\n[Only the first {IMAGE_LIMIT} of {len(images)} images are shown.]"
    words = [Text(text or "The tool returned nothing.")] if text or not images else []
    return Output((*words, *images[:IMAGE_LIMIT]), is_error=result.is_error)
