"""Operations of Intercom. The rest of it loads when the first message or mailbox needs it."""

from typing import TYPE_CHECKING, Annotated, Literal

import attrs

from atomic.actors.requests import Post
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.operations.declaring import RunId, operation
from atomic.control.operations.plans import wake_waiting_nodes
from atomic.journal.events import Attachment, Posted
from atomic.values.errors import InvalidInput
from atomic.values.records import Json, from_json

if TYPE_CHECKING:
    from atomic.intercom.exchange import Exchange


def intercom_of(host: Host) -> "Exchange":
    """Return the host's Intercom, which is loaded and made when it is first needed."""
    from atomic.intercom.exchange import Exchange

    return host.feature(Exchange)


@attrs.frozen
class Sent:
    """A message is on disk. Only `delivered` says that it is in a stage's conversation, or that a step has it."""

    id: str
    to: str
    status: Literal["sent", "queued", "delivered", "undeliverable"]
    message: str
    delivery_states: tuple[Json, ...] = ()
    warning: Literal["notInKnownSet"] | None = None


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
    from atomic.intercom.exchange import Exchange
    from atomic.intercom.letters import compose

    return await host.feature(Exchange).route(compose(caller.actor, to, message, attachments, message_id))


@operation(mutates=True, internal=True)
async def relay(
    host: Host, caller: Caller, run_id: RunId, letter: Annotated[Json, "The message, as its mailbox wrote it"]
) -> Sent:
    """Hand a message to the process that has its run. Atomic's processes do this for each other: use `send`."""
    from atomic.journal import addresses, mail

    if caller.actor != "program" and not caller.forwarded:
        raise InvalidInput("relay is for Atomic's own processes. Use send.")
    posted = from_json(letter, Posted, "letter")
    addresses.parse(posted.to)
    run_id = (await host.request(run_id, Post(posted))).run_id
    await wake_waiting_nodes(host, caller, run_id, posted)
    state, owner = await host.state_of(run_id)
    report = mail.report(state, posted := state.posts[posted.key])
    states = tuple(report["deliveryStates"])
    told = ", ".join(f"{each['name']} ({each['state']})" for each in states[:20])
    text = f"Sent to {told}." if states else "Queued. No step at work matches, so it waits for one that does."
    if not owner and state.status == "pending":
        text += f" Continue with: atomic resume {run_id[:8]}"
    known = states or posted.to.endswith("/**") or any(mail.is_for(state, posted, node) for node in state.nodes)
    return Sent(posted.id, posted.to, report["status"], text, states, None if known else "notInKnownSet")
