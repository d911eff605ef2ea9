"""A step runs again if its change is absent. If others have changed what it could have read, the fork asks."""

import random
import shutil
from pathlib import Path

import pytest

import atomic
from atomic import InvalidInput, StaleSteps, workflow
from atomic.testing import ScriptedModel, call
from atomic.workspace.checkpoint_store import checkpoints_home
from tests.fork.support import COMMIT, as_forecast, forked, git, make_repository, verdicts, writer
from tests.support import finish, resumed, write_workflow


def act(request):
    """Do what the stage's name says: search, read the file that the prompt names, or write the prompt to `file`."""
    prompt = request.messages[0].text
    calls = {
        "search": [call("ls")],
        "read": [call("read", path=prompt)],
        "write": [call("read", path="file"), call("write", path="file", content=prompt + "\n")],
    }[request.label.partition("-")[0]]
    return [*calls, "Done."][len(request.messages) // 2]


@pytest.fixture
async def runtime(journal):
    async with atomic.open_runtime(journal=journal, models=[ScriptedModel(act)]) as opened:
        yield opened


@pytest.fixture
def repository():
    make_repository()


@pytest.fixture(params=["outside git", "ignored", "untracked"])
def place(request):
    if request.param != "outside git":
        make_repository()
        Path(".git/info/exclude").write_text("*\n" if request.param == "ignored" else "")


@workflow
async def commands(ctx, steps: dict[str, str]):
    return [(await ctx.shell(name, command, check=False)).stdout for name, command in steps.items()]


async def ran_commands(runtime, **steps):
    return await finish(runtime, commands, {"steps": steps})


@workflow
async def writing(ctx):
    await ctx.task("search", "Look.")
    for number in "123":
        await ctx.task(f"write-{number}", number)


# Absent changes.


async def test_just_the_steps_whose_files_are_gone_run_again(place, runtime):
    run = await ran_commands(runtime, charge="true", make="echo 1 > out", report="echo done > report", notify="true")
    assert (await forked(runtime, run))[1] == []
    Path("out").unlink()
    fork, ran = await as_forecast(runtime, run)
    assert (ran, Path("out").read_text()) == (["make"], "1\n")
    assert verdicts(fork)["make"] in ("out is gone", "its change to out is absent")


def link():
    Path("out").symlink_to("file")


def replace():
    Path("draft").write_text("1")
    Path("draft").replace("out")


def download():
    from urllib.request import urlretrieve

    urlretrieve(Path("file").absolute().as_uri(), "out")


@pytest.mark.parametrize("tool", [link, replace, download])
async def test_a_lost_file_is_made_again_however_the_tool_wrote_it(repository, runtime, tool):
    @workflow
    async def making(ctx):
        await ctx.tool("make", tool)

    run = await finish(runtime, making)
    Path("out").unlink()
    assert ((await forked(runtime, run))[1], Path("out").exists()) == (["make"], True)


async def test_every_stage_that_had_a_part_in_a_restored_file_runs_again(repository, runtime):
    run = await finish(runtime, writing)
    assert (await forked(runtime, run))[1] == []
    git("restore", "file")
    assert (await as_forecast(runtime, run))[1] == ["write-1", "write-2", "write-3"]
    assert Path("file").read_text() == "3\n"


async def test_a_step_that_makes_another_change_this_time_does_not_spare_what_follows(repository, runtime):
    run = await ran_commands(runtime, make="echo $$ > out", ship="true")
    Path("out").unlink()
    assert (await forked(runtime, run))[1] == ["make", "ship"]


async def test_a_later_change_to_a_file_that_was_written_again_is_made_again_too(repository, runtime):
    run = await ran_commands(runtime, make="echo 1 | tee out > list", add="echo 2 >> list", ship="true")
    Path("out").unlink()
    fork, ran = await as_forecast(runtime, run)
    assert (ran, verdicts(fork)["add"]) == (["make", "add"], "list was written again")
    assert Path("list").read_text() == "1\n2\n"


@pytest.mark.parametrize(
    ("command", "again"),
    [("reset -q --hard HEAD~", ["edit", "commit"]), ("reset -q HEAD~", ["commit"]), ("commit -q --amend -m Mine", [])],
)
async def test_a_commit_is_made_again_after_a_reset_but_not_after_an_amendment(repository, runtime, command, again):
    run = await ran_commands(runtime, edit="echo 1 > file", commit=COMMIT)
    git(*command.split())
    assert (await as_forecast(runtime, run))[1] == again
    assert git("show", "HEAD:file") == "1\n"


async def test_an_edit_to_one_of_several_stages_that_wrote_at_once_runs_only_that_one(repository, journal):
    @workflow
    async def together(ctx, first: str = "Old."):
        await ctx.map(lambda name: ctx.task(name, first if name == "a" else "Same."), "abc")

    async with atomic.open_runtime(journal=journal, models=[ScriptedModel(writer)]) as runtime:
        assert (await forked(runtime, await finish(runtime, together), inputs={"first": "New."}))[1] == ["a"]


async def test_an_edit_inside_a_submodule_is_seen(repository, runtime, tmp_path_factory):
    library = tmp_path_factory.mktemp("library")
    git("clone", "-q", ".", library)
    git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib")
    git("commit", "-qm", "Add it")
    run = await ran_commands(runtime, edit="echo 1 > lib/file")
    git("restore", "file", cwd="lib")
    assert ((await forked(runtime, run))[1], Path("lib/file").read_text()) == (["edit"], "1\n")


async def test_reused_changes_are_the_forks_own(repository, runtime):
    run = await ran_commands(runtime, edit="echo 1 > file", make="echo 1 > out")
    patch = (await runtime.diff(run.run_id)).patch
    fork, _ = await forked(runtime, run)
    await runtime.delete(run.run_id)
    assert (await runtime.diff(fork.run_id)).patch == patch
    Path("out").unlink()
    assert (await forked(runtime, fork))[1] == ["make"]
    await runtime.undo(fork.run_id)
    assert git("status", "--short") == ""


async def test_a_resumed_fork_needs_the_changes_that_it_reused(repository, runtime):
    @workflow
    async def asking(ctx):
        await ctx.shell("edit", "echo 1 > file")
        await ctx.ui.confirm("Go on?")
        return (await ctx.shell("show", "cat file")).stdout

    run = await finish(runtime, asking)
    fork = await runtime.wait((await runtime.fork(run.run_id)).run_id)
    await runtime.unload(fork.run_id)
    await runtime.answer(fork.run_id, True)
    git("restore", "file")
    assert (await resumed(runtime, fork, restore_files=True)).unwrap() == "1\n"


@pytest.mark.parametrize(
    ("do", "undo"), [("echo 1 > made", "rm made"), (f"echo 1 > file; {COMMIT}", "git reset -q --hard HEAD~")]
)
async def test_a_change_that_a_later_step_took_back_is_missed_only_if_that_step_runs(repository, runtime, do, undo):
    @workflow
    async def trying(ctx):
        await ctx.shell("do", do)
        await ctx.ui.confirm("Go on?")
        await ctx.shell("undo", undo)

    run = await finish(runtime, trying)
    await runtime.answer(run.run_id, True)
    await runtime.wait(run.run_id)
    fork = await runtime.wait((await runtime.fork(run.run_id)).run_id)
    await runtime.answer(fork.run_id, True)
    fork = await runtime.wait(fork.run_id)
    assert (fork.status, verdicts(fork)["do"], verdicts(fork)["undo"]) == ("completed", None, None)
    assert (await as_forecast(runtime, run, from_step="undo", replies={1: True}))[1] == ["do", "confirm", "undo"]
    assert (git("status", "--short"), git("log", "--format=%s")) == ("", "First\n")


# Others' changes.


async def test_a_check_is_not_passed_off_as_fresh_after_the_code_is_broken(repository, runtime):
    run = await ran_commands(runtime, tests="grep -c 0 file")
    Path("file").write_text("broken\n")
    stores = list(checkpoints_home().glob("stores/*"))
    with pytest.raises(StaleSteps, match=r"(?s)tests: file changed.*--rerun.*--keep-files") as refusal:
        await runtime.fork(run.run_id)
    assert refusal.value.steps == {0: "file changed"}
    assert (len(await runtime.list_runs()), list(checkpoints_home().glob("stores/*"))) == (1, stores)
    assert "tests: file changed" in str(await runtime.fork(run.run_id, dry_run=True))
    assert (await as_forecast(runtime, run, rerun=True))[0].result == ["0\n"]
    kept, ran = await as_forecast(runtime, run, keep_files=True)
    assert (kept.result, ran) == (["1\n"], [])
    assert (await forked(runtime, kept))[1] == []
    with pytest.raises(InvalidInput, match="not both"):
        await runtime.fork(run.run_id, rerun=True, keep_files=True)


@pytest.mark.parametrize("in_git", [True, False])
async def test_a_step_depends_on_the_files_that_it_could_have_read(runtime, in_git):
    @workflow
    async def reading(ctx):
        await ctx.tool("tool", Path("a").read_text)
        await ctx.task("read-a", "a")
        await ctx.task("read-b", "b")
        await ctx.task("search", "Look.")
        await ctx.shell("command", "echo made > out")

    async def stale():
        return [step.name for step in (await runtime.fork(run.run_id, dry_run=True)).eligibility.stale]

    if in_git:
        make_repository()
    Path("a").write_text("old")
    Path("b").write_text("old")
    run = await finish(runtime, reading)
    assert await stale() == []
    Path("a").write_text("newer")
    assert await stale() == ["read-a", "search", "command"]
    assert (await as_forecast(runtime, run, rerun=True))[1] == ["read-a", "search", "command"]


async def test_neither_the_workflow_nor_the_runs_own_later_changes_make_a_step_stale(repository, runtime):
    source = "@workflow\nasync def flow(ctx):\n    await ctx.shell('look', 'ls')\n    await ctx.shell('edit', '{}')"
    run = await finish(runtime, write_workflow(source.format("echo 1 > file")))
    write_workflow(source.format("echo 2 > file"))
    fork, ran = await forked(runtime, run)
    assert (ran, (await forked(runtime, fork))[1]) == (["edit"], [])


async def test_an_edit_by_hand_counts_even_if_the_run_went_on_to_edit_the_same_file(repository, runtime):
    @workflow
    async def asking(ctx):
        await ctx.shell("before", "cat file")
        await ctx.ui.confirm("Go on?")
        await ctx.shell("after", "echo 2 >> file")

    run = await finish(runtime, asking)
    Path("file").write_text("mine\n")
    await runtime.answer(run.run_id, True)
    await runtime.wait(run.run_id)
    with pytest.raises(StaleSteps) as refusal:
        await runtime.fork(run.run_id)
    assert refusal.value.steps == {0: "file changed"}


async def test_an_edit_by_hand_counts_even_in_a_file_whose_change_is_made_again(repository, runtime):
    Path("list").write_text("".join(f"{number}\n" for number in range(9)))
    run = await ran_commands(runtime, read="cat list", append="echo 9 >> list")
    await runtime.undo(run.run_id)
    Path("list").write_text("mine\n" + Path("list").read_text())
    with pytest.raises(StaleSteps) as refusal:
        await runtime.fork(run.run_id)
    assert refusal.value.steps == {0: "list changed"}


async def test_a_file_that_someone_replaced_is_kept_or_made_again_as_they_choose(repository, runtime):
    run = await ran_commands(runtime, write="echo a > word", read="cat word")
    await ran_commands(runtime, write="echo b > word")
    assert (await forked(runtime, run, from_step="read", keep_files=True))[0].result == ["", "b\n"]
    assert (await forked(runtime, run, from_step="read", rerun=True))[0].result == ["", "a\n"]


async def test_without_the_checkpoints_a_command_may_be_stale(repository, runtime):
    run = await ran_commands(runtime, tests="true")
    shutil.rmtree(checkpoints_home())
    with pytest.raises(StaleSteps, match="tests: this host has no record"):
        await runtime.fork(run.run_id)


@pytest.mark.parametrize("seed", range(4))
async def test_with_rerun_a_fork_ends_as_a_fresh_run_does(repository, runtime, seed):
    def contents():
        return {path.name: path.read_text() for path in Path().glob("[a-e]")}

    def edit(name, text):
        Path(name).unlink(missing_ok=True)
        if text is not None:
            Path(name).write_text(text)

    chance = random.Random(seed)
    Path("a").write_text("input\n")
    # Each step derives one file from those before it, so doing it twice is harmless.
    steps = {
        f"make-{name}": f"cat {chance.choice('abcde'[:place])} | sed s/^/{name}/ | tee {name}"
        for place, name in enumerate("bcde", 1)
    }
    run = await ran_commands(runtime, **steps)
    for name in chance.sample("abcde", chance.randint(1, 3)):
        edit(name, chance.choice([None, "mine\n", Path(name).read_text() + "more\n"]))
    edited = contents()
    fork, _ = await forked(runtime, run, rerun=True)
    ending = fork.result, contents()
    for name in "abcde":
        edit(name, edited.get(name))
    assert ending == ((await ran_commands(runtime, **steps)).result, contents())


# The files as they were.


async def test_restored_files_are_those_that_the_step_found_and_the_users_are_left_alone(repository):
    settings = {"worktree": {"setup": "cp untracked prepared"}}
    Path("untracked").write_text("mine")
    async with atomic.open_runtime(journal=":memory:", models=[ScriptedModel(act)], settings=settings) as runtime:
        run = await finish(runtime, writing)
        Path("file").write_text("edited\n")
        Path("untracked").unlink()
        fork, ran = await forked(runtime, run, from_step="write-3", restore_files=True)
        assert sorted(ran) == ["worktree setup", "write-3"], verdicts(fork)
        assert "-2\n+3" in (await runtime.get_stage(fork.run_id, "write-3", diff=True)).diff
        assert "-0\n+3" in (await runtime.diff(fork.run_id)).patch
    assert (Path(fork.cwd, "prepared").read_text(), Path("file").read_text()) == ("mine", "edited\n")


async def test_restored_files_have_the_commit_and_get_ignored_files_made_again(repository, runtime):
    Path(".git/info/exclude").write_text("built\n")
    run = await ran_commands(
        runtime,
        commit=f"echo 1 > file; {COMMIT}",
        build="echo 1 > built",
        last=f"cat built file; git rev-list --count HEAD; echo 2 > file; {COMMIT}",
    )
    fork, ran = await forked(runtime, run, from_step="last", restore_files=True)
    assert (ran, fork.result[2]) == (["build", "last"], "1\n1\n2\n")


async def test_a_restored_worktree_that_is_deleted_is_made_again_with_the_uncommitted_edits(repository, runtime):
    @workflow
    async def asking(ctx):
        await ctx.shell("make", "echo 1 > made")
        await ctx.shell("look", "true")
        await ctx.ui.confirm("Go on?")
        return (await ctx.shell("show", "cat file made")).stdout

    Path("file").write_text("mine\n")
    run = await finish(runtime, asking)
    fork = await runtime.wait((await runtime.fork(run.run_id, from_step="look", restore_files=True)).run_id)
    await runtime.unload(fork.run_id)
    shutil.rmtree(fork.cwd)
    await runtime.answer(fork.run_id, True)
    assert (await resumed(runtime, fork)).unwrap() == "mine\n1\n"


async def test_without_a_checkpoint_the_later_changes_are_taken_out_of_todays_files(repository, runtime):
    run = await ran_commands(runtime, first="echo 1 > file", last="cat file; echo 2 > file")
    shutil.rmtree(checkpoints_home())
    fork, _ = await forked(runtime, run, from_step="last", restore_files=True)
    assert (fork.result[1], "no checkpoint" in fork.warnings[0]) == ("1\n", True)
    Path("file").write_text("mine\n")
    before = git("worktree", "list"), git("branch")
    with pytest.raises(InvalidInput, match=r"(?s)cannot be restored.*file"):
        await runtime.fork(run.run_id, from_step="last", restore_files=True)
    assert (git("worktree", "list"), git("branch")) == before
