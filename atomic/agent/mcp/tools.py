"""Offers an MCP server's tools to an agent, and bounds what they return."""

import base64
import contextlib
import functools
import re
import zlib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import attrs
import trio
from mcp import Client, types

from atomic.agent.mcp.config import Server
from atomic.agent.mcp.connection import Connector, McpConnection
from atomic.agent.mcp.offer import McpTools, ServerOffer
from atomic.agent.tools.images import image_of
from atomic.agent.tools.protocol import Call, Output, Tool, ToolError
from atomic.models.protocol import ToolSpec
from atomic.values import limits
from atomic.values.errors import AtomicError
from atomic.values.messages import Image, Text
from atomic.values.records import Json, dump, load
from atomic.values.secrets import hide_keys

_MOST_IMAGES = 8
"""How many images of one result are shown."""
_MOST_PAGES = 100
"""How many pages of a server's list of tools are read."""
_INSTRUCTION_CHARACTERS = 4000
"""How much of a server's instructions goes into the system prompt."""


@attrs.frozen
class _ServerTool:
    """A tool that runs on an MCP server, which knows it as `name`."""

    spec: ToolSpec
    concurrent: bool
    connection: McpConnection
    name: str

    async def __call__(self, call: Call) -> Output:
        async def progress(progress: float, total: float | None, message: str | None) -> None:
            if message:
                call.progress(f"{message}\n")
            elif total:
                call.progress(f"{progress:g} of {total:g}\n")
            else:
                call.progress(f"{progress:g}\n")

        async def send(client: Client) -> types.CallToolResult:
            return await client.call_tool(self.name, call.arguments, self.connection.server.timeout, progress)

        try:
            return _output_of(await self.connection.request(send, repeatable=False))
        except AtomicError as error:
            raise ToolError(str(error)) from None


def tool_name(server: str, tool: str) -> str:
    """Return the name that the agent sees, which is `mcp__SERVER__TOOL`.

    A name that providers would refuse, or that another pair could have too, is changed and ends in a checksum.
    """
    name = f"mcp__{server}__{tool}"
    ambiguous = "__" in server or server.endswith("_")
    if re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) and not ambiguous:
        return name
    allowed = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)
    checksum = zlib.crc32(ascii((server, tool)).encode())
    return f"{allowed[:55]}_{checksum:08x}"


async def _offer_of(connection: McpConnection) -> ServerOffer:
    instructions = ""

    async def list_tools(client: Client) -> dict[str, types.Tool]:
        nonlocal instructions
        instructions = hide_keys(client.instructions or "").strip()[:_INSTRUCTION_CHARACTERS]
        tools: dict[str, types.Tool] = {}
        if not client.server_capabilities.tools:
            return tools
        cursor = None
        with trio.fail_after(connection.server.startup_timeout):
            for _ in range(_MOST_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools |= {tool.name: tool for tool in page.tools}
                cursor = page.next_cursor
                if not cursor:
                    break
        return tools

    listed = await connection.request(list_tools, repeatable=True)
    offered: list[Tool] = []
    # They are sorted because a provider's prompt cache needs the same tools in the same order.
    for name, tool in sorted(listed.items()):
        if not connection.server.offers(name):
            continue
        schema = {"type": "object", "properties": {}} | tool.input_schema
        spec = ToolSpec(tool_name(connection.server.name, name), tool.description or tool.title or name, schema)
        read_only = bool(tool.annotations and tool.annotations.read_only_hint)
        offered.append(_ServerTool(spec=spec, concurrent=read_only, connection=connection, name=name))
    return ServerOffer(connection.server.name, offered, instructions, functools.partial(_offer_of, connection))


@contextlib.asynccontextmanager
async def open_tools(
    connector: Connector, servers: Sequence[Server], cwd: Path, *, required: bool
) -> AsyncIterator[McpTools]:
    """Start the servers together, and yield their tools.

    If they are `required`, one that fails raises its error. Otherwise it is reported and left out.
    """
    offers: dict[str, ServerOffer] = {}
    failures: list[AtomicError] = []

    async def gather(server: Server) -> None:
        try:
            connection = connector.connection_to(server.expanded(cwd))
            stack.enter_context(connection.held())
            offers[server.name] = await _offer_of(connection)
        except AtomicError as error:
            failures.append(error)

    with contextlib.ExitStack() as stack:
        async with trio.open_nursery() as nursery:
            for server in servers:
                nursery.start_soon(gather, server)
        for failure in failures:
            if required:
                raise failure
            connector.diagnose("mcp.json", str(failure))
        yield McpTools([offers[server.name] for server in servers if server.name in offers])


def _text_or_image(block: types.ContentBlock) -> str | Image:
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


def _repeats(structured: Json, texts: list[str]) -> bool:
    """Tell whether a result's texts hold its structured content already, as the protocol advises."""
    values = [_as_data(text) for text in texts]
    if structured in values:
        return True
    match structured:
        case {"result": value} if len(structured) == 1 and texts:  # Servers wrap in this way what is not an object.
            return value in (*texts, *values, texts, values)
    return False


def _as_data(text: str) -> Json:
    try:
        return load(text)
    except (ValueError, RecursionError):
        return text


def _output_of(result: types.CallToolResult) -> Output:
    """Return a server's result as a tool's output, cut to the limits on text and images."""
    parts = [_text_or_image(block) for block in result.content]
    images = [part for part in parts if isinstance(part, Image)]
    said = [part for part in parts if isinstance(part, str) and part]
    if result.structured_content is not None and not _repeats(result.structured_content, said):
        said.append(dump(result.structured_content).decode())
    text = "\n".join(said)
    most = limits.TOOL_RESULT_CHARACTERS
    if len(text) > most:
        text = f"{hide_keys(text)[:most]}\n[Cut after {most} of {len(text)} characters. Ask for less.]"
    if len(images) > _MOST_IMAGES:
        text += f"\n[Only the first {_MOST_IMAGES} of {len(images)} images are shown.]"
    if not text and not images:
        text = "The tool returned nothing."
    texts = [Text(text)] if text else []
    return Output((*texts, *images[:_MOST_IMAGES]), is_error=result.is_error)
