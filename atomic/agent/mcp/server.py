"""Serves tools over the Model Context Protocol. The `mcp` package takes most of a second to import, and is not used."""

import contextlib
import contextvars
import itertools
import os
from collections.abc import Awaitable, Sequence
from importlib.metadata import version

import attrs
import msgspec
import trio

from atomic.agent.tools.protocol import Call, Output, Tool
from atomic.system.jsonrpc import INVALID_PARAMS, Disconnected, Lines, Peer, RpcError, Send, Transport, no_methods
from atomic.values.records import Json, load, to_json
from atomic.values.secrets import hide_keys
from atomic.values.spelling import did_you_mean

VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
"""The versions of the protocol that are served, the newest first."""

_HEARTBEAT_SECONDS = 15.0
"""The longest time between the progress reports that keep a client from giving up on a long call."""


@attrs.frozen
class ToolServer:
    """The tools to serve, and what clients are told of the server."""

    tools: Sequence[Tool]
    name: str = "atomic"
    instructions: str | None = None
    listed: trio.Event = attrs.field(factory=trio.Event, init=False)
    """Set once a client has asked for the tools."""


@attrs.frozen
class McpClient:
    """The client that made a tool call."""

    _peer: Peer
    _capabilities: dict[str, Json]
    _send: Send | None
    """The stream of the call's own HTTP request. Other transports have one stream, which the peer knows."""

    @property
    def can_elicit(self) -> bool:
        """Whether the client can show its user a form."""
        modes = self._capabilities.get("elicitation")
        return isinstance(modes, dict) and (not modes or "form" in modes)

    async def elicit(self, message: str, schema: Json) -> dict[str, Json] | None:
        """Ask the client's user to fill in a flat object, and return it. Cancelling this closes the form.

        The result is `None` if the user declines, or cannot be asked.
        """
        if not self.can_elicit:
            return None
        form = {"message": message, "requestedSchema": schema}
        try:
            result = await self._peer.call("elicitation/create", form, send=self._send)
        except (RpcError, Disconnected):
            return None
        match result:
            case {"action": "accept", "content": dict(content)}:
                return content
            case {"action": "accept"}:
                return {}
        return None

    async def report_progress(self, token: Json, texts: trio.MemoryReceiveChannel[str]) -> None:
        """Tell the client of each text, and of the call being alive when there is none, until this is cancelled."""
        with contextlib.suppress(Disconnected):
            for count in itertools.count(1):
                report = {"progressToken": token, "progress": count}
                with trio.move_on_after(_HEARTBEAT_SECONDS):
                    report["message"] = await texts.receive()
                await self._peer.notify("notifications/progress", report, send=self._send)


_CALLER = contextvars.ContextVar[McpClient]("caller")
_REQUEST_STREAM = contextvars.ContextVar[Send | None]("request stream")


def caller() -> McpClient:
    """Return the client that called the served tool which is now running."""
    return _CALLER.get()


class ClientSession:
    """Answers the MCP requests of one client."""

    def __init__(self, server: ToolServer, transport: Transport) -> None:
        self._server = server
        self._tools = {tool.spec.name: tool for tool in server.tools}
        self._capabilities: dict[str, Json] = {}
        self._peer = Peer(transport, self._answer, _ignore, cancel_method="notifications/cancelled")

    async def run(self) -> None:
        """Serve the transport until the client goes away, and then cancel its calls."""
        _REQUEST_STREAM.set(None)
        await self._peer.run()

    async def handle(self, message: Json, send: Send) -> None:
        """Handle a message that came by HTTP. Its reply, progress reports and questions all go to `send`."""
        _REQUEST_STREAM.set(send)
        await self._peer.handle(message, send)

    async def _answer(self, method: str, params: Json) -> Json:
        match method, params:
            case "initialize", {"protocolVersion": version, "capabilities": dict(capabilities)}:
                self._capabilities = capabilities
                return self._describe_server(version)
            case "ping", _:
                return {}
            case "tools/list", _:
                self._server.listed.set()
                return {"tools": [_describe_tool(tool) for tool in self._tools.values()]}
            case "tools/call", {"name": str(name)} if isinstance(params.get("arguments") or {}, dict):
                if name not in self._tools:
                    raise RpcError(INVALID_PARAMS, f"There is no tool {name!r}.{did_you_mean(name, self._tools)}")
                return _call_result(await self._call_tool(self._tools[name], params))
            case "initialize" | "tools/call", _:
                raise RpcError(INVALID_PARAMS, f"The parameters of {method} are malformed.")
        return await no_methods(method, params)

    def _describe_server(self, wanted_version: Json) -> Json:
        description: Json = {
            "protocolVersion": wanted_version if wanted_version in VERSIONS else VERSIONS[0],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": self._server.name, "version": version("atomic-runtime")},
        }
        if self._server.instructions:
            description["instructions"] = self._server.instructions
        return description

    async def _call_tool(self, tool: Tool, params: Json) -> Output:
        texts, unreported = trio.open_memory_channel[str](16)

        def progress(text: str) -> None:
            with contextlib.suppress(trio.WouldBlock):  # A slow client misses reports, and does not slow the tool.
                texts.send_nowait(hide_keys(text))

        client = McpClient(self._peer, self._capabilities, _REQUEST_STREAM.get())
        _CALLER.set(client)
        call = Call(f"call_{os.urandom(8).hex()}", params.get("arguments") or {}, progress)
        async with trio.open_nursery() as nursery:
            match params:
                case {"_meta": {"progressToken": token}}:
                    nursery.start_soon(client.report_progress, token, unreported)
            output = await outcome(tool(call))
            nursery.cancel_scope.cancel()
        return output


async def _ignore(_method: str, _params: Json) -> None:
    """Drop a notification. The only one that matters here is a cancellation, which the peer handles."""


async def outcome(work: Awaitable[Output]) -> Output:
    """Return the output of a tool's call. If the tool raises, return an output that reports the error."""
    try:
        return await work
    except (Exception, SystemExit) as error:
        return Output.of_error(error)


def _describe_tool(tool: Tool) -> Json:
    return {"name": tool.spec.name, "description": tool.spec.description, "inputSchema": tool.spec.parameters}


def _call_result(output: Output) -> Json:
    result = {"content": [to_json(part) for part in output.content_without_keys()], "isError": output.is_error}
    match output.details:
        case {"structuredContent": dict(data)}:
            result["structuredContent"] = data
    return result


def parse(data: bytes) -> Json:
    """Return the decoded JSON, or `None` if the data is not JSON."""
    try:
        return load(data)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None


async def serve_stream(server: ToolServer, stream: trio.abc.Stream) -> None:
    """Serve one client, with a message on each line, until it goes away. Its calls are then cancelled."""
    await ClientSession(server, Lines(stream)).run()


async def serve_stdio(server: ToolServer) -> None:
    """Serve one client on this process's standard input and output.

    From now on whatever the process prints goes to standard error, so that it cannot break a message.
    """
    incoming = os.dup(0)
    outgoing = os.dup(1)
    os.dup2(2, 1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    async with trio.StapledStream(trio.lowlevel.FdStream(outgoing), trio.lowlevel.FdStream(incoming)) as stream:
        await serve_stream(server, stream)
