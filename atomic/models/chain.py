"""The model that an agent is given: it retries, and falls back to the next."""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

import attrs
import trio

from atomic.models.failures import RequestFailed
from atomic.models.protocol import ContextOverflow, Delta, Effort, Model, ModelFailed, Request, Retrying
from atomic.models.rate_limits import Limits, RetryPolicy
from atomic.values.errors import Blocked
from atomic.values.messages import AssistantMessage


@attrs.frozen
class Link:
    model: Model
    limits: Limits
    effort: Effort | None = None
    login: str = "Check its key"
    """How to give its provider a key."""


@attrs.define(eq=False)
class Chain:
    """It stays with the model that last answered, whose prompt cache is the warm one."""

    links: Sequence[Link]
    policy: RetryPolicy

    @property
    def name(self) -> str:
        return self.links[0].model.name

    @property
    def context_window(self) -> int:
        return self.links[0].model.context_window

    @property
    def priced(self) -> bool:
        return self.links[0].model.priced

    @property
    def effort(self) -> Effort | None:
        return self.links[0].effort

    async def complete(self, request: Request, show: Callable[[Delta | Retrying], None]) -> AssistantMessage:
        links = self.links
        errors: list[Blocked | ModelFailed] = []
        for place, link in enumerate(links):
            if errors:
                show(Retrying(str(errors[-1]), 0, link.model.name))
            try:
                answer = await self._persist(link, request, show)
            except ContextOverflow:
                self.links = [*links[place:], *links[:place]]  # The agent compacts to fit this one.
                raise
            except (Blocked, ModelFailed) as error:
                errors.append(error)
            else:
                self.links = [*links[place:], *links[:place]]
                return answer
        _give_up(errors)

    async def _persist(
        self, link: Link, request: Request, show: Callable[[Delta | Retrying], None]
    ) -> AssistantMessage:
        retries = itertools.count()
        while True:
            try:
                return await _attempt(link, request, show)
            except RequestFailed as failure:
                passing = failure.kind in ("transient", "rate_limited") and not failure.final
                if not passing or (delay := self.policy.delay(next(retries), failure.retry_after)) is None:
                    raise _explain(link, failure) from None
                if failure.kind == "rate_limited":
                    link.limits.pause(delay)
                show(Retrying(str(failure), delay, link.model.name))
            await trio.sleep(delay)


async def _attempt(link: Link, request: Request, show: Callable[[Delta | Retrying], None]) -> AssistantMessage:
    """Makes one attempt. Its account is asked when its turn has come, since others spend while it waits."""
    account = request.account
    if account is None:
        async with link.limits.request():
            return await link.model.complete(request, show)
    async with contextlib.AsyncExitStack() as place:
        with account.track_request("queued"):
            await place.enter_async_context(link.limits.request(functools.partial(account.admit, link.model)))
        with account.track_request("sent"):
            return await link.model.complete(request, show)


def _explain(link: Link, failure: RequestFailed) -> Blocked | ModelFailed:
    name = link.model.name
    match failure.kind:
        case "auth_required":
            return Blocked("auth_required", f"{name} refused access ({failure}). {link.login}, then resume.")
        case "quota_exceeded":
            fix = "Add credit or raise the account's limit, then resume."
            return Blocked("quota_exceeded", f"{name} is out of quota ({failure}). {fix}")
        case "rate_limited":
            until = time.time() + (failure.retry_after or 60)
            when = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(until))
            fix = "Wait until then, or add a model to fallback_models."
            return Blocked("rate_limited", f"{name} is rate limited until {when} ({failure}). {fix}", until)
    return ModelFailed(f"{name} failed: {failure}")


def _give_up(errors: Sequence[Blocked | ModelFailed]) -> NoReturn:
    """A block can be resumed, so it wins over a failure; and the one that clears first wins over the rest."""
    if len(errors) == 1:
        raise errors[0]
    message = "\n".join(map(str, errors))
    if blocks := [error for error in errors if isinstance(error, Blocked)]:
        first = min(blocks, key=lambda block: block.until or float("inf"))
        raise Blocked(first.code, message, first.until)
    raise ModelFailed(message)
