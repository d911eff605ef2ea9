"""Follows all the awaited pull requests of one repository, at a cost that does not grow with their number.

Each poll lists what has changed, which is one request. It then reads the comments and reviews of a few pull requests
that have changed, and the checks of a few commits. No listing tells of checks, so the commits take turns.
"""

import heapq
import math
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

import attrs
import trio

from atomic.forge import replies
from atomic.forge.client import CLOCK_SLACK, Forge, is_own
from atomic.forge.values import CLOSED, MERGED, ForgeError, PullRequestEvent
from atomic.values.command_text import without_colours
from atomic.values.errors import AtomicError
from atomic.values.secrets import error_text

READS_PER_POLL = 8
"""Of discussions, and again of commits. With a poll every 30 seconds, that is under 4,000 requests an hour."""
_FORGOTTEN_AFTER_SECONDS = 600
_LOG_BYTES = 8000
_HUNK_LINES = 4


@attrs.frozen
class Wait:
    """What a run waits for: the first event of a pull request that it has not `seen`."""

    url: str
    repository: str
    number: int
    opened_at: float
    """By the forge's clock."""
    commit: str
    """The last that the run pushed. Only its checks count."""
    seen: tuple[str, ...] = ()


@attrs.define(eq=False)
class _Followed:
    """What is known of one awaited pull request."""

    wait: Wait
    wanted_at: float
    pull: replies.Pull | None = None
    is_deleted: bool = False
    discussion: list[replies.Comment | replies.Review] = attrs.Factory(list)
    """What people with write access have said, oldest first."""
    discussion_as_of: datetime | None = None
    """The `updated_at` up to which `discussion` is complete."""
    failed: list[replies.FailedCheck] = attrs.Factory(list)
    checks_read_at: float | None = None

    def is_open(self) -> bool:
        return self.pull is not None and self.pull.state == "open" and not self.is_deleted

    def changed_at(self) -> float:
        return self.pull.updated_at.timestamp() if self.pull else self.wait.opened_at


class Watch:
    """Has no task of its own. Whoever waits calls `poll`, which asks the forge only if it is time to."""

    def __init__(self, forge: Forge, clock: Callable[[], float], every: float) -> None:
        self._forge = forge
        self._clock = clock
        self._every = every
        self._followed: dict[int, _Followed] = {}
        self._listed_until = 0.0
        """The time, by the forge's clock, of the latest change that a listing has shown."""
        self._polling = trio.Lock()
        self._last_problem: str | None = None
        self.next_poll = -math.inf

    async def poll(self, waits: Iterable[Wait], report: Callable[[str], None]) -> None:
        """Follow these pull requests, and bring all up to date if a poll is due. A problem is reported once."""
        for wait in waits:
            self._follow(wait)
        async with self._polling:
            if self._clock() < self.next_poll:
                return
            try:
                await self._read_forge()
                self._last_problem = None
            except AtomicError as error:
                if str(error) != self._last_problem:
                    report(f"Pull requests are not up to date. {error}")
                self._last_problem = str(error)
            self.next_poll = self._clock() + self._every

    def has_event(self, wait: Wait) -> bool:
        """Return whether the polls so far have found an event for this wait."""
        return self._ending(wait) is not None or self._first_unseen(wait) is not None

    async def event(self, wait: Wait) -> PullRequestEvent | None:
        """Return the event that the polls so far have found for this wait, with its whole text."""
        if ending := self._ending(wait):
            return ending
        match self._first_unseen(wait):
            case replies.Comment() as comment:
                return PullRequestEvent("comment", comment.text, comment.author, id=_id_of(comment))
            case replies.Review() as review:
                text = await self._text_of_review(wait, review)
                return PullRequestEvent("review", text, review.author, review.state == "APPROVED", _id_of(review))
            case replies.FailedCheck() as check:
                return PullRequestEvent("check_failed", await self._text_of_check(wait, check), id=check.id)
        return None

    def _follow(self, wait: Wait) -> None:
        followed = self._followed.setdefault(wait.number, _Followed(wait, self._clock()))
        if wait.commit != followed.wait.commit:
            followed.failed = []
            followed.checks_read_at = None
        followed.wait = wait
        followed.wanted_at = self._clock()

    def _ending(self, wait: Wait) -> PullRequestEvent | None:
        followed = self._followed.get(wait.number)
        if followed is None or followed.is_open():
            return None
        if followed.pull and followed.pull.merged_at:
            return MERGED
        if followed.pull or followed.is_deleted:
            return CLOSED
        return None

    def _first_unseen(self, wait: Wait) -> replies.Comment | replies.Review | replies.FailedCheck | None:
        followed = self._followed.get(wait.number)
        if followed is None:
            return None
        failed = followed.failed if followed.wait.commit == wait.commit else []
        return next((each for each in (*followed.discussion, *failed) if _id_of(each) not in wait.seen), None)

    async def _read_forge(self) -> None:
        unwanted_since = self._clock() - _FORGOTTEN_AFTER_SECONDS - 2 * self._every
        self._followed = {number: each for number, each in self._followed.items() if each.wanted_at > unwanted_since}
        self._forge.api.require_spare_requests()
        await self._read_listing([each for each in self._followed.values() if not each.is_deleted])
        still_open = [each for each in self._followed.values() if each.is_open()]
        changed = [each for each in still_open if each.pull and each.pull.updated_at != each.discussion_as_of]
        reads = [
            (self._read_discussion, each) for each in heapq.nlargest(READS_PER_POLL, changed, _Followed.changed_at)
        ]
        reads += [(self._read_checks, each) for each in self._due_for_checks(still_open)]
        refusal = None
        for read, followed in reads:
            try:
                await read(followed)
            except ForgeError as error:  # One pull request's trouble must not hold up the others.
                refusal = error
        if refusal:
            raise refusal

    async def _read_listing(self, followed: list[_Followed]) -> None:
        if not followed:
            return
        since = min(self._listed_until if each.pull else each.wait.opened_at for each in followed)
        pulls = await self._forge.pulls_changed_since(datetime.fromtimestamp(since, UTC))
        listed = {pull.number: pull for pull in reversed(pulls)}
        for each in followed:
            each.pull = listed.get(each.wait.number) or each.pull or await self._forge.pull(each.wait.number)
            each.is_deleted = each.pull is None
        if pulls:
            self._listed_until = max(0.0, pulls[0].updated_at.timestamp())  # Go writes an unset time as the year 1.

    def _due_for_checks(self, followed: list[_Followed]) -> list[_Followed]:
        """Choose the commits whose checks are read now.

        Checks mostly end soon after a push, so half of the reads favour recent changes. The rest go round all in turn.
        """
        recent = heapq.nlargest(READS_PER_POLL // 2, followed, self._urgency)
        others = [each for each in followed if each not in recent]
        others.sort(key=lambda each: (each.checks_read_at or 0, -each.changed_at()))
        return recent + others[: READS_PER_POLL - len(recent)]

    def _urgency(self, followed: _Followed) -> float:
        """Return how long a commit's checks have gone unread, as a share of the time since its pull request changed."""
        age = max(0.0, self._forge.api.time - followed.changed_at())
        unread_for = 0 if followed.checks_read_at is None else self._clock() - followed.checks_read_at
        return (min(unread_for, age) + self._every) / (age + self._every)

    async def _read_checks(self, followed: _Followed) -> None:
        commit = followed.wait.commit
        followed.checks_read_at = self._clock()
        failed = await self._forge.failed_checks(commit)
        if followed.wait.commit == commit:
            followed.failed = failed

    async def _read_discussion(self, followed: _Followed) -> None:
        assert followed.pull
        forge, number, updated_at = self._forge, followed.wait.number, followed.pull.updated_at
        # Until that second is well past, more may be said without a change of `updated_at`.
        is_settled = forge.api.time - updated_at.timestamp() > CLOCK_SLACK.total_seconds()
        comments = [each for each in await forge.comments(number) if not is_own(each)]
        said: list[replies.Comment | replies.Review] = [*comments, *await forge.reviews(number)]
        said = [each for each in said if _id_of(each) not in followed.wait.seen]
        writers = [author for author in {each.author for each in said} if await forge.can_write(author)]
        followed.discussion = sorted((each for each in said if each.author in writers), key=_time_of)
        followed.discussion_as_of = updated_at if is_settled else None

    async def _text_of_review(self, wait: Wait, review: replies.Review) -> str:
        parts = [review.text]
        for comment in await self._forge.line_comments(wait.number, review.id):
            if comment.author == review.author:  # On Gitea, anyone's reply joins the review that it answers.
                lines = "\n".join(comment.diff_hunk.splitlines()[-_HUNK_LINES:])
                parts.append(f"In {comment.path}, on the last of these lines:\n{lines}\n\n{comment.text}")
        return "\n\n".join(filter(None, parts))

    async def _text_of_check(self, wait: Wait, check: replies.FailedCheck) -> str:
        parts = [f"The check {check.name} failed.", check.summary[-_LOG_BYTES:], check.url]
        try:
            if log := await self._forge.end_of_log(check, wait.commit, _LOG_BYTES):
                parts.append(f"The end of its log:\n{without_colours(log).strip()}")
        except AtomicError as error:  # Logs expire, take a right of their own, and lie on a host that may be blocked.
            parts.append(f"Its log could not be read. {error}")
        return error_text("\n".join(filter(None, parts)))


def _id_of(happening: replies.Comment | replies.Review | replies.FailedCheck) -> str:
    if isinstance(happening, replies.FailedCheck):
        return happening.id
    return f"{type(happening).__name__.lower()}-{happening.id}"


def _time_of(said: replies.Comment | replies.Review) -> float:
    time = said.created_at if isinstance(said, replies.Comment) else said.submitted_at
    return time.timestamp() if time else math.inf
