"""Atomic's git runs outside the sandbox, so a clean or smudge filter must not lead it to what an agent wrote."""

import pytest

from atomic.values.settings import atomic_home
from atomic.workspace.worktree_lifecycle import ensure_worktree
from atomic.workspace.worktree_removal import remove_worktree
from tests.system.support import git, make_repository
from tests.workspace.shell import sh

AGENTS_SCRIPT = "echo 'touch ~/ran; tr a-z n-za-m' > rot13"


@pytest.fixture
def repo(project):
    """A filter from the user's config runs a script of the project. The branch `agent` has another script."""
    repo = make_repository(project / "100% mine")
    sh(f"""cd '{repo}'; echo 'tr a-z n-za-m' > rot13; echo 'secret filter=rot13' > .gitattributes; echo one > secret
        git config filter.rot13.clean 'sh rot13'; git config filter.rot13.smudge 'sh rot13'
        git config filter.rot13.required true; git add .; git commit -qm Filter
        git switch -qc agent; {AGENTS_SCRIPT}; git commit -qam Agent; git switch -q main; rm -f ~/ran""")
    return repo


async def new_worktree(processes, repo, base=None):
    return (await ensure_worktree(processes, repo, atomic_home() / "worktrees/w", branch="work", base=base)).path


@pytest.mark.parametrize("is_bare", [False, True])
async def test_a_worktree_is_filled_by_the_users_own_copy_of_a_filter(processes, repo, project, home, is_bare):
    if is_bare:
        sh(f"mv '{repo}/.git' bare; cd bare; git config core.bare true; git worktree add -q ../linked main")
        repo = project / "linked"
    path = await new_worktree(processes, repo, base="agent")
    assert (path / "secret").read_text() == "one\n"
    assert not (home / "ran").exists()


async def test_a_worktree_is_judged_by_the_users_own_copy_of_a_filter(processes, repo, home):
    path = await new_worktree(processes, repo)
    sh(f"cd {path}; {AGENTS_SCRIPT}; git commit -qam Agent; rm -f ~/ran; echo two > secret")
    assert await remove_worktree(processes, path) == "it has uncommitted changes"
    (path / "secret").write_text("one\n")
    assert await remove_worktree(processes, path) is None
    assert not (home / "ran").exists()


async def test_a_filter_that_a_worktrees_submodule_configures_does_not_run(processes, project, home):
    repo = make_repository(project / "repo")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", make_repository(project / "origin"), "lib")
    git(repo, "commit", "-m", "Add a submodule")
    path = await new_worktree(processes, repo)
    sh(f"""cd {path}/lib; git config filter.a=b.clean 'touch ~/ran; cat'; git config filter.a=b.required true
        echo '* filter=a=b' > .gitattributes; echo two > a.txt""")
    assert await remove_worktree(processes, path) == "it has work in a submodule"
    assert not (home / "ran").exists()
