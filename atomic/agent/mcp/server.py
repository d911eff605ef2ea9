"""Serves tools over the Model Context Protocol. The `mcp` package takes most of a second to import, and is not used."""

import contextlib
import contextvars
import itertools
import os
from collections.abc import Awaitable, Callable, Sequence

import attrs
import msgspec
import trio

from atomic.agent.tools.protocol import Call, Output, Tool
from atomic.system import jsonrpc
from atomic.system.jsonrpc import Disconnected, Lines, RpcError, refusal
from atomic.values.records import Json, dump, load, to_json
from atomic.values.secrets import hide_keys
from atomic.values.spelling import did_you_mean

VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_HEARTBEAT = 15.0
"""Seconds between the progress reports that keep a client from giving up on a long call."""

Send = Callable[[Json], Awaitable[None]]


@attrs.frozen
class ToolServer:
    tools: Sequence[Tool]
    name: str = "atomic"
    instructions: str | None = None
    listed: trio.Event = attrs.field(factory=trio.Event, init=False)
    """Set once a client has asked for the tools."""


@attrs.frozen
class Caller:
    """The client whose call is running."""

    _connection: "Connection"
    _send: Send

    @property
    def can_elicit(self) -> bool:
        offered = self._connection.capabilities.get("elicitation")
        return isinstance(offered, dict) and (not offered or "form" in offered)

    async def elicit(self, message: str, schema: Json) -> dict[str, Json] | None:
        """Asks the client's user to fill in a flat object. `None` if they decline, or cannot be asked."""
        if not self.can_elicit:
            return None
        reply = await self._connection.call(
            "elicitation/create", {"message": message, "requestedSchema": schema}, self._send
        )
        match reply:
            case {"result": {"action": "accept"} as result}:
                return content if isinstance(content := result.get("content"), dict) else {}
        return None


_CALLER = contextvars.ContextVar[Caller]("caller")


def caller() -> Caller:
    """For use inside a served tool."""
    return _CALLER.get()


class Connection:
    """One client. Over HTTP each request has a stream of its own, so each message comes with the way to reply."""

    def __init__(self, server: ToolServer) -> None:
        self._server = server
        self._tools = {tool.spec.name: tool for tool in server.tools}
        self.capabilities: dict[str, Json] = {}
        self._ids = itertools.count(1)
        self._asked: dict[int, trio.MemorySendChannel[Json]] = {}
        self._running: dict[str | int, trio.CancelScope] = {}

    async def call(self, method: str, params: Json, send: Send) -> Json:
        number = next(self._ids)
        self._asked[number], replies = trio.open_memory_channel[Json](1)
        try:
            await send({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
            return await replies.receive()
        except trio.Cancelled:  # So that the client closes its form.
            gone = contextlib.suppress(trio.ClosedResourceError, trio.BrokenResourceError)
            with trio.move_on_after(1, shield=True), gone:
                await send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": number}})
            raise
        finally:
            del self._asked[number]

    async def handle(self, message: Json, send: Send) -> None:
        match message:
            case {"method": str(method), "id": str() | int() as number}:
                scope = self._running[number] = trio.CancelScope()
                try:
                    with scope:
                        result = await self._answer(method, message.get("params") or {}, send)
                        await send({"jsonrpc": "2.0", "id": number, "result": result})
                except RpcError as error:
                    await send(refusal(number, error.number, str(error)))
                finally:
                    self._running.pop(number, None)
            case {"method": "notifications/cancelled", "params": {"requestId": str() | int() as number}}:
                if number in self._running:
                    self._running[number].cancel()
            case {"method": str()}:
                pass
            case {"id": int(number)} if number in self._asked:
                with contextlib.suppress(trio.WouldBlock):
                    self._asked[number].send_nowait(message)
            case {"result": _} | {"error": _}:
                pass
            case _:
                await send(refusal(None, jsonrpc.INVALID_REQUEST, "Send one JSON-RPC object."))

    async def _answer(self, method: str, params: Json, send: Send) -> Json:
        match method, params:
            case "initialize", {"protocolVersion": wanted, "capabilities": dict(capabilities)}:
                from importlib.metadata import version

                self.capabilities, server = capabilities, self._server
                return {
                    "protocolVersion": wanted if wanted in VERSIONS else VERSIONS[0],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": server.name, "version": version("atomic-runtime")},
                } | ({"instructions": server.instructions} if server.instructions else {})
            case "ping", _:
                return {}
            case "tools/list", _:
                self._server.listed.set()
                specs = [tool.spec for tool in self._tools.values()]
                return {
                    "tools": [
                        {"name": s.name, "description": s.description, "inputSchema": s.parameters} for s in specs
                    ]
                }
            case "tools/call", {"name": str(name)} if isinstance(params.get("arguments") or {}, dict):
                if name not in self._tools:
                    raise RpcError(
                        jsonrpc.INVALID_PARAMS, f"There is no tool {name!r}.{did_you_mean(name, self._tools)}"
                    )
                return _result(await self._run(self._tools[name], params, send))
            case "initialize" | "tools/call", _:
                raise RpcError(jsonrpc.INVALID_PARAMS, f"The parameters of {method} are malformed.")
        return await jsonrpc.no_methods(method, params)

    async def _run(self, tool: Tool, params: Json, send: Send) -> Output:
        news, unread = trio.open_memory_channel[str](16)

        def progress(text: str) -> None:
            with contextlib.suppress(trio.WouldBlock):
                news.send_nowait(hide_keys(text))

        async def report(token: Json) -> None:
            for count in itertools.count(1):
                update = {"progressToken": token, "progress": count}
                with trio.move_on_after(_HEARTBEAT):
                    update["message"] = await unread.receive()
                await send({"jsonrpc": "2.0", "method": "notifications/progress", "params": update})

        _CALLER.set(Caller(self, send))
        async with trio.open_nursery() as nursery:
            match params:
                case {"_meta": {"progressToken": token}}:
                    nursery.start_soon(report, token)
            output = await outcome(tool(Call(f"call_{os.urandom(8).hex()}", params.get("arguments") or {}, progress)))
            nursery.cancel_scope.cancel()
        return output


async def outcome(work: Awaitable[Output]) -> Output:
    """The tool's output, or else its failure as one."""
    try:
        return await work
    except (Exception, SystemExit) as error:
        return Output.of_error(error)


def _result(output: Output) -> Json:
    result = {"content": list(map(to_json, output.content_without_keys())), "isError": output.is_error}
    match output.details:
        case {"structuredContent": dict(data)}:
            result["structuredContent"] = data
    return result


def parse(data: bytes) -> Json:
    """`None` for what is not JSON."""
    try:
        return load(data)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None


async def serve_stream(server: ToolServer, stream: trio.abc.Stream) -> None:
    """Serves one client until it goes away, and then cancels its calls."""
    connection, lines = Connection(server), Lines(stream)
    outgoing, unsent = trio.open_memory_channel[Json](16)

    async def write() -> None:
        """One task writes, so that a cancelled call never leaves half a line."""
        async for message in unsent:
            with contextlib.suppress(Disconnected):
                await lines.send(dump(message))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(write)
        with contextlib.suppress(Disconnected):
            while True:
                nursery.start_soon(connection.handle, parse(await lines.receive()), outgoing.send)
        nursery.cancel_scope.cancel()


async def serve_stdio(server: ToolServer) -> None:
    """From now on whatever this process prints goes to standard error, so that it cannot break a message."""
    incoming, outgoing = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    async with trio.StapledStream(trio.lowlevel.FdStream(outgoing), trio.lowlevel.FdStream(incoming)) as stream:
        await serve_stream(server, stream)
