"""The parts of a live run."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from atomic.actors.activity import Activity
from atomic.actors.admission import StepAdmission
from atomic.actors.budgets import Budgets
from atomic.actors.calls import Calls
from atomic.actors.core import Supervisor
from atomic.actors.lifecycle import RunLifecycle
from atomic.actors.live_steps import LiveSteps
from atomic.actors.open_stages import OpenStages
from atomic.actors.recorder import RunRecorder
from atomic.actors.run_files import RunFiles
from atomic.actors.turns import Turns
from atomic.agent.services import Services

if TYPE_CHECKING:
    from atomic.agent.events import AgentEvent


class RunParts(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    """What a run's actor assembles as it starts, and gives to its body. It never leaves the actor's own tasks.

    Code that builds a step or a stage picks from it the parts which that one uses.

    A process may hold thousands of waiting runs. So where a set is nearly always empty, the parts use the keys of a
    dict in its place: an empty set takes 216 bytes, and an empty dict 64.
    """

    services: Services
    supervisor: Supervisor
    """A failure of one of its tasks or actors fails the run, and no other."""
    lifecycle: RunLifecycle
    recorder: RunRecorder
    turns: Turns
    admission: StepAdmission
    activity: Activity
    budgets: Budgets
    live_steps: LiveSteps
    open_stages: OpenStages
    calls: Calls
    files: RunFiles
    show: "Callable[[int, AgentEvent], None]"
    """Passes a piece of what a stage's agent shows to the run's listener."""
    widgets: dict[str, Callable[..., object]]
    """The factories that the body has given to `ctx.ui.custom`, by name."""
