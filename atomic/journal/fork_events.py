"""What the journal records about a fork: what it was asked to do, and what it decided for each step."""

from typing import Literal

import msgspec

from atomic.journal.base_event import BaseEvent
from atomic.values.records import Json


class LostFile(msgspec.Struct, frozen=True):
    """A file that the source made, and the first and the last of its steps that may have written it."""

    path: str
    why: str
    stamp: str
    """The file has this stamp again once it is back."""
    first: int
    last: int


class ForkPlan(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a fork was asked to do. Steps are numbered as in the source."""

    start: int | None = None
    retry_failed: bool = False
    replies: dict[int, Json] = msgspec.field(default_factory=dict)
    actor: str | None = None
    files_through: int | None = None
    """The position in the source's journal after which its tools' changes to files may be missing."""
    unsure_after: int | None = None
    """The position after which the source left no record of its files, if they may have been lost since."""
    lost: tuple[LostFile, ...] = ()


class ReuseVerdict(msgspec.Struct, frozen=True, omit_defaults=True):
    """Whether a fork reuses one step, and what that means for the steps after it."""

    why: str | None = None
    """Why the step runs. `None` if it is reused."""
    alike: Literal["no", "yes", "if same"] = "no"
    """Whether the steps after it can be reused: perhaps only if it gives the same result."""


class ForkPlanned(BaseEvent, tag="fork_planned"):
    """The run is a fork with this plan."""

    at: float
    plan: ForkPlan


class ReuseDecided(BaseEvent, tag="reuse_decided"):
    """A fork has compared a step with its source's."""

    at: float
    step: int
    verdict: ReuseVerdict
