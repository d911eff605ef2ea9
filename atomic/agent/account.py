"""Holds every attempt at a model request, retries and fallbacks included, to the budgets of the agent's owner."""

import weakref
from contextlib import AbstractContextManager

import msgspec

from atomic.agent.entries import AttemptCharged
from atomic.agent.protocol import AgentOwner, BudgetSpent
from atomic.agent.recorder import ConversationRecorder
from atomic.models.protocol import Account, Model, Request, RequestPhase, Reservation
from atomic.values.budget import SharedCap
from atomic.values.usage import Usage


class OwnerAccount(msgspec.Struct, frozen=True, weakref=True):
    """Asks the owner before each attempt, and records what an attempt cost if it gave no reply."""

    _owner: AgentOwner
    _recorder: ConversationRecorder

    def reserve(self, model: str, request: Request) -> Reservation:
        return self._owner.reserve(model, request)

    async def admit(self, model: Model) -> None:
        await self._owner.admit(model.name, priced=model.priced)

    def track_request(self, phase: RequestPhase) -> AbstractContextManager[None]:
        return self._owner.track_request(phase)

    async def charge(self, model: str, usage: Usage) -> None:
        await self._recorder.record(AttemptCharged(), usage=usage, model=model)


class WrapUpAccount(msgspec.Struct, weakref=True):
    """Lets one paid attempt start after the run's budget is spent. A batch's cap makes no such exception."""

    _account: Account
    _shared_cap: SharedCap | None
    charged: bool = False

    def reserve(self, model: str, request: Request) -> Reservation:
        return self._account.reserve(model, request)

    async def admit(self, model: Model) -> None:
        if self.charged:
            raise BudgetSpent
        if self._shared_cap and not self._shared_cap.allows(model.name, priced=model.priced):
            raise BudgetSpent

    def track_request(self, phase: RequestPhase) -> AbstractContextManager[None]:
        return self._account.track_request(phase)

    async def charge(self, model: str, usage: Usage) -> None:
        self.charged = True
        await self._account.charge(model, usage)


def weakly(account: Account) -> Account:
    """Return the account to put in a request. A model that keeps its requests must not keep a finished stage alive."""
    proxy: Account = weakref.proxy(account)
    return proxy
