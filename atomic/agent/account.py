"""Holds every attempt at a model request to the host's budgets."""

import weakref
from contextlib import AbstractContextManager

from atomic.agent.desk import Desk
from atomic.agent.entries import AttemptCharged
from atomic.agent.protocol import BudgetSpent
from atomic.models.protocol import Model, RequestPhase
from atomic.values.usage import Usage


class HostAccount:
    def __init__(self, desk: Desk) -> None:
        self._desk: Desk = weakref.proxy(desk)  # A model that keeps its requests must not keep a finished stage.

    async def admit(self, model: Model) -> None:
        await self._desk.host.admit(model.name, priced=model.priced)

    def track_request(self, phase: RequestPhase) -> AbstractContextManager[None]:
        return self._desk.host.track_request(phase)

    async def charge(self, model: str, usage: Usage) -> None:
        await self._desk.host.record(self._desk.conversation.add(AttemptCharged()), usage=usage, model=model)


class WrapUpAccount(HostAccount):
    """Lets one paid attempt start after the run's budget is spent. A batch's cap makes no such exception."""

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.charged = False

    async def admit(self, model: Model) -> None:
        shared = self._desk.services.shared_cap
        if self.charged or (shared and not shared.allows(model.name, priced=model.priced)):
            raise BudgetSpent

    async def charge(self, model: str, usage: Usage) -> None:
        self.charged = True
        await super().charge(model, usage)
