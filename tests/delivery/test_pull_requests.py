"""Pull requests in the test harness and in forks. tests/forge has them on a real forge."""

import pytest

from atomic import PullRequestEvent, StepTimeout, workflow


@workflow
async def follows(ctx, title: str = "Add it", text: str = "Ready."):
    pull = await ctx.git.pull_request(title)
    await pull.comment(text)
    try:
        return pull.number, (await pull.next_event(timeout=86400)).text
    except StepTimeout:
        return pull.number, None


@pytest.mark.parametrize("step", ["pull request", "comment"])
def test_the_stand_in_gets_one_copy_after_a_crash(atomic_harness, step):
    run = atomic_harness.run(follows, crash_at=step)
    assert list(atomic_harness.resume(run, events=[PullRequestEvent("comment", "Why?")]).unwrap()) == [1, "Why?"]
    assert [each.text for each in atomic_harness.published] == ["Add it", "Ready."]


def test_a_wait_times_out_and_a_fork_takes_no_event_of_its_sources_pull_request(atomic_harness):
    run = atomic_harness.run(follows, events=[PullRequestEvent("comment", "Why?")])
    assert list(atomic_harness.fork(run).unwrap()) == [2, None]
    assert [each.number for each in atomic_harness.published] == [1, 1, 2, 2]


@pytest.mark.parametrize("inputs", [{"title": " \n"}, {"text": ""}])
def test_an_empty_text_is_refused(atomic_harness, inputs):
    assert "empty" in atomic_harness.run(follows, inputs).error.message
