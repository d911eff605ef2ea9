"""Atomic's own agent."""

import contextlib
import uuid
from collections.abc import Callable, Mapping, Sequence

import attrs

from atomic.agent import instructions
from atomic.agent.base import BaseAgent
from atomic.agent.choice import ModelChoice
from atomic.agent.conversation import Conversation
from atomic.agent.desk import Desk
from atomic.agent.entries import Briefing, Input, Moved, SubagentTask
from atomic.agent.events import AgentEnd, AgentStart, CompactionEnd
from atomic.agent.loop import Loop, answer_in
from atomic.agent.protocol import AgentOptions, Answer, Host, Incoming, Prompt
from atomic.agent.requests import Requests
from atomic.agent.resources import hooks
from atomic.agent.resources.documents import split_command
from atomic.agent.tools import ask
from atomic.agent.tools.protocol import Tool
from atomic.agent.tools.structured import StructuredOutput
from atomic.agent.tools.subagent import Subagents
from atomic.agent.tools.tasks import Tasks
from atomic.models.protocol import Effort, Model
from atomic.values.errors import InvalidInput
from atomic.values.messages import AssistantMessage

ChooseTools = Callable[[Sequence[Tool]], Mapping[str, Tool]]
"""Given the agent's own tools, all those to offer."""


class NativeAgent(BaseAgent):
    """An `Agent`, with what a chat needs besides."""

    def __init__(self, desk: Desk, choose_tools: ChooseTools, tasks: Tasks | None = None) -> None:
        super().__init__(desk)
        self._choose_tools, self.tasks = choose_tools, tasks
        self._choice = ModelChoice(desk)
        self._choice.current()  # A wrong name fails now.
        self._requests = Requests(desk, self._choice)
        self.subagents = Subagents(desk, self._inheritable, self._run_child)
        self._own = (self.subagents.tool, ask.ask_tool(desk))
        self._offered: Mapping[str, Tool] = {}

    @property
    def conversation(self) -> Conversation:
        return self._desk.conversation

    @property
    def tools(self) -> Mapping[str, Tool]:
        return self._choose_tools(self._own)

    @property
    def model(self) -> Model | None:
        """`None` while none is configured, or `auto` has not chosen."""
        return self._choice.current()

    @property
    def thinking_level(self) -> Effort | None:
        return self._choice.effort or getattr(self.model, "effort", None)

    async def proceed(self) -> Answer | None:
        """Goes on with the latest prompt and what is queued. `None` if there has been no prompt."""
        latest = self._desk.branch.prompt
        return await self.prompt(Prompt(latest.id or "", latest.text)) if latest else None

    async def _work(self, prompt: Prompt, result: StructuredOutput | None, *, resumed: bool) -> Answer:
        desk = self._desk
        self._offered = {**self.tools, **({result.spec.name: result} if result else {})}
        if not resumed:
            await self._begin(prompt)
        if not answer_in(desk.branch, result):
            await desk.notify(AgentStart.tag, AgentStart(prompt.id))
        self.subagents.resume()

        async def wait_for_reports() -> None:
            if desk.options.wait_for_subagents:
                await self.subagents.wait()

        async def before_stopping() -> None:
            await desk.notify(AgentEnd.tag, AgentEnd(prompt.id))
            if not desk.inbox and desk.options.readiness_gate and not result and ask.NAME in desk.branch.called:
                await ask.readiness_gate(desk)

        loop = Loop(desk, self._requests, self._offered, result, wait_for_reports, before_stopping)
        return await loop.run(resumed=resumed)

    async def _begin(self, prompt: Prompt) -> None:
        desk, entry = self._desk, await self._input_for(prompt)
        if (briefing := instructions.briefing(desk.options, self._offered, desk.services)) != desk.branch.briefing:
            await desk.record(Briefing(briefing))
        await desk.record(entry)

    async def overhear(self, message: Incoming) -> None:
        """Adds a message to an idle conversation, and asks for no reply."""
        await self._close_calls()
        await self._desk.record(Input(message.text, message.id, "message", message.sender, tuple(message.images)))

    async def halt(self) -> None:
        await self.subagents.halt()
        if self.tasks:
            await self.tasks.halt()

    async def wrap_up(self) -> str | None:
        return await self._requests.wrap_up(self._offered or self.tools)

    async def summarise(self) -> AssistantMessage:
        return await self._requests.summary()

    async def set_model(self, model: str) -> None:
        """Takes effect at the next request, even in the middle of a prompt, and lasts across a resume."""
        await self._choice.set_model(model)

    async def set_thinking_level(self, level: Effort) -> None:
        await self._choice.set_effort(level)

    async def compact(self, query: str = "", *, share: float = 0.4) -> CompactionEnd | None:
        """Keeps about `share` of the context, and first the lines that hold words of `query`."""
        if not 0 < share < 1:
            raise InvalidInput(f"The share to keep must lie between 0 and 1, not {share!r}.")
        with self._doing("compacting"):
            await self._close_calls()
            return await self._requests.compact("manual", share, query)

    async def navigate(self, entry_id: int) -> str | None:
        """Goes on from an entry of any branch. For a user's message it goes to just before, and returns the text."""
        text = self.conversation.typed_at(entry_id)
        with self._doing("moving to another entry"):
            await self.subagents.halt()
            await self._desk.record(Moved(entry_id if text is None else self.conversation.parent(entry_id)))
        return text

    async def command(self, text: str) -> str | None:
        """Runs an extension's `/command`, and returns the prompt that it asks for, if any. Other text is returned."""
        name, arguments = split_command(text) if text.startswith("/") else ("", "")
        if not (command := self._desk.services.resources.extensions.commands.get(name)):
            return text
        result = await hooks.call(command, arguments, self._desk.hook_context(f"{name}:{uuid.uuid4()}"))
        return result if isinstance(result, str) else None

    def _inheritable(self) -> Mapping[str, Tool]:
        withheld = (*self._own, *self._desk.options.host_tools)
        return {name: tool for name, tool in self.tools.items() if not any(tool is each for each in withheld)}

    async def _run_child(self, options: AgentOptions, task: SubagentTask, host: Host) -> Answer:
        """The child is given the parent's own tool objects, so it cannot have more rights than the parent."""
        parent = self._desk
        if options.model is None:
            model = await self._choice.model()
            options = attrs.evolve(options, model=model, fallback_models=parent.options.fallback_models)
        tools = {name: tool for name, tool in self._inheritable().items() if name in task.tools}
        desk = Desk(options, host, parent.services, Conversation(self.conversation.delegated(task.id)))
        async with parent.services.session(delegated=True), contextlib.AsyncExitStack() as stack:
            if parent.options.child_mailbox and "intercom" in self.tools:
                mailbox = await stack.enter_async_context(parent.options.child_mailbox(task.agent, desk.inbox.deliver))
                tools["intercom"] = mailbox.tool
            return await NativeAgent(desk, lambda _own: tools).prompt(Prompt(task.id, task.text))
