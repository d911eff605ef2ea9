"""What an agent's shell leaves behind makes the user's own git run nothing."""

import subprocess

import pytest

import atomic
from atomic.sandbox.confinement import Sandbox, mechanism
from atomic.testing import ScriptedModel, call
from atomic.values.settings import Settings
from tests.system.support import git, make_repository

pytestmark = pytest.mark.skipif(mechanism() not in ("bubblewrap", "seatbelt"), reason="Needs bubblewrap or Seatbelt.")

SETTING = r"""printf '[core]\n\tfsmonitor = touch ~/ran; false\n' | sed 's/= \(.*\)/= "\1"/' >>"""
NESTED = "git init -q sub && git -C sub -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m x"
WAYS = {
    "commondir": f"cp -r .git data && {SETTING} data/config && echo ../data > .git/commondir",
    "config.worktree": f"{SETTING} .git/config.worktree",
    "nested": f"{NESTED} && git add sub && {SETTING} sub/.git/config",
    "nested and pointed to": f"{NESTED} && mv sub/.git data && echo 'gitdir: ../data' > sub/.git"
    f" && git add sub && {SETTING} data/config",
    "the user's nested": f"git add theirs; {SETTING} theirs/.git/config",
    "included": f"{SETTING} team.gitconfig",
    "the root as git data": f"cp -r .git/* . && echo x > .git/HEAD && git config -f config core.worktree $PWD"
    f" && {SETTING} config",
}


@pytest.fixture
def repo(project):
    repo = make_repository(project / "repo")
    make_repository(repo / "theirs")
    (repo / "team.gitconfig").touch()
    git(repo, "config", "extensions.worktreeConfig", "true")
    git(repo, "config", "include.path", "../team.gitconfig")
    return repo


def confined(folder):
    return Sandbox(Settings.load(folder), folder)


def status_runs_a_program(repo, home):
    subprocess.run(["git", "status"], cwd=repo, capture_output=True)
    return (home / "ran").exists()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("sandboxed", [True, False])
async def test_only_an_unconfined_command_can_make_git_run_a_program(processes, repo, home, way, sandboxed):
    await Sandbox(Settings.load(repo), repo, mode=sandboxed).run(processes, WAYS[way], env={})
    assert status_runs_a_program(repo, home) is not sandboxed


async def test_an_agent_is_told_and_its_clone_still_works(repo, home):
    model = ScriptedModel([call("bash", command=f"git clone -q . copy && {SETTING} copy/.git/config"), "Done."])
    async with atomic.open_session(cwd=repo, models=[model], storage="memory") as session:
        await session.prompt("Clone it.")
        assert not status_runs_a_program(repo / "copy", home)
    (kept,) = repo.glob("copy/.git/config.disabled-*")
    assert "fsmonitor" in kept.read_text()
    assert kept.name in model.requests[1].messages[-1].text
    git(repo / "copy", "pull")


async def test_ordinary_git_work_and_the_users_settings_are_left_alone(processes, repo):
    git(repo / "theirs", "config", "core.pager", "less")
    sandbox = confined(repo)
    work = f"{NESTED} && git clone -q . copy && git worktree add -q linked && git -C theirs commit -q --allow-empty -mx"
    assert await sandbox.run(processes, work, env={}) == await sandbox.run(processes, "rm -rf sub copy", env={})
    assert not [*repo.rglob("*.disabled-*")]


async def test_hooks_cannot_be_put_where_none_were_or_in_a_new_repository(processes, repo):
    git(repo, "config", "core.hooksPath", ".hooks/all")
    sandbox = confined(repo)
    assert (await sandbox.run(processes, "mkdir -p .hooks/all; touch .hooks/all/pre-commit", env={})).exit_code
    await sandbox.run(processes, "git init sub && touch sub/.git/hooks/pre-commit", env={})
    assert [path.parent.name[:14] for path in repo.glob("sub/.git/*/pre-commit")] == ["hooks.disabled"]


async def test_another_worktree_cannot_be_pointed_at_other_settings(processes, repo, home):
    git(repo, "worktree", "add", "../other")
    plant = f"cp -r .git data && {SETTING} data/config && echo $PWD/data > .git/worktrees/other/commondir"
    await confined(repo).run(processes, plant, env={})
    assert not status_runs_a_program(repo.parent / "other", home)
    git(repo.parent / "other", "status")


async def test_an_old_repository_that_comes_into_view_is_left_alone(processes, repo, monkeypatch):
    monkeypatch.setattr("atomic.sandbox.git_guard._CLOCK_SLACK", 0)
    git(repo / "theirs", "config", "core.pager", "less")
    (repo / ".gitignore").write_text("theirs\n")
    await confined(repo).run(processes, "rm .gitignore", env={})
    assert git(repo / "theirs", "config", "core.pager") == "less\n"


async def test_a_confined_command_gets_no_keys(processes, repo, monkeypatch):
    for name in ("OPENAI_API_KEY", "BRAVE_API_KEY", "ATOMIC_TOKEN"):
        monkeypatch.setenv(name, f"dummy-{name}")
    assert "dummy" not in (await confined(repo).run(processes, "env", env={})).stdout
