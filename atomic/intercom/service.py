"""A runtime's Intercom: it opens mailboxes, and tells each when the journal has a message for it."""

import contextlib
import functools
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Literal

import attrs
import msgspec
import trio

from atomic.actors.core import Ref, Watched
from atomic.actors.stage_mail import StageMail, incoming
from atomic.agent.protocol import AgentOptions, Incoming
from atomic.agent.toolbox import is_wanted
from atomic.agent.tools.function import function_tool
from atomic.agent.tools.protocol import Tool
from atomic.control.host import Host
from atomic.intercom import messages
from atomic.intercom.actor import MailboxActor, MailboxMessage, Source, StopMailbox, Stored
from atomic.intercom.asking import Waits
from atomic.intercom.mailbox import Identity, Mailbox
from atomic.intercom.routing import Approve, Router, Runs
from atomic.intercom.stage_socket import serving_commands
from atomic.intercom.storage import SessionStorage, name_is_taken
from atomic.intercom.tool import intercom_tool
from atomic.intercom.undelivered import UndeliveredNotices
from atomic.journal import mail
from atomic.journal.events import Attachment, Event, Posted
from atomic.journal.mailboxes import StoredMailbox
from atomic.journal.state import RunState
from atomic.system.sockets import STAGE_SOCKET
from atomic.values.errors import AtomicError

Kind = Literal["chat", "subagent", "external", "command"]
Reader = Callable[[int, Posted], Awaitable[None]]
"""Is given each message with its cursor. While it waits, later ones stay in the journal."""

_CLOSING_SECONDS = 5
"""How long a session waits for the journal to record that it has closed."""
_CHECK_INTERVAL = 0.05
"""The least time between two looks for messages from other processes. On SQLite, every commit prompts one."""


class AgentMailbox(msgspec.Struct, frozen=True):
    """A mailbox, with what an agent is given so that it can use it."""

    mailbox: Mailbox
    tool: Tool
    child: Callable[[str, Callable[[Incoming], None]], "contextlib.AbstractAsyncContextManager[AgentMailbox]"]
    """Opens a subagent's mailbox, given the subagent's role and how to deliver to it."""

    def confirm(self, key: str) -> None:
        """Say that the agent has recorded the message with this key, so that it is not delivered again."""
        self.mailbox.confirm(key)


class Intercom:
    """Of each mailbox it keeps only an address. A run whose stages only hear messages never touches the mail tables."""

    def __init__(self, host: Host, runs: Runs) -> None:
        self._host = host
        self._runs = runs
        self._clock = host.services.clock
        self._storage = SessionStorage(host.writer, host.owner, self._clock, host.services.diagnose)
        self._router = Router(host, self._storage, runs, self)
        self._notices = UndeliveredNotices(host.supervisor, self._router.send, self._clock)
        self._names: set[str] = set()
        """The sessions of this runtime, from when they begin to open until they have closed."""
        self._sessions: dict[str, Ref[MailboxMessage]] = {}
        self._announced: dict[str, int] = {}
        """The newest cursor that each session has been told of."""
        self._may_have_mail = Watched(False)
        self._must_flush = False
        self._service_started = False

    async def send(
        self, sender: str, to: str, text: str, attachments: list[Attachment] | None, message_id: str | None
    ) -> messages.Sent:
        """Send a message for a sender that has no mailbox."""
        return await self._router.send(messages.compose(self._clock(), sender, to, text, attachments, message_id))

    async def runs_reached(self, to: str) -> list[str]:
        """Return the ids of the runs whose stages or subagents a message to this address would reach now."""
        return await self._router.runs_reached(to)

    async def wait_for_notices(self) -> None:
        """Wait for the notices of undelivered messages that are being sent."""
        await self._notices.wait_until_sent()

    def report_undelivered(self, state: RunState, events: list[Event]) -> None:
        """Tell the senders of the messages that these committed events leave unread for good."""
        self._notices.review(state, events)

    # The service, which starts with the first session.

    async def _serve(self) -> None:
        """Run one life of the service. It looks for mail as it starts, so a restart misses nothing."""
        token = trio.lowlevel.current_trio_token()

        def on_news(topic: str) -> None:
            if topic in ("", self._host.owner.id):
                with contextlib.suppress(trio.RunFinishedError):
                    token.run_sync_soon(self._may_have_mail.set, True, idempotent=True)

        stop_watching = self._host.store.watch(on_news)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._storage.commit_positions_forever)
                await self._look_for_mail_forever()
        finally:
            stop_watching()

    async def _look_for_mail_forever(self) -> None:
        while True:
            self._may_have_mail.value = False
            if self._must_flush:
                self._must_flush = False
                await self._storage.when_available(self._storage.flush)
            if self._sessions:
                unread = await self._storage.when_available(self._storage.unread)
                for name, cursor in unread.items():
                    if cursor > self._announced.get(name, 0):
                        self.announce(name, cursor)
            await trio.sleep(_CHECK_INTERVAL)
            await self._may_have_mail.until(bool)

    def look_after_commit(self) -> None:
        """Look for messages once what is queued is committed."""
        self._must_flush = True
        self._may_have_mail.set(True)

    def announce(self, name: str, cursor: int, message: Posted | None = None) -> None:
        """Tell a session of this runtime that the journal has its messages up to this cursor."""
        if session := self._sessions.get(name):
            self._announced[name] = cursor
            session.tell(Stored(cursor, message))

    # Sessions.

    @contextlib.asynccontextmanager
    async def open_mailbox(
        self,
        identity: Identity,
        kind: Kind,
        read: Reader,
        *,
        groups: tuple[str, ...] = ("default",),
        cursor: int | None = None,
        holder: str | None = None,
        confirms: bool = False,
    ) -> AsyncIterator[Mailbox]:
        """Keep a session online while the block lasts.

        Args:
            identity: The session's name, and what it may write to.
            kind: A `subagent` or a `command` is deleted as it closes. For the others, messages wait.
            read: Is given each message. If it raises, it is given the same message again.
            groups: The groups of a name that is new.
            cursor: The message after which reading starts. By default it is the last that this name has read.
            holder: A limited token, which gets only a name that is new, or that it was the first to have.
            confirms: Whether a message stays unread until `Mailbox.confirm` is given its key.

        Raises:
            Undeliverable: Another session has the name.
        """
        name = messages.checked_text(identity.address, "name")
        if name in self._names:
            raise name_is_taken(name)
        self._host.listen()  # By the socket, others can tell at once when this process has been killed.
        if not self._service_started:
            self._service_started = True
            self._host.start_service("intercom", self._serve)
        self._names.add(name)
        try:
            wanted = StoredMailbox(name, kind, groups, holder=holder, run_id=identity.run_id, seen=self._clock())
            stored = await self._storage.open_mailbox(wanted)
            questions = await self._storage.open_questions(name) if stored.last else []
            waits = Waits()
            source = Source(
                storage=self._storage,
                position=_starting_position(stored, cursor),
                intercept=waits.offer,
                read=read,
                confirms=confirms,
                remembers_senders=identity.run_id is not None,
            )
            actor = MailboxActor(name, stored.groups, self._clock, self._host.services.diagnose, source, questions)
            session = self._sessions[name] = self._host.supervisor.spawn(actor)
            self.announce(name, stored.last)
            self._may_have_mail.set(True)  # A message may have come since its row was read.
            yield Mailbox(identity, session, waits, self._host, self._router, self._storage, self._runs)
        finally:
            try:
                with trio.move_on_after(_CLOSING_SECONDS, shield=True), contextlib.suppress(AtomicError):
                    await self._close_session(name, delete=kind in ("subagent", "command"))
            finally:
                self._names.remove(name)

    async def _close_session(self, name: str, *, delete: bool) -> None:
        if session := self._sessions.pop(name, None):
            del self._announced[name]
            session.tell(StopMailbox())
            await session.ended()
        await self._storage.close_mailbox(name, delete=delete)

    @contextlib.asynccontextmanager
    async def open_session(
        self, name: str, kind: Kind, read: Reader, *, confirms: bool = False, approve: Approve | None = None
    ) -> AsyncIterator[AgentMailbox]:
        """Open a chat's mailbox. `approve` must accept each run that it, or a subagent of it, writes to."""
        async with self.open_mailbox(Identity(name, approve=approve), kind, read, confirms=confirms) as mailbox:
            yield self._for_agent(mailbox)

    def open_program(
        self, name: str, kind: Kind, read: Reader, *, cursor: int | None = None, holder: str | None = None
    ) -> contextlib.AbstractAsyncContextManager[Mailbox]:
        """Open the mailbox of a program or a command. Unlike an agent, it can be asked while it waits for a reply."""
        return self.open_mailbox(Identity(name, is_agent=False), kind, read, cursor=cursor, holder=holder)

    def _for_agent(self, mailbox: Mailbox) -> AgentMailbox:
        return AgentMailbox(mailbox, intercom_tool(mailbox), functools.partial(self._open_subagent, mailbox))

    @contextlib.asynccontextmanager
    async def _open_subagent(
        self, parent: Mailbox, role: str, deliver: Callable[[Incoming], None]
    ) -> AsyncIterator[AgentMailbox]:
        async def read(_cursor: int, message: Posted) -> None:
            deliver(incoming(message))

        name = f"subagent-{re.sub(r'[^A-Za-z0-9]+', '-', role)[:40]}-{os.urandom(4).hex()}"
        identity = attrs.evolve(parent.identity, address=name, supervisor=parent.address)
        async with self.open_mailbox(identity, "subagent", read, groups=await parent.groups()) as mailbox:
            yield self._for_agent(mailbox)

    # Stages.

    @contextlib.asynccontextmanager
    async def open_stage(self, stage: StageMail, options: AgentOptions) -> AsyncIterator[tuple[AgentOptions, Mailbox]]:
        """Open a stage's mailbox, and yield it with options that add the `intercom` tool and a socket for the shell.

        A stage that is not allowed the tool still hears messages. It only cannot write any.
        """
        services = self._host.services
        address = mail.address_of(stage.state, stage.node)
        identity = Identity(address, supervisor=stage.state.created.session, run_id=stage.state.run_id)
        with contextlib.ExitStack() as stack:
            actor = self._host.supervisor.spawn(MailboxActor(address, (stage.group,), self._clock, services.diagnose))
            stack.callback(actor.tell, StopMailbox())
            mailbox = Mailbox(identity, actor, Waits(), self._host, self._router, self._storage, self._runs, stage)
            commands = {name: function_tool(function, name=name) for name, function in options.commands.items()}
            if is_wanted("intercom", options, services):
                given = self._for_agent(mailbox)
                commands["intercom"] = given.tool
                options = attrs.evolve(options, host_tools=[*options.host_tools, given.tool], child_mailbox=given.child)
                if _is_alone(stage, options):
                    options = attrs.evolve(options, unlisted_tools=["intercom"])
            if options.agent or is_wanted("bash", options, services):
                path = stack.enter_context(serving_commands(commands, self._host.supervisor))
                environment = {**options.env, STAGE_SOCKET: str(path)}
                options = attrs.evolve(options, env=environment, readable=[*options.readable, path])
            yield options, mailbox


def _is_alone(stage: StageMail, options: AgentOptions) -> bool:
    """Tell whether a stage has nobody to write to: no supervisor, no group, and no branch beside its own."""
    is_asked_for = "intercom" in (options.tools or ()) or "intercom" in (options.system or "").lower()
    return not (is_asked_for or options.group or stage.state.created.session or stage.node.start.branch)


def _starting_position(stored: StoredMailbox, cursor: int | None) -> int:
    if cursor is None:
        return stored.taken
    if cursor > stored.last:  # It dates from before the name expired.
        return 0
    return cursor
