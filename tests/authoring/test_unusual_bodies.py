import collections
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


@pytest.fixture
def quick_collection():
    """Have `gc.collect` pass over the millions of objects that earlier tests have left."""
    gc.freeze()


@pytest.mark.usefixtures("quick_collection")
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


async def test_every_kind_of_call_works_in_the_cleanup_of_a_block_that_timed_out(runtime, effects):
    @workflow
    async def tidy(ctx):
        with pytest.raises(TimeoutError):
            async with ctx.timeout(0):
                try:
                    await ctx.sleep(1000)
                finally:
                    await ctx.now()
                    with pytest.raises(TimeoutError):
                        async with ctx.timeout(0), ctx.stage("unused"):
                            await ctx.sleep(1000)
                    try:
                        await ctx.tool("gently", lambda: 1 / 0)
                    except ZeroDivisionError:
                        await ctx.tool("by force", effects.append, "forced")
                    await ctx.ui.confirm("Is it gone?")

    assert (await replayed(runtime, await finish(runtime, tidy))).status == "completed"
    assert effects == ["forced"]


@pytest.mark.usefixtures("quick_collection")
async def test_a_set_prints_and_derives_as_a_set_in_one_order_and_a_made_tuple_replays(runtime):
    @workflow
    async def values(ctx):
        words = await ctx.tool("words", set, "dcba")
        (left,) = await ctx.tool("pair", lambda: collections.namedtuple("Made", "left")(1))
        await ctx.ui.confirm("Done?")
        return f"{words - {'b'}} {left}"

    run = await finish(runtime, values)
    await runtime.quit(run.run_id)
    gc.collect()
    assert (await replayed(runtime, run)).unwrap() == "{'a', 'c', 'd'} 1"


async def test_a_host_may_answer_with_a_plain_function(journal):
    @workflow
    async def asking(ctx):
        return await ctx.ui.confirm("Go?")

    assert (await atomic.run(asking, journal=journal, human_input=lambda _request: True)).result is True
    with pytest.raises(atomic.InvalidInput, match="human_input"):
        await atomic.run(asking, journal=journal, human_input=3)
