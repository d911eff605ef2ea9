"""What a chat, a stage, a subagent or a program can do with its mailbox."""

import contextlib
from collections.abc import Sequence

import attrs
import msgspec
import trio

from atomic.actors.core import Ref, unwrapped
from atomic.actors.stage_mail import StageMail, incoming
from atomic.control.host import Host
from atomic.intercom import actor, messages
from atomic.intercom.asking import Wait, Waits, stage_asked, watch_run_for_reply
from atomic.intercom.errors import Unanswered, Undeliverable
from atomic.intercom.messages import GROUP_PREFIX, Sent
from atomic.intercom.routing import Approve, Router, Runs
from atomic.intercom.storage import SessionStorage
from atomic.journal import addresses, mail
from atomic.journal.events import Attachment, Posted
from atomic.journal.state import RunState
from atomic.values import limits
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.records import Json

_GROUP_CHARACTERS = 128


@attrs.frozen
class Identity:
    """Whose a mailbox is. None of it changes while the mailbox is open."""

    address: str
    supervisor: str | None = None
    """The chat that launched its run, or the agent that started it."""
    run_id: str | None = None
    """The run of a stage, or of a stage's subagent. Those keep to their run and their group."""
    is_agent: bool = True
    """An agent cannot answer while it waits, so a question ends its wait."""
    approve: Approve | None = None
    """Must accept each run that its messages and questions reach."""


class Mailbox(msgspec.Struct, frozen=True, eq=False):
    """Its owner's side of a mailbox. The state is in the actor, and slow work is done in the caller's own task."""

    identity: Identity
    _actor: Ref[actor.MailboxMessage]
    _waits: Waits
    _host: Host
    _router: Router
    _storage: SessionStorage
    _runs: Runs
    _stage: StageMail | None = None
    """For a stage, its messages. A session's are in `_storage`."""

    @property
    def address(self) -> str:
        """The address at which others write to it."""
        return self.identity.address

    # Receiving.

    def take(self, message: Posted) -> bool:
        """Note a message that a stage's run has for it, and return whether it is a reply that `ask` now has."""
        if message.until is not None and message.until > self._host.services.clock():
            self._actor.tell(actor.Asked(message))
        return self._waits.offer(message)

    def confirm(self, key: str) -> None:
        """Say that the session has recorded the message with this key, so that it is not delivered again."""
        self._actor.tell(actor.Confirm(key))

    async def pending(self) -> list[Posted]:
        """Return the questions that it has yet to answer."""
        return await self._actor.ask(actor.ListQuestions())

    # Groups.

    async def groups(self) -> tuple[str, ...]:
        """Return its groups. A stage and its subagents have exactly one."""
        return await self._actor.ask(actor.ListGroups())

    async def status(self) -> Json:
        """Return its address, its groups, its supervisor and the number of its open questions."""
        return {
            "address": self.address,
            "groups": list(await self.groups()),
            "supervisor": self.identity.supervisor,
            "pending": len(await self.pending()),
        }

    async def join(self, group: str) -> Json:
        """Join a group, and return the status."""
        return await self._change_group(group, join=True)

    async def leave(self, group: str) -> Json:
        """Leave a group, and return the status."""
        return await self._change_group(group, join=False)

    async def _change_group(self, group: str, *, join: bool) -> Json:
        if self.identity.run_id:
            raise InvalidInput("A stage's group is set by its workflow.")
        group = messages.checked_text(group.strip().removeprefix(GROUP_PREFIX), "group")
        if not 0 < len(group) <= _GROUP_CHARACTERS:
            raise InvalidInput(f"A group's name takes 1 to {_GROUP_CHARACTERS} characters.")
        if group.startswith(addresses.PREFIX) and group not in await self.groups():
            group = addresses.PREFIX + await self._host.resolve(group.removeprefix(addresses.PREFIX))
        await self._actor.ask(actor.ChangeGroup(group, join))
        await self._storage.set_groups(self.address, await self.groups())
        return await self.status()

    async def directory(self) -> Json:
        """Return the sessions that share a group with it, and the stages and messages of the runs that it is in."""
        groups = await self.groups()
        sessions = [
            {"name": each.name, "kind": each.kind, "groups": list(each.groups), "online": each.owner_id is not None}
            for each in await self._storage.mailboxes()
            if not set(each.groups).isdisjoint(groups)
        ]
        stages: list[Json] = []
        reports: list[Json] = []
        if self.identity.run_id:
            state, _ = await self._host.state_of(self.identity.run_id)
            stages = _addressable_steps(state, groups)
        else:
            for group in groups:
                if group.startswith(addresses.PREFIX):
                    with contextlib.suppress(AtomicError):  # The run has been deleted.
                        state, _ = await self._host.state_of(group.removeprefix(addresses.PREFIX))
                        stages += _addressable_steps(state, None)
                        reports += mail.reports(state)
        return {"self": self.address, "sessions": sessions, "stages": stages, "messages": reports}

    # Sending.

    async def send(
        self, to: str, message: str, attachments: Sequence[Attachment] | None = None, message_id: str | None = None
    ) -> Sent:
        """Send a message, and return once it is synced. Sending the same id again delivers nothing new."""
        posted = await self._compose(to, message, attachments, message_id)
        return await self._router.send(posted, self.identity.run_id, self.identity.approve)

    async def _compose(
        self, to: str, text: str, attachments: Sequence[Attachment] | None, message_id: str | None
    ) -> Posted:
        """Return the message, if this mailbox may write to its address."""
        if to == "supervisor":
            if not self.identity.supervisor:
                raise Undeliverable("You have no supervisor: no chat or agent started you.")
            to = self.identity.supervisor
        message = messages.compose(self._host.services.clock(), self.address, to, text, attachments, message_id)
        to = message.to
        if not self.identity.run_id or to == self.identity.supervisor or await self._has_heard_from(to):
            return message
        [group] = await self.groups()
        if to.startswith(addresses.PREFIX):
            message.group = group
            allowed = await self._host.resolve(addresses.parse(to).run) == self.identity.run_id
        elif to.startswith(GROUP_PREFIX):
            allowed = to == GROUP_PREFIX + group
        else:
            allowed = any(group in each.groups for each in await self._storage.mailboxes(to))
        if not allowed:
            raise Undeliverable(f"{to} is not in your group, {group}. The list action shows who is.")
        return message

    async def _has_heard_from(self, sender: str) -> bool:
        if self._stage is None:
            return await self._actor.ask(actor.HasHeardFrom(sender))
        state = self._stage.state
        stage = self._stage.node
        return any(each.sender == sender and mail.is_for(state, each, stage) for each in state.posts.values())

    async def reply(self, reply_to: str | None, message: str, attachments: Sequence[Attachment] | None = None) -> Sent:
        """Answer the open question with this id, which may be left out while only one is open."""
        questions = {each.id: each for each in await self.pending()}
        if reply_to is None and len(questions) == 1:
            [reply_to] = questions
        question = questions.get(reply_to or "")
        if question is None:
            waiting = f"These are open: {', '.join(list(questions)[:20])}." if questions else "None is open."
            raise InvalidInput(f"replyTo must be the id of an open question that was put to you. {waiting}")
        now = self._host.services.clock()
        reply = messages.compose(now, self.address, question.sender, message, attachments, messages.reply_id(question))
        reply.reply_to = question.id
        try:
            sent = await self._router.send(reply)
        except Undeliverable:
            if self._stage is None:
                raise
            await self._stage.keep(question, reply)
            sent = Sent(reply.id, reply.to, "queued", f"Sent to {reply.to}, through the run's journal.")
        await self._actor.ask(actor.Answered(question.id))
        if self._stage:
            self._stage.receipt(question.key, answered=True)
        else:
            await self._storage.close_question(self.address, question)
        return sent

    # Asking.

    async def ask(
        self,
        to: str,
        message: str,
        attachments: Sequence[Attachment] | None = None,
        message_id: str | None = None,
        timeout: float = messages.ASK_TIMEOUT,
    ) -> Posted:
        """Send a question, and return its reply. Asking again with the same id returns the same reply.

        Raises `Unanswered` at the timeout, or when an agent is itself asked. The reply then arrives as a message.
        """
        if not 0 < timeout <= limits.REPLY_WAIT_SECONDS:
            raise InvalidInput(f"timeout must be above 0, and at most {limits.REPLY_WAIT_SECONDS:g} seconds.")
        question = await self._compose(to, message, attachments, message_id)
        question.id = messages.derived_id(self.address, question.id)
        question.until = question.at + timeout
        if question.to == self.address or question.to.startswith(GROUP_PREFIX):
            raise InvalidInput("A question goes to one other session or stage.")
        if self.identity.approve:
            for run_id in await self._router.runs_reached(question.to):
                await self.identity.approve(run_id)
        with trio.move_on_after(timeout):
            if question.to.startswith(addresses.PREFIX):
                return await self._ask_stage(question, may_be_repeat=message_id is not None)
            with self._waits.expecting(question) as wait:
                if message_id is not None and (earlier := await self._earlier_reply(question)):
                    return earlier
                return await self._send_and_wait(wait)
        raise Unanswered(f"{question.to} did not reply within {timeout:g} seconds.")

    async def _earlier_reply(self, question: Posted) -> Posted | None:
        return await self._storage.find(self.address, question.to, messages.reply_id(question))

    async def _ask_stage(self, question: Posted, *, may_be_repeat: bool) -> Posted:
        state, stage = await stage_asked(self._host, question)
        question.to = mail.address_of(state, stage)
        with self._waits.expecting(question) as wait:
            if may_be_repeat and (earlier := await self._earlier_reply(question)):
                return earlier
            if not mail.has_ended(state, stage):
                with contextlib.suppress(Undeliverable), unwrapped():  # It may end without replying.
                    async with trio.open_nursery() as nursery:
                        nursery.start_soon(watch_run_for_reply, self._host, state.run_id, stage.index, wait)
                        reply = await self._send_and_wait(wait)
                        nursery.cancel_scope.cancel()
                    return reply
        text = f"[Question from {self.address}]\n{incoming(msgspec.structs.replace(question, until=None)).text}"
        answer = await self._runs.ask_finished_stage(self.address, state.run_id, state.node_id(stage), text)
        reply = Posted(
            at=self._host.services.clock(),
            id=messages.reply_id(question),
            sender=question.to,
            to=self.address,
            message=answer,
            reply_to=question.id,
        )
        if may_be_repeat:
            await self._storage.keep_reply(self.address, reply)
        return reply

    async def _send_and_wait(self, wait: Wait) -> Posted:
        asked_before = {each.id for each in await self.pending()} if self.identity.is_agent else set()
        await self._router.send(wait.question)
        while True:
            news = wait.news.value
            questions = await self.pending() if self.identity.is_agent else []
            if wait.outcome:
                if wait.outcome.sender == messages.NOTICE_SENDER:
                    raise Undeliverable(wait.outcome.message)
                return wait.outcome
            for question in questions:
                if question.sender == wait.question.to or question.id not in asked_before:
                    raise Unanswered(
                        f"Your question was sent, and its reply will arrive as a message. Meanwhile "
                        f'{question.sender} is waiting for you: reply to "{question.id}" first.'
                    )
            if wait.news.value == news:
                await wait.news.changed()


def _addressable_steps(state: RunState, groups: Sequence[str] | None) -> list[Json]:
    """Return the run's stages and `ctx.receive` steps, or only those in these groups."""
    return [
        {
            "name": node.start.name,
            "status": node.status,
            "target": mail.address_of(state, node),
            "stageId": state.node_id(node),
        }
        for node in state.nodes
        if node.start.kind == "stage" or mail.is_receive(node)
        if groups is None or mail.group_of(state, node) in groups
    ]
