"""Decides whether a prompt is new, is to be continued or has been answered. Both kinds of agent use this."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Protocol

from atomic.agent.calls import unknown_outcome
from atomic.agent.entries import InputEntry
from atomic.agent.events import AgentEnd, AgentStart, Show
from atomic.agent.loop import answer_in
from atomic.agent.protocol import Answer, Prompt
from atomic.agent.recorder import ConversationRecorder
from atomic.agent.tools.structured import StructuredOutput
from atomic.values.errors import InvalidInput
from atomic.values.secrets import error_text


class PromptWork(Protocol):
    """An agent's own way of answering a prompt."""

    async def __call__(self, prompt: Prompt, result: StructuredOutput | None, entry: InputEntry | None) -> Answer:
        """Record `entry`, and work until there is an answer. `entry` is `None` if the prompt is being continued."""


class PromptRunner:
    """Runs one agent's prompts, one at a time."""

    def __init__(self, name: str, recorder: ConversationRecorder, show: Show, expand: Callable[[str], str]) -> None:
        """`expand` replaces a `/skill:name` or `/template` that the user typed with the text that it stands for."""
        self._name = name
        self._recorder = recorder
        self._show = show
        self._expand = expand
        self._activity: str | None = None

    async def run(self, prompt: Prompt, work: PromptWork) -> Answer:
        """Return the prompt's answer, and show `AgentStart` and `AgentEnd` around the work."""
        result = None if prompt.schema is None else StructuredOutput(prompt.schema)
        with self.exclusively("answering a prompt"):
            self._show(AgentStart(prompt.id))
            end = AgentEnd(prompt.id, "aborted")
            try:
                answer = await self._answer(prompt, result, work)
                end = AgentEnd(prompt.id)
                return answer
            except Exception as error:
                end = AgentEnd(prompt.id, "failed", error_text(str(error)))
                raise
            finally:
                self._show(end)

    async def _answer(self, prompt: Prompt, result: StructuredOutput | None, work: PromptWork) -> Answer:
        branch = self._recorder.branch
        if branch.prompt is not None and branch.prompt.id == prompt.id:
            return await work(prompt, result, None)
        if prompt.id in branch.inputs:
            earlier_answer = answer_in(self._recorder.conversation.branch_after(prompt.id), result)
            if earlier_answer:
                return earlier_answer
        text = prompt.text if prompt.sender or prompt.is_literal else self._expand(prompt.text)
        if not text.strip() and not prompt.images:
            raise InvalidInput(f"The prompt for {self._name} is empty.")
        await self.close_open_calls()
        return await work(
            prompt, result, InputEntry(text, prompt.id, sender=prompt.sender, images=tuple(prompt.images))
        )

    async def close_open_calls(self) -> None:
        """Give each interrupted tool call a result, since providers refuse any other message after such a call."""
        for call in list(self._recorder.branch.open_calls):
            await self._recorder.record(unknown_outcome(call))

    @contextlib.contextmanager
    def exclusively(self, activity: str) -> Iterator[None]:
        """Keep prompts and other activities out while the block lasts. Raises `InvalidInput` if one is under way."""
        if self._activity:
            raise InvalidInput(f"{self._name} is {self._activity}. Wait for it, or abort it first.")
        self._activity = activity
        try:
            yield
        finally:
            self._activity = None
