"""The socket through which an agent's shell reaches its own stage, and nothing else of Atomic."""

import contextlib
import functools
import os
import socket
from collections.abc import Iterator, Mapping
from pathlib import Path

import trio

from atomic.actors.core import Supervisor
from atomic.agent.tools.protocol import Call, Tool, ToolError
from atomic.system.jsonrpc import METHOD_NOT_FOUND, Lines, Peer, RpcError
from atomic.system.sockets import accept_forever, private_folder
from atomic.values import limits
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.records import Json


@contextlib.contextmanager
def serving_commands(commands: Mapping[str, Tool], supervisor: Supervisor) -> Iterator[Path]:
    """Serve the commands as JSON-RPC methods while the block lasts, and yield the path of their socket."""

    async def serve(stream: trio.SocketStream) -> None:
        async with stream:
            await Peer(Lines(stream, limits.STAGE_SOCKET_REQUEST_BYTES), functools.partial(_perform, commands)).run()

    async def accept() -> None:
        with accepting:
            await accept_forever(listener, serve)

    path = private_folder() / f"{os.urandom(12).hex()}.stage"
    accepting = trio.CancelScope()
    listening = socket.socket(socket.AF_UNIX)
    listening.bind(str(path))
    listening.listen()
    listener = trio.SocketListener(trio.socket.from_stdlib_socket(listening))
    supervisor.start(accept)
    try:
        yield path
    finally:
        accepting.cancel()
        path.unlink(missing_ok=True)


async def _perform(commands: Mapping[str, Tool], method: str, params: Json) -> str:
    if method not in commands:
        offered = ", ".join("send" if name == "intercom" else name for name in commands) or "none"
        raise RpcError(METHOD_NOT_FOUND, f"This stage cannot use {method!r}. Its commands: {offered}.")
    if not isinstance(params, dict):
        raise InvalidInput(f"{method} takes a JSON object.")
    try:
        output = await commands[method](Call(method, params))
    except ToolError as error:
        raise AtomicError(str(error)) from None
    if output.is_error:
        raise AtomicError(output.text)
    return output.text
