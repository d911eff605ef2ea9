import contextlib
import re
import shutil
import subprocess
from pathlib import Path

import attrs
import pytest
import trio

import atomic
from atomic.testing import Failure, Reply, ScriptedModel, call, serve_model
from tests.agent.external.conftest import Mine
from tests.authoring.plans.sample import (
    ASKS_FOR_PATCH,
    PLAN,
    REVISED,
    acts,
    node,
    replans,
    results,
    shell,
    submits,
    write_plan,
    writes,
)
from tests.support import eventually, finish, resumed, until

HANGS = Reply("Hm", hang=True)


@pytest.fixture
def agents(journal):
    @contextlib.asynccontextmanager
    async def opened(script):
        model = ScriptedModel({**script, "*": submits("Fine.")})
        async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
            yield runtime, model

    return opened


def asked(model):
    return list(dict.fromkeys(request.label for request in model.requests))


async def statuses(runtime, run_id):
    return {each["title"]: each["status"] for each in (await runtime.show_plan(run_id))["nodes"]}


async def test_nodes_run_in_order_and_read_what_was_submitted(agents):
    def reads_input(output, _):
        return call("read", path=str(Path(output).with_name("research.md")))

    script = {
        "Research": acts(call("submit"), writes("Use a trie."), call("submit"), shell("echo late > {0}")),
        "Implement": acts(reads_input, writes("Built."), call("submit")),
    }
    async with agents(script) as (runtime, model):
        run = await finish(runtime, write_plan(folder="plans"))
    assert run.unwrap().handoffs["result.md"].read_text() == "Built."
    assert [(each.phase, each.name) for each in run.nodes] == [("Discovery", "Research"), ("Delivery", "Implement")]
    assert "There is no plain file" in results(model, "Research")[0]
    assert "Use a trie." in results(model, "Implement")[0]


async def test_a_link_is_not_submitted(agents, home):
    (home / "secret").write_text("hidden")
    async with agents({"Research": acts(shell(f"ln -s {home}/secret {{0}}"), call("submit"))}) as (runtime, model):
        assert (await finish(runtime, write_plan())).status == "waiting"
    assert "There is no plain file" in results(model, "Research")[1]


@pytest.mark.parametrize("held", [True, False])
@pytest.mark.parametrize("how", ["answer", "steer", "send"])
async def test_a_turn_without_a_submission_waits_for_a_person(agents, how, held):
    async with agents({"Research": acts("Which index?", writes("A trie."), call("submit"))}) as (runtime, model):
        run = await finish(runtime, write_plan())
        assert (run.status, await statuses(runtime, run.run_id)) == (
            "waiting",
            {"Research": "idle", "Implement": "pending"},
        )
        if not held:
            await runtime.unload(run.run_id)
        to = {"answer": [run.run_id], "steer": [run.run_id, "Research"], "send": [f"workflow:{run.run_id}/Research"]}
        await getattr(runtime, how)(*to[how], "Take the trie.")
        assert (await resumed(runtime, run)).status == "completed"
    assert sum("Take the trie." in message.text for message in model.requests[1].messages) == 1


async def test_resume_needs_neither_the_file_nor_the_handoffs_nor_a_second_submission(agents):
    async with agents({"Implement": acts(writes("Built."), call("submit"), HANGS)}) as (runtime, model):
        run_id = await runtime.start(write_plan())
        await eventually(lambda: len(model.requests) == 6)
        await runtime.pause(run_id)
        assert await statuses(runtime, run_id) == {"Research": "submitted", "Implement": "paused"}
    shutil.rmtree("atomic-artifacts")
    Path("workflow.toml").unlink()
    Path("requirements.md").unlink()
    async with agents({"Implement": ["Done."]}) as (runtime, model):
        await runtime.resume(run_id)
        folder = (await runtime.wait(run_id)).unwrap().handoffs["result.md"].parent
    files = {file.name: file.read_text() for file in folder.iterdir()}
    assert files == {"requirements.md": "Be fast.", "research.md": "Fine.", "result.md": "Built."}


@pytest.mark.parametrize("parallel", [False, True])
async def test_a_failed_plan_continues_its_conversation_and_archives_the_unsubmitted_output(agents, parallel):
    plan = write_plan("parallel = true\n" * parallel + PLAN + node("Docs", "research.md"))
    async with agents({"Implement": acts(writes("Half"), Failure(400)), "Docs": acts(HANGS)}) as (runtime, _):
        run = await finish(runtime, plan)
        assert run.status == "failed"
    async with agents({"Implement": acts("", call("submit"), writes("Whole"), call("submit"))}) as (runtime, model):
        assert (await resumed(runtime, run)).unwrap().handoffs["result.md"].read_text() == "Whole"
    assert "Research" not in asked(model)
    assert "There is no plain file" in results(model, "Implement")[1]
    [archived] = Path("atomic-artifacts").glob("*/archive/*")
    assert archived.read_text() == "Half"
    assert any(archived.name in message.text for request in model.requests for message in request.messages)


async def test_an_invalid_candidate_goes_back_to_the_replanner(agents):
    script = {"Implement": ASKS_FOR_PATCH, "Replan 1": replans("nodes = [", REVISED.replace("Study", "Skip"), REVISED)}
    async with agents(script) as (runtime, model):
        run = await finish(runtime, write_plan())
        history = await runtime.revisions(run.run_id)
        assert set((await statuses(runtime, run.run_id)).values()) == {"submitted"}
    assert (run.unwrap().revision, asked(model)) == (
        2,
        ["Research", "Implement", "Replan 1", "Implement (2)", "Verify"],
    )
    _, broken, rewritten, accepted = results(model, "Replan 1")
    assert "not valid TOML" in broken and "has finished" in rewritten and "Accepted" in accepted
    assert [each["definition"] for each in history["revisions"]] == [PLAN, REVISED]
    [patch], [compared] = history["patches"], history["comparisons"]
    assert (patch["requests"][0]["problem"], patch["decision"]) == ("There is no index.", "Use SQL.")
    assert (compared["added"], compared["changed"], compared["removed"]) == (["Verify"], ["Implement"], [])


async def test_a_blocked_patch_ends_the_run_on_its_revision(agents):
    script = {"Research": ASKS_FOR_PATCH, "Replan 1": acts(writes("Hopeless.", 1), shell("atomic patch block"))}
    async with agents(script) as (runtime, _):
        run = await finish(runtime, write_plan())
        shown = await runtime.show_plan(run.run_id)
    assert (run.status, shown["revision"], shown["patches"][0]["outcome"]) == ("blocked", 1, "blocked")
    assert "Hopeless." in run.reason


async def test_replanning_has_a_bound(agents, monkeypatch):
    monkeypatch.setattr("atomic.values.limits.PLAN_PATCHES", 1)
    async with agents({"Research*": ASKS_FOR_PATCH, "Replan*": replans(PLAN)}) as (runtime, _):
        run = await finish(runtime, write_plan())
    assert [each.name for each in run.awaiting_input] == ["help Research (2)"]


async def test_parallel_nodes_start_as_soon_as_their_inputs_exist(agents):
    text = (
        'title = "T"\nparallel = true\n' + node("slow") + node("a") + node("b", "a.md") + node("z", "slow.md", "b.md")
    )
    b_began = trio.Event()

    def b(request):
        b_began.set()
        return submits("b")(request)

    async with agents({"slow": acts(Reply("Stuck.", hang=b_began)), "b": b}) as (runtime, _):
        run = await finish(runtime, write_plan(text))
        assert await statuses(runtime, run.run_id) == {
            "slow": "idle",
            "a": "submitted",
            "b": "submitted",
            "z": "pending",
        }
    async with agents({"slow": acts("", writes("s"), call("submit"))}) as (runtime, model):
        await runtime.answer(run.run_id, "Go on.")
        run = await resumed(runtime, run)
    names = {each.id: each.name for each in run.nodes}
    assert (run.status, asked(model)) == ("completed", ["slow", "z"])
    assert {names[parent] for parent in run.nodes[-1].parent_ids} == {"help slow", "b"}
    assert [names[parent] for each in run.nodes if each.name == "help slow" for parent in each.parent_ids] == ["slow"]


async def test_a_parallel_plan_replans_once_its_working_nodes_have_ended(agents):
    text = 'title = "T"\nparallel = true\n' + node("a") + node("b") + node("c")
    script = {"a": ASKS_FOR_PATCH, "b": ASKS_FOR_PATCH, "Replan 1": replans(text)}
    async with agents(script) as (runtime, model):
        run = await finish(runtime, write_plan(text))
        [patch] = (await runtime.revisions(run.run_id))["patches"]
    assert (run.status, {each["node"] for each in patch["requests"]}) == ("completed", {"a", "b"})
    assert sorted(asked(model)[3:]) == ["Replan 1", "a (2)", "b (2)"]


async def test_a_fork_reuses_nodes_and_patches_until_the_plan_or_a_source_changes(agents):
    subprocess.run(["git", "init", "-q"], check=True)
    async with agents({"Implement": ASKS_FOR_PATCH, "Replan 1": replans(REVISED)}) as (runtime, model):
        run = await finish(runtime, write_plan())

        async def ran_in_fork():
            model.requests.clear()
            fork = await runtime.wait((await runtime.fork(run.run_id, rerun=True)).run_id)
            assert fork.unwrap().handoffs["research.md"].read_text() == "Fine."
            return asked(model)

        assert await ran_in_fork() == []
        write_plan(PLAN.replace("Build it.", "Build it well."))
        assert (await ran_in_fork())[0] == "Implement"
        Path("requirements.md").write_text("Be small.")
        assert (await ran_in_fork())[0] == "Research"
    assert [file.read_text() for file in run.unwrap().handoffs.values()] == ["Fine."] * 3


async def test_a_dry_run_shows_the_prompts_and_writes_nothing(project):
    rehearsal = await atomic.run(str(Path(atomic.__file__).parents[1] / "examples/plan/workflow.toml"), dry_run=True)
    assert (rehearsal.status, len(rehearsal.prompts)) == ("completed", 2)
    await atomic.run(write_plan(), dry_run=True)
    assert not (project / "atomic-artifacts").exists()


async def test_a_dry_run_reaches_the_last_of_many_nodes_with_like_titles():
    plan = write_plan('title = "T"\n' + "".join(node(f"Part {number}") for number in range(60)))
    rehearsal = await atomic.run(plan, dry_run=True)
    assert (rehearsal.status, len(rehearsal.prompts)) == ("completed", 60)


@pytest.mark.parametrize("field", ["agent", "model"])
async def test_an_unknown_agent_or_model_is_refused_before_a_run_exists(agents, field):
    async with agents({}) as (runtime, _):
        with pytest.raises(atomic.InvalidDefinition, match=rf"node 3 \(Last\), {field}"):
            await runtime.start(write_plan(PLAN + node("Last", **{field: "no/such"})))
        assert await runtime.list_runs() == []


async def test_a_fork_leaves_the_unsubmitted_work_of_its_source_alone(agents):
    subprocess.run(["git", "init", "-q"], check=True)
    async with agents({"Implement": acts(writes("Half."))}) as (runtime, model):
        run = await finish(runtime, write_plan())
        draft = Path((await runtime.show_plan(run.run_id))["handoffs"], "result.md")
        draft.write_text("The source's.")
        model.requests.clear()
        await runtime.wait((await runtime.fork(run.run_id)).run_id)
    assert (asked(model), draft.read_text()) == (["Implement"], "The source's.")
    assert str(draft.parent) not in model.requests[0].messages[0].text


async def test_an_external_agent_submits_with_its_tool(journal, tmp_path_factory):
    mine = Mine(tmp_path_factory.mktemp("mine"), journal)
    mine.script([["say", "Ready."]], [["tool", "submit", {}], ["say", "Done."]])
    async with mine.runtime() as runtime:
        run = await finish(runtime, write_plan('title = "T"\n' + node("only")), agent="mine")
        output = Path((await runtime.show_plan(run.run_id))["handoffs"], "only.md")
        assert str(output) in mine.prompts[0]
        output.write_text("Theirs.")
        await runtime.answer(run.run_id, "Submit.")
        assert (await runtime.wait(run.run_id)).unwrap().handoffs["only.md"].read_text() == "Theirs."


def test_a_plan_that_is_killed_while_it_replans_resumes_on_the_right_revision(cli):
    hangs_in = ["Replan 1", "Verify"]

    def script(request):
        prompt = request.messages[0].text
        part = re.search('Your part is "(.*)"', prompt)
        stage = part[1] + " (2)" * ("earlier attempt" in prompt) if part else "Replan 1"
        model.requests[-1] = attrs.evolve(request, label=stage)  # A request's own label is not sent.
        moves = {
            "Research": [shell("cat $(dirname {0})/requirements.md > {0} && atomic submit")],
            "Implement": [shell("echo No index. > {1} && atomic patch request")],
            "Replan 1": [shell("cp revised {0}; echo Use SQL. > {1}"), shell("atomic show && atomic patch apply")],
        }
        if stage in hangs_in and len(request.messages) > 1:
            hangs_in.remove(stage)
            return HANGS
        return acts(*moves.get(stage, [writes("Fine."), call("submit")]))(request)

    Path("revised").write_text(REVISED)
    model = ScriptedModel(script)
    with serve_model(model) as server:
        server.write_models_json()
        for words, left in ((("run", write_plan(), "--key", "k"), ["Verify"]), (("resume", "k"), [])):
            process = cli.start(*words)
            until(lambda: hangs_in == left or process.poll() is not None)  # noqa: B023
            process.kill()
            process.wait()
            Path("workflow.toml").write_text("no longer TOML")
            shown = cli.json("show", "k")
            assert (shown["status"], shown["revision"]) == ("crashed", 1 if left else 2), process.stderr.read()
        result = cli.json("resume", "k")["result"]
    assert Path(result["handoffs"]["research.md"]).read_text() == "Be fast."
    assert asked(model) == ["Research", "Implement", "Replan 1", "Implement (2)", "Verify"]
    assert "patch requested" in results(model, "Replan 1")[1]
    history = cli("revisions", "k").stdout
    assert all(words in history for words in ("No index.", "Use SQL.", "added Verify; changed Implement"))
    assert "only in the shell of a workflow's stage" in cli("submit", status=2).stderr


@pytest.mark.parametrize(("setting", "after"), [("", "planned:result.md"), ("parallel = true\n", None)])
async def test_the_graph_and_show_have_the_title_pending_nodes_and_elapsed_times(agents, setting, after):
    async with agents({"Research": "Which index?"}) as (runtime, _):
        run = await finish(runtime, write_plan(setting + PLAN + node("Announce", "research.md")))
        run = await runtime.get_run(run.run_id)
        drawn = await runtime.graph(run.run_id)
        shown = await runtime.show_plan(run.run_id)
    research = run.nodes[0].id
    assert [(each.name, each.parent_ids) for each in run.upcoming] == [
        ("Implement", (research,)),
        ("Announce", (after or research,)),
    ]
    assert drawn.startswith("Implement search ")
    assert "○ Announce" in drawn
    assert [each["elapsedMs"] is None for each in shown["nodes"]] == [False, True, True]
    assert shown["elapsedMs"] == round(1000 * run.elapsed)
