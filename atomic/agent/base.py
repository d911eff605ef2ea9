"""What Atomic's own agent and an external one do alike: keep a queue, and begin, continue or recall a prompt."""

import abc
import contextlib
from collections.abc import Iterator, Sequence

from atomic.agent.calls import unfinished
from atomic.agent.desk import Desk
from atomic.agent.entries import Input
from atomic.agent.events import AgentEnd, AgentStart
from atomic.agent.loop import answer_in
from atomic.agent.protocol import Answer, Incoming, Prompt
from atomic.agent.tools.structured import StructuredOutput
from atomic.values.errors import InvalidInput
from atomic.values.secrets import error_text


class BaseAgent(abc.ABC):
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._activity: str | None = None

    @property
    def queued(self) -> Sequence[Incoming]:
        return self._desk.inbox.queued

    def deliver(self, message: Incoming) -> None:
        self._desk.inbox.deliver(message)

    def withdraw(self) -> Sequence[Incoming]:
        return self._desk.inbox.withdraw()

    async def prompt(self, prompt: Prompt) -> Answer:
        result = None if prompt.schema is None else StructuredOutput(prompt.schema)
        with self._doing("answering a prompt"):
            self._desk.host.show(AgentStart(prompt.id))
            end = AgentEnd(prompt.id, "aborted")
            try:
                answer = await self._answer(prompt, result)
                end = AgentEnd(prompt.id)
                return answer
            except Exception as error:
                end = AgentEnd(prompt.id, "failed", error_text(str(error)))
                raise
            finally:
                self._desk.host.show(end)

    async def _answer(self, prompt: Prompt, result: StructuredOutput | None) -> Answer:
        desk = self._desk
        if desk.branch.prompt is not None and desk.branch.prompt.id == prompt.id:
            return await self._work(prompt, result, resumed=True)
        if prompt.id in desk.branch.inputs and (answer := answer_in(desk.conversation.exchange(prompt.id), result)):
            return answer
        return await self._work(prompt, result, resumed=False)

    @abc.abstractmethod
    async def _work(self, prompt: Prompt, result: StructuredOutput | None, *, resumed: bool) -> Answer:
        """Unless it is `resumed`, the prompt is not in the conversation yet."""

    async def _input_for(self, prompt: Prompt) -> Input:
        """The prompt's entry. The conversation is made ready to take it."""
        text = prompt.text if prompt.sender else self._desk.services.resources.expand(prompt.text)
        if not (text.strip() or prompt.images):
            raise InvalidInput(f"The prompt for {self._desk.options.name} is empty.")
        await self._close_calls()
        return Input(text, prompt.id, sender=prompt.sender, images=tuple(prompt.images))

    async def _close_calls(self) -> None:
        for call in list(self._desk.branch.open_calls):
            await self._desk.record(unfinished(call))

    @contextlib.contextmanager
    def _doing(self, activity: str) -> Iterator[None]:
        if self._activity:
            raise InvalidInput(f"{self._desk.options.name} is {self._activity}. Wait for it, or abort it first.")
        self._activity = activity
        try:
            yield
        finally:
            self._activity = None
