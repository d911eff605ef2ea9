"""What the journal records about a fork: what it was asked to do, and what it decided for each step."""

from typing import Literal

import msgspec

from atomic.journal.base_event import BaseEvent
from atomic.values.records import Json


class EarlierBase(msgspec.Struct, frozen=True):
    """A worktree that would start at the commit `today` starts at `then`, as it did in the source."""

    today: str
    then: str
    ref: str | None = None
    """The name by which the source asked for that commit."""


class ForkPlan(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a fork was asked to do. Steps are numbered as in the source."""

    start: int | None = None
    retry_failed: bool = False
    replies: dict[int, Json] = msgspec.field(default_factory=dict)
    actor: str | None = None
    repeated: dict[int, str] = msgspec.field(default_factory=dict)
    """The steps that run again because of files, even if nothing else has changed, each with the reason."""
    missing: frozenset[str] = frozenset()
    """The paths in the checkout whose change is absent, or that were ignored and are gone."""
    bases: dict[str, EarlierBase] = msgspec.field(default_factory=dict)
    """By the names of the worktrees whose base only the source itself, or an edit of the workflow, has moved."""
    checkpoint: str | None = None
    """The id of the checkpoint of the files on which the reused steps were judged."""
    restored_changes: int | None = None
    """With `--restore-files`, how many of the source's changes the restored files hold."""
    last: tuple[str, str, str, int] | None = None
    """The key of the step after which the fork stops."""
    only_last: bool = False
    """Whether every other step takes its recorded result, even if it has changed."""

    def pinned_base(self, worktree: str) -> EarlierBase | None:
        """Return where a worktree starts if the fork wants the files as they were, wherever its base is now."""
        return self.bases.get(worktree) if self.only_last or self.restored_changes is not None else None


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


class ChangeReused(BaseEvent, tag="change_reused"):
    """A reused step has the change at this place among its source's.

    The first such event for a change follows the fork's own `FilesChanged`. A later one adds its step to that.
    """

    at: float
    step: int
    original: int
