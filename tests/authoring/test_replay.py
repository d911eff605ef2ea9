import dataclasses
import datetime
import enum
import functools
import pathlib
import random
import threading

import attrs
import pytest
import trio

import atomic
from atomic import StepTimeout, WorkflowRunNotResumableError, workflow
from tests.support import eventually, finish, replayed, resumed, step_is


class Colour(enum.Enum):
    RED = "red"


@attrs.frozen
class Point:
    x: int
    tags: tuple[str, ...] = ()


@dataclasses.dataclass
class Box:
    inside: Point


class Declined(Exception):
    def __init__(self, card, amount):
        super().__init__(f"{card} cannot pay {amount}")
        self.amount = amount


def fail(message="no"):
    raise RuntimeError(message)


async def test_resume_does_not_repeat_a_finished_tool(runtime, effects):
    @workflow
    async def charge_then_ask(ctx):
        await ctx.tool("charge", effects.append, "charged")
        return await ctx.ui.confirm("Ship?")

    run_id = await runtime.start(charge_then_ask)
    await runtime.wait(run_id)
    await runtime.quit(run_id)

    await runtime.resume(run_id)
    await runtime.answer(run_id, True)

    assert (await runtime.wait(run_id)).unwrap() is True
    assert effects == ["charged"]


async def test_a_list_filled_by_parallel_branches_has_the_same_order_on_resume(runtime, effects):
    orders = []
    before = {"a": "c", "b": "a", "c": None}

    @workflow
    async def fill(ctx):
        order = []

        async def work(name):
            await eventually(lambda: before[name] in (None, *order))
            effects.append(name)

        async def branch(name):
            await ctx.tool("work", work, name)
            order.append(name)

        await ctx.map(branch, "abc")
        orders.append(order)
        await ctx.tool("use", len, order)
        await ctx.ui.confirm("Done?")

    assert (await replayed(runtime, await finish(runtime, fill))).status == "completed"
    assert orders == [["c", "a", "b"]] * 2
    assert effects == ["c", "a", "b"]


@pytest.mark.parametrize("seed", range(25))
async def test_any_nesting_of_branches_is_replayed_in_the_order_in_which_it_ran(runtime, seed):
    traces, calls = [], []

    @workflow
    async def child(ctx, path: str):
        await ctx.tool("inner", nap, path)

    async def nap(path):
        calls.append(path)
        await trio.sleep(random.random() / 300)
        if path.endswith("!"):
            raise ValueError(path)

    @workflow
    async def tangle(ctx):
        traces.append(trace := [])

        async def walk(path, depth=0):
            dice = random.Random(f"{seed}{path}")
            for step in range(dice.randint(1, 3)):
                here, kind = f"{path}.{step}", dice.choice("ttcsnmmrfo" if depth < 3 else "ttcsn")
                parts = [functools.partial(walk, f"{here}[{i}]", depth + 1) for i in range(dice.randint(1, 3))]
                if kind == "t":
                    await ctx.tool("nap", nap, here)
                elif kind == "c":
                    await ctx.workflow(child, {"path": here})
                elif kind == "s":
                    await ctx.sleep(0.001)
                elif kind == "n":
                    trace.append(await ctx.uuid())
                elif kind == "m":
                    await ctx.parallel(parts, dice.randint(1, 3))
                elif kind == "r":
                    await ctx.race(parts)
                elif kind == "f":
                    with pytest.raises(ValueError):
                        await ctx.parallel([*parts, functools.partial(ctx.tool, "fail", nap, here + "!")])
                else:
                    try:
                        async with ctx.timeout(0.01):
                            await parts[0]()
                    except TimeoutError:
                        trace.append("late")
                trace.append(here)

        await ctx.map(walk, "abc")
        await ctx.ui.confirm("Done?")

    run = await finish(runtime, tangle)
    called = list(calls)
    assert (await replayed(runtime, run)).status == "completed"
    assert traces[0] == traces[1]
    assert calls == called


def test_the_same_branch_wins_a_race_again_and_the_loser_does_not_start(atomic_harness, effects):
    async def work(name, seconds):
        effects.append(name)
        await trio.sleep(seconds)
        return name

    @workflow
    async def racing(ctx):
        winner = await ctx.race([lambda: ctx.tool("a", work, "slow", 900), lambda: ctx.tool("b", work, "quick", 60)])
        return await ctx.tool("last", str, winner)

    run = atomic_harness.resume(atomic_harness.run(racing, crash_at="last"))
    assert (run.result, sorted(effects)) == ("quick", ["quick", "slow"])
    assert [node.status for node in run.nodes] == ["cancelled", "completed", "completed"]


def test_a_question_that_lost_a_race_just_before_a_crash_is_closed_on_resume(atomic_harness):
    @workflow
    async def racing(ctx):
        await ctx.race([lambda: ctx.ui.confirm("Stale?"), lambda: ctx.sleep(60)])
        await ctx.ui.confirm("Fresh?")

    run = atomic_harness.resume(atomic_harness.run(racing, crash_at="won"))
    assert [question.message for question in run.awaiting_input] == ["Fresh?"]


async def test_two_branches_that_ask_the_same_question_each_get_their_own_answer(runtime):
    @workflow
    async def both(ctx):
        answers = await ctx.map(lambda _: ctx.ui.confirm("Deploy?"), "ab", concurrency=1)
        await ctx.ui.confirm("Done?")
        return answers

    run = await finish(runtime, both)
    first, second = run.awaiting_input
    with pytest.raises(atomic.WorkflowStageAmbiguousError, match=first.prompt_id):
        await runtime.answer(run.run_id, True)
    await runtime.answer(run.run_id, "no", prompt_id=second.prompt_id)
    await runtime.answer(run.run_id, "Yes", prompt_id=first.prompt_id)
    assert (await replayed(runtime, await runtime.wait(run.run_id))).result == [True, False]


async def test_an_answer_sent_again_does_not_pass_the_next_gate(runtime):
    @workflow
    async def twice(ctx):
        for _ in range(2):
            await ctx.ui.confirm("Deploy?")

    run = await finish(runtime, twice)
    first = run.awaiting_input[0].prompt_id
    await runtime.answer(run.run_id, True, prompt_id=first)
    await runtime.wait(run.run_id)
    with pytest.raises(atomic.WorkflowRunControlError, match="no longer open"):
        await runtime.answer(run.run_id, True, prompt_id=first)
    assert (await runtime.wait(run.run_id)).status == "waiting"


async def test_a_value_has_the_same_type_the_first_time_and_on_replay(runtime):
    moment = datetime.datetime(2027, 1, 2, tzinfo=datetime.UTC)
    values = [Colour.RED, (1, [2]), moment, pathlib.Path("a"), b"\xff", Box(Point(1, ("a",))), 2**70, {1: {"$": 2}}]
    seen = []

    @workflow
    async def kinds(ctx):
        seen.append([await ctx.tool("value", lambda index: values[index], i) for i in range(len(values))])
        await ctx.ui.confirm("Done?")
        return values[5]

    assert (await replayed(runtime, await finish(runtime, kinds))).result == values[5]
    assert list(map(repr, seen)) == [repr(values)] * 2


@pytest.mark.parametrize(("value", "word"), [(threading.Lock(), "lock"), (float("nan"), "nan")])
async def test_a_value_that_cannot_be_stored_fails_its_step_by_name(runtime, value, word):
    @workflow
    async def unstorable(ctx):
        await ctx.tool("make", lambda: [value])

    run = await finish(runtime, unstorable)
    assert run.status == "failed"
    assert "'make'" in run.error.message
    assert word in run.error.message


def test_a_caught_error_replays_as_the_same_error_without_its_tool(atomic_harness, effects):
    def pay():
        effects.append("tried")
        raise Declined("visa", 5)

    @workflow
    async def paying(ctx):
        try:
            await ctx.tool("pay", pay)
        except Declined as error:
            await ctx.tool("report", effects.append, f"{error}: {error.amount}")
        await ctx.tool("last", int)

    assert atomic_harness.resume(atomic_harness.run(paying, crash_at="last")).status == "completed"
    assert effects == ["tried", "visa cannot pay 5: 5"]


@pytest.mark.parametrize("fail_fast", [True, False])
async def test_one_resume_tries_every_failed_branch_again_and_no_finished_one(runtime, effects, fail_fast):
    broken = {3, 4, 5}

    async def work(number):
        if number in broken:
            raise ConnectionError(number)
        effects.append(number)

    @workflow
    async def fan(ctx):
        await ctx.map(lambda number: ctx.tool("work", work, number), range(20), 8, fail_fast=fail_fast)

    run = await finish(runtime, fan)
    assert (run.status, run.resumable) == ("failed", True)
    broken.clear()
    assert (await resumed(runtime, run)).status == "completed"
    assert sorted(effects) == list(range(20))


def test_an_error_that_the_author_wrapped_is_tried_again(atomic_harness):
    broken = [True]

    @workflow
    async def wrapping(ctx):
        try:
            await ctx.tool("call", lambda: broken and fail())
        except RuntimeError:
            raise ValueError("wrapped")  # noqa: B904

    run = atomic_harness.run(wrapping)
    broken.clear()
    assert (run.status, atomic_harness.resume(run).status) == ("failed", "completed")


async def test_resume_refuses_to_retry_a_step_that_was_rolled_back(runtime, effects):
    @workflow
    async def deploying(ctx):
        try:
            await ctx.tool("deploy", fail)
        except RuntimeError:
            await ctx.tool("rollback", effects.append, "rolled back")
            raise

    run = await finish(runtime, deploying)
    assert not run.resumable
    with pytest.raises(WorkflowRunNotResumableError, match=r"(?s)'deploy'.*'rollback'.*fork .* --from"):
        await runtime.resume(run.run_id)


async def test_attempts_of_a_sync_tool_never_overlap(runtime, effects):
    def slow():
        step = atomic.current_step()
        effects.append(f"begin {step.attempt}")
        if step.attempt == 1:
            while not step.cancelled:
                threading.Event().wait(0.01)
            threading.Event().wait(0.1)
        effects.append(f"end {step.attempt}")
        return step.idempotency_key

    @workflow
    async def retrying(ctx):
        return await ctx.tool("slow", slow, timeout=0.5, retries=1, backoff=0)

    run = await finish(runtime, retrying)
    assert effects == ["begin 1", "end 1", "begin 2", "end 2"]
    assert (run.result, run.nodes[0].attempts) == (run.nodes[0].id, 2)


@pytest.mark.parametrize("shield", [False, True])
async def test_a_finally_block_does_not_tear_down_what_a_quit_run_will_need(runtime, effects, shield):
    @workflow
    async def tidy(ctx):
        try:
            await ctx.ui.confirm("Go on?")
        finally:
            with trio.CancelScope(shield=shield):
                await ctx.tool("teardown", effects.append, "torn down")

    run = await finish(runtime, tidy)
    await runtime.quit(run.run_id)
    assert effects == []
    await runtime.answer(run.run_id, True)
    assert (await resumed(runtime, run)).status == "completed"
    assert effects == ["torn down"]


async def test_a_changed_step_stops_the_run_before_anything_live_and_leaves_it_resumable(runtime, effects):
    code = {"target": "staging", "extra": False}

    @workflow
    async def edited(ctx):
        async def first():
            if code["extra"]:
                await ctx.tool("extra", effects.append, "extra")
            await ctx.tool("deploy", effects.append, code["target"], retries=len(effects))

        async def second():
            await ctx.ui.confirm("Go on?")
            await ctx.tool("after", effects.append, "after")

        await ctx.parallel([second, first])

    run = await finish(runtime, edited)
    await runtime.quit(run.run_id)
    await runtime.answer(run.run_id, True)
    for edit, words in [({"target": "prod"}, ['["staging"]', '["prod"]']), ({"extra": True}, ["'deploy'", "'extra'"])]:
        code = {"target": "staging", "extra": False} | edit
        run = await resumed(runtime, run)
        assert (run.status, run.error.code, run.resumable) == ("blocked", "insufficient_state", True)
        assert all(word in run.error.message for word in words)
        assert effects == ["staging"]
    code = {"target": "staging", "extra": False}
    assert (await resumed(runtime, run)).status == "completed"
    assert effects == ["staging", "after"]


async def test_what_cannot_replay_is_refused_with_the_way_to_write_it(runtime):
    @workflow
    async def no_branch(ctx):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ctx.tool, "a", int)

    @workflow
    async def nested(ctx):
        await ctx.tool("outer", lambda: ctx.tool("inner", int), retries=3)

    @workflow
    async def deadline(ctx):
        with trio.move_on_after(100):
            await ctx.tool("a", int)

    for bad, advice in [(no_branch, "ctx.branch"), (nested, "inside the tool 'outer'"), (deadline, "ctx.timeout")]:
        run = await finish(runtime, bad)
        assert run.error.code == "not_replayable"
        assert advice in run.error.message


async def test_the_callers_own_deadline_is_none_of_the_runs_business(journal):
    @workflow
    async def simple(ctx):
        return await ctx.tool("a", int)

    with trio.fail_after(100):
        assert (await atomic.run(simple, journal=journal)).result == 0


async def test_tasks_in_the_authors_nursery_replay_by_their_keys(runtime, effects):
    @workflow
    async def own(ctx):
        results = {}

        async def work(key):
            with ctx.branch(key):
                results[key] = await ctx.tool("work", lambda: effects.append(key) or key)

        async with trio.open_nursery() as nursery:
            for key in "abc":
                nursery.start_soon(work, key)
        await ctx.ui.confirm(str(list(results)))
        return results

    run = await replayed(runtime, await finish(runtime, own))
    assert (run.result, sorted(effects)) == ({key: key for key in "abc"}, list("abc"))
    assert set(run.nodes[-1].parent_ids) == {node.id for node in run.nodes[:3]}


@pytest.mark.parametrize(("again", "status", "calls"), [(True, "completed", 2), (False, "failed", 1)])
async def test_a_tool_that_was_cut_off_asks_before_it_runs_again(runtime, effects, again, status, calls):
    async def charge():
        effects.append(atomic.current_step().idempotency_key)
        if len(effects) == 1:
            await trio.sleep_forever()

    @workflow
    async def charging(ctx):
        await ctx.tool("charge", charge, on_interrupt="ask")

    run_id = await runtime.start(charging)
    await eventually(lambda: effects)
    await runtime.quit(run_id)
    for _ in range(2):
        run = await resumed(runtime, await runtime.get_run(run_id))
        assert "cut off" in run.awaiting_input[0].message
        await runtime.unload(run_id)
    await runtime.answer(run_id, again)
    assert (await resumed(runtime, run)).status == status
    assert effects == effects[:1] * calls


async def test_a_timeout_is_replayed_when_caught_and_starts_afresh_when_it_ended_the_run(runtime, effects):
    limit = [0.05]

    async def work():
        effects.append("work")
        await trio.sleep(1000 if limit[0] < 1 else 0)

    @workflow
    async def limited(ctx):
        with pytest.raises(StepTimeout):
            async with ctx.timeout(0):
                await ctx.sleep(1000)
        async with ctx.timeout(limit[0]):
            await ctx.tool("work", work)

    run = await finish(runtime, limited)
    assert run.error.code == "timeout"
    limit[0] = 1000
    assert (await resumed(runtime, run)).status == "completed"
    assert effects[-1:] == ["work"]


async def test_time_chance_logs_and_models_are_the_same_on_replay(runtime, monkeypatch):
    seen = []

    @workflow
    async def noting(ctx):
        seen.append((await ctx.now(), await ctx.uuid(), ctx.models))
        for _ in range(2):
            ctx.log("hello")
        await ctx.ui.confirm("Done?")

    run = await finish(runtime, noting)
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    run = await replayed(runtime, run)
    assert seen[0] == seen[1]
    assert run.logs == ("hello", "hello")


async def test_a_sleep_that_never_ends_has_an_end_that_a_calendar_can_show(runtime):
    @workflow
    async def sleeping(ctx):
        await ctx.sleep(1e18)

    run_id = await runtime.start(sleeping)
    until = await eventually(lambda: runtime.host.runs.value[run_id].log.state.last.until)
    assert datetime.date.fromtimestamp(until).year > 3000


async def test_a_resumed_sleep_keeps_its_first_deadline(runtime):
    @workflow
    async def sleeping(ctx):
        await ctx.sleep(1000)

    run_id = await runtime.start(sleeping)
    first = await eventually(lambda: runtime.host.runs.value[run_id].log.state.last.until)
    await runtime.quit(run_id)
    await runtime.resume(run_id)
    await step_is(runtime, run_id, "sleep", "waiting")
    assert await eventually(lambda: runtime.host.runs.value[run_id].log.state.last.until) == pytest.approx(
        first, abs=0.5
    )
    assert (await runtime.wait(run_id, timeout=0.01)).status == "waiting"
