"""A fork has worktrees of its own, which get the changes of the steps that it reuses."""

import shutil
from pathlib import Path

import pytest
import trio

import atomic
from atomic import StaleSteps, workflow
from atomic.fork.change_reuse import ChangeReuse
from atomic.testing import ScriptedModel
from atomic.values import limits
from tests.fork.support import COMMIT, as_forecast, forked, git, make_repository, verdicts, writer
from tests.support import finish, resumed, write_workflow


@workflow
async def attempts(ctx, then: str = "polish"):
    async def attempt(name):
        made = await ctx.task(name, "Go.", worktree=True, output="answer.md", sandbox=False)
        await ctx.task(f"{then}-{name}", "Go on.", cwd=made.worktree, sandbox=False)
        return made.worktree, made.output

    return await ctx.map(attempt, "ab")


def files(folder):
    return sorted(path.name for path in folder.glob("?*.*"))


@pytest.fixture
async def runtime(journal):
    make_repository()
    async with atomic.open_runtime(journal=journal, models=[ScriptedModel(writer)]) as runtime:
        yield runtime


async def fork_of(runtime, run, **options):
    return await runtime.wait((await runtime.start_fork(run.run_id, workflow=attempts, **options)).run_id)


async def test_later_steps_work_in_the_forks_worktree_as_the_stage_left_it(runtime):
    run = await finish(runtime, attempts)
    forecast = await runtime.start_fork(run.run_id, {"then": "redo"}, workflow=attempts, dry_run=True)
    fork = await fork_of(runtime, run, inputs={"then": "redo"})

    assert verdicts(forecast) == verdicts(fork) == {"a": None, "b": None, "redo-a": "it is new", "redo-b": "it is new"}
    for name, (theirs, _), (ours, output) in zip("ab", run.result, fork.result, strict=True):
        assert files(theirs) == sorted([f"{name}.txt", "answer.md", f"polish-{name}.txt"])
        assert files(ours) == sorted([f"{name}.txt", "answer.md", f"redo-{name}.txt"])
        assert output == ours / "answer.md"


async def test_the_stages_are_reused_when_the_sources_worktrees_are_gone(runtime):
    run = await finish(runtime, attempts)
    for folder, _ in run.result:
        shutil.rmtree(folder)
    fork = await fork_of(runtime, run)

    assert set(verdicts(fork).values()) == {None}
    assert files(fork.result[0][0]) == ["a.txt", "answer.md", "polish-a.txt"]


@workflow
async def in_a_tree(ctx, steps: dict[str, str]):
    tree = await ctx.worktree("tree")
    outputs = [(await ctx.shell(name, command, cwd=tree.path)).stdout for name, command in steps.items()]
    return tree.branch, outputs


async def test_a_path_in_a_prompt_a_captured_value_or_a_result_does_not_tie_a_step_to_a_worktree(runtime):
    @workflow
    async def naming(ctx):
        tree = await ctx.worktree("tree")
        await ctx.task("work", f"Work in {tree.path}.", cwd=tree.path, sandbox=False)
        found = await ctx.tool("find", lambda: sorted(tree.path.glob("*.txt")))
        await ctx.map(lambda path: ctx.tool("edit", path.write_text, "edited"), found, key=str)
        await ctx.shell("show", ["cat", *found], env={"FIRST": str(found[0])})
        return tree.path, found

    run = await finish(runtime, naming)
    fork, ran = await as_forecast(runtime, run)
    folder, found = fork.result
    assert (ran, found, found[0].read_text()) == (["tree"], [folder / "work.txt"], "edited")
    assert folder != run.result[0]


async def test_commits_are_reused_on_the_forks_branch_and_by_a_fork_of_the_fork(runtime):
    steps = {"commit": f"echo 1 > file; {COMMIT}", "edit": "echo 2 > new", "show": "git rev-parse HEAD; cat new"}
    run = await finish(runtime, in_a_tree, {"steps": steps})
    fork, _ = await as_forecast(runtime, run)
    await runtime.delete(run.run_id)
    second, ran = await as_forecast(runtime, fork, from_step="show")
    assert (ran, second.result[1]) == (["tree", "show"], run.result[1])
    assert git("log", "--format=%s", second.result[0]) == "Made\nFirst\n"
    assert "+++ b/new" in (await runtime.diff(second.run_id, step="edit")).patch


async def test_a_step_that_made_an_ignored_entry_runs_again_and_spares_what_follows(runtime):
    Path(".git/info/exclude").write_text("built\n")
    run = await finish(runtime, in_a_tree, {"steps": {"build": "echo 1 > built", "edit": "echo 1 > file"}})
    fork, ran = await as_forecast(runtime, run)
    assert (ran, verdicts(fork)["build"]) == (["tree", "build"], "its worktree lacks built")


@pytest.mark.parametrize(
    ("command", "why"),
    [("git switch -q --detach", "it switched to a branch"), ("echo 1234567890 > large", "large is too large")],
)
async def test_a_change_that_no_worktree_can_get_is_made_again(runtime, monkeypatch, command, why):
    monkeypatch.setattr(limits, "STORED_FILE_BYTES", 8)
    fork, _ = await as_forecast(runtime, await finish(runtime, in_a_tree, {"steps": {"make": command}}))
    assert verdicts(fork)["make"].startswith(why)


async def test_a_fork_that_stops_between_applying_a_commit_and_recording_it_still_reuses_it(runtime):
    async def stop(self, events):
        applied.set()
        await trio.sleep_forever()

    run = await finish(runtime, in_a_tree, {"steps": {"commit": f"echo 1 >> file; {COMMIT}"}})
    applied = trio.Event()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(ChangeReuse, "as_own", stop)
        fork = await runtime.fork(run.run_id)
        await applied.wait()
    await runtime.quit(fork.run_id)
    fork = await resumed(runtime, fork)
    assert (verdicts(fork)["commit"], git("show", f"{fork.unwrap()[0]}:file")) == (None, "0\n1\n")


async def test_only_committed_changes_make_a_step_in_a_worktree_stale(runtime):
    run = await finish(runtime, in_a_tree, {"steps": {"make": "echo 1 > new", "check": "cat new file"}})
    Path("file").write_text("mine\n")
    assert (await forked(runtime, run))[1] == ["tree"]
    git("commit", "-qam", "Mine")
    with pytest.raises(StaleSteps, match="check: file changed"):
        await runtime.fork(run.run_id)
    fork, ran = await as_forecast(runtime, run, from_step="check", keep_files=True)
    assert (ran, fork.result[1][1]) == (["tree", "check"], "1\nmine\n")


async def test_a_change_that_does_not_apply_is_made_anew(runtime):
    run = await finish(runtime, in_a_tree, {"steps": {"edit": "sed -i s/$/!/ file", "show": "cat file"}})
    Path("file").write_text("mine\n")
    git("commit", "-qam", "Mine")
    fork, _ = await forked(runtime, run, keep_files=True)
    assert verdicts(fork)["edit"].startswith("its change cannot be applied: file")
    assert fork.result[1][1] == "mine!\n"


async def test_committing_an_edit_of_the_workflow_costs_no_step_in_its_worktree(runtime):
    source = f"""
        @workflow(worktree=True)
        async def flow(ctx):
            await ctx.shell("commit", "echo 1 > file; {COMMIT}")
    """
    run = await finish(runtime, write_workflow(source))
    git("add", write_workflow(source + "        return 1"))
    git("commit", "-qm", "Edit the workflow")
    assert (await as_forecast(runtime, run))[1] == ["worktree"]


async def test_an_edit_by_hand_in_the_sources_worktree_comes_along(runtime):
    @workflow(worktree=True)
    async def asking(ctx):
        await ctx.shell("make", "echo 1 > new")
        await ctx.ui.confirm("Go on?")
        return (await ctx.shell("show", "cat new")).stdout

    run = await finish(runtime, asking)
    Path(run.worktrees[0]["path"], "new").write_text("mended\n")
    await runtime.answer(run.run_id, True)
    await runtime.wait(run.run_id)
    assert (await forked(runtime, run, from_step="show", replies={2: True}))[0].result == "mended\n"


async def test_a_change_that_two_steps_share_is_not_applied_for_one_if_the_other_is_edited(runtime):
    @workflow(worktree=True)
    async def together(ctx, word: str):
        def meet(own, other, text):
            return ctx.shell(own, f"touch ~/{own}; until test -e ~/{other}; do sleep 0.01; done; echo {text} >> {own}")

        await ctx.parallel([lambda: meet("a", "b", word), lambda: meet("b", "a", "same")])
        return (await ctx.shell("show", "cat a b")).stdout

    run = await finish(runtime, together, {"word": "old"})
    fork, ran = await forked(runtime, run, from_step="show")
    assert (fork.result, ran) == ("old\nsame\n", ["worktree", "show"])
    assert (await forked(runtime, fork, inputs={"word": "new"}))[0].result == "new\nsame\n"
