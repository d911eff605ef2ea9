"""A chat: one agent that a person talks to. It does one job at a time, and takes up messages that come while idle."""

import contextlib
import functools
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar, TypeAlias, assert_never

import attrs
import trio

from atomic.actors.chat.log import ChatLog
from atomic.actors.core import Actor, Ask, Watched, lone
from atomic.agent.backends import open_agent
from atomic.agent.events import AgentEvent, QueueUpdate, ToolEnd
from atomic.agent.native import NativeAgent
from atomic.agent.protocol import Agent, AgentOptions, Answer, Incoming, Prompt
from atomic.agent.services import Services
from atomic.models.protocol import RequestPhase
from atomic.values import limits
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.questions import Question
from atomic.values.records import Json, dump, load
from atomic.values.usage import Usage


class SessionBusy(InvalidInput):
    code = "session_busy"


class SessionClosed(AtomicError):
    code = "session_closed"

    def __init__(self) -> None:
        super().__init__("The session has closed.")


@attrs.frozen
class Idle:
    """The chat has finished a job, and has no other."""

    tag: ClassVar = "idle"


@attrs.define(eq=False)
class Job(Ask[None]):
    """Do this with the agent, unless it is busy. An aborted job has neither a result nor an error."""

    work: Callable[[], Awaitable[Any]]
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    done: trio.Event = attrs.Factory(trio.Event)
    result: Any = None
    error: BaseException | None = None


@attrs.frozen
class Abort(Ask[None]):
    """Stop the job. What is queued then waits for the next prompt."""


@attrs.frozen
class Close(Ask[None]):
    pass


ChatMessage: TypeAlias = Job | Abort | Close


class Chat(Actor[ChatMessage]):
    def __init__(
        self,
        log: ChatLog,
        options: AgentOptions,
        services: Services,
        publish: Callable[[AgentEvent | Idle], None],
        ask: Callable[[Question], Awaitable[Json]],
    ) -> None:
        self.log, self.options, self._services, self._publish, self._ask = log, options, services, publish, ask
        self.changes = Watched(None)
        self.failure: BaseException | None = None
        """Why the agent could not open or close."""
        self.ended = False
        self._agent: Agent | None = None
        self._life = trio.CancelScope()
        self._job: Job | None = None
        self._waits_for_prompt = False
        """After an abort, a failure or a hold, what is queued starts no turn by itself."""
        self._held: list[Incoming] | None = []
        """What is kept from the agent during a hold, and until it has opened. Otherwise `None`."""
        self._background: list[Incoming] = []
        """What the model should know at its next request, and needs no turn for."""
        self._unrecorded: dict[str, Callable[[str], None]] = {}
        """By message id, whom to tell once the message is in the conversation."""

    async def run(self) -> None:
        try:
            with self._life:
                async with open_agent(self.options, list(self.log.history), self, self._services) as self._agent:
                    self.release()
                    self._waits_for_prompt = False
                    await self._serve()
        except* Exception as group:
            self.failure = lone(group)
        finally:
            self._life.cancel()
            if self._job:
                self._job.done.set()
            self._agent, self._job, self.ended = None, None, True
            self.changes.touch()

    async def _serve(self) -> None:
        try:
            while True:
                await self.changes.until(lambda _: self.busy)
                self._job = self._job or Job(self._take_up)
                await self._perform(self._job)
        finally:
            with trio.CancelScope(shield=True):  # What is queued is kept for whoever continues the chat.
                self._background += self.queued
                await self._record_background()

    async def _record_background(self) -> None:
        while self._background and isinstance(self.agent, NativeAgent):
            await self.agent.overhear(self._background.pop(0))

    async def receive(self, message: ChatMessage) -> None:
        match message:
            case Job():
                if self._job:
                    raise SessionBusy("The agent is at work. Steer it, queue a follow-up, wait, or abort it first.")
                self._job = message
                self.changes.touch()
            case Abort():
                self._waits_for_prompt |= self.busy
                self.changes.touch()
                if job := self._job:
                    job.scope.cancel()
                    await job.done.wait()
            case Close():
                self._life.cancel()
            case _:
                assert_never(message)

    async def opened(self) -> None:
        await self.changes.until(lambda _: self._agent or self.ended)
        if self.failure:
            raise self.failure

    @property
    def agent(self) -> Agent:
        if self._agent is None:
            raise SessionClosed
        return self._agent

    @property
    def busy(self) -> bool:
        if self._job or not self._agent or self._waits_for_prompt or self.held:
            return bool(self._job)
        return any(message.sender or self.log.history for message in self._agent.queued)

    async def _perform(self, job: Job) -> None:
        try:
            with job.scope:
                job.result = await job.work()
        except* Exception as group:
            job.error = lone(group)
        self._job = None
        job.done.set()
        self.changes.touch()
        if not self.busy:
            self._publish(Idle())

    def answering(self, prompt: Prompt) -> Job:
        return Job(functools.partial(self._answer, prompt))

    async def _answer(self, prompt: Prompt) -> Answer:
        self._waits_for_prompt = False
        try:
            await self._record_background()
            self._pass_on_background()
            return await self.agent.prompt(prompt)
        except BaseException:
            self._waits_for_prompt = True
            raise

    async def _take_up(self) -> None:
        """The oldest queued message becomes a prompt. It goes back to the queue unless it was recorded."""
        queued = sorted(self.agent.withdraw(), key=lambda message: message.when == "after")
        if not queued:
            return
        first, *rest = queued
        for message in rest:
            self.agent.deliver(message)
        try:
            await self._answer(Prompt(first.id, first.text, images=first.images, sender=first.sender))
        finally:
            self.agent.deliver(first)

    # The queue. A message moves without a wait, so it is always in exactly one place.

    @property
    def held(self) -> bool:
        return self._held is not None

    @property
    def queued(self) -> list[Incoming]:
        return [*(self._agent.queued if self._agent else ()), *(self._held or ())]

    def deliver(self, message: Incoming, *, wakes: bool = True) -> None:
        if not wakes:
            self._background = [*self._background, message][-limits.CHAT_QUEUED_MESSAGES :]
        elif len(self.queued) >= limits.CHAT_QUEUED_MESSAGES:
            raise SessionBusy(f"{limits.CHAT_QUEUED_MESSAGES} messages are already waiting for the agent.")
        elif self._held is not None:
            self._held.append(message)
            self._show_queue()
        else:
            self._waits_for_prompt &= message.sender is None
            self.agent.deliver(message)

    async def deliver_when_room(self, message: Incoming, recorded: Callable[[str], None]) -> None:
        """For a sender that keeps its message until `recorded` has its id. Half of the queue stays free."""
        await self.changes.until(
            lambda _: not self._life.cancel_called and len(self.queued) < limits.CHAT_QUEUED_MESSAGES // 2
        )
        mark = dump(message.id)
        if any(mark in entry and load(entry).get("id") == message.id for entry in self.log.history):
            return recorded(message.id)  # A crash came before its sender was told.
        self._unrecorded[message.id] = recorded
        self.deliver(message)

    def withdraw(self) -> list[Incoming]:
        """Takes back what the person queued. Messages from others stay."""
        queued, held = self.agent.withdraw(), self._held or []
        for message in queued:
            if message.sender:
                self.agent.deliver(message)
        if self._held:
            self._held = [message for message in held if message.sender]
            self._show_queue()
        return [message for message in (*queued, *held) if not message.sender]

    def hold(self) -> None:
        if self._held is None:
            self._held = self.withdraw()
            self._show_queue()

    def release(self) -> bool:
        """Starts no turn. Returns whether anything was held."""
        held, self._held = self._held or [], None
        self._waits_for_prompt |= bool(held) and not self._job
        for message in held:
            self.agent.deliver(message)
        self.changes.touch()
        return bool(held)

    def _pass_on_background(self) -> None:
        while self._background:
            self.agent.deliver(self._background.pop(0))

    def _show_queue(self) -> None:
        texts = (tuple(each.text for each in self.queued if each.when == when) for when in ("next_turn", "after"))
        self._publish(QueueUpdate(*texts))
        self.changes.touch()

    # The agent's host.

    async def record(self, entry: bytes, *, usage: Usage | None = None, model: str | None = None) -> None:
        await self.log.add(entry, usage)
        if self._unrecorded and (key := load(entry).get("id")) in self._unrecorded:
            self._unrecorded.pop(key)(key)

    async def admit(self, model: str, *, priced: bool) -> None:
        """A chat has no budget."""

    def track_request(self, phase: RequestPhase) -> contextlib.AbstractContextManager[None]:
        """A chat has no timeout."""
        return contextlib.nullcontext()

    def show(self, event: AgentEvent) -> None:
        if isinstance(event, QueueUpdate):
            return self._show_queue()
        self._publish(event)
        if isinstance(event, ToolEnd) and not self.held:
            self._pass_on_background()

    async def ask(self, key: str, question: Question) -> Json:
        return await self._ask(question)
