"""An external agent, behind the same protocol and the same turn loop as Atomic's own."""

import contextlib
import functools
import shutil
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence

import attrs
import trio

from atomic.agent import toolbox
from atomic.agent.agent_hooks import AgentHooks
from atomic.agent.calls import ToolCalls
from atomic.agent.conversation import Conversation
from atomic.agent.entries import InputEntry
from atomic.agent.events import TurnEnd, showing_startup
from atomic.agent.external.confinement import sandbox_for
from atomic.agent.external.launch import OWN_TOOLS
from atomic.agent.external.permissions import Permissions
from atomic.agent.external.session import AcpSession
from atomic.agent.external.session_keeper import SessionKeeper
from atomic.agent.external.stage_tools import ServedTools
from atomic.agent.external.table import vendor_for
from atomic.agent.external.turns import ExternalTurns
from atomic.agent.external.vendors.base import Vendor
from atomic.agent.loop import TurnLoop, answer_in
from atomic.agent.mcp import open_mcp_tools
from atomic.agent.message_queue import MessageQueue
from atomic.agent.prompting import PromptRunner
from atomic.agent.protocol import AgentOptions, AgentOwner, Answer, Incoming, Prompt
from atomic.agent.recorder import ConversationRecorder
from atomic.agent.repeats import RepeatDetector
from atomic.agent.resources import Resources
from atomic.agent.resources.hooks import HookContext
from atomic.agent.services import Services
from atomic.agent.tools import ask
from atomic.agent.tools.abandonable import AbandonableTool
from atomic.agent.tools.protocol import Tool
from atomic.agent.tools.structured import StructuredOutput
from atomic.system.sockets import private_folder
from atomic.values.reasons import first_error


class ExternalAgent:
    """An `Agent` whose work is done by another program, which speaks the Agent Client Protocol."""

    def __init__(
        self,
        *,
        vendor: Vendor,
        options: AgentOptions,
        owner: AgentOwner,
        recorder: ConversationRecorder,
        resources: Resources,
        sessions: SessionKeeper,
        permissions: Permissions,
        tools: Mapping[str, Tool],
    ) -> None:
        """`tools` are the stage's own, which the program is served over MCP."""
        self._vendor = vendor
        self._options = options
        self._owner = owner
        self._recorder = recorder
        self._sessions = sessions
        self._permissions = permissions
        self._tools = tools
        self._stage_tools = ServedTools()
        self._queue = MessageQueue(recorder, owner.show)
        self._prompts = PromptRunner(options.name, recorder, owner.show, resources.expand)
        hook_context = HookContext(options.name, options.cwd, owner.show, owner.ask, self._queue.deliver)
        self._hooks = AgentHooks(resources, recorder.conversation, hook_context)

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
        await self._sessions.close()

    async def wrap_up(self) -> str | None:
        """Make no request, since another turn could be held to no length and would stay in the agent's session."""
        return None

    async def _work(self, prompt: Prompt, result: StructuredOutput | None, entry: InputEntry | None) -> Answer:
        resumed = entry is None
        if entry:
            await self._recorder.record(entry)
        tools = dict(self._tools)
        if result:
            tools[result.spec.name] = result
        self._stage_tools.offer(tools)
        turns = ExternalTurns(
            vendor=self._vendor,
            options=self._options,
            owner=self._owner,
            recorder=self._recorder,
            queue=self._queue,
            sessions=self._sessions,
            stage_tools=self._stage_tools,
            permissions=self._permissions,
            repeats=RepeatDetector(self._options.name, self._recorder),
            resumed=resumed and not answer_in(self._recorder.branch, result),
        )
        loop = TurnLoop(
            options=self._options,
            prompt=prompt,
            result=result,
            recorder=self._recorder,
            queue=self._queue,
            calls=ToolCalls(tools, self._recorder, self._hooks, self._owner),
            next_reply=turns.next_reply,
            after_turn=self._after_turn,
        )
        return await loop.run(resumed=resumed)

    async def _after_turn(self, ended: TurnEnd) -> None:
        self._owner.show(ended)
        await self._hooks.notify(ended.tag, ended)


@contextlib.asynccontextmanager
async def open_external(
    options: AgentOptions, history: Sequence[bytes], owner: AgentOwner, services: Services
) -> AsyncIterator[ExternalAgent]:
    """Give an external agent on a stored history. Its program starts with the first prompt, and ends with the block.

    Raises `InvalidInput` for an option that the agent cannot honour, and `StageFailed` if it is not installed.
    """
    options = _within_limit(options)
    vendor = vendor_for(services.settings, str(options.agent))
    asked: list[Tool] = [AbandonableTool(tool, services.nursery) for tool in toolbox.custom_tools(options)]
    tools_folder = private_folder() / f"tools-{uuid.uuid4().hex[:12]}"  # The sandbox shows it to this agent alone.
    sandbox = await trio.to_thread.run_sync(sandbox_for, vendor, options, services, tools_folder)
    launch = await trio.to_thread.run_sync(vendor.launch, options, sandbox, services.settings)
    options = _with_instructions(options, launch.notice)
    recorder = ConversationRecorder(Conversation(history), owner)
    permissions = Permissions(
        options=options, sandbox=sandbox, refused_kinds=launch.refused_kinds, recorder=recorder, ask_person=owner.ask
    )
    usual = list(options.host_tools)
    if options.tools and ask.NAME in options.tools:
        usual.append(ask.ask_tool(owner.ask, recorder.conversation))
    starting = functools.partial(showing_startup, owner.show)

    def new_session() -> AcpSession:
        return AcpSession(vendor, launch, options, recorder, services.processes, tools_folder=tools_folder, tell=tell)

    def tell(note: str) -> None:
        agent.deliver(Incoming(str(uuid.uuid4()), note, sender="sandbox"))

    tools_folder.mkdir()
    try:
        async with open_mcp_tools(services, options.cwd, options.mcp or False, starting) as mcp_tools:
            toolbox.check_names(options, toolbox.known_names([*usual, *asked, *mcp_tools]))
            options = _with_instructions(options, mcp_tools.instructions_for([tool.spec.name for tool in mcp_tools]))
            async with trio.open_nursery() as nursery:
                sessions = SessionKeeper(
                    nursery,
                    new_session=new_session,
                    while_starting=lambda: starting(f"starting {vendor.name}"),
                )
                try:
                    agent = ExternalAgent(
                        vendor=vendor,
                        options=options,
                        owner=owner,
                        recorder=recorder,
                        resources=services.resources,
                        sessions=sessions,
                        permissions=permissions,
                        tools=toolbox.select(options, services, usual, [*asked, *mcp_tools]),
                    )
                    yield agent
                finally:
                    await sessions.close()
    except BaseExceptionGroup as group:
        raise first_error(group) from None
    finally:
        shutil.rmtree(tools_folder, ignore_errors=True)


def _with_instructions(options: AgentOptions, text: str) -> AgentOptions:
    """Return the options with a text, which may be empty, added to what the agent is told before its task."""
    return attrs.evolve(options, system="\n\n".join(filter(None, (options.system, text))))


def _within_limit(options: AgentOptions) -> AgentOptions:
    """Return the options with the launcher's limit written into those that restrict the agent's own tools."""
    limit = options.tool_limit
    tools = options.tools
    if tools is None and (limit.only is not None or limit.servers is not None):
        # Only a list keeps the agent from the tools and MCP servers that Atomic has no name for.
        tools = [*OWN_TOOLS, *(tool.spec.name for tool in options.host_tools)]
    if tools is not None:
        return attrs.evolve(options, tools=[name for name in tools if limit.allows(name)])
    withheld = [name for name in OWN_TOOLS if not limit.allows(name)]
    return attrs.evolve(options, excluded_tools=[*options.excluded_tools, *withheld])
