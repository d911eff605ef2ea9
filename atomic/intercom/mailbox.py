"""A mailbox: what one chat, stage, subagent or program can do on Intercom."""

import contextlib
import functools
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import trio

from atomic.actors.core import Watched, unwrapped
from atomic.control.operations.messaging import Sent
from atomic.intercom import letters
from atomic.intercom.letters import Unanswered, Undeliverable
from atomic.journal import addresses, mail
from atomic.journal.events import Attachment, Posted
from atomic.values import limits
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.records import Json

if TYPE_CHECKING:
    from atomic.agent.protocol import Incoming
    from atomic.agent.tools.protocol import Tool
    from atomic.intercom.exchange import Exchange


@attrs.define(eq=False, slots=False)
class Mailbox:
    exchange: "Exchange"
    address: str
    groups: list[str]
    on_answered: Callable[[Posted], Awaitable[None]]
    supervisor: str | None = None
    """The chat that launched its run, or the agent that started it."""
    run_id: str | None = None
    """A stage and its subagents keep to their run and their group."""
    is_agent: bool = True
    """An agent cannot answer while it waits, so a question ends its wait."""
    keep_in_journal: Callable[[Posted, Posted], Awaitable[None]] | None = None
    """Puts a stage's reply in its run's journal, for an asker that is not on this machine."""
    confirm: Callable[[str], None] = attrs.field(init=False)
    """A session's: says that the message with this key is recorded."""
    _questions: dict[str, Posted] = attrs.Factory(dict)
    _correspondents: set[str] = attrs.Factory(set)
    _replies: Watched[dict[str, list[Posted]]] = attrs.Factory(lambda: Watched({}))
    """For each of its questions that is waited on, what has come back."""

    @functools.cached_property
    def tool(self) -> "Tool":
        from atomic.intercom.tool import intercom_tool

        return intercom_tool(self)

    def child(
        self, name: str, deliver: "Callable[[Incoming], None]"
    ) -> contextlib.AbstractAsyncContextManager["Mailbox"]:
        """A subagent's mailbox, whose supervisor this one is."""
        return self.exchange.subagent(self, name, deliver)

    def take(self, letter: Posted) -> bool:
        """Notes a message that has come. Returns whether it is a reply that a waiting `ask` now has."""
        self._replies.touch()
        if self.run_id:
            self._correspondents.add(letter.sender)
        if letter.until is not None:
            self._questions[letter.id] = letter
        came = self._replies.value.get(letter.reply_to or "")
        if came is None:
            return False
        came.append(letter)
        return True

    def pending(self) -> list[Posted]:
        """The questions that it has yet to answer."""
        now = time.time()
        self._questions = {key: each for key, each in self._questions.items() if (each.until or 0) > now}
        return list(self._questions.values())

    def status(self) -> Json:
        return {
            "address": self.address,
            "groups": self.groups,
            "supervisor": self.supervisor,
            "pending": len(self.pending()),
        }

    async def join(self, group: str) -> Json:
        return await self._regroup(group, joined=True)

    async def leave(self, group: str) -> Json:
        return await self._regroup(group, joined=False)

    async def _regroup(self, group: str, *, joined: bool) -> Json:
        if self.run_id:
            raise InvalidInput("A stage's group is set by its workflow.")
        if not 0 < len(group := group.strip().removeprefix("group:")) <= 128:
            raise InvalidInput("A group's name takes 1 to 128 characters.")
        if group.startswith(addresses.PREFIX) and group not in self.groups:
            group = addresses.PREFIX + await self.exchange.host.resolve(group.removeprefix(addresses.PREFIX))
        groups = [each for each in self.groups if each != group] + [group] * joined
        if len(groups) > limits.SESSION_GROUPS:
            raise InvalidInput(f"A session may be in {limits.SESSION_GROUPS} groups. Leave one first.")
        self.groups = groups
        await (await self.exchange.office()).set_groups(self.address, groups)
        return self.status()

    async def directory(self) -> Json:
        """The sessions that share a group with it, and the stages and messages of the runs that it has joined."""
        sessions = (await self.exchange.office()).sessions()
        listed: Json = {"self": self.address, "sessions": [], "stages": [], "messages": []}
        listed["sessions"] = [attrs.asdict(each) for each in sessions if set(each.groups) & set(self.groups)]
        joined = [group.removeprefix(addresses.PREFIX) for group in self.groups if group.startswith(addresses.PREFIX)]
        for run_id in [self.run_id] if self.run_id else joined:
            with contextlib.suppress(AtomicError):  # It has been deleted.
                state, _ = await self.exchange.host.state_of(run_id)
                for node in state.nodes:
                    seen = not self.run_id or mail.group_of(state, node) in self.groups
                    if seen and (node.start.kind == "stage" or mail.is_receive(node)):
                        place = {"target": mail.address_of(state, node), "stageId": state.node_id(node)}
                        listed["stages"].append({"name": node.start.name, "status": node.status, **place})
                listed["messages"] += [] if self.run_id else mail.reports(state)
        return listed

    async def send(
        self, to: str, message: str, attachments: Sequence[Attachment] | None = None, message_id: str | None = None
    ) -> Sent:
        return await self.exchange.route(await self._compose(to, message, attachments, message_id), self.run_id)

    async def ask(
        self,
        to: str,
        message: str,
        attachments: Sequence[Attachment] | None = None,
        message_id: str | None = None,
        timeout: float = letters.ASK_TIMEOUT,
    ) -> Posted:
        """The reply. One that comes after the wait has ended arrives as a message."""
        if not 0 < timeout <= limits.REPLY_WAIT_SECONDS:
            raise InvalidInput(f"timeout must be above 0, and at most {limits.REPLY_WAIT_SECONDS:g} seconds.")
        letter = await self._compose(to, message, attachments, message_id)
        letter.id, letter.until = letters.derived_id(self.address, letter.id), letter.at + timeout
        if letter.to == self.address or letter.to.startswith("group:"):
            raise InvalidInput("A question goes to one other session or stage.")
        with trio.move_on_after(timeout):
            to_stage, finished = letter.to.startswith(addresses.PREFIX), False
            if to_stage:
                letter.to, finished = await self.exchange.stage_to_ask(letter)
            office = await self.exchange.office() if message_id else None
            if office and (earlier := office.find(self.address, letter.to, f"re:{letter.id}")):
                return earlier
            if not to_stage:
                return await self._answer_to(letter)
            if not finished:
                with contextlib.suppress(Undeliverable):  # It ended without a reply.
                    return await self._answer_of_stage(letter)
            reply = await self.exchange.reopen(letter)
            if office:
                await office.keep_reply(self.address, reply)
            return reply
        raise Unanswered(f"{letter.to} did not reply within {timeout:g} seconds.")

    async def _answer_of_stage(self, letter: Posted) -> Posted:
        with unwrapped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self.exchange.watch_afar, letter, self.take)
                reply = await self._answer_to(letter)
                nursery.cancel_scope.cancel()
        return reply

    async def _answer_to(self, letter: Posted) -> Posted:
        known, replies = set(self._questions), self._replies
        came = replies.value.setdefault(letter.id, [])
        try:
            await self.exchange.route(letter)
            while True:
                for reply in came:
                    if reply.sender == letter.to:
                        return reply
                    if reply.sender == letters.ATOMIC:
                        raise Undeliverable(reply.message)
                for question in self.pending() if self.is_agent else ():
                    if question.sender == letter.to or question.id not in known:
                        raise Unanswered(
                            f"Your question was sent, and its reply will arrive as a message. Meanwhile "
                            f'{question.sender} is waiting for you: reply to "{question.id}" first.'
                        )
                await replies.changed()
        finally:
            replies.value.pop(letter.id, None)

    async def reply(self, reply_to: str | None, message: str, attachments: Sequence[Attachment] | None = None) -> Sent:
        """`reply_to` may be left out while one question is open."""
        questions = {each.id: each for each in self.pending()}
        if reply_to is None and len(questions) == 1:
            [reply_to] = questions
        if not (question := questions.get(reply_to or "")):
            waiting = f"These are open: {', '.join(list(questions)[:20])}." if questions else "None is open."
            raise InvalidInput(f"replyTo must be the id of an open question that was put to you. {waiting}")
        letter = letters.compose(self.address, question.sender, message, attachments, f"re:{question.id}")
        letter.reply_to = question.id
        try:
            sent = await self.exchange.route(letter)
        except Undeliverable:
            if not self.keep_in_journal:
                raise
            await self.keep_in_journal(question, letter)
            sent = Sent(letter.id, letter.to, "queued", f"Sent to {letter.to}, through the run's journal.")
        self._questions.pop(question.id, None)
        await self.on_answered(question)
        return sent

    async def _compose(self, to: str, *parts: Any) -> Posted:
        if to == "supervisor" and not self.supervisor:
            raise Undeliverable("You have no supervisor: no chat or agent started you.")
        letter = letters.compose(self.address, str(self.supervisor) if to == "supervisor" else to, *parts)
        if not self.run_id or letter.to == self.supervisor or letter.to in self._correspondents:
            return letter
        if letter.to.startswith(addresses.PREFIX):
            letter.group = self.groups[0]
            allowed = await self.exchange.host.resolve(addresses.parse(letter.to)[0]) == self.run_id
        elif letter.to.startswith("group:"):
            allowed = letter.to.removeprefix("group:") in self.groups
        else:
            allowed = any(self.groups[0] in each.groups for each in (await self.exchange.office()).sessions(letter.to))
        if not allowed:
            raise Undeliverable(f"{letter.to} is not in your group, {self.groups[0]}. The list action shows who is.")
        return letter
