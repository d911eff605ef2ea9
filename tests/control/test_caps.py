"""No model request starts once a cap is reached, wherever it has waited."""

import contextlib
import random
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import attrs
import pytest
import trio
import trio.testing

import atomic
from atomic import Budget, StepFailed, StepTimeout, workflow
from atomic.models.failures import RequestFailed
from atomic.models.protocol import ModelFailed
from atomic.models.rate_limits import Limits
from atomic.testing import Reply, ScriptedModel, call, serve_model, structured
from atomic.values.messages import UserMessage
from atomic.values.settings import agent_dir, write_config
from atomic.values.usage import Usage
from tests.models.support import ask, raw, sse
from tests.support import eventually, finish

NO_WRAP_UP = {"workflows": {"wrapUp": False}}
DIME = Usage(input=100_000)
"""Ten cents at the scripted model's price."""


@workflow
async def one_task(ctx, row: int = 0):
    return (await ctx.task("work", "Go.", tools=["ls"])).text


@workflow
async def twenty_tasks(ctx):
    await ctx.map(lambda _: ctx.task("work", "Go.", tools=["ls"]), range(20), concurrency=20)


def limit_providers(monkeypatch, limits):
    """Gives in-process models the limits that `models.json` gives to served ones."""
    monkeypatch.setattr("atomic.models.catalog.Limits", lambda *_: limits)


async def test_a_token_cap_counts_cache_writes_and_not_cache_reads(journal):
    usage = Usage(input=3, output=50, cache_read=1_000_000, cache_write=6000)
    async with serve_model(lambda _: Reply(call("ls"), usage=usage)) as server:
        model = server.write_models_json("anthropic-messages")
        async with atomic.open_runtime(journal=journal, settings=NO_WRAP_UP) as runtime:
            run = await finish(runtime, one_task, model=model, budget=Budget(tokens=10_000))
    assert (run.error.code, len(server.requests), run.usage.tokens) == ("budget_exceeded", 2, 12_106)


@pytest.mark.parametrize("limits", [{}, {"requestsPerMinute": 60_000}])
async def test_requests_in_a_providers_queue_do_not_start_after_the_cap(journal, limits):
    async with serve_model(lambda _: Reply("ok", usage=DIME)) as server:
        model = server.write_models_json(maxConcurrency=1, **limits)
        async with atomic.open_runtime(journal=journal) as runtime:
            run = await finish(runtime, twenty_tasks, model=model, budget=Budget(cost=0.45))
    assert (run.status, run.error.code, len(server.requests)) == ("blocked", "budget_exceeded", 5)


async def test_rows_in_a_providers_queue_do_not_start_after_the_batchs_cap(journal):
    async with serve_model(lambda _: Reply("ok", usage=DIME)) as server:
        model = server.write_models_json(maxConcurrency=1)
        rows = [{"row": number} for number in range(12)]
        batch = await atomic.run_batch(
            one_task, rows, concurrency=12, budget=Budget(cost=0.25), model=model, journal=journal
        )
    assert (len(server.requests), batch.statuses["completed"], batch.usage.tokens) == (3, 3, 300_000)
    assert "cost budget" in batch.stopped


def slow_model(tokens):
    """Every answer takes a minute, and costs a dollar for each million tokens."""
    return ScriptedModel(lambda _: Reply("ok", usage=Usage(input=tokens), delay=60))


@pytest.mark.parametrize("budget", [Budget(tokens=5000), Budget(cost=0.005)])
async def test_parallel_requests_pass_a_cap_by_less_than_one_request(budget, autojump_clock):
    model = slow_model(1200)
    async with atomic.open_runtime(journal=":memory:", models=[model]) as runtime:
        run = await runtime.wait(await runtime.start(twenty_tasks, budget=budget))
    assert (run.status, run.error.code, len(model.requests)) == ("blocked", "budget_exceeded", 5)


async def test_parallel_rows_pass_a_batchs_cap_by_less_than_one_request(autojump_clock):
    model = slow_model(1200)
    rows = [{"row": number} for number in range(20)]
    await atomic.run_batch(
        one_task, rows, concurrency=20, budget=Budget(tokens=5000), models=[model], journal=":memory:"
    )
    assert len(model.requests) == 5


@pytest.mark.parametrize("budget", [Budget(tokens=100_000), Budget(cost=1)])
async def test_a_cap_that_is_far_off_holds_up_no_request(budget, autojump_clock):
    all_sent = trio.Event()

    def reply(_request):
        if len(model.requests) == 20:
            all_sent.set()
        return Reply("ok", hang=all_sent)

    model = ScriptedModel(reply)
    async with atomic.open_runtime(journal=":memory:", models=[model]) as runtime:
        run = await runtime.wait(await runtime.start(twenty_tasks, budget=budget))
    assert run.status == "completed"


async def test_an_estimate_that_is_too_high_refuses_no_request(autojump_clock):
    async with atomic.open_runtime(journal=":memory:", models=[slow_model(10)]) as runtime:
        run = await runtime.wait(await runtime.start(twenty_tasks, budget=Budget(tokens=201)))
    assert (run.status, run.usage.tokens) == ("completed", 200)


async def test_a_refused_request_passes_its_turn_on_at_once(autojump_clock):
    async def refuse():
        raise PermissionError

    limits = Limits(per_minute=1)
    for _ in range(5):
        with pytest.raises(PermissionError):
            async with limits.request(refuse):
                pass
    assert trio.current_time() == 0


async def test_a_request_whose_header_hook_waited_does_not_start_after_the_cap(journal):
    waiting, spent = trio.Event(), trio.Event()

    def setup(extension):
        @extension.on("provider_headers")
        async def wait(_event, ctx):
            if ctx.name == "late":
                waiting.set()
                await spent.wait()

    @workflow
    async def two(ctx):
        async def stage(name):
            await ctx.task(name, "Go.", tools=["ls"])
            spent.set()

        await ctx.map(stage, ["early", "late"])

    async with serve_model(lambda _: Reply("ok", usage=DIME, hang=waiting)) as server:
        model = server.write_models_json()
        async with atomic.open_runtime(journal=journal, extensions=[setup]) as runtime:
            run = await finish(runtime, two, model=model, budget=Budget(cost=0.05))
    assert (run.error.code, len(server.requests)) == ("budget_exceeded", 1)


async def test_each_of_the_routers_requests_counts_before_the_next(journal):
    router = ScriptedModel(lambda _: Reply(structured({"models": ["no/such"]}), usage=DIME), name="lab/router")
    models = [router, ScriptedModel([], name="lab/other")]
    async with atomic.open_runtime(journal=journal, models=models) as runtime:
        run = await finish(runtime, one_task, model="auto", budget=Budget(cost=0.15))
    assert (run.error.code, len(router.requests), run.usage.tokens) == ("budget_exceeded", 2, 200_000)


async def test_a_wrap_up_that_is_cut_is_charged_and_not_tried_again(journal):
    script = [Reply(call("ls"), usage=DIME), Reply("Half of the", die=True)]
    async with serve_model(script) as server:
        model = server.write_models_json()
        async with atomic.open_runtime(journal=journal, settings={"retry": {"baseDelayMs": 0}}) as runtime:
            run = await finish(runtime, one_task, model=model, budget=Budget(cost=0.05))
    assert (run.error.code, len(server.requests)) == ("budget_exceeded", 2)
    assert run.usage.tokens > DIME.tokens


async def test_a_stream_that_stalls_before_its_first_word_is_charged_for_its_input(mock_clock):
    async def think_in_silence(stream):
        await stream.send_all(sse())
        await trio.testing.wait_all_tasks_blocked(0.05)
        mock_clock.jump(400)
        await trio.sleep_forever()

    async def charge(_model, usage):
        charges.append(usage)

    charges = []
    account = SimpleNamespace(admit=lambda _: trio.sleep(0), track_request=contextlib.nullcontext, charge=charge)
    account.reserve = lambda *_: contextlib.nullcontext()
    async with raw(think_in_silence, settings={"retry": {"maxRetries": 0}}) as (model, _):
        with pytest.raises(ModelFailed, match="Nothing came"):
            await ask(model, UserMessage.of("x" * 4000), system="", account=account)
    assert charges == [Usage(input=1000)]


async def test_a_batchs_token_cap_refuses_an_agent_that_reports_no_tokens(journal):
    settings = {"agents": {"mine": {"command": [sys.executable, "-c", "open('started', 'w')"]}}}
    write_config(agent_dir() / "settings.json", settings)

    @workflow(agent="mine")
    async def external(ctx, row: int):
        await ctx.task("work", "Go.")

    batch = await atomic.run_batch(external, [{"row": 1}], budget=Budget(tokens=100), journal=journal)
    assert "reports no token" in batch.runs[0].error.message
    assert not Path("started").exists()


@pytest.mark.parametrize(("cap", "labels"), [(1000, ["work", "summary"]), (100, ["work"])])
async def test_a_runs_summary_is_charged_to_it_and_obeys_its_cap(journal, cap, labels):
    model = ScriptedModel(lambda _: "Done.")
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        chat = runtime.acting_as("agent", session="chat")
        run = await finish(chat, one_task, budget=Budget(tokens=cap))

        async def all_is_charged():
            return (await runtime.get_run(run.run_id)).usage.tokens == 120 * len(labels)

        await eventually(all_is_charged)
        await trio.testing.wait_all_tasks_blocked()
    assert (run.status, [request.label for request in model.requests]) == ("completed", labels)


class CountingLimits(Limits):
    arrivals = 0

    def request(self, *admit):
        self.arrivals += 1
        return super().request(*admit)


@pytest.mark.parametrize("through_subagent", [False, True])
async def test_a_stages_timeout_leaves_out_its_wait_in_the_providers_queue(
    journal, mock_clock, monkeypatch, through_subagent
):
    mock_clock.rate = 1
    limit_providers(monkeypatch, limits := CountingLimits(concurrency=1))
    ready, go_on, release = trio.Event(), trio.Event(), trio.Event()

    def setup(extension):
        @extension.on("turn_start")
        async def queue_behind_the_first(_event, ctx):
            if ctx.name == waiter:
                ready.set()
                await go_on.wait()
            elif ctx.name == "first":
                await ready.wait()

    @workflow
    async def two(ctx):
        timeouts = {"first": None, "timed": 1000}
        with pytest.raises(StepTimeout):
            await ctx.map(lambda name: ctx.task(name, "Go.", timeout=timeouts[name]), timeouts)

    waiter = "timed/general" if through_subagent else "timed"
    script = {"first": [Reply("ok", hang=release)], "timed": [call("subagent", task="Look.")]}
    model = ScriptedModel(script | {waiter: [Reply("Half", hang=True)]})

    def asked(label):
        return any(request.label == label for request in model.requests)

    async with atomic.open_runtime(journal=journal, models=[model], extensions=[setup]) as runtime:
        run_id = await runtime.start(two)
        await eventually(lambda: asked("first"))
        go_on.set()
        await eventually(lambda: limits.arrivals == 2 + through_subagent)
        mock_clock.jump(5000)
        await trio.testing.wait_all_tasks_blocked()
        release.set()
        await eventually(lambda: asked(waiter))
        mock_clock.jump(1000)  # The wait for the answer does count.
        assert (await runtime.wait(run_id)).status == "completed"


# The property.


@attrs.define
class Provider:
    """Keeps its own bill, and notes each request that arrives when a cap that covers it is reached.

    A stage's name is a path such as `row0.child1.stage2.`, and a cap covers the stages whose names begin with its key.
    """

    dice: random.Random
    caps: dict = attrs.Factory(dict)
    bill: Counter = attrs.Factory(Counter)
    late: list = attrs.Factory(list)
    wrap_ups: Counter = attrs.Factory(Counter)
    """Those that were paid for, by run."""

    def reached(self, label):
        covering = (scope for scope in self.caps if label.startswith(scope))
        return [scope for scope in covering if self.spent(scope) >= self.caps[scope]]

    def spent(self, scope):
        return sum(tokens for label, tokens in self.bill.items() if label.startswith(scope))


@attrs.define
class RandomModel:
    provider: Provider
    name: str
    in_batch: bool
    context_window = 200_000
    priced = True

    async def complete(self, request, _show):
        provider, dice = self.provider, self.provider.dice
        wraps_up = request.tool_choice == "none"
        reached = provider.reached(request.label)
        if reached and (not wraps_up or (self.in_batch and "" in reached)):
            provider.late.append((request.label, reached))
        await trio.sleep(dice.choice([0, 1, 1, 5]))
        outcome = dice.choices(["answer", "tool", "subagents", "cut", "limited", "refused"], [3, 6, 2, 1, 1, 1])[0]
        if outcome in ("limited", "refused"):
            raise RequestFailed("rate_limited" if outcome == "limited" else "rejected", "Not now.")
        counts = {"input": dice.randrange(50), "output": dice.randrange(1, 50), "cache_write": dice.randrange(100)}
        usage = Usage(**counts, cache_read=1000, cost=sum(counts.values()))  # A dollar a token: one bill serves both.
        provider.bill[request.label] += sum(counts.values())
        provider.wrap_ups[request.label.partition(".")[0]] += wraps_up
        if outcome == "cut":
            if request.account:
                await request.account.charge(self.name, usage)
            raise RequestFailed("transient", "The stream ended.")
        if request.label == "router":
            content = structured({"models": [dice.choice([self.name, "no/such"])]})
        elif outcome == "subagents":
            content = call("subagent", tasks=[{"task": "Look."}] * dice.randint(1, 3), background=dice.random() < 0.5)
        else:
            content = call("ls", path=f"folder{dice.random()}") if outcome == "tool" else "Done."
        return Reply(content, usage=usage).message(self.name)


async def play(seed, monkeypatch, kind_of_limits=Limits):
    """Runs a random mix of work under random caps. Returns the provider, and the usage that was recorded."""
    dice = random.Random(seed)
    provider, in_batch, dimension = Provider(dice), seed % 3 == 0, dice.choice(["tokens", "cost"])
    limit_providers(monkeypatch, kind_of_limits(dice.choice([None, 1, 2, 3]), dice.choice([None, 20, 120])))
    models = [RandomModel(provider, name, in_batch) for name in ("lab/first", "lab/second")]

    def budget_for(scope, chance, most):
        if dice.random() >= chance:
            return None
        provider.caps[scope] = dice.randrange(100, most)
        return Budget(**{dimension: provider.caps[scope]})

    async def branch(ctx, scope):
        with contextlib.suppress(StepFailed):
            if scope.count(".") < 3 and dice.random() < 0.25:
                await ctx.workflow(child, {"scope": scope}, name=scope, budget=budget_for(scope, 0.5, 600))
            else:
                model = dice.choice([None, None, "auto"])
                options = {"model": model, "fallback_models": ["lab/second"], "tools": ["ls", "subagent"]}
                await ctx.task(scope, "Go.", budget=budget_for(scope, 0.3, 400), **options)

    @workflow
    async def child(ctx, scope: str):
        await ctx.map(lambda n: branch(ctx, f"{scope}{n}."), range(dice.randint(2, 4)), concurrency=4)

    budget = budget_for("", 1, 1200)
    options = {"journal": ":memory:", "models": models, "settings": {"retry": {"maxRetries": 2}}}
    if in_batch:
        provider.caps |= {f"row{n}.": 400 for n in range(3)}
        options["settings"] |= {"budget": {"maxTokens": 400}}
        rows = [{"scope": f"row{n}."} for n in range(3)]
        usage = (await atomic.run_batch(child, rows, budget=budget, **options)).usage
    else:
        async with atomic.open_runtime(**options) as runtime:
            usage = (await runtime.wait(await runtime.start(child, {"scope": "run."}, budget=budget))).usage
    return provider, usage


@pytest.mark.parametrize("seed", range(24))
async def test_no_request_starts_after_a_cap_is_reached_but_the_wrap_up(seed, monkeypatch, autojump_clock):
    provider, usage = await play(seed, monkeypatch)
    assert provider.late == []
    assert max(provider.wrap_ups.values(), default=0) <= 1
    assert usage.tokens == usage.cost == provider.spent("")


async def test_the_property_catches_a_cap_that_is_checked_before_the_queue(monkeypatch, autojump_clock):
    class ChecksFirst(Limits):
        @contextlib.asynccontextmanager
        async def request(self, admit):
            await admit()
            async with super().request():
                yield

    for seed in range(24):
        provider, _ = await play(seed, monkeypatch, ChecksFirst)
        if provider.late:
            return
    pytest.fail("No request came late.")
