"""Brings a run that was read before up to date, so that following one costs only what is new in it."""

import contextlib

from atomic.actors.journal_writer import fill_quotes, in_thread
from atomic.control.host import Host
from atomic.journal.encoding import decode_events
from atomic.journal.events import Event, StepFinished
from atomic.journal.state import RunState
from atomic.journal.store import EVENTS, Owner, Store

MOST_NEWS = 2000
"""New events are folded on the event loop, so that no reader sees half of one. After more, the run is read afresh."""


RUNS_KEPT = 4
FoundRun = tuple[RunState, Owner | None]
"""A run and its owner. Others share the state, and it may move on at any checkpoint."""


def _recent_runs(_host: Host) -> dict[str, RunState]:
    """The last few runs that were looked at and are not hosted here, the latest last."""
    return {}


async def look_at(host: Host, selector: str) -> FoundRun:
    """Find a run for a caller that only reads, and may soon look again."""
    host.check_open()
    recent = host.feature(_recent_runs)
    found = None
    if recent and selector not in host.runs.value:
        found = await _caught_up(host, recent, selector)
    state, owner = found or await host.state_of(selector)
    recent.pop(state.run_id, None)
    if owner != host.owner:
        recent[state.run_id] = state
    if len(recent) > RUNS_KEPT:
        del recent[next(iter(recent))]
    return state, owner


async def _caught_up(host: Host, seen: dict[str, RunState], selector: str) -> tuple[RunState, Owner | None] | None:
    """As `Host.state_of`, or `None` in any case that is not plain."""
    listing = await host.find(selector)
    state = seen.get(listing.run_id)
    if state is None or state.created.project != listing.project or host.has(listing.run_id):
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
    """`None` if there is too much, or the history is another by now, as after an import."""
    rows = store.read(run_id, EVENTS, version - 1)
    if not 0 <= len(rows) - 1 <= MOST_NEWS:
        return None
    last, *news = decode_events(rows)
    fill_quotes(store, run_id, (event for event in news if isinstance(event, StepFinished)))
    return news if last.at == updated_at else None
