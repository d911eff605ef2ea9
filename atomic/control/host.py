"""The root of the actor tree: the journal's writer, and the runs that this process holds."""

import contextlib
import functools
import os
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

import attrs
import msgspec
import trio

from atomic.actors.core import ActorGone, Ask, Ref, Supervisor, Watched
from atomic.actors.core.supervisor import run_service
from atomic.actors.journal_writer import JournalWriter, RunLog, in_thread, read_state
from atomic.actors.requests import Halt, RunMessage
from atomic.actors.showing import Showing
from atomic.agent.services import Services
from atomic.authoring.definition import Workflow
from atomic.control.local_server import LocalServer, on_news
from atomic.control.views import RunView, run_view
from atomic.journal.classes import Misfit
from atomic.journal.codec import Codec, is_unicode
from atomic.journal.events import Event
from atomic.journal.state import RunState
from atomic.journal.store import Lease, Listing, Owner, Store, Write
from atomic.system.folders import step_log_folder
from atomic.system.sockets import socket_folder
from atomic.values.errors import (
    AtomicError,
    NotStorable,
    WorkflowRunControlError,
    WorkflowRunControlUnavailableError,
    WorkflowRunNotFoundError,
    WorkflowRunStorageError,
)
from atomic.values.records import dump, to_json

if TYPE_CHECKING:
    from atomic.agent.events import AgentEvent
    from atomic.authoring.discovery.registry import Registry
    from atomic.fork.lineage import Lineage


T = TypeVar("T")

STOPPING_SECONDS = 5.0
"""How long frozen commands stay frozen while a run that this process has lost ends its own."""
HOOKS_SECONDS = 5.0
"""How long closing waits for extensions' hooks to take the runs' last events."""


def due_time(state: RunState) -> float | None:
    """Return the time from which a worker should take a run that nobody has, or `None` if it never should."""
    if state.status in ("pending", "running"):
        return state.created.at - 60  # Oldest first, and at once even if this host's clock is ahead.
    if state.final or not state.last.until:
        return None
    if state.status == "waiting":
        return state.last.until - 1  # A second early. The run's own timer does the rest.
    return state.last.until if state.status == "blocked" else None


def summary_of(state: RunState) -> tuple[bytes, float | None, bool]:
    """Return the `release`, `due` and `asking` of a write that lets the run go."""
    view = run_view(state, None)
    return dump(to_json(view, compact=True)), due_time(state), bool(view.awaiting_input)


def _refuse_misfit(misfit: Misfit) -> None:
    """Keep a result of another version of the workflow out of a class that has changed. It is shown as plain data."""
    raise NotStorable(f"The result {misfit.problem}.")


class Elsewhere(Exception):
    """Another process has the run. The operation is sent there, and tried afresh if that process has let go."""

    def __init__(self, run_id: str, owner: Owner) -> None:
        self.run_id = run_id
        self.owner = owner


@attrs.define(eq=False, repr=False)
class Hosted:
    """A run whose actor is in this process."""

    log: RunLog
    workflow: Workflow[Any]
    session: str | None
    """The chat that launched or resumed it."""
    ref: Ref[RunMessage] = attrs.field(init=False)
    feed: Showing = attrs.Factory(Showing)
    """What its agents show, with the number of the stage."""
    stopping: bool = False
    released: bool = False

    async def let_go(self, action: Literal["release", "unload"]) -> None:
        """Ask the run to leave this process, as `Halt` describes. It may have left already."""
        with contextlib.suppress(ActorGone, WorkflowRunControlError):
            await self.ref.ask(Halt(action))

    async def wait_until_released(self) -> None:
        """Wait until the run has left this process, and its lease has been given up."""
        await self.log.watched.until(lambda _: self.released)


CommitListener = Callable[[RunState, list[Event]], None]
"""Is called after a commit with its events, and with none when a run has been released."""
ReleaseListener = Callable[[Hosted], None]
"""Is called when this process has let a run go."""


class NotificationService(Protocol):
    """Sends the notices that the journal holds for the project."""

    def start_sending(self) -> None:
        """Begin to send, unless it has begun."""

    async def aclose(self) -> None:
        """Send the last notices, as far as a moment allows."""


class Host:
    """Holds one runtime's runs and their leases, and takes each request to the run that it is for.

    The listeners that it is made with last as long as it does. Subscribers come and go through `watching`.
    """

    def __init__(
        self,
        store: Store,
        cwd: Path,
        services: Services,
        *,
        registry: Callable[[], "Registry"],
        deps: object,
        serve_connection: Callable[[trio.SocketStream], Awaitable[None]],
        serve_inbox_request: Callable[[bytes], Awaitable[bytes]],
        on_commit: Sequence[CommitListener],
        on_released: Sequence[ReleaseListener],
    ) -> None:
        self.store = store
        self.cwd = cwd
        self.services = services
        self.deps = deps
        self.settings = services.settings
        self.root = self.settings.project
        self.project = self.settings.project_name or str(self.root)
        """What the journal calls the project."""
        self.registry = functools.cache(registry)
        self.supervisor = Supervisor(services.nursery, self.report_failure)
        self.writer = JournalWriter(store)
        name = os.urandom(8).hex()
        self.owner = Owner(name, os.uname().nodename, os.getpid(), str(socket_folder() / f"{name}.sock"))
        self.runs: Watched[dict[str, Hosted]] = Watched({})
        self.before_release: list[Callable[[RunLog], Awaitable[None]]] = []
        """What features do before a run that has stopped is let go. Each may still add to its log."""
        self._commit_listeners = list(on_commit)
        self._release_listeners = list(on_released)
        self.definitions: dict[tuple[str, str | None], Workflow[Any]] = {}
        """The workflows that it has run, by name and source, so that results have their own types."""
        self.handed_in: dict[tuple[str, str | None], Workflow[Any]] = {}
        """The workflows that the program gave as objects, which are never read again from their files."""
        self.notifications: NotificationService | None = None
        """It is there only if the settings have a notifier."""
        self.closed = False
        self._features: dict[object, Any] = {}
        self._server = LocalServer(
            store,
            self.owner,
            self.supervisor,
            services.diagnose,
            serve_connection=serve_connection,
            serve_inbox_request=serve_inbox_request,
        )
        self._stop_watching_lease: Callable[[], None] | None = None
        self._claimed: Watched[set[str]] = Watched(set())
        """The runs that are changing hands."""
        self.supervisor.spawn(self.writer)

    def check_open(self) -> None:
        """Raise `WorkflowRunControlUnavailableError` if the runtime has closed."""
        if self.closed:
            raise WorkflowRunControlUnavailableError("The runtime has closed.")

    def report_failure(self, error: BaseException) -> None:
        """Make a diagnostic of an unforeseen error in a task or a listener, which must not stop anything else."""
        self.services.diagnose("runtime", repr(error))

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
        self, selector: str, message: Ask[T], unhosted: Callable[[RunLog], Awaitable[T]] | None = None
    ) -> T:
        """Give a message to the run's actor. If no process has the run, carry it out under a brief lease.

        `unhosted` replaces the usual handling in that case. Raises `Elsewhere` if another process has the run.
        """
        from atomic.actors.unhosted import request_unhosted  # A command that only looks needs no run's actors.

        run_id = await self.resolve(selector)
        while True:
            async with self.claiming(run_id) as held:
                if not isinstance(held, Hosted):
                    if unhosted:
                        return await unhosted(held)
                    on_commit = functools.partial(self.announce, held.state)
                    return await request_unhosted(held, message, self.services.clock, on_commit)
            try:
                return await held.ref.ask(message)
            except ActorGone:
                await held.wait_until_released()

    async def adopt(self, lease: Lease, state: RunState | None, take_up: Callable[[RunLog], Awaitable[None]]) -> None:
        """Give `take_up` a run whose lease came from the queue. The lease is given up unless it hosts the run.

        An older copy of the run that is still here has lost its lease or is on its way out, and is stopped first.
        This is no `request`: the lease is already taken, and that copy must not be the one to answer.
        """
        while older := await self._hosted_once_settled(lease.run_id):
            await older.let_go("release")
            await older.wait_until_released()
        with self.reserving(lease.run_id), trio.CancelScope(shield=True):
            log = await self._open_log(lease, state)
            try:
                await take_up(log)
            finally:
                await self._release_unless_hosted(log)

    # Reading.

    async def find(self, selector: str) -> Listing:
        """Return the listing of the run with this key, id or 8-character prefix. Raises `WorkflowRunNotFoundError`."""
        found = await in_thread(self.store.find, selector, self.project) if is_unicode(selector) else []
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
        """Return the whole id of the run that a selector names."""
        if selector in self.runs.value:
            return selector
        return (await self.find(selector)).run_id

    async def state_of(self, selector: str) -> tuple[RunState, Owner | None]:
        """Return a run's state and its live owner. This never takes the run, and never runs its code."""
        run_id = selector
        if run_id not in self.runs.value:
            listing = await self.find(selector)
            run_id = listing.run_id
            if run_id not in self.runs.value:
                state = await in_thread(read_state, self.store, run_id)
                if state.status == "running" and not listing.owner:  # Someone may have taken it up meanwhile.
                    listing = await self.find(run_id)
                return state, listing.owner
        return self.runs.value[run_id].log.state, self.owner

    def view(self, state: RunState, owner: Owner | None, *, nodes: bool = True) -> RunView:
        """Return a run as users see it. Its results have their own types if this process knows its workflow."""
        if state.final:
            owner = None
        workflow = self.definitions.get((state.created.name, state.created.source))
        codec = Codec(workflow.namespace, _refuse_misfit) if workflow else None
        view = run_view(
            state, owner.pid if owner else None, codec, state.nodes if nodes else (), now=self.services.clock()
        )
        if owner and owner.host != self.owner.host:
            return attrs.evolve(view, owner_host=owner.host)
        return view

    async def awaits_worker(self, run_id: str) -> bool:
        """Return whether a run without an owner needs only a worker to go on, and its project has one."""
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
        """Return whether the run is in this process, or is changing hands here."""
        return run_id in self.runs.value or run_id in self._claimed.value

    @contextlib.asynccontextmanager
    async def claiming(self, run_id: str) -> AsyncIterator[RunLog | Hosted]:
        """Yield the run if it is here, or else its log under a lease, which lasts only if the block hosts the run.

        Raises `Elsewhere` if another process has it.
        """
        if hosted := await self._hosted_once_settled(run_id):
            yield hosted
            return
        with self.reserving(run_id), trio.CancelScope(shield=True):
            lease = await in_thread(self.store.claim, run_id, self.owner)
            if lease is None:
                raise WorkflowRunNotFoundError(f"Run {run_id} has been deleted.", run_id)
            if isinstance(lease, Owner):
                raise Elsewhere(run_id, lease)
            log = await self._open_log(lease, None)
            try:
                yield log
            finally:
                await self._release_unless_hosted(log)

    async def _hosted_once_settled(self, run_id: str) -> Hosted | None:
        """Wait until a run is not changing hands here, and return it if it is in this process."""
        await self._claimed.until(lambda claimed: run_id not in claimed)
        return self.runs.value.get(run_id)

    async def _open_log(self, lease: Lease, state: RunState | None) -> RunLog:
        """Return a leased run's log, reading its state unless that is given. If that fails, give the lease up."""
        try:
            return RunLog(self.writer, lease, state or await in_thread(read_state, self.store, lease.run_id))
        except AtomicError:
            if not await self._abandon(lease):
                self.supervisor.start(functools.partial(self._abandon_later, lease))
            raise

    async def _release_unless_hosted(self, log: RunLog) -> None:
        if log.state.run_id not in self.runs.value:
            await self.release(log)

    @contextlib.contextmanager
    def reserving(self, run_id: str) -> Iterator[None]:
        """Keep this process's other requests, and its shutdown, from a run that is changing hands."""
        self.check_open()
        self._claimed.value.add(run_id)
        try:
            yield
        finally:
            self._claimed.value.remove(run_id)
            self._claimed.touch()

    async def release(self, log: RunLog) -> None:
        """Commit what a run has queued, and give up its lease. Requests in the inbox are collected first."""
        with contextlib.suppress(WorkflowRunControlError):
            await log.flushed()
        if log.state.final and log.state.files.worktrees:
            from atomic.control.cleaning import clear_leftovers

            await clear_leftovers(log.state, self.services, thorough=False)
        problem = await log.release(*summary_of(log.state))
        while problem == "mail":
            with contextlib.suppress(WorkflowRunStorageError):
                await self._server.collect()
            problem = await log.release(*summary_of(log.state))
        if isinstance(problem, WorkflowRunStorageError):
            self.supervisor.start(functools.partial(self._abandon_later, log.lease))

    async def _abandon(self, lease: Lease) -> bool:
        """Give up a lease without recording the run's state, and return whether that worked."""
        with contextlib.suppress(WorkflowRunStorageError):
            await self._server.collect()
            refused = await in_thread(lambda: self.store.write([Write(lease, release=b"")], sync=False, wait=True))
            return "mail" not in refused.values()
        return False

    async def _abandon_later(self, lease: Lease) -> None:
        """Keep trying to give up a lease. This process renews it for as long as it lives, so it would never end."""
        await trio.sleep(1)
        while not await self._abandon(lease):
            await trio.sleep(1)

    @contextlib.contextmanager
    def watching(self, on_commit: CommitListener, on_released: ReleaseListener | None = None) -> Iterator[None]:
        """Subscribe to this process's commits and releases while the block lasts."""
        self._commit_listeners.append(on_commit)
        if on_released:
            self._release_listeners.append(on_released)
        try:
            yield
        finally:
            self._commit_listeners.remove(on_commit)
            if on_released:
                self._release_listeners.remove(on_released)

    def announce(self, state: RunState, events: list[Event]) -> None:
        """Tell the listeners of a run's committed events."""
        for listener in self._commit_listeners:
            try:
                listener(state, events)
            except Exception as error:  # This runs in the journal's writer, which every run needs.
                self.report_failure(error)

    def announce_release(self, hosted: Hosted) -> None:
        """Tell the listeners that this process has let a run go."""
        for listener in self._release_listeners:
            try:
                listener(hosted)
            except Exception as error:
                self.report_failure(error)
        self.announce(hosted.log.state, [])

    def start_run(
        self,
        log: RunLog,
        workflow: Workflow[Any],
        session: str | None,
        lineage: "Lineage | None",
        events: Sequence[Event] = (),
    ) -> None:
        """Start the run's actor. Its `start` or `resume` must be committed, and `events` are those after that."""
        from atomic.actors.run import start_run  # A command that only looks needs no run's actors.
        from atomic.authoring.calling import run_body

        state = log.state
        definition = (state.created.name, state.created.source)
        if not (state.code.kept and definition in self.definitions):
            self.definitions[definition] = workflow
        hosted = Hosted(log, workflow, session)
        body = functools.partial(run_body, workflow, self.deps, lineage=lineage)
        hosted.ref = start_run(self.supervisor, log, body, self.services, _RunListener(self, hosted))
        self.runs.value[state.run_id] = hosted
        self.runs.touch()
        self.announce(state, [state.last, *events])

    def listen(self) -> None:
        """Begin to receive other processes' requests, and to watch the lease. Call it before hosting a run."""
        if self._stop_watching_lease or self.store.location == ":memory:":
            return
        self._server.open()
        self._stop_watching_lease = on_news(self.store, "lapsed", self._lease_lapsed, certain=True)

    def _lease_lapsed(self) -> None:
        if self.runs.value:
            self.supervisor.start(self._recover_from_lapse)

    async def _recover_from_lapse(self) -> None:
        """Freeze every command until the journal has said which runs are still this process's.

        Another process may have taken them, and be running the same commands. An empty commit for each run finds
        out, even in the middle of a long step. A run whose commit is refused, or fails, stops and ends its commands.
        """

        async def confirm(hosted: Hosted) -> None:
            if not hosted.stopping:
                hosted.log.sync()
            try:
                await hosted.log.flushed()
            except WorkflowRunControlError:
                with trio.move_on_after(STOPPING_SECONDS):
                    await hosted.wait_until_released()

        with self.services.processes.frozen():
            async with trio.open_nursery() as nursery:
                for hosted in self.runs.value.values():
                    nursery.start_soon(confirm, hosted)

    async def aclose(self) -> None:
        """Release every run, so that another process can adopt it."""
        self.closed = True
        await self._claimed.until(lambda claimed: not claimed)
        async with trio.open_nursery() as nursery:
            for hosted in self.runs.value.values():
                nursery.start_soon(hosted.let_go, "release")
        if self._stop_watching_lease:
            self._stop_watching_lease()
        await self._server.aclose()
        if self.notifications:
            await self.notifications.aclose()
        if self.services.is_loaded("resources"):
            with trio.move_on_after(HOOKS_SECONDS):
                await self.services.resources.settled()


class _RunListener(msgspec.Struct, frozen=True):
    """Passes on what a run's actor does to the host's listeners, and releases the run when it has stopped."""

    host: Host
    hosted: Hosted

    def committed(self, events: list[Event]) -> None:
        self.host.announce(self.hosted.log.state, events)

    def shown(self, stage: int, event: "AgentEvent") -> None:
        self.hosted.feed.publish((stage, event))

    def stopping(self) -> None:
        self.hosted.stopping = True

    async def stopped(self) -> None:
        host = self.host
        log = self.hosted.log
        self.hosted.feed.close()
        for finish in host.before_release:
            try:
                await finish(log)
            except Exception as error:  # Every request to the run waits for its release.
                host.report_failure(error)
        if host.store.location == ":memory:":  # Nothing could find the run later, to delete its files.
            shutil.rmtree(step_log_folder(log.state.run_id), ignore_errors=True)
        await host.release(log)
        del host.runs.value[log.state.run_id]
        self.hosted.released = True
        host.announce_release(self.hosted)
        log.touch()
        host.runs.touch()
