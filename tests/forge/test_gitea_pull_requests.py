"""The steps of a pull request, on a real Gitea."""

import runpy
from pathlib import Path

import pytest

import atomic
from atomic import StepTimeout, workflow
from atomic.forge.client import Forge
from atomic.forge.remote import Remote
from atomic.testing import ScriptedModel, call
from tests.forge.gitea import git
from tests.support import eventually, finish, resumed
from tests.test_docs import blocks

pytestmark = pytest.mark.usefixtures("gitea")


async def change(ctx, text):
    await ctx.shell("write", f"echo {text} > {text}")
    await ctx.git.commit(f"Write {text}")


@workflow(worktree=True)
async def opens(ctx, base: str | None = None):
    await change(ctx, "one")
    return (await ctx.git.pull_request("Add one", body="Why.", base=base, draft=True)).branch


def commit_by_hand(name, cwd="."):
    Path(cwd, name).write_text("By hand.\n")
    git("add", name, cwd=cwd)
    git("commit", "-qm", f"Write {name} by hand", cwd=cwd)


async def test_the_example_goes_through_a_conflict_and_feedback_to_a_pull_request(gitea, journal, home):
    Path("test_it.py").write_text("def test_it():\n    assert '<<<' not in open('NEWS').read()\n")
    Path("NEWS").write_text("Nothing.\n")
    Path(".gitignore").write_text("__pycache__\n")
    git("add", ".")
    git("commit", "-qm", "Add a test")
    git("push", "-q", gitea.remote("maintainer"), "main")
    Path("NEWS").write_text("Uncommitted work.\n")
    (home / "example.py").write_text(blocks("python", ["docs/delivery.md"])[0][1])
    migrate = runpy.run_path(str(home / "example.py"))["migrate"]
    replies = {
        "?.py": lambda request: (
            call("bash", command=f"echo {request.label} | tee NEWS '{request.label}'")
            if request.messages[-1].tag == "user"
            else "Moved."
        ),
        "resolve *": [call("bash", command="echo both > NEWS"), "Resolved."],
        "revise": [call("bash", command="echo revised >> NEWS"), "Revised."],
    }
    async with atomic.open_runtime(journal=journal, models=[ScriptedModel(replies)]) as runtime:
        run = await finish(runtime, migrate, {"files": ["a.py", "b.py"]})
        for answer in ("Say that it is revised.", "yes"):
            assert run.awaiting_input[0].message == "Ship 2 of 2 files?"
            await runtime.answer(run.run_id, answer)
            run = await runtime.wait(run.run_id)
    (pull,) = gitea.pulls()
    assert run.unwrap() == pull["html_url"]
    assert git("diff", "--name-only", "main", pull["head"]["sha"]).split() == ["NEWS", "a.py", "b.py"]
    assert git("show", f"{pull['head']['sha']}:NEWS") == "both\nrevised"
    assert Path("NEWS").read_text() == "Uncommitted work.\n"


async def test_the_users_unpushed_commit_is_named_and_not_published(gitea, runtime):
    commit_by_hand("private")
    run = await finish(runtime, opens)
    assert (run.error.code, gitea.branches()) == ("foreign_commits", ["main"])
    assert "Write private by hand" in run.error.message and "Write one" not in run.error.message
    git("push", "-q", gitea.remote("maintainer"), "main")
    assert gitea.branches() == ["main"] and (await resumed(runtime, run)).unwrap() == gitea.branches()[0]
    assert gitea.pulls()[0]["draft"]


async def test_a_commit_that_the_user_may_have_made_during_a_step_is_asked_about(gitea, runtime):
    @workflow
    async def commits_in_the_checkout(ctx):
        await ctx.shell("work", "git -c user.name=A -c user.email=a@b commit -qm Whose --allow-empty")
        await ctx.git.pull_request("Mine")

    for answer, pulls in ((False, 0), (True, 1)):
        git("reset", "-q", "origin/main")
        run = await finish(runtime, commits_in_the_checkout)
        assert "Whose" in run.awaiting_input[0].details
        await runtime.answer(run.run_id, answer)
        assert (await runtime.wait(run.run_id)).status == ("completed" if answer else "failed")
        assert len(gitea.pulls()) == pulls


async def test_someone_elses_commit_on_the_branch_is_never_pushed_over(gitea, runtime, home):
    @workflow(worktree=True)
    async def pushes_again(ctx):
        await change(ctx, "one")
        pull = await ctx.git.pull_request("Add one")
        await ctx.ui.confirm("Go on?")
        await change(ctx, "two")
        try:
            await pull.push()
        except atomic.PushRefused as refused:
            await ctx.git.merge([f"origin/{pull.branch}"])
            return refused.code, str(refused), await pull.push()

    run = await finish(runtime, pushes_again)
    branch = gitea.branches()[0]
    git("clone", "-qb", branch, gitea.remote("maintainer"), str(home / "theirs"))
    commit_by_hand("theirs", home / "theirs")
    git("push", "-q", cwd=home / "theirs")
    await runtime.answer(run.run_id, True)
    code, message, pushed = (await runtime.wait(run.run_id)).unwrap()
    assert code == "branch_moved" and "Write theirs by hand" in message
    assert gitea.tip(branch) == pushed
    assert git("ls-tree", "--name-only", pushed).split() == ["README.md", "one", "theirs", "two"]


COMMIT = "git add -A; git -c user.name=A -c user.email=a@b commit -q"
LEAK = "echo ghp_$(printf 'a1%.0s' $(seq 18))"


async def test_commits_that_ctx_git_commit_never_saw_are_screened_one_by_one(gitea, runtime):
    @workflow(worktree=True)
    async def commits_by_itself(ctx):
        script = f"""
            {LEAK} > removed; mkdir node_modules; touch node_modules/a; {COMMIT} -m Add
            git update-ref refs/remotes/origin/seemingly-published HEAD
            git rm -qr removed node_modules; {COMMIT} -m "Remove $({LEAK})"
            side=$(git -c user.name=A -c user.email=a@b commit-tree -m Side -p HEAD~2 HEAD^{{tree}})
            echo $side > $(git rev-parse --git-path MERGE_HEAD); {LEAK} > in-merge; {COMMIT} -m Merge
            git update-ref refs/remotes/origin/side $side
        """
        await ctx.shell("work", script)
        await ctx.git.pull_request("Mine")

    error = (await finish(runtime, commits_by_itself)).error
    assert (error.code, gitea.branches()) == ("refused_content", ["main"])
    for named in ("removed has", "node_modules/ is", "in-merge has", "in its message"):
        assert named in error.message
    assert "ghp_" not in error.message


async def test_what_was_allowed_is_pushed_after_a_resume_and_nothing_else_is(gitea, runtime):
    @workflow
    async def adds_a_fixture(ctx):
        await ctx.shell("write", f"{LEAK} > fixture")
        await ctx.git.commit(f"Add ghp_{'a1' * 18}", allow=["fixture"])

    @workflow(worktree=True)
    async def allows(ctx):
        await ctx.workflow(adds_a_fixture)
        await ctx.ui.confirm("Go on?")
        await ctx.shell("vendor", f"mkdir vendor; touch vendor/a; {COMMIT} -m Vendor")
        pull = await ctx.git.pull_request("Mine", body=f"It has ghp_{'a1' * 18}.", allow=["vendor"])
        await ctx.shell("leak", f"{LEAK} > other; {COMMIT} -m Other")
        await pull.push()

    run = await finish(runtime, allows)
    await runtime.unload(run.run_id)
    await runtime.answer(run.run_id, True)
    assert "other has what looks like a secret" in (await resumed(runtime, run)).error.message
    assert gitea.pulls()[0]["body"] == "It has [redacted]."
    assert git("ls-tree", "--name-only", gitea.pulls()[0]["head"]["sha"]).split() == ["README.md", "fixture", "vendor"]


@pytest.mark.parametrize("moment", ["before the step", "just before the push"])
async def test_a_push_after_the_merge_does_not_make_the_deleted_branch_again(gitea, runtime, monkeypatch, moment):
    def merge_and_delete():
        gitea.merge(1)
        git("push", "-q", gitea.remote("maintainer"), f":{gitea.branches()[0]}")

    async def push_late(remote, *arguments, push=Remote.push):
        merge_and_delete()
        return await push(remote, *arguments)

    @workflow(worktree=True)
    async def is_overtaken(ctx):
        await change(ctx, "one")
        pull = await ctx.git.pull_request("Add one")
        await change(ctx, "two")
        if moment == "before the step":
            await ctx.tool("merge", merge_and_delete)
        else:
            monkeypatch.setattr(Remote, "push", push_late)
        return await pull.push(), (await pull.next_event()).kind

    assert list((await finish(runtime, is_overtaken)).unwrap()) == [None, "merged"]
    assert gitea.branches() == ["main"]


async def test_a_pull_request_that_was_merged_before_its_step_ended_is_not_pushed_again(gitea, runtime, monkeypatch):
    async def open_and_fail(*arguments, open_pull=Forge.open_pull, **options):
        await open_pull(*arguments, **options)
        raise OSError("Cut off.")

    monkeypatch.setattr(Forge, "open_pull", open_and_fail)
    run = await finish(runtime, opens)
    gitea.api("PATCH", "/pulls/1", {"title": "No draft"})
    gitea.merge(1)
    git("push", "-q", gitea.remote("maintainer"), f":{gitea.branches()[0]}")
    assert (await resumed(runtime, run)).unwrap().startswith("atomic/add-one")
    assert (gitea.branches(), len(gitea.pulls())) == (["main"], 1)


async def test_the_hook_of_a_push_is_confined_has_no_token_and_can_refuse(gitea, runtime, home):
    hook = Path(".git/hooks/pre-push")
    hook.write_text('#!/bin/sh\ntouch ~/escaped; echo "token=[$FORGE_LOGIN$GIT_CONFIG_COUNT]"; cat; exit 1\n')
    hook.chmod(0o755)
    message = (await finish(runtime, opens)).error.message
    assert "token=[]" in message and "refs/heads/atomic/add-one-" in message
    assert not (home / "escaped").exists() and gitea.branches() == ["main"]


async def test_a_missing_token_blocks_the_run_and_a_wrong_base_is_named(gitea, runtime, monkeypatch):
    monkeypatch.delenv("FORGE_LOGIN")
    run = await finish(runtime, opens, {"base": "mian"})
    assert run.status == "blocked" and "Set FORGE_LOGIN" in run.error.message
    monkeypatch.setenv("FORGE_LOGIN", gitea.tokens["bot"])
    assert "no branch 'mian'" in (await resumed(runtime, run)).error.message


async def test_a_worker_wakes_a_run_that_no_process_has_only_for_a_writers_comment(gitea, journal):
    @workflow(worktree=True)
    async def listens(ctx):
        await change(ctx, "one")
        pull = await ctx.git.pull_request("Add one")
        await pull.comment("Ready.")
        try:
            await pull.next_event(timeout=0)
        except StepTimeout:
            return [(await pull.next_event()).text, (await pull.next_event()).kind]

    options = {"journal": journal, "workflows": [listens], "settings": {"worker": {"unloadSeconds": 0}}}
    async with atomic.open_runtime(worker=True, **options) as runtime:
        run_id = await runtime.start(listens)

        async def is_unloaded_at_wait(number):
            waits = [node.status for node in await runtime.get_stages(run_id) if node.name == "next event"]
            return waits[number - 1 :] == ["waiting"] and not runtime.hosted_runs()

        await eventually(lambda: is_unloaded_at_wait(2))
        gitea.comment(1, "Not mine to ask.", user="stranger")
        gitea.comment(1, "Rename it.")
        await eventually(lambda: is_unloaded_at_wait(3))
    gitea.api("PATCH", "/pulls/1", {"state": "closed"})
    async with atomic.open_runtime(worker=True, **options) as runtime:
        assert (await runtime.wait(run_id)).unwrap() == ["Rename it.", "closed"]
