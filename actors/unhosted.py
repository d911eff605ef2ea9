"""Carries out a request for a run that no process has: the decision's events are committed as they are."""

from collections.abc import Callable
from typing import TypeVar, cast

import msgspec

from atomic.actors.core import Ask
from atomic.actors.decisions import decide
from atomic.actors.handling import committed_reply
from atomic.actors.journal_writer import RunLog
from atomic.actors.requests import RunMessage
from atomic.actors.situation import Situation
from atomic.journal.events import Event

R = TypeVar("R")


class _CommitObserver(msgspec.Struct, frozen=True):
    on_commit: Callable[[list[Event]], None]

    def committed(self, events: list[Event]) -> None:
        self.on_commit(events)

    def log_failed(self) -> None:
        """Do nothing, because the request's own wait for its commit raises the failure."""

    def expects_more(self) -> bool:
        return False


async def request_unhosted(
    log: RunLog, request: Ask[R], clock: Callable[[], float], on_commit: Callable[[list[Event]], None]
) -> R:
    """Carry out a request, and return its reply. The caller holds the run's lease, and `on_commit` hears the events."""
    decision = decide(Situation(log.state, clock()), cast(RunMessage, request))
    with log.observed_by(_CommitObserver(on_commit)):
        for event in decision.events:
            log.append(event)
        return cast(R, await committed_reply(log, decision.reply))
