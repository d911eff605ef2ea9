import subprocess
import sys
import time
from pathlib import Path
from typing import Literal

import attrs
import pytest
import trio

import atomic
from atomic import ChildFailed, ChildStopped, InvalidInput, ShellFailed, workflow
from tests.support import eventually, finish, replayed, resumed


@attrs.frozen
class Size:
    width: int


@workflow
async def typed(ctx, name: str, depth: Literal["quick", "deep"] = "quick", size: Size | None = None) -> Size:
    return size or {"width": name}


@pytest.mark.parametrize(
    ("inputs", "complaint"),
    [
        ({}, "name is required"),
        ({"name": None}, "name: expected text"),
        ({"name": "a", "dept": "deep"}, "Did you mean 'depth'"),
        ({"name": "a", "depth": "slow"}, "one of 'quick', 'deep'"),
        ({"name": "a", "size": {"width": "1"}}, "size.width: expected an integer"),
    ],
)
async def test_wrong_inputs_are_named_before_a_run_exists(runtime, inputs, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        await runtime.start(typed, inputs)
    assert await runtime.list_runs() == []


async def test_inputs_and_outputs_have_their_declared_types(runtime):
    assert (await finish(runtime, typed, {"name": "a", "size": {"width": 2}})).result == Size(2)
    run = await finish(runtime, typed, {"name": "a"})
    with pytest.raises(atomic.RunIncomplete, match="width: expected an integer"):
        run.unwrap()


async def test_an_outcome_holds_the_error_after_every_retry(runtime):
    seen = []

    @workflow
    async def checking(ctx):
        outcome = await ctx.tool("check", lambda: 1 / 0, retries=2, backoff=0, failure_mode="return")
        seen.append((outcome.ok, type(outcome.error), outcome.attempts, outcome.cached))
        await ctx.tool("use", bool, outcome)
        await ctx.ui.confirm("Done?")

    assert (await replayed(runtime, await finish(runtime, checking))).status == "completed"
    assert seen == [(False, ZeroDivisionError, 3, False), (False, ZeroDivisionError, 3, True)]


async def test_a_shell_step_gives_its_output_and_raises_on_failure(runtime):
    @workflow
    async def shelling(ctx):
        literal = await ctx.shell("list", ["echo", "$WORD; x"], env={"WORD": "hi"})
        expanded = await ctx.shell("text", "echo $WORD; cat; exit 3", env={"WORD": "hi"}, input="in", check=False)
        with pytest.raises(ShellFailed) as failed:
            await ctx.shell("bad", "echo oops >&2; exit 7")
        return literal.stdout, expanded.stdout, expanded.exit_code, failed.value.exit_code, failed.value.stderr

    assert (await finish(runtime, shelling)).unwrap() == ("$WORD; x\n", "hi\nin", 3, 7, "oops\n")


async def test_a_sandboxed_shell_step_does_not_get_the_providers_keys(runtime, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")

    @workflow
    async def looking(ctx):
        return [(await ctx.shell("env", "echo $OPENAI_API_KEY", sandbox=each)).stdout for each in (None, True)]

    assert (await finish(runtime, looking)).unwrap() == ["dummy\n", "\n"]


async def test_no_secret_in_an_error_an_argument_or_deps_reaches_the_journal(journal, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-provider-key")
    monkeypatch.setenv("DEPLOY_TOKEN", "dummy-deploy-token")

    def leak(*_args):
        error = RuntimeError("x" * 100_000 + " dummy-provider-key dummy-deploy-token postgres://u:dummy-pass@h the end")
        error.headers = {"authorization": "dummy-provider-key"}
        raise error

    @workflow
    async def leaking(ctx):
        await ctx.shell("env", "env | grep OPENAI")
        await ctx.tool("leak", leak, "dummy-provider-key", ctx.deps)

    run = await atomic.run(leaking, journal=journal, deps=Size("dummy-deps"))
    assert run.error.message.endswith("the end")
    assert len(run.error.message.encode()) < 17 * 1024
    assert b"dummy-" not in journal.read_bytes()


async def test_a_failure_shows_the_authors_frames_and_not_ours(runtime):
    def divide():
        return 1 / 0

    @workflow
    async def buggy(ctx):
        await ctx.map(lambda _: ctx.tool("divide", divide), [1])

    run = await finish(runtime, buggy)
    assert run.error.message == "Step 'divide' failed: ZeroDivisionError: division by zero"
    assert {line.split('"')[1] for line in run.traceback.splitlines() if "File" in line} == {__file__}
    assert "return 1 / 0" in run.traceback


async def test_a_tool_that_exits_takes_down_neither_its_sibling_run_nor_the_runtime(runtime):
    @workflow
    async def exiting(ctx):
        await ctx.tool("exit", sys.exit, 3)

    assert "sys.exit(3)" in (await finish(runtime, exiting)).error.message
    assert (await finish(runtime, typed, {"name": "a", "size": Size(1)})).status == "completed"


async def test_map_keeps_order_and_its_bound_while_waiting_branches_free_their_slots(runtime):
    running, peaks = set(), []

    async def work(number):
        running.add(number)
        peaks.append(len(running))
        await trio.sleep(0.002)
        running.remove(number)
        return number

    @workflow
    async def bounded(ctx):
        async def branch(number):
            await ctx.map(lambda _: ctx.ui.confirm("Go?", name=f"go{number}"), [1])
            return await ctx.tool("work", work, number)

        return await ctx.map(branch, range(6), concurrency=2)

    run = await finish(runtime, bounded)
    assert len(run.awaiting_input) == 6
    await runtime.quit(run.run_id)
    for number in reversed(range(6)):
        await runtime.answer(run.run_id, True, prompt_id=f"go{number}")
    assert (await resumed(runtime, run)).result == list(range(6))
    assert max(peaks) <= 2


async def test_map_can_give_outcomes_or_raise_failures_together(runtime):
    @workflow
    async def dividing(ctx):
        def divide(number):
            return ctx.tool("divide", lambda: 1 // number)

        with pytest.raises(ExceptionGroup, match="2 of 3"):
            await ctx.map(divide, [0, 1, 0], fail_fast=False)
        with pytest.raises(InvalidInput, match="key 1"):
            await ctx.map(divide, [1, 1], key=int)
        return [(each.ok, each.value) for each in await ctx.map(divide, [0, 1], failure_mode="return")]

    assert (await finish(runtime, dividing)).unwrap() == [(False, None), (True, 1)]


async def test_every_kind_of_gate_takes_only_its_own_answers(runtime):
    @workflow
    async def asking(ctx):
        ui = ctx.ui
        return [
            await ui.confirm("A?"),
            await ui.select("B?", ["x", "y"]),
            await ui.input("C?"),
            await ui.editor("D?", "d"),
        ]

    run_id = await runtime.start(asking)
    for wrong, right in [(1, "no"), ("z", "y"), (5, ""), (True, " text\n")]:
        await runtime.wait(run_id)
        with pytest.raises(InvalidInput):
            await runtime.answer(run_id, wrong)
        await runtime.answer(run_id, right)
    assert (await runtime.wait(run_id)).result == [False, "y", "", " text\n"]


async def test_an_answer_after_the_deadline_never_approves(runtime, monkeypatch):
    @workflow
    async def limited(ctx, outer: bool):
        async with ctx.timeout(500 if outer else 5000):
            return await ctx.ui.confirm("Deploy?", timeout=5000 if outer else 500)

    for outer in (True, False):
        run = await finish(runtime, limited, {"outer": outer})
        await runtime.unload(run.run_id)
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 1000)
        with pytest.raises(atomic.WorkflowRunControlError, match="run out"):
            await runtime.answer(run.run_id, True)
        await runtime.resume(run.run_id)
        await eventually(lambda: not runtime.host.runs.value)
        assert (await runtime.get_run(run.run_id)).error.code == "timeout"


@workflow
async def child(ctx, how: str = "well"):
    await ctx.tool("inner", int)
    if how == "exit":
        ctx.exit("skipped", reason="nothing to do", outputs=Size(0))
    if how == "fail":
        await ctx.tool("flaky", Path("fixed").read_text)
    return Size(1)


async def test_a_nested_workflow_is_flattened_into_the_graph_and_replayed_whole(runtime):
    @workflow
    async def parent(ctx):
        await ctx.tool("before", int)
        size = await ctx.workflow(child)
        with pytest.raises(ChildStopped) as stopped:
            await ctx.workflow(child, {"how": "exit"}, name="skipper")
        with pytest.raises(ChildFailed) as failed:
            await ctx.workflow(child, {"how": "fail"})
        await ctx.ui.confirm("Done?")
        return size, stopped.value.status, stopped.value.outputs, type(failed.value.__cause__).__name__

    run = await replayed(runtime, await finish(runtime, parent))
    assert run.unwrap() == (Size(1), "skipped", Size(0), "FileNotFoundError")
    before, nested, inner, skipper = run.nodes[:4]
    assert (nested.parent_ids, inner.parent_ids, skipper.parent_ids) == ((before.id,), (nested.id,), (inner.id,))
    assert (inner.within, inner.depth, max(node.attempts for node in run.nodes)) == (nested.id, 1, 1)


async def test_resume_tries_the_step_that_failed_inside_a_nested_workflow(runtime):
    @workflow
    async def parent(ctx):
        return await ctx.workflow(child, {"how": "fail"})

    run = await finish(runtime, parent)
    assert run.error.code == "child_failed"
    Path("fixed").touch()
    run = await resumed(runtime, run)
    assert [(node.name, node.status, node.attempts) for node in run.nodes] == [
        ("child", "completed", 1),
        ("inner", "completed", 1),
        ("flaky", "completed", 2),
    ]


async def test_nesting_stops_at_its_limit(runtime):
    @workflow
    async def deep(ctx, left: int):
        return await ctx.workflow(deep, {"left": left - 1}) if left else "bottom"

    assert (await finish(runtime, deep, {"left": 4})).result == "bottom"
    assert "maxDepth" in (await finish(runtime, deep, {"left": 5})).error.message


@pytest.mark.parametrize("status", ["completed", "skipped", "cancelled", "blocked"])
async def test_exit_ends_the_run_for_good_from_any_branch_after_its_finally_blocks(runtime, effects, status):
    @workflow
    async def leaving(ctx):
        async def leave():
            try:
                ctx.exit(status, reason="why", outputs={"a": 1})
            except Exception:
                effects.append("caught")

        try:
            await ctx.parallel([lambda: ctx.sleep(1000), leave], failure_mode="return")
        finally:
            await ctx.tool("tidy", effects.append, "tidied")

    run = await finish(runtime, leaving)
    assert (run.status, run.reason, run.result, run.resumable, effects) == (status, "why", {"a": 1}, False, ["tidied"])


async def test_a_wide_join_before_a_wide_fan_out_keeps_the_journal_small(journal):
    async def nothing(): ...

    @workflow
    async def wide(ctx):
        for _ in range(2):
            await ctx.map(lambda _: ctx.tool("step", nothing), range(500), 500)

    run = await atomic.run(wide, journal=journal)
    assert len(run.nodes[-1].parent_ids) == 500
    assert journal.stat().st_size < 500_000


def test_a_type_checker_sees_real_result_types():
    Path("typed.py").write_text("""
from typing import assert_type
from atomic import Context, Outcome, workflow

async def count() -> int: return 1

@workflow
async def child(ctx: Context) -> bytes: return b""

async def body(ctx: Context) -> None:
    assert_type(await ctx.tool("a", count), int)
    assert_type(await ctx.tool("a", lambda: "x", retries=1), str)
    assert_type(await ctx.tool("a", count, failure_mode="return"), Outcome[int])
    assert_type((await ctx.task("a", "b", schema=float)).value, float)
    assert_type(await ctx.map(lambda _: count(), "ab"), list[int])
    assert_type(await ctx.workflow(child), bytes)
""")
    # Reading only the modules with these signatures is much faster. A type that is skipped is `Any`, and so fails.
    modules = (f"atomic.authoring.{name}" for name in ("awaiting", "context", "definition", "options", "results"))
    Path("mypy.ini").write_text(f"""
[mypy]
strict = true
cache_dir = /dev/null
follow_imports = skip
no_site_packages = true
[mypy-atomic,{",".join(modules)}]
follow_imports = silent
""")
    root = Path(atomic.__file__).parent.parent
    command = [sys.executable, "-m", "mypy", "--config-file", Path("mypy.ini").absolute(), Path("typed.py").absolute()]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


async def test_an_unknown_option_of_a_question_is_named(runtime):
    @workflow
    async def ask(ctx):
        await ctx.ui.confirm("Ship it?", detail="The diff")

    message = (await finish(runtime, ask)).error.message
    assert "ctx.ui.confirm has no option 'detail'. Did you mean 'details'?" in message
