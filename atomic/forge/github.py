"""What is particular to GitHub and GitHub Enterprise Server."""

from collections.abc import Mapping
from typing import ClassVar

import msgspec

from atomic.forge import replies
from atomic.forge.client import Forge

PUBLIC_URL = "https://github.com"


class _IssueEvent(msgspec.Struct, frozen=True):
    id: int
    event: str
    created_at: replies.Time
    actor: replies.User | None = None
    label: replies.Label | None = None


class _Status(msgspec.Struct, frozen=True):
    id: int
    state: str
    context: str
    description: str | None = None
    target_url: str | None = None


class _Statuses(msgspec.Struct, frozen=True):
    statuses: list[_Status]


class _Output(msgspec.Struct, frozen=True):
    title: str | None = None
    summary: str | None = None
    text: str | None = None


class _App(msgspec.Struct, frozen=True):
    slug: str = ""


class _CheckRun(msgspec.Struct, frozen=True):
    id: int
    name: str
    output: _Output
    conclusion: str | None = None
    html_url: str | None = None
    app: _App | None = None


class _CheckRuns(msgspec.Struct, frozen=True):
    check_runs: list[_CheckRun]


class GitHub(Forge):
    """A repository on GitHub."""

    headers: ClassVar = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
    page_size: ClassVar = {"per_page": 100}
    newest_first: ClassVar = {"sort": "updated", "direction": "desc"}

    @staticmethod
    def api_url(url: str) -> str:
        return "https://api.github.com" if url == PUBLIC_URL else f"{url}/api/v3"

    async def last_labelling(self, number: int, label: str) -> replies.Labelling | None:
        for each in reversed(await self.listing(f"/issues/{number}/events", _IssueEvent)):
            if each.event == "labeled" and each.label and each.label.is_named(label):
                return replies.Labelling(each.id, each.actor.login if each.actor else "", each.created_at)
        return None

    async def pull_from(self, branch: str, base: str) -> replies.Pull | None:
        owner = self.repository.partition("/")[0]
        found = await self.api.get("/pulls", list[replies.Pull], state="all", head=f"{owner}:{branch}")
        return found[0] if found else None

    def as_draft(self, fields: Mapping[str, object]) -> Mapping[str, object]:
        return {**fields, "draft": True}

    async def failed_checks(self, commit: str) -> list[replies.FailedCheck]:
        """GitHub keeps two lists: the check runs of apps such as Actions, and the statuses of other services."""
        failed = []
        for runs in await self.api.pages(f"/commits/{commit}/check-runs", _CheckRuns, self.page_size):
            failed += [_as_failed(run) for run in runs.check_runs if run.conclusion in ("failure", "timed_out")]
        for page in await self.api.pages(f"/commits/{commit}/status", _Statuses, self.page_size):
            failed += [
                replies.FailedCheck(f"status-{each.id}", each.context, each.description or "", each.target_url or "")
                for each in page.statuses
                if each.state in ("failure", "error")
            ]
        return failed

    async def job_of(self, check: replies.FailedCheck, commit: str) -> int | None:
        return check.job


def _as_failed(run: _CheckRun) -> replies.FailedCheck:
    summary = "\n".join(filter(None, (run.output.title, run.output.summary, run.output.text)))
    is_job = run.app is not None and run.app.slug == "github-actions"  # Then its id is that of its job.
    return replies.FailedCheck(f"check-{run.id}", run.name, summary, run.html_url or "", run.id if is_job else None)
