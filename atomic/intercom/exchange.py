"""A runtime's part of Intercom: it opens mailboxes, and takes each message to its address."""

import contextlib
import functools
import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, Literal

import trio

from atomic.actors.core import Watched, unwrapped
from atomic.actors.journal_writer import in_thread
from atomic.actors.mailbox import StageMail, incoming
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.operations.messaging import Sent, relay
from atomic.control.operations.post_mortem import chat
from atomic.intercom import letters
from atomic.intercom.bounces import Bounces
from atomic.intercom.letters import Undeliverable
from atomic.intercom.mailbox import Mailbox
from atomic.journal import addresses, mail
from atomic.journal.events import Event, Posted
from atomic.journal.state import Node, RunState
from atomic.values.errors import AtomicError
from atomic.values.records import to_json

if TYPE_CHECKING:
    from atomic.agent.protocol import AgentOptions, Incoming
    from atomic.intercom.office import Office

POLL_INTERVAL = 0.25
Kind = Literal["chat", "subagent", "external", "command"]
Reader = Callable[[int, Posted], Awaitable[None]]
"""Is given each message with its cursor. While it waits, later ones stay on disk."""


class Exchange:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.bounces = Bounces(self.host, self.route)
        self._office: Office | None = None
        self._opening = trio.Lock()

    async def office(self) -> "Office":
        """A run whose stages only hear messages never opens it."""
        if self._office is None:
            from atomic.intercom.office import Office

            async with self._opening:
                if self._office is None:
                    await self.host.services.nursery.start((office := Office(self.host)).run)
                    self._office = office
        return self._office

    # Mailboxes.

    @contextlib.asynccontextmanager
    async def session(
        self,
        name: str,
        kind: Kind,
        read: Reader,
        cursor: int | None = None,
        parent: Mailbox | None = None,
        holder: str | None = None,
        confirms: bool = False,
    ) -> AsyncIterator[Mailbox]:
        """Without a `cursor`, reading goes on after the last message that this name was handed.

        With `confirms`, a message stays unread until `mailbox.confirm` has its key.
        """
        from atomic.intercom.reading import Reading

        office = await self.office()
        if name in office.readers:
            raise Undeliverable(f"Another session is named {name!r}. Choose another name.")
        arrivals = office.readers[name] = Watched(0)
        try:
            last, taken, groups = await office.register(name, kind, parent.groups if parent else ["default"], holder)
            arrivals.value = max(arrivals.value, last)
            # A cursor from the future is from before the name expired.
            reading = Reading(office, name, taken if cursor is None else cursor if cursor <= last else 0, confirms)
            mailbox = Mailbox(self, name, groups, functools.partial(office.close_question, name))
            mailbox.confirm = reading.confirm
            mailbox.is_agent = kind in ("chat", "subagent")
            if parent:
                mailbox.supervisor, mailbox.run_id = parent.address, parent.run_id
            for question in office.questions(name):
                mailbox.take(question)
            with unwrapped():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(reading.pump, mailbox.take, read)
                    yield mailbox
                    nursery.cancel_scope.cancel()
        finally:
            with trio.move_on_after(5, shield=True), contextlib.suppress(AtomicError):
                await office.leave(name, forget=kind in ("subagent", "command"))
            del office.readers[name]

    open_session = session

    def open_stage(self, share: "StageMail", options: "AgentOptions") -> contextlib.AbstractAsyncContextManager[Any]:
        from atomic.intercom.stages import equip

        return equip(self, share, options)

    def report_undelivered(self, state: RunState, events: list[Event]) -> None:
        self.bounces.review(state, events)

    def agent(
        self, name: str, deliver: "Callable[[Incoming], None]", parent: Mailbox | None = None
    ) -> contextlib.AbstractAsyncContextManager[Mailbox]:
        async def read(_cursor: int, letter: Posted) -> None:
            deliver(incoming(letter))

        return self.session(letters.checked_name(name), "subagent" if parent else "chat", read, parent=parent)

    def subagent(
        self, parent: Mailbox, role: str, deliver: "Callable[[Incoming], None]"
    ) -> contextlib.AbstractAsyncContextManager[Mailbox]:
        return self.agent(f"subagent-{re.sub(r'[^A-Za-z0-9]+', '-', role)[:40]}-{os.urandom(4).hex()}", deliver, parent)

    # Routing.

    async def route(self, letter: Posted, own_run: str | None = None) -> Sent:
        if letter.to.startswith(addresses.PREFIX):
            return await relay(self.host, Caller(), addresses.parse(letter.to)[0], to_json(letter, compact=True))
        if letter.to.startswith("group:"):
            from atomic.intercom.groups import broadcast

            return await broadcast(self, letter, own_run)
        if await (await self.office()).store(letter.to, letter):
            return Sent(letter.id, letter.to, "sent", f"Sent to {letter.to}.")
        return Sent(letter.id, letter.to, "queued", f"{letter.to} is offline, and gets the message when it is back.")

    async def stage_to_ask(self, letter: Posted) -> tuple[str, bool]:
        """The address of the one stage that a question means, and whether that has finished."""
        state, node = await self._asked(letter)
        return mail.address_of(state, node), mail.has_ended(state, node)

    async def _asked(self, letter: Posted) -> tuple[RunState, Node]:
        state, _ = await self.host.state_of(addresses.parse(letter.to)[0])
        found = [node for node in state.nodes if node.start.kind == "stage" and mail.is_for(state, letter, node)]
        found = [node for node in found if not mail.has_ended(state, node)] or found
        if not found:
            raise Undeliverable(
                f"No stage that has started matches {letter.to}. A send can wait for one; an ask cannot."
            )
        if len(found) > 1:
            choices = "".join(f"\n  {mail.address_of(state, node)}" for node in found[:20])
            raise Undeliverable(f"{len(found)} stages match {letter.to}. Ask one of them:{choices}")
        return state, found[0]

    async def watch_afar(self, question: Posted, take: Callable[[Posted], object]) -> None:
        """A stage on another host cannot reach this machine's mailboxes, so its reply is looked for in the journal."""
        run_id, version, over = addresses.parse(question.to)[0], 0, False
        while True:
            await trio.sleep(POLL_INTERVAL)
            if run_id in self.host.runs.value and not version:
                continue
            if over:  # A notice on this machine has had time to come first.
                take(Posted(time.time(), "", letters.ATOMIC, question.sender, "It ended.", reply_to=question.id))
            elif version != (version := await in_thread(self.host.store.count, run_id)):
                state, node = await self._asked(question)
                if kept := state.kept_replies.get(question.key):
                    take(kept)
                over = (
                    mail.has_ended(state, node) and state.receipts.get(question.key, {}).get(node.index) != "answered"
                )

    async def reopen(self, letter: Posted) -> Posted:
        """A finished stage answers in its own conversation."""
        state, node = await self._asked(letter)
        letter.until = None
        text = f"[Question from {letter.sender}]\n{incoming(letter).text}"
        answer = await chat(self.host, Caller(letter.sender), state.run_id, state.node_id(node), text)
        return Posted(time.time(), f"re:{letter.id}", letter.to, letter.sender, answer, reply_to=letter.id)
