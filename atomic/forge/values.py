"""What workflows see of a forge."""

from typing import Literal

import attrs

from atomic.values.errors import StepFailed


@attrs.frozen
class Issue:
    """An issue on the project's forge.

    Attributes:
        number: Its number in the repository.
        title: Its title.
        body: Its text, without the comments.
        url: The address of its page.
        author: The login of whoever opened it.
    """

    number: int
    title: str
    body: str = ""
    url: str = ""
    author: str = ""


@attrs.frozen
class PullRequestEvent:
    """Something that has happened to a pull request.

    Attributes:
        kind: `check_failed`, `review`, `comment`, `merged` or `closed`.
        text: What was written. A review's has its comments on lines, and a failed check's has the end of its log.
        author: The login of whoever wrote a review or a comment.
        approved: Whether it is a review that approves.
        id: What tells it from the pull request's other events.
    """

    kind: Literal["check_failed", "review", "comment", "merged", "closed"]
    text: str = ""
    author: str = ""
    approved: bool = False
    id: str = ""


MERGED = PullRequestEvent("merged", "The pull request was merged.", id="merged")
CLOSED = PullRequestEvent("closed", "The pull request was closed without a merge.", id="closed")


class ForgeError(StepFailed):
    """The forge refused a request, or gave a reply that cannot be read.

    Attributes:
        status: The reply's HTTP status.
    """

    code = "forge_error"

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class PushRefused(StepFailed):
    """Nothing was pushed, because the push would have published or overwritten what it must not.

    Its `code` is `foreign_commits` for someone else's unpushed commits, `refused_content` for commits that hold a
    secret, dependencies or too much, and `branch_moved` if someone else has pushed to the branch.
    """

    code = "push_refused"
