"""`usage` adds up what runs and chats have spent."""

import io
import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import atomic
from atomic import InvalidInput, Usage, workflow
from atomic.control.opening import Dependencies
from atomic.journal.spending import Expense, Expenses
from atomic.testing import Reply, ScriptedModel
from tests.support import finish

DAY = 86400
NOON = 20_000 * DAY + DAY / 2
"""On 4 October 2024."""


def costing(dollars, name):
    usage = Usage(input=10, output=5, cache_read=30, cost=dollars)
    return ScriptedModel(lambda request: Reply("Done.", usage=usage), name=f"scripted/{name}")


@workflow
async def review(ctx, ask: bool = False):
    await ctx.task("plan", "Plan.", model="scripted/big")
    if ask:
        await ctx.ui.confirm("Go on?")
    async with ctx.stage("check", model="scripted/small") as stage:
        await stage.prompt("Check.")
        await stage.prompt("Again.")


@workflow
async def triage(ctx):
    await ctx.task("plan", "Plan.", model="scripted/small")


def opened(journal, at=None, **options):
    clock = Dependencies(lambda: at) if at else Dependencies(time.time)
    models = [costing(4, "big"), costing(1, "small")]
    return atomic.open_runtime(journal=journal, models=models, workflows=[review], dependencies=clock, **options)


@pytest.fixture
async def runtime(journal):
    async with opened(journal) as runtime:
        yield runtime


async def totals(runtime, **options):
    return [(row.name, row.runs, row.usage.cost) for row in await runtime.usage(**options)]


async def test_it_adds_up_by_workflow_stage_and_model_with_the_dearest_first(runtime):
    for flow in (review, review, triage):
        await finish(runtime, flow)
    assert await totals(runtime) == [("review", 2, 12), ("triage", 1, 1)]
    assert await totals(runtime, by="stage") == [("plan", 3, 9), ("check", 2, 4)]
    assert await totals(runtime, by="model") == [("scripted/big", 2, 8), ("scripted/small", 3, 5)]
    [row] = await runtime.usage(by="stage", workflow="triage")
    assert (row.usage, row.cached_share) == (Usage(10, 5, 30, 0, 1), 0.75)


async def test_a_run_that_spans_days_counts_on_each_for_what_it_spent_then(journal):
    async with opened(journal, NOON) as runtime:
        run = await finish(runtime, review, {"ask": True})
        assert await totals(runtime, by="day") == [("2024-10-04", 1, 4)]
    async with opened(journal, NOON + 2 * DAY) as runtime:
        await runtime.resume(run.run_id)
        assert await totals(runtime) == [("review", 1, 4)]
        await runtime.answer(run.run_id, True)
        await runtime.wait(run.run_id)
        assert await totals(runtime, by="day") == [("2024-10-04", 1, 4), ("2024-10-06", 1, 2)]
        assert await totals(runtime) == [("review", 1, 6)]
        assert await totals(runtime, since=DAY) == [("review", 1, 2)]


async def test_a_fork_counts_only_the_steps_that_it_ran(runtime):
    run = await finish(runtime, review)
    await runtime.wait((await runtime.start_fork(run.run_id, from_step="check")).run_id)
    assert await totals(runtime, by="stage") == [("check", 2, 4), ("plan", 1, 4)]


async def test_totals_outlast_prune_and_an_import_counts_a_run_once(runtime, tmp_path):
    await finish(runtime, review)
    await runtime.export_runs(lambda: (tmp_path / "export").open("wb"))
    assert (await runtime.prune(0)).done == 1
    assert await totals(runtime) == [("review", 1, 6)]
    async with opened(":memory:") as elsewhere:
        for each in (runtime, elsewhere):
            assert each.import_runs(io.BytesIO((tmp_path / "export").read_bytes())).done == 1
            assert await totals(each) == [("review", 1, 6)]


def test_a_crashed_run_counts_before_and_after_it_is_deleted(atomic_harness, cli):
    replies = {"*": lambda request: Reply("Done.", usage=Usage(input=1, cost=1))}
    run = atomic_harness.run(review, replies=replies, crash_at="check")
    journal = ("--journal", str(atomic_harness.journal))
    before = json.loads(cli("usage", "--json", "--since", "30d", *journal).stdout)
    assert [(row["name"], row["runs"], row["usage"]["cost"]) for row in before] == [("review", 1, run.usage.cost)]
    cli("delete", run.run_id, *journal)
    assert cli("usage", *journal).stdout.split("\n")[1].split() == ["review", "1", "2", "0%", "0", "$2.00"]


async def test_chats_count_by_the_model_that_answered_and_their_copies_do_not(runtime, tmp_path):
    async with atomic.open_session(runtime=runtime, model="scripted/big") as session:
        await session.prompt("Hello.")
        await session.set_model("scripted/small")
        await session.prompt("Again.")
        assert await totals(runtime) == [("(chats)", 1, 5)]
    library = runtime.session_library()
    await library.import_(await library.export(session.id, tmp_path / "chat"))
    await library.delete(session.id)
    assert await totals(runtime, by="model") == [("scripted/big", 1, 4), ("scripted/small", 1, 1)]


async def test_a_question_about_a_finished_stage_counts_for_the_runs_project(runtime):
    run = await finish(runtime, triage)
    await runtime.chat(run.run_id, "plan", "Why?")
    assert await totals(runtime) == [("(chats)", 1, 1), ("triage", 1, 1)]
    await runtime.delete(run.run_id)
    assert await totals(runtime) == [("(chats)", 1, 1), ("triage", 1, 1)]


async def test_another_project_counts_only_with_all(runtime, journal, tmp_path_factory):
    async with opened(journal, cwd=tmp_path_factory.mktemp("other")) as other:
        await finish(other, triage)
        await finish(other, review, {"ask": True})
        assert (await totals(runtime), await totals(runtime, all=True)) == ([], [("review", 1, 4), ("triage", 1, 1)])


@pytest.mark.parametrize("options", [{"by": "cost; drop table runs"}, {"since": -1}, {"since": float("nan")}])
async def test_a_wrong_option_is_refused(runtime, options):
    with pytest.raises(InvalidInput):
        await runtime.usage(**options)


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 3 * DAY), st.integers(0, 1000))))
def test_expenses_lose_nothing_and_keep_each_request_on_its_day(requests):
    expenses = Expenses()
    for stage, at, tokens in requests:
        expenses.add(Expense("flow", stage, "model", at, Usage(input=tokens)))
    for day in range(4):
        kept = sum(each.usage.input for each in expenses.values() if each.day == day)
        assert kept == sum(tokens for _, at, tokens in requests if at // DAY == day)
