import shutil
import subprocess
import sys

import pytest
import trio

from atomic.workspace.worktree_lifecycle import ensure_worktree
from atomic.workspace.worktree_removal import remove_worktree
from atomic.workspace.worktrees import GitFailed, Worktree
from tests.system.support import git, make_repository, until


@pytest.fixture
def repo(project):
    return make_repository(project / "my repo")


@pytest.fixture
def ensure(processes, repo, project):
    return lambda base=None, branch="work": ensure_worktree(processes, repo, project / "w", branch=branch, base=base)


FIVE = """
import sys, trio
from pathlib import Path
from atomic.system.processes import Processes
from atomic.workspace.worktree_lifecycle import ensure_worktree

async def make(name):
    await ensure_worktree(processes, Path("my repo"), Path(name, "tree"), branch=name, base="main")

async def main():
    async with trio.open_nursery() as nursery:
        for name in [f"{sys.argv[1]}{n}" for n in range(5)] + ["shared"]:
            nursery.start_soon(make, name)

processes = Processes()
trio.run(main)
"""


async def test_ten_worktrees_at_once_from_two_processes_all_succeed(repo, project):
    async with trio.open_nursery() as nursery:
        for name in "ab":
            nursery.start_soon(trio.run_process, [sys.executable, "-c", FIVE, name])
    assert len(list(project.glob("*/tree/a.txt"))) == 11
    assert "locked" not in git(repo, "worktree", "list")


async def test_a_worktree_is_reused_with_its_work(ensure, project):
    first = await ensure()
    (first.path / "a.txt").write_text("work\n")
    assert await ensure() == first == Worktree(project / "w", "work")
    assert (first.path / "a.txt").read_text() == "work\n"


async def test_a_worktree_cut_off_in_its_checkout_is_cleared_and_made_again(processes, ensure, repo, project):
    (repo / ".git/info/attributes").write_text("a.txt filter=slow\n")
    git(repo, "config", "filter.slow.smudge", f"touch '{project}/reached'; sleep 600")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(ensure)
        await until((project / "reached").exists)
        nursery.cancel_scope.cancel()
    assert "locked" not in git(repo, "worktree", "list")
    (repo / ".git/info/attributes").unlink()
    assert not git((await ensure()).path, "status", "--porcelain")


async def test_a_worktree_that_a_kill_left_half_made_is_made_again(processes, ensure, repo, project):
    git(repo, "worktree", "add", "--lock", "--no-checkout", "-b", "work", project / "w")
    assert not git((await ensure()).path, "status", "--porcelain")


async def test_the_repositorys_hooks_cannot_spoil_a_new_worktree_and_still_guard_its_commits(ensure, repo):
    for name in ("post-checkout", "reference-transaction", "post-index-change", "pre-commit"):
        (repo / ".git/hooks" / name).write_text("#!/bin/sh\nrm -f a.txt; exit 1\n")
        (repo / ".git/hooks" / name).chmod(0o755)
    path = (await ensure()).path
    assert (path / "a.txt").exists()
    assert "locked" not in git(repo, "worktree", "list")
    with pytest.raises(subprocess.CalledProcessError):
        git(path, "commit", "--allow-empty", "-m", "Refused")


async def test_a_worktree_that_cannot_be_finished_is_not_left_behind(ensure, repo, project, monkeypatch):
    wrap_git(project, monkeypatch, 'case "$*" in *reset*) echo No space >&2; exit 1;; esac')
    with pytest.raises(GitFailed, match="No space"):
        await ensure()
    assert not (project / "w").exists()
    assert len(git(repo, "worktree", "list").splitlines()) == 1


async def test_a_deleted_worktree_comes_back_with_its_commits(ensure):
    path = (await ensure()).path
    git(path, "commit", "--allow-empty", "-m", "Kept")
    shutil.rmtree(path)
    await ensure()
    assert "Kept" in git(path, "log", "-1")


async def test_a_folder_in_the_way_is_left_alone(ensure, project):
    (project / "w").mkdir()
    (project / "w/mine").touch()
    with pytest.raises(GitFailed, match="in the way"):
        await ensure()
    assert (project / "w/mine").exists()


async def test_each_wrong_start_names_its_cause(processes, ensure, project):
    with pytest.raises(GitFailed, match="no branch, tag or commit '--nope'"):
        await ensure(base="--nope")
    with pytest.raises(GitFailed, match="branch named 'a b'"):
        await ensure(branch="a b")
    with pytest.raises(GitFailed, match="not in a git repository"):
        await ensure_worktree(processes, project, project / "w", branch="b", base=None)
    git(project, "init")
    with pytest.raises(GitFailed, match="no commit yet"):
        await ensure_worktree(processes, project, project / "w", branch="b", base=None)


async def test_a_worktree_inside_the_repository_does_not_dirty_it(processes, repo):
    await ensure_worktree(processes, repo, repo / ".atomic/worktrees/w", branch="b", base=None)
    assert not git(repo, "status", "--porcelain")


async def test_a_worktree_is_removed_only_when_no_work_would_be_lost(processes, ensure, repo):
    path = (await ensure()).path
    git(repo, "config", "status.showUntrackedFiles", "no")
    (path / "new.txt").touch()
    assert await remove_worktree(processes, path) is not None

    git(path, "switch", "--detach")
    git(path, "add", ".")
    git(path, "commit", "-m", "On no branch")
    assert await remove_worktree(processes, path) is not None

    git(path, "switch", "-C", "work")
    assert await remove_worktree(processes, path) is None
    assert not path.exists()
    assert "On no branch" in git(repo, "log", "work")
    assert await remove_worktree(processes, repo) is not None


@pytest.mark.parametrize(
    ("name", "removed"),
    [
        ("dist/report.html", False),
        (".env", False),
        ("dist/caf\udce9", False),
        ("caf\udce9.log", False),
        ("pkg/__pycache__/a.pyc", True),
        ("dist/__pycache__/a.pyc", True),
        (".pytest_cache/v/cache/nodeids", True),
    ],
)
async def test_ignored_files_keep_a_worktree_unless_they_are_caches(processes, ensure, repo, name, removed):
    (repo / ".git/info/exclude").write_text("dist/\n.env\n*.log\n__pycache__\n.pytest_cache\n")
    path = (await ensure()).path
    (path / "dist/empty").mkdir(parents=True)
    (path / name).parent.mkdir(parents=True, exist_ok=True)
    (path / name).write_text("kept")
    assert (await remove_worktree(processes, path) is None) is removed
    assert (path / name).exists() is not removed


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
async def test_an_edit_that_the_index_hides_keeps_a_worktree(processes, ensure, flag):
    path = (await ensure()).path
    git(path, "update-index", flag, "a.txt")
    (path / "a.txt").write_text("work\n")
    assert await remove_worktree(processes, path) is not None


def wrap_git(project, monkeypatch, script):
    program = project / "bin/git"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\n{script}\nexec {shutil.which("git")} "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")


async def test_an_old_git_is_named(ensure, project, monkeypatch):
    old = (
        """case "$*" in *version) echo git version 2.30.2; exit;; *--path-format*) echo --path-format=absolute;; esac"""
    )
    wrap_git(project, monkeypatch, old)
    with pytest.raises(GitFailed, match=r"needs git 2\.31 or later, and this is git 2\.30\.2"):
        await ensure()


async def test_a_git_that_works_is_not_asked_for_its_version_or_given_newer_options(ensure, project, monkeypatch):
    wrap_git(project, monkeypatch, f'echo "$@" >> {project}/calls')
    await ensure()
    assert {"version", "--reason"}.isdisjoint((project / "calls").read_text().split())


def add_submodule(repo, origin, path):
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", origin, path)
    git(repo, "commit", "-m", "Add a submodule")


async def test_submodules_come_from_the_checkouts_copies_and_go_with_a_clean_worktree(processes, ensure, repo, project):
    origin = make_repository(project / "origin")
    add_submodule(repo, origin, "libs/my lib")
    add_submodule(repo / "libs/my lib", origin, "inner")
    git(repo, "commit", "-am", "Use a commit that only this checkout has")
    shutil.rmtree(origin)
    config = (repo / ".git/config").read_text()

    path = (await ensure()).path

    assert (path / "libs/my lib/inner/a.txt").read_text() == "one\n"
    assert git(path / "libs/my lib", "remote", "get-url", "origin").strip() == str(origin)
    assert (repo / ".git/config").read_text() == config
    assert await remove_worktree(processes, path) is None
    assert not path.exists()
    git(repo / "libs/my lib", "fsck")


async def test_work_in_a_submodule_keeps_a_worktree(processes, ensure, repo, project):
    origin = make_repository(project / "origin")
    (origin / ".gitignore").write_text("*.log\n")
    git(origin, "add", ".")
    git(origin, "commit", "-m", "Ignore logs")
    add_submodule(repo, origin, "lib")
    path = (await ensure()).path
    for name in ("new.txt", "ignored.log"):
        (path / "lib" / name).touch()
        assert await remove_worktree(processes, path) is not None
        (path / "lib" / name).unlink()

    git(path / "lib", "commit", "--allow-empty", "-m", "Only here")
    git(path, "commit", "-am", "Move the submodule")
    assert await remove_worktree(processes, path) is not None
    git(path, "rm", "lib")
    git(path, "commit", "-m", "Remove the submodule")
    assert await remove_worktree(processes, path) is not None


async def test_included_files_are_copied_and_keep_a_worktree_only_once_changed(processes, repo, project):
    (repo / ".git/info/exclude").write_text(".env*\nlocal/\n*.log\n")
    (repo / ".worktreeinclude").write_bytes(b"\xef\xbb\xbf.env*\r\n!.env.prod\r\nlocal/\r\nnotes.txt\r\n")
    (repo / "local").mkdir()
    for name in (".env", ".env.prod", "local/a b", "local/journal", "notes.txt", "other.log"):
        (repo / name).write_text("one")
    (repo / ".env").chmod(0o600)
    (repo / "local/link").symlink_to("a b")
    clean, changed = project / "clean", project / "changed"
    for path in (clean, changed):
        await ensure_worktree(processes, repo, path, branch=path.name, base=None, hidden=[repo / "local/journal"])

    names = {str(path.relative_to(clean)) for path in clean.rglob("*")}
    assert names == {".git", "a.txt", ".env", "local", "local/a b", "local/link"}
    assert (clean / ".env").stat().st_mode & 0o777 == 0o600
    assert (clean / "local/link").is_symlink()
    assert await remove_worktree(processes, clean) is None
    (changed / ".env").write_text("edited")
    assert await remove_worktree(processes, changed) is not None
