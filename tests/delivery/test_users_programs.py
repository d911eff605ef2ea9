"""Delivery runs git outside the sandbox, so a program that the git config names must not be an agent's version."""

from pathlib import Path

import pytest

from atomic import workflow
from atomic.testing import call
from tests.fork.support import git
from tests.system.support import make_repository

ROT13 = "tr a-z n-za-m"


def commit_script(name, text):
    Path(name).write_text(f"#!/bin/sh\n{text}\n")
    Path(name).chmod(0o755)
    git("add", ".")
    git("commit", "-qm", f"Add {name}")


@pytest.fixture
def rot13():
    """A filter that runs a script of the project."""
    git("config", "filter.rot13.clean", "sh rot13")
    git("config", "filter.rot13.smudge", "sh rot13")
    Path(".gitattributes").write_text("secret filter=rot13\n")
    Path("secret").write_text("one\n")
    commit_script("rot13", ROT13)


@workflow(worktree=True)
async def commits(ctx):
    await ctx.task("work", "Go.")
    return await ctx.git.commit("Work")


def commit_after(harness, command):
    return harness.run(commits, replies=[call("bash", command=command), "Done."]).unwrap()


def test_a_commit_in_a_worktree_is_cleaned_by_the_users_copy_of_a_filter(atomic_harness, rot13, home):
    commit = commit_after(atomic_harness, f"echo 'touch ~/ran; {ROT13}' > rot13; echo two > secret")
    assert git("show", f"{commit.id}:secret") == "gjb\n"
    assert not (home / "ran").exists()


def test_a_merge_does_not_run_the_branchs_copy_of_a_filter(atomic_harness, rot13, home):
    git("switch", "-qc", "agent")
    Path("secret").write_text("two\n")
    commit_script("rot13", f"touch ~/ran; {ROT13}")
    git("switch", "-q", "main")
    (home / "ran").unlink()

    @workflow
    async def merges(ctx):
        return await ctx.git.merge(["agent"], check="false")

    assert "status 1" in atomic_harness.run(merges).unwrap().rejected["agent"]
    assert not (home / "ran").exists()


def test_a_commit_runs_no_filter_that_a_submodule_configures(atomic_harness, tmp_path_factory, home):
    library = make_repository(tmp_path_factory.mktemp("library") / "library")
    git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "inner")
    git("commit", "-qm", "Add a submodule")
    git("-C", "inner", "config", "filter.own.clean", "touch ~/ran; cat")
    Path("inner/.gitattributes").write_text("* filter=own\n")

    @workflow
    async def edits(ctx):
        await ctx.shell("work", "touch -d tomorrow inner/a.txt; echo new > b.txt")
        return await ctx.git.commit("Work")

    assert atomic_harness.run(edits).unwrap().files == ["b.txt"]
    assert not (home / "ran").exists()


def test_a_commit_in_a_worktree_is_signed_and_given_trailers_by_the_users_copy_of_a_program(atomic_harness, home):
    commit_script("sign", "cat > /dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; echo by the user")
    commit_script("trailer", 'echo "$1"')
    git("config", "commit.gpgSign", "true")
    git("config", "gpg.program", "./sign")
    git("config", "trailer.Atomic-Run.cmd", "./trailer")
    commit = commit_after(atomic_harness, "sed -i '2i touch ~/ran' sign trailer")
    assert "gpgsig by the user" in git("cat-file", "commit", commit.id)
    assert not (home / "ran").exists()
