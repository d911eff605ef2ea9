"""Random operations on nested, parallel runs. The live state must always be the fold of the journal."""

import contextlib
import functools
import queue
import threading
from collections import Counter

import trio
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import atomic
from atomic import StepFailed, workflow
from atomic.actors.journal_writer import read_state
from atomic.testing import Reply, ScriptedModel
from tests.support import eventually


@workflow
async def leaf(ctx, name: str):
    async def work():
        ctx.deps[atomic.current_step().idempotency_key] += 1
        await trio.sleep(0.002)

    async def ask():
        with contextlib.suppress(StepFailed):  # Otherwise a cancelled gate would leave the race to the long timer.
            await ctx.ui.confirm(name)

    with contextlib.suppress(StepFailed):
        await ctx.tool(f"tool-{name}", work)
        await ctx.race([ask, lambda: ctx.sleep(1000)])
        await ctx.task(f"stage-{name}", "Go.", tools=[])
    return name


@workflow
async def tree(ctx, prefix: str = ""):
    child = (
        (lambda name: ctx.workflow(leaf, {"name": prefix + name}))
        if prefix
        else (lambda name: ctx.workflow(tree, {"prefix": name}))
    )
    return await ctx.map(child, "ab", concurrency=1 if prefix == "a" else 2)


def in_trio(method):
    @functools.wraps(method)
    def call(self, **arguments):
        trio.from_thread.run(functools.partial(method, self, **arguments), trio_token=self.token)

    return call


picks = st.integers(0, 30)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.calls, self.finished, self.runs, self.problems = Counter(), {}, [], []
        ready = queue.Queue()
        self.thread = threading.Thread(target=trio.run, args=(self.serve, ready), daemon=True)
        self.thread.start()
        self.token = ready.get()

    async def serve(self, ready):
        options = {"models": [ScriptedModel(lambda _: Reply("ok", delay=0.002))], "deps": self.calls}
        async with atomic.open_runtime(
            journal=":memory:", on_diagnostic=lambda *each: self.problems.append(each), **options
        ) as self.runtime:
            self.closing = trio.Event()
            ready.put(trio.lowlevel.current_trio_token())
            await self.closing.wait()

    @initialize()
    @in_trio
    async def start(self):
        self.runs = [await self.runtime.start(tree) for _ in range(2)]

    @rule(action=st.sampled_from(["pause", "quit", "unload", "resume", "resume", "resume"]), pick=picks)
    @in_trio
    async def control_a_run(self, action, pick):
        with contextlib.suppress(atomic.WorkflowRunNotResumableError):
            await getattr(self.runtime, action)(self.runs[pick % 2])

    @rule(action=st.sampled_from(["pause", "cancel", "resume"]), pick=picks)
    @in_trio
    async def control_a_step(self, action, pick):
        nodes = await self.runtime.get_stages(run_id := self.runs[pick % 2])
        if live := [node for node in nodes if node.status in ("running", "waiting", "paused")]:
            with contextlib.suppress(atomic.WorkflowRunControlError):
                await getattr(self.runtime, action)(run_id, stage_id=live[pick // 2 % len(live)].id)

    @rule(pick=picks)
    @in_trio
    async def answer(self, pick):
        if gates := (await self.runtime.get_run(self.runs[pick % 2])).awaiting_input:
            with contextlib.suppress(atomic.WorkflowRunControlError):
                await self.runtime.answer(gates[0].run_id, True, prompt_id=gates[pick // 2 % len(gates)].prompt_id)

    @rule(milliseconds=st.integers(0, 6))
    @in_trio
    async def let_time_pass(self, milliseconds):
        await trio.sleep(milliseconds / 1000)

    @invariant()
    @in_trio
    async def live_state_is_the_fold_and_no_finished_tool_runs_again(self):
        assert not self.problems
        for run_id, hosted in list(self.runtime.host.runs.value.items()):

            def agrees(run_id=run_id, live=hosted.log.state):  # A commit in another thread may be a moment ahead.
                stored = read_state(self.runtime.host.store, run_id)
                assert stored.version > live.version or stored == live
                return stored.version == live.version or run_id not in self.runtime.host.runs.value

            await eventually(agrees)
        for run_id in self.runs:
            for node in await self.runtime.get_stages(run_id, status_filter="completed"):
                assert self.finished.setdefault(node.id, self.calls[node.id]) == self.calls[node.id]

    @in_trio
    async def finish(self):
        async def yes(_request):
            return True

        async def completed(run_id):
            with contextlib.suppress(atomic.WorkflowRunNotResumableError):
                await self.runtime.resume(run_id)
            run = await self.runtime.get_run(run_id)
            return run.status in ("completed", "failed") and run

        try:
            self.runtime.bind_human_input(yes)
            for run_id in self.runs:
                assert (await eventually(functools.partial(completed, run_id))).unwrap() == [["aa", "ab"], ["ba", "bb"]]
        finally:
            self.closing.set()

    def teardown(self):
        self.finish()
        self.thread.join()


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=20, stateful_step_count=40)
