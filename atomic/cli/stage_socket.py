"""For commands that an agent runs: they speak to its stage, and never open the journal."""

import os

import trio

from atomic.actors.core import lone
from atomic.system.jsonrpc import Disconnected, Lines, Peer, RpcError
from atomic.system.sockets import STAGE_SOCKET
from atomic.values.errors import InvalidInput
from atomic.values.records import Json


def in_stage() -> bool:
    return bool(os.environ.get(STAGE_SOCKET))


def call_stage(command: str, /, **arguments: Json) -> str:
    """Calls one of the stage's `commands`. A result that is no text comes back as JSON."""
    if not in_stage():
        raise InvalidInput(f"{command} works only in the shell of a workflow's stage.")
    try:
        return trio.run(_call, command, arguments)
    except BaseExceptionGroup as group:
        error = lone(group)
        raise (error.typed() if isinstance(error, RpcError) else error) from None


async def _call(command: str, arguments: Json) -> str:
    try:
        stream = await trio.open_unix_socket(os.environ[STAGE_SOCKET])
    except OSError as error:
        raise Disconnected(f"The stage that started this shell is not at work: {error.strerror}.") from None
    async with stream, trio.open_nursery() as nursery:
        nursery.start_soon((peer := Peer(Lines(stream))).run)
        reply = await peer.call(command, arguments)
        nursery.cancel_scope.cancel()
    return str(reply)
