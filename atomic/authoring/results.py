"""What the context's calls return."""

from pathlib import Path
from typing import Generic, TypeVar

import attrs

from atomic.values.usage import Usage

T = TypeVar("T")


@attrs.frozen
class Outcome(Generic[T]):
    """A result or an error, for `failure_mode="return"`."""

    ok: bool
    value: T | None
    error: Exception | None
    attempts: int = 1
    cached: bool = attrs.field(default=False, eq=False, repr=False, metadata={"asked": False})
    """Whether it was replayed. It is the one thing that differs on resume, so no step should depend on it."""


@attrs.frozen
class ShellResult:
    exit_code: int
    stdout: str
    stderr: str


@attrs.frozen
class StageResult(Generic[T]):
    stage: str
    """The stage's name."""
    stage_id: str = attrs.field(metadata={"asked": False})
    text: str
    value: T
    """The structured result, if the stage has a `schema`."""
    usage: Usage
    model: str
    output: Path | None = None
    worktree: Path | None = None
    diff: str | None = None
    """What it changed, if it worked in one of the run's worktrees."""
