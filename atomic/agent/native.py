"""Atomic's own agent. This is where its parts are put together."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence

import attrs
import trio

from atomic.agent import instructions
from atomic.agent.account import OwnerAccount, weakly
from atomic.agent.agent_hooks import AgentHooks
from atomic.agent.calls import ToolCalls
from atomic.agent.choice import ModelChoice
from atomic.agent.compaction import CompactionSettings, Compactor
from atomic.agent.conversation import Conversation
from atomic.agent.delegation import with_definition
from atomic.agent.entries import Briefing, InlinedFile, InputEntry, Interrupted, Moved, SubagentTask
from atomic.agent.events import AgentEnd, AgentStart, CompactionEnd, TurnEnd, TurnStart, showing_startup
from atomic.agent.inlining import read_small_files
from atomic.agent.loop import TurnLoop, answer_in
from atomic.agent.mcp.offer import McpTools
from atomic.agent.message_queue import MessageQueue, entry_for
from atomic.agent.prefix import with_prefix
from atomic.agent.prompting import PromptRunner
from atomic.agent.protocol import AgentOptions, AgentOwner, Answer, Incoming, Prompt
from atomic.agent.recorder import ConversationRecorder
from atomic.agent.requests import ModelRequests
from atomic.agent.resources.hooks import HookContext
from atomic.agent.services import Services
from atomic.agent.tools import ask
from atomic.agent.tools.file_access import FileAccess
from atomic.agent.tools.protocol import Tool
from atomic.agent.tools.structured import StructuredOutput
from atomic.agent.tools.subagent import SubagentOwner, Subagents, subagent_options
from atomic.agent.tools.tasks import Tasks
from atomic.models.protocol import Effort, Model, ModelFailed, RouterChoice
from atomic.models.providers import USUAL_CONTEXT_WINDOW
from atomic.values.errors import Blocked, InvalidInput
from atomic.values.messages import AssistantMessage

ChooseTools = Callable[[Sequence[Tool]], Mapping[str, Tool]]
"""Is given the tools that the agent makes itself, and returns all those to offer."""


class NativeAgent:
    """An `Agent` that sends its own model requests. It also has what a chat needs, such as a change of model."""

    def __init__(
        self,
        options: AgentOptions,
        conversation: Conversation,
        owner: AgentOwner,
        services: Services,
        *,
        nursery: trio.Nursery,
        choose_tools: ChooseTools,
        files: FileAccess,
        mcp: McpTools,
        tasks: Tasks | None = None,
    ) -> None:
        """Background subagents run in `nursery`. Raises `InvalidInput` for a model that does not exist."""
        self.conversation = conversation
        self.tasks = tasks
        """Its shell commands. A subagent has none of its own, because it uses its parent's tools."""
        self._files = files
        self._mcp = mcp
        self._options = options
        self._owner = owner
        self._services = services
        self._nursery = nursery
        self._choose_tools = choose_tools
        self._offered: Mapping[str, Tool] = {}
        """The tools of the latest prompt."""

        recorder = self._recorder = ConversationRecorder(conversation, owner)
        self._queue = MessageQueue(recorder, owner.show)
        self._prompts = PromptRunner(options.name, recorder, owner.show, services.resources.expand)
        hook_context = HookContext(options.name, options.cwd, owner.show, owner.ask, self._queue.deliver)
        self.hooks = AgentHooks(services.resources, conversation, hook_context)
        self._account = OwnerAccount(owner, recorder)
        self._choice = ModelChoice(options, recorder, services.catalog, self._route)
        self._choice.current()  # A wrong name fails now, and not at the first request.
        compaction = services.settings.get("compaction", CompactionSettings, CompactionSettings())
        self._compactor = Compactor(compaction, recorder, owner.show)
        self._requests = ModelRequests(
            options=options,
            recorder=recorder,
            choice=self._choice,
            account=self._account,
            compactor=self._compactor,
            show=owner.show,
            before_request=self._before_request,
        )
        self.subagents = Subagents(
            recorder=recorder,
            queue=self._queue,
            nursery=nursery,
            define=lambda task: with_definition(task, services, self.model.name if self.model else None),
            inheritable=self._inheritable_tools,
            run_child=self._run_subagent,
            # A prompt that waits for its subagents raises what stopped them, so nothing needs reporting then.
            diagnose=None if options.wait_for_subagents else services.diagnose,
        )
        self._own_tools = (self.subagents.tool, ask.ask_tool(owner.ask, conversation))

    # What every `Agent` has.

    async def prompt(self, prompt: Prompt) -> Answer:
        return await self._prompts.run(prompt, self._work)

    def deliver(self, message: Incoming) -> None:
        self._queue.deliver(message)

    @property
    def queued(self) -> Sequence[Incoming]:
        return self._queue.queued

    def withdraw(self) -> Sequence[Incoming]:
        return self._queue.withdraw()

    async def halt(self) -> None:
        await self.subagents.halt()
        if self.tasks:
            await self.tasks.halt()

    async def wrap_up(self) -> str | None:
        try:
            return await self._requests.wrap_up(self._offered or self.tools, self._services.shared_cap)
        except (ModelFailed, Blocked) as error:
            self._services.diagnose(self._options.name, f"The wrap-up request failed: {error}")
            return ""

    # What a chat needs besides.

    @property
    def tools(self) -> Mapping[str, Tool]:
        """The tools that the next prompt would be offered, by name."""
        return self._choose_tools(self._own_tools)

    @property
    def model(self) -> Model | None:
        """The model that answers. It is `None` while none is configured, or `auto` has not chosen."""
        return self._choice.current()

    @property
    def thinking_level(self) -> Effort | None:
        """The level that was asked for, or else the model's own."""
        return self._choice.effort or getattr(self.model, "effort", None)

    async def overhear(self, message: Incoming) -> None:
        """Add a message to an idle conversation, and ask for no reply."""
        await self._prompts.close_open_calls()
        await self._recorder.record(entry_for(message))

    async def keep_interrupted(self, text: str, model: str) -> None:
        """Add the start of an answer that was aborted to an idle conversation."""
        await self._recorder.record(Interrupted(text, model))

    async def summarise(self) -> AssistantMessage:
        """Return the model's one sentence on the conversation. It is not recorded."""
        return await self._requests.summary()

    async def set_model(self, model: str) -> None:
        """Change the model from the next request on, even in the middle of a prompt. It lasts across a resume."""
        await self._choice.set_model(model)

    async def set_thinking_level(self, level: Effort) -> None:
        """Change the thinking level from the next request on."""
        await self._choice.set_effort(level)

    async def compact(self, query: str = "", *, share: float = 0.4) -> CompactionEnd | None:
        """Keep about `share` of the context, and first the lines that hold words of `query`.

        Returns `None` if nothing can be dropped.
        """
        if not 0 < share < 1:
            raise InvalidInput(f"The share to keep must lie between 0 and 1, not {share!r}.")
        with self._prompts.exclusively("compacting"):
            await self._prompts.close_open_calls()
            return await self._compactor.compact("manual", share, query)

    async def navigate(self, entry_id: int) -> str | None:
        """Go on from an entry of any branch. For a user's message, go to just before it and return its text."""
        text = self.conversation.typed_at(entry_id)
        target = entry_id if text is None else self.conversation.parent(entry_id)
        with self._prompts.exclusively("moving to another entry"):
            await self.subagents.halt()
            await self._recorder.record(Moved(target))
        return text

    async def command(self, text: str) -> str | None:
        """Run an extension's `/command`, and return the prompt that it asks for, if any. Other text is returned."""
        return await self.hooks.run_command(text)

    # One prompt.

    async def _work(self, prompt: Prompt, result: StructuredOutput | None, entry: InputEntry | None) -> Answer:
        if entry and self._offered:  # A server may have gained tools since this agent's last prompt.
            await self._mcp.refresh()
        tools = dict(self.tools)
        if result:
            tools[result.spec.name] = result
        self._offered = tools
        calls = ToolCalls(tools, self._recorder, self.hooks, self._owner)
        if entry:
            await self._record_briefing()
            if prompt.reads and "read" in tools:
                entry = attrs.evolve(entry, files=await self._small_files(prompt, calls))
            await self._recorder.record(with_prefix(entry, self.conversation.branch, self._options, result))
        if not answer_in(self.conversation.branch, result):
            await self.hooks.notify(AgentStart.tag, AgentStart(prompt.id))
        self.subagents.resume()
        loop = TurnLoop(
            options=self._options,
            prompt=prompt,
            result=result,
            recorder=self._recorder,
            queue=self._queue,
            calls=calls,
            next_reply=functools.partial(self._requests.next_reply, tools),
            after_turn=self._after_turn,
            wait_for_subagents=self._wait_for_subagents,
            before_stopping=functools.partial(self._before_stopping, prompt),
        )
        return await loop.run(resumed=entry is None)

    async def _record_briefing(self) -> None:
        briefing = instructions.briefing(self._files, self._offered, self._services.resources, self._mcp)
        if briefing != self.conversation.branch.briefing:
            await self._recorder.record(Briefing(briefing))

    async def _small_files(self, prompt: Prompt, calls: ToolCalls) -> tuple[InlinedFile, ...]:
        window = self.model.context_window if self.model else USUAL_CONTEXT_WINDOW
        return await read_small_files(
            prompt.reads, self._options.cwd, calls, prompt_id=prompt.id, context_window=window
        )

    async def _route(self, prompt_text: str) -> RouterChoice:
        from atomic.models import routing

        name = self._options.name
        with showing_startup(self._owner.show, "choosing a model"):
            selection = await routing.choose(self._services.catalog, name, prompt_text, account=weakly(self._account))
        if selection.warning:
            self._services.diagnose(name, selection.warning)
        return selection

    async def _before_request(self, started: TurnStart) -> None:
        if note := instructions.note_on_subfolders(self.conversation.branch, self._files, self._services.resources):
            await self._recorder.record(note)
        await self.hooks.notify(started.tag, started)
        await self._queue.take()  # A hook may have sent a message, or one came while the request waited.

    async def _after_turn(self, ended: TurnEnd) -> None:
        self._owner.show(ended)
        await self.hooks.notify(ended.tag, ended)

    async def _wait_for_subagents(self) -> None:
        if self._options.wait_for_subagents:
            await self.subagents.wait()

    async def _before_stopping(self, prompt: Prompt) -> None:
        await self.hooks.notify(AgentEnd.tag, AgentEnd(prompt.id))
        if self._queue or not self._options.readiness_gate or prompt.schema is not None:
            return
        branch = self.conversation.branch
        if ask.NAME in branch.called:
            await ask.readiness_gate(self._owner.ask, self._queue, branch.reply_id)

    # Subagents.

    def _inheritable_tools(self) -> Mapping[str, Tool]:
        withheld = (*self._own_tools, *self._options.host_tools)
        return {name: tool for name, tool in self.tools.items() if not any(tool is each for each in withheld)}

    async def _run_subagent(self, task: SubagentTask, progress: Callable[[str], None]) -> Answer:
        """Run a subagent on its parent's own tool objects, so that it cannot have more rights than its parent."""
        options = subagent_options(self._options, task)
        if options.model is None:
            model = await self._choice.model()
            by_name = task.effort and isinstance(self._options.model, str | None)  # Only a name takes another effort.
            inherited = model.name if by_name else model
            options = attrs.evolve(options, model=inherited, fallback_models=self._options.fallback_models)
        tools = {name: tool for name, tool in self._inheritable_tools().items() if name in task.tools}
        async with self._services.session(delegated=True), contextlib.AsyncExitStack() as stack:
            child = NativeAgent(
                options,
                Conversation(self.conversation.subagent_history(task.id)),
                SubagentOwner(self._owner, self._recorder, task, progress),
                self._services,
                nursery=self._nursery,
                choose_tools=lambda _own: tools,
                files=self._files,
                mcp=self._mcp,
            )
            if self._options.child_mailbox and "intercom" in self.tools:
                mailbox = await stack.enter_async_context(self._options.child_mailbox(task.agent, child.deliver))
                tools["intercom"] = mailbox.tool
            return await child.prompt(Prompt(task.id, task.text, is_literal=True))
