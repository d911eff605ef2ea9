"""A host that keeps the history in a list, and a way to open agents on it."""

import contextlib
from pathlib import Path

import attrs
import trio

from atomic.agent.backends import open_agent
from atomic.agent.protocol import AgentOptions, BudgetSpent, Prompt
from atomic.agent.services import Services
from atomic.testing import ScriptedModel
from atomic.values.messages import AssistantMessage, ToolResult
from atomic.values.settings import Settings
from atomic.values.usage import NO_USAGE


@attrs.define
class ListHost:
    history: list = attrs.Factory(list)
    replies: list = attrs.Factory(list)
    """What a person will answer. With none left, a question waits for ever."""
    allowance: float = float("inf")
    events: list = attrs.Factory(list)
    questions: list = attrs.Factory(list)
    answered: dict = attrs.Factory(dict)
    problems: list = attrs.Factory(list)
    spent: object = NO_USAGE
    admitted: int = 0

    async def record(self, entry, *, usage=None, model=None):
        self.history.append(entry)
        self.spent += usage or NO_USAGE
        await trio.lowlevel.checkpoint()

    def reserve(self, model, request):
        return contextlib.nullcontext()

    async def admit(self, model, *, priced):
        if self.admitted >= self.allowance:
            raise BudgetSpent

    def using_tool(self, name, arguments):
        return contextlib.nullcontext()

    def track_request(self, phase):
        if phase == "sent":
            self.admitted += 1
        return contextlib.nullcontext()

    def show(self, event):
        self.events.append(event)

    async def ask(self, key, question):
        if key not in self.answered:
            self.questions.append((key, question))
            if not self.replies:
                await trio.sleep_forever()
            self.answered[key] = self.replies.pop(0)
        return self.answered[key]


async def close(services):
    with trio.CancelScope(shield=True):
        await services.aclose()


@contextlib.asynccontextmanager
async def running(*models, settings=None, problems=None, **fields):
    """Services, whose block raises a lone error bare."""
    report = (lambda _source, message: problems.append(message)) if problems is not None else lambda *_: None
    failure = None
    async with contextlib.AsyncExitStack() as stack, trio.open_nursery() as nursery:
        services = Services(Settings.load(Path.cwd(), settings), nursery, models=models, diagnose=report, **fields)
        stack.push_async_callback(close, services)
        try:
            yield services
        except Exception as error:
            failure = error
        nursery.cancel_scope.cancel()
    if failure:
        raise failure


@contextlib.asynccontextmanager
async def opened(scripted, host=None, *, services=None, **options):
    host = host or ListHost()
    models = scripted if isinstance(scripted, tuple) else (scripted,)
    options = AgentOptions(**{"name": "work", "cwd": Path.cwd()} | options)
    async with (
        running(*models, problems=host.problems, **services or {}) as shared,
        open_agent(options, list(host.history), host, shared) as agent,
    ):
        yield agent


async def ask(scripted, host=None, text="Do it.", *, prompt_id="p1", schema=None, **options):
    model = ScriptedModel(scripted) if isinstance(scripted, list | dict) else scripted
    async with opened(model, host, **options) as agent:
        return await agent.prompt(Prompt(prompt_id, text, schema))


async def until(condition):
    with trio.fail_after(60):
        while not condition():
            await trio.sleep(0.001)


async def interrupt(work, condition):
    """Cancels `work()` as soon as the condition holds."""
    async with trio.open_nursery() as nursery:
        nursery.start_soon(work)
        await until(condition)
        nursery.cancel_scope.cancel()


def results(request):
    return [message for message in request.messages if isinstance(message, ToolResult)]


def names(request):
    return [tool.name for tool in request.tools]


def assert_valid(request):
    """Each call is followed by its result, and the model has something to reply to."""
    waiting = []
    for message in request.messages:
        if isinstance(message, ToolResult):
            assert message.call_id == waiting.pop(0)
        else:
            assert not waiting
            waiting = [call.id for call in message.tool_calls] if isinstance(message, AssistantMessage) else []
    assert not waiting
    assert not isinstance(request.messages[-1], AssistantMessage)
