"""No checkpoint has the bytes of a file that cannot be read, so a run says that its diff is not whole."""

import os
import subprocess
import sys

import pytest

from tests.support import ATOMIC
from tests.system.support import git, make_repository
from tests.workspace.trees import write_tree

WORKFLOW = """
from atomic import workflow

@workflow
async def hide(ctx, command: str):
    await ctx.shell("make", "mkdir folder; echo first > folder/new")
    await ctx.shell("hide", command)
"""
AS_ANY_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.getuid() == 0 else []
"""Root can otherwise read every file."""


def atomic(*words):
    done = subprocess.run([*AS_ANY_USER, ATOMIC, *words], check=True, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.mark.parametrize("hidden", ["folder/new", "folder/"])
def test_a_run_warns_of_what_it_made_unreadable_and_its_diff_has_the_last_known_version(project, home, hidden):
    make_repository(project)
    (project / "locked before").touch(0)
    (home / "hide.py").write_text(WORKFLOW)
    atomic("run", home / "hide.py", "--key=hide", f"command=echo second > folder/new; chmod 0 {hidden}")
    shown = atomic("diff", "hide")
    (project / hidden).chmod(0o700)
    assert f"Atomic has no permission to read {hidden!r}." in shown
    assert "+first" in shown


REMOVE = """
import pathlib, sys, trio
from atomic.system.processes import Processes
from atomic.workspace.worktree_removal import remove_worktree

for path in sys.argv[1:]:
    print(trio.run(remove_worktree, Processes(), pathlib.Path(path)))
"""


def test_a_worktree_with_a_folder_that_cannot_be_read_is_kept_whole(project):
    repo = make_repository(project / "repo")
    (repo / ".git/info/exclude").write_text("ignored/\n")
    trees = [project / "untracked", project / "ignored"]
    for tree in trees:
        git(repo, "worktree", "add", tree)
        write_tree(tree, {f"{tree.name}/work": b"kept"})
        (tree / tree.name).chmod(0)
    done = subprocess.run([*AS_ANY_USER, sys.executable, "-c", REMOVE, *trees], capture_output=True, text=True)
    for tree in trees:
        (tree / tree.name).chmod(0o700)
    assert done.stdout.splitlines() == ["it has files that cannot be read"] * 2, done.stderr
    assert [git(tree, "status", "--short") for tree in trees] == ["?? untracked/\n", ""]
