"""Sends a request to the process that has the run: over its private socket, or else through the journal's inbox."""

import contextlib
import os
from collections.abc import AsyncIterator

import attrs
import trio

from atomic.actors.core import unwrapped
from atomic.actors.journal_writer import in_thread
from atomic.control.caller import Caller
from atomic.control.host import Elsewhere, Host
from atomic.control.rpc import Client
from atomic.control.table import Operation
from atomic.journal.store import Owner
from atomic.system.jsonrpc import REFUSED, Disconnected, Lines, RpcError
from atomic.values.errors import (
    AtomicError,
    WorkflowRunControlError,
    WorkflowRunControlUnavailableError,
    WorkflowRunOwnershipError,
)
from atomic.values.records import Json, dump, load

OWNER_REPLY_SECONDS = 30.0
"""How long to wait for an owner that does not answer. It is longer than a lease, so a frozen one is replaced."""
FORMER_OWNER_REPLY_SECONDS = 3.0
"""How long to wait for the reply of an owner that has let go of the run, as it does to quit or cancel it."""


class NotHere(AtomicError):
    """This process was sent a request for a run that it does not have."""

    code = "not_here"


class Unreachable(NotHere):
    """The owner has no socket that this process can open."""


@attrs.frozen
class OwnerReply:
    """What the owner answered, as JSON."""

    result: Json


@contextlib.asynccontextmanager
async def reach(owner: Owner, actor: str) -> AsyncIterator[Client]:
    """Open a client on the owner's socket. Raises `Unreachable` if the owner is not listening on this machine."""
    unreachable = f"Process {owner.pid} on {owner.host} cannot be reached."
    if not owner.socket or owner.host != os.uname().nodename:
        raise Unreachable(unreachable)
    try:
        stream = await trio.open_unix_socket(owner.socket)
    except OSError:
        raise Unreachable(unreachable) from None
    client = Client(Lines(stream), {"actor": actor, "forwarded": True})
    with unwrapped():
        async with stream, trio.open_nursery() as nursery:
            nursery.start_soon(client.run)
            yield client
            nursery.cancel_scope.cancel()


async def _send_through_inbox(
    owner: Owner, host: Host, caller: Caller, operation: Operation, request: Json, deadline: float
) -> Json:
    """Leave a request in the owner's inbox, and return the result.

    Raises `NotHere` if the owner never read the request, and `Disconnected` if it did and gave no reply.
    """
    request_id = os.urandom(16).hex()
    run_id = request["runId"]
    body = dump({"operation": operation.name, "actor": caller.actor, "request": request})
    if not await in_thread(host.store.post, request_id, run_id, owner, body):
        raise NotHere("It has let go of the run.")
    try:
        reply = await _poll_for_reply(host, owner, run_id, request_id, deadline)
    finally:
        with trio.CancelScope(shield=True):
            unread = await in_thread(host.store.withdraw, request_id)
    if reply is None and unread:
        raise NotHere("It did not read its inbox.")
    if reply is None:
        raise Disconnected("It did not reply.")
    answer = load(reply)
    if error := answer.get("error"):
        raise RpcError(REFUSED, error["message"], error).typed()
    return answer["result"]


async def _poll_for_reply(host: Host, owner: Owner, run_id: str, request_id: str, deadline: float) -> bytes | None:
    """Return the reply to a request in the inbox, or `None` if there is none in time."""
    pause = 0.003
    still_owns = True
    while trio.current_time() < deadline:
        pause = min(0.1, pause * 1.5)
        await trio.sleep(pause)
        reply = await in_thread(host.store.reply_to, request_id)
        if reply is not None:
            return reply
        if still_owns and (await host.find(run_id)).owner != owner:
            still_owns = False
            deadline = trio.current_time() + FORMER_OWNER_REPLY_SECONDS
    return None


async def _send(owner: Owner, host: Host, caller: Caller, operation: Operation, request: Json) -> Json:
    """Send a request over the owner's socket, or else through its inbox, and return the result."""
    if owner == host.owner:
        raise NotHere("It is changing hands in this process.")
    deadline = trio.current_time() + OWNER_REPLY_SECONDS
    try:
        with trio.move_on_at(deadline):
            async with reach(owner, caller.actor) as client:
                return await client.call(operation, request)
    except Unreachable:
        return await _send_through_inbox(owner, host, caller, operation, request, deadline)
    raise Disconnected("It did not reply.")


def _is_repeatable(operation: Operation, request: Json) -> bool:
    """Return whether doing it twice is the same as once. An answer without an id might go to the next question."""
    if operation.name in ("pause", "quit", "cancel", "resume"):
        return not (request.get("stageId") or request.get("message"))
    return not operation.mutates or operation.name == "relay" or bool(request.get("promptId"))


async def forward(
    host: Host, caller: Caller, operation: Operation, request: Json, elsewhere: Elsewhere, began: float
) -> OwnerReply | None:
    """Send a request to the run's owner, and return its reply, or `None` if the operation should be tried afresh.

    `began` is the time of the first try, on Trio's clock. Raises `WorkflowRunOwnershipError` if the owner cannot be
    reached, and `WorkflowRunControlError` if it may have acted and did not reply.
    """
    run_id = elsewhere.run_id
    owner = elsewhere.owner
    deadline = began + OWNER_REPLY_SECONDS
    if caller.forwarded:
        raise NotHere(f"Process {owner.pid} has run {run_id}.")
    holder = f"Process {owner.pid} on {owner.host} has run {run_id[:8]}"
    if trio.current_time() > deadline:
        raise WorkflowRunOwnershipError(f"{holder}, and cannot be reached from here.", run_id)
    try:
        return OwnerReply(await _send(owner, host, caller, operation, request | {"runId": run_id}))
    except (NotHere, RpcError, WorkflowRunControlUnavailableError) as error:
        if isinstance(error, RpcError) and error.code != NotHere.code:
            raise
        await trio.sleep(min(0.25, 0.005 + (trio.current_time() - began) / 4))
        return None
    except Disconnected:
        repeatable = _is_repeatable(operation, request)
        if repeatable and (trio.current_time() < deadline or (await host.find(run_id)).owner != owner):
            return None
    unknown = f"{holder}, and did not reply. The outcome is unknown: see `atomic status {run_id[:8]}` before you retry."
    raise WorkflowRunControlError(unknown, run_id)
