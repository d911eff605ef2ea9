"""The root of the actor tree: the journal's writer, and the runs that this process holds."""

import contextlib
import functools
import os
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import attrs
import trio

from atomic.actors.core import ActorGone, Ref, Supervisor, Watched
from atomic.actors.core.supervisor import run_service
from atomic.actors.journal_writer import JournalWriter, RunLog, in_thread, read_state
from atomic.actors.requests import Halt, Outcome, Resume, RunMessage
from atomic.actors.run import Run
from atomic.actors.unhosted import handle_unhosted
from atomic.agent.services import Services
from atomic.authoring.calling import run_body
from atomic.authoring.definition import Workflow
from atomic.control.endpoint import Endpoint
from atomic.control.views import RunView, run_view
from atomic.journal.codec import Codec
from atomic.journal.events import Event
from atomic.journal.state import RunState
from atomic.journal.store import Lease, Listing, Owner, Store, Write
from atomic.system.sockets import socket_folder
from atomic.values.errors import (
    AtomicError,
    WorkflowRunControlError,
    WorkflowRunControlUnavailableError,
    WorkflowRunNotFoundError,
    WorkflowRunStorageError,
)
from atomic.values.records import dump, to_json

if TYPE_CHECKING:
    from atomic.authoring.discovery.registry import Registry
    from atomic.fork.lineage import Lineage


def due_time(state: RunState) -> float | None:
    """From when a worker should take a run that nobody has."""
    if state.status in ("pending", "running"):
        return state.created.at - 60  # Oldest first, and at once even if this host's clock is ahead.
    if state.final or not state.last.until:
        return None
    return {"waiting": state.last.until - 1, "blocked": state.last.until}.get(state.status)  # Its timer does the rest.


def summary_of(state: RunState) -> tuple[bytes, float | None, bool]:
    """The `release`, `due` and `asking` of a write that lets the run go."""
    view = run_view(state, None)
    return dump(to_json(view, compact=True)), due_time(state), bool(view.awaiting_input)


T = TypeVar("T")


class Elsewhere(Exception):
    """Another process has the run. The operation is sent there, and tried afresh if that process has let go."""

    def __init__(self, run_id: str, owner: Owner) -> None:
        self.run_id = run_id
        self.owner = owner


@attrs.define(eq=False, repr=False)
class Hosted:
    log: RunLog
    workflow: Workflow[Any]
    run: Run
    ref: Ref[RunMessage]
    session: str | None
    """The chat that launched or resumed it."""
    released: bool = False

    async def wait_until_released(self) -> None:
        await self.log.watched.until(lambda _: self.released)


class Host:
    def __init__(
        self, store: Store, cwd: Path, services: Services, registry: Callable[[], "Registry"], deps: object
    ) -> None:
        self.store, self.cwd, self.services, self.deps = store, cwd, services, deps
        self.settings = services.settings
        self.project = str(self.settings.project)
        self.registry = functools.cache(registry)
        self.supervisor = Supervisor(services.nursery, lambda error: services.diagnose("runtime", repr(error)))
        self.writer = JournalWriter(store)
        name = os.urandom(8).hex()
        self.owner = Owner(name, os.uname().nodename, os.getpid(), str(socket_folder() / f"{name}.sock"))
        self.runs: Watched[dict[str, Hosted]] = Watched({})
        self.on_commit: list[Callable[[RunState, list[Event]], None]] = []
        self.before_release: list[Callable[[RunLog], Awaitable[None]]] = []
        self.on_released: list[Callable[[Hosted], None]] = []
        self.definitions: dict[tuple[str, str | None], Workflow[Any]] = {}
        """The workflows that it has run, by name and source, so that results have their own types."""
        self.handed_in: weakref.WeakSet[Workflow[Any]] = weakref.WeakSet()
        self.closed = False
        self._features: dict[object, Any] = {}
        self.endpoint = Endpoint(store, self.owner, self.supervisor, self._check_leases)
        self._claimed: Watched[set[str]] = Watched(set())
        self.supervisor.spawn(self.writer)

    def check_open(self) -> None:
        if self.closed:
            raise WorkflowRunControlUnavailableError("The runtime has closed.")

    def feature(self, make: Callable[["Host"], T]) -> T:
        """Return this host's one instance of a feature, such as Intercom. It is made when it is first needed."""
        if make not in self._features:
            self._features[make] = make(self)
        found: T = self._features[make]
        return found

    def start_service(self, name: str, work: Callable[[], Awaitable[object]]) -> None:
        """Run `work` for as long as the runtime lasts. It is restarted if it fails, as `run_service` describes."""
        self.supervisor.start(functools.partial(run_service, name, work, self.services.diagnose))

    # Requests.

    async def request(
        self, selector: str, message: RunMessage, unhosted: Callable[[RunLog], Awaitable[Outcome]] | None = None
    ) -> Outcome:
        """Give a message to the run's actor. If no process has the run, carry it out under a brief lease.

        `unhosted` replaces the usual handling in that case. Raises `Elsewhere` if another process has the run.
        """
        run_id = await self.resolve(selector)
        while True:
            async with self.claiming(run_id) as held:
                if not isinstance(held, Hosted):
                    if unhosted:
                        return await unhosted(held)
                    assert not isinstance(message, Resume)
                    held.on_commit = functools.partial(self.announce, held.state)
                    return await handle_unhosted(held, message)
            try:
                return await held.ref.ask(message)
            except ActorGone:
                await held.wait_until_released()

    # Reading.

    async def find(self, selector: str) -> Listing:
        """By key, id or 8-character prefix."""
        found = await in_thread(self.store.find, selector, self.project)
        if len(found) > 1:
            ids = "".join(f"\n  {each.run_id}  {each.name}" for each in found[:20])
            raise WorkflowRunNotFoundError(f"{len(found)} runs begin with {selector}. Give the whole id:{ids}")
        if not found:
            raise WorkflowRunNotFoundError(
                f"The journal {self.store.location} has no run {selector!r}. "
                "Give a run's whole id, its first 8 characters, or its key. `atomic status` lists them."
            )
        return found[0]

    async def resolve(self, selector: str) -> str:
        return selector if selector in self.runs.value else (await self.find(selector)).run_id

    async def state_of(self, selector: str) -> tuple[RunState, Owner | None]:
        """Reading never takes the run, and never runs its code."""
        if selector not in self.runs.value:
            listing = await self.find(selector)
            if (selector := listing.run_id) not in self.runs.value:
                state = await in_thread(read_state, self.store, selector)
                if state.status == "running" and not listing.owner:  # Someone may have taken it up meanwhile.
                    listing = await self.find(selector)
                return state, listing.owner
        return self.runs.value[selector].log.state, self.owner

    def view(self, state: RunState, owner: Owner | None, *, nodes: bool = True) -> RunView:
        workflow = self.definitions.get((state.created.name, state.created.source))
        pid = owner.pid if owner and not state.final else None
        view = run_view(state, pid, Codec(workflow.namespace) if workflow else None, state.nodes if nodes else ())
        return attrs.evolve(view, owner_host=owner.host) if pid and owner and owner.host != self.owner.host else view

    async def awaits_worker(self, run_id: str) -> bool:
        """Whether a run that was found without an owner needs only a worker to go on, and its project has one."""
        listing = await self.find(run_id)
        if listing.status == "waiting":
            state, _ = await self.state_of(run_id)
            if state.status == "waiting" and not state.open_waits("timer"):
                return False
        elif listing.status not in ("pending", "running"):
            return False
        return await in_thread(self.store.has_worker, listing.project)

    # Ownership.

    def has(self, run_id: str) -> bool:
        return run_id in self.runs.value or run_id in self._claimed.value

    @contextlib.asynccontextmanager
    async def claiming(
        self, run_id: str, taken: Lease | None = None, state: RunState | None = None
    ) -> AsyncIterator[RunLog | Hosted]:
        """The run's actor if it is here, or else its lease, which lasts past the block only if the run is hosted.

        Raises `Elsewhere` if another process has it. `taken` is a lease that the caller has from the queue,
        and `state` what it has read since.
        """
        await self._claimed.until(lambda claimed: run_id not in claimed)
        if hosted := self.runs.value.get(run_id):
            yield hosted
            return
        with self.reserving(run_id), trio.CancelScope(shield=True):
            lease: Lease | Owner | None = taken or await in_thread(self.store.claim, run_id, self.owner)
            if lease is None:
                raise WorkflowRunNotFoundError(f"Run {run_id} has been deleted.", run_id)
            if isinstance(lease, Owner):
                raise Elsewhere(run_id, lease)
            try:
                log = RunLog(self.writer, lease, state or await in_thread(read_state, self.store, run_id))
            except AtomicError:
                if not await self._abandon(lease):
                    self.supervisor.start(functools.partial(self._abandon_later, lease))
                raise
            try:
                yield log
            finally:
                if run_id not in self.runs.value:
                    await self.release(log)

    @contextlib.contextmanager
    def reserving(self, run_id: str) -> Iterator[None]:
        """Keeps this process's other requests, and its shutdown, from a run that is changing hands."""
        self.check_open()
        self._claimed.value.add(run_id)
        try:
            yield
        finally:
            self._claimed.value.remove(run_id)
            self._claimed.touch()

    async def release(self, log: RunLog) -> None:
        with contextlib.suppress(WorkflowRunControlError):
            await log.flushed()
        if log.state.final and log.state.files.worktrees:
            from atomic.actors.worktrees import remove_worktrees

            await remove_worktrees(log.state, self.services, only_temporary=True)
        while (problem := await log.release(*summary_of(log.state))) == "mail":
            with contextlib.suppress(WorkflowRunStorageError):
                await self.endpoint.collect()
        if isinstance(problem, WorkflowRunStorageError):
            self.supervisor.start(functools.partial(self._abandon_later, log.lease))

    async def _abandon(self, lease: Lease) -> bool:
        """Gives up a lease with no word on the run's state. Tells whether it could."""
        with contextlib.suppress(WorkflowRunStorageError):
            await self.endpoint.collect()
            refused = await in_thread(lambda: self.store.write([Write(lease, release=b"")], sync=False, wait=True))
            return "mail" not in refused.values()
        return False

    async def _abandon_later(self, lease: Lease) -> None:
        """This process renews the lease for as long as it lives, so nobody else could end it."""
        await trio.sleep(1)
        while not await self._abandon(lease):
            await trio.sleep(1)

    @contextlib.contextmanager
    def watching(self, listener: Callable[[RunState, list[Event]], None]) -> Iterator[None]:
        """Calls the listener after each commit, and with no events when a run is released."""
        self.on_commit.append(listener)
        try:
            yield
        finally:
            self.on_commit.remove(listener)

    def announce(self, state: RunState, events: list[Event]) -> None:
        for listener in self.on_commit:
            listener(state, events)

    def host(self, log: RunLog, workflow: Workflow[Any], session: str | None, lineage: "Lineage | None") -> None:
        """Starts the run's actor. Its `start` or `resume` must be committed."""
        state = log.state
        self.definitions[state.created.name, state.created.source] = workflow

        async def stopped() -> None:
            for keep in self.before_release:
                await keep(log)
            await self.release(log)
            del self.runs.value[state.run_id]
            hosted.released = True
            for listener in self.on_released:
                listener(hosted)
            self.announce(state, [])
            log.touch()
            self.runs.touch()

        body = functools.partial(run_body, workflow, self.deps, lineage=lineage)
        run = Run(log, body, self.services, functools.partial(self.announce, state), stopped)
        hosted = self.runs.value[state.run_id] = Hosted(log, workflow, run, self.supervisor.spawn(run), session)
        self.runs.touch()
        self.announce(state, [state.last])

    def _check_leases(self) -> None:
        """An empty commit stops a run that another process has taken, though it is in the middle of a long step."""
        for hosted in self.runs.value.values():
            if not hosted.run.stopping:
                hosted.log.sync()

    def listen(self) -> None:
        """Call it before taking a lease that lasts."""
        self.endpoint.open()

    async def aclose(self) -> None:
        """Releases every run, so that another process can adopt it."""

        async def release(hosted: Hosted) -> None:
            with contextlib.suppress(ActorGone, WorkflowRunControlError):
                await hosted.ref.ask(Halt("release"))

        self.closed = True
        await self._claimed.until(lambda claimed: not claimed)
        async with trio.open_nursery() as nursery:
            for hosted in self.runs.value.values():
                nursery.start_soon(release, hosted)
        await self.endpoint.aclose()
        if "resources" in vars(self.services):  # Extensions' hooks get the runs' last events.
            with trio.move_on_after(5):
                await self.services.resources.settled()
