"""What a plan keeps in its run's journal beside the steps: its revisions, and what its agents hand in."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, cast

from atomic.actors.branch import Tail, nearest_branch
from atomic.actors.lifecycle import Stopping
from atomic.actors.steering import steering
from atomic.authoring.context import Context
from atomic.journal.plan_events import PlanBegun, PlanEvent, PlanState
from atomic.values.errors import WorkflowRunControlError
from atomic.values.records import Json

if TYPE_CHECKING:
    from atomic.authoring.dry_run.rehearser import Rehearser


class Ledger:
    """The one part of a plan that reaches past the context's public calls."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._recorder = ctx._recorder
        self.state = ctx._recorder.state
        self.clock = ctx._recorder.clock
        self.rehearsing = ctx._shared.source is not None and not self.state.created.forked_from
        if self.rehearsing:
            cast("Rehearser", ctx._shared.source).may_loop = False

    @property
    def plan(self) -> PlanState:
        """The plan's facts as far as they are committed. Read it only once `begin` has returned."""
        assert self.state.plan
        return self.state.plan

    async def begin(self, begun: PlanBegun) -> None:
        self._recorder.record(begun)
        await self._recorder.flushed()
        if self._recorder.stopping:
            raise Stopping

    def record(self, event: PlanEvent) -> None:
        self._recorder.record(event)

    async def commit(self, event: PlanEvent) -> None:
        """Returns once a crash cannot lose it."""
        if self._recorder.stopping:
            raise WorkflowRunControlError("The run is stopping. Try again when it has resumed.", self.state.run_id)
        self._recorder.record(event)
        self._recorder.log.sync()
        await self._recorder.log.flushed()

    async def replayable(self, name: str, make: Callable[[], Json]) -> Json:
        """A value that replay repeats, and that a fork keeps if it reuses the step before."""
        return await self._ctx._record_value(name, make)

    def tell(self, stage: str, text: str) -> None:
        """Leaves a message for the stage's next turn."""
        node = next(node for node in self.state.nodes if (node.start.kind, node.start.name) == ("stage", stage))
        self._recorder.log.append(steering(node, text, "next_turn", None, at=self.clock()))

    def tail(self) -> Tail:
        return nearest_branch("A node").tail

    def come_after(self, tails: Iterable[Tail]) -> None:
        """The next step follows these too, in the graph and for a fork."""
        branch = nearest_branch("A node")
        branch.tail = Tail.join([branch.tail, *tails], Tail())
