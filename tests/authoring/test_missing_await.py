import contextlib
import inspect

import pytest
import trio

from atomic import Context, StepFailed, Task, workflow
from atomic.authoring.gates import Gates
from atomic.testing import ScriptedModel
from tests.support import finish


@workflow
async def child(ctx):
    return 1


CALLS = {
    "ctx.tool": lambda ctx: ctx.tool("work", int),
    "ctx.shell": lambda ctx: ctx.shell("tests", "false"),
    "ctx.worktree": lambda ctx: ctx.worktree("tree"),
    "ctx.task": lambda ctx: ctx.task("review", "Review."),
    "ctx.stage": lambda ctx: ctx.stage("review"),
    "ctx.chain": lambda ctx: ctx.chain([Task("review", "Review.")]),
    "ctx.map": lambda ctx: ctx.map(ctx.sleep, [1]),
    "ctx.parallel": lambda ctx: ctx.parallel([ctx.now]),
    "ctx.race": lambda ctx: ctx.race([ctx.now]),
    "ctx.timeout": lambda ctx: ctx.timeout(5),
    "ctx.workflow": lambda ctx: ctx.workflow(child),
    "ctx.sleep": lambda ctx: ctx.sleep(1),
    "ctx.receive": lambda ctx: ctx.receive("news"),
    "ctx.now": lambda ctx: ctx.now(),
    "ctx.uuid": lambda ctx: ctx.uuid(),
    "ctx.ui.confirm": lambda ctx: ctx.ui.confirm("Go?"),
    "ctx.ui.input": lambda ctx: ctx.ui.input("Name?"),
    "ctx.ui.select": lambda ctx: ctx.ui.select("Which?", ["a"]),
    "ctx.ui.editor": lambda ctx: ctx.ui.editor("Text?"),
    "ctx.ui.review": lambda ctx: ctx.ui.review("Ship?"),
    "ctx.git.commit": lambda ctx: ctx.git.commit("Work"),
    "ctx.git.merge": lambda ctx: ctx.git.merge(["other"]),
    "ctx.ui.custom": lambda ctx: ctx.ui.custom(print),
}


def assert_names(run, method, function, lines_below=0):
    line = function.__code__.co_firstlineno + lines_below
    assert run.status == "failed"
    assert f"{method} is called without" in run.error.message
    assert f"line {line} of {__file__}" in run.error.message


def test_every_async_method_of_the_context_is_among_the_calls_tested():
    for owner, kind in (("ctx", Context), ("ctx.ui", Gates)):
        for name, member in vars(kind).items():
            if not name.startswith("_") and inspect.iscoroutinefunction(inspect.unwrap(member)):
                assert f"{owner}.{name}" in CALLS


async def test_a_discarded_call_fails_a_run_and_a_dry_run_before_the_next_step(runtime, effects):
    @workflow
    async def careless(ctx, method: str):
        CALLS[method](ctx)
        with contextlib.suppress(Exception):
            await ctx.tool("deploy", effects.append, "deployed")

    for method, call in CALLS.items():
        assert_names(await finish(runtime, careless, {"method": method}), method, call)
        assert_names(await runtime.rehearse(careless, {"method": method}), method, call)
    assert effects == []


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize(
    "use",
    [bool, str, list, "{}".format, lambda answer: answer != "no", lambda answer: answer.text, lambda answer: answer[0]],
)
async def test_a_question_that_is_not_awaited_never_approves(runtime, effects, use):
    @workflow
    async def careless(ctx):
        if use(CALLS["ctx.ui.confirm"](ctx)):
            effects.append("approved")

    assert_names(await finish(runtime, careless), "ctx.ui.confirm", CALLS["ctx.ui.confirm"])
    assert effects == []


@pytest.mark.parametrize("where", ["body", "exit", "branch", "nested", "tool"])
async def test_a_call_that_is_kept_and_never_awaited_fails_the_run_wherever_it_is(runtime, where):
    kept = []

    async def keep(ctx):
        kept.append(ctx.shell("tests", "false"))

    @workflow
    async def careless(ctx):
        if where == "branch":
            await ctx.map(keep, [ctx], failure_mode="return")
        elif where == "nested":
            with contextlib.suppress(StepFailed):
                await ctx.workflow(workflow(keep))
        elif where == "tool":
            await ctx.tool("inside", keep, ctx)
        else:
            await keep(ctx)
        if where == "exit":
            ctx.exit()

    run = await finish(runtime, careless)
    assert_names(run, "ctx.shell", keep, 1)
    assert 'ctx.shell("tests", "false")' in run.traceback
    assert not [node for node in run.nodes if node.kind == "workflow" and node.status == "completed"]


async def test_a_stages_prompt_must_be_awaited(runtime):
    async def careless(ctx):
        async with ctx.stage("review", model=ScriptedModel([])) as stage:
            stage.prompt("Review.")

    assert_names(await finish(runtime, workflow(careless)), "stage.prompt", careless, 2)


async def test_calls_may_be_passed_around_awaited_later_or_closed(runtime):
    async def after_a_step(ctx, call):
        return await ctx.tool("first", int, "1") + await call

    @workflow
    async def patient(ctx):
        calls = [ctx.tool("later", int, text) for text in "12"]
        ctx.tool("unwanted", int).close()
        passed = await after_a_step(ctx, ctx.tool("passed", int, "2"))
        with ctx.branch("own"):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(ctx.chain, [])
        return [passed, await calls[1], *await ctx.parallel([lambda: calls[0]])]

    assert (await finish(runtime, patient)).unwrap() == [3, 2, 1]


async def test_a_call_whose_turn_an_error_or_a_cancellation_prevented_is_no_mistake(runtime):
    async def never(call):
        await trio.sleep_forever()
        await call

    @workflow
    async def interrupted(ctx):
        with contextlib.suppress(ValueError):
            for call in [ctx.tool("parse", int, text) for text in "x1"]:
                await call
        with contextlib.suppress(TimeoutError):
            async with ctx.timeout(0.001):
                await never(ctx.now())
        return await ctx.race([lambda: never(ctx.now()), lambda: ctx.tool("quick", int, "1")])

    assert (await finish(runtime, interrupted)).unwrap() == 1
