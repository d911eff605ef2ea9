"""What a follower is told of a run, and how this process's own commits and releases become that."""

import contextlib
from collections.abc import Callable, Sequence

import msgspec

from atomic.control.host import Host, Hosted
from atomic.journal.events import Event
from atomic.journal.state import RunState
from atomic.journal.store import Owner
from atomic.values.errors import AtomicError


class Update(msgspec.Struct):
    """What has happened to a run since the last update."""

    state: RunState
    """The run. Others share this object, so it may already be past `version`."""
    owner: Owner | None
    events: Sequence[Event]
    """The events that were committed, in order."""
    version: int
    """How many events the run had after the last of these. Give it as `since` to go on from here."""
    session: str | None
    """The chat that launched or resumed the run."""
    released: bool = False
    """Whether this process has just let the run go."""
    failure: AtomicError | None = None
    """Why it had to, if it lost the lease or could not write to the journal."""


def update_for_commit(host: Host, state: RunState, events: Sequence[Event]) -> Update:
    """Return the update for events that this process has just committed."""
    hosted = host.runs.value.get(state.run_id)
    if hosted:
        return Update(state, host.owner, events, state.version, hosted.session)
    return Update(state, None, events, state.version, state.created.session)


def update_for_release(hosted: Hosted) -> Update:
    """Return the update for a run that this process has just let go."""
    state = hosted.log.state
    return Update(state, None, (), state.version, hosted.session, released=True, failure=hosted.log.failure)


def listening(host: Host, listener: Callable[[Update], None]) -> contextlib.AbstractContextManager[None]:
    """Return a block in which `listener` hears each commit and release in this process, before any waiter wakes."""

    def committed(state: RunState, events: list[Event]) -> None:
        if events:
            listener(update_for_commit(host, state, events))

    def released(hosted: Hosted) -> None:
        listener(update_for_release(hosted))

    return host.watching(committed, released)
