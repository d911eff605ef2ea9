"""A run that changed something needs its branch and its changes."""

import shutil
from pathlib import Path

import pytest

import atomic
from atomic import WorkflowRunNotResumableError, workflow
from atomic.values.errors import InvalidInput
from tests.control.repositories import git, make_repository
from tests.support import eventually, finish, resumed, until, write_workflow

COMMIT = "git switch -qc fix; echo 1 > file; git commit -qam Fix"
IN_BOTH_FORMATS = pytest.mark.parametrize("repository", ["sha1", "sha256"], indirect=True)


@pytest.fixture(autouse=True)
def repository(request, monkeypatch):
    monkeypatch.setenv("GIT_DEFAULT_HASH", getattr(request, "param", "sha1"))
    make_repository()


@workflow
async def changing(ctx, first: str = "echo 1 > file", then: str = "cat file"):
    await ctx.shell("first", first)
    await ctx.ui.confirm("Go on?")
    return (await ctx.shell("then", then)).stdout


async def answered(runtime, flow=changing, **inputs):
    """A run that has its answer, and no process."""
    run = await finish(runtime, flow, inputs)
    assert await runtime.unload(run.run_id), run.error
    await runtime.answer(run.run_id, True)
    return run


async def refusal(runtime, run, **options):
    with pytest.raises(WorkflowRunNotResumableError) as raised:
        await runtime.resume(run.run_id, **options)
    return str(raised.value)


@pytest.mark.parametrize(("option", "result"), [("restore_files", "1\n"), ("keep_files", "0\n")])
async def test_resume_names_the_files_that_are_gone_and_keeps_the_answer(runtime, option, result):
    run = await answered(runtime)
    git("restore", "file")
    message = await refusal(runtime, run)
    assert ": file.\n" in message
    assert (await runtime.get_run(run.run_id)).warnings == (message,)
    ended = await resumed(runtime, run, **{option: True})
    assert (ended.unwrap(), ended.warnings) == (result, ())


@pytest.mark.parametrize("users", ["switch -q main", "reset -q --hard main", "reset -q --soft main"])
async def test_a_run_that_committed_does_not_go_on_after_a_switch_or_a_reset(runtime, users):
    main = git("rev-parse", "main")
    run = await answered(runtime, first=COMMIT, then="git branch --show-current; git log -1 --format=%s; git status -s")
    git(*users.split())
    assert "on the branch fix" in await refusal(runtime, run)
    assert (await resumed(runtime, run, restore_files=True)).unwrap() == "fix\nFix\n"
    assert git("rev-parse", "main") == main


async def test_an_amended_commit_and_an_edit_on_top_are_no_loss(runtime):
    run = await answered(runtime, first=COMMIT)
    git("commit", "-q", "--amend", "-m", "Reworded")
    Path("file").write_text("reviewed\n")
    assert (await resumed(runtime, run)).unwrap() == "reviewed\n"


@IN_BOTH_FORMATS
async def test_an_edit_that_followed_the_runs_commit_of_the_same_line_is_missed_and_restored(runtime):
    run = await answered(runtime, first=f"{COMMIT}; echo 2 > file")
    git("stash", "-q")
    assert ": file.\n" in await refusal(runtime, run)
    assert (await resumed(runtime, run, restore_files=True)).unwrap() == "2\n"


async def test_a_run_whose_changes_cancel_out_or_are_ignored_needs_neither_them_nor_its_branch(runtime):
    @workflow
    async def tidy(ctx):
        await ctx.shell("make", "touch scratch ignored")
        await ctx.shell("remove", "rm scratch")
        await ctx.ui.confirm("Go on?")

    run = await answered(runtime, tidy)
    Path("ignored").unlink()
    git("switch", "-qc", "other")
    assert (await resumed(runtime, run)).status == "completed"


async def test_restoring_overwrites_nothing_of_the_users(runtime):
    run = await answered(runtime, first="echo 1 > file; echo 1 > new")
    Path("new").unlink()
    Path("file").write_text("mine\n")
    assert "\n  file " in await refusal(runtime, run, restore_files=True)
    assert (Path("file").read_text(), Path("new").exists()) == ("mine\n", False)


async def test_what_a_run_has_gone_on_without_is_not_missed_again_and_the_rest_is(runtime):
    @workflow
    async def twice(ctx):
        await ctx.shell("first", "git switch -qc fix; touch one two")
        await ctx.ui.confirm("Go on?")
        await ctx.ui.confirm("And again?")

    run = await answered(runtime, twice)
    Path("one").unlink()
    git("switch", "-q", "main")
    await resumed(runtime, run, keep_files=True)
    await runtime.unload(run.run_id)
    await runtime.answer(run.run_id, True)
    Path("two").unlink()
    assert ": two.\n" in await refusal(runtime, run)


async def test_a_run_that_waits_in_its_process_blocks_on_another_branch_and_keeps_its_answer(runtime):
    run = await finish(runtime, changing, {"first": COMMIT, "then": "git commit -q --allow-empty -m More"})
    git("switch", "-q", "main")
    await runtime.answer(run.run_id, True)
    blocked = await runtime.wait(run.run_id)
    assert (blocked.status, blocked.error.code) == ("blocked", "files_missing")
    assert "on the branch fix" in blocked.error.message
    git("switch", "-q", "fix")
    assert (await resumed(runtime, run)).status == "completed"
    assert [git("log", "-1", "--format=%s", branch) for branch in ("main", "fix")] == ["First\n", "More\n"]


async def test_a_run_that_is_paused_in_its_process_is_refused_and_restored_like_a_stored_one(runtime):
    run = await finish(runtime, changing)
    await runtime.pause(run.run_id)
    git("restore", "file")
    assert ": file.\n" in await refusal(runtime, run)
    await runtime.answer(run.run_id, True)
    assert (await resumed(runtime, run, restore_files=True)).unwrap() == "1\n"


async def test_a_shared_change_blocks_nothing_and_is_restored_only_when_asked_for(runtime):
    def meeting(own, other):
        return f"touch ~/{own}; until test -e ~/{other}; do sleep 0.01; done"

    commands = [f"{meeting(a, b)}; touch {a}; {meeting(a + a, b + b)}" for a, b in ("ab", "ba")]
    ids = [await runtime.start(changing, {"first": command, "then": "ls"}) for command in commands]
    first, second = [await runtime.wait(run_id) for run_id in ids]
    for run, name in ((first, "a"), (second, "b")):
        await runtime.unload(run.run_id)
        await runtime.answer(run.run_id, True)
        Path(name).unlink()
    assert (await resumed(runtime, first)).unwrap() == "file\n"
    assert "--shared" in await refusal(runtime, second, restore_files=True)
    with pytest.raises(InvalidInput):
        await runtime.resume(second.run_id, shared=True)
    assert "b" in (await resumed(runtime, second, restore_files=True, shared=True)).unwrap().split()


async def test_rows_that_share_a_folder_all_go_on_and_one_that_cannot_says_why(journal):
    @workflow
    async def row(ctx, number: int):
        await ctx.shell("render", f"touch draft-{number}; sleep 0.0{number}; rm draft-{number}")
        await ctx.ui.confirm("Send?")

    async def twice(flow, rows, between):
        async with atomic.open_runtime(journal=journal) as runtime:
            for run in (await atomic.run_batch(flow, rows, journal=journal)).runs:
                await runtime.answer(run.run_id, True)
        between()
        return (await atomic.run_batch(flow, rows, journal=journal)).runs

    runs = await twice(row, [{"number": number} for number in range(6)], lambda: None)
    assert {run.status for run in runs} == {"completed"}
    [run] = await twice(changing, [{"first": "touch made"}], Path("made").unlink)
    assert (run.status, ": made.\n" in run.error.message) == ("blocked", True)


async def test_another_repository_in_which_a_step_worked_needs_its_branch_unless_it_is_gone(runtime, tmp_path_factory):
    make_repository(other := tmp_path_factory.mktemp("other"))

    @workflow
    async def beside(ctx):
        await ctx.shell("first", COMMIT, cwd=other)
        await ctx.ui.confirm("Go on?")

    run = await answered(runtime, beside)
    git("switch", "-q", "main", cwd=other)
    assert f"{other} is now on the branch main" in await refusal(runtime, run)
    shutil.rmtree(other)
    assert (await resumed(runtime, run)).status == "completed"


def add_submodule(library):
    make_repository(library)
    git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib")
    git("commit", "-qm", "Library")


async def test_an_edit_inside_a_submodule_is_needed_too(runtime, tmp_path_factory):
    add_submodule(tmp_path_factory.mktemp("library"))
    run = await answered(runtime, first="echo 1 > lib/file", then="cat lib/file")
    git("restore", "file", cwd="lib")
    assert ": lib/file.\n" in await refusal(runtime, run)
    assert (await resumed(runtime, run, restore_files=True)).unwrap() == "1\n"


@pytest.fixture
def killed(cli, journal):
    """Gives a function that kills a run in the middle of its second step, after that has done `half`."""

    def killed(half, worktree=False):
        write_workflow(f"""
            @workflow(worktree={worktree})
            async def flow(ctx):
                await ctx.shell("first", "{COMMIT}")
                await ctx.shell("cut off", "test -e ~/begun || {{ {half}; touch ~/begun; sleep 600; }}")
                return (await ctx.shell("show", "git branch --show-current; cat file")).stdout
        """)
        process = cli.start("run", "flow.py", "--key", "k", "--journal", journal)
        until((Path.home() / "begun").exists)
        process.kill()
        process.wait()

    return killed


async def test_what_a_call_did_before_a_kill_cut_it_off_blocks_nothing(killed, runtime):
    killed("git switch -qc next; echo 0 > file")
    assert (await resumed(runtime, await runtime.get_run("k"))).unwrap() == "next\n0\n"


async def test_a_killed_run_does_not_take_the_users_switch_of_branch_for_its_own(killed, runtime):
    killed("true")
    git("switch", "-q", "main")
    run = await runtime.get_run("k")
    assert "on the branch fix" in await refusal(runtime, run)
    assert (await resumed(runtime, run, restore_files=True)).unwrap() == "fix\n1\n"


async def test_a_host_that_refuses_a_killed_run_does_not_spoil_it_for_its_own(
    killed, runtime, journal, tmp_path_factory, monkeypatch
):
    killed("echo 2 > file")
    run = await runtime.get_run("k")
    other = tmp_path_factory.mktemp("host")
    git("clone", "-q", "--branch=main", ".", other / "shop")
    with monkeypatch.context() as patched:
        patched.setenv("HOME", str(other))
        async with atomic.open_runtime(journal=journal, cwd=other / "shop") as elsewhere:
            assert "--restore-files" in await refusal(elsewhere, run, cwd=".")
    assert (await resumed(runtime, run)).unwrap() == "fix\n2\n"


# Worktrees.


async def test_a_worktree_that_was_deleted_after_a_kill_is_made_again(killed, runtime):
    killed("touch half", worktree=True)
    run = await runtime.get_run("k")
    shutil.rmtree(run.worktrees[0]["path"])
    assert (await resumed(runtime, run)).unwrap() == "fix\n1\n"


async def test_a_worktree_is_made_again_with_the_commits_and_edits_in_its_submodule(runtime, tmp_path_factory):
    show = "git status -s; cd lib; git log --format=%s; git status -s; cat file"

    @workflow(worktree=True)
    async def deep(ctx):
        await ctx.shell("work", "cd lib; echo 1 > file; git commit -qam Deep; echo 2 > file; cd ..; git commit -qam Up")
        before = await ctx.shell("before", show)
        await ctx.ui.confirm("Go on?")
        return before.stdout, (await ctx.shell("after", show)).stdout

    add_submodule(tmp_path_factory.mktemp("library"))
    run = await answered(runtime, deep)
    shutil.rmtree(run.worktrees[0]["path"])
    before, after = (await resumed(runtime, run)).unwrap()
    assert (after, "Deep" in after) == (before, True)


@workflow
async def in_a_worktree(ctx):
    tree = await ctx.worktree("tree", setup="echo set up >> ignored")
    await ctx.shell("work", "echo 1 > a; git add a; git commit -qm A; echo 2 > a; echo 3 > b; rm file", cwd=tree.path)
    await ctx.ui.confirm("Go on?")
    return (await ctx.shell("show", "git log --format=%s; git status -s; cat a b ignored", cwd=tree.path)).stdout


WORK = "A\nFirst\n M a\n D file\n?? b\n2\n3\nset up\n"


@pytest.mark.parametrize("stored", [True, False])
async def test_a_deleted_worktree_is_made_again_with_its_work_and_its_set_up(runtime, stored):
    run = await finish(runtime, in_a_worktree)
    [tree] = run.worktrees
    shutil.rmtree(tree["path"])
    if stored:
        await runtime.unload(run.run_id)
        git("worktree", "prune")
        git("branch", "-qD", tree["branch"])
        git("gc", "-q", "--prune=now")
    await runtime.answer(run.run_id, True)
    ended = await (resumed(runtime, run) if stored else runtime.wait(run.run_id))
    assert (ended.unwrap(), ended.worktrees) == (WORK, run.worktrees)
    assert git("branch", "--format=%(refname:short)").split() == [tree["branch"], "main"]


async def test_a_worktree_is_made_again_with_what_the_user_committed_on_its_branch_and_not_while_they_are_on_it(
    runtime,
):
    run = await answered(runtime, in_a_worktree)
    [tree] = run.worktrees
    git("worktree", "remove", "--force", tree["path"])
    git("switch", "-q", tree["branch"])
    git("commit", "-q", "--allow-empty", "-m", "Mine")
    assert tree["branch"] in await refusal(runtime, run)
    assert not Path(tree["path"]).exists()
    git("switch", "-q", "main")
    assert (await resumed(runtime, run)).unwrap() == f"Mine\n{WORK}"


@IN_BOTH_FORMATS
@pytest.mark.parametrize("how", ["remade", "forked"])
async def test_what_was_staged_in_a_worktree_is_in_the_next_commit_of_its_copy(runtime, how):
    @workflow(worktree=True)
    async def staging(ctx, message: str = "Work"):
        await ctx.shell("write", "echo 1 > new; echo 1 > unstaged")
        await ctx.shell("stage", "git add new; git rm -q --cached file")
        await ctx.shell("edit", "echo 2 > new")
        await ctx.ui.confirm("Go on?")
        return (await ctx.shell("commit", f"git commit -qm {message}; git ls-files; git show HEAD:new")).stdout

    run = await answered(runtime, staging)
    if how == "remade":
        git("worktree", "remove", "--force", run.worktrees[0]["path"])
        git("gc", "-q", "--prune=now")
    ended = await resumed(runtime, run)
    if how == "forked":
        fork = await runtime.wait((await runtime.fork(run.run_id, inputs={"message": "Other"})).run_id)
        await runtime.answer(fork.run_id, True)
        ended = await runtime.wait(fork.run_id)
    assert ended.unwrap().split() == [".gitignore", "new", "1"]


async def test_a_worktree_that_the_run_removed_itself_stays_away(runtime):
    @workflow
    async def tidy(ctx):
        tree = await ctx.worktree("tree")
        await ctx.shell("work", "echo 1 > file; git commit -qam Work", cwd=tree.path)
        await ctx.shell("take over", f"git worktree remove {tree.path} && git switch -q {tree.branch}")
        await ctx.ui.confirm("Go on?")
        return (await ctx.shell("show", "git worktree list | wc -l; cat file")).stdout.split()

    assert (await resumed(runtime, await answered(runtime, tidy))).unwrap() == ["1", "1"]


async def test_a_set_up_that_fails_in_a_worktree_that_was_made_again_blocks_the_run_until_it_works(runtime):
    @workflow
    async def needy(ctx):
        tree = await ctx.worktree("tree", setup="test ! -e ~/offline")
        await ctx.ui.confirm("Go on?")
        await ctx.shell("then", "true", cwd=tree.path, on_interrupt="ask")

    run = await answered(runtime, needy)
    shutil.rmtree(run.worktrees[0]["path"])
    (Path.home() / "offline").touch()
    blocked = await resumed(runtime, run)
    assert (blocked.status, "test ! -e" in blocked.error.message) == ("blocked", True)
    (Path.home() / "offline").unlink()
    assert (await resumed(runtime, run)).status == "completed"


async def test_a_set_up_that_a_kill_cut_off_runs_again(cli, journal):
    write_workflow("""
        @workflow
        async def flow(ctx):
            tree = await ctx.worktree("tree", setup="test -e ~/begun || { touch ~/begun; sleep 600; }; touch ignored")
            await ctx.shell("work", "test -e ignored", cwd=tree.path)
    """)
    process = cli.start("run", "flow.py", "--key", "k", "--journal", journal)
    await eventually((Path.home() / "begun").exists)
    process.kill()
    process.wait()
    async with atomic.open_runtime(journal=journal) as runtime:
        assert (await resumed(runtime, await runtime.get_run("k"))).status == "completed"
