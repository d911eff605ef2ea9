import pytest

from atomic.workspace import ref_files
from atomic.workspace.private_refs import PrivateRefs
from atomic.workspace.repository import Repository
from tests.fork.support import git, make_repository


def test_a_kill_during_a_synchronization_does_not_bring_back_a_branch_that_the_user_then_deletes(home, monkeypatch):
    make_repository()
    tree = home / ".atomic/worktrees/12345678-work"
    git("worktree", "add", "-q", "-b", "work", tree)
    private = PrivateRefs.of(Repository.around(tree))
    private.prepare()
    git("branch", "mine")
    write = ref_files.write_packed_refs

    def write_and_die(*arguments):
        write(*arguments)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(ref_files, "write_packed_refs", write_and_die)
        private.synchronize()
    git("branch", "-D", "mine")
    private.synchronize()
    assert git("branch", "--list", "mine") == ""
