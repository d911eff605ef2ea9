"""`ctx.git`: the steps that turn a run's work into commits."""

from pathlib import Path

from atomic.delivery.steps import DeliverySteps


class GitCalls:
    """What a workflow can do with git, as `ctx.git`.

    Each call takes ordinary steps, which replay, and which are safe to repeat after a kill. Git's hooks can run code
    that an agent has edited, so they run in the sandbox, and get no token.
    """

    def __init__(self, steps: DeliverySteps, cwd: Path) -> None:
        self._steps = steps
        self._cwd = cwd
