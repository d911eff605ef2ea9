"""The reply of `clean`."""

from typing import Literal

import attrs


@attrs.frozen
class Leftover:
    """A worktree or a branch of a run, and what became of it."""

    run_id: str
    kind: Literal["worktree", "branch"]
    name: str
    """A worktree's path, or a branch's name."""
    removed: bool
    """In a dry run, whether it would be removed."""
    reason: str | None = None
    """Why it is kept."""
