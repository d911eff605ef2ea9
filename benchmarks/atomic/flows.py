"""The workflows that are run through every way in. Each gives its size if it did all its work."""

from atomic import Context, workflow
from atomic.models.protocol import Request
from atomic.testing import ScriptedModel, call
from atomic.testing.model import Step

LINE = "A line of output, about as long as those that a build prints."


async def one(_index: int) -> int:
    return 1


async def fetch(index: int) -> str:
    """Fetch a page."""
    return f"{LINE}\n" * 32 + f"end-of-page-{index}"


@workflow
async def conversation(ctx: Context, size: int) -> int:
    def script(request: Request) -> Step:
        turn = len(request.messages) // 2
        return [f"I will read **page {turn}**.", call("fetch", index=turn)] if turn < size else f"Pages: {turn}"

    model = ScriptedModel(script, context_window=10**9)
    answer = await ctx.task("reader", "Read.", model=model, custom_tools=[fetch], max_turns=size + 1)
    return int(answer.text.split()[-1])


@workflow
async def stages(ctx: Context, size: int) -> int:
    model = ScriptedModel(lambda _request: "1")
    answers = await ctx.map(lambda index: ctx.task(f"stage-{index}", "Say 1.", model=model), range(size))
    return sum(int(answer.text) for answer in answers)


@workflow
async def gates(ctx: Context, size: int) -> int:
    return sum([int(await ctx.ui.input(f"Question {index}?")) for index in range(size)])


@workflow
async def maps(ctx: Context, size: int) -> int:
    """Each step of the second map follows every step of the first."""
    found = await ctx.map(lambda index: ctx.tool(f"find-{index}", one, index), range(size // 2), concurrency=size)
    rest = range(len(found), size)
    return sum(found + await ctx.map(lambda index: ctx.tool(f"fix-{index}", one, index), rest, concurrency=size))


@workflow
async def output(ctx: Context, size: int) -> dict[str, object]:
    """A shell step prints so many KB, and they are the run's result too."""
    printed = (await ctx.shell("build", f"yes '{LINE}' | head -c {size}000; echo; echo end-of-output")).stdout
    return {"kb": len(printed) // 1000, "text": printed}


@workflow
async def child(ctx: Context, size: int) -> int:
    return await ctx.tool(f"inner-{size}", one, size)


@workflow
async def children(ctx: Context, size: int) -> int:
    return sum([await ctx.workflow(child, {"size": index}) for index in range(size)])


@workflow
async def edits(ctx: Context, size: int) -> int:
    """One command writes so many files of ten lines and prints them, and as many steps follow it."""
    await ctx.shell("write", f'for i in $(seq {size}); do yes "$i. {LINE}" | head -10 | tee file-$i.txt; done')
    return sum([await ctx.tool(f"check-{index}", one, index) for index in range(size)])
