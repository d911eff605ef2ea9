import contextlib
import shutil
import subprocess
from pathlib import Path

import pytest
import trio

import atomic
from atomic import WorkflowRunNotResumableError, workflow
from atomic.actors.journal_writer import read_state
from atomic.control.files.untracked import scanned_through
from atomic.journal.sqlite import SqliteStore
from atomic.testing import ScriptedModel, call, serve_model
from tests.support import eventually, finish, resumed, until, write_workflow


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


@pytest.mark.parametrize(("option", "result"), [("restore_files", "1\n"), ("keep_files", "0\n")])
async def test_resume_stops_if_the_runs_changes_are_gone(repository, runtime, option, result):
    run = await finish(runtime, changing)
    await runtime.unload(run.run_id)
    await runtime.answer(run.run_id, True)
    git("restore", "file")
    with pytest.raises(WorkflowRunNotResumableError, match=r"(?s): file\..*--restore-files"):
        await runtime.resume(run.run_id)
    assert (await resumed(runtime, run, **{option: True})).unwrap() == result


async def test_an_edit_on_top_of_the_runs_changes_is_no_loss(repository, runtime):
    run = await finish(runtime, changing)
    await runtime.unload(run.run_id)
    await runtime.answer(run.run_id, True)
    Path("file").write_text("reviewed\n")
    assert (await resumed(runtime, run)).unwrap() == "reviewed\n"


JOB = r"""
@workflow
async def flow(ctx):
    await ctx.shell("commit", "echo c > made; git add made; git -c user.name=A -c user.email=a@b commit -qm Made")
    await ctx.shell("change", r"rm file; mkdir new; printf '\0\377' > 'new/é \"1\"'; echo x > 'a b'; chmod +x 'a b'")
    await ctx.ui.confirm("Ship?")
    return (await ctx.shell("look", "git log -1 --format=%s; git status --short; test -x 'a b'")).stdout
"""


def test_a_later_job_with_a_fresh_clone_and_one_file_resumes_the_run(repository, cli, tmp_path_factory):
    git("add", write_workflow(JOB))
    git("commit", "-qm", "Second")
    first, second = (tmp_path_factory.mktemp("job") for _ in range(2))
    git("clone", "-q", ".", first)
    run_id = cli.json("run", "flow.py", "--journal", "run.sqlite", cwd=first, status=3)["runId"]
    git("clone", "-q", ".", second)
    shutil.copy(first / "run.sqlite", second)
    shutil.rmtree(first)
    later = {"cwd": second}
    cli("answer", run_id, "yes", "--journal", "run.sqlite", **later)
    resume = ("resume", run_id, "--journal", "run.sqlite", "--cwd", ".")
    assert "--restore-files" in cli(*resume, status=1, **later).stderr
    shown = cli(*resume, "--restore-files", **later).stdout
    assert shown.startswith("Made\n D file\n")
    assert (second / r"new/é \"1\"").read_bytes() == b"\0\xff"


RELEASE = """
    @workflow
    async def release(ctx):
        names = "git symbolic-ref HEAD; git for-each-ref refs/heads refs/tags"
        git = "git -c user.name=a -c user.email=a@b"
        script = f"git switch -qc next; {git} commit -q --allow-empty -m One; git tag v1; {git} tag v1.0 -m é"
        before = await ctx.shell("make", f"{script}; {names}")
        await ctx.ui.confirm("Publish?")
        return before.stdout, (await ctx.shell("publish", names)).stdout
"""


async def test_restored_commits_come_back_on_the_runs_branch_and_with_its_tags(repository, journal, tmp_path_factory):
    git("add", write_workflow(RELEASE))
    git("commit", "-qm", "Second")
    first, second = (tmp_path_factory.mktemp("job") for _ in range(2))
    for clone in (first, second):
        git("clone", "-q", ".", clone)
    async with atomic.open_runtime(journal=journal, cwd=first) as runtime:
        run = await finish(runtime, "flow.py")
    async with atomic.open_runtime(journal=journal, cwd=second) as runtime:
        await runtime.answer(run.run_id, True)
        before, after = (await resumed(runtime, run, cwd=".", restore_files=True)).unwrap()
    assert (after, after.count("refs/")) == (before, 5)


async def test_restoring_moves_no_branch_but_the_runs_own(repository, runtime):
    main = git("rev-parse", "main")
    write_workflow(RELEASE)
    run = await finish(runtime, "flow.py")
    await runtime.unload(run.run_id)
    await runtime.answer(run.run_id, True)
    git("switch", "-q", "main")
    before, after = (await resumed(runtime, run, restore_files=True)).unwrap()
    assert (after, git("rev-parse", "main")) == (before, main)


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


async def test_what_others_write_between_its_steps_is_not_the_runs_to_keep_or_to_miss(repository, runtime):
    run = await finish(runtime, changing)
    await trio.sleep(0.02)  # A file's time comes from a coarser clock.
    Path("secret").write_text("mine")
    await runtime.unload(run.run_id)
    state, _ = await runtime.host.state_of(run.run_id)
    assert list(state.files.kept.changed) == ["file"]
    Path("secret").unlink()
    await runtime.answer(run.run_id, True)
    assert (await resumed(runtime, run)).unwrap() == "1\n"


def test_a_killed_run_does_not_go_on_in_a_clone_that_lacks_its_stages_changes(repository, cli, tmp_path_factory):
    flow = write_workflow("""
        @workflow
        async def flow(ctx):
            await ctx.task("write", "1")
            await ctx.tool("die", lambda: Path("alive").exists() or os.kill(os.getpid(), 9))
            return (await ctx.shell("show", "cat file")).stdout
    """)
    git("add", flow)
    git("commit", "-qm", "Flow")
    git("clone", "-q", "--no-local", ".", clone := tmp_path_factory.mktemp("clone"))
    with serve_model(write_the_prompt) as server:
        server.write_models_json()
        cli("run", flow, "--key", "k", status=-9)
    for folder in (clone, Path()):
        (folder / "alive").touch()
    run_id = cli.json("status", "k")["runId"]
    assert "lacks: file." in cli("resume", run_id, "--cwd", ".", cwd=clone, status=1).stderr
    assert cli.json("resume", run_id)["result"] == "1\n"


def kill_once_seen(cli, journal, command):
    """Kills a run in its second step, once it has recorded what its first did to files."""
    process = cli.start("run", "flow.py", f"command={command}", "--journal", journal)
    until(Path.home().joinpath("waiting").exists)
    with contextlib.closing(SqliteStore(str(journal))) as store:
        (run,) = store.list_runs(str(Path.cwd()), None, 1)
        until(lambda: scanned_through(read_state(store, run.run_id)))
    process.kill()
    process.wait()
    return run.run_id


KILLED = """
@workflow
async def flow(ctx, command: str):
    await ctx.shell("first", command)
    await ctx.shell("wait", "test -e ~/waiting || { touch ~/waiting; sleep 600; }")
    return (await ctx.shell("show", "cat file")).stdout
"""


@pytest.fixture
def clone(repository, tmp_path_factory):
    git("add", write_workflow(KILLED))
    git("commit", "-qm", "Flow")
    git("clone", "-q", "--no-local", ".", folder := tmp_path_factory.mktemp("clone"))
    return folder


async def result_in(folder, journal, run_id):
    async with atomic.open_runtime(journal=journal, cwd=folder) as runtime:
        try:
            await runtime.resume(run_id, cwd=".")
        except WorkflowRunNotResumableError as error:
            return str(error)
        return (await runtime.wait(run_id)).unwrap()


@pytest.mark.parametrize(("command", "words"), [("echo 1 > file", "lacks: file."), (COMMIT, "lacks: commit ")])
async def test_a_killed_run_does_not_go_on_in_a_clone_that_lacks_its_tools_changes(clone, cli, journal, command, words):
    run_id = kill_once_seen(cli, journal, command)
    assert words in await result_in(clone, journal, run_id)
    assert await result_in(Path.cwd(), journal, run_id) == "1\n"


async def test_a_killed_run_whose_tools_wrote_only_a_log_goes_on_in_any_clone(clone, cli, journal):
    assert await result_in(clone, journal, kill_once_seen(cli, journal, "date > worker.log")) == "0\n"


async def cut_off_unseen(journal, monkeypatch, flow, inputs):
    """A run as a kill leaves it, that came before the first scan in the background."""
    monkeypatch.setattr("atomic.control.files.scanner.BACKGROUND_DELAY", 600)
    monkeypatch.setattr("atomic.control.files.scanner.RESULT_WAIT", 600)
    async with atomic.open_runtime(journal=journal) as runtime:
        runtime.host.before_release.clear()
        run_id = await runtime.start(flow, inputs)
        await eventually(Path.home().joinpath("waiting").exists)
    return run_id


@pytest.mark.parametrize(("command", "words"), [("cat file", "0\n"), ("echo 1 > file", "lacks: file.")])
async def test_a_shell_steps_result_is_committed_with_what_it_did_to_files(clone, journal, monkeypatch, command, words):
    run_id = await cut_off_unseen(journal, monkeypatch, "flow.py", {"command": command})
    assert words in await result_in(clone, journal, run_id)


async def test_a_killed_run_goes_on_in_another_clone_that_has_its_changes(clone, journal, monkeypatch):
    run_id = await cut_off_unseen(journal, monkeypatch, "flow.py", {"command": "echo 1 > file"})
    shutil.copy("file", clone)
    assert await result_in(clone, journal, run_id) == "1\n"


async def test_a_run_that_was_killed_before_it_could_scan_goes_on_only_where_it_was(clone, journal, monkeypatch):
    monkeypatch.setattr("atomic.control.files.scanner.STEP_SCAN_ALLOWANCE", -600)
    run_id = await cut_off_unseen(journal, monkeypatch, "flow.py", {"command": "echo 1 > file"})
    assert "what these steps did to files: 'first'." in await result_in(clone, journal, run_id)
    assert await result_in(Path.cwd(), journal, run_id) == "1\n"


async def test_a_step_too_quick_to_scan_is_judged_by_the_earlier_ones_of_its_name(clone, journal, monkeypatch):
    monkeypatch.setattr("atomic.control.files.scanner.STEP_SCAN_ALLOWANCE", 1e-9)
    monkeypatch.setattr("atomic.control.files.scanner.STEP_SCAN_SHARE", 0)
    write_workflow(KILLED.replace('await ctx.shell("first"', 'for _ in "ab": await ctx.shell("first"'))
    shutil.copy("flow.py", clone)
    run_id = await cut_off_unseen(journal, monkeypatch, "flow.py", {"command": "true"})
    assert await result_in(clone, journal, run_id) == "0\n"


async def test_a_killed_run_goes_on_where_it_was_after_git_has_pruned(clone, journal, monkeypatch):
    run_id = await cut_off_unseen(journal, monkeypatch, "flow.py", {"command": "echo 1 > file"})
    assert git("hash-object", "file").strip() not in git("cat-file", "--batch-all-objects", "--batch-check")
    git("prune")
    Path("file").write_text("2\n")
    assert await result_in(Path.cwd(), journal, run_id) == "2\n"


async def test_a_scan_leaves_what_a_run_kept_at_its_last_stop(clone, journal, monkeypatch):
    write_workflow(
        KILLED.replace("command)\n", "command); await ctx.ui.confirm('On?'); await ctx.shell('next', 'true')\n")
    )
    shutil.copy("flow.py", clone)
    monkeypatch.setattr("atomic.control.files.scanner.RESULT_WAIT", 600)
    async with atomic.open_runtime(journal=journal) as runtime:
        run = await finish(runtime, "flow.py", {"command": "echo 1 > file"})
        await runtime.unload(run.run_id)
        await runtime.answer(run.run_id, True)
        runtime.host.before_release.clear()
        await runtime.resume(run.run_id)
        await eventually(Path.home().joinpath("waiting").exists)
    async with atomic.open_runtime(journal=journal, cwd=clone) as runtime:
        assert (await resumed(runtime, run, cwd=".", restore_files=True)).unwrap() == "1\n"


async def test_a_run_that_moved_and_was_killed_in_a_stage_goes_on_where_it_was(clone, journal):
    @workflow
    async def moving(ctx):
        await ctx.shell("first", "echo 1 > file")
        await ctx.ui.confirm("Go on?")
        await ctx.task("edit", "Go.")

    async with atomic.open_runtime(journal=journal) as runtime:
        run = await finish(runtime, moving)
    (clone / "other").touch()
    model = ScriptedModel([call("bash", command="echo 2 > file; sleep 600"), "Done."])
    async with atomic.open_runtime(journal=journal, cwd=clone, workflows=[moving], models=[model]) as runtime:
        runtime.host.before_release.clear()
        await runtime.answer(run.run_id, True)
        await runtime.resume(run.run_id, cwd=".", restore_files=True)
        await eventually(lambda: (clone / "file").read_text() == "2\n")
        await runtime.quit(run.run_id)
        assert (await resumed(runtime, run)).status == "completed"


@pytest.fixture
def scanning(repository, monkeypatch):
    """Is set once a scan has begun, which never ends."""
    begun = trio.Event()

    async def scan_git_changes(_recorder, _services):
        begun.set()
        await trio.sleep_forever()

    monkeypatch.setattr("atomic.control.files.changes.scan_git_changes", scan_git_changes)
    monkeypatch.setattr("atomic.control.files.scanner.BACKGROUND_DELAY", 600)  # Or it could make this scan wait.
    return begun


async def test_a_slow_scan_holds_up_no_step(scanning, runtime):
    assert (await finish(runtime, changing_by, {"way": "true"})).status == "completed"
    assert scanning.is_set()


async def test_a_quit_during_a_scan_does_not_repeat_the_step(scanning, runtime, monkeypatch):
    monkeypatch.setattr("atomic.control.files.scanner.RESULT_WAIT", 600)
    run_id = await runtime.start(changing_by, {"way": "echo 1 >> file"})
    await scanning.wait()
    await runtime.quit(run_id)
    monkeypatch.setattr("atomic.control.files.scanner.RESULT_WAIT", 0)
    await runtime.resume(run_id)
    assert ((await runtime.wait(run_id)).status, Path("file").read_text()) == ("completed", "0\n1\n")
