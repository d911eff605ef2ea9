import asyncio
import threading

import pytest

import atomic
from atomic import aio, workflow
from atomic.control.table import OPERATIONS
from atomic.testing import ScriptedModel, call
from tests.support import finish


@workflow
async def asking(ctx, name: str = "you"):
    return name if await ctx.ui.confirm("Go?") else None


def test_a_tool_runs_on_the_programs_own_loop_and_knows_its_step(journal):
    async def look(loop):
        await asyncio.sleep(0.001)
        return asyncio.get_running_loop() is loop, atomic.current_step().attempt

    @workflow
    async def looking(ctx):
        return await ctx.tool("look", aio.tool(look), ctx.deps)

    async def main():
        return await aio.run(looking, journal=journal, deps=asyncio.get_running_loop())

    assert asyncio.run(main()).unwrap() == (True, 1)


async def test_without_an_asyncio_program_a_tool_still_runs_raises_and_is_cancelled(runtime, effects):
    @aio.tool
    async def slow():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            effects.append("cleaned up")

    @aio.tool
    async def broken():
        raise KeyError("k")

    @workflow
    async def using(ctx):
        for function in (broken, slow):
            outcome = await ctx.tool("t", function, timeout=0.3 if function is slow else None, failure_mode="return")
            effects.append(type(outcome.error))

    (await finish(runtime, using)).unwrap()
    assert effects == [KeyError, "cleaned up", atomic.StepTimeout]


def test_an_agent_can_call_an_asyncio_tool(journal):
    @aio.tool
    async def double(number: int) -> int:
        """Doubles a number."""
        return await asyncio.sleep(0.001, number * 2)

    @workflow
    async def doubling(ctx):
        await ctx.task("work", "Double it.", custom_tools=[double])

    model = ScriptedModel([call("double", number=21), "Done."])
    asyncio.run(aio.run(doubling, journal=journal, model=model)).unwrap()
    assert model.requests[-1].messages[-1].text == "42"


def test_the_runtime_has_every_operation_raises_its_errors_and_leaves_no_thread(journal):
    async def main():
        async with aio.open_runtime(journal=journal) as runtime:
            assert all(getattr(runtime, each.function.__name__) for each in OPERATIONS.values())
            with pytest.raises(atomic.InvalidInput, match="name"):
                await runtime.start(asking, {"name": 1})
            run_id = await runtime.start(asking)
            assert (await runtime.wait(run_id)).status == "waiting"
            async with runtime.observe(run_id) as frames:
                await runtime.acting_as("user:ada").answer(run_id, True)
                async for frame in frames:
                    if frame.runs and frame.runs[0].status == "completed":
                        break
            assert (await runtime.get_stage(run_id, "confirm")).settled_by == "user:ada"
        with pytest.raises(atomic.WorkflowRunControlUnavailableError):
            await runtime.get_run(run_id)

    asyncio.run(main())
    for thread in threading.enumerate():
        if thread.name == "atomic":
            thread.join()


def test_a_runtime_that_cannot_open_says_why():
    async def main():
        async with aio.open_runtime(journal="nowhere://x"):
            pass

    with pytest.raises(atomic.InvalidConfig, match="nowhere"):
        asyncio.run(main())


def test_questions_go_to_an_asyncio_adapter(journal):
    class Host:
        async def confirm(self, request):
            return await asyncio.sleep(0.001, request.message == "Go?")

    assert asyncio.run(aio.run(asking, journal=journal, human_input=Host())).unwrap() == "you"


def test_a_cancelled_run_is_released_and_its_key_continues_it(journal, effects):
    async def main():
        began, may_end = asyncio.Event(), asyncio.Event()

        async def hang():
            began.set()
            await may_end.wait()

        @workflow
        async def hanging(ctx):
            await ctx.tool("first", lambda: effects.append("first"))
            await ctx.tool("hang", aio.tool(hang))

        task = asyncio.create_task(aio.run(hanging, journal=journal, key="k"))
        await began.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        may_end.set()
        return await aio.run(hanging, journal=journal, key="k")

    assert (asyncio.run(main()).status, effects) == ("completed", ["first"])


async def sleeps():
    await asyncio.sleep(1)


async def yields():
    await asyncio.sleep(0)


async def waits_for_a_future():
    loop = asyncio.new_event_loop()
    loop.close()
    await loop.create_future()


@pytest.mark.parametrize("function", [sleeps, yields, waits_for_a_future])
@pytest.mark.parametrize("as_tool", [False, True])
async def test_asyncio_in_a_body_or_tool_gets_an_error_that_names_the_way(runtime, function, as_tool):
    @workflow
    async def mistaken(ctx):
        await (ctx.tool("t", function) if as_tool else function())

    run = await finish(runtime, mistaken)
    assert ("atomic.aio.tool" in run.error.message, function.__name__ in run.traceback) == (True, True)
