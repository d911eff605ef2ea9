"""An agent that calls one tool in each turn."""

import atomic
from atomic import Context, Runtime, workflow
from atomic.models.protocol import Request
from atomic.testing import ScriptedModel, call, serve_model
from atomic.testing.model import Step
from benchmarks.atomic.outside import MODEL, NEVER_FULL, served, stay
from benchmarks.probe import JOURNAL, WARM_UP, Figures, Span, expect, journal_kb, pages, work

results: list[str] = []


def script(request: Request) -> Step:
    index = len(request.messages) // 2
    turns = int(request.messages[0].text.split()[-2])
    return call("fetch", index=index) if index < turns else "done"


async def fetch(index: int) -> str:
    """Fetch a page."""
    return results[work(index)]


@workflow
async def read_pages(ctx: Context, turns: int) -> str:
    return (await ctx.task("reader", f"Read {turns} pages.", custom_tools=[fetch], max_turns=turns + 1)).text


def scripted() -> list[ScriptedModel]:
    return [ScriptedModel(script, context_window=NEVER_FULL)]


async def converse(runtime: Runtime, turns: int, model: str | None = None) -> Span:
    results[:] = pages(turns)
    with Span() as span:
        run = await runtime.wait(await runtime.start(read_pages, {"turns": turns}, model=model))
    expect(run.unwrap(), "done", "The result")
    work.check(turns)
    stored = (await runtime.transcript(run.run_id, "reader")).entries
    expect(sum(results[-1] in str(entry) for entry in stored[-3:]), 1, "The last result is stored")
    expect(len(stored) > 2 * turns, True, "Every message is stored")
    return span


async def turn(size: int, *, snapshots: bool = True) -> Figures:
    settings = {"workflows": {"snapshots": snapshots}}
    async with atomic.open_runtime(journal=JOURNAL, models=scripted(), settings=settings) as runtime:
        await converse(runtime, WARM_UP)
        return (await converse(runtime, size)).each(size)


async def turn_unrecorded(size: int) -> Figures:
    return await turn(size, snapshots=False)


async def over_http(size: int) -> Figures:
    with served("turns:serve", size):
        async with atomic.open_runtime(journal=JOURNAL) as runtime:
            await converse(runtime, WARM_UP, MODEL)
            return (await converse(runtime, size, MODEL)).each(size)


def serve(_size: int) -> Figures:
    with serve_model(script) as server:
        stay(server.url)
    return {}


async def store(size: int) -> Figures:
    async with atomic.open_runtime(journal=JOURNAL, models=scripted()) as runtime:
        await converse(runtime, size)
    return journal_kb()
