"""What a run or a step can be, and which changes are legal."""

from typing import Literal

RunStatus = Literal[
    "pending", "running", "waiting", "paused", "blocked", "crashed", "completed", "failed", "skipped", "cancelled"
]
StepStatus = Literal["pending", "running", "waiting", "paused", "blocked", "completed", "failed", "cancelled"]

ENDED: tuple[StepStatus, ...] = ("completed", "failed", "cancelled")

_STOPS: tuple[RunStatus, ...] = ("paused", "blocked", "completed", "failed", "skipped", "cancelled")

# `crashed` is never recorded: it is how a `running` run looks once its owner is gone.
TRANSITIONS: dict[RunStatus, tuple[RunStatus, ...]] = {
    "pending": ("pending", "running", "paused", "failed", "cancelled"),
    "running": ("running", "waiting", "pending", *_STOPS),
    "waiting": ("running", "waiting", "pending", *_STOPS),
    "paused": ("running", "paused", "blocked", "failed", "cancelled"),
    "blocked": ("running", "paused", "cancelled"),
    "failed": ("running", "cancelled"),
    "completed": (),
    "skipped": (),
    "cancelled": (),
}
