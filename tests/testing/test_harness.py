import subprocess
import sys
from pathlib import Path

import attrs
import pytest
import trio

import atomic
from atomic import StepTimeout, workflow
from atomic.testing import Reply, structured


@attrs.frozen
class Review:
    findings: list[str]


@workflow
async def review_change(ctx, base: str = "main") -> str:
    review = await ctx.task("review", f"Review against {base}.", schema=Review, model="anthropic/claude-opus-4-5")
    await ctx.task("fix", f"Fix: {review.value.findings}", agent="opencode")
    return "merged" if await ctx.ui.confirm(f"Merge into {base}?") else "left"


REPLIES = {"review": [structured(Review(["a typo"]))], "fix": ["Fixed."]}


def test_every_stage_gets_the_script_whatever_model_or_agent_it_names(atomic_harness):
    run = atomic_harness.run(review_change, {"base": "dev"}, replies=REPLIES, answers={"Merge into *": True})
    assert run.unwrap() == "merged"
    assert atomic_harness.prompts["fix"] == "Fix: ['a typo']"


def test_a_question_without_an_answer_leaves_the_run_waiting(atomic_harness):
    run = atomic_harness.run(review_change, replies=REPLIES)
    assert (run.status, atomic_harness.questions[0].message) == ("waiting", "Merge into main?")
    assert atomic_harness.resume(run, answers={"confirm": False}).unwrap() == "left"
    assert atomic_harness.requests == []


def test_a_list_answers_a_repeated_question_in_turn(atomic_harness):
    @workflow
    async def asking(ctx):
        return [await ctx.ui.input("Name?") for _ in range(2)]

    assert atomic_harness.run(asking, answers={"Name?": ["a", "b"]}).unwrap() == ["a", "b"]


def test_a_crash_loses_the_result_of_its_step_and_no_other(atomic_harness, effects):
    @workflow
    async def paying(ctx):
        await ctx.tool("order", effects.append, "ordered")
        await ctx.tool("charge", lambda: effects.append(atomic.current_step().idempotency_key))

    run = atomic_harness.run(paying, crash_at="charge")
    assert run.status == "crashed"
    assert atomic_harness.resume(run).status == "completed"
    assert effects == ["ordered", run.nodes[1].id, run.nodes[1].id]
    with pytest.raises(AssertionError, match="'chrage'"):
        atomic_harness.run(paying, crash_at="chrage")


def test_the_clock_jumps_over_waits_but_not_over_real_work(atomic_harness):
    @workflow
    async def patient(ctx):
        began = await ctx.now()
        await ctx.shell("real", "sleep 0.1", timeout=100)
        await ctx.sleep(7 * 86400)
        await ctx.tool("nap", trio.sleep, 86400)
        with pytest.raises(StepTimeout):
            await ctx.ui.confirm("Anyone?", timeout=86401)
        return (await ctx.now() - began).days

    assert atomic_harness.run(patient).unwrap() == 9


def test_the_clock_jumps_over_the_back_off_of_a_stage(atomic_harness):
    @workflow
    async def unlucky(ctx):
        return (await ctx.task("flaky", "Try.")).text

    lost = Reply("Half", die=True)
    assert atomic_harness.run(unlucky, replies={"flaky": [lost, lost, "Whole."]}).unwrap() == "Whole."
    assert atomic_harness.skipped > 1


def test_the_manuals_example_passes(atomic_harness):
    manual = (Path(__file__).parents[2] / "docs/testing.md").read_text()
    exec(manual.split("```python")[1].partition("```")[0], example := {})
    example["test_the_faults_reach_the_fixer"](atomic_harness)


def test_the_plugin_imports_nothing_until_it_is_used():
    code = (
        "import sys, atomic.testing.plugin; print(*sorted(m for m in sys.modules if m.startswith(('atomic', 'trio'))))"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert loaded == ["atomic", "atomic.testing", "atomic.testing.plugin"]


def test_a_workflow_gets_its_scripted_messages_in_order(atomic_harness):
    @workflow
    async def listening(ctx):
        return [(await ctx.receive("ci")).message for _ in range(2)]

    assert atomic_harness.run(listening, messages={"ci": ["red", "green"]}).unwrap() == ["red", "green"]
