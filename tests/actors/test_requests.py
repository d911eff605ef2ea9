"""Requests that reach a run at awkward moments: many at once, during a slow cleanup, or just as it is taken up."""

import time

import pytest
import trio

import atomic
from atomic import Budget, workflow
from atomic.actors.core.actor import MAILBOX_LIMIT
from atomic.actors.decisions import decide
from atomic.actors.journal_writer import read_state
from atomic.actors.phases import Phase
from atomic.actors.prompt import PromptStep
from atomic.actors.requests import AnswerGate, Halt
from atomic.actors.situation import Situation
from atomic.journal.events import RunChanged, RunCreated, StepStarted
from atomic.journal.state import fold
from atomic.testing import Reply, ScriptedModel, call
from tests.support import eventually, finish, step_is


@workflow
async def asking(ctx, count: int):
    return sum(await ctx.map(lambda item: ctx.ui.confirm("Go on?", name=f"item {item}"), range(count)))


@workflow
async def one_task(ctx):
    return (await ctx.task("work", "Do it.")).text


async def test_more_answers_than_a_mailbox_holds_all_arrive(runtime, monkeypatch):
    monkeypatch.setattr("atomic.actors.core.actor.MAILBOX_LIMIT", MAILBOX_LIMIT // 64)
    run = await finish(runtime, asking, {"count": 100})
    async with trio.open_nursery() as nursery:
        for question in run.awaiting_input:
            nursery.start_soon(lambda id_=question.prompt_id: runtime.answer(run.run_id, True, prompt_id=id_))
    assert (await runtime.wait(run.run_id)).unwrap() == 100


async def test_of_two_answers_at_once_one_is_taken_and_the_other_refused(runtime):
    run = await finish(runtime, asking, {"count": 1})
    taken, refused = [], []

    async def answer(reply):
        try:
            await runtime.answer(run.run_id, reply)
        except atomic.WorkflowRunControlError:
            refused.append(reply)
        else:
            taken.append(reply)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(answer, True)
        nursery.start_soon(answer, False)
    assert (taken, len(refused)) == ([bool((await runtime.wait(run.run_id)).unwrap())], 1)


@pytest.mark.parametrize("request_", ["cancel", "resume"])
async def test_no_request_waits_behind_a_pause_whose_stage_is_slow_to_close(journal, monkeypatch, request_):
    monkeypatch.setattr("atomic.actors.run.UNWIND_DEADLINE", 0)
    uploading, cleaning_up, may_finish = trio.Event(), trio.Event(), trio.Event()

    async def upload() -> str:
        """Upload the files."""
        uploading.set()
        try:
            await trio.sleep_forever()
        finally:
            cleaning_up.set()
            with trio.CancelScope(shield=True):
                await may_finish.wait()

    @workflow
    async def flow(ctx):
        return (await ctx.task("work", "Do it.", custom_tools=[upload])).text

    model = ScriptedModel([call("upload"), "Done."])
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        run_id = await runtime.start(flow)
        await uploading.wait()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(runtime.pause, run_id)
            await cleaning_up.wait()
            outcome = await getattr(runtime, request_)(run_id)
            may_finish.set()
        run = await runtime.wait(run_id)
    expected = ("cancelled", "cancelled") if request_ == "cancel" else ("running", "completed")
    assert (outcome.workflow_status, run.status) == expected


async def test_a_new_budget_for_a_running_run_changes_nothing_else(journal, monkeypatch):
    offset, real_time = 0, time.time
    monkeypatch.setattr(time, "time", lambda: real_time() + offset)
    may_end = trio.Event()

    @workflow(budget=Budget(tokens=1000))
    async def flow(ctx):
        return (await ctx.tool("long", may_end.wait, failure_mode="return")).cached

    async with atomic.open_runtime(journal=journal) as runtime:
        run_id = await runtime.start(flow)
        await step_is(runtime, run_id, "long", "running")
        offset = 500
        await runtime.resume(run_id, budget=Budget(cost=5))
        may_end.set()
        assert (await runtime.wait(run_id)).unwrap() is False
        state = read_state(runtime.host.store, run_id)
    assert (state.budget, state.chosen) == (Budget(tokens=1000, cost=5), Budget(cost=5))
    assert (state.work.banked >= 500, state.nodes[0].idle) == (True, 0)


async def test_a_raised_budget_lets_a_blocked_stage_of_a_running_run_go_on(journal):
    may_end = trio.Event()

    @workflow(budget=Budget(tokens=1))
    async def flow(ctx):
        await ctx.parallel([lambda: ctx.task("work", "Do it."), lambda: ctx.tool("long", may_end.wait)])

    model = ScriptedModel([call("ls"), "Done."])
    async with atomic.open_runtime(
        journal=journal, models=[model], settings={"workflows": {"wrapUp": False}}
    ) as runtime:
        run_id = await runtime.start(flow)
        await step_is(runtime, run_id, "work", "blocked")
        await runtime.resume(run_id, budget=Budget(tokens=100_000))
        await step_is(runtime, run_id, "work", "completed")
        may_end.set()
        assert (await runtime.wait(run_id)).status == "completed"


async def test_tasks_and_withdraw_answer_straight_after_a_resume(journal):
    model = ScriptedModel(lambda _request: Reply("Half a sen", hang=True))
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        run_id = await runtime.start(one_task)
        await eventually(lambda: model.requests)
        await runtime.quit(run_id)
        await runtime.resume(run_id)
        assert await runtime.tasks(run_id, "work") == []
        await runtime.quit(run_id)
        await runtime.steer(run_id, "work", "Use tabs.", follow_up=True)
        await runtime.resume(run_id)
        assert await runtime.withdraw(run_id, "work") == ["Use tabs."]


@pytest.mark.parametrize(("slow_part", "status"), [("work", "paused"), ("_result_of", "noop")])
async def test_pausing_a_stage_that_is_starting_or_ending_does_not_cancel_it(journal, monkeypatch, slow_part, status):
    reached, asked = trio.Event(), trio.Event()
    original = getattr(PromptStep, slow_part)

    async def slow(*arguments):
        reached.set()
        await asked.wait()
        return await original(*arguments)

    def deciding(situation, request):
        asked.set()
        return decide(situation, request)

    monkeypatch.setattr(PromptStep, slow_part, slow)
    monkeypatch.setattr("atomic.actors.handling.decide", deciding)
    async with atomic.open_runtime(journal=journal, models=[ScriptedModel(lambda _request: "Done.")]) as runtime:
        run_id = await runtime.start(one_task)
        await reached.wait()
        assert (await runtime.pause(run_id, stage_id="work")).status == status
        if status == "paused":
            await runtime.resume(run_id, stage_id="work")
        assert (await runtime.wait(run_id)).unwrap() == "Done."


CREATED = RunCreated(0, "a" * 36, "flow", "/project", "/project", {})
QUESTION = {"timeout": None, "timeouts": [0], "question": {"kind": "confirm", "message": "Go on?"}}
IN_A_TIMEOUT = [
    CREATED,
    RunChanged(0, "running", "start"),
    StepStarted(0, "timeout", "timeout", block=True, details={"timeout": 60}),
    StepStarted(10, "gate", "confirm", details=QUESTION),
]


def test_time_lost_to_a_crash_does_not_count_towards_a_timeout_block_but_waiting_does():
    crashed = fold([*IN_A_TIMEOUT, RunChanged(1000, "running", "resume")])
    waited = fold([*IN_A_TIMEOUT, RunChanged(10, "waiting"), RunChanged(40, "running", "resume")])
    assert (crashed.time_left(crashed.nodes[0], 1000), waited.time_left(waited.nodes[0], 40)) == (50, 20)


def test_a_question_inside_a_timeout_block_can_be_answered_long_after_a_crash():
    decision = decide(Situation(fold(IN_A_TIMEOUT), now=1000), AnswerGate(None, True))
    state = fold([*IN_A_TIMEOUT, *decision.events, RunChanged(2000, "running", "resume")])
    assert (state.nodes[1].outcome.value, state.time_left(state.nodes[0], 2000)) == (True, 50)


@pytest.mark.parametrize("phase", [Phase.RUNNING, Phase.WAITING, Phase.PAUSED, Phase.STOPPED])
@pytest.mark.parametrize("action", ["pause", "quit", "cancel", "release", "unload"])
def test_every_halt_in_every_phase_gives_events_that_the_fold_accepts(phase, action):
    history = list(IN_A_TIMEOUT)
    if phase in (Phase.WAITING, Phase.PAUSED):
        history.append(RunChanged(10, phase.value))
    state = fold(history)
    decision = decide(Situation(state, 20, phase), Halt(action))
    assert state == fold(history), "deciding changed the state"
    assert (decision.reply.status == "noop") == (not decision.events)
    assert fold([*history, *decision.events]).status == "cancelled" or action != "cancel"
