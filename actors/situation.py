"""What a decision about a run can depend on. All of it is plain data."""

from collections.abc import Callable, Collection, Mapping

import msgspec

from atomic.actors.phases import Phase
from atomic.journal.events import BudgetChanged, Posted, StepFinished
from atomic.journal.state import Node, RunState
from atomic.journal.statuses import RunStatus
from atomic.values.usage import Usage

_STATUS_OF_PHASE: dict[Phase, RunStatus] = {Phase.RUNNING: "running", Phase.WAITING: "waiting", Phase.PAUSED: "paused"}


class Uncommitted:
    """The events that are on their way to the journal, and that the next decision must not contradict."""

    __slots__ = ("budget", "posts", "promised", "results")

    def __init__(self) -> None:
        self.results: dict[int, StepFinished] = {}
        """The results that are queued, by step."""
        self.promised: dict[int, StepFinished] = {}
        """The results that were sent to live steps, by step. A step queues its own, unless it ends in another way."""
        self.posts: dict[str, Posted] = {}
        """The messages that are queued, by key."""
        self.budget: BudgetChanged | None = None
        """The latest change of budget that is queued."""

    def has_result(self, index: int) -> bool:
        """Return whether a result for the step is queued or promised."""
        return index in self.results or index in self.promised


class Situation(msgspec.Struct, frozen=True):
    """A run at one instant. The defaults describe a run that no process has."""

    state: RunState
    now: float
    phase: Phase = Phase.STOPPED
    waits_until: float | None = None
    """In `WAITING`, the time at which a wait ends by itself, if one does."""
    uncommitted: Uncommitted = msgspec.field(default_factory=Uncommitted)
    live_steps: Collection[int] = ()
    """The steps that have an actor."""
    open_stages: Collection[int] = ()
    """The stages that have an actor."""
    paused_stages: Collection[int] = ()
    """Those among them that have been told to pause."""
    spent: Usage | None = None
    """What the run has spent, where that may be more than its state says."""
    widgets: Mapping[str, Callable[..., object]] = msgspec.field(default_factory=dict)
    """The factories that the body has given to `ctx.ui.custom`, by name."""

    @property
    def hosted(self) -> bool:
        """Whether an actor has the run."""
        return self.phase is not Phase.STOPPED

    @property
    def crashed(self) -> bool:
        """Whether the run's process died while the run was at work."""
        return not self.hosted and self.state.status == "running"

    @property
    def status(self) -> RunStatus:
        """The run's status once everything queued is committed."""
        return _STATUS_OF_PHASE.get(self.phase, self.state.status)

    def has_expired(self, gate: Node) -> bool:
        """Return whether the gate's own time has run out, or that of a `ctx.timeout` block around it."""
        state = self.state
        if state.time_left(gate, self.now) <= 0:
            return True
        counted_until = state.updated_at if self.crashed else self.now
        return any(state.time_left(state.nodes[index], counted_until) <= 0 for index in gate.details["timeouts"])
