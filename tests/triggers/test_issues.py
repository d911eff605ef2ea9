"""Labelled issues on a real Gitea."""

from datetime import timedelta

from atomic import Issue, Issues, workflow
from tests.forge.gitea import gitea, gitea_server  # noqa: F401
from tests.support import eventually
from tests.triggers.support import serving


@workflow(on=[Issues(every=0.1)])
async def read(ctx, issue: Issue) -> str:
    return issue.body


async def results(server, count):
    async def ended():
        runs = await server.runtime.list_runs()
        return len(runs) >= count and all(run.status in ("completed", "failed") for run in runs) and runs

    return sorted(run.result or run.error.message for run in await eventually(ended))


async def test_each_labelling_is_one_run_across_workers_and_restarts(journal, gitea):  # noqa: F811
    first = gitea.open_issue("Fix it", "First", user="maintainer")
    gitea.open_issue("Not labelled", "Ignored")
    gitea.label(first)
    async with serving(journal, read) as server, serving(journal, read):
        assert await results(server, 1) == ["First"]
    gitea.label(gitea.open_issue("Another", "Second"))
    async with serving(journal, read) as server:
        assert await results(server, 2) == ["First", "Second"]
        gitea.unlabel(first)
        gitea.label(first)
        assert await results(server, 3) == ["First", "First", "Second"]


async def test_an_outsider_s_issue_that_has_changed_gets_a_comment_and_no_run(journal, gitea, monkeypatch):  # noqa: F811
    monkeypatch.setattr("atomic.forge.client.CLOCK_SLACK", timedelta(seconds=-1))  # So that an edit at once counts.
    number = gitea.open_issue("Fix it", "Harmless")
    gitea.label(number)
    gitea.api("PATCH", f"/issues/{number}", {"body": "Something else"}, user="stranger")
    async with serving(journal, read) as server:
        await eventually(lambda: gitea.comments(number))
        gitea.label(gitea.open_issue("Later", "Later", user="maintainer"))
        assert await results(server, 1) == ["Later"]
    (comment,) = gitea.comments(number)
    assert "label it again" in comment
