"""The one way to follow runs. Every subscription, `wait`, hook and trace is derived from this module.

A run that is hosted here is followed in memory. The events of any other run are read from the store, which is polled.
Where its owner's socket can be reached, that says when to read, and carries the pieces that agents stream.
"""

import contextlib
import math
import typing
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence

import msgspec
import trio

from atomic.actors.core import Watched, unwrapped
from atomic.actors.journal_writer import in_thread
from atomic.control.host import Host, Hosted
from atomic.control.reading import FoundRun, look_at, read_events
from atomic.control.stage_events import StageEvent, StoredMessages, live_events
from atomic.control.table import OPERATIONS
from atomic.control.updates import Update, listening, update_for_commit
from atomic.journal.events import Event
from atomic.journal.state import RunState
from atomic.journal.store import Owner
from atomic.values.errors import AtomicError, WorkflowRunNotFoundError, WorkflowRunStorageError

FIRST_POLL_INTERVAL = 0.005
POLL_INTERVAL = 0.2
"""The seconds between two polls of the store grow from the first of these to the second."""
IDLE_INTERVAL = 60.0
"""Seconds after which a follower that has heard nothing checks that its runtime is still open."""
LAST_PIECES_TIMEOUT = 2.0
"""Seconds to wait for each further piece from a process that no longer has the run, and may be frozen."""
MOST_BUFFERED_EVENTS = 1 << 16
"""A follower that is further behind than this gets its events from the store."""


class StreamEnded:
    """The run's owner has streamed its last piece. More come only if a process takes the run again."""


class _Poller:
    """Decides when a follower looks again. Nothing else waits to poll the store for a run."""

    def __init__(self) -> None:
        self._woken = trio.Event()
        self._interval = FIRST_POLL_INTERVAL
        self._due = trio.current_time() + FIRST_POLL_INTERVAL

    def wake(self) -> None:
        self._woken.set()

    def postpone(self, seconds: float) -> None:
        """Let at least this long pass before the next poll."""
        self._due = max(self._due, trio.current_time() + seconds)

    async def wait(self, *, poll: bool) -> bool:
        """Wait for `wake`, or with `poll` at most until a poll is due. Return whether one is."""
        with trio.move_on_at(self._due if poll else trio.current_time() + IDLE_INTERVAL):
            await self._woken.wait()
        self._woken = trio.Event()
        if not poll or trio.current_time() < self._due:
            return False
        self._interval = min(POLL_INTERVAL, self._interval * 1.5)
        self._due = trio.current_time() + self._interval
        return True


class _Position:
    """How far a follower has got in one run. It gives each event once, from memory or else from the store."""

    def __init__(self, host: Host, run_id: str, since: int | None, *, events: bool) -> None:
        self._host = host
        self._run_id = run_id
        self._version = since
        self._wants_events = events
        self._buffer: list[Event] = []
        """Events that this process has committed, and that directly follow `_version`."""
        self._heard: Update | None = None
        """The last that this process has said of the run since the previous `read`."""
        self._store_may_be_newer = False
        self._stored_state: RunState | None = None

    def hear(self, update: Update) -> None:
        """Take note of a commit or a release in this process."""
        self._heard = update
        self._stored_state = None
        if not (self._wants_events and update.events):
            return
        start = update.version - len(update.events)
        if self._version is None:
            self._version = start
        elif start != self._version + len(self._buffer) or update.events[-1].at != update.state.updated_at:
            return  # Other events lie before or after these, and only the store has those.
        if len(self._buffer) < MOST_BUFFERED_EVENTS:
            self._buffer += update.events

    async def read(self) -> Update:
        """Return the run as it is now, with the events since the previous call."""
        latest = await self._look()
        state = latest.state
        start = state.version if self._version is None else self._version
        end = max(start, state.version)
        events = self._buffer
        self._version = end
        self._buffer = []
        if self._wants_events and start + len(events) != end:
            events = await in_thread(read_events, self._host.store, self._run_id, start, end)
        return msgspec.structs.replace(latest, events=events, version=end)

    def distrust_memory(self) -> None:
        """Make the next `read` ask the store, since another process may have had the run after this one."""
        self._store_may_be_newer = True

    async def _look(self) -> Update:
        heard = self._heard
        must_ask_store = self._store_may_be_newer
        self._heard = None
        self._store_may_be_newer = False
        if heard and not must_ask_store:
            return heard
        state, owner = await look_at(self._host, self._run_id, self._stored_state)
        if self._heard:  # A commit during the look is newer than what the look found.
            return await self._look()
        self._stored_state = None if owner == self._host.owner else state
        return msgspec.structs.replace(heard or update_for_commit(self._host, state, ()), state=state, owner=owner)


# One run.


_Item = Update | StageEvent | StreamEnded


@contextlib.asynccontextmanager
async def follow(
    host: Host, run_id: str, since: int | None = None, *, events: bool = True
) -> AsyncIterator[trio.abc.ReceiveChannel[Update]]:
    """Follow a run's committed events, wherever it is and whoever takes it next, until the runtime closes.

    Use it as `async with follow(host, run_id) as updates`. The first update comes at once, and another whenever the
    run has new events or a new owner. A slow reader gets fewer and larger updates, and never slows the run.

    Args:
        run_id: The run's id, its first 8 characters, or its key.
        since: The version after which to give events, or 0 for all. The default is the version at the first update.
        events: Whether to fill in `Update.events`. A reader that needs only the state saves reading them.

    Raises:
        WorkflowRunNotFoundError: There is no such run, or it has been deleted meanwhile.
    """
    follower = _RunFollower(host, await host.resolve(run_id), since, events=events)
    with unwrapped():
        async with trio.as_safe_channel(follower.items)() as updates:
            yield typing.cast(trio.abc.ReceiveChannel[Update], updates)  # Without pieces it gives nothing else.


@contextlib.asynccontextmanager
async def follow_with_pieces(
    host: Host, run_id: str, since: int | None = None, *, stage: int | None = None, events: bool = True
) -> AsyncIterator[trio.abc.ReceiveChannel[_Item]]:
    """Follow a run as `follow` does, and also give what its agents stream, or only the stage with this index.

    Under each owner, one stage's pieces begin with a snapshot of it. An owner that cannot be reached gives whole
    messages and no deltas.
    """
    follower = _RunFollower(host, await host.resolve(run_id), since, events=events, pieces=True, stage=stage)
    with unwrapped():
        async with trio.as_safe_channel(follower.items)() as items:
            yield items


class _RunFollower:
    """Follows one run under one owner after another, and merges its commits with each owner's pieces."""

    def __init__(
        self,
        host: Host,
        run_id: str,
        since: int | None,
        *,
        events: bool,
        pieces: bool = False,
        stage: int | None = None,
    ) -> None:
        self._host = host
        self._run_id = run_id
        self._wants_pieces = pieces
        self._stage = stage
        self._position = _Position(host, run_id, since, events=events)
        self._poller = _Poller()
        self._latest: Watched[Update]
        """The result of the last look, whether or not it had anything new."""
        self._owner_has_left = False
        self._waiting_for_piece = trio.CancelScope()

    def _hear(self, update: Update) -> None:
        if update.state.run_id == self._run_id:
            self._position.hear(update)
            self._poller.wake()

    async def items(self) -> AsyncGenerator[_Item, None]:
        with listening(self._host, self._hear):
            self._latest = Watched(await self._position.read())
            while not self._host.closed:
                owner = self._latest.value.owner
                hosted = self._host.runs.value.get(self._run_id)
                yield self._latest.value
                self._owner_has_left = False
                send, receive = trio.open_memory_channel[_Item](0)
                with unwrapped():
                    async with trio.open_nursery() as nursery:
                        if self._wants_pieces:
                            nursery.start_soon(self._send_pieces, send.clone(), owner, hosted)
                        nursery.start_soon(self._send_updates, send, owner, hosted)
                        async for item in receive:
                            yield item

    async def _send_updates(
        self, send: "trio.MemorySendChannel[_Item]", owner: Owner | None, hosted: Hosted | None
    ) -> None:
        """Send updates while this owner has the run. The update that ends that is left in `_latest`."""
        host = self._host
        async with send, trio.open_nursery() as nursery:
            if owner and owner != host.owner:
                nursery.start_soon(self._wake_at_commits_of, owner)
            while True:
                await self._poller.wait(poll=hosted is None)
                if host.closed:
                    break
                previous = self._latest.value
                update = await self._position.read()
                self._latest.set(update)
                if update.owner != owner or update.released or host.runs.value.get(self._run_id) is not hosted:
                    break
                if update.version != previous.version:
                    await send.send(update)
            self._owner_has_left = True
            self._waiting_for_piece.deadline = trio.current_time() + LAST_PIECES_TIMEOUT
            self._latest.touch()
            nursery.cancel_scope.cancel()

    async def _wake_at_commits_of(self, owner: Owner) -> None:
        from atomic.control.forwarding import reach

        with contextlib.suppress(AtomicError):  # Polling finds the same commits, a little later.
            async with reach(owner, "program") as client:
                frames = client.items(OPERATIONS["observe"], {"runId": self._run_id, "brief": True})
                async with contextlib.aclosing(frames):
                    async for _frame in frames:
                        self._poller.wake()
        self._poller.wake()

    async def _send_pieces(
        self, send: "trio.MemorySendChannel[_Item]", owner: Owner | None, hosted: Hosted | None
    ) -> None:
        async with send:
            if hosted:
                async with contextlib.aclosing(live_events(self._host.store, hosted, self._stage)) as pieces:
                    async for piece in pieces:
                        await send.send(piece)
            elif not await self._send_pieces_from_socket(send, owner):
                await self._send_pieces_from_store(send, owned=owner is not None)
            await send.send(StreamEnded())

    async def _send_pieces_from_socket(self, send: "trio.MemorySendChannel[_Item]", owner: Owner | None) -> bool:
        """Pass on what another process streams. Return whether it gave anything."""
        if owner is None or owner == self._host.owner:
            return False
        from atomic.control.forwarding import reach

        state = self._latest.value.state
        stage_id = None if self._stage is None else state.node_id(state.nodes[self._stage])
        gave_pieces = False
        with contextlib.suppress(AtomicError):
            async with reach(owner, "program") as client:
                pieces = client.items(OPERATIONS["stream"], {"runId": self._run_id, "stageId": stage_id})
                async with contextlib.aclosing(pieces):
                    while piece := await self._next_piece(pieces):
                        gave_pieces = True
                        await send.send(piece)
        return gave_pieces

    async def _next_piece(self, pieces: AsyncGenerator[StageEvent, None]) -> StageEvent | None:
        timeout = LAST_PIECES_TIMEOUT if self._owner_has_left else math.inf
        self._waiting_for_piece = trio.move_on_after(timeout)
        with self._waiting_for_piece:
            return await anext(pieces, None)
        return None

    async def _send_pieces_from_store(self, send: "trio.MemorySendChannel[_Item]", *, owned: bool) -> None:
        messages = StoredMessages(self._host.store, self._stage)
        while True:
            seen = self._latest.value
            is_last = self._owner_has_left or not owned
            for piece in await messages.read(seen.state, owned=not is_last):
                await send.send(piece)
            if is_last:
                return
            while self._latest.value is seen and not self._owner_has_left:
                await self._latest.changed()


async def follow_until_stopped(host: Host, run_id: str, is_being_asked: Callable[[str], bool]) -> FoundRun | None:
    """Wait until a run has ended or can go no further alone. This follows only its status, and so costs little.

    Return the run as it was then, since a second look might find it at work again, or `None` if no process has it.
    `is_being_asked` tells whether this process is putting one of a run's questions to a person.
    """
    # This is not built on `follow`, which wakes at every commit and folds the events of a run that is elsewhere.
    # Every run is waited for, so this wakes only when the status changes, and polls only the run's listing.
    poller = None
    while True:
        hosted = host.runs.value.get(run_id)
        if hosted:
            while not (hosted.released or _needs_outside_help(hosted, is_being_asked)):
                await hosted.log.turned.changed()
            if hosted.log.failure:
                raise hosted.log.failure
            state = hosted.log.state
            if not hosted.released:
                return state, host.owner
            if state.final or not await host.awaits_worker(run_id):
                return state, None
        listing = await host.find(run_id)
        if listing.owner is None and not await host.awaits_worker(run_id):
            return None
        if listing.owner not in (None, host.owner) and listing.status in ("waiting", "paused"):
            state, owner = await look_at(host, run_id)
            if state.status == "paused" or _waits_for_outside(state):
                return state, owner
        if run_id not in host.runs.value:
            poller = poller or _Poller()
            await poller.wait(poll=True)


def _waits_for_outside(state: RunState) -> bool:
    return state.status == "waiting" and not state.open_waits("timer")


def _needs_outside_help(hosted: Hosted, is_being_asked: Callable[[str], bool]) -> bool:
    state = hosted.log.state
    if state.status != hosted.log.status or hosted.stopping:  # Its status is about to change.
        return False
    return state.status == "paused" or (_waits_for_outside(state) and not is_being_asked(state.run_id))


# Many runs.


async def follow_project(
    host: Host, *, here: bool = False, events: bool = True
) -> AsyncGenerator[Sequence[Update], None]:
    """Follow this process's runs and, unless `here` is set, all others of its project. Use `contextlib.aclosing`.

    The first batch comes at once, and has each run that has an owner. A later batch has the runs that have changed.
    """
    from atomic.control.project_index import ProjectIndex

    positions: dict[str, _Position] = {}
    changed: dict[str, None] = {}  # A set that keeps its order.
    poller = _Poller()
    index = None if here else ProjectIndex(host.store, host.project, host.services.clock())

    def position_of(run_id: str, since: int | None) -> _Position:
        if run_id not in positions:
            positions[run_id] = _Position(host, run_id, since, events=events)
        return positions[run_id]

    def hear(update: Update) -> None:
        run_id = update.state.run_id
        is_new = index is not None and index.note_run(run_id, update.state.created.at)
        position_of(run_id, 0 if is_new else None).hear(update)
        changed[run_id] = None
        poller.wake()

    async def poll(index: ProjectIndex) -> None:
        began = trio.current_time()
        for change in await index.changes(skip=host.runs.value):
            position = position_of(change.run_id, change.since)
            if change.is_news:
                position.distrust_memory()
                changed[change.run_id] = None
        poller.postpone(10 * (trio.current_time() - began))  # A large project is polled less often.

    async def read_changed() -> list[Update]:
        run_ids = list(changed)
        changed.clear()
        updates = []
        for run_id in run_ids:
            try:
                update = await positions[run_id].read()
            except (WorkflowRunNotFoundError, WorkflowRunStorageError):
                continue  # A run that is deleted or damaged does not hide the others.
            updates.append(update)
            if update.owner is None and run_id not in changed:
                if here or update.state.final:
                    del positions[run_id]
                else:  # Keep its version, and free its state.
                    positions[run_id] = _Position(host, run_id, update.version, events=events)
        return updates

    with listening(host, hear):
        for run_id, hosted in host.runs.value.items():
            position_of(run_id, hosted.log.state.version)
            changed[run_id] = None
        if index:
            await poll(index)
        yield await read_changed()
        while True:
            is_due = await poller.wait(poll=index is not None)
            if host.closed:
                return
            if index and is_due:
                await poll(index)
            updates = await read_changed()
            if updates:
                yield updates
