"""The base, the network and the cap of a run that no person started."""

import shutil
from pathlib import Path

import pytest

import atomic
from atomic import Budget, Usage, workflow
from atomic.actors.confinement import network_in_run
from atomic.journal.events import Triggered
from atomic.sandbox.confinement import mechanism
from atomic.testing import Reply, ScriptedModel, call
from atomic.values.settings import Settings
from tests.control.repositories import git, introduce_user, make_repository
from tests.sandbox.servers import web_server
from tests.support import resumed
from tests.triggers.support import hook, serving

NO_WRAP_UP = {"workflows": {"wrapUp": False}}


async def test_a_run_starts_from_the_fetched_base_and_leaves_the_checkout_alone(journal, home, tmp_path_factory):
    introduce_user(home)
    origin = tmp_path_factory.mktemp("origin")
    make_repository(origin)
    git("clone", "-q", str(origin), ".")
    git("commit", "-q", "--allow-empty", "-m", "Unpushed")
    git("branch", "release", cwd=origin)
    git("commit", "-q", "--allow-empty", "-m", "Newest", cwd=origin)

    async def look(ctx):
        return (await ctx.shell("look", "git log -1 --format=%s; touch mark")).stdout.strip()

    usual = workflow(name="usual", on=[hook(), hook("release", base="release")])(look)
    in_place = workflow(name="in-place", on=[hook("here")], worktree=False)(look)
    async with serving(journal, usual, in_place) as server:

        async def result_of(name):
            return (await server.runtime.wait((await server.post({"inputs": {}}, name)).json()["runId"])).result

        assert await result_of("go") == "Newest"
        assert await result_of("release") not in ("Newest", "Unpushed", None)
        assert not Path("mark").exists()
        assert await result_of("here") == "Unpushed"


@pytest.mark.parametrize("start", ["only_step", "from_step"])
async def test_a_fork_on_restored_files_has_the_base_of_then_and_needs_no_origin(
    journal, home, tmp_path_factory, start
):
    introduce_user(home)
    origin = tmp_path_factory.mktemp("origin")
    make_repository(origin)
    git("clone", "-q", str(origin), ".")
    git("commit", "-q", "--allow-empty", "-m", "Then", cwd=origin)

    @workflow(on=[hook()])
    async def look(ctx):
        await ctx.shell("prepare", "echo prepared > mark")
        return (await ctx.shell("look", "git log -1 --format=%s; cat mark")).stdout

    async with serving(journal, look) as server:
        run = await server.finish()
        git("commit", "-q", "--allow-empty", "-m", "Today", cwd=origin)
        git("fetch", "-q")
        shutil.rmtree(origin)
        fork = await server.runtime.start_fork(run.run_id, restore_files=True, **{start: "look"})
        ended = await server.runtime.wait(fork.run_id)
    assert "Then\\nprepared" in repr(ended.unwrap())
    assert [node.name for node in ended.nodes if node.reused] == ["prepare"]


@pytest.mark.skipif(mechanism() != "bubblewrap", reason="A list of hosts needs bubblewrap.")
async def test_only_registries_are_in_reach_even_after_a_resume_elsewhere_or_a_fork(journal, monkeypatch):
    with web_server() as mirror, web_server() as other:
        monkeypatch.setenv("PIP_INDEX_URL", f"http://localhost:{mirror.server_port}/simple")
        command = "; ".join(
            f"curl -sf -o /dev/null http://localhost:{each.server_port}/ && echo {name}"
            for name, each in (("got-mirror", mirror), ("got-other", other))
        )
        model = ScriptedModel({"*": [call("bash", command=f"{command}; true"), "Done."]})

        @workflow(on=[hook()])
        async def fetch(ctx):
            await ctx.ui.confirm("Go?")
            await ctx.task("agent", "Fetch.")
            usual = await ctx.shell("usual", command, sandbox=True, check=False)
            opened = await ctx.shell("opened", command, network=True, check=False)
            return usual.stdout.split(), opened.stdout.split()

        async with serving(journal, fetch) as server:
            run = await server.finish()
        async with atomic.open_runtime(journal=journal, workflows=[fetch], models=[model]) as runtime:
            await runtime.answer(run.run_id, True)
            expected = (["got-mirror"], ["got-mirror", "got-other"])
            assert (await resumed(runtime, run)).result == expected
            seen_by_agent = str(model.requests[-1].messages[-1])
            assert "got-mirror" in seen_by_agent and "got-other" not in seen_by_agent
            fork = await runtime.wait((await runtime.fork(run.run_id, from_step="usual")).run_id)
            await runtime.answer(fork.run_id, True)
            assert (await runtime.wait(fork.run_id)).result == expected


async def spend(ctx):
    for number in range(3):
        await ctx.task(f"stage {number}", "Work.", tools=[])


def big_spender(price):
    return ScriptedModel(lambda _: Reply("Done.", usage=Usage(input=1_100_000)), price=price, context_window=10**7)


@pytest.mark.parametrize(
    ("price", "own", "configured", "words"),
    [
        ((5, 5), None, {}, "cost budget of $10"),
        ((5, 5), None, {"maxCost": 50}, "cost budget of $10"),
        ((5, 5), Budget(duration=600), {"maxCost": 3}, "cost budget of $3"),
        ((6, 6), Budget(cost=12), {}, "cost budget of $12"),
        (None, None, {}, "tokens budget of 2,000,000"),
    ],
)
async def test_a_run_has_a_cap_that_a_resume_keeps(journal, price, own, configured, words):
    flow = workflow(on=[hook()], budget=own)(spend)
    options = {"models": [big_spender(price)], "settings": NO_WRAP_UP | {"budget": configured}}
    async with serving(journal, flow, **options) as server:
        run = await server.finish()
    assert run.status == "blocked" and words in run.error.message
    async with atomic.open_runtime(journal=journal, workflows=[flow], **options) as runtime:
        assert words in (await resumed(runtime, run)).error.message
        assert (await resumed(runtime, run, budget=Budget(cost=100, tokens=10**7))).status == "completed"


async def test_an_agent_that_cannot_be_confined_runs_no_command(journal):
    @workflow(on=[hook()])
    async def act(ctx):
        await ctx.task("agent", "Act.")

    model = ScriptedModel([call("bash", command="touch ran"), "Done."])
    async with serving(journal, act, models=[model], settings={"sandbox": False}) as server:
        assert any("cannot confine triggered runs" in problem for problem in server.problems)
        run = await server.finish()
    assert run.status == "failed" and "network cannot be limited" in run.error.message
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("configured", "expected"),
    [(False, False), (["github"], False), (["python", "github", "crates.io", "a.example"], ("python", "crates.io"))],
)
def test_the_settings_can_only_narrow_the_registries(configured, expected):
    settings = Settings.load(Path.cwd(), {"sandbox": {"network": configured}})
    assert network_in_run(Triggered("webhook go"), settings, None, None) == expected
