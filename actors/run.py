"""The actor of a run. It runs the workflow's body, supervises its steps and stages, and records how it stops."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NoReturn, Protocol

import trio

from atomic.actors.activity import Activity
from atomic.actors.admission import StepAdmission
from atomic.actors.branch import PLACE
from atomic.actors.budgets import Budgets
from atomic.actors.calls import Calls
from atomic.actors.core import Actor, ActorGone, Later, Ref, Supervisor, Watched, lone
from atomic.actors.endings import failed_ending
from atomic.actors.handling import RequestHandler
from atomic.actors.journal_writer import RunLog
from atomic.actors.lifecycle import RunLifecycle, Stopping
from atomic.actors.live_steps import LiveSteps
from atomic.actors.open_stages import Deliver, OpenStages
from atomic.actors.parts import RunParts
from atomic.actors.phases import Phase
from atomic.actors.recorder import RunRecorder
from atomic.actors.requests import RunMessage
from atomic.actors.run_files import RunFiles
from atomic.actors.turns import Turns
from atomic.agent.services import Services
from atomic.journal import mail
from atomic.journal.events import BudgetChanged, Event, Posted, RunChanged, StepFinished, StepStarted
from atomic.journal.replay import Replay, opening_turn, result_turn, steps_of_results
from atomic.values.errors import WorkflowRunControlError

if TYPE_CHECKING:
    from atomic.agent.events import AgentEvent

UNWIND_DEADLINE = 3.0
"""Seconds that a stopping run waits for its body. It then records the stop, whatever the body does."""

Body = Callable[[RunParts], Awaitable[RunChanged]]
"""Calls a workflow's function, and returns the event that ends its run."""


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


class EndListener:
    """The listener of a run that is not hosted, such as a dry run. It tells nobody of it, and only notes its end."""

    def __init__(self) -> None:
        self.ended = trio.Event()

    def committed(self, events: list[Event]) -> None:
        """Ignore a commit."""

    def shown(self, stage: int, event: object) -> None:
        """Ignore what an agent shows."""

    def stopping(self) -> None:
        """Ignore that the run begins to stop."""

    async def stopped(self) -> None:
        """Set `ended`."""
        self.ended.set()


def start_run(
    supervisor: Supervisor, log: RunLog, body: Body, services: Services, listener: RunListener
) -> Ref[RunMessage]:
    """Start a run's actor under the supervisor, and return its address. Its `start` or `resume` must be committed."""
    return supervisor.spawn(_Run(log, body, services, listener))


class _Run(Actor[RunMessage]):
    _parts: RunParts
    """They exist for as long as `run` lasts."""

    def __init__(self, log: RunLog, body: Body, services: Services, listener: RunListener) -> None:
        self._log = log
        self._body = body
        self._services = services
        self._listener = listener
        self._assembled = Watched(False)
        self._stop_began = trio.Event()
        self._body_ended = Watched(False)
        self._released = trio.Event()

    async def run(self) -> None:
        # The shield ends each step's search for a Trio deadline here, where the body begins.
        body_scope = trio.CancelScope(shield=True)
        async with trio.open_nursery() as nursery:
            self._parts = self._assemble(nursery)
            self._parts.lifecycle.scopes.add(body_scope)
            self._assembled.set(True)
            with self._log.observed_by(self):
                self._parts.turns.spawn(nursery, lambda: self._run_body(body_scope))
                self._parts.turns.advance()
                try:
                    await self._stop_began.wait()
                finally:
                    body_scope.cancel()
                await self._finish()
            nursery.cancel_scope.cancel()
        del self._parts

    def _assemble(self, nursery: trio.Nursery) -> RunParts:
        log, clock = self._log, self._services.clock
        supervisor = Supervisor(nursery, self._fail)
        replay = Replay(log.state)
        turns = Turns(
            nursery,
            recorded=replay.order,
            optional=replay.optional,
            replaying=bool(log.state.nodes),
            on_replayed=self._replayed,
            on_idle=self._idle,
        )
        lifecycle = RunLifecycle(log, turns, clock, self._stopping)
        recorder = RunRecorder(log, lifecycle, clock)
        activity = Activity(recorder, lifecycle, turns)
        calls = Calls()
        return RunParts(
            services=self._services,
            supervisor=supervisor,
            lifecycle=lifecycle,
            recorder=recorder,
            turns=turns,
            admission=StepAdmission(replay, recorder, lifecycle, turns, calls),
            activity=activity,
            budgets=Budgets(recorder, activity),
            live_steps=LiveSteps(supervisor, recorder, lifecycle, activity, turns),
            open_stages=OpenStages(supervisor, lifecycle),
            calls=calls,
            files=RunFiles(recorder, self._services),
            show=self._listener.shown,
            widgets={},
        )

    async def _run_body(self, scope: trio.CancelScope) -> None:
        parts = self._parts
        parts.turns.begin()
        try:
            with scope:
                parts.lifecycle.stop(await self._body(parts))
        except BaseException as error:
            self._fail(error)
        finally:
            PLACE.set(None)  # A branch refers to its task, whose context would refer back.
            self._body_ended.set(True)

    async def _finish(self) -> None:
        """Give the body time to unwind, record how the run stopped, and have the listener let it go."""
        if not self._body_ended.value:
            with trio.move_on_after(UNWIND_DEADLINE):
                await self._body_ended.changed()
        try:
            self._parts.lifecycle.record_ending()
            with contextlib.suppress(WorkflowRunControlError):  # The log keeps it, for whoever waits on the run.
                await self._log.flushed()
        finally:
            await self._listener.stopped()
            self._released.set()

    # Requests.

    async def receive(self, message: RunMessage) -> object:
        if not self._assembled.value:
            await self._assembled.changed()
        if self._stop_began.is_set():
            return Later(self._refuse_once_released)
        reply = RequestHandler(self._parts, self._released).handle(message)
        self._parts.turns.advance()
        return reply

    async def _refuse_once_released(self) -> NoReturn:
        """Have the sender try again when the run is in the journal alone."""
        await self._released.wait()
        raise ActorGone

    # What the log tells the run.

    def committed(self, events: list[Event]) -> None:
        """Let the body have the results and the blocks that are now in the journal, in the journal's order."""
        parts, state = self._parts, self._log.state
        next_started = len(state.nodes) - list(map(type, events)).count(StepStarted)
        for event in events:
            if type(event) is StepFinished:
                parts.recorder.uncommitted.results.pop(event.step, None)
                if not state.is_inner_gate(state.nodes[event.step]):
                    parts.turns.arrive(result_turn(event.step))
            elif type(event) is StepStarted:
                if event.block:
                    parts.turns.arrive(opening_turn(next_started))
                next_started += 1
            elif type(event) is Posted:
                self._deliver(event)
            elif type(event) is BudgetChanged:
                self._use_new_budget(event)
        if parts.lifecycle.ending is None:
            parts.turns.advance()
        self._listener.committed(events)

    def _deliver(self, posted: Posted) -> None:
        state = self._log.state
        self._parts.recorder.uncommitted.posts.pop(posted.key, None)
        for index, stage in self._parts.open_stages.refs.items():
            if mail.is_for(state, posted, state.nodes[index]):
                stage.tell(Deliver(posted))

    def _use_new_budget(self, change: BudgetChanged) -> None:
        uncommitted = self._parts.recorder.uncommitted
        if uncommitted.budget is change:
            uncommitted.budget = None
        self._parts.activity.lift_blocks("budget_exceeded")

    def log_failed(self) -> None:
        """Stop, since nothing more can be recorded. The log drops this ending too, and keeps the real failure."""
        self._parts.lifecycle.stop(RunChanged(self._services.clock(), "failed"))

    def expects_more(self) -> bool:
        """Return whether the body is about to run, and so may add to the next commit."""
        return self._parts.turns.busy() and self._parts.lifecycle.phase is not Phase.STOPPED

    # What the parts tell the run.

    def _replayed(self) -> None:
        self._parts.admission.end_replay()

    def _idle(self) -> None:
        self._parts.activity.review()

    def _stopping(self) -> None:
        self._stop_began.set()
        self._listener.stopping()

    def _fail(self, error: BaseException) -> None:
        """Fail the run for an error of its body, or of a task or a stage that it supervises."""
        error = lone(error)
        if self._stop_began.is_set() or isinstance(error, Stopping):
            return
        unseen = steps_of_results(self._parts.turns.passed)
        self._parts.lifecycle.stop(failed_ending(self._log.state, error, unseen, self._services.clock()))
