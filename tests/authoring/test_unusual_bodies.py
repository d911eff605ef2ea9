import dataclasses
import gc

import pytest
import trio

import atomic
from atomic import workflow
from tests.support import eventually, finish, replayed, step_is


@pytest.mark.parametrize("wait", ["nothing", "sleep", "semaphore"])
async def test_order_is_replayed_in_an_own_nursery_and_after_waits_outside_ctx(runtime, wait):
    orders, before = [], {"c": None, "a": "c", "b": "a", "main": "b"}

    @workflow
    async def own(ctx):
        orders.append(order := [])
        room = trio.Semaphore(4)

        async def step(name):
            await {"nothing": trio.lowlevel.checkpoint, "sleep": lambda: trio.sleep(0.02), "semaphore": room.acquire}[
                wait
            ]()
            await ctx.tool("work", eventually, lambda: before[name] in (None, *order))
            order.append(name)

        async def branch(name):
            with ctx.branch(name):
                await step(name)

        async with trio.open_nursery() as nursery:
            for name in "abc":
                nursery.start_soon(branch, name)
            await step("main")
        await ctx.ui.confirm("Done?")

    assert (await replayed(runtime, await finish(runtime, own))).status == "completed"
    assert orders == [["c", "a", "b", "main"]] * 2


@pytest.mark.parametrize("how", ["timeout", "race", "fail_fast"])
async def test_a_cancelled_branch_runs_its_cleanup_once_and_replays_it(runtime, effects, how):
    @workflow
    async def tidy(ctx):
        async def holder():
            try:
                await ctx.tool("hold", lambda: effects.append("up") or trio.sleep_forever())
            finally:
                await ctx.map(lambda word: ctx.tool("down", effects.append, word), ["down"])
                await ctx.tool("report", effects.append, "reported")

        async def rival():
            await ctx.tool("wait", eventually, lambda: bool(effects))
            assert how == "race"

        try:
            if how == "timeout":
                async with ctx.timeout(0.3):
                    await holder()
            else:
                await (ctx.race if how == "race" else ctx.parallel)([holder, rival])
        except (TimeoutError, AssertionError):
            pass
        await ctx.ui.confirm("Done?")

    assert (await replayed(runtime, await finish(runtime, tidy))).status == "completed"
    assert effects[-2:] == ["down", "reported"]
    assert effects.count("down") == 1


async def test_resume_refuses_once_a_failure_has_made_its_sibling_tear_down(runtime):
    @workflow
    async def tidy(ctx):
        async def holder():
            try:
                await ctx.sleep(1000)
            finally:
                await ctx.tool("down", int)

        await ctx.parallel([holder, lambda: ctx.tool("fail", lambda: 1 / 0)])

    run = await finish(runtime, tidy)
    with pytest.raises(atomic.WorkflowRunNotResumableError, match="'down'"):
        await runtime.resume(run.run_id)


async def test_classes_defined_in_a_branch_or_a_tool_work_live_and_on_replay(runtime):
    def make():
        @dataclasses.dataclass
        class Made:
            number: int

        return Made(7)

    @workflow
    async def local(ctx):
        async def branch(number):
            class Skip(Exception): ...

            def skip():
                raise Skip

            try:
                await ctx.tool("skip", skip)
            except Skip:
                return number

        found = await ctx.map(branch, range(3)), (await ctx.tool("make", make)).number
        await ctx.ui.confirm("Done?")
        return found

    run = await finish(runtime, local)
    await runtime.quit(run.run_id)
    gc.collect()
    assert (await replayed(runtime, run)).unwrap() == ([0, 1, 2], 7)


async def test_a_body_that_catches_everything_can_still_be_quit(runtime, monkeypatch):
    monkeypatch.setattr("atomic.actors.run.UNWIND_DEADLINE", 0.05)
    stubborn = [True]

    @workflow
    async def retrying(ctx):
        while stubborn:
            try:  # noqa: SIM105
                await ctx.tool("wait", trio.sleep_forever)
            except BaseException:
                pass

    run_id = await runtime.start(retrying)
    await step_is(runtime, run_id, "wait", "running")
    assert (await runtime.quit(run_id)).status == "paused"
    stubborn.clear()
