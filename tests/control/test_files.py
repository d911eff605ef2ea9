import subprocess
from pathlib import Path

import pytest
import trio

import atomic
from atomic import workflow
from atomic.testing import ScriptedModel, call
from tests.support import finish


def git(*words, cwd="."):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *identity, *words], cwd=cwd, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def repository():
    git("init", "-q", "-b", "main")
    Path("file").write_text("0\n")
    git("add", ".")
    git("commit", "-qm", "First")


def write_the_prompt(request):
    steps = [call("read", path="file"), call("write", path="file", content=request.messages[0].text + "\n")]
    if request.label == "look":
        steps = [call("ls")]
    return [*steps, "Done."][len(request.messages) // 2]


@pytest.fixture
async def runtime(journal):
    async with atomic.open_runtime(journal=journal, models=[ScriptedModel(write_the_prompt)]) as opened:
        yield opened


async def write_three_times(ctx):
    await ctx.task("look", "Look.")
    for number in "123":
        await ctx.task(f"write-{number}", number)


writing = workflow(write_three_times)


async def forked(runtime, run, **options):
    fork = await runtime.wait((await runtime.fork(run.run_id, **options)).run_id)
    assert fork.status == "completed", fork.error
    return fork, [node.name for node in fork.nodes if not node.reused]


async def test_snapshots_leave_git_alone_survive_gc_and_go_with_their_run(repository, runtime):
    Path("staged").write_text("mine")
    git("add", "staged")
    before = [Path(".git/index").read_bytes(), git("branch", "-a"), git("stash", "list"), git("log", "--all")]
    run = await finish(runtime, writing)
    assert [Path(".git/index").read_bytes(), git("branch", "-a"), git("stash", "list"), git("log", "--all")] == before
    git("gc", "-q", "--prune=now")
    assert "-1\n+2" in (await runtime.get_stage(run.run_id, "write-2", diff=True)).diff
    assert (await runtime.get_stage(run.run_id, "look", diff=True)).diff == ""
    fork, _ = await forked(runtime, run)
    await runtime.delete(run.run_id)
    git("gc", "-q", "--prune=now")
    assert "-1\n+2" in (await runtime.get_stage(fork.run_id, "write-2", diff=True)).diff
    await runtime.delete(fork.run_id)
    assert git("for-each-ref", "refs/atomic") == ""


async def test_a_stage_that_only_reads_takes_no_snapshot(repository, runtime):
    @workflow
    async def looking(ctx):
        await ctx.task("look", "Look.")

    assert (await finish(runtime, looking)).status == "completed"
    assert git("for-each-ref", "refs/atomic") == ""


async def test_a_stage_is_reused_only_while_its_changes_are_present(repository, runtime):
    run = await finish(runtime, writing)
    assert (await forked(runtime, run))[1] == []
    git("restore", "file")
    assert (await forked(runtime, run))[1] == ["write-1", "write-2", "write-3"]
    assert Path("file").read_text() == "3\n"


async def test_outside_git_a_stage_that_wrote_runs_again(runtime):
    assert (await forked(runtime, await finish(runtime, writing)))[1] == ["write-1", "write-2", "write-3"]


async def test_a_rewound_fork_has_the_files_as_they_were_and_leaves_the_users_alone(repository, runtime):
    Path("untracked").write_text("mine")
    run = await finish(runtime, writing)
    Path("file").write_text("edited\n")
    fork, ran = await forked(runtime, run, from_step="write-3", restore_files=True)
    assert ran == ["write-3"]
    assert "-2\n+3" in (await runtime.get_stage(fork.run_id, "write-3", diff=True)).diff
    assert (Path(fork.cwd, "untracked").read_text(), Path("file").read_text()) == ("mine", "edited\n")


async def test_a_forks_own_worktree_gets_the_changes_of_the_stages_that_it_reuses(repository, runtime):
    run = await finish(runtime, workflow(worktree=True)(write_three_times))
    fork, ran = await forked(runtime, run, from_step="write-3")
    assert ran == ["worktree", "write-3"]
    assert fork.worktrees != run.worktrees
    assert "-2\n+3" in (await runtime.get_stage(fork.run_id, "write-3", diff=True)).diff


@workflow
async def changing(ctx):
    await ctx.shell("change", "echo 1 > file")
    await ctx.ui.confirm("Go on?")
    return (await ctx.shell("read", "cat file")).stdout


async def test_an_edit_to_one_of_several_stages_that_wrote_at_once_runs_only_that_one(repository, journal):
    def write_own_file(request):
        write = call("write", path=request.label, content=request.messages[0].text)
        return [call("read", path=request.label), write, "Done."][len(request.messages) // 2]

    @workflow
    async def together(ctx, first: str = "Old."):
        await ctx.map(lambda name: ctx.task(name, first if name == "a" else "Same."), "abc")

    async with atomic.open_runtime(journal=journal, models=[ScriptedModel(write_own_file)]) as runtime:
        assert (await forked(runtime, await finish(runtime, together), inputs={"first": "New."}))[1] == ["a"]


async def test_a_fork_runs_tools_again_if_what_they_did_to_files_is_gone(repository, runtime):
    run = await finish(runtime, changing)
    await runtime.unload(run.run_id)
    assert (await forked(runtime, run, replies={1: True}))[1] == ["confirm", "read"]
    git("restore", "file")
    fork = await runtime.wait((await runtime.fork(run.run_id, replies={1: True})).run_id)
    assert (fork.nodes[0].reused, Path("file").read_text()) == (False, "1\n")


def write_file():
    Path("file").write_text("1\n")


COMMIT = "echo 1 > file; git -c user.name=A -c user.email=a@b commit -qam Made"


@workflow
async def changing_by(ctx, way: str):
    await (ctx.tool("change", write_file) if way == "tool" else ctx.shell("change", way))


@pytest.mark.parametrize("way", ["tool", "echo 1 > file", COMMIT])
async def test_a_fork_of_a_completed_run_reuses_a_tool_only_while_its_changes_are_present(repository, runtime, way):
    first = git("rev-parse", "HEAD").strip()
    run = await finish(runtime, changing_by, {"way": way})
    await runtime.host.runs.until(lambda hosted: not hosted)
    Path("unrelated").touch()
    assert (await forked(runtime, run))[1] == []
    git("reset", "-q", "--hard", first)
    assert ((await forked(runtime, run))[1], Path("file").read_text()) == (["change"], "1\n")


async def test_without_a_record_a_tool_that_may_write_runs_again_once_the_files_are_in_doubt(repository, runtime):
    @workflow
    async def killed(ctx):
        await ctx.tool("compute", len, "abc")
        await ctx.tool("change", write_file)
        await ctx.task("look", "Look.")

    runtime.host.before_release.clear()  # A killed process records nothing.
    run = await finish(runtime, killed)
    assert (await forked(runtime, run))[1] == []
    await trio.sleep(0.02)  # A file's time comes from a coarser clock.
    git("restore", "file")
    assert ((await forked(runtime, run))[1], Path("file").read_text()) == (["change"], "1\n")


async def test_a_forks_own_worktree_gets_the_commits_of_its_shell_steps(repository, runtime):
    run = await finish(runtime, workflow(worktree=True)(changing_by.function), {"way": COMMIT})
    fork, _ = await forked(runtime, run)
    assert git("branch", "--list", "--format=%(subject)", f"atomic/{fork.run_id[:8]}/*") == "Made\n"
