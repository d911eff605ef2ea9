"""A run: it supervises the author's function and its steps, and records how they end."""

import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Protocol

import attrs
import trio

from atomic.actors.branch import PLACE
from atomic.actors.core import Actor, ActorGone, Ref, Supervisor, lone
from atomic.actors.journal_writer import RunLog
from atomic.actors.requests import Outcome, RunMessage
from atomic.actors.run_control import RunControl
from atomic.actors.showing import Showing
from atomic.actors.step import Stopping
from atomic.actors.steps import Steps
from atomic.agent.services import Services
from atomic.journal.cleanup import descendants, did_work
from atomic.journal.events import Event, Failure, RunChanged
from atomic.journal.failures import failed_steps, failure_of
from atomic.journal.state import RunState
from atomic.values.errors import WorkflowRunControlError

if TYPE_CHECKING:
    from atomic.agent.events import AgentEvent

UNWIND_DEADLINE = 3.0
"""Seconds that a stopping run waits for its body. It then records the stop, whatever the body does."""

Body = Callable[[Steps], Awaitable[RunChanged]]


class RunListener(Protocol):
    """Hears what a run's actor does. Only `stopped` may wait."""

    def committed(self, events: list[Event]) -> None:
        """Hear a commit, which the run's state already includes."""

    def shown(self, stage: int, event: "AgentEvent") -> None:
        """Hear a piece of what a stage's agent shows. The journal does not keep these."""

    def stopping(self) -> None:
        """Hear that the run has begun to stop."""

    async def stopped(self) -> None:
        """Let the run go. Its last event is committed, unless its log has failed."""


class _Forwarding(Showing):
    def __init__(self, listener: RunListener) -> None:
        super().__init__()
        self._listener = listener

    def publish(self, item: "tuple[int, AgentEvent]") -> None:
        self._listener.shown(*item)


def start_run(
    supervisor: Supervisor, log: RunLog, body: Body, services: Services, listener: RunListener
) -> Ref[RunMessage]:
    """Start a run's actor under the supervisor, and return its address. Its `start` or `resume` must be committed."""
    run = Run(log, body, services, listener.committed, listener.stopped, listener.stopping)
    run.feed = _Forwarding(listener)
    return supervisor.spawn(run)


class Run(Actor[RunMessage]):
    def __init__(
        self,
        log: RunLog,
        body: Body,
        services: Services,
        on_commit: Callable[[list[Event]], None],
        on_stopped: Callable[[], Awaitable[None]],
        on_stopping: Callable[[], object] = bool,
    ) -> None:
        self._on_stopping = on_stopping
        self._log, self._body, self._services = log, body, services
        self._on_commit, self._on_stopped = on_commit, on_stopped
        self._scope = trio.CancelScope(shield=True)  # So that each step's search for a deadline ends here.
        self._ending: RunChanged | None = None
        self._begun, self._stopping, self._unwound, self._stopped = (trio.Event() for _ in range(4))
        self.steps: Steps
        self.feed = Showing()
        """What its agents show, with the number of the stage."""

    @property
    def stopping(self) -> bool:
        return self._ending is not None

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            self.steps = Steps(self._log, Supervisor(nursery, self._fail), self._services, self.feed, self._stop)
            self._begun.set()
            self._log.expects_more = self.steps.turns.busy
            self._log.on_commit = self._committed
            self._log.on_failure = lambda error: self._stop(RunChanged(0, "failed"))
            self.steps.turns.spawn(nursery, self._run_body)
            self.steps.turns.advance()
            try:
                await self._stopping.wait()
            finally:
                self._scope.cancel()
            if not self._unwound.is_set():
                with trio.move_on_after(UNWIND_DEADLINE):
                    await self._unwound.wait()
            try:
                await self._record_ending()
            finally:
                self.feed.close()
                await self._on_stopped()
                self._stopped.set()
                nursery.cancel_scope.cancel()
        self._untie()

    def _untie(self) -> None:
        """Without its cycles a stopped run leaves memory at once, and not at some later collection."""
        self._log.on_commit = self._log.on_failure = self.steps.stop = _ignore
        self._on_stopped = trio.lowlevel.checkpoint
        self.steps.supervisor = Supervisor(self.steps.supervisor.nursery, _ignore)
        self.steps.turns.untie()

    async def receive(self, message: RunMessage) -> Outcome:
        await self._begun.wait()
        if self._ending:
            await self._stopped.wait()
            raise ActorGone
        return await RunControl(self.steps, self._stopped).handle(message)

    def _committed(self, batch: list[Event]) -> None:
        self.steps.committed(batch)
        self._on_commit(batch)

    def _stop(self, ending: RunChanged) -> None:
        """The first ending holds, so catching a cancellation cannot turn a quit into a completion."""
        if self._ending is None:
            self._ending = ending
            self._on_stopping()
            self.steps.halt()
            self._scope.cancel()
            self._stopping.set()

    async def _run_body(self) -> None:
        self.steps.turns.begin()
        try:
            with self._scope:
                self._stop(await self._body(self.steps))
        except BaseException as error:
            self._fail(error)
        finally:
            PLACE.set(None)  # A branch refers to its task, whose context would refer back.
            self._unwound.set()

    def _fail(self, error: BaseException) -> None:
        if self._ending is None and not isinstance(error := lone(error), Stopping):
            state = self._log.state
            retry = self._to_retry(state, error)
            self._stop(RunChanged(0, "failed", error=_explain(state, error), retry=retry))

    def _to_retry(self, state: RunState, error: BaseException) -> tuple[int, ...]:
        """The errors that ended the run, and where nothing was built on them, those that were merely on the way."""
        retry = _with_causes(state, set(failed_steps(error)))
        unseen = {turn // 2 for turn in self.steps.turns.passed if turn % 2}
        for index in (set(failed_steps(error, implicit=True)) | unseen) - retry:
            node = state.nodes[index]
            if not node.error or node.start.kind == "timeout":
                continue
            if not any(did_work(later) for _, later in descendants(state, {index})):
                retry |= _with_causes(state, {index})
        return tuple(sorted(retry))

    async def _record_ending(self) -> None:
        assert self._ending
        self._log.expects_more = bool
        self._log.append(attrs.evolve(self._ending, at=time.time()))
        with contextlib.suppress(WorkflowRunControlError):  # The log keeps it, for whoever waits on the run.
            await self._log.flushed()


def _ignore(_late: object) -> None:
    pass


def _with_causes(state: RunState, steps: set[int]) -> set[int]:
    causes = {cause for index in steps if (outcome := state.nodes[index].outcome) for cause in outcome.causes}
    return steps | _with_causes(state, causes) if causes else steps


def _explain(state: RunState, error: BaseException) -> Failure:
    """Names the step behind the error, and follows the author's frames into it."""
    failure = failure_of(error)
    node = next((state.nodes[index] for index in failed_steps(error)), None)
    if node and node.error and node.error.message == failure.message:
        if repr(name := node.start.name) not in failure.message:
            failure.message = f"Step {name!r} failed: {failure.message.removeprefix(f'{name}: ')}"
        failure.traceback = "" if node.error.code != "error" else failure.traceback + node.error.traceback
    return failure


def steps_of(ref: Ref[RunMessage]) -> Steps:
    """Return a run's steps, for the callers that do not yet send it messages."""
    assert isinstance(ref._actor, Run)
    return ref._actor.steps
