"""An external agent, behind the same protocol and the same turn loop as Atomic's own."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence

import attrs
import trio

from atomic.agent import toolbox
from atomic.agent.calls import unfinished
from atomic.agent.conversation import Conversation
from atomic.agent.desk import Desk
from atomic.agent.entries import Input
from atomic.agent.events import AgentEnd, AgentStart
from atomic.agent.external.launch import OWN_TOOLS, launch_for
from atomic.agent.external.link import Link, first_error
from atomic.agent.external.permissions import Permissions
from atomic.agent.external.table import row_for
from atomic.agent.external.turns import Turns
from atomic.agent.loop import Loop, answer_in
from atomic.agent.mcp import open_mcp_tools
from atomic.agent.protocol import AgentOptions, Answer, Host, Incoming, Prompt
from atomic.agent.services import Services
from atomic.agent.tools import ask
from atomic.agent.tools.protocol import Tool
from atomic.agent.tools.structured import StructuredOutput
from atomic.system.sandbox import Sandbox
from atomic.values.errors import InvalidInput
from atomic.values.secrets import error_text


@attrs.frozen
class ExternalAgent:
    _desk: Desk
    _link: Link
    _permissions: Permissions
    _tools: Mapping[str, Tool]

    @property
    def queued(self) -> Sequence[Incoming]:
        return self._desk.inbox.queued

    def deliver(self, message: Incoming) -> None:
        self._desk.inbox.deliver(message)

    def withdraw(self) -> Sequence[Incoming]:
        return self._desk.inbox.withdraw()

    async def prompt(self, prompt: Prompt) -> Answer:
        self._desk.host.show(AgentStart(prompt.id))
        end = AgentEnd(prompt.id, "aborted")
        try:
            answer, end = await self._answer(prompt), AgentEnd(prompt.id)
            return answer
        except Exception as error:
            end = AgentEnd(prompt.id, "failed", error_text(str(error)))
            raise
        finally:
            self._desk.host.show(end)

    async def _answer(self, prompt: Prompt) -> Answer:
        desk, result = self._desk, None if prompt.schema is None else StructuredOutput(prompt.schema)
        resumed = desk.branch.prompt is not None and desk.branch.prompt.id == prompt.id
        earlier = not resumed and prompt.id in desk.branch.inputs
        if earlier and (answer := answer_in(desk.conversation.exchange(prompt.id), result)):
            return answer
        if not resumed:
            if not (prompt.text.strip() or prompt.images):
                raise InvalidInput(f"The prompt for {desk.options.name} is empty.")
            for call in list(desk.branch.open_calls):
                await desk.record(unfinished(call))
            text = prompt.text if prompt.sender else desk.services.resources.expand(prompt.text)
            await desk.record(Input(text, prompt.id, sender=prompt.sender, images=tuple(prompt.images)))
        tools = {**self._tools, **({result.spec.name: result} if result else {})}
        self._link.rejected.clear()
        turns = Turns(desk, self._link, self._permissions, resumed and not answer_in(desk.branch, result))
        return await Loop(desk, turns, tools, result, trio.lowlevel.checkpoint).run(resumed=resumed)

    async def halt(self) -> None:
        await self._link.close()

    async def wrap_up(self) -> str | None:
        """Another turn could be held to no length, and would stay in the agent's own session."""
        return None


@contextlib.asynccontextmanager
async def opened(
    options: AgentOptions, history: Sequence[bytes], host: Host, services: Services
) -> AsyncIterator[ExternalAgent]:
    row = row_for(services.settings, str(options.agent))
    asked = toolbox.custom_tools(options)
    sandbox = await trio.to_thread.run_sync(Sandbox, services.settings, options.cwd, services.hidden, options.sandbox)
    launch = launch_for(row, options, sandbox)
    desk = Desk(options, host, services, Conversation(history))
    usual = [*options.host_tools, *([ask.ask_tool(desk)] if ask.NAME in (options.tools or ()) else [])]
    try:
        async with open_mcp_tools(services, options.cwd, options.mcp or False) as served:
            toolbox.check_names(options, {*toolbox.known_names([*usual, *asked, *served]), *OWN_TOOLS})
            tools = toolbox.select(options, services, usual, [*asked, *served])
            async with trio.open_nursery() as nursery:
                link = Link(desk, row, launch, nursery)
                try:
                    yield ExternalAgent(desk, link, Permissions(desk, sandbox), tools)
                finally:
                    await link.close()
    except BaseExceptionGroup as group:
        raise first_error(group) from None
