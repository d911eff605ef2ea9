"""What Atomic asks of a repository on a forge. `github.py` and `gitea.py` have what differs between the two."""

import abc
import re
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import ClassVar, TypeVar
from urllib.parse import quote

import attrs

from atomic.forge import replies
from atomic.forge.http import Api
from atomic.forge.values import ForgeError, Issue
from atomic.values.secrets import fit_to_publish

T = TypeVar("T")

CLOCK_SLACK = timedelta(seconds=2)
"""A forge's times are in whole seconds, and two that it records for one act may differ."""
_LONGEST_TEXT = 60_000
"""In characters. GitHub refuses a comment or a description of more than 65,536."""
_OWN_MARK = re.compile(r"^<!-- atomic:\S+ -->\Z", re.MULTILINE)


@attrs.frozen
class LabelledIssue:
    """An open issue on which someone with write access has put a label."""

    issue: Issue
    labelling: replies.Labelling
    is_vouched_for: bool
    """Whether its text may be given to an agent: its author has write access, or it is as it was when labelled.

    The REST APIs keep no earlier text, and do not tell an edit from any other change, such as a comment.
    """


def is_own(comment: replies.Comment) -> bool:
    """Return whether Atomic wrote a comment. Its author does not tell, since the token may be a reviewer's own."""
    return bool(_OWN_MARK.search(comment.text))


def given_reviews(reviews: list[replies.Review]) -> list[replies.Review]:
    """Leave out the reviews that are unsent, dismissed, or only asked for."""
    not_given = ("PENDING", "DISMISSED", "REQUEST_REVIEW")
    return [each for each in reviews if each.state not in not_given and not each.dismissed]


def _publishable(text: str) -> str:
    text = fit_to_publish(text).encode(errors="replace").decode()
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}\n\n[cut]"


class Forge(abc.ABC):
    """One repository, named `owner/name`, of the forge whose pages are at `url`. `Api` says what its methods raise."""

    headers: ClassVar[Mapping[str, str]] = {}
    page_size: ClassVar[Mapping[str, int]]
    """The query that asks for the largest pages."""
    newest_first: ClassVar[Mapping[str, str]]
    """The query that sorts pull requests by their last change."""

    def __init__(self, url: str, repository: str, api: Api) -> None:
        self.url = url
        self.repository = repository
        self.api = api

    @staticmethod
    @abc.abstractmethod
    def api_url(url: str) -> str:
        """Return the root of the API of the forge whose pages are at `url`."""

    @abc.abstractmethod
    async def last_labelling(self, number: int, label: str) -> replies.Labelling | None:
        """Return when this label was last put on an issue."""

    @abc.abstractmethod
    async def pull_from(self, branch: str, base: str) -> replies.Pull | None:
        """Return the pull request from this branch, whether it is open or not."""

    @abc.abstractmethod
    def as_draft(self, fields: Mapping[str, object]) -> Mapping[str, object]:
        """Return the fields of a new pull request, changed so that it is a draft."""

    @abc.abstractmethod
    async def failed_checks(self, commit: str) -> list[replies.FailedCheck]:
        """Return the checks of a commit whose latest run has failed."""

    @abc.abstractmethod
    async def job_of(self, check: replies.FailedCheck, commit: str) -> int | None:
        """Return the job that has a check's log, if the forge's own CI ran it."""

    async def listing(
        self, path: str, kind: type[T], is_enough: Callable[[list[T]], bool] | None = None, **query: str
    ) -> list[T]:
        """Return the items of a listing, up to the end of its last page or of one that is enough."""
        pages = await self.api.pages(path, list[kind], {**query, **self.page_size}, is_enough)  # type: ignore[valid-type]
        return [item for page in pages for item in page]

    async def default_branch(self) -> str:
        """Return the branch into which pull requests usually go."""
        return (await self.api.get("", replies.RepositoryReply)).default_branch

    async def can_write(self, login: str) -> bool:
        """Return whether a user may push to the repository."""
        if not login:
            return False
        found = await self.api.find(f"/collaborators/{quote(login, safe='')}/permission", replies.Permission)
        return found is not None and found.permission in ("write", "admin", "owner")

    async def issue(self, number: int) -> Issue:
        """Return an issue as it is now."""
        found = await self.api.find(f"/issues/{number}", replies.IssueReply)
        if found is None:
            raise ForgeError(f"{self.url}/{self.repository} has no issue {number} that the token may read.", 404)
        return _as_issue(found)

    async def labelled_issues(self, label: str) -> list[LabelledIssue]:
        """Return the open issues on which someone with write access has put this label, oldest first."""
        found = []
        listed = await self.listing("/issues", replies.IssueReply, state="open", labels=label)
        for each in sorted(listed, key=lambda each: each.number):
            if each.pull_request is not None or not each.has_label(label):
                continue
            labelling = await self.last_labelling(each.number, label)
            if labelling and await self.can_write(labelling.by):
                is_unchanged = each.updated_at - labelling.at <= CLOCK_SLACK
                is_vouched_for = is_unchanged or await self.can_write(each.author)
                found.append(LabelledIssue(_as_issue(each), labelling, is_vouched_for))
        return found

    async def comments(self, number: int) -> list[replies.Comment]:
        """Return the comments on an issue or a pull request, oldest first."""
        return await self.listing(f"/issues/{number}/comments", replies.Comment)

    async def comment_once(self, number: int, text: str, key: str) -> None:
        """Comment on an issue or a pull request, unless it has a comment with this key, which has no spaces."""
        mark = f"<!-- atomic:{key} -->"
        if not any(each.text.endswith(mark) for each in await self.comments(number)):
            body = f"{_publishable(text)}\n\n{mark}"
            await self.api.post(f"/issues/{number}/comments", replies.Comment, {"body": body})

    async def open_pull(self, branch: str, base: str, title: str, body: str, *, draft: bool) -> replies.Pull:
        """Open a pull request from this branch, and return it."""
        fields = {"head": branch, "base": base, "title": _publishable(title)[:240], "body": _publishable(body)}
        try:
            return await self.api.post("/pulls", replies.Pull, self.as_draft(fields) if draft else fields)
        except ForgeError:
            if found := await self.pull_from(branch, base):  # A killed process's request was still under way.
                return found
            raise

    async def pull(self, number: int) -> replies.Pull | None:
        """Return a pull request, or `None` if it has been deleted."""
        return await self.api.find(f"/pulls/{number}", replies.Pull)

    async def pulls_changed_since(self, time: datetime) -> list[replies.Pull]:
        """Return at least the pull requests that have changed since this time, the latest change first."""

        def is_enough(page: list[replies.Pull]) -> bool:
            return not page or time - page[-1].updated_at > CLOCK_SLACK

        return await self.listing("/pulls", replies.Pull, is_enough, state="all", **self.newest_first)

    async def reviews(self, number: int) -> list[replies.Review]:
        """Return the reviews of a pull request that have been submitted, and not dismissed."""
        return given_reviews(await self.listing(f"/pulls/{number}/reviews", replies.Review))

    async def line_comments(self, number: int, review: int) -> list[replies.LineComment]:
        """Return a review's comments on lines."""
        return await self.listing(f"/pulls/{number}/reviews/{review}/comments", replies.LineComment)

    async def end_of_log(self, check: replies.FailedCheck, commit: str, size: int) -> str:
        """Return the last `size` bytes of a check's log, or "" if the forge's own CI did not run it."""
        job = await self.job_of(check, commit)
        return "" if job is None else await self.api.end_of(f"/actions/jobs/{job}/logs", size)


def _as_issue(reply: replies.IssueReply) -> Issue:
    return Issue(reply.number, reply.title, reply.text, reply.html_url, reply.author)
