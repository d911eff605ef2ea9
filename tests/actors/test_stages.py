import subprocess
from pathlib import Path

import attrs
import pytest
import trio

import atomic
from atomic import Budget, ChildStopped, StageFailed, Task, workflow
from atomic.testing import Failure, Reply, ScriptedModel, call, structured
from tests.support import eventually, finish, is_running, replayed, resumed, step_is

HANG = Reply("Half a sen", hang=True)
LOOP = lambda _request: call("ls")  # noqa: E731


@attrs.frozen
class Verdict:
    ok: bool


@pytest.fixture
def using(journal):
    def open_with(script, settings=None, **model):
        using.model = ScriptedModel(script, **model)
        return atomic.open_runtime(journal=journal, models=[using.model], settings=settings)

    using = open_with
    return using


@pytest.fixture
def repository():
    Path("a.txt").write_text("one\n")
    subprocess.run(
        "git init -qb main && git add . && git -c user.name=t -c user.email=t@t.test commit -qm a",
        shell=True,
        check=True,
    )


def texts(request):
    return [message.text for message in request.messages]


@workflow
async def one_task(ctx):
    return (await ctx.task("work", "Do it.")).text


async def test_a_stage_keeps_its_conversation_across_prompts_and_replays_them(using):
    @workflow
    async def talking(ctx):
        async with ctx.stage("talk") as stage:
            first = await stage.prompt("One?")
            await ctx.ui.confirm("Go on?")
            second = await stage.prompt("Two?", schema=Verdict)
        branched = await ctx.task("fork", "Three?", context="talk")
        return (
            first.text,
            second.value,
            first.usage.tokens,
            branched.text,
            ctx.transcript("talk")[0].text,
            len(ctx.messages(branched)),
        )

    async with using(["1", structured({"ok": True}), "3"]) as runtime:
        run = await replayed(runtime, await finish(runtime, talking))
    assert run.unwrap()[:5] == ("1", Verdict(True), 120, "3", "One?")
    assert texts(using.model.requests[1])[:2] == texts(using.model.requests[2])[:2] == ["One?", "1"]
    assert [(node.name, node.status, node.usage.tokens) for node in run.nodes] == [
        ("talk", "completed", 240),
        ("confirm", "completed", 0),
        ("fork", "completed", 120),
    ]


async def test_a_chain_hands_each_result_on_and_writes_its_output(using):
    @workflow
    async def chained(ctx):
        tasks = [Task("plan", "Plan."), Task("do", "Do.", reads=["notes.md"], output="out/result.md")]
        return (await ctx.chain(tasks))[-1].output

    async with using(["the plan", "done"]) as runtime:
        assert (await finish(runtime, chained)).unwrap().read_text() == "done"
    assert all(word in texts(using.model.requests[1])[0] for word in ("the plan", "notes.md", "Do."))


async def test_when_one_of_twenty_stages_fails_only_unfinished_ones_call_the_model_again(using):
    broken = [True]

    @workflow
    async def twenty(ctx):
        await ctx.map(lambda number: ctx.task(f"s{number}", "Go."), range(20))

    async with using(lambda request: Failure(400) if broken and request.label == "s9" else "ok") as runtime:
        run = await finish(runtime, twenty)
        finished = {node.name for node in run.nodes if node.status == "completed"}
        assert run.status == "failed"
        assert len(finished) >= 6
        broken.clear()
        before = len(using.model.requests)
        assert (await resumed(runtime, run)).status == "completed"
    assert not finished & {request.label for request in using.model.requests[before:]}


async def test_an_edited_prompt_is_refused_and_another_model_is_not(using):
    code = {"prompt": "Be brief."}

    @workflow
    async def edited(ctx):
        await ctx.task("write", **code)
        await ctx.ui.confirm("Done?")

    async with using(["ok"]) as runtime:
        run = await finish(runtime, edited)
        code = {"prompt": "Be long."}
        run = await replayed(runtime, run)
        assert "Be brief." in run.error.message
        assert "Be long." in run.error.message
        code = {"prompt": "Be brief.", "model": "other/model", "timeout": 5}
        assert (await resumed(runtime, run)).status == "completed"


async def test_with_no_model_the_run_blocks_past_any_handler_and_says_how_to_give_one(runtime):
    @workflow
    async def careless(ctx):
        try:
            await ctx.task("work", "Do it.")
        except Exception:
            return "swallowed"

    run = await finish(runtime, careless)
    assert (run.status, run.error.code, run.resumable) == ("blocked", "no_model", True)
    assert "API_KEY" in run.error.message


@pytest.mark.parametrize("action", ["pause", "quit"])
async def test_stopping_a_stage_ends_its_processes_and_resume_gives_it_the_message_once(using, action):
    script = [call("bash", command="echo $$ > pid; sleep 600"), "Noted.", "finished"]
    async with using(script, {"sandbox": False}) as runtime:
        run_id = await runtime.start(one_task)
        pid = await eventually(lambda: Path("pid").exists() and Path("pid").read_text().strip())
        assert (await getattr(runtime, action)(run_id)).status == "paused"
        assert not is_running(pid)
        assert (run_id in runtime.host.runs.value) == (action == "pause")
        assert [node.status for node in (await runtime.wait(run_id)).nodes] == ["paused"]
        run = await resumed(runtime, await runtime.get_run(run_id), message="Use v2.")
    assert run.result == "finished"
    assert sum("Use v2." in text for text in texts(using.model.requests[-1])) == 1


async def test_one_stage_can_be_paused_steered_or_cancelled_while_its_sibling_goes_on(using):
    @workflow
    async def three(ctx):
        outcomes = await ctx.map(lambda name: ctx.task(name, "Go."), "abc", failure_mode="return")
        return [each.value.text if each.ok else each.error.code for each in outcomes]

    release = trio.Event()
    async with using(
        {"a": [HANG, "a done"], "b": [HANG], "c": [Reply("c", hang=release), "Noted.", "c done"]}
    ) as runtime:
        run_id = await runtime.start(three)
        await eventually(lambda: len(using.model.requests) == 3)
        assert (await runtime.pause(run_id, stage_id="a")).workflow_status == "running"
        assert (await runtime.cancel(run_id, stage_id="b")).status == "cancelled"
        await runtime.steer(run_id, "c", "Also this.")
        release.set()
        await step_is(runtime, run_id, "c", "completed")
        await runtime.resume(run_id, stage_id="a")
        assert (await runtime.wait(run_id)).result == ["a done", "cancelled", "c done"]


async def test_a_stages_timeout_fails_it(using):
    @workflow
    async def limited(ctx):
        await ctx.task("slow", "Go.", timeout=0.05)

    async with using([HANG]) as runtime:
        assert (await finish(runtime, limited)).error.code == "timeout"


async def test_an_agents_question_is_a_gate_that_outlasts_its_process(using):
    ask = call("ask_user_question", questions=[{"question": "Which?", "options": [{"label": "A"}, {"label": "B"}]}])

    @workflow
    async def asking(ctx):
        return (await ctx.task("work", "Do it.", schema=Verdict)).value

    async with using([ask, structured({"ok": True})]) as runtime:
        run = await finish(runtime, asking)
        assert (run.status, run.awaiting_input[0].stage_id) == ("waiting", run.nodes[0].id)
        assert await runtime.unload(run.run_id)
        await runtime.answer(run.run_id, "B")
        assert (await resumed(runtime, run)).result == Verdict(True)
    assert "B" in texts(using.model.requests[-1])[-1]


async def test_a_budget_warns_wraps_up_once_blocks_and_carries_its_spend_across_resumes(using):
    def script(request):
        return "Half done." if request.tool_choice == "none" else call("ls")

    async with using(script) as runtime:
        run = await finish(runtime, one_task, budget=Budget(tokens=300))
        assert (run.status, run.error.code, len(using.model.requests)) == ("blocked", "budget_exceeded", 4)
        assert "Half done." in run.error.message
        assert "240 of its tokens budget of 300" in run.warnings[0]
        assert ((await resumed(runtime, run)).status, len(using.model.requests)) == ("blocked", 4)
        run = await resumed(runtime, run, budget=Budget(tokens=600))
        assert (run.usage.tokens, len(using.model.requests)) == (720, 6)


async def test_ten_parallel_children_share_the_roots_budget(using):
    @workflow
    async def ten(ctx):
        await ctx.map(lambda _: ctx.workflow(one_task), range(10), 10)

    async with using(LOOP, {"workflows": {"wrapUp": False}, "budget": {"maxTokens": 2400}}) as runtime:
        run = await finish(runtime, ten)
    assert run.error.code == "budget_exceeded"
    assert 2400 <= run.usage.tokens < 2400 + 10 * 120


async def test_a_childs_or_a_stages_own_budget_is_an_error_that_the_parent_can_catch(using):
    @workflow
    async def capped(ctx):
        with pytest.raises(ChildStopped) as stopped:
            await ctx.workflow(one_task, budget=Budget(tokens=200))
        with pytest.raises(StageFailed) as failed:
            await ctx.task("own", "Go.", budget=Budget(cost=0.0001))
        return stopped.value.status, failed.value.code

    async with using(LOOP) as runtime:
        assert (await finish(runtime, capped)).unwrap() == ("blocked", "budget_exceeded")
    assert len(using.model.requests) == 3


async def test_a_cost_cap_on_a_model_with_no_price_is_an_error(using):
    async with using(["hi"], price=None) as runtime:
        run = await finish(runtime, one_task, budget=Budget(cost=1))
    assert (run.status, using.model.requests) == ("failed", [])
    assert "price" in run.error.message


async def test_a_duration_budget_stops_the_next_step_and_does_not_count_waiting(runtime, effects):
    @workflow
    async def slow(ctx):
        await ctx.tool("slow", trio.sleep, 0.06)
        await ctx.tool("next", effects.append, "next")
        await ctx.ui.confirm("Done?")

    run = await finish(runtime, slow, budget=Budget(duration=0.05))
    assert (run.error.code, effects) == ("budget_exceeded", [])
    run = await resumed(runtime, run, budget=Budget(duration=0))
    await trio.sleep(0.05)
    assert (await runtime.get_run(run.run_id)).elapsed == run.elapsed


async def test_a_rate_limit_blocks_the_run_until_its_reset_and_a_hosted_run_then_goes_on(using):
    async with using([Failure(429, retry_after=1), "done"], {"retry": {"maxRetries": 0}}) as runtime:
        run = await finish(runtime, one_task)
        assert (run.status, run.error.code, bool(run.until)) == ("blocked", "rate_limited", True)
        await step_is(runtime, run.run_id, "work", "completed")
        assert (await runtime.wait(run.run_id)).result == "done"


async def test_a_stages_worktree_gives_its_diff_and_is_kept_only_with_uncommitted_work(using, repository):
    @workflow
    async def isolated(ctx):
        edit, _ = await ctx.map(lambda name: ctx.task(name, "Go.", worktree=True), ["edit", "look"])
        return edit

    script = {"edit": [call("bash", command="echo two >> a.txt"), HANG, "ok"], "look": ["ok"]}
    async with using(script) as runtime:
        run_id = await runtime.start(isolated)
        await eventually(lambda: len(using.model.requests) == 3)
        await step_is(runtime, run_id, "look", "completed")
        await runtime.quit(run_id)
        run = await resumed(runtime, await runtime.get_run(run_id))
    assert "+two" in run.unwrap().diff
    assert [tree["path"] for tree in run.worktrees] == [str(run.result.worktree)]
    assert Path("a.txt").read_text() == "one\n"


async def test_a_whole_run_can_work_in_a_worktree_and_make_more(using, repository):
    @workflow(worktree=True)
    async def isolated(ctx):
        await ctx.shell("touch", "touch new")
        other = await ctx.worktree("other", branch="feature")
        await ctx.ui.confirm("Done?")
        return (ctx.cwd / "new").exists(), other.branch, (await ctx.task("edit", "Go.")).diff

    async with using([call("write", path="b.txt", content="b\n"), "ok"]) as runtime:
        run = await replayed(runtime, await finish(runtime, isolated))
        found, branch, diff = run.unwrap()
        assert (found, branch, Path("new").exists()) == (True, "feature", False)
        assert "b.txt" in diff
        assert "b/new" not in diff
        assert (await runtime.delete(run.run_id)).message.count("is kept in") == 1


async def test_a_run_whose_only_stage_is_paused_waits_in_its_process_and_spends_no_time(using):
    async with using([HANG, "done"]) as runtime:
        run_id = await runtime.start(one_task)
        await eventually(lambda: using.model.requests)
        await runtime.pause(run_id, stage_id="work")
        run = await runtime.wait(run_id)
        assert (run.status, await runtime.unload(run_id)) == ("waiting", False)
        assert (await runtime.get_run(run_id)).elapsed == run.elapsed
        assert (await resumed(runtime, run)).result == "done"
