"""A pydantic-ai agent, whose model requests and tool calls are each a step."""

from dbos import DBOS, SetWorkflowID
from pydantic_ai import Agent, ModelMessage, ModelResponse, RequestUsage, TextPart, ToolCallPart, UsageLimits
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.function import AgentInfo, FunctionModel

from benchmarks.dbos.steps import launched
from benchmarks.probe import WARM_UP, Figures, Span, expect, journal_kb, pages, work

results: list[str] = []


async def script(messages: list[ModelMessage], _info: AgentInfo) -> ModelResponse:
    index = len(messages) // 2
    part = ToolCallPart("fetch", {"index": index}) if index < len(results) else TextPart("done")
    return ModelResponse([part], usage=RequestUsage(input_tokens=100, output_tokens=20))


@DBOS.step()
async def fetch(index: int) -> str:
    """Fetch a page."""
    return results[work(index)]


agent = Agent(FunctionModel(script), name="reader", tools=[fetch], capabilities=[DBOSDurability()])


@DBOS.workflow()
async def read_pages() -> str:
    return (await agent.run("Read every page.", usage_limits=UsageLimits(request_limit=None))).output


async def converse(turns: int) -> Span:
    results[:] = pages(turns)
    with Span() as span, SetWorkflowID(str(turns)):
        expect(await read_pages(), "done", "The result")
    work.check(turns)
    expect(len(await DBOS.list_workflow_steps_async(str(turns))) > 2 * turns, True, "Every message is stored")
    return span


async def turn(size: int) -> Figures:
    with launched():
        await converse(WARM_UP)
        return (await converse(size)).each(size)


async def store(size: int) -> Figures:
    with launched():
        await converse(size)
    return journal_kb()


turn_unrecorded = turn
