"""Intercom's operations. The rest of Intercom loads when the first message or mailbox needs it."""

import os
from typing import TYPE_CHECKING, Annotated

import msgspec

from atomic.actors.journal_writer import in_thread
from atomic.actors.requests import Post
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.operations import post_mortem
from atomic.control.operations.declaring import RunId, operation
from atomic.control.operations.plans import wake_waiting_nodes
from atomic.intercom.messages import Sent, as_json
from atomic.journal import addresses, mail
from atomic.journal.events import Attachment, Posted
from atomic.journal.state import RunState
from atomic.values.errors import InvalidInput
from atomic.values.records import Json

if TYPE_CHECKING:
    from atomic.intercom.service import Intercom

_MOST_STAGES_NAMED = 20


class _RunsOfHost(msgspec.Struct, frozen=True):
    """Gives Intercom the two operations on runs that it needs."""

    _host: Host

    async def post(self, run: str, message: Posted) -> Sent:
        return await relay(self._host, Caller(), run, message.to_json())

    async def ask_finished_stage(self, asker: str, run_id: str, stage_id: str, text: str) -> str:
        return await post_mortem.chat(self._host, Caller(asker), run_id, stage_id, text)


def _make_intercom(host: Host) -> "Intercom":
    from atomic.intercom.service import Intercom

    intercom = Intercom(host, _RunsOfHost(host))
    host.before_release.append(lambda _log: intercom.wait_for_notices())
    return intercom


def intercom_of(host: Host) -> "Intercom":
    """Return the host's Intercom, which is loaded and made when it is first needed."""
    return host.feature(_make_intercom)


@operation(mutates=True)
async def send(
    host: Host,
    caller: Caller,
    to: Annotated[str, "workflow:RUN/STAGE with * or **, a session's name, or group:NAME"],
    message: Annotated[str, "What to say"],
    *,
    attachments: Annotated[list[Attachment] | None, "Texts to go with it, each a name and content"] = None,
    message_id: Annotated[str | None, "Sending the same id again delivers nothing new"] = None,
) -> Sent:
    """Send a message. A stage gets it before its next turn, or before its first if it has not started."""
    return await intercom_of(host).send(caller.actor, to, message, attachments, message_id)


async def ask(
    host: Host,
    caller: Caller,
    to: str,
    message: str,
    *,
    timeout: float,
    attachments: list[Attachment] | None = None,
    message_id: str | None = None,
) -> Json:
    """Send a question as `send` does, wait up to `timeout` seconds, and return the reply's message as JSON."""
    # The reply needs an address, so the caller has a mailbox for as long as it waits.
    name = f"{caller.actor}~{os.urandom(3).hex()}"

    async def discard(_cursor: int, _message: Posted) -> None:
        pass

    async with intercom_of(host).open_program(name, "command", discard) as mailbox:
        return as_json(await mailbox.ask(to, message, attachments or [], message_id, timeout))


@operation(mutates=True, internal=True)
async def relay(
    host: Host, caller: Caller, run_id: RunId, message: Annotated[Json, "The message, as its mailbox wrote it"]
) -> Sent:
    """Hand a message to the process that has its run. Atomic's processes do this for each other: use `send`."""
    if caller.actor != "program" and not caller.forwarded:
        raise InvalidInput("relay is for Atomic's own processes. Use send.")
    posted = Posted.from_json(message)
    addresses.parse(posted.to)  # A message with a malformed address must not enter the run.
    run_id = (await host.request(run_id, Post(posted))).run_id
    await wake_waiting_nodes(host, caller, run_id, posted)
    state, owner = await host.state_of(run_id)
    posted = state.posts[posted.key]
    known = await _has_a_known_address(host, state, posted)
    return _sent(state, posted, hosted=owner is not None, known=known)


async def _has_a_known_address(host: Host, state: RunState, message: Posted) -> bool:
    """Return whether a message is for a step that the run has, or that its source names."""
    if message.to.endswith("/**") or any(mail.is_for(state, message, node) for node in state.nodes):
        return True
    from atomic.control.stage_names import is_named_in_source

    return await in_thread(is_named_in_source, host.store, state, message.to)


def _sent(state: RunState, message: Posted, *, hosted: bool, known: bool) -> Sent:
    """Return what the sender is told about a message that is in the run."""
    report = mail.report(state, message)
    states = tuple(report["deliveryStates"])
    if states:
        stages = ", ".join(f"{each['name']} ({each['state']})" for each in states[:_MOST_STAGES_NAMED])
        text = f"Sent to {stages}."
    elif known:
        text = "Queued. No step at work matches, so it waits for one that does."
    else:
        text = "Queued, but neither the run nor its workflow's source has such a step. Check the name."
    if state.status == "pending" and not hosted:
        text += f" Continue with: atomic resume {state.run_id[:8]}"
    return Sent(message.id, message.to, report["status"], text, states, None if known else "notInKnownSet")
