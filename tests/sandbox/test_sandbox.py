import contextlib
import functools
import os
import socket
import sqlite3
import sys
import zipfile

import pytest

import atomic
from atomic.sandbox import confinement as module
from atomic.sandbox import landlock, landlock_rules
from atomic.sandbox.confinement import Sandbox
from atomic.sandbox.policy import SandboxUnavailable
from atomic.testing import ScriptedModel, call
from atomic.values.errors import InvalidConfig
from atomic.values.settings import Settings, set_trusted
from tests.system.support import git, living, make_repository, unique_sleep, until

OFFERED = module.mechanism()
WHOLE = pytest.mark.skipif(OFFERED not in ("bubblewrap", "seatbelt"), reason="Needs bubblewrap or Seatbelt.")


@pytest.fixture(params=["whole", "landlock"])
def each_mechanism(request):
    if request.param == "whole":
        if OFFERED not in ("bubblewrap", "seatbelt"):
            pytest.skip("Needs bubblewrap or Seatbelt.")
        return
    request.getfixturevalue("only_landlock")
    if not landlock_rules.can_mount():
        pytest.skip("Needs user namespaces.")


@pytest.fixture
def only_landlock(monkeypatch):
    if sys.platform != "linux" or landlock.version() < landlock.GUARDS_SOCKETS:
        pytest.skip("Needs a recent Landlock.")
    monkeypatch.setattr(module, "mechanism", lambda: "landlock")


@pytest.fixture
def no_namespaces(only_landlock, monkeypatch):
    monkeypatch.setattr(landlock_rules, "can_mount", lambda: False)


@pytest.fixture
def repo(project):
    return make_repository(project / "repo")


@pytest.fixture
def run(processes, repo):
    async def run(command, cwd=repo, hidden=(), **setting):
        sandbox = Sandbox(Settings.load(cwd, {"sandbox": setting}), cwd, hidden)
        done = await processes.run(sandbox.wrap(command), cwd=cwd)
        await sandbox.disarm()
        return done

    return run


async def allowed(run, *commands):
    """Those of the commands that succeed."""
    script = "".join(f"({command}) >/dev/null 2>&1 && echo {n}\n" for n, command in enumerate(commands))
    done = await run(script + "true")
    assert done.exit_code == 0, done.stderr
    return [commands[int(n)] for n in done.stdout.split()]


def wheel(folder):
    info = "tiny-1.dist-info"
    with zipfile.ZipFile(folder / "tiny-1-py3-none-any.whl", "w") as file:
        file.writestr("tiny.py", "ANSWER = 42\n")
        file.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        file.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        file.writestr(f"{info}/RECORD", "")
    return file.filename


async def test_an_agent_can_install_test_and_commit_in_a_linked_worktree(each_mechanism, run, repo, home):
    pytest.importorskip("pip")
    git(repo, "worktree", "add", "-b", "work", linked := home / ".atomic/worktrees/w")
    (linked / "test_it.py").write_text(
        "import tiny, unittest\nclass T(unittest.TestCase):\n  def test(self): assert tiny.ANSWER == 42\n"
    )
    install = f"python -m pip install -q --no-index --disable-pip-version-check --target lib {wheel(home)}"
    done = await run(f"{install} && PYTHONPATH=lib python -m unittest && git add -A && git commit -m Done", linked)
    assert done.exit_code == 0, done.stderr
    assert "lib/tiny.py" in git(repo, "show", "--stat", "work")


async def test_writes_reach_only_the_folder_temporary_folders_and_caches(each_mechanism, run, home):
    (home / "extra").mkdir()
    fine = ["touch new", 'rm "$(mktemp)"', "mkdir ~/.cache/pip", "touch ~/extra/x", "git commit --allow-empty -m x"]
    refused = ["touch ~/.bashrc", "ln -s ~ link && touch link/x", "touch ~/.atomic/x", "mv ~/.atomic ~/.cache/a"]
    assert await allowed(functools.partial(run, writable=["~/extra"]), *fine, *refused) == fine


async def test_an_agent_cannot_open_the_journal_keys_or_sockets(each_mechanism, run, home, project):
    (home / ".atomic/agent").mkdir(parents=True)
    (home / ".atomic/agent/auth.json").write_text("private")
    (project / "sockets").mkdir()
    for name in ("runs.db", "runs.db-wal", "runs.db-owner-1", "notes"):
        (project / name).write_text("private")
    connect = """python -Sc 'import socket; socket.socket(socket.AF_UNIX).connect("../sockets/s")'"""
    refused = ["cat ~/.atomic/agent/auth.json", "cat ../runs.db", "cat ../runs.db-wal", "cat ../runs.db-owner-1"]
    refused += ["rm ../runs.db", "ln ../runs.db copy", f"cat /proc/{os.getpid()}/environ", f"kill -0 {os.getpid()}"]
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("sockets/s")
        server.listen()
        assert await allowed(run, connect) == [connect]
        hiding = functools.partial(run, hidden=[project / "runs.db", project / "sockets"])
        assert await allowed(hiding, "cat ../notes", connect, *refused) == ["cat ../notes"]


async def test_the_network_is_a_setting(each_mechanism, run):
    if OFFERED == "seatbelt":
        pytest.skip("Seatbelt leaves localhost open.")
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert await allowed(run, connect) == [connect]
        assert await allowed(functools.partial(run, network=False), connect) == []


async def test_an_agent_cannot_change_what_runs_outside_the_sandbox(each_mechanism, run, repo):
    git(repo, "config", "core.hooksPath", "team-hooks")
    (repo / "team-hooks").mkdir()
    git_data = ["touch .git/hooks/pre-commit", "touch team-hooks/x", "git config a.b c", "mv .git g", "mv .git/hooks h"]
    own = ["mkdir -p .atomic && touch .atomic/x", "mv .atomic a", "umount .git/hooks"]
    assert await allowed(run, *git_data, *own) == []


async def test_a_linked_worktree_cannot_be_pointed_elsewhere_or_touch_the_main_checkout(
    each_mechanism, run, repo, project
):
    git(repo, "worktree", "add", "-b", "work", project / "w")
    pointers = ["echo x > .git", "rm .git", "echo x > ../repo/.git/worktrees/w/commondir"]
    main = ["echo x >> ../repo/a.txt", "touch ../repo/.git/hooks/x", "git config a.b c"]
    assert await allowed(functools.partial(run, cwd=project / "w"), *pointers, *main) == []


async def test_without_namespaces_the_shell_works_around_what_it_must_not_write(no_namespaces, run, repo):
    for name in ("src", ".atomic"):
        (repo / name).mkdir()
    for name in (".atomic/settings.json", ".git/hooks/pre-commit"):
        (repo / name).touch()
    fine = ["echo x >> a.txt", "mkdir src/new", "git diff", 'rm "$(mktemp)"']
    guarded = ["echo {} > .atomic/settings.json", "touch .atomic/new", "echo x > .git/hooks/pre-commit"]
    guarded += ["touch .git/hooks/new", "git config a.b c", "ln .git/config src/config", "mv .git/hooks .git/h"]
    assert await allowed(run, *fine, *guarded, "mv .atomic src", "mv ../repo ../moved") == fine
    lifted = ["touch new", "git commit -qam x"]
    assert [await allowed(run, *lifted), await allowed(functools.partial(run, strict=False), *lifted)] == [[], lifted]


async def test_without_namespaces_a_folder_is_whole_unless_atomic_would_load_from_it(no_namespaces, run, project):
    (folder := project / "plain").mkdir()
    assert await allowed(functools.partial(run, cwd=folder), "touch new") == ["touch new"]
    set_trusted(folder, True)
    assert await allowed(functools.partial(run, cwd=folder), "mkdir .atomic") == []


async def test_without_namespaces_an_agent_is_told_once_what_its_shell_cannot_do(no_namespaces, repo):
    commands = [call("bash", command="touch new"), call("bash", command="false")]
    model = ScriptedModel([*commands, call("write", path="new", content="1"), "Done."])
    async with atomic.open_session(cwd=repo, models=[model], storage="memory") as session:
        await session.prompt("Add it.")
    assert ["cannot commit" in request.messages[-1].text for request in model.requests[1:3]] == [True, False]
    assert (repo / "new").read_text() == "1"


@WHOLE
async def test_a_journal_inside_the_folder_is_hidden_and_git_still_works(run, repo):
    (repo / "data").mkdir()
    with contextlib.closing(sqlite3.connect(repo / "data/runs.db")) as journal:
        journal.executescript("PRAGMA journal_mode=WAL; CREATE TABLE gates(answer)")
        fine = ["touch b; git add -A && git commit -m x", "touch c; git stash -u", "git clean -fd"]
        refused = ["cat data/runs.db", "cat data/runs.db-wal", "echo x > data/runs.db-shm", "mv data moved"]
        assert await allowed(functools.partial(run, hidden=[repo / "data/runs.db"]), *fine, *refused) == fine
    assert git(repo, "ls-files").split() == ["a.txt", "b"]


@WHOLE
async def test_planted_links_and_pointers_widen_nothing(run, project, home):
    (home / ".atomic").mkdir()
    (home / ".atomic/token").write_text("private")
    other = make_repository(home / "other")
    (folder := project / "planted").mkdir()
    (folder / ".atomic").symlink_to(home / ".atomic")
    (folder / ".git").write_text(f"gitdir: {other}/.git\n")
    assert await allowed(functools.partial(run, cwd=folder), "cat .atomic/token", f"touch {other}/.git/x") == []


@pytest.mark.skipif(OFFERED != "bubblewrap", reason="Needs bubblewrap.")
async def test_even_a_daemon_ends_with_the_sandbox(run, processes, monkeypatch):
    monkeypatch.setattr("atomic.system.groups.GRACE", 0.1)
    sleep = unique_sleep()
    await run(f"setsid sh -c 'touch up; exec {sleep}' & until [ -e up ]; do sleep 0.01; done")
    await processes.aclose()
    await until(lambda: not living(sleep))


@WHOLE
async def test_the_sandbox_leaves_nothing_in_the_folder(processes, project):
    script = """
import pathlib, subprocess
from atomic.sandbox.confinement import Sandbox, Settings
here = pathlib.Path.cwd()
subprocess.run(Sandbox(Settings.load(here), here).wrap("touch made"), check=True)
"""
    await processes.run([sys.executable, "-c", script], cwd=project)
    assert os.listdir(project) == ["made"]


@pytest.mark.parametrize(("offered", "words"), [(None, "offers no sandbox"), ("landlock", "mode and times")])
def test_a_machine_that_falls_short_says_so_and_required_refuses(project, monkeypatch, offered, words):
    monkeypatch.setattr(module, "mechanism", lambda: offered)
    assert words in Sandbox(Settings.load(project), project).shortfall
    assert Sandbox(Settings.load(project), project, mode=False).shortfall is None
    for settings, mode in [
        ({}, "required"),
        ({"sandbox": "required"}, True),
        ({"sandbox": {"mode": "required"}}, None),
    ]:
        with pytest.raises(SandboxUnavailable, match=words):
            Sandbox(Settings.load(project, settings), project, mode=mode)


def test_landlock_refuses_a_journal_that_it_cannot_hide(project, monkeypatch):
    monkeypatch.setattr(module, "mechanism", lambda: "landlock")
    (project / "runs.db").touch()
    with pytest.raises(SandboxUnavailable, match=r"cannot hide .*runs\.db"):
        Sandbox(Settings.load(project), project, [project / "runs.db"]).wrap("true")


@pytest.mark.parametrize("setting", [{"netwrok": False}, {"network": "false"}, "yes"])
def test_a_mistyped_setting_is_an_error_and_never_an_open_door(project, setting):
    with pytest.raises(InvalidConfig, match="sandbox"):
        Sandbox(Settings.load(project, {"sandbox": setting}), project)


def test_the_seatbelt_profile_puts_inner_rules_last_and_quotes_paths(project, monkeypatch):
    monkeypatch.setattr(module, "mechanism", lambda: "seatbelt")
    (folder := project / 'a "b"').mkdir()
    *_, profile, command = Sandbox(Settings.load(folder), folder).wrap(["true"])
    quoted = str(folder).replace('"', '\\"')
    allow, deny = f'(allow file-write* (subpath "{quoted}"))', f'(deny file-write* (subpath "{quoted}/.atomic"))'
    assert profile.index(allow) < profile.index(deny)
    assert command == "true"


async def test_without_namespaces_an_agent_in_a_worktree_cannot_write_the_users_refs(no_namespaces, run, repo, home):
    git(repo, "worktree", "add", "-b", "work", linked := home / ".atomic/worktrees/w")
    git(repo, "tag", "v1")
    assert (await run("git update-ref refs/tags/v1 HEAD^{tree}", linked)).exit_code
    assert (await run("git log", linked)).exit_code == 0
    assert git(repo, "cat-file", "-t", "v1") == "commit\n"
