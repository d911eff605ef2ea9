"""The parts of the forges' replies that Atomic reads. A field that only one forge sends has a default."""

from datetime import datetime
from typing import Annotated, TypeAlias

import msgspec

Time: TypeAlias = Annotated[datetime, msgspec.Meta(tz=True)]
"""One without a zone is refused, since it cannot be compared with the others."""


class User(msgspec.Struct, frozen=True):
    """An account."""

    login: str


class Authored(msgspec.Struct, frozen=True, kw_only=True):
    """Something that a person wrote. A deleted account leaves no user."""

    user: User | None = None
    body: str | None = None

    @property
    def author(self) -> str:
        """The writer's login, or ""."""
        return self.user.login if self.user else ""

    @property
    def text(self) -> str:
        """What they wrote. A browser sends its line ends as CRLF."""
        return (self.body or "").replace("\r\n", "\n").strip()


class RepositoryReply(msgspec.Struct, frozen=True):
    """A repository."""

    default_branch: str


class Permission(msgspec.Struct, frozen=True):
    """What a user may do in a repository."""

    permission: str


class Label(msgspec.Struct, frozen=True):
    """A label."""

    name: str

    def is_named(self, name: str) -> bool:
        """Return whether this is its name, in any case."""
        return self.name.casefold() == name.casefold()


class IssueReply(Authored, frozen=True):
    """An issue. Both forges count a pull request as one too."""

    number: int
    title: str
    html_url: str
    updated_at: Time
    labels: list[Label]
    pull_request: dict[str, object] | None = None

    def has_label(self, name: str) -> bool:
        """Return whether it has a label. Asked for one that does not exist, Gitea lists every issue."""
        return any(label.is_named(name) for label in self.labels)


class Labelling(msgspec.Struct, frozen=True):
    """The moment at which someone put a label on an issue."""

    id: int
    by: str
    at: Time


class Pull(msgspec.Struct, frozen=True):
    """A pull request. A comment, a review, a push or its end changes `updated_at`, and a check does not."""

    number: int
    html_url: str
    state: str
    created_at: Time
    updated_at: Time
    merged_at: Time | None = None


class Comment(Authored, frozen=True):
    """A comment on an issue, or on a pull request as a whole."""

    id: int
    created_at: Time


class Review(Authored, frozen=True):
    """A review."""

    id: int
    state: str
    submitted_at: Time | None = None
    dismissed: bool = False


class LineComment(Authored, frozen=True):
    """A review's comment on a line, which is the last of `diff_hunk`."""

    path: str
    diff_hunk: str = ""


class FailedCheck(msgspec.Struct, frozen=True):
    """A check that has failed. One that runs again gets another `id`."""

    id: str
    name: str
    summary: str
    url: str
    job: int | None = None
    """The job of the forge's own CI that has its log, if that is known."""
