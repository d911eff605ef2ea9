"""What becomes of a run's worktrees and branches when it ends, and at `atomic clean`."""

import shutil
from pathlib import Path

import pytest

from atomic import Context, workflow
from tests.support import finish, write_workflow
from tests.system.support import git, make_repository

COMMIT = "echo {0} > {0}.txt && git add . && git -c user.name=T -c user.email=t@example.invalid commit -qm {0}"


@pytest.fixture(autouse=True)
def repo(project):
    return make_repository(project)


def branches(repo):
    names = git(repo, "branch", "--format=%(refname:short)").split()
    return sorted(name.rpartition("/")[2].partition("-")[0] for name in names if name != "main")


def kept(leftovers):
    return {(each.kind, each.reason) for each in leftovers if not each.removed}


def branch_of(repo, run):
    return git(repo, "branch", "--list", "--format=%(refname:short)", f"atomic/{run.run_id[:8]}/*").strip()


@workflow
async def works(ctx: Context, command: str, branch: str | None = None, ask: bool = False) -> str:
    tree = await ctx.worktree("work", branch=branch)
    await ctx.shell("work", command, cwd=tree.path)
    if ask:
        await ctx.ui.confirm("Go on?")
    return str(tree.path)


async def test_a_migration_leaves_one_branch_and_no_worktree(runtime, repo):
    @workflow(worktree=True)
    async def migrate(ctx: Context) -> None:
        await ctx.worktree("unused")
        for name in ("one", "two"):
            tree = await ctx.worktree(name, base=(await ctx.shell("head", "git rev-parse HEAD")).stdout.strip())
            await ctx.shell("commit", COMMIT.format(name), cwd=tree.path)
            await ctx.shell("merge", f"git merge -q --ff-only {tree.branch}")

    run = await finish(runtime, migrate)
    run.unwrap()
    assert len(git(repo, "worktree", "list").splitlines()) == 1
    [branch] = branch_of(repo, run).split()
    git(repo, "switch", "-q", branch)
    assert (repo / "one.txt").exists() and (repo / "two.txt").exists()


async def test_a_worktree_that_stays_does_not_hold_its_branch(runtime, repo):
    run = await finish(runtime, works, {"command": COMMIT.format("done") + " && echo draft > draft.txt"})
    await runtime.clean(run.run_id)
    git(repo, "switch", "-q", branch_of(repo, run))
    assert (repo / "done.txt").exists()
    assert Path(run.unwrap(), "draft.txt").read_text() == "draft\n"


async def test_clean_removes_a_branch_only_once_it_is_merged(runtime, repo):
    run = await finish(runtime, works, {"command": COMMIT.format("done")})
    forecast = await runtime.clean(dry_run=True)
    assert Path(run.unwrap(), "done.txt").exists()
    assert await runtime.clean() == forecast
    assert kept(forecast) == {("branch", "it has commits that are not merged")}
    assert (Path(run.unwrap()).exists(), branches(repo)) == (False, ["work"])
    git(repo, "merge", "-q", branch_of(repo, run))
    assert [(each.kind, each.removed) for each in await runtime.clean()] == [("branch", True)]
    assert (branches(repo), await runtime.clean()) == ([], [])


async def test_another_runs_branch_with_the_same_commits_is_no_merge(runtime, repo):
    run = await finish(runtime, works, {"command": COMMIT.format("done")})
    git(repo, "branch", "atomic/00000000/twin", branch_of(repo, run))
    await runtime.clean()
    assert branches(repo) == ["twin", "work"]


async def test_a_branch_that_the_workflow_named_always_stays(runtime, repo):
    run = await finish(runtime, works, {"command": "true", "branch": "release"})
    assert Path(run.unwrap()).exists()  # The result names it.
    await runtime.clean(run.run_id)
    assert (Path(run.unwrap()).exists(), branches(repo)) == (False, ["release"])


async def test_uncommitted_work_stays_until_the_checkout_has_it_too(runtime, repo):
    run = await finish(runtime, works, {"command": "echo new > new.txt && rm a.txt"})
    (repo / "new.txt").write_text("other\n")
    (repo / "a.txt").unlink()
    assert kept(await runtime.clean()) == {
        ("worktree", "it has uncommitted changes"),
        ("branch", "its worktree is kept"),
    }
    (repo / "new.txt").write_text("new\n")
    assert kept(await runtime.clean()) == set()
    assert (Path(run.unwrap()).exists(), branches(repo)) == (False, [])


async def test_a_run_that_can_go_on_keeps_everything(runtime, repo):
    run = await finish(runtime, works, {"command": "true", "ask": True})
    assert kept(await runtime.clean()) == {("worktree", "its run is waiting, and can go on")}
    assert branches(repo) == ["work"]
    await runtime.cancel(run.run_id)


async def test_a_worktree_that_was_deleted_by_hand_is_forgotten(runtime, repo):
    run = await finish(runtime, works, {"command": "echo draft > draft.txt"})
    await runtime.clean(dry_run=True)
    shutil.rmtree(run.unwrap())
    await runtime.clean()
    assert (len(git(repo, "worktree", "list").splitlines()), branches(repo)) == (1, [])


def test_the_command_says_what_it_keeps_and_why(cli, repo):
    write_workflow("""
        @workflow
        async def flow(ctx) -> None:
            tree = await ctx.worktree("work")
            await ctx.shell("work", "echo draft > draft.txt", cwd=tree.path)
    """)
    cli("run", "flow.py")
    assert ": it has uncommitted changes" in cli("clean").stdout
    assert [each["removed"] for each in cli.json("clean", "--dry-run")] == [False, False]
