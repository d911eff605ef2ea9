from pathlib import Path

import pytest
import trio

from atomic import workflow
from atomic.testing import call
from tests.fork.support import git, verdicts
from tests.support import finish

RESOLVE = [call("bash", command="echo both > b.txt"), "Resolved."]


def branch(name, file, text):
    git("switch", "-qc", name, "main")
    Path(file).write_text(text)
    git("add", file)
    git("commit", "-qm", f"Write {name}")
    git("switch", "-q", "main")


@workflow
async def merges(ctx, branches: list[str], check: str | None = None, resolve: bool = True, squash: bool = False):
    return await ctx.git.merge(branches, check=check, resolve=resolve, squash=squash)


@pytest.fixture
def rivals():
    """A branch `theirs` that conflicts with main."""
    branch("theirs", "b.txt", "theirs\n")
    Path("b.txt").write_text("ours\n")
    git("commit", "-qam", "Write ours")
    return {"branches": ["theirs"]}


def test_what_cannot_be_merged_is_set_aside_and_uncommitted_work_stays(atomic_harness, rivals):
    for name, file in {"good": "c", "failing": "bad", "overlapping": "a.txt"}.items():
        branch(name, file, "new\n")
    Path("a.txt").write_text("mine\n")
    inputs = {"branches": ["failing", "theirs", "good", "overlapping", "typo", "good"], "resolve": False}
    merge = atomic_harness.run(merges, inputs | {"check": "touch report; ! ls bad"}).unwrap()
    assert merge.merged == ["good", "good"]
    reasons = {"failing": "status 1", "theirs": "conflicts in b.txt", "overlapping": "a.txt", "typo": "no such branch"}
    assert all(reasons[name] in reason for name, reason in merge.rejected.items()) and len(merge.rejected) == 4
    assert git("log", "--first-parent", "--format=%s") == "Merge branch 'good'\nWrite ours\nFirst\n"
    assert git("status", "--porcelain") == " M a.txt\n"
    assert git("worktree", "list").count("\n") == 1 and "atomic/" not in git("branch")


def test_markers_and_a_failed_check_go_back_to_a_resolver_that_commits_by_itself(atomic_harness, rivals):
    commit = "git -c user.name=A -c user.email=a@b commit -qam Mine"
    replies = ["Nothing to do.", call("bash", command=f"echo wrong > b.txt; {commit}"), "Done.", *RESOLVE]
    run = atomic_harness.run(merges, rivals | {"check": "touch report; grep both b.txt"}, replies=replies)
    assert run.unwrap().merged == ["theirs"]
    told = [message.text for message in atomic_harness.requests[-1].messages if message.tag == "user"]
    assert "- b.txt" in told[0] and "markers are left in b.txt" in told[1] and "status 1" in told[2]
    assert git("rev-parse", "HEAD^2") == git("rev-parse", "theirs")
    assert (git("ls-files"), Path("b.txt").read_text()) == ("a.txt\nb.txt\n", "both\n")


def test_a_resolver_that_drops_the_branch_does_not_get_it_counted_as_merged(atomic_harness, rivals):
    replies = [call("bash", command="git reset -q --hard HEAD^"), "Done.", "Done.", "Done."]
    assert "markers" in atomic_harness.run(merges, rivals, replies=replies).unwrap().rejected["theirs"]
    assert Path("b.txt").read_text() == "ours\n"


@pytest.mark.parametrize("verb", ["merge", "read resolution of", "land"])
def test_a_kill_never_leaves_half_a_merge(atomic_harness, rivals, verb):
    run = atomic_harness.run(merges, rivals | {"squash": True}, replies=RESOLVE, crash_at=f"{verb} theirs")
    assert git("status", "--porcelain") == "" and not Path(".git/MERGE_HEAD").exists()
    assert atomic_harness.resume(run, replies=RESOLVE).unwrap().merged == ["theirs"]
    assert git("log", "--format=%s") == "Write theirs\nWrite ours\nFirst\n"
    assert Path("b.txt").read_text() == "both\n"


def test_files_that_had_landed_before_a_power_cut_are_not_taken_for_the_users(atomic_harness):
    branch("good", "b.txt", "new\n")
    run = atomic_harness.run(merges, {"branches": ["good"]}, crash_at="land good")
    git("reset", "-q", "HEAD^")
    assert atomic_harness.resume(run).unwrap().merged == ["good"]
    assert git("status", "--porcelain") == ""


def test_a_commit_that_arrives_meanwhile_is_merged_with_too(atomic_harness):
    branch("good", "c", "new\n")
    run = atomic_harness.run(merges, {"branches": ["good"]}, crash_at="commit good")
    git("commit", "-qm", "Meanwhile", "--allow-empty")
    assert atomic_harness.resume(run).unwrap().merged == ["good"]
    assert git("log", "--first-parent", "--format=%s") == "Merge branch 'good'\nMeanwhile\nFirst\n"


def test_a_hook_can_refuse_a_merge_and_runs_in_the_sandbox(atomic_harness, hook, home):
    branch("good", "c", "new\n")
    hook("pre-merge-commit", "touch ~/escaped; git diff --cached --name-only; exit 1")
    assert "stdout:\nc" in atomic_harness.run(merges, {"branches": ["good"]}).unwrap().rejected["good"]
    assert not (home / "escaped").exists()


def test_a_worktree_whose_work_was_never_committed_is_not_called_merged(atomic_harness):
    @workflow
    async def forgetful(ctx):
        tree = await ctx.worktree("tree")
        await ctx.task("work", "Go.", cwd=tree.path)
        return await ctx.git.merge([tree])

    [reason] = atomic_harness.run(forgetful, replies=RESOLVE).unwrap().rejected.values()
    assert "uncommitted work: b.txt" in reason


def test_a_fork_pays_for_no_resolution_again_and_has_the_merge_on_its_own_branch(atomic_harness):
    @workflow(worktree=True)
    async def rivalry(ctx):
        async def write(name):
            tree = await ctx.worktree(name)
            await ctx.shell("work", f"echo {name} > b.txt", cwd=tree.path)
            await ctx.git.commit(f"Write {name}", cwd=tree.path)
            return tree

        merge = await ctx.git.merge(await ctx.map(write, ["x", "y"]))
        return len(merge.merged)

    fork = atomic_harness.fork(atomic_harness.run(rivalry, replies=RESOLVE))
    assert (fork.unwrap(), atomic_harness.requests) == (2, [])
    assert git("show", f"atomic/{fork.run_id[:8]}/rivalry:b.txt") == "both\n"


async def test_a_fork_s_forecast_of_a_merge_is_right_whichever_worktree_is_opened_first(runtime):
    first = ["y"]

    @workflow(worktree=True)
    async def both(ctx):
        async def write(name):
            for _ in range(0 if name in first else 50):
                await trio.lowlevel.checkpoint()
            tree = await ctx.worktree(name)
            await ctx.shell("work", f"touch {name}", cwd=tree.path)
            await ctx.git.commit(f"Write {name}", cwd=tree.path)
            return tree

        await ctx.git.merge(await ctx.map(write, ["x", "y"]))

    run = await finish(runtime, both)
    first[:] = ["x"]
    forecast = await runtime.start_fork(run.run_id, workflow=both, dry_run=True)
    fork = await runtime.wait((await runtime.start_fork(run.run_id, workflow=both)).run_id)
    assert verdicts(forecast) == verdicts(fork)
