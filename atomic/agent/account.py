"""Holds every attempt at a model request to the host's budgets."""

import weakref

from atomic.agent.desk import Desk
from atomic.agent.entries import Note
from atomic.models.protocol import Model
from atomic.values.usage import Usage


class HostAccount:
    def __init__(self, desk: Desk) -> None:
        self._desk: Desk = weakref.proxy(desk)  # A model that keeps its requests must not keep a finished stage.

    async def admit(self, model: Model) -> None:
        await self._desk.host.admit(model.name, priced=model.priced)

    async def charge(self, model: str, usage: Usage) -> None:
        await self._desk.host.record(self._desk.conversation.add(Note("unanswered")), usage=usage, model=model)
