"""What a plan keeps in its run's journal beside the steps: its revisions, and what its agents hand in."""

from collections.abc import Callable, Iterable

from atomic.actors.branch import Tail, nearest_branch
from atomic.actors.lifecycle import Stopping
from atomic.actors.mismatches import Mismatch
from atomic.actors.steering import steering
from atomic.authoring.context import Context
from atomic.journal.plan_events import PlanBegun, PlanEvent, PlanState
from atomic.values.errors import WorkflowRunControlError
from atomic.values.records import Json


class PlanJournal:
    """Reads and records a plan's own events. It is the one part of a plan that uses the context's private parts."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._recorder = ctx._recorder
        self.state = ctx._recorder.state
        self.clock = ctx._recorder.clock
        source = ctx._shared.source
        self.rehearsing = source is not None and not self.state.created.forked_from
        self.writes_files = not (self.rehearsing or ctx._steps.trial)
        """Whether this is a real run, and neither a dry run nor a trial of its history."""
        if self.rehearsing:
            from atomic.authoring.dry_run.rehearser import Rehearser  # Only a dry run loads it.

            assert isinstance(source, Rehearser)
            source.may_loop = False

    @property
    def plan(self) -> PlanState:
        """The plan's facts as far as they are committed. Read it only once `begin` has returned."""
        assert self.state.plan
        return self.state.plan

    async def begin(self, begun: PlanBegun) -> None:
        """Record the plan's first revision and its handoffs, and wait until they are committed."""
        self._recorder.record(begun)
        await self._recorder.flushed()
        if self._recorder.stopping:
            raise Stopping

    def refuse_edit(self, reason: str) -> None:
        """Say that the run's history does not replay on today's plan. `reason` is a clause."""
        self._ctx._shared.parts.admission.refuse(Mismatch(None, reason, can_be_accepted=False))

    def record(self, event: PlanEvent) -> None:
        """Record an event, without waiting for its commit."""
        self._recorder.record(event)

    async def commit(self, event: PlanEvent) -> None:
        """Record an event, and return once a crash cannot lose it."""
        if self._recorder.stopping:
            raise WorkflowRunControlError("The run is stopping. Try again when it has resumed.", self.state.run_id)
        self._recorder.record(event)
        self._recorder.log.sync()
        await self._recorder.log.flushed()

    async def replayable(self, name: str, make: Callable[[], Json]) -> Json:
        """Return what `make` gives, as a value that replay repeats. A fork keeps it if it reuses the step before."""
        return await self._ctx._record_value(name, make)

    def tell(self, stage: str, text: str) -> None:
        """Leave a message for the next turn of the stage with this name."""
        node = next(node for node in self.state.nodes if (node.start.kind, node.start.name) == ("stage", stage))
        self._recorder.log.append(steering(node, text, "next_turn", None, at=self.clock()))

    def tail(self) -> Tail:
        """Return the steps that the current branch's next step would follow."""
        return nearest_branch("A node").tail

    def come_after(self, tails: Iterable[Tail]) -> None:
        """Make the current branch's next step follow these steps too, in the graph and for a fork."""
        branch = nearest_branch("A node")
        branch.tail = Tail.join([branch.tail, *tails], Tail())
