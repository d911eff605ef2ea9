"""Issues on a real Gitea."""

from datetime import timedelta

from atomic.forge import client


async def test_only_labelled_issues_are_listed_and_a_new_labelling_has_a_new_id(gitea, open_forges, project):
    gitea.open_issue("Not for the agent")
    number = gitea.open_issue("Add a total", "Sum the\r\nprices.")
    gitea.label(number)
    async with open_forges() as forges:
        forge = await forges.of(project)
        (first,) = await forge.labelled_issues("agent")
        assert (first.issue.number, first.issue.body, first.labelling.by) == (number, "Sum the\nprices.", "maintainer")
        assert await forge.labelled_issues("no such label") == []
        gitea.unlabel(number)
        gitea.label(number)
        (second,) = await forge.labelled_issues("agent")
        assert second.labelling.id != first.labelling.id
        assert [await forge.can_write(name) for name in ("maintainer", "stranger", "nobody")] == [True, False, False]


async def test_a_strangers_issue_that_changed_after_its_label_is_not_vouched_for(
    gitea, open_forges, project, monkeypatch
):
    for user in ("stranger", "maintainer"):
        gitea.label(gitea.open_issue("Add a total", user=user))
    async with open_forges() as forges:
        forge = await forges.of(project)
        monkeypatch.setattr(client, "CLOCK_SLACK", timedelta(seconds=60))
        assert [each.is_vouched_for for each in await forge.labelled_issues("agent")] == [True, True]
        gitea.api("PATCH", "/issues/1", {"body": "Something else."}, "stranger")
        monkeypatch.setattr(client, "CLOCK_SLACK", timedelta(seconds=-1))  # In place of waiting for the next second.
        assert [each.is_vouched_for for each in await forge.labelled_issues("agent")] == [False, True]


async def test_a_comment_with_the_same_key_is_posted_once(gitea, open_forges, project):
    number = gitea.open_issue("Add a total")
    async with open_forges() as forges:
        forge = await forges.of(project)
        for key in ("a", "a", "b"):
            await forge.comment_once(number, f"The token is {gitea.tokens['bot']}.", key)
    assert gitea.comments(number) == [f"The token is [redacted].\n\n<!-- atomic:{key} -->" for key in "ab"]
