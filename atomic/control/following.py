"""Brings a run that was read before up to date, so that following one costs only what is new in it."""

import contextlib

from atomic.actors.writer import in_thread
from atomic.control.host import Host
from atomic.journal.events import Event, StepFinished, decode_events
from atomic.journal.state import RunState
from atomic.journal.store import EVENTS, Owner, Store

MOST_NEWS = 16
"""Each new event is a query of its own, so after more than this the run is read afresh."""


async def caught_up(host: Host, seen: dict[str, RunState], selector: str) -> tuple[RunState, Owner | None] | None:
    """As `Host.state_of`, or `None` in any case that is not plain."""
    listing = await host.find(selector)
    if not (state := seen.get(listing.run_id)) or host.has(listing.run_id):
        return None
    version = state.version
    with contextlib.suppress(Exception):  # Reading it afresh will name the damage.
        news = await in_thread(_news, host.store, state.run_id, version, state.updated_at)
        if news is not None:
            for event in news[state.version - version :]:  # Another caller may have been quicker.
                state.apply(event)
            return (state, listing.owner) if listing.owner or state.status != "running" else None
    seen.pop(state.run_id, None)
    return None


def _news(store: Store, run_id: str, version: int, updated_at: float) -> list[Event] | None:
    """`None` if the history is another by now, as after an import, or a result quotes a conversation."""
    count = store.count(run_id)
    if not version <= count <= version + MOST_NEWS:
        return None
    last, *news = decode_events([store.read_row(run_id, EVENTS, row) for row in range(version - 1, count)])
    quotes = any(isinstance(event, StepFinished) and event.quote for event in news)
    return news if last.at == updated_at and not quotes else None
