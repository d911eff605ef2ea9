import shutil
from pathlib import Path

import pytest
import trio

import atomic
from atomic import workflow
from atomic.testing import ScriptedModel, call
from atomic.workspace import recent_files
from tests.control.test_files import KILLED, cut_off_unseen, forked, git, kill_once_seen, repository  # noqa: F401
from tests.support import finish, write_workflow


@pytest.fixture(params=["outside git", "ignored", "untracked"])
def place(request):
    if request.param != "outside git":
        request.getfixturevalue("repository")
        Path(".git/info/exclude").write_text("*\n" if request.param == "ignored" else "")


@workflow
async def building(ctx):
    for name, command in [
        ("charge", "true"),
        ("make", "mkdir -p out; echo 1 > out/numbers"),
        ("add", "echo 2 >> out/numbers; date > debug.log"),
        ("report", "echo done > report"),
        ("notify", "true"),
    ]:
        await ctx.shell(name, f"sleep 0.05; {command}; sleep 0.05")  # A file's time comes from a coarse clock.


async def stopped(runtime, run):
    await runtime.host.runs.until(lambda hosted: not hosted)
    return run


async def test_a_fork_runs_just_the_steps_whose_files_are_gone(place, runtime):
    run = await stopped(runtime, await finish(runtime, building))
    Path("report").write_text("edited")
    assert (await forked(runtime, run))[1] == []
    shutil.rmtree("out")
    fork, ran = await forked(runtime, run)
    assert (ran, fork.nodes[1].not_reused) == (["make", "add"], "out is gone")
    assert (Path("out/numbers").read_text(), Path("report").read_text()) == ("1\n2\n", "edited")


@workflow
async def wording(ctx, word: str):
    await ctx.shell("write", f"echo {word} > word; echo {word} >> history")
    await ctx.shell("notify", "true")
    return (await ctx.shell("read", "cat word")).stdout


async def test_a_file_that_another_run_has_replaced_is_made_again_and_a_persons_edit_is_kept(place, runtime):
    run = await stopped(runtime, await finish(runtime, wording, {"word": "a"}))
    await stopped(runtime, await finish(runtime, wording, {"word": "b"}))
    fork, ran = await forked(runtime, run, from_step="read")
    assert (fork.result, ran) == ("a\n", ["write", "read"])
    await stopped(runtime, fork)
    Path("word").write_text("mine\n")
    assert (await forked(runtime, run, from_step="read"))[0].result == "mine\n"


async def test_a_fork_of_a_fork_knows_the_files_of_the_steps_that_were_reused(runtime):
    fork, _ = await forked(runtime, await stopped(runtime, await finish(runtime, building)))
    await stopped(runtime, fork)
    Path("report").unlink()
    Path("debug.log").unlink()
    assert (await forked(runtime, fork))[1] == ["report"]


async def test_where_a_files_birth_is_not_known_the_writers_before_it_run_too(runtime, monkeypatch):
    monkeypatch.setattr(recent_files, "_birth_on_linux", lambda file: 0)
    monkeypatch.setattr(
        "atomic.control.files.scanner.BACKGROUND_DELAY", 600
    )  # A scan between steps rules out the first.
    Path("out").mkdir()
    Path("out/numbers").touch()
    await trio.sleep(0.05)
    run = await stopped(runtime, await finish(runtime, building))
    Path("out/numbers").unlink()
    assert (await forked(runtime, run))[1] == ["charge", "make", "add"]


async def test_a_file_that_a_library_wrote_is_seen(place, runtime):
    def download(url):
        from urllib.request import urlretrieve

        urlretrieve(url, "copy")

    @workflow
    async def fetching(ctx):
        await ctx.tool("download", download, Path(__file__).as_uri())

    run = await stopped(runtime, await finish(runtime, fetching))
    Path("copy").unlink()
    assert ((await forked(runtime, run))[1], Path("copy").exists()) == (["download"], True)


async def test_an_ignored_file_is_made_again_by_its_stage_or_in_a_rewound_fork(repository, journal):  # noqa: F811
    @workflow
    async def mixed(ctx):
        await ctx.shell("build", "echo 1 > built; sleep 0.05")
        await ctx.task("write", "Write.")

    def write(request):
        return "Done." if len(request.messages) > 1 else call("write", path="written", content="1")

    Path(".git/info/exclude").write_text("built\nwritten\n")
    async with atomic.open_runtime(journal=journal, models=[ScriptedModel(write)]) as runtime:
        run = await stopped(runtime, await finish(runtime, mixed))
        Path("written").unlink()
        assert (await forked(runtime, run))[1] == ["write"]
        fork, _ = await forked(runtime, run, from_step="write", restore_files=True)
        assert Path(fork.cwd, "built").exists()


async def test_a_forks_own_worktree_does_not_make_it_sleep_again(repository, runtime):  # noqa: F811
    @workflow(worktree=True)
    async def napping(ctx):
        await ctx.sleep(0.01)

    assert (await forked(runtime, await finish(runtime, napping)))[1] == ["worktree"]


@workflow
async def editing(ctx, command: str):
    await ctx.shell("edit", command)
    await ctx.shell("notify", "true")


COMMIT = "; git -c user.name=A -c user.email=a@b commit -qam Edit"


@pytest.mark.parametrize("then", ["", "; git add file", COMMIT])
@pytest.mark.usefixtures("repository")
async def test_a_tracked_file_is_edited_again_only_if_another_run_has_undone_the_edit(runtime, monkeypatch, then):
    async def edit(command):
        return await stopped(runtime, await finish(runtime, editing, {"command": command + then}))

    async def ran_in_a_fork():
        fork, ran = await forked(runtime, run)
        await stopped(runtime, fork)
        return ran

    Path("file").write_text("colour=red\nsize=1\n")
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2020-01-01T00:00:00")  # Or it could be the run's, by its time.
    git("commit", "-qam", "First", "--amend")
    monkeypatch.delenv("GIT_COMMITTER_DATE")
    run = await edit("sed -i s/colour=.*/colour=blue/ file")
    await edit("sed -i s/size=1/size=2/ file")
    assert await ran_in_a_fork() == []
    await edit("sed -i s/blue/green/ file")
    assert (await ran_in_a_fork())[0] == "edit"
    assert Path("file").read_text() == "colour=blue\nsize=2\n"
    await trio.sleep(0.03)  # A file's time comes from a coarser clock.
    Path("file").write_text("colour=mine\n")
    await trio.sleep(0.03)
    assert [await ran_in_a_fork(), await ran_in_a_fork()] == [[], []]


async def test_a_tracked_file_that_another_runs_agent_has_replaced_is_edited_again(repository, journal):  # noqa: F811
    @workflow
    async def rewriting(ctx):
        await ctx.task("write", "Write.")

    model = ScriptedModel([call("read", path="file"), call("write", path="file", content="2\n"), "Done."])
    async with atomic.open_runtime(journal=journal, models=[model]) as runtime:
        run = await stopped(runtime, await finish(runtime, editing, {"command": "echo 1 > file"}))
        await stopped(runtime, await finish(runtime, rewriting))
        assert ((await forked(runtime, run))[1], Path("file").read_text()) == (["edit"], "1\n")


MAKE = "mkdir -p out; echo 1 | tee file > out/data"


async def test_a_fork_of_a_killed_run_makes_again_just_the_files_that_are_gone(cli, journal, runtime):
    write_workflow(KILLED)
    run = await runtime.get_run(kill_once_seen(cli, journal, MAKE))
    Path("unrelated").touch()
    assert (await forked(runtime, run))[1] == ["wait", "show"]
    Path("out/data").unlink()
    assert (await forked(runtime, run))[0].nodes[0].not_reused == "out/data is gone"


@pytest.mark.parametrize("place", ["outside git", "ignored"], indirect=True)
async def test_a_step_that_a_kill_left_unseen_runs_again_once_a_file_may_have_gone(place, journal, monkeypatch):
    run_id = await cut_off_unseen(journal, monkeypatch, write_workflow(KILLED), {"command": MAKE})
    async with atomic.open_runtime(journal=journal) as runtime:
        run = await runtime.get_run(run_id)
        assert (await forked(runtime, run))[1] == ["wait", "show"]
        await trio.sleep(0.02)  # A file's time comes from a coarser clock.
        Path("out/data").unlink()
        assert ((await forked(runtime, run))[1], Path("out/data").exists()) == (["first", "wait", "show"], True)
