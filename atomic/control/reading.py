"""Reads runs without taking them. A run that was read before costs only what is new in it."""

import contextlib
from collections.abc import Iterable

import attrs

from atomic.actors.journal_writer import fill_quotes, in_thread
from atomic.control.host import Host
from atomic.control.node_views import Graph
from atomic.control.views import RunView
from atomic.journal.encoding import decode_events
from atomic.journal.events import Event, Steered, StepFinished
from atomic.journal.state import Node, RunState
from atomic.journal.statuses import ENDED
from atomic.journal.store import EVENTS, Owner, Store

MOST_NEW_EVENTS = 2000
"""New events are folded on the event loop, so that no reader sees half of one. After more, the run is read afresh."""
RUNS_KEPT = 4
"""How many runs of other processes a host keeps in memory, in case they are looked at again."""

FoundRun = tuple[RunState, Owner | None]
"""A run and its owner. Others share the state, and it may move on at any checkpoint."""


def _recent_runs(_host: Host) -> dict[str, RunState]:
    """Make a host's cache of the runs that were last looked at and are not hosted there, the latest last."""
    return {}


async def look_at(host: Host, selector: str, earlier: RunState | None = None) -> FoundRun:
    """Return a run and its owner, for a caller that only reads and may soon look again.

    `earlier` is what a previous call returned for this run while it was not hosted here. It is brought up to date.
    """
    host.check_open()
    recent = host.feature(_recent_runs)
    if earlier:
        recent[earlier.run_id] = earlier
    found = None
    if recent and selector not in host.runs.value:
        found = await _bring_up_to_date(host, recent, selector)
    state, owner = found or await host.state_of(selector)
    recent.pop(state.run_id, None)
    if owner != host.owner:
        recent[state.run_id] = state
    while len(recent) > RUNS_KEPT:
        del recent[next(iter(recent))]
    return state, owner


async def _bring_up_to_date(host: Host, recent: dict[str, RunState], selector: str) -> FoundRun | None:
    """Apply a cached run's new events and return it. Return `None` if the run has to be read afresh."""
    listing = await host.find(selector)
    state = recent.get(listing.run_id)
    if state is None or state.created.project != listing.project or host.has(listing.run_id):
        return None
    version = state.version
    with contextlib.suppress(Exception):  # Reading it afresh will name the damage.
        events = await in_thread(_read_new_events, host.store, state.run_id, version, state.updated_at)
        if events is not None:
            for event in events[state.version - version :]:  # Another caller may have applied some meanwhile.
                state.apply(event)
            if state.status == "running" and not listing.owner:  # A process may have taken it since the listing.
                listing = await host.find(state.run_id)
            return state, listing.owner
    recent.pop(state.run_id, None)
    return None


def _read_new_events(store: Store, run_id: str, version: int, updated_at: float) -> list[Event] | None:
    """Return the events after `version`, or `None` if there are too many or an import has replaced the history."""
    rows = store.read(run_id, EVENTS, version - 1)
    if not 0 <= len(rows) - 1 <= MOST_NEW_EVENTS:
        return None
    last_known, *events = _decode(store, run_id, rows)
    return events if last_known.at == updated_at else None


def read_events(store: Store, run_id: str, start: int, end: int) -> list[Event]:
    """Return the events that took a run from the version `start` to the version `end`. This blocks."""
    return _decode(store, run_id, store.read(run_id, EVENTS, start)[: end - start])


def _decode(store: Store, run_id: str, rows: list[bytes]) -> list[Event]:
    events = decode_events(rows)
    fill_quotes(store, run_id, (event for event in events if isinstance(event, StepFinished)))
    return events


async def view_with_nodes(host: Host, state: RunState, owner: Owner | None, nodes: Iterable[Node]) -> RunView:
    """Return the view of a run with these of its nodes, each with its count of queued messages."""
    owned = owner is not None and not state.final
    run = attrs.evolve(host.view(state, owner, nodes=False), nodes=Graph(state, owned=owned).views(nodes))
    if state.plan:
        from atomic.control.plan_views import upcoming_nodes  # Most runs are no plans.

        run = attrs.evolve(run, upcoming=upcoming_nodes(state, state.plan))
    for view in run.nodes:
        node = state.nodes[view.index]
        if node.inbox:
            view.queued = len(await queued_messages(host.store, state, node, owned=owned))
    return run


async def queued_messages(store: Store, state: RunState, node: Node, *, owned: bool) -> list[Steered]:
    """Return the messages that wait for a stage whose agent is closed. An open agent streams its own queue."""
    at_work = owned and node.status == "running"
    messages = [message for message in node.inbox if message.id not in state.withdrawn]
    if at_work or node.status in ENDED or not messages:
        return []
    from atomic.agent.conversation import Conversation

    already_read = Conversation(await in_thread(store.read, state.run_id, node.index)).branch.inputs
    return [message for message in messages if message.id not in already_read]
