from pathlib import Path

import pytest

import atomic
from atomic import workflow
from atomic.testing import call

CHECK = "grep -q right answer.txt || { echo It is $(cat answer.txt).; exit 3; }"


def answers(*texts):
    return [reply for text in texts for reply in (call("write", path="answer.txt", content=text), f"Wrote {text}.")]


@workflow
async def checked(ctx, rounds: int = 3, command: str = CHECK, worktree: bool = False):
    return await ctx.task("work", "Answer.", check=command, rounds=rounds, worktree=worktree)


@pytest.mark.parametrize("worktree", [False, True])
def test_a_failure_goes_back_to_the_same_conversation(atomic_harness, worktree):
    result = atomic_harness.run(checked, {"worktree": worktree}, replies=answers("wrong", "right")).unwrap()
    assert (result.text, result.usage.output) == ("Wrote right.", 80)
    assert atomic_harness.requests[-1].messages[0].text == "Answer."
    assert "status 3" in atomic_harness.prompts["work"] and "It is wrong." in atomic_harness.prompts["work"]
    assert Path("answer.txt").exists() != worktree


def test_the_last_round_fails_and_a_resume_checks_again_without_the_model(atomic_harness):
    run = atomic_harness.run(checked, {"rounds": 1, "command": "test -f by-hand"}, replies=["Done."])
    assert (run.status, run.error.code) == ("failed", "check_failed")
    Path("by-hand").touch()
    assert atomic_harness.resume(run).unwrap().text == "Done."


def test_a_fork_with_more_rounds_goes_on_from_the_last(atomic_harness):
    run = atomic_harness.run(checked, {"rounds": 1}, replies=answers("wrong"))
    assert atomic_harness.fork(run, {"rounds": 2}, replies=answers("right")).unwrap().text == "Wrote right."


def test_a_check_has_only_the_rights_of_its_agent(atomic_harness, home, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "dummy-token-1234")
    monkeypatch.setenv("NPM_TOKEN", "dummy-token-5678")

    @workflow
    async def in_a_block(ctx):
        async with ctx.stage("work", secrets=["NPM_TOKEN"]) as stage:
            await stage.prompt("Go.", check='! touch ~/escaped && test -z "$GITHUB_TOKEN" -a -n "$NPM_TOKEN"', rounds=1)

    atomic_harness.run(in_a_block, replies=["Done."]).unwrap()
    assert not (home / "escaped").exists()


@pytest.mark.parametrize("inputs", [{"rounds": 0}, {"command": " "}])
async def test_a_dry_run_finds_a_wrong_option(inputs):
    assert (await atomic.run(checked, inputs, dry_run=True)).error.code == "INVALID_INPUT"


def test_a_stages_checks_follow_one_another_in_the_graph(atomic_harness):
    run = atomic_harness.run(checked, replies=answers("wrong", "worse", "right"))
    stage, first, second, third = run.nodes
    assert [node.parent_ids for node in (first, second, third)] == [(stage.id,), (first.id,), (second.id,)]
