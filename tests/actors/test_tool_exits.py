"""However a tool ends, only its own step or call fails."""

import asyncio
import sys

import pytest
import trio

import atomic
from atomic import aio, workflow
from atomic.testing import ScriptedModel, call
from tests.agent.harness import ask, results


class Quit(BaseException):
    pass


def raising(kind, error):
    def sync() -> None:
        raise error

    async def plain() -> None:
        raise error

    async def in_nursery() -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(plain)

    async def in_task() -> None:
        await asyncio.create_task(plain())

    tools = {"sync": sync, "trio": plain, "nursery": in_nursery, "asyncio": aio.tool(plain), "task": aio.tool(in_task)}
    return tools[kind]


ENDINGS = [
    *((kind, SystemExit, "called sys.exit('why')") for kind in ("sync", "trio", "nursery", "asyncio", "task")),
    *((kind, Quit, "raised Quit('why')") for kind in ("sync", "trio", "asyncio")),
    *((kind, KeyboardInterrupt, "raised KeyboardInterrupt('why')") for kind in ("sync", "asyncio")),
    ("sync", asyncio.CancelledError, "raised CancelledError('why')"),
]


@pytest.mark.parametrize(("kind", "error", "said"), ENDINGS)
async def test_a_tool_node_that_exits_fails_and_later_ones_run(journal, kind, error, said):
    @workflow
    async def flow(ctx):
        outcome = await ctx.tool("bad", raising(kind, error("why")), failure_mode="return")
        return str(outcome.error), await ctx.tool("good", aio.tool(asyncio.sleep), 0, "fine")

    async with atomic.open_runtime(journal=journal) as runtime:
        run = await runtime.wait(await runtime.start(flow))
    assert run.unwrap() == (f"Step 'bad' {said}.", "fine")


@pytest.mark.parametrize(("kind", "error", "said"), ENDINGS)
async def test_a_custom_tool_that_exits_gives_the_model_an_error(kind, error, said):
    tool = raising(kind, error("why"))
    model = ScriptedModel(lambda request: results(request)[0].text if results(request) else call(tool.__name__))
    assert (await ask(model, custom_tools=[tool])).text == f"{tool.__name__} {said}."


def test_a_tool_that_exits_leaves_the_programs_own_loop_running(journal):
    async def leave():
        sys.exit(3)

    @workflow
    async def flow(ctx):
        return str((await ctx.tool("bad", aio.tool(leave), failure_mode="return")).error)

    assert asyncio.run(aio.run(flow, journal=journal)).unwrap() == "Step 'bad' called sys.exit(3)."
