"""`ticket`, with a stand-in for the forge. tests/forge takes it through a real one."""

import pytest

import atomic
from atomic import Issue, PullRequestEvent
from atomic.testing import Failure, call, structured

pytestmark = pytest.mark.usefixtures("repository")

INPUTS = {"issue": Issue(7, "Add a total", "Sum the prices."), "check": "test -e total"}
MERGED = PullRequestEvent("merged")


def replies(**others):
    def implement(request):
        if request.messages[-1].tag == "user":
            return call("bash", command=f"echo {request.label} >> total")
        return f"Write {request.label}"

    usual = {
        "implement-*": implement,
        "review-*": lambda _request: structured({"findings": [], "approved": True}),
        "describe": [structured({"title": "Add a total", "body": "It sums."})],
    }
    return others | {name: reply for name, reply in usual.items() if name not in others}


def published(harness, kind):
    return [each.text for each in harness.published if each.kind == kind]


def test_findings_and_feedback_are_dealt_with_before_anything_is_published(atomic_harness, git):
    script = {
        "find-check": [structured({"command": "test -e total"})],
        "review-1": [structured({"findings": ["It rounds."], "approved": False})],
    }
    run = atomic_harness.run(
        "ticket", {"prompt": "Add a total"}, replies=replies(**script), answers={"Open *": ["Cents"]}
    )
    assert (run.status, atomic_harness.published) == ("waiting", [])
    assert "It passes `test -e total`" in run.awaiting_input[0].message
    told = {request.label: request.messages[0].text for request in atomic_harness.requests}
    assert "It rounds." in told["implement-2"] and "Cents" in told["implement-3"]
    run = atomic_harness.resume(run, replies=replies(), answers={"Open *": True}, events=[PullRequestEvent("closed")])
    assert run.unwrap().merged is False
    assert published(atomic_harness, "pull_request") == ["Add a total\n\nIt sums."]
    assert git("git status --porcelain; git log --format=%s") == "a\n"


def test_a_person_is_asked_again_after_so_many_rounds_and_a_no_is_said_on_the_issue(atomic_harness):
    events = [PullRequestEvent("review", "Nice.", approved=True), *[PullRequestEvent("check_failed", "Red.")] * 3]
    answers = {"Open *": True, "* Go on?": False}
    run = atomic_harness.run("ticket", INPUTS | {"ask_after": 2}, replies=replies(), answers=answers, events=events)
    assert run.status == "blocked"
    assert len(published(atomic_harness, "push")) == 2
    on_issue = [each.text for each in atomic_harness.published if each.number == 7]
    assert on_issue == ["Atomic has started on this.", "Atomic has given up on this. A person declined the change."]


def test_a_change_that_never_passes_the_check_is_not_published(atomic_harness):
    run = atomic_harness.run("ticket", INPUTS | {"check": "false", "max_rounds": 1}, replies=replies())
    assert run.status == "blocked"
    assert [each.kind for each in atomic_harness.published] == ["comment", "comment"]


def test_an_error_is_said_on_the_issue_and_the_run_can_go_on(atomic_harness):
    scene = {"answers": {"Open *": True}, "events": [PullRequestEvent("comment", "Why?"), MERGED]}
    run = atomic_harness.run("ticket", INPUTS, replies=replies(describe=[Failure(400)]), **scene)
    assert run.status == "failed"
    assert "stopped on an error" in published(atomic_harness, "comment")[-1]
    assert atomic_harness.resume(run, replies=replies(), **scene).unwrap().merged
    assert published(atomic_harness, "comment")[2:] == ["Write implement-2"]


def test_a_fork_pays_for_nothing_again_and_opens_a_pull_request_of_its_own(atomic_harness):
    scene = {"answers": {"Open *": True}, "events": [MERGED]}
    run = atomic_harness.run("ticket", INPUTS, replies=replies(), **scene)
    fork = atomic_harness.fork(run, **scene)
    assert (fork.unwrap().url[-2:], atomic_harness.requests) == ("/2", [])


def test_a_dry_run_goes_to_the_merge():
    assert atomic.run_sync("ticket", {"issue": 7}, dry_run=True).unwrap().merged
