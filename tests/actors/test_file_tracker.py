import concurrent.futures
import contextlib
import os
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest
import trio

import atomic
from atomic import workflow
from atomic.actors.journal_writer import read_state
from atomic.journal.contents import content_id, read_contents
from atomic.testing import ScriptedModel, call
from atomic.workspace.checkpoint_store import checkpoints_home
from atomic.workspace.scanning import FolderScanner
from atomic.workspace.writers import SharedFolder, Writer
from tests.support import eventually, finish, resumed, until, write_workflow
from tests.workspace.shell import sh
from tests.workspace.trees import read_tree

COMMIT = "git -c user.name=T -c user.email=t@example.com commit -q"
WAIT = "touch ~/waiting; until [ -e ~/go ]; do sleep 0.01; done"


@pytest.fixture(autouse=True)
def repository():
    sh("git init -q -b main; echo one > file; git add .; git commit -qm First")


def state_of(runtime, run):
    return read_state(runtime.host.store, run.run_id)


def changes_of(runtime, run):
    """For each change, the names of its steps and its paths. A shared one has a star."""
    state = state_of(runtime, run)
    changes = []
    for event in state.files.changes:
        names = [state.nodes[step].start.name for step in event.steps]
        changes.append(" ".join([*names, "*:" if event.shared else ":", *event.change.files]))
    return changes


def contents_in(runtime, run):
    store = runtime.host.store
    return set(read_contents(store, store.contents_used_by(run.run_id)).values())


def commands(**named):
    @workflow
    async def flow(ctx):
        for name, command in named.items():
            await ctx.shell(name, command)

    return flow


async def stage_with(journal, *calls, **options):
    @workflow
    async def flow(ctx):
        await ctx.task("stage", "Go.", sandbox=False, **options)

    async with atomic.open_runtime(journal=journal, models=[ScriptedModel([*calls, "Done."])]) as runtime:
        run = await finish(runtime, flow)
        assert run.status == "completed", run.error
        return changes_of(runtime, run), state_of(runtime, run)


async def test_a_step_has_what_changed_while_it_worked_and_nothing_of_the_users(runtime):
    Path(".env.local").write_text("private")

    @workflow
    async def flow(ctx):
        await ctx.shell("edit", "echo two > file")
        await ctx.shell("look", "ls")
        Path("mine").write_text("the user's")
        await ctx.shell("fail", "echo new > new; false", check=False)

    repository = read_tree(".git")
    run = await finish(runtime, flow)
    assert changes_of(runtime, run) == ["edit : file", "fail : new"]
    assert read_tree(".git") == repository
    assert contents_in(runtime, run) == {b"one\n", b"two\n", b"new\n"}


def in_a_pool():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(Path("file").write_text, "two").result()


async def on_the_loop():
    Path("file").write_text("two")


async def in_trios_thread():
    await trio.Path("file").write_text("two")


WAYS = {
    "replace": lambda: Path("file").replace(Path.home() / "away"),
    "symlink": lambda: Path("link").symlink_to("file"),
    "chmod": lambda: os.chmod("file", 0o755),
    "copy": lambda: shutil.copy("file", "copy"),
    "process": lambda: subprocess.run(["rm", "file"]).returncode,
    "system": lambda: os.system("rm file"),
    "sqlite": lambda: sqlite3.connect("db", isolation_level=None).execute("create table t (a)").connection.close(),
    "pool": in_a_pool,
    "async": on_the_loop,
    "async in a thread": in_trios_thread,
}


@pytest.mark.parametrize("way", WAYS)
async def test_a_tool_is_seen_however_it_writes(runtime, way):
    @workflow
    async def flow(ctx):
        await ctx.tool("tool", WAYS[way])

    before = read_tree(".")
    run = await finish(runtime, flow)
    (path,) = {path for path, _ in before.items() ^ read_tree(".").items()}
    assert changes_of(runtime, run) == [f"tool : {path}"]
    assert state_of(runtime, run).files.cut_off == {}


async def test_a_run_that_writes_nothing_in_its_folders_takes_no_checkpoint(journal, runtime, home):
    @workflow
    async def flow(ctx):
        await ctx.tool("read", Path("file").read_text)
        await ctx.tool("elsewhere", (home / "note").write_text, "")

    await finish(runtime, flow)
    _, state = await stage_with(journal, call("read", path="file"))
    assert not checkpoints_home().exists()
    assert [read.named for read, _ in state.files.reads[0]] == [{"file": content_id(b"one\n")}]


async def test_an_agents_calls_are_recorded_one_by_one_with_its_subagents_and_its_output(journal):
    def stamp() -> str:
        """Write a stamp."""
        return str(Path("stamp").write_text(""))

    changes, state = await stage_with(
        journal,
        call("write", path="new", content="new"),
        call("stamp"),
        call("subagent", task="Remove it."),
        call("bash", command="rm file"),
        "Removed.",
        custom_tools=[stamp],
        output="answer.md",
    )
    assert changes == ["stage : new", "stage : stamp", "stage : file", "stage : answer.md"]
    assert [read.named for read, _ in state.files.reads[0]] == [{}, None]


async def test_what_a_background_command_writes_between_calls_is_the_stages(journal, home):
    async def reply(request):
        if len(request.messages) == 1:
            return call("bash", command=f"{WAIT}; touch late; sleep 600", background=True)
        (home / "go").touch()
        await eventually(Path("late").exists)
        return "Done."

    @workflow
    async def flow(ctx):
        await ctx.task("stage", "Go.", sandbox=False)

    async with atomic.open_runtime(journal=journal, models=[ScriptedModel(reply)]) as runtime:
        assert changes_of(runtime, await finish(runtime, flow)) == ["stage : late"]


@pytest.mark.parametrize("same_process", [True, False])
async def test_a_change_is_shared_while_another_run_writes_in_the_folder(journal, runtime, home, same_process):
    async with atomic.open_runtime(journal=journal) as other:
        first = await runtime.start(commands(slow=WAIT, alone="touch alone"))
        await eventually((home / "waiting").exists)
        second = await finish(runtime if same_process else other, commands(quick="touch quick"))
        (home / "go").touch()
        assert changes_of(runtime, await runtime.wait(first)) == ["slow *: quick", "alone : alone"]
        assert changes_of(runtime, second) == ["quick *: quick"]


def test_calls_that_ask_during_a_scan_share_the_next(monkeypatch):
    folder = SharedFolder(Path.cwd(), ())
    writers = [Writer(f"run-{number}", follows_others=False) for number in range(8)]
    take = FolderScanner.take
    scans = []

    def take_once_all_have_asked(scanner):
        scans.append(scanner)
        until(lambda: len(folder._requests) + sum(bool(writer.calls) for writer in writers) == len(writers))
        return take(scanner)

    monkeypatch.setattr(FolderScanner, "take", take_once_all_have_asked)
    with concurrent.futures.ThreadPoolExecutor(len(writers)) as pool:
        list(pool.map(lambda writer: folder.checkpoint(writer, beginning=0), writers))
    assert len(scans) <= 2
    assert [writer.sightings[0].writing for writer in writers] == [(0,)] * len(writers)


async def test_a_quit_records_what_the_step_had_done(runtime, home):
    run_id = await runtime.start(commands(slow=f"touch half; {WAIT}"))
    await eventually((home / "waiting").exists)
    await runtime.quit(run_id)
    assert changes_of(runtime, await runtime.get_run(run_id)) == ["slow : half"]


async def test_a_quit_during_the_last_checkpoint_does_not_repeat_the_step(runtime, monkeypatch):
    take = FolderScanner.take
    ended = trio.Event()

    def take_after_a_quit(scanner):
        if Path("log").exists() and not ended.is_set():
            (hosted,) = runtime.host.runs.value.values()
            trio.from_thread.run_sync(ended.set)
            until(lambda: hosted.stopping)
        return take(scanner)

    monkeypatch.setattr(FolderScanner, "take", take_after_a_quit)
    run_id = await runtime.start(commands(append="echo once >> log"))
    await ended.wait()
    await runtime.quit(run_id)
    run = await resumed(runtime, await runtime.get_run(run_id))
    assert (run.status, Path("log").read_text()) == ("completed", "once\n")


@pytest.mark.parametrize("looking", [False, True])
async def test_what_a_killed_call_did_is_recorded_as_shared(cli, journal, runtime, looking):
    flow = write_workflow("""
        async def write_and_die():
            if not Path("half").exists():
                Path("half").touch()
                os.kill(os.getpid(), 9)

        @workflow
        async def flow(ctx):
            await ctx.tool("write", write_and_die)
    """)
    cli("run", flow, "--journal", journal, status=-9)
    (run,) = await runtime.list_runs()
    if looking:
        assert [(file.path, file.shared) for file in (await runtime.diff(run.run_id)).files] == [("half", True)]
        assert (await runtime.get_run(run.run_id)).status == run.status
        Path("mine").touch()
    assert changes_of(runtime, await resumed(runtime, run)) == ["write *: half"]


async def test_a_worktree_has_the_changes_of_any_step_that_reaches_it_and_of_the_user(runtime):
    @workflow
    async def flow(ctx):
        tree = await ctx.worktree("tree", setup="touch prepared")
        await ctx.tool("tool", (tree.path / "a").write_text, "")
        (tree.path / "mine").touch()
        await ctx.shell("inside", "touch b", cwd=tree.path)
        await ctx.shell("outside", f"cd {tree.path} && touch c")

    run = await finish(runtime, flow)
    assert changes_of(runtime, run) == ["tool : a", ": mine", "inside : b", "outside : c"]
    assert "" not in {event.folder for event in state_of(runtime, run).files.changes}


async def test_new_commits_and_their_tags_can_be_repeated_in_another_clone(runtime, home):
    sh("git clone -q . ~/clone")
    tag = "git -c user.name=T -c user.email=t@example.com tag -a v1 -m One"
    run = await finish(runtime, commands(commit=f"git switch -qc fix; echo two > file; {COMMIT} -am Two; {tag}"))
    (event,) = state_of(runtime, run).files.changes
    move = event.change.heads[""]
    (pack,) = read_contents(runtime.host.store, [move.commits]).values()
    subprocess.run(["git", "unpack-objects", "-q"], input=pack, cwd=home / "clone", check=True)
    assert (move.after.branch, sh(f"git -C ~/clone show {move.after.commit}:file")) == ("fix", b"two\n")
    assert event.change.tags["v1"].annotation.encode() == sh("git cat-file tag v1")


async def test_a_name_that_is_not_utf_8_comes_back_from_the_journal(runtime):
    run = await finish(runtime, commands(odd=r"touch $'caf\xe9' '\u000080'"))
    assert changes_of(runtime, run) == [os.fsdecode(b"odd : \\u000080 caf\xe9")]


async def test_the_journal_and_the_checkpoints_grow_with_the_bytes_that_changed(runtime, journal, home):
    @workflow
    async def edited_between(ctx):
        for _ in range(3):
            Path("data").write_bytes(Path("data").read_bytes() + b"user")
            await ctx.shell("append", "echo step >> data")

    Path("data").write_bytes(os.urandom(1_000_000))
    await finish(runtime, edited_between)
    slow = await runtime.start(commands(slow=f"echo slow >> data; {WAIT}"))
    await eventually((home / "waiting").exists)
    await finish(runtime, commands(quick="echo quick >> data"))
    (home / "go").touch()
    await runtime.wait(slow)
    assert sum(file.lstat().st_size for file in checkpoints_home().glob("stores/*/*/*")) < 1_500_000
    with contextlib.closing(sqlite3.connect(journal)) as database:
        (size,) = database.execute("select page_count * page_size from pragma_page_count, pragma_page_size").fetchone()
    assert 1_000_000 < size < 1_500_000


async def test_a_checkpoint_that_fails_is_a_warning_and_blames_the_step_for_nothing(runtime):
    @workflow
    async def flow(ctx):
        await ctx.shell("break", "cp .git/index ~/index; echo damaged > .git/index")
        Path("mine").touch()
        await ctx.shell("mend", "cp ~/index .git/index")
        await ctx.shell("edit", "echo two > file")

    run = await finish(runtime, flow)
    assert changes_of(runtime, run) == ["edit : file"]
    assert "could not be recorded" in str(run.warnings)


@pytest.mark.parametrize("in_memory", [True, False])
async def test_checkpoints_go_with_their_run(journal, in_memory):
    Path("untracked").write_text("mine")
    async with atomic.open_runtime(journal=":memory:" if in_memory else journal) as runtime:
        for _ in range(2):
            run = await finish(runtime, commands(edit="echo more >> file"))
            assert changes_of(runtime, run) == ["edit : file"]
            if not in_memory:
                await runtime.delete(run.run_id)
    assert b"mine" not in read_tree(checkpoints_home()).values()


async def test_a_step_in_another_repository_records_its_changes_under_that_ones_path(runtime, home):
    sh("git clone -q . ~/other; git clone -q . ignored; git clone -q . nested; echo ignored > .git/info/exclude")
    folders = [home / "other", Path("ignored").absolute(), Path("nested").absolute()]

    @workflow
    async def flow(ctx):
        for folder in folders:
            await ctx.shell("edit", "echo two > file", cwd=folder)

    changes = state_of(runtime, await finish(runtime, flow)).files.changes
    found = [(event.folder, *event.change.files) for event in changes]
    assert found == [(str(folders[0]), "file"), (str(folders[1]), "file"), ("", "nested/file")]


async def test_a_step_cannot_commit_a_journal_that_lies_in_the_project():
    async with atomic.open_runtime(journal="runs.sqlite") as runtime:
        run = await finish(runtime, commands(commit=f"touch new; git add -A; {COMMIT} -m All"))
        assert changes_of(runtime, run) == ["commit : new"]
    assert sh("git ls-files") == b"file\nnew\n"


async def test_the_setting_leaves_only_worktrees_recorded(journal):
    @workflow
    async def flow(ctx):
        await ctx.shell("checkout", "touch a")
        await ctx.shell("worktree", "touch b", cwd=(await ctx.worktree("tree")).path)

    async with atomic.open_runtime(journal=journal, settings={"workflows": {"snapshots": False}}) as runtime:
        assert changes_of(runtime, await finish(runtime, flow)) == ["worktree : b"]
