"""The steps that use a forge: they open a pull request, push to it, comment, and wait for what happens to it."""

import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import attrs

from atomic.actors.branch import current_step
from atomic.authoring.awaiting import must_be_awaited
from atomic.authoring.options import seconds
from atomic.delivery.checkout import Checkout
from atomic.delivery.event_wait import EventWait
from atomic.delivery.pushing import Pusher
from atomic.delivery.steps import DeliverySteps
from atomic.forge.stand_in import Published
from atomic.forge.values import Issue, PullRequestEvent
from atomic.forge.watching import Wait
from atomic.values.checking import check
from atomic.values.errors import Blocked, InvalidInput
from atomic.values.records import from_json
from atomic.values.secrets import fit_to_publish

T = TypeVar("T")


@attrs.frozen
class Opened:
    """The recorded result of `ctx.git.pull_request`."""

    url: str
    number: int
    branch: str
    base: str
    commit: str
    forge: str
    repository: str
    opened_at: float


class PullRequest:
    """A pull request that the run has opened. Each method is a step. Atomic never merges it.

    A step that finds the forge down, its rate limit spent or its token missing blocks the run, which can go on later.

    Attributes:
        url: The address of its page.
        number: Its number in the repository.
        branch: The run's own branch on the forge.
    """

    def __init__(self, steps: DeliverySteps, folder: Path, opened: Opened) -> None:
        self.url = opened.url
        self.number = opened.number
        self.branch = opened.branch
        self._steps = steps
        self._calls = steps.parts.calls
        self._folder = folder
        self._opened = opened
        self._commit = opened.commit
        self._seen: list[str] = []

    @must_be_awaited
    async def push(self) -> str | None:
        """Push the folder's new commits to the pull request, and return the id of the last. No commit is ever dropped.

        If the pull request has been merged or closed meanwhile, nothing is pushed, and it returns `None`.

        Raises:
            PushRefused: The run did not make one of the commits, one holds what `ctx.git.commit` refuses, or the
                branch has commits that the folder lacks. Those have then been fetched, as `origin/` and the `branch`.
            ShellFailed: The `pre-push` hook refused.
            ForgeError: The forge refused.
        """
        steps = self._steps

        async def push_if_open(checkout: Checkout) -> str | None:
            forge = steps.parts.services.forges.at(self._opened.forge, self._opened.repository)
            pull = await forge.pull(self.number)
            if pull is None or pull.state != "open":
                return None
            return await Pusher(steps, forge, checkout).push(self.branch, self._opened.base, may_create=False)

        async def work() -> str | None:
            checkout = await Checkout.around(steps.processes, self._folder)
            if stand_in := steps.parts.services.forge_stand_in:
                head = await checkout.commit_id("HEAD")
                stand_in.publish(_step_key(), Published("push", self.number, head))
                return head
            return await _unblocked(steps, lambda: push_if_open(checkout))

        pushed = await steps.take("push", work, self._folder, asked=self.number)
        self._commit = pushed or self._commit
        return pushed

    @must_be_awaited
    async def comment(self, text: str) -> None:
        """Comment on the pull request, in Markdown. After a kill there is one copy. It is no event of `next_event`.

        Raises:
            ForgeError: The forge refused.
            InvalidInput: The text is empty.
        """
        await post_comment(self._steps, self._folder, self.number, text, self._opened)

    @must_be_awaited
    async def next_event(self, *, timeout: float | None = None) -> PullRequestEvent:
        """Wait for the next failed check, review or comment, or for the pull request's end, and return it.

        Each is returned once, even if it came while the run was at work. Only the checks of the last push count, and
        only what people with write access say. Once it is merged or closed, every call returns that. With a worker,
        the run needs no process while it waits. Replay returns the same event, and cancellation ends the wait.

        Args:
            timeout: The most seconds to wait. The default is no limit.

        Raises:
            StepTimeout: Nothing happened in time.
        """
        limit = None if timeout is None else seconds(timeout, "timeout")
        opened, parts = self._opened, self._steps.parts
        wait = Wait(opened.forge, opened.repository, opened.number, opened.opened_at, self._commit, tuple(self._seen))
        recorded = await self._steps.wait(
            "next event", self.number, lambda branch: EventWait(branch, parts.recorder, parts.services, wait, limit)
        )
        event: PullRequestEvent = from_json(recorded, PullRequestEvent)
        self._seen.append(event.id)
        return event


async def open_pull_request(
    steps: DeliverySteps, folder: Path, title: str, body: str, base: str | None, draft: bool, allow: list[str]
) -> PullRequest:
    """Take the step of `ctx.git.pull_request`."""
    services = steps.parts.services

    async def publish(checkout: Checkout, branch: str) -> Opened:
        forge = await services.forges.of(folder)
        trigger = steps.parts.recorder.state.created.trigger
        target = base or (trigger and trigger.base) or await forge.default_branch()
        # An attempt that was cut off may have opened it, and since then it may have been merged.
        pull = await forge.pull_from(branch, target)
        pushed = None
        if pull is None:
            pushed = await Pusher(steps, forge, checkout).push(branch, target, may_create=True)
            pull = await forge.open_pull(branch, target, title, body, draft=draft)
        commit = pushed or await checkout.commit_id("HEAD")
        opened_at = pull.created_at.timestamp()
        return Opened(pull.html_url, pull.number, branch, target, commit, forge.url, forge.repository, opened_at)

    async def work() -> Opened:
        checkout = await Checkout.around(steps.processes, folder)
        words = re.findall(r"[a-z0-9]{1,20}", fit_to_publish(title).lower())[:5]
        branch = "atomic/" + "-".join([*words, _step_key()[:10]])
        stand_in = services.forge_stand_in
        if stand_in is None:
            return await _unblocked(steps, lambda: publish(checkout, branch))
        number = stand_in.open_pull_request(_step_key(), f"{title}\n\n{body}".strip())
        head = await checkout.commit_id("HEAD")
        return Opened(f"{stand_in.url}/pulls/{number}", number, branch, base or "", head, stand_in.url, "", 0.0)

    # With the run's id among the options, a fork opens its own pull request, and never pushes to its source's.
    asked = {"title": title, "body": body, "base": base, "draft": draft}
    opened = await steps.take("pull request", work, folder, asked=asked, options=steps.run_id, allow=allow)
    return PullRequest(steps, folder, opened)


async def read_issue(steps: DeliverySteps, folder: Path, number: int) -> Issue:
    """Take the step of `ctx.git.issue`."""
    services = steps.parts.services

    async def read() -> Issue:
        return await (await services.forges.of(folder)).issue(number)

    async def work() -> Issue:
        if stand_in := services.forge_stand_in:
            return Issue(number, f"<the title of issue {number}>", url=f"{stand_in.url}/issues/{number}")
        return await _unblocked(steps, read)

    return await steps.take("issue", work, folder, asked=number)


async def post_comment(steps: DeliverySteps, folder: Path, number: int, text: str, pull: Opened | None = None) -> None:
    """Take a step that comments once on an issue of the folder's forge, or on the pull request `pull`."""
    if not check(text, str, "A comment").strip():
        raise InvalidInput("A comment cannot be empty.")

    async def post() -> None:
        forges = steps.parts.services.forges
        forge = forges.at(pull.forge, pull.repository) if pull else await forges.of(folder)
        await forge.comment_once(number, text, _step_key())

    async def work() -> None:
        if stand_in := steps.parts.services.forge_stand_in:
            stand_in.publish(_step_key(), Published("comment", number, text))
        else:
            await _unblocked(steps, post)

    await steps.take("comment", work, folder, asked={"number": number, "text": text})


def _step_key() -> str:
    return current_step().idempotency_key.partition(":")[2]


async def _unblocked(steps: DeliverySteps, attempt: Callable[[], Awaitable[T]]) -> T:
    """Return the attempt's result. What waiting or a login would cure blocks the run, and fails no step."""
    while True:
        try:
            return await attempt()
        except Blocked as block:
            reason = block
        await steps.parts.activity.block(reason, current_step().index)
