"""Operations of Intercom. The rest of it loads when the first message or mailbox needs it."""

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

import attrs

from atomic.actors.requests import Post
from atomic.control.base import Operations, RunId
from atomic.control.table import operation
from atomic.journal.events import Attachment, Event, Posted
from atomic.journal.state import RunState
from atomic.values.errors import InvalidInput
from atomic.values.records import Json, from_json

if TYPE_CHECKING:
    from atomic.agent.protocol import Incoming
    from atomic.control.intercom.exchange import Exchange
    from atomic.control.intercom.mailbox import Mailbox
    from atomic.control.runtime import Runtime


@attrs.frozen
class Sent:
    """A message is on disk. Only `delivered` says that it is in a stage's conversation, or that a step has it."""

    id: str
    to: str
    status: Literal["sent", "queued", "delivered", "undeliverable"]
    message: str
    delivery_states: tuple[Json, ...] = ()
    warning: Literal["notInKnownSet"] | None = None


class Messaging(Operations):
    exchange: "Callable[[], Exchange]"

    def attach(self) -> None:
        super().attach()

        @functools.cache
        def exchange() -> "Exchange":
            from atomic.control.intercom.exchange import Exchange

            return Exchange(cast("Runtime", self))

        def equip(*arguments: Any) -> contextlib.AbstractAsyncContextManager[Any]:
            from atomic.control.intercom.stages import equip

            return equip(exchange(), *arguments)

        def review(state: RunState, events: list[Event]) -> None:
            if state.posts:
                exchange().bounces.review(state, events)

        self.exchange, self.host.services.stage_mailbox = exchange, equip
        self.host.on_commit.append(review)

    def mailbox(
        self, name: str, deliver: "Callable[[Incoming], None]"
    ) -> "contextlib.AbstractAsyncContextManager[Mailbox]":
        """A chat's place on Intercom. `mailbox.tool` is its tool, and `mailbox.child` serves its subagents."""
        return self.exchange().agent(name, deliver)

    @operation(mutates=True)
    async def send(
        self,
        to: Annotated[str, "workflow:RUN/STAGE with * or **, a session's name, or group:NAME"],
        message: Annotated[str, "What to say"],
        *,
        attachments: Annotated[list[Attachment] | None, "Texts to go with it, each a name and content"] = None,
        message_id: Annotated[str | None, "Sending the same id again delivers nothing new"] = None,
    ) -> Sent:
        """Send a message. A stage gets it before its next turn, or before its first if it has not started."""
        from atomic.control.intercom.letters import compose

        return await self.exchange().route(compose(self.actor, to, message, attachments, message_id))

    @operation(mutates=True, internal=True)
    async def relay(self, run_id: RunId, letter: Annotated[Json, "The message, as its mailbox wrote it"]) -> Sent:
        """Hand a message to the process that has its run. Atomic's processes do this for each other: use `send`."""
        from atomic.journal import addresses, mail

        if self.actor != "program" and not self.forwarded:
            raise InvalidInput("relay is for Atomic's own processes. Use send.")
        posted = from_json(letter, Posted, "letter")
        addresses.parse(posted.to)
        run_id = (await self._ask(run_id, Post(posted))).run_id
        state, owner = await self.host.state_of(run_id)
        report = mail.report(state, posted := state.posts[posted.key])
        states = tuple(report["deliveryStates"])
        told = ", ".join(f"{each['name']} ({each['state']})" for each in states[:20])
        text = f"Sent to {told}." if states else "Queued. No step at work matches, so it waits for one that does."
        if not owner and state.status == "pending":
            text += f" Continue with: atomic resume {run_id[:8]}"
        known = states or posted.to.endswith("/**") or any(mail.is_for(state, posted, node) for node in state.nodes)
        return Sent(posted.id, posted.to, report["status"], text, states, None if known else "notInKnownSet")
