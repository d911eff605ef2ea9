"""For commands that an agent runs: they speak to its stage, and never open the journal."""

import os

import trio

from atomic.actors.core import lone
from atomic.system.jsonrpc import Disconnected, Lines, Peer, RpcError
from atomic.system.sockets import STAGE_SOCKET
from atomic.values.errors import InvalidInput
from atomic.values.records import Json


def in_stage() -> bool:
    """Return whether this process was started from the shell of a workflow's stage."""
    return bool(os.environ.get(STAGE_SOCKET))


def call_stage(command: str, /, **arguments: Json) -> str:
    """Call one of the stage's `commands` with these arguments, and return its result. This starts Trio, and blocks.

    A result that is no text comes back as JSON text.

    Raises:
        InvalidInput: This process is not in a stage's shell.
        Disconnected: The stage is no longer at work.
        AtomicError: The command refused, or failed.
    """
    if not in_stage():
        raise InvalidInput(f"{command} works only in the shell of a workflow's stage.")
    try:
        return trio.run(_call, command, arguments)
    except BaseExceptionGroup as group:
        error = lone(group)
        if isinstance(error, RpcError):
            raise error.typed() from None
        raise error from None


async def _call(command: str, arguments: Json) -> str:
    try:
        stream = await trio.open_unix_socket(os.environ[STAGE_SOCKET])
    except OSError as error:
        raise Disconnected(f"The stage that started this shell is not at work: {error.strerror}.") from None
    async with stream, trio.open_nursery() as nursery:
        peer = Peer(Lines(stream))
        nursery.start_soon(peer.run)
        reply = await peer.call(command, arguments)
        nursery.cancel_scope.cancel()
    return str(reply)
