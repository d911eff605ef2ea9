"""What several workers agree on. tests/postgres runs these on PostgreSQL too."""

import pytest
import trio

from atomic import Launch, Poll, WorkflowRunNotResumableError, workflow
from tests.support import eventually
from tests.triggers.support import hook, serving


async def status_is(runtime, run_id, status):
    async def reached():
        return (await runtime.get_run(run_id)).status == status

    await eventually(reached)


async def test_the_runs_of_a_group_work_one_at_a_time_in_order_on_any_worker(journal, effects):
    async def work(number):
        effects.append(("begin", number))
        await trio.sleep(0.01)
        effects.append(("end", number))

    @workflow(on=[hook()])
    async def deploy(ctx, number: int):
        await ctx.tool("work", work, number)

    async with serving(journal, deploy) as first, serving(journal, deploy) as second:
        ids = [await (first, second)[number % 2].start({"number": number}, group="web") for number in range(5)]
        await status_is(first.runtime, ids[-1], "completed")
    assert effects == [(edge, number) for number in range(5) for edge in ("begin", "end")]


async def test_a_run_keeps_its_turn_while_it_waits_and_across_a_restart_but_not_once_it_has_failed(journal):
    @workflow(on=[hook()])
    async def deploy(ctx):
        assert await ctx.ui.confirm("Go?")

    async with serving(journal, deploy) as server:
        first, second, third = [await server.start(group="web") for _ in range(3)]
        await status_is(server.runtime, first, "waiting")
    async with serving(journal, deploy) as server:
        runtime = server.runtime
        await status_is(runtime, await server.start(group="other"), "waiting")
        assert (await runtime.get_run(second)).status == "pending"
        with pytest.raises(WorkflowRunNotResumableError, match=f"waits for run {first[:8]}"):
            await runtime.resume(second)

        await runtime.cancel(second)
        await runtime.answer(first, False)
        await status_is(runtime, third, "waiting")
        with pytest.raises(WorkflowRunNotResumableError, match=f"waits for run {third[:8]}"):
            await runtime.resume(first)
        await runtime.answer(third, True)
        await status_is(runtime, await server.start(group="web"), "waiting")


async def test_one_worker_makes_each_poll_and_a_restart_does_not_hasten_the_next(journal, effects):
    def look():
        effects.append("looked")
        return [Launch({"number": 1}, key="one"), Launch({"number": 2})]

    @workflow(on=[Poll(look, every=3600)])
    async def count(ctx, number: int):
        return number

    async def both_ran():
        return sorted(run.result or 0 for run in await first.runtime.list_runs()) == [1, 2]

    async with serving(journal, count) as first, serving(journal, count):
        await eventually(both_ran)
    async with serving(journal, count) as first:
        await first.runtime.wait(await first.runtime.start(count, {"number": 3}, queue=True))
    assert effects == ["looked"]


async def test_a_poll_outlasts_its_errors_and_starts_each_run_once(journal, effects):
    async def look():
        effects.append("looked")
        if len(effects) < 3:
            raise OSError("The tracker is down.")
        return [Launch({"number": "wrong"}), Launch({"number": 1}), Launch({"number": len(effects)}, key="same")]

    @workflow(on=[Poll(look, every=0.02)])
    async def count(ctx, number: int):
        return number

    async with serving(journal, count) as server:
        await eventually(lambda: len(effects) > 5)
        assert sorted(run.inputs["number"] for run in await server.runtime.list_runs()) == [1, 3]
        down, wrong = [problem for problem in server.problems if problem.startswith("poll 1 of count")]
        assert "The tracker is down" in down and "number" in wrong


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_error_in_a_polls_lazy_result_is_reported_as_its_functions(journal, is_async):
    def look():
        return map(lambda ticket: Launch(ticket["inputs"]), [{}])  # noqa: C417

    async def look_later():
        return look()

    @workflow(on=[Poll(look_later if is_async else look)])
    async def count(ctx):
        return 1

    async with serving(journal, count) as server:
        await eventually(lambda: any("KeyError" in problem for problem in server.problems))
        [problem] = [problem for problem in server.problems if "KeyError" in problem]
        assert problem.startswith("poll 1 of count: look") and "raised KeyError: 'inputs'" in problem
