"""What is particular to Gitea."""

from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import quote

import msgspec

from atomic.forge import replies
from atomic.forge.client import Forge, given_reviews
from atomic.forge.values import ForgeError

_LABEL_ADDED = "1"
"""The body of a timeline's `label` event. That of a removal is empty."""


class _TimelineEvent(replies.Authored, frozen=True):
    id: int
    type: str
    created_at: replies.Time
    label: replies.Label | None = None


class _Status(msgspec.Struct, frozen=True):
    id: int
    status: str
    context: str
    description: str = ""
    target_url: str = ""


class _Statuses(msgspec.Struct, frozen=True):
    statuses: list[_Status] | None = None


class _Job(msgspec.Struct, frozen=True):
    id: int
    head_sha: str
    html_url: str


class _Jobs(msgspec.Struct, frozen=True):
    jobs: list[_Job] | None = None


class Gitea(Forge):
    """A repository on Gitea."""

    page_size: ClassVar = {"limit": 50}
    newest_first: ClassVar = {"sort": "recentupdate"}

    @staticmethod
    def api_url(url: str) -> str:
        return f"{url}/api/v1"

    async def can_write(self, login: str) -> bool:
        try:
            return await super().can_write(login)
        except ForgeError as error:
            if error.status != 403:
                raise
            raise ForgeError(
                f"Gitea does not say whether {login} may write to {self.repository}, so Atomic cannot follow their "
                "instructions. Make the token's user an administrator of that repository.",
                error.status,
            ) from None

    async def last_labelling(self, number: int, label: str) -> replies.Labelling | None:
        # The timeline's pages have no links. Without a page's number it comes whole, and as null if it is empty.
        timeline: list[_TimelineEvent] | None
        timeline = await self.api.get(f"/issues/{number}/timeline", list[_TimelineEvent] | None)  # type: ignore[arg-type]
        for each in reversed(timeline or []):
            if each.type == "label" and each.body == _LABEL_ADDED and each.label and each.label.is_named(label):
                return replies.Labelling(each.id, each.author, each.created_at)
        return None

    async def pull_from(self, branch: str, base: str) -> replies.Pull | None:
        return await self.api.find(f"/pulls/{quote(base, safe='')}/{quote(branch)}", replies.Pull)

    def as_draft(self, fields: Mapping[str, object]) -> Mapping[str, object]:
        return {**fields, "title": f"WIP: {fields['title']}"}

    async def reviews(self, number: int) -> list[replies.Review]:
        # This listing has no links to its pages. Without a page's number it comes whole.
        return given_reviews(await self.api.get(f"/pulls/{number}/reviews", list[replies.Review]))

    async def failed_checks(self, commit: str) -> list[replies.FailedCheck]:
        return [
            replies.FailedCheck(f"status-{commit}-{each.id}", each.context, each.description, each.target_url)
            for page in await self.api.pages(f"/commits/{commit}/status", _Statuses, self.page_size)
            for each in page.statuses or ()
            if each.status in ("failure", "error")
        ]

    async def job_of(self, check: replies.FailedCheck, commit: str) -> int | None:
        """A status of Gitea Actions names its job only by the path of the job's page."""
        if "/actions/runs/" not in check.url:
            return None
        jobs = await self.api.get("/actions/jobs", _Jobs, status="failure")
        for job in jobs.jobs or ():
            if job.head_sha == commit and job.html_url.endswith(check.url):
                return job.id
        return None
