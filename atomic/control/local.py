"""The private Unix socket on which a process serves its runs to the user's other processes."""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import trio

from atomic.actors.core import lone
from atomic.control.rpc import Client, Connection
from atomic.control.table import Elsewhere, Operation
from atomic.journal.store import Owner
from atomic.system.jsonrpc import Disconnected, Lines, RpcError
from atomic.values.errors import (
    AtomicError,
    WorkflowRunControlError,
    WorkflowRunControlUnavailableError,
    WorkflowRunOwnershipError,
)
from atomic.values.records import Json

if TYPE_CHECKING:
    from atomic.control.base import Operations

PATIENCE = 30.0
"""Seconds to wait for an owner that does not answer. It is longer than a lease, so a frozen one is replaced."""


class NotHere(AtomicError):
    """This process was sent a request for a run that it does not have."""

    code = "not_here"


async def serve(runtime: "Operations", stream: trio.SocketStream) -> None:
    def runtime_for(_operation: Operation, meta: Json) -> object:
        meta = meta if isinstance(meta, dict) else {}
        return runtime.acting_as(str(meta.get("actor", "program")), forwarded=bool(meta.get("forwarded")))

    async with stream:
        await Connection(Lines(stream), runtime_for).serve()


@contextlib.asynccontextmanager
async def reach(owner: Owner, actor: str) -> AsyncIterator[Client]:
    """Raises `NotHere` if the owner is not listening."""
    try:
        if not owner.socket or owner.host != os.uname().nodename:
            raise FileNotFoundError
        stream = await trio.open_unix_socket(owner.socket)
    except OSError:
        raise NotHere(f"Process {owner.pid} on {owner.host} cannot be reached.") from None
    client = Client(Lines(stream), {"actor": actor, "forwarded": True})
    try:
        async with stream, trio.open_nursery() as nursery:
            nursery.start_soon(client.run)
            yield client
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise lone(group) from None


async def forward(
    runtime: "Operations", operation: Operation, request: Json, elsewhere: Elsewhere, began: float
) -> tuple[Json] | None:
    """The owner's reply, or nothing if the operation should be tried afresh."""
    run_id, owner = elsewhere.run_id, elsewhere.owner
    if runtime.forwarded:
        raise NotHere(f"Process {owner.pid} has run {run_id}.")
    holder = f"Process {owner.pid} on {owner.host} has run {run_id[:8]}"
    if trio.current_time() > began + PATIENCE:
        raise WorkflowRunOwnershipError(f"{holder}, and cannot be reached from here.", run_id)
    try:
        with trio.move_on_after(PATIENCE):
            async with reach(owner, runtime.actor) as client:
                return (await client.call(operation, request | {"runId": run_id}),)
    except (NotHere, RpcError, WorkflowRunControlUnavailableError) as error:
        if isinstance(error, RpcError) and error.code != NotHere.code:
            raise
        await trio.sleep(min(0.25, 0.005 + (trio.current_time() - began) / 4))
        return None
    except Disconnected:
        if operation.name != "answer" or request.get("promptId"):  # Without an id it might answer the next question.
            return None
    if (await runtime.host.find(run_id)).owner != owner and operation.name != "answer":
        return None
    unknown = f"{holder}, and did not reply. The outcome is unknown: see `atomic status {run_id[:8]}` before you retry."
    raise WorkflowRunControlError(unknown, run_id)
