"""The model that an agent is given: it retries a request, and then falls back to the next model."""

import functools
import math
import time
from collections.abc import Callable, Sequence

import msgspec
import trio

from atomic.models.failures import RequestFailed
from atomic.models.outages import Outage
from atomic.models.protocol import ContextOverflow, Delta, Effort, Model, ModelFailed, Request, Retrying
from atomic.models.rate_limits import Limits, RetryPolicy
from atomic.values.errors import Blocked
from atomic.values.messages import AssistantMessage
from atomic.values.terminal import one_line

REFUSED_TO_ANSWER = "refused to answer"
"""The words that tell a refusal, which is the model's own doing, from the other failures of a request."""
_USUAL_RATE_LIMIT_SECONDS = 60


class Link(msgspec.Struct, frozen=True):
    """One model of a chain, with the limits of its provider."""

    model: Model
    limits: Limits
    outage: Outage
    effort: Effort | None = None
    login_advice: str = "Check its key"
    """How to give its provider a key."""
    dearer_above: Callable[[], int | None] = lambda: None
    """Looks up the tokens of input above which its price rises, which takes the slow list of prices."""


class Chain(msgspec.Struct, eq=False):
    """A model and its fallbacks. The one that last answered comes first, since its prompt cache is the warm one."""

    links: Sequence[Link]
    policy: RetryPolicy
    clock: Callable[[], float]
    """Gives the time of day, from which the end of a rate limit is counted."""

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
        """The thinking level of the first model, if it has one."""
        return self.links[0].effort

    @property
    def dearer_above(self) -> int | None:
        """The tokens of input above which the first model bills a whole request at a higher rate, if it does."""
        return self.links[0].dearer_above()

    async def complete(self, request: Request, show: Callable[[Delta | Retrying], None]) -> AssistantMessage:
        """Return the answer of the first model that gives one. A refusal counts as one only from the last model.

        Raises:
            ContextOverflow: The conversation is too large for the model that is now first.
            Blocked: No model answered, and one could after a login, a payment or a wait.
            ModelFailed: No model answered, for any other reason.
        """
        links = self.links
        errors: list[Blocked | ModelFailed] = []
        for index, link in enumerate(links):
            if errors:
                show(Retrying(str(errors[-1]), 0, link.model.name))
            starting_here = [*links[index:], *links[:index]]
            try:
                answer = await self._complete_with_retries(link, request, show)
            except ContextOverflow:
                self.links = starting_here  # The agent compacts the conversation to fit this model.
                raise
            except (Blocked, ModelFailed) as error:
                errors.append(error)
            else:
                if answer.stop != "refusal" or link is links[-1]:
                    self.links = starting_here
                    return answer
                if request.account:  # It is billed, and will not be recorded.
                    await request.account.charge(link.model.name, answer.usage)
                reason = one_line(answer.text[-500:], 500) or "no reason given"
                errors.append(ModelFailed(f"{link.model.name} {REFUSED_TO_ANSWER}: {reason}"))
        raise _combined(errors)

    async def _complete_with_retries(
        self, link: Link, request: Request, show: Callable[[Delta | Retrying], None]
    ) -> AssistantMessage:
        retries = 0
        while True:
            try:
                answer = await _attempt(link, request, show)
            except RequestFailed as failure:
                if failure.outage:
                    link.outage.note_failure(self.clock())
                delay = None
                if failure.kind in ("transient", "rate_limited") and not failure.final:
                    delay = self.policy.delay(retries, failure.retry_after)
                if delay is None:
                    raise self._final_error(link, failure) from None
                if failure.kind == "rate_limited":
                    link.limits.pause(delay)
                show(Retrying(str(failure), delay, link.model.name))
            else:
                link.outage.end()
                return answer
            retries += 1
            await trio.sleep(delay)

    def _final_error(self, link: Link, failure: RequestFailed) -> Blocked | ModelFailed:
        """Return the error for a model that is not tried again, with what the user can do about it."""
        name = link.model.name
        match failure.kind:
            case "auth_required":
                message = f"{name} refused access ({failure}). {link.login_advice}, then resume."
                return Blocked("auth_required", message, backend=name.partition("/")[0])
            case "quota_exceeded":
                advice = "Add credit or raise the account's limit, then resume."
                return Blocked("quota_exceeded", f"{name} is out of quota ({failure}). {advice}")
            case "rate_limited":
                until = self.clock() + (failure.retry_after or _USUAL_RATE_LIMIT_SECONDS)
                when = _local_time(until)
                advice = "Wait until then, or add a model to fallback_models."
                return Blocked("rate_limited", f"{name} is rate limited until {when} ({failure}). {advice}", until)
            case "transient" if failure.outage:
                next_try = link.outage.next_try(self.clock(), self.policy.outage_ms / 1000, failure.retry_after)
                if next_try is not None:
                    advice = "Wait, or add a model to fallback_models."
                    return Blocked("unavailable", f"{name} is unavailable ({failure}). {advice}", next_try)
                if self.policy.outage_ms:
                    since = f"since {_local_time(link.outage.began)}"
                    return ModelFailed(f"{name} has been unavailable {since}, and retry.outageMs is used up: {failure}")
        return ModelFailed(f"{name} failed: {failure}")


def _local_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(moment))


async def _attempt(link: Link, request: Request, show: Callable[[Delta | Retrying], None]) -> AssistantMessage:
    """Make one attempt. Its account is asked only when its turn has come, since others spend while it waits."""
    account = request.account
    if account is None:
        async with link.limits.request():
            return await link.model.complete(request, show)
    with account.track_request("queued"):
        async with (
            # This comes first, so that a wait for one run's cap takes no place from the provider's other runs.
            account.reserve(link.model.name, request) as settle,
            link.limits.request(functools.partial(account.admit, link.model)),
        ):
            with account.track_request("sent"):
                answer = await link.model.complete(request, show)
            if settle:
                settle(answer.usage)
    return answer


def _combined(errors: Sequence[Blocked | ModelFailed]) -> Blocked | ModelFailed:
    """Return one error for all the models. A block can be resumed, so it wins, and the one that clears first."""
    if len(errors) == 1:
        return errors[0]
    message = "\n".join(map(str, errors))
    blocks = [error for error in errors if isinstance(error, Blocked)]
    if not blocks:
        return ModelFailed(message)
    first = min(blocks, key=lambda block: block.until or math.inf)
    return Blocked(first.code, message, first.until, backend=first.backend)
