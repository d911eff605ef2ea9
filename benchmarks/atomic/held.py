"""The run that `control` acts on: one stage streams, while a gate waits."""

import time

from atomic import Context, workflow


@workflow
async def held(ctx: Context) -> None:
    async def note() -> None:
        print("answered at", time.monotonic(), flush=True)

    async def ask() -> None:
        await ctx.ui.confirm("Go on?")
        await ctx.tool("note", note)

    async def speak() -> None:
        await ctx.task("speak", "Speak.")

    await ctx.parallel([ask, speak])
