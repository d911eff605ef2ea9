"""Workflows of other shapes than the ones that the peers are compared on."""

from typing import Any

import attrs

import atomic
from atomic import Context, PendingInput, Workflow, workflow
from atomic.testing import ScriptedModel
from benchmarks.atomic.steps import finish, one_run, step
from benchmarks.probe import JOURNAL, Figures, Span, expect, pages, work

REPEATS = 5


@workflow
async def in_threads(ctx: Context, size: int) -> int:
    def blocking(index: int) -> int:
        return work(index)

    return sum([await ctx.tool("step", blocking, index) for index in range(size)])


@workflow
async def in_shells(ctx: Context, size: int) -> int:
    return sum([work(int((await ctx.shell("echo", f"echo {index}")).stdout)) for index in range(size)])


@workflow
async def four_at_a_time(ctx: Context, size: int) -> int:
    return sum(await ctx.map(lambda index: ctx.tool("step", step, index), range(size)))


@workflow
async def nested_maps(ctx: Context, size: int) -> int:
    async def descend(depth: int) -> int:
        if depth == size:
            return 0
        return await ctx.tool("step", step, depth) + sum(await ctx.map(descend, [depth + 1]))

    return await descend(0)


@workflow
async def nested_workflows(ctx: Context, size: int) -> int:
    if not size:
        return 0
    return await ctx.tool("step", step, size - 1) + await ctx.workflow(nested_workflows, {"size": size - 1})


@workflow
async def in_stages(ctx: Context, size: int) -> int:
    return sum([work(index) for index in range(size) if (await ctx.task("ask", "Say yes.")).text == "yes"])


@workflow
async def at_gates(ctx: Context, size: int) -> int:
    return sum([work(index) for index in range(size) if await ctx.ui.confirm("Go on?")])


async def _each(flow: Workflow[int], size: int, **options: Any) -> Figures:
    async with atomic.open_runtime(journal=JOURNAL, **options) as runtime:
        await finish(runtime, flow, 1)
        with Span() as span:
            run = await finish(runtime, flow, size)
    expect(run.unwrap(), sum(range(size)), "The result")
    work.check(size)
    return span.each(size)


async def sync_tools(size: int) -> Figures:
    return await one_run(in_threads, size)


async def shell(size: int) -> Figures:
    return await one_run(in_shells, size)


async def limited(size: int) -> Figures:
    return await one_run(four_at_a_time, size)


async def nesting(size: int) -> Figures:
    maps = await _each(nested_maps, size)
    children = await _each(nested_workflows, size, settings={"workflows": {"maxDepth": size + 1}})
    return {"maps": maps["ms"], "workflows": children["ms"]}


async def stages(size: int) -> Figures:
    return await _each(in_stages, size, models=[ScriptedModel(lambda _request: "yes")])


async def gates(size: int) -> Figures:
    async def approve(_question: PendingInput) -> bool:
        return True

    return await _each(at_gates, size, human_input=approve)


@attrs.frozen
class Finding:
    path: str
    line: int
    text: str


async def _passed_on(value: Any, kb: int) -> float:
    """Milliseconds for each MB that one step returns and the next takes as its argument."""

    async def make() -> Any:
        return value

    async def measure(given: Any) -> int:
        return len(given)

    @workflow
    async def passing(ctx: Context, size: int) -> int:
        return sum([await ctx.tool("measure", measure, await ctx.tool("make", make)) for _ in range(size)])

    async with atomic.open_runtime(journal=JOURNAL) as runtime:
        await finish(runtime, passing, 1)
        with Span() as span:
            run = await finish(runtime, passing, REPEATS)
    expect(run.unwrap(), REPEATS * len(value), "The result")
    return span.each(REPEATS)["ms"] * 1000 / kb


async def results(kb: int) -> Figures:
    findings = [Finding("src/main.py", line, text) for line, text in enumerate(pages(10 * kb, 56))]
    values = {"text": pages(1, 1000 * kb)[0], "dicts": list(map(attrs.asdict, findings)), "records": findings}
    return {name: await _passed_on(value, kb) for name, value in values.items()}
