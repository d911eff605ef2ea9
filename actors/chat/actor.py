"""The chat actor: one agent that a person talks to.

One job at a time has the conversation. When there is none, the chat takes up the oldest message in its queue.
"""

import contextlib
import math
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias, TypeVar, assert_never

import trio

from atomic.actors.chat import messages
from atomic.actors.chat.messages import ChatJob, ChatMessage, Idle, SessionBusy, SessionClosed
from atomic.actors.chat.queue import ChatQueue
from atomic.actors.chat.state import ChatState
from atomic.actors.core import Actor, lone
from atomic.agent.entries import InputEntry, decode
from atomic.agent.events import AgentEvent, MessageAdded, QueueUpdate, ToolEnd, TurnStart
from atomic.agent.native import NativeAgent
from atomic.agent.protocol import Answer, Prompt
from atomic.agent.services import Services
from atomic.models.protocol import Delta, Request, RequestPhase, Reservation, Retrying
from atomic.values.questions import Question
from atomic.values.records import Json
from atomic.values.terminal import one_line
from atomic.values.usage import Usage

T = TypeVar("T")
Work: TypeAlias = Callable[[], Awaitable[T]]

_SUMMARY_CHARACTERS = 400


class ChatActor(Actor[ChatMessage]):
    """Runs an agent for as long as its session is open, and is that agent's host."""

    def __init__(
        self,
        state: ChatState,
        queue: ChatQueue,
        services: Services,
        publish: Callable[[AgentEvent | Idle], None],
        ask: Callable[[Question], Awaitable[Json]],
    ) -> None:
        self._state = state
        self._queue = queue
        self._services = services
        self._publish = publish
        self._ask = ask
        self._life = trio.CancelScope()
        self._jobs: trio.Nursery | None = None
        """Where jobs run. It is `None` while the agent opens or closes."""
        self._arriving: list[str] = []
        """The text of the model's reply so far, until that is recorded."""
        self._replying_model = ""

    async def run(self) -> None:
        """Open the agent, and serve until `Close` comes. A failure is left in the state, for the session to raise."""
        state = self._state
        try:
            with self._life:
                opening = self._services.open_agent(state.options, list(state.log.history), self, self._services)
                async with opening as state.agent:
                    await self._serve()
        except* Exception as group:
            state.failure = lone(group)
        finally:
            self._queue.close()
            state.agent = None
            state.ended = True
            state.changes.touch()

    async def _serve(self) -> None:
        try:
            async with trio.open_nursery() as self._jobs:
                self._queue.release()
                self._queue.waits_for_prompt = False  # What came while the agent opened may start a turn.
                while True:
                    await self._state.changes.until(lambda _: self._state.job is None and self._queue.needs_turn)
                    await trio.lowlevel.checkpoint_if_cancelled()
                    self._state.latest_turn = self._start_alone(self._take_up_queued)
        finally:
            self._jobs = None
            self._queue.close()
            with trio.CancelScope(shield=True):
                await self._record_unread()

    async def receive(self, message: ChatMessage) -> ChatJob[Any] | None:
        """Start or stop a job. This never waits for one."""
        state = self._state
        match message:
            case messages.AnswerPrompt(prompt):
                state.latest_turn = self._start_alone(lambda: self._answer(prompt))
                return state.latest_turn
            case messages.Compact(query, share):
                return self._start_alone(lambda: state.native_agent().compact(query, share=share))
            case messages.Navigate(entry_id):
                return self._start_alone(lambda: state.native_agent().navigate(entry_id))
            case messages.RunCommand(text):
                return self._start_beside(lambda: state.native_agent().command(text))
            case messages.SetModel(model):
                return self._start_beside(lambda: state.native_agent().set_model(model))
            case messages.SetThinkingLevel(level):
                return self._start_beside(lambda: state.native_agent().set_thinking_level(level))
            case messages.Rename(name):
                return self._start_beside(lambda: state.log.describe(name=name))
            case messages.Summarise():
                return self._start_beside(self._summarise)
            case messages.Abort():
                return self._abort()
            case messages.CloseChat():
                self._queue.close()
                self._life.cancel()
                return None
            case _:
                assert_never(message)

    # Jobs.

    def _nursery(self) -> trio.Nursery:
        if self._jobs is None or self._life.cancel_called:
            raise SessionClosed
        return self._jobs

    def _start_alone(self, work: Work[Any]) -> ChatJob[Any]:
        """Start a job that needs the conversation to itself. Closing the chat aborts it."""
        nursery = self._nursery()
        if self._state.job is not None:
            raise SessionBusy("The agent is at work. Steer it, queue a follow-up, wait, or abort it first.")
        job: ChatJob[Any] = ChatJob()

        async def run_job() -> None:
            try:
                await _carry_out(job, work)
            finally:
                self._state.job = None
                job.done.set()
                self._state.changes.touch()
            if not self._queue.needs_turn:
                self._publish(Idle())

        self._state.job = job
        self._state.changes.touch()
        nursery.start_soon(run_job)
        return job

    def _start_beside(self, work: Work[T]) -> ChatJob[T]:
        """Start a job that leaves the agent to its work. Closing the chat fails it with `SessionClosed`."""
        job: ChatJob[T] = ChatJob()

        async def run_job() -> None:
            try:
                await _carry_out(job, work)
            except BaseException:
                job.error = SessionClosed()
                raise
            finally:
                job.done.set()

        self._nursery().start_soon(run_job)
        return job

    def _abort(self) -> ChatJob[Any] | None:
        job = self._state.job
        if job is not None or self._queue.needs_turn:
            self._queue.waits_for_prompt = True
        if job is not None:
            job.scope.cancel()
        self._state.changes.touch()
        return job

    async def _answer(self, prompt: Prompt) -> Answer:
        self._queue.waits_for_prompt = False
        try:
            await self._record_background()
            self._deliver_background()
            return await self._state.live_agent().prompt(prompt)
        except BaseException:
            self._queue.waits_for_prompt = True
            if trio.current_effective_deadline() == -math.inf:
                await self._keep_interrupted_answer()
            raise
        finally:
            self._arriving = []

    async def _keep_interrupted_answer(self) -> None:
        """Record what the person has already read of an aborted answer, since their next words may refer to it."""
        agent = self._state.agent
        text = "".join(self._arriving)
        if text.strip() and isinstance(agent, NativeAgent):
            with trio.CancelScope(shield=True):
                await agent.keep_interrupted(text, self._replying_model)

    async def _take_up_queued(self) -> Answer | None:
        """Make the oldest queued message a prompt, steering before follow-ups."""
        agent = self._state.live_agent()
        queued = sorted(agent.withdraw(), key=lambda message: message.when == "after")
        if not queued:
            return None
        first, *rest = queued
        for message in rest:
            agent.deliver(message)
        try:
            return await self._answer(Prompt(first.id, first.text, images=first.images, sender=first.sender))
        finally:
            agent.deliver(first)  # The agent ignores it if it was recorded.

    async def _summarise(self) -> str:
        log = self._state.log
        last_entry = len(log.history) - 1
        reply = await self._state.native_agent().summarise()
        summary = one_line(reply.text, _SUMMARY_CHARACTERS)
        await log.add_summary(summary, last_entry, reply.usage, reply.model)
        return summary

    # Messages that need no turn.

    async def _record_background(self) -> None:
        """Put background messages straight into an idle conversation, which only Atomic's own agent allows."""
        agent = self._state.agent
        while self._queue.background and isinstance(agent, NativeAgent):
            await agent.overhear(self._queue.background.popleft())

    def _deliver_background(self) -> None:
        while self._queue.background:
            self._state.live_agent().deliver(self._queue.background.popleft())

    async def _record_unread(self) -> None:
        """Keep what is still queued for whoever continues the chat."""
        await self._record_background()
        agent = self._state.agent
        if isinstance(agent, NativeAgent):
            for message in self._queue.messages:
                await agent.overhear(message)

    # What the agent asks of its host.

    async def record(self, entry: bytes, *, usage: Usage | None = None, model: str | None = None) -> None:
        """Store an entry of the conversation, and then tell its sender, if it is a message whose sender waits."""
        await self._state.log.add(entry, usage, model)
        if self._queue.awaits_confirmation:
            recorded = decode(entry)
            if isinstance(recorded, InputEntry) and recorded.id is not None:
                self._queue.confirm(recorded.id)

    def reserve(self, model: str, request: Request) -> Reservation:
        """Reserve nothing, since a chat has no budget."""
        return contextlib.nullcontext()

    async def admit(self, model: str, *, priced: bool) -> None:
        """Allow every request, since a chat has no budget."""

    def using_tool(self, name: str, arguments: Mapping[str, Json]) -> contextlib.AbstractAsyncContextManager[None]:
        return contextlib.nullcontext()

    def track_request(self, phase: RequestPhase) -> contextlib.AbstractContextManager[None]:
        """Track nothing, since a chat has no timeout."""
        return contextlib.nullcontext()

    def show(self, event: AgentEvent) -> None:
        """Pass the agent's event on to the chat's listeners."""
        if isinstance(event, QueueUpdate):
            self._queue.announce()  # The agent does not know of the messages that are held.
            return
        self._follow_reply(event)
        self._publish(event)
        if isinstance(event, ToolEnd) and not self._queue.held:
            self._deliver_background()  # Another request follows a tool call anyway.

    def _follow_reply(self, event: AgentEvent) -> None:
        match event:
            case Delta("text", text):
                self._arriving.append(text)
            case TurnStart(model):
                self._arriving = []
                self._replying_model = model
            case Retrying() | MessageAdded():
                self._arriving = []

    async def ask(self, key: str, question: Question) -> Json:
        """Put a question to the person. A chat is never replayed, so the key is not needed."""
        return await self._ask(question)


async def _carry_out(job: ChatJob[T], work: Work[T]) -> None:
    try:
        with job.scope:
            job.result = await work()
    except* Exception as group:
        job.error = lone(group)
