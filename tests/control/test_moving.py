"""A run follows its project to another path or host."""

import contextlib
import io
import random
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import atomic
from atomic import WorkflowRunNotResumableError, WorkflowRunOwnershipError
from atomic.journal.folders import Folders
from atomic.testing import ScriptedModel, call, serve_model
from atomic.values.errors import InvalidConfig
from atomic.values.settings import set_trusted
from tests.control.repositories import git, introduce_user, make_repository
from tests.support import eventually, finish, resumed, write_workflow
from tests.workspace.trees import read_tree

NAMED = {"project": "shop"}


@pytest.mark.parametrize(
    ("text", "carried"),
    [
        ("cd /srv/shop && cat '/srv/shop/a'", "cd /opt/it && cat '/opt/it/a'"),
        ("It is in /srv/shop. See file:///srv/shop/a", "It is in /opt/it. See file:///opt/it/a"),
        ("/srv/shop/trees/one/a", "/tmp/one/a"),
        ("/srv/shop-2 /srv/shop.git /srv/shopping /old/srv/shop https://example.com/srv/shop", None),
    ],
)
def test_only_whole_paths_of_a_runs_folders_are_carried(text, carried):
    there = Folders({"": "/srv/shop", "one": "/srv/shop/trees/one"})
    here = Folders({"": "/opt/it", "one": "/tmp/one"})
    assert there.carry({text: [text, 1]}, here) == {carried or text: [carried or text, 1]}


class Machine:
    """A host with its own home and its own clone."""

    def __init__(self, home, journal, monkeypatch):
        self.home = home
        self.clone = home / "shop"
        self._journal = journal
        self._monkeypatch = monkeypatch
        introduce_user(home)
        git("clone", "-q", "--no-local", ".", self.clone)

    @contextlib.asynccontextmanager
    async def runtime(self, settings=NAMED, **options):
        self._monkeypatch.setenv("HOME", str(self.home))
        async with atomic.open_runtime(journal=self._journal, cwd=self.clone, settings=settings, **options) as opened:
            yield opened

    async def start(self, inputs=None, **options):
        async with self.runtime(**options) as runtime:
            run = await finish(runtime, "flow.py", inputs)
        assert run.status == "waiting", run.error
        return run

    async def answer(self, run, *, settings=NAMED, **options):
        async with self.runtime(settings) as runtime:
            if (await runtime.get_run(run.run_id)).awaiting_input:
                await runtime.answer(run.run_id, True)
            return await resumed(runtime, run, **options)


@pytest.fixture
def machines(journal, tmp_path_factory, monkeypatch):
    def machines(source):
        write_workflow(source)
        make_repository()
        return [Machine(tmp_path_factory.mktemp("host").resolve(), journal, monkeypatch) for _ in range(2)]

    return machines


async def test_paths_in_inputs_requests_and_results_follow_the_run(machines):
    first, second = machines("""
        @workflow
        async def flow(ctx, given: Path):
            found = await ctx.tool(f"find in {ctx.cwd}", lambda folder: folder / "file", ctx.cwd)
            said = await ctx.task("look", f"Look at {found}, and {given}.")
            failed = await ctx.shell("fail", f"cat {ctx.cwd}/nothing", failure_mode="return")
            ctx.log(f"Working in {ctx.cwd}")
            await ctx.ui.confirm(f"Is {found} right?")
            return [str(found), str(given), said.text, str(failed.error).rpartition("cat: ")[2].partition(":")[0]]
    """)
    model = ScriptedModel([f"I saw {first.clone}/file."])
    run = await first.start({"given": first.clone / "flow.py"}, models=[model])
    ended = await second.answer(run)
    here = second.clone
    assert ended.unwrap() == [f"{here}/file", f"{here}/flow.py", f"I saw {here}/file.", f"{here}/nothing"]
    assert (ended.project, ended.cwd, len(ended.nodes), len(ended.logs)) == ("shop", str(here), len(run.nodes), 1)


RELEASE = r"""
    @workflow
    async def flow(ctx):
        show = "git symbolic-ref HEAD; git for-each-ref refs/heads refs/tags; git status -s; test -x 'a b'; od new/*"
        await ctx.shell("commit", "git switch -qc next; echo 1 > made; git add made; git commit -qm One; git tag v1")
        await ctx.shell("tag", "git tag v1.0 -m é; echo 2 > made; rm file; echo x > 'a b'; chmod +x 'a b'")
        before = await ctx.shell("change", r"mkdir new; printf '\0\377' > 'new/é \"1\"'; " + show)
        await ctx.ui.confirm("Publish?")
        return before.stdout, (await ctx.shell("publish", show)).stdout
"""


async def test_a_run_in_the_checkout_itself_moves_only_with_its_branch_commits_tags_and_files(machines):
    first, second = machines(RELEASE)
    run = await first.start(settings={})
    shutil.rmtree(first.home)
    with pytest.raises(WorkflowRunOwnershipError, match="--cwd"):
        await second.answer(run, settings={})
    with pytest.raises(WorkflowRunNotResumableError, match=f"--cwd {second.clone} --restore-files"):
        await second.answer(run, settings={}, cwd=".")
    before, after = (await second.answer(run, settings={}, cwd=".", restore_files=True)).unwrap()
    assert (after, after.count("refs/")) == (before, 5)


async def test_in_another_checkout_a_different_version_of_a_file_is_no_edit_on_top(machines):
    first, second = machines("""
        @workflow
        async def flow(ctx):
            await ctx.shell("change", "echo 1 > file")
            await ctx.ui.confirm("Go on?")
    """)
    run = await first.start()
    (second.clone / "file").write_text("other\n")
    with pytest.raises(WorkflowRunNotResumableError, match=": file"):
        await second.answer(run)
    shutil.rmtree(first.clone)
    second.clone = second.clone.rename(first.clone)  # Hosts may well have the project at the same path.
    with pytest.raises(WorkflowRunNotResumableError, match=": file"):
        await second.answer(run)
    (second.clone / "file").write_text("1\n")
    assert (await second.answer(run)).status == "completed"


ROUNDS = """
    @workflow(worktree=True)
    async def flow(ctx):
        for number in range(2):
            commit = f"echo {number} >> file; git commit -qam {number}"
            await ctx.shell("work", f"cd {ctx.cwd}; {commit}; echo {number} >> draft")
            await ctx.ui.confirm("Go on?")
        return (await ctx.shell("show", "git log --format=%s; git status -s; cat file draft")).stdout.split()
"""
BOTH_ROUNDS = ["1", "0", "First", "??", "draft", "0", "0", "1", "0", "1"]


@pytest.mark.parametrize("left_behind", [False, True])
async def test_a_run_that_comes_back_to_a_host_does_not_use_the_worktree_that_it_left_there(machines, left_behind):
    first, second = machines(ROUNDS)
    run = await first.start()
    old = Path(run.worktrees[0]["path"])
    if left_behind:
        (old / "notes").write_text("mine")
        git("commit", "-q", "--allow-empty", "-m", "Mine", cwd=old)
    assert (await second.answer(run)).status == "waiting"
    ended = await first.answer(run)
    assert ended.unwrap() == BOTH_ROUNDS
    assert (old.exists(), any(str(old) in warning for warning in ended.warnings)) == (left_behind, left_behind)
    if left_behind:
        assert ((old / "notes").read_text(), git("log", "-1", "--format=%s", cwd=old)) == ("mine", "Mine\n")


ACTIONS = [
    "echo {n} >> {a}",
    "rm -rf {a}",
    "rm -rf {a}; mkdir {a}; echo {n} > {a}/{b}",
    "rm -rf {a}; ln -s {b} {a}",
    "chmod +x {a}",
    "mv {a} {b}",
    "git add -A; git commit -m {n}",
    "git add {a}; git commit --amend -m {n}",
    "git reset HEAD~",
    "git reset --hard HEAD~",
    "git switch -c side-{n}",
    "git switch --detach",
    "git switch -",
]


@pytest.mark.parametrize("seed", range(2))
async def test_a_worktree_is_the_same_wherever_its_run_goes_on(machines, seed):
    hosts = machines("""
        @workflow(worktree=True)
        async def flow(ctx, commands: list[str]):
            for command in commands:
                await ctx.shell("work", command, check=False)
                await ctx.ui.confirm("Stop here?")
                await ctx.ui.confirm("Go on?")
    """)
    chance = random.Random(seed)

    def action():
        a, b = chance.sample(["file", "one", "two"], 2)
        return chance.choice(ACTIONS).format(a=a, b=b, n=chance.randrange(1000))

    def contents(run):
        path = run.worktrees[0]["path"]
        return read_tree(path), git("rev-parse", "HEAD", "--symbolic-full-name", "HEAD", cwd=path)

    commands = ["; ".join(action() for _ in range(4)) for _ in range(4)]
    run = await hosts[0].start({"commands": commands})
    for is_last in (False, False, False, True):
        before = contents(run)
        if chance.random() < 0.3:
            shutil.rmtree(run.worktrees[0]["path"])
        host = chance.choice(hosts)
        run = await host.answer(run)
        assert contents(run) == before, commands
        run = await host.answer(run)
        assert run.status == ("completed" if is_last else "waiting")


async def test_a_worktree_waits_for_the_commit_that_it_began_at(machines):
    first, second = machines(ROUNDS)
    git("commit", "-q", "--allow-empty", "-m", "Unpushed", cwd=first.clone)
    run = await first.start()
    with pytest.raises(WorkflowRunNotResumableError, match="git fetch"):
        await second.answer(run)
    git("fetch", "-q", first.clone, cwd=second.clone)
    assert (await second.answer(run)).status == "waiting"


async def test_a_fork_that_works_in_a_worktree_of_its_own_takes_that_along(machines):
    first, second = machines("""
        @workflow
        async def flow(ctx):
            await ctx.shell("before", "echo a >> file; echo b > other")
            await ctx.shell("work", "echo 1 >> file")
            await ctx.ui.confirm("Go on?")
            return (await ctx.shell("show", "cat file other")).stdout
    """)
    source = await first.start()
    async with first.runtime() as runtime:
        fork = await runtime.wait((await runtime.fork(source.run_id, from_step="work", restore_files=True)).run_id)
    shutil.rmtree(first.home)
    ended = await second.answer(fork, cwd=".")
    assert (ended.unwrap(), (second.clone / "file").read_text()) == ("0\na\n1\nb\n", "0\n")


async def test_a_renamed_project_names_cwd_and_keeps_its_worktree(machines):
    machine, _ = machines(ROUNDS)
    run = await machine.start(settings={})
    machine.clone = machine.clone.rename(machine.home / "renamed")
    async with machine.runtime({}) as runtime:
        assert (await runtime.answer(run.run_id, True)).next_step.endswith(" --cwd .")
    moved = await machine.answer(run, settings={}, cwd=".")
    assert moved.worktrees == run.worktrees
    assert (await machine.answer(run, settings={})).unwrap() == BOTH_ROUNDS


async def test_a_run_that_is_imported_here_gets_its_worktree_and_its_paths(machines, journal):
    first, second = machines(ROUNDS)
    run = await first.start(settings={})
    exported = io.BytesIO()
    async with first.runtime({}) as runtime:
        await runtime.export_runs(lambda: contextlib.nullcontext(exported))
        await runtime.delete(run.run_id)
    exported.seek(0)
    async with second.runtime() as runtime:
        runtime.import_runs(exported, here=True)
    await second.answer(run)
    assert (await second.answer(run)).unwrap() == BOTH_ROUNDS


async def test_a_worker_on_another_host_finishes_a_stage_that_a_kill_cut_off(machines, cli, journal, monkeypatch):
    Path(".atomic").mkdir()
    Path(".atomic/settings.json").write_text('{"project": "shop", "worktree": {"setup": "echo 3 > ignored"}}')
    first, second = machines("""
        @workflow(worktree=True)
        async def flow(ctx):
            await ctx.task("fix", f"Fix {ctx.cwd}/file.")
            shown = await ctx.shell("show", "git log --format=%s; git status -s; cat file draft ignored")
            return shown.stdout.split()
    """)

    def agent(request):
        commands = ["echo 1 > file; git commit -qam Fix; echo 2 > draft", "touch half; sleep 600"]
        return [*(call("bash", command=command) for command in commands), "Done."][len(request.messages) // 2]

    monkeypatch.setenv("HOME", str(first.home))
    set_trusted(first.clone, True)
    with serve_model(agent) as server:
        server.write_models_json()
        process = cli.start("run", "flow.py", "--key", "k", "--journal", journal, cwd=first.clone)
        await eventually(lambda: any(first.home.glob(".atomic/worktrees/*/half")))
        process.kill()
        process.wait()
    shutil.rmtree(first.home)
    monkeypatch.setenv("HOME", str(second.home))
    set_trusted(second.clone, True)
    async with second.runtime({}, worker=True, models=[ScriptedModel(agent)]) as runtime:
        assert (await runtime.wait("k")).unwrap() == ["Fix", "First", "??", "draft", "1", "2", "3"]


async def test_a_worker_fires_a_schedule_that_was_added_in_another_checkout(machines, monkeypatch):
    first, second = machines("""
        @workflow
        async def flow(ctx):
            return __file__
    """)
    async with first.runtime() as runtime:
        await runtime.schedule("flow.py", cron="* * * * *")
    shutil.rmtree(first.home)
    monkeypatch.setattr("atomic.agent.services.time", SimpleNamespace(time=lambda: time.time() + 60))
    async with second.runtime(worker=True) as runtime:
        await eventually(runtime.list_runs)
        assert (await runtime.wait((await runtime.list_runs())[0].run_id)).unwrap() == f"{second.clone}/flow.py"


@pytest.mark.parametrize("name", ["", "/srv/shop", "chat:shop", 1])
async def test_a_projects_name_is_checked(name):
    with pytest.raises(InvalidConfig, match="project"):
        async with atomic.open_runtime(settings={"project": name}):
            pass
