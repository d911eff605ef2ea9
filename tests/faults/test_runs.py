"""Faults that users of similar tools have met, each with its whole input on a whole run."""

import sqlite3
import subprocess
from pathlib import Path

import pytest
import trio

import atomic
from atomic import workflow
from atomic.testing import Failure, Reply, ScriptedModel, call, serve_model
from tests.faults.support import in_process
from tests.support import eventually, file_effects, finish, replayed, resumed, until, write_workflow
from tests.system.support import make_repository

LONG = 'é "word"\n' * 1000


def test_after_a_kill_a_list_a_race_and_a_caught_error_are_as_they_were_and_nothing_runs_twice(cli):
    flow = write_workflow("""
        class Declined(Exception):
            def __init__(self, card, amount):
                super().__init__(f"{card} cannot pay {amount}")

        def pay():
            effect("pay")
            raise Declined("visa", 5)

        async def run(name, until):
            effect(name)
            while not until():
                await trio.sleep(0.002)
            return name

        @workflow
        async def flow(ctx):
            order, place = [], {"c": 0, "a": 1, "b": 2}

            async def branch(name):
                order.append(await ctx.tool("work", run, name, lambda: len(order) == place[name]))

            await ctx.map(branch, "abc")
            first = lambda: ctx.tool("first", run, "first", bool)
            second = lambda: ctx.tool("second", run, "second", lambda: "first" in Path("effects").read_text())
            winner = await ctx.race([first, second])
            try:
                await ctx.tool("pay", pay)
            except Declined as error:
                seen = f"{''.join(order)}/{winner}/{error}".replace(" ", "-")
            return await ctx.tool("use", run, seen, Path("go").exists)
    """)
    process, seen = cli.start("run", flow, "--key", "k"), "cab/second/visa-cannot-pay-5"
    until(lambda: seen in file_effects())
    process.kill()
    process.wait()
    Path("go").touch()
    assert cli.json("resume", "k")["result"] == seen
    assert sorted(file_effects()) == sorted(["a", "b", "c", "first", "second", "pay", seen, seen])


async def test_of_twenty_stages_at_once_resume_asks_the_model_for_exactly_the_unfinished(journal):
    @workflow
    async def twenty(ctx):
        async def one(number):
            answers.add(text := (await ctx.task(str(number), "Go.")).text)
            return text

        return await ctx.map(one, range(20), 20)

    async def reply(request):
        if not broken or int(request.label) < 12:
            return request.label
        await eventually(lambda: len(answers) == 12 and len(model.requests) == 20)
        return Failure(400) if request.label == "12" else Reply("Half", hang=True)

    answers, broken, model = set(), True, ScriptedModel(reply)
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        assert (run := await finish(runtime, twenty)).status == "failed"
        broken = False
        assert (await resumed(runtime, run)).result == [*map(str, range(20))]
    assert sorted(int(request.label) for request in model.requests[20:]) == [*range(12, 20)]


async def test_branches_that_ask_alike_keep_their_own_answers_before_and_after_a_resume(runtime, effects):
    @workflow
    async def both(ctx):
        effects.append(await ctx.map(lambda _: ctx.ui.confirm("Deploy?"), "ab", concurrency=1))
        await ctx.ui.confirm("Done?")

    run = await finish(runtime, both)
    first, second = (gate.prompt_id for gate in run.awaiting_input)
    await runtime.answer(run.run_id, False, prompt_id=second)
    await runtime.answer(run.run_id, True, prompt_id=first)
    await replayed(runtime, await runtime.wait(run.run_id))
    assert first != second and effects == [[True, False]] * 2


async def test_an_answer_in_twenty_thousand_pieces_grows_the_journal_by_about_its_size(tmp_path_factory):
    @workflow
    async def talk(ctx):
        await ctx.task("talk", "Go on.")

    async def size_after(answer):
        journal = tmp_path_factory.mktemp("journal") / "runs.sqlite"
        async with atomic.open_runtime(journal=journal, models=[ScriptedModel([Reply(answer, chunk=5)])]) as runtime:
            assert (await finish(runtime, talk)).status == "completed"
        return sum(file.stat().st_size for file in journal.parent.iterdir() if file.is_file())

    assert 95_000 < await size_after("word " * 20_000) - await size_after("word") < 110_000


def test_an_answer_that_is_stored_once_is_whole_for_every_reader(cli, journal):
    flow = write_workflow("""
        @workflow
        async def talk(ctx):
            async with ctx.stage("talk") as stage:
                one = await stage.prompt("One.")
                await ctx.ui.confirm("More?")
                two = await stage.prompt("Two.")
            three = await ctx.task("copy", "Three.", context="talk")
            await ctx.ui.confirm("Done?")
            return [one.text, two.text, three.text]
    """)
    answers = [f"{number}{LONG}" for number in range(3)]
    with serve_model(answers) as server:
        server.write_models_json()
        in_process("run", flow, "--key", "k", status=3)
        in_process("answer", "k", "yes", "--resume", status=3)
    in_process("export", "-o", "runs.jsonl")
    assert Path("runs.jsonl").read_text().count("word") == 5 * 1000  # The third stage has a copy of the first.
    in_process("import", "runs.jsonl", "--here", "--journal", journal)
    assert cli.json("answer", "k", "yes", "--resume", "--journal", journal)["result"] == answers

    async def fork():
        async with atomic.open_runtime(journal=journal) as runtime:
            runtime.bind_human_input(lambda _question: True)
            run_id = (await runtime.start_fork("k")).run_id
            await eventually(lambda: has_ended(runtime, run_id))
            await runtime.delete("k")
        return run_id

    assert cli.json("status", trio.run(fork), "--journal", journal)["result"] == answers


async def has_ended(runtime, run_id):
    return (await runtime.get_run(run_id)).status not in ("running", "waiting", "pending")


async def test_a_run_whose_quoted_answer_is_gone_is_damaged_and_never_gives_another_text(journal):
    @workflow
    async def talk(ctx):
        await ctx.task("talk", "Go.")

    run = await atomic.run(talk, journal=journal, models=[ScriptedModel([LONG])])
    with sqlite3.connect(journal) as database:
        database.execute("delete from events where stream = 0 and length(body) > 5000")
    database.close()
    async with atomic.open_runtime(journal=journal) as runtime:
        with pytest.raises(atomic.WorkflowRunStorageError, match="damaged"):
            await runtime.get_run(run.run_id)


async def test_ten_stages_make_worktrees_at_once_and_their_uncommitted_work_is_kept(project):
    @workflow
    async def ten(ctx):
        return await ctx.map(lambda number: ctx.task(str(number), "Go.", worktree=True), range(10), 10)

    make_repository(project)
    script = {str(number): [call("write", path="work", content=str(number)), "Done."] for number in range(10)}
    run = await atomic.run(ten, models=[ScriptedModel(script)])
    assert [(result.worktree / "work").read_text() for result in run.unwrap()] == [*script]
    assert {tree["path"] for tree in run.worktrees} == {str(result.worktree) for result in run.result}


EDITOR = """
import sys, trio
from pathlib import Path
from tests.agent.tools.coding_support import tools_in

async def main():
    async with tools_in(Path(sys.argv[1])) as tools:
        print(flush=True)
        input()
        for number in range(40):
            await tools.ok("edit", path="f", oldText=f"<{sys.argv[2]}{number}>", newText=".")

trio.run(main)
"""


def test_edits_to_one_file_from_two_processes_all_apply(project):
    Path("f").write_text("".join(f"<{name}{number}>" for name in "ab" for number in range(40)))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[2]}
    editors = [subprocess.Popen(["python", "-c", EDITOR, project, name], bufsize=0, **pipes) for name in "ab"]
    for step in (
        lambda each: each.stdout.readline(),
        lambda each: each.stdin.write(b"\n"),
        subprocess.Popen.communicate,
    ):
        for editor in editors:
            step(editor)
    assert Path("f").read_text() == "." * 80
