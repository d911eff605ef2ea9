"""Calls the coding tools as the turn loop does."""

import contextlib

import attrs
import trio

from atomic.agent.services import Services
from atomic.agent.tools.coding import CodingTools, open_coding_tools
from atomic.agent.tools.protocol import Call, Output, ToolError
from atomic.values.messages import AssistantMessage, ToolResult
from atomic.values.settings import Settings


@attrs.frozen
class Caller:
    coding: CodingTools
    progress: list[str] = attrs.Factory(list)
    messages: list = attrs.Factory(list)

    async def output(self, name, /, **arguments):
        [tool] = [tool for tool in self.coding.tools if tool.spec.name == name]
        self.messages.append(AssistantMessage(()))
        try:
            output = await tool(Call("call", arguments, self.progress.append, self.messages))
        except ToolError as error:
            output = Output.of(str(error), is_error=True)
        self.messages.append(ToolResult("call", name, output.content, output.is_error, output.details))
        return output

    async def ok(self, name, /, **arguments):
        output = await self.output(name, **arguments)
        assert not output.is_error, output.content[0].text
        return output.content[0].text

    async def error(self, name, /, **arguments):
        output = await self.output(name, **arguments)
        assert output.is_error, output.content[0].text
        return output.content[0].text


@contextlib.asynccontextmanager
async def tools_in(cwd, sandbox=None, *, hidden=(), settings=None, **options):
    async with (
        trio.open_nursery() as nursery,
        contextlib.aclosing(Services(Settings.load(cwd, settings), nursery, hidden)) as services,
        open_coding_tools(services, cwd, sandbox, **options) as coding,
    ):
        yield Caller(coding)
