"""The phases of a run in the process that has it, and the changes between them that are legal.

A phase is what the run's actor is doing at this instant. A status is what the journal says, so it follows the phase
by one commit, and it outlasts the process.
"""

import enum


class Phase(enum.Enum):
    """What a run's actor is doing. It begins in `RUNNING`, and replays the journal there."""

    RUNNING = "running"
    """The body or one of its steps is at work."""
    WAITING = "waiting"
    """Every open step waits for a person, a message or a time, so the run could do without a process."""
    PAUSED = "paused"
    """Agents are closed, timeouts stand still, and no step starts. Tool nodes that have started finish."""
    STOPPING = "stopping"
    """It is decided how the run stops. Its steps are cancelled, and its body unwinds."""
    STOPPED = "stopped"
    """No actor has the run."""


TRANSITIONS: dict[Phase, tuple[Phase, ...]] = {
    Phase.RUNNING: (Phase.WAITING, Phase.PAUSED, Phase.STOPPING),
    Phase.WAITING: (Phase.RUNNING, Phase.PAUSED, Phase.STOPPING),
    Phase.PAUSED: (Phase.RUNNING, Phase.STOPPING),
    Phase.STOPPING: (Phase.STOPPED,),
    Phase.STOPPED: (),
}
