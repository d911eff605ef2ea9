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

PATIENCE = 30.0
"""Seconds to wait for an owner that does not answer. It is longer than a lease, so a frozen one is replaced."""
LAST_WORD = 3.0
"""Seconds to wait for the reply of an owner that has let go of the run, as it does to quit or cancel it."""


class NotHere(AtomicError):
    """This process was sent a request for a run that it does not have."""

    code = "not_here"


class Unreachable(NotHere):
    """The owner has no socket that this process can open."""


@attrs.frozen
class Reply:
    """What the owner answered, as JSON."""

    result: Json


@contextlib.asynccontextmanager
async def reach(owner: Owner, actor: str) -> AsyncIterator[Client]:
    """Raises `NotHere` if the owner is not listening."""
    try:
        if not owner.socket or owner.host != os.uname().nodename:
            raise FileNotFoundError
        stream = await trio.open_unix_socket(owner.socket)
    except OSError:
        raise Unreachable(f"Process {owner.pid} on {owner.host} cannot be reached.") from None
    client = Client(Lines(stream), {"actor": actor, "forwarded": True})
    with unwrapped():
        async with stream, trio.open_nursery() as nursery:
            nursery.start_soon(client.run)
            yield client
            nursery.cancel_scope.cancel()


async def _write_to(
    owner: Owner, host: Host, caller: Caller, operation: Operation, request: Json, deadline: float
) -> Json:
    """Raises `NotHere` if the owner never saw the letter, and `Disconnected` if it did and gave no reply."""
    letter_id, run_id = os.urandom(16).hex(), request["runId"]
    body = dump({"operation": operation.name, "actor": caller.actor, "request": request})
    if not await in_thread(host.store.post, letter_id, run_id, owner, body):
        raise NotHere("It has let go of the run.")
    reply, pause, let_go = None, 0.003, False
    try:
        while reply is None and trio.current_time() < deadline:
            await trio.sleep(pause := min(0.1, pause * 1.5))
            reply = await in_thread(host.store.reply_to, letter_id)
            if reply is None and not let_go and (let_go := (await host.find(run_id)).owner != owner):
                deadline = trio.current_time() + LAST_WORD
    finally:
        with trio.CancelScope(shield=True):
            unread = await in_thread(host.store.withdraw, letter_id)
    if reply is None:
        raise NotHere("It did not read its inbox.") if unread else Disconnected("It did not reply.")
    if error := (found := load(reply)).get("error"):
        raise RpcError(REFUSED, error["message"], error).typed()
    return found["result"]


async def _send(owner: Owner, host: Host, caller: Caller, operation: Operation, request: Json) -> Json:
    if owner == host.owner:
        raise NotHere("It is changing hands in this process.")
    deadline = trio.current_time() + PATIENCE
    try:
        with trio.move_on_at(deadline):
            async with reach(owner, caller.actor) as client:
                return await client.call(operation, request)
    except Unreachable:
        return await _write_to(owner, host, caller, operation, request, deadline)
    raise Disconnected("It did not reply.")


def _is_repeatable(operation: Operation, request: Json) -> bool:
    """Whether doing it twice is the same as once. An answer without an id might go to the next question."""
    if operation.name in ("pause", "quit", "cancel", "resume"):
        return not (request.get("stageId") or request.get("message"))
    return not operation.mutates or operation.name == "relay" or bool(request.get("promptId"))


async def forward(
    host: Host, caller: Caller, operation: Operation, request: Json, elsewhere: Elsewhere, began: float
) -> Reply | None:
    """The owner's reply, or nothing if the operation should be tried afresh."""
    run_id, owner = elsewhere.run_id, elsewhere.owner
    if caller.forwarded:
        raise NotHere(f"Process {owner.pid} has run {run_id}.")
    holder = f"Process {owner.pid} on {owner.host} has run {run_id[:8]}"
    if trio.current_time() > began + PATIENCE:
        raise WorkflowRunOwnershipError(f"{holder}, and cannot be reached from here.", run_id)
    try:
        return Reply(await _send(owner, host, caller, operation, request | {"runId": run_id}))
    except (NotHere, RpcError, WorkflowRunControlUnavailableError) as error:
        if isinstance(error, RpcError) and error.code != NotHere.code:
            raise
        await trio.sleep(min(0.25, 0.005 + (trio.current_time() - began) / 4))
        return None
    except Disconnected:
        repeatable = _is_repeatable(operation, request)
        if repeatable and (trio.current_time() < began + PATIENCE or (await host.find(run_id)).owner != owner):
            return None
    unknown = f"{holder}, and did not reply. The outcome is unknown: see `atomic status {run_id[:8]}` before you retry."
    raise WorkflowRunControlError(unknown, run_id)
