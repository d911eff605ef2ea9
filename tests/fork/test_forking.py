import functools
import threading
from pathlib import Path

import pytest
import trio

import atomic
from atomic import InvalidInput, workflow
from atomic.testing import Failure, Harness, ScriptedModel, call
from atomic.values.records import to_json
from tests.support import file_effects, finish, replayed, resumed, write_workflow

ANY = {"*": lambda request: f"{request.label} is done"}


def ran(run):
    return {node.name: node.not_reused for node in run.nodes if not node.reused}


def ten_stages(prompts):
    @workflow
    async def ten(ctx):
        def stage(name):
            return ctx.task(name, prompts.get(name, f"Do {name}."))

        for name in "abc":
            await stage(name)
        await ctx.map(stage, "defg")
        for name in "hij":
            await stage(name)

    return ten


def test_editing_one_middle_prompt_calls_the_model_for_it_and_what_follows_the_join(atomic_harness):
    run = atomic_harness.run(ten_stages(prompts := {}), replies=ANY)
    prompts["e"] = "Do it better."
    fork = atomic_harness.fork(run, replies=ANY)
    assert [request.label for request in atomic_harness.requests] == list("ehij")
    assert ran(fork)["e"] == "its prompt or schema changed"
    assert ran(fork)["h"] == "it comes after 'e', which is not reused"
    assert (fork.status, fork.forked_from, fork.usage.input) == ("completed", run.run_id, 400)


# The kill comes before, at or after the edit, and each of the two is in the map or outside it.
@pytest.mark.parametrize(("edited", "crash"), ["aa", "be", "ca", "ee", "eg", "ei", "if", "hj"])
def test_a_fork_that_is_killed_anywhere_resumes_with_the_same_reuse(journal, edited, crash):
    harness = Harness(Path.cwd(), journal)
    run = harness.run(ten_stages(prompts := {}), replies=ANY)
    prompts[edited] = "Do it better."
    fork = harness.fork(run, replies=ANY, crash_at=crash)
    asked = {request.label for request in harness.requests}
    fork = harness.resume(fork, replies=ANY)
    after = "abcdefghij"["abcdefghij".index(edited) :] if edited not in "defg" else edited + "hij"
    assert asked | {request.label for request in harness.requests} == set(ran(fork)) == set(after)
    assert fork.status == "completed"


def test_resume_refuses_an_edited_prompt_and_fork_runs_it_and_what_follows(atomic_harness):
    @workflow
    async def edited(ctx):
        for name in "abc":
            await ctx.task(name, prompts[name])
        await ctx.ui.confirm("Done?")

    prompts = dict.fromkeys("abc", "The old way.")
    run = atomic_harness.run(edited, replies=ANY)
    prompts["b"] = "The new way."
    message = atomic_harness.resume(run).error.message
    assert all(words in message for words in ("The old way.", "The new way.", f"atomic fork {run.run_id[:8]}"))
    assert atomic_harness.fork(run, replies=ANY, answers={"*": True}).status == "completed"
    assert list(atomic_harness.prompts) == ["b", "c"]


TOOLS = """
LIMIT = 3

def helper():
    return LIMIT

class Client:
    def fetch(self):
        effect("fetch")
        return "one"

@workflow
async def flow(ctx, word: str = "a", other: int = 1):
    def capturing():
        effect("captured")
        return word

    await ctx.parallel([
        lambda: ctx.tool("helped", lambda: effect("helped") or helper()),
        lambda: ctx.tool("captured", capturing),
        lambda: ctx.tool("fetch", Client().fetch),
        lambda: ctx.tool("path", lambda: effect("path") or ctx.cwd.name in {"x", "y", "z"}),
        lambda: ctx.shell("shell", "echo shell >> effects", env={"MODE": "quick"}),
    ])
    return word, other
"""


@pytest.mark.parametrize(
    ("old", "new", "inputs", "again"),
    [
        ("LIMIT = 3", "# A comment.\n\nLIMIT = 3", {"other": 2}, []),
        ("LIMIT = 3", "LIMIT = 4", {}, ["helped"]),
        ("return LIMIT", "return -LIMIT", {}, ["helped"]),
        ('"one"', '"two"', {}, ["fetch"]),
        ("quick", "slow", {}, ["shell"]),
        ("", "", {"word": "b"}, ["captured"]),
    ],
)
async def test_a_tool_runs_again_only_if_its_code_or_what_it_captures_changed(runtime, old, new, inputs, again):
    run = await finish(runtime, write_workflow(TOOLS))
    Path("effects").write_text("")
    edited = write_workflow(TOOLS.replace(old, new), "edited.py")
    fork = await runtime.fork(run.run_id, inputs, workflow=edited, keep_files=True)
    assert (await runtime.wait(fork.run_id)).status == "completed"
    assert file_effects() == again


HELPERS = {
    "shop/__init__.py": "",
    "shop/prices.py": "def rate():\n    return 3\n",
    "late.py": "def rate():\n    from shop.prices import rate\n    return rate()\n",
}


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("import shop.prices\ndef tool(): return shop.prices.rate()", ""),
        ("def tool():\n    import late\n    return late.rate()", ""),
        ("def tool():\n    from shop import prices\n    return prices.rate()", ""),
        ("", "from shop import prices; tool = lambda: prices.rate()"),
        ("class Shop:\n    _RATE = 3\ndef tool(): return Shop._RATE", ""),
        ("class Shop:\n    RATES = {3}\ndef tool(): return min(Shop.RATES)", ""),
        ("import attrs\n@attrs.frozen\nclass Shop:\n    rate: int = 3\ndef tool(): return Shop().rate", ""),
        ("import pydantic\nclass Shop(pydantic.BaseModel):\n    rate: int = 3\ndef tool(): return Shop().rate", ""),
        ("import enum\nclass Shop(enum.Enum):\n    rate = 3\ndef tool(): return Shop.rate.value", ""),
        (
            "from functools import cached_property\nclass Shop:\n    @cached_property\n    def rate(self): return 3\n"
            "def tool(): return Shop().rate",
            "",
        ),
        ("def rate(ctx): return ctx.inputs['rate_now']", "tool = lambda: rate(ctx)"),
    ],
)
async def test_a_fork_sees_an_edit_however_the_tool_reaches_it(runtime, top, body):
    def write(rate):
        Path("shop").mkdir(exist_ok=True)
        for name, text in HELPERS.items():
            Path(name).write_text(text.replace("3", rate))
        flow = f"@workflow\nasync def flow(ctx, rate_now: int):\n    {body}\n    return await ctx.tool('t', tool)"
        return write_workflow(f"{top.replace('3', rate)}\n{flow}")

    async def forked(rate):
        fork = await runtime.fork(run.run_id, {"rate_now": rate}, workflow=write(str(rate)))
        fork = await runtime.wait(fork.run_id)
        return fork.unwrap(), fork.nodes[0].reused

    run = await finish(runtime, write("3"), {"rate_now": 3})
    assert [await forked(3), await forked(4)] == [(3, True), (4, False)]


def test_a_tool_that_captures_the_builders_context_is_reused(atomic_harness):
    async def body(ctx):
        return await ctx.tool("greet", lambda: ctx.inputs["name"])

    built = atomic.define_workflow("greet", "", [atomic.Input("name")]).run(body).compile()
    assert ran(atomic_harness.fork(atomic_harness.run(built, {"name": "Ann"}))) == {}


def test_the_command_forks_in_another_process_and_both_runs_show_their_lineage(cli):
    run = cli.json("run", write_workflow(TOOLS), "other=5")
    Path("effects").write_text("")
    done = cli("fork", run["runId"], "word=b", "--from", "shell")
    assert sorted(file_effects()) == ["captured", "shell"]
    assert all(words in done.stderr for words in ("(reused)", "(the fork starts here)", "reused 3 of 5 steps"))
    fork, source = cli.json("status")[0], cli.json("status", run["runId"])
    assert (fork["result"], fork["forkedFrom"], source["forks"]) == (["b", 5], run["runId"], [fork["runId"]])
    assert source["nodes"] == run["nodes"]


async def test_in_doubt_a_tool_runs_and_no_captured_value_is_stored(runtime, journal):
    lock, secret = threading.Lock(), "hunter2-hunter2"

    @workflow
    async def doubtful(ctx):
        await ctx.tool("secret", lambda: len(secret))
        await ctx.tool("locked", lambda: lock.locked())

    fork = await runtime.fork((await finish(runtime, doubtful)).run_id)
    assert ran(await runtime.wait(fork.run_id)) == {"locked": "it uses a value that cannot be compared"}
    assert not any(secret.encode() in file.read_bytes() for file in journal.parent.iterdir())


@workflow
async def deploying(ctx, version: int = 1):
    await ctx.tool("build", str, version)
    approved = await ctx.ui.confirm("Deploy?")
    await ctx.tool("deploy", str, "now")
    return approved


@pytest.mark.parametrize(("answer", "again"), [(True, ["confirm"]), (False, ["confirm", "deploy"])])
def test_an_approval_is_asked_again_and_the_same_answer_keeps_what_follows(atomic_harness, answer, again):
    run = atomic_harness.run(deploying, answers={"Deploy?": True})
    assert list(ran(atomic_harness.fork(run, answers={"Deploy?": answer}))) == again


async def test_a_reply_by_index_answers_only_an_unchanged_question(runtime):
    run = await finish(runtime, deploying)
    fork = await runtime.start_fork(run.run_id, replies={1: "yes"})
    assert (fork.eligibility.reusable, fork.eligibility.gates[0].index) == (1, 1)
    assert (await runtime.wait(fork.run_id)).unwrap() is True
    report = await runtime.fork_report(fork.run_id)
    assert [(step.name, step.reused, step.source_index) for step in report.steps] == [
        ("build", True, 0),
        ("confirm", False, 1),
        ("deploy", False, None),
    ]
    changed = await runtime.fork(run.run_id, {"version": 2}, replies={1: True})
    assert to_json(changed)["eligibility"]["inputsChanged"]
    assert (await runtime.wait(changed.run_id)).status == "waiting"
    for replies in ({0: True}, {1: "perhaps"}, {-1: True}):
        with pytest.raises(InvalidInput):
            await runtime.fork(run.run_id, replies=replies)
    assert len(await runtime.list_runs()) == 3


def test_retry_failed_runs_only_the_failed_branches(atomic_harness):
    @workflow
    async def fan(ctx):
        return [each.ok for each in await ctx.map(lambda name: ctx.task(name, "Go."), "abc", failure_mode="return")]

    run = atomic_harness.run(fan, replies={"b": [Failure(400, "No.")], **ANY})
    assert atomic_harness.fork(run).result == [True, False, True]
    assert atomic_harness.fork(run, retry_failed=True, replies=ANY).result == [True] * 3
    assert list(atomic_harness.prompts) == ["b"]


def test_a_fork_keeps_the_order_of_branches_and_the_winner_of_a_race(atomic_harness):
    @workflow
    async def ordered(ctx):
        order = []

        async def nap(seconds):
            await ctx.tool("nap", trio.sleep, seconds)
            order.append(seconds)
            return seconds

        await ctx.map(nap, [300, 100, 200])
        winner = await ctx.race([functools.partial(nap, 2000), functools.partial(nap, 1000)])
        return await ctx.tool("use", str, [order, winner, await ctx.uuid()])

    run = atomic_harness.run(ordered)
    fork = atomic_harness.fork(run)
    assert (fork.result, ran(fork), len(fork.nodes)) == (run.result, {}, 5)


def test_an_edit_inside_a_nested_workflow_is_seen(atomic_harness):
    @workflow
    async def child(ctx):
        for name in names:
            await ctx.task(name, "Go.")

    @workflow
    async def parent(ctx):
        await ctx.task("first", "Go.")
        await ctx.workflow(child)
        await ctx.task("last", "Go.")

    names = ["a", "b"]
    run = atomic_harness.run(parent, replies=ANY)
    assert (atomic_harness.fork(run).status, atomic_harness.requests) == ("completed", [])
    names.pop()
    atomic_harness.fork(run, replies=ANY)
    assert list(atomic_harness.prompts) == ["last"]
    atomic_harness.fork(run, from_step="child", replies=ANY)
    assert list(atomic_harness.prompts) == ["a", "last"]


def test_a_changed_prompt_goes_on_from_a_copy_of_the_conversation_before_it(atomic_harness):
    @workflow
    async def talking(ctx):
        async with ctx.stage("talk") as stage:
            for prompt in prompts:
                await stage.prompt(prompt)

    prompts = ["One.", "Two.", "Three."]
    run = atomic_harness.fork(atomic_harness.run(talking, replies=["1", "2", "3"]))
    assert run.nodes[0].reused
    prompts[2] = "Drei."
    atomic_harness.fork(run, replies=["3"])
    assert [message.text for message in atomic_harness.requests[0].messages] == ["One.", "1", "Two.", "2", "Drei."]


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        (lambda options: Path("docs/spec").write_text("new"), "a file that it reads changed"),
        (lambda options: options.update(system="Be brief."), "its options changed"),
        (lambda options: Path("out").write_text("other"), "its output file changed"),
        (lambda options: Path("out").unlink(), None),
    ],
)
def test_a_stage_runs_again_if_what_it_depends_on_changed(atomic_harness, edit, why):
    @workflow
    async def reading(ctx):
        await ctx.task("read", "Go.", **options)

    options = {"reads": ["docs"], "output": "out"}
    Path("docs").mkdir()
    Path("docs/spec").write_text("old")
    run = atomic_harness.run(reading, replies=ANY)
    edit(options)
    assert atomic_harness.fork(run, replies=ANY).nodes[0].not_reused == why
    assert Path("out").read_text() == "read is done"


async def test_a_fork_into_another_project_continues_an_unfinished_conversation(journal, tmp_path_factory):
    @workflow
    async def working(ctx):
        await ctx.task("plan", "Plan.")
        return (await ctx.task("work", "Work.")).text, ctx.cwd

    model = ScriptedModel({"plan": ["Planned."], "work": [call("ls"), Failure(402), "Worked."]})
    run = await atomic.run(working, journal=journal, model=model, label="Mine")
    other = tmp_path_factory.mktemp("other")
    async with atomic.open_runtime(journal=journal, cwd=other, models=[model], workflows=[working]) as runtime:
        fork = await runtime.wait((await runtime.fork(run.run_id)).run_id)
        assert (fork.unwrap(), fork.label) == (("Worked.", other), "Mine")
        assert len(model.requests[-1].messages) == 3
        assert (await runtime.get_run(run.run_id)).status == "blocked"


async def test_a_fork_outlives_its_source_and_a_key_makes_it_idempotent(runtime):
    run = await finish(runtime, deploying)
    await runtime.unload(run.run_id)
    fork = await runtime.fork(run.run_id, key="once")
    assert (await runtime.fork(run.run_id, key="once")).run_id == fork.run_id
    await runtime.wait(fork.run_id)
    await runtime.quit(fork.run_id)
    await runtime.delete(run.run_id)
    await runtime.answer(fork.run_id, True)
    assert (await resumed(runtime, fork)).unwrap() is True


async def test_a_fork_reuses_a_long_row_of_nested_workflows_and_so_does_its_resume(runtime):
    @workflow
    async def child(ctx):
        await ctx.tool("work", abs, 1)

    @workflow
    async def parent(ctx):
        for _ in range(250):
            await ctx.workflow(child)
        await ctx.ui.confirm("Go on?")
        await ctx.tool("last", abs, 1)

    run = await replayed(runtime, await finish(runtime, parent))
    fork = await replayed(runtime, await runtime.wait((await runtime.fork(run.run_id)).run_id))
    assert (fork.status, sum(node.reused for node in fork.nodes if node.kind == "tool")) == ("completed", 251)


async def test_a_fork_reads_its_source_off_the_event_loop_as_it_starts_and_as_it_resumes(runtime, monkeypatch):
    def read(run_id, *more):
        if run_id == run.run_id:
            threads.add(threading.current_thread())
        return original(run_id, *more)

    run = await replayed(runtime, await finish(runtime, deploying))
    threads, original = set(), runtime.host.store.read
    monkeypatch.setattr(runtime.host.store, "read", read)
    fork = await replayed(runtime, await runtime.wait((await runtime.fork(run.run_id)).run_id))
    assert list(ran(fork)) == ["confirm"]
    assert threads and threading.current_thread() not in threads


async def test_a_long_row_of_reused_tools_is_replayed_in_the_order_that_the_body_saw(runtime):
    @workflow
    async def rows(ctx, extra: int = 0):
        seen = []

        async def row(name):
            for number in range(250):
                added = extra if (name, number) == ("b", 10) else 0
                seen.append((name, await ctx.tool("add", max, number, added)))

        await row("first")
        await ctx.map(row, "ab")
        await ctx.tool("all", len, seen)  # A replay in another order would ask for something else here.
        return await ctx.ui.confirm("Go on?")

    run = await finish(runtime, rows)
    fork = await replayed(runtime, await runtime.wait((await runtime.fork(run.run_id, {"extra": 1})).run_id))
    assert (fork.status, sum(node.reused for node in fork.nodes)) == ("completed", 510)
