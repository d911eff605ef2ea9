from pathlib import Path

import pytest
import trio

import atomic
from atomic import Review, workflow
from atomic.values.records import dump, to_json
from tests.fork.support import COMMIT
from tests.support import finish, resumed


@workflow
async def reviewed(ctx, command: str = "sed -i 's/line 10/ten/' a.txt", isolated: bool = False):
    cwd = (await ctx.worktree("tree")).path if isolated else None
    await ctx.shell("work", command, cwd=cwd)
    review = await ctx.ui.review("Ship it?")
    await ctx.shell("after", "true")
    return review


@pytest.mark.parametrize(
    ("reply", "review"), [("Yes", Review(True)), (False, Review(False)), ("yes, but", Review(False, "yes, but"))]
)
def test_yes_and_no_are_taken_as_by_confirm_and_other_text_is_feedback(atomic_harness, reply, review):
    Path("b.txt").write_text("mine\n")
    assert atomic_harness.run(reviewed, answers={"review": reply}).unwrap() == review
    [question] = atomic_harness.questions
    assert question.kind == "review" and "-line 10\n+ten\n" in question.details and "mine" not in question.details


@pytest.mark.parametrize("isolated", [False, True])
async def test_a_yes_holds_only_for_the_files_that_were_seen(runtime, isolated):
    run = await finish(runtime, reviewed, {"isolated": isolated})
    await runtime.quit(run.run_id)
    await runtime.answer(run.run_id, "yes")
    file = Path(run.worktrees[0]["path"], "new") if isolated else Path("a.txt")
    with file.open("a") as opened:
        opened.write("unseen\n")
    [again] = (await resumed(runtime, run)).awaiting_input
    assert again.details.startswith("The files have changed") and "+unseen" in again.details
    with pytest.raises(atomic.InvalidInput, match="yes, no or what to change"):
        await runtime.answer(run.run_id, " ")
    await runtime.answer(run.run_id, "yes")
    assert (await runtime.wait(run.run_id)).unwrap().approved


def test_a_committed_change_that_the_files_do_not_show_is_named(atomic_harness):
    @workflow
    async def hiding(ctx):
        await ctx.shell("work", f"echo hidden > b.txt; {COMMIT}")
        await ctx.shell("hide", "echo b > b.txt")
        await ctx.ui.review("Ship it?")

    assert "The last commit differs from this in: b.txt" in atomic_harness.run(hiding).awaiting_input[0].details


def test_a_fork_asks_again_about_the_files_as_they_are_and_then_reuses_the_rest(atomic_harness):
    run = atomic_harness.run(reviewed, answers={"review": True})
    fork = atomic_harness.fork(run, answers={"review": True})
    assert [node.name for node in fork.nodes if node.reused] == ["work", "after"]
    fork = atomic_harness.fork(run)
    Path("a.txt").write_text(Path("a.txt").read_text() + "unseen\n")
    assert "+unseen" in atomic_harness.resume(fork, answers={"review": [True]}).awaiting_input[0].details


async def test_a_large_diff_stays_out_of_the_status_and_can_be_had_from_the_question(runtime, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-1234")
    run = await finish(runtime, reviewed, {"command": "seq 20000 > long; echo $OPENAI_API_KEY >> long"})
    [question] = run.awaiting_input
    assert len(dump(to_json(run))) < 20_000 and f"atomic review {run.run_id[:8]}" in question.details
    [file] = (await runtime.review(run.run_id, prompt_id=question.prompt_id)).files
    assert (file.path, file.added, file.hunks[0].lines[-2:]) == ("long", 20_001, ("+20000", "+[redacted]"))


async def test_a_host_that_can_only_confirm_answers_a_review(journal):
    class Host:
        async def confirm(self, request):
            await trio.lowlevel.checkpoint()
            return "+ten" in request.details

    assert (await atomic.run(reviewed, journal=journal, human_input=Host())).unwrap().approved


def test_new_files_that_git_has_come_to_ignore_are_not_put_before_the_reviewer(atomic_harness):
    @workflow(worktree=True)
    async def tidied(ctx):
        await ctx.shell("install", r"mkdir env; touch env/library forced; printf '\0' > picture")
        await ctx.shell("ignore", r"printf 'env\nforced\n' > .gitignore; git add -f forced")
        return await ctx.ui.review("Ship it?")

    assert atomic_harness.run(tidied, answers={"review": True}).unwrap().approved
    [question] = atomic_harness.questions
    assert "env/library" not in question.details
    assert "-0  forced" in question.details and "binary  picture" in question.details
