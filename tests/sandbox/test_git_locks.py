"""A git command that is killed does not leave the agent stuck behind its lock."""

import os
import signal
import sys

import pytest

from atomic.sandbox.confinement import Sandbox, mechanism
from atomic.values.settings import Settings, atomic_home
from atomic.workspace.worktree_lifecycle import ensure_worktree
from tests.system.support import git, make_repository, until

pytestmark = pytest.mark.skipif(mechanism() != "bubblewrap", reason="Needs bubblewrap.")

OWNER = """
import sys, trio
from pathlib import Path
from atomic.system.processes import Processes
from atomic.sandbox.confinement import Sandbox
from atomic.values.settings import Settings

sandbox = Sandbox(Settings.load(Path.cwd()), Path.cwd())
trio.run(lambda: sandbox.run(Processes(), sys.argv[1], env={}))
"""
SLOW_COMMIT = "echo two > a.txt; GIT_EDITOR='touch editing; sleep 600; :' git commit -a"


@pytest.fixture(params=["checkout", "worktree"])
async def folder(request, processes, project):
    repo = make_repository(project / "repo")
    if request.param == "checkout":
        return repo
    return (await ensure_worktree(processes, repo, atomic_home() / "worktrees/w", branch="w", base=None)).path


def index_lock(folder):
    return folder / git(folder, "rev-parse", "--git-path", "index.lock").strip()


async def agent(processes, folder, command):
    return await Sandbox(Settings.load(folder), folder).run(processes, command, env={})


async def test_when_atomic_is_killed_git_removes_its_lock_and_earlier_commits_are_kept(processes, folder):
    command = f"git commit --allow-empty -m Earlier; {SLOW_COMMIT}"
    lock = index_lock(folder)
    async with processes.open([sys.executable, "-c", OWNER, command], cwd=folder) as owner:
        await until((folder / "editing").exists)
        assert lock.exists()
        owner.kill()
        await until(lambda: not lock.exists() and "Earlier" in git(folder, "log"))
    assert (await agent(processes, folder, "git commit -am Resumed")).exit_code == 0


async def test_a_lock_is_called_stale_only_once_its_git_is_dead(processes, folder):
    lock = index_lock(folder)
    async with processes.open(SLOW_COMMIT, cwd=folder) as user:
        await until((folder / "editing").exists)
        os.utime(lock, (0, 0))
        assert "do not remove it" in (await agent(processes, folder, "git commit -am Mine")).stderr
        assert lock.exists()
        os.killpg(user.pid, signal.SIGKILL)
    told = (await agent(processes, folder, "git commit -am Mine")).stderr
    assert f"{lock} exists. No process here holds it" in told
    assert (await agent(processes, folder, f"rm {lock} && git commit -qam Mine")).stderr == ""


async def test_the_locks_of_refs_are_named_at_a_path_where_the_agent_can_remove_them(processes, folder):
    locate = "$(git rev-parse --path-format=absolute --git-path $(git symbolic-ref HEAD)).lock"
    done = await agent(processes, folder, f"touch {locate}; echo {locate}")
    assert f"{done.stdout.strip()} exists. No process here holds it" in done.stderr
    assert (await agent(processes, folder, f"rm {done.stdout}git commit --allow-empty -m Mine")).exit_code == 0


async def test_a_lock_that_another_program_has_open_is_not_called_stale(processes, folder):
    with index_lock(folder).open("x"):
        assert (await agent(processes, folder, "true")).stderr == ""
