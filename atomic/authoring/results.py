"""The values that the context's calls return."""

from pathlib import Path
from typing import Generic, TypeVar

import attrs

from atomic.values.descriptions import schema_description
from atomic.values.usage import Usage

T = TypeVar("T")

_DIFFERS_ON_REPLAY = {"asked": False}
"""Keeps a field out of the hash of a step that is given the result as an argument."""


@attrs.frozen
class Outcome(Generic[T]):
    """A result or an error, as a call with `failure_mode="return"` gives it.

    Attributes:
        ok: Whether the call succeeded.
        value: Its result, or `None` if it failed.
        error: The exception that it would have raised, or `None` if it succeeded.
        attempts: How often a tool node was tried. For a branch of `ctx.map` or `ctx.parallel` it is 1.
        cached: Whether a tool node's result came from the journal. It is the one thing that differs on resume, so no
            step should depend on it.
    """

    ok: bool
    value: T | None
    error: Exception | None
    attempts: int = 1
    cached: bool = attrs.field(default=False, eq=False, repr=False, metadata=_DIFFERS_ON_REPLAY)


@schema_description(None)
@attrs.frozen
class ShellResult:
    """What a command of `ctx.shell` did.

    Attributes:
        exit_code: Its exit status. Only a call with `check=False` returns one that is not 0.
        stdout: Its standard output, as text, with known secrets masked.
        stderr: Its standard error, in the same form.
    """

    exit_code: int
    stdout: str
    stderr: str


@schema_description(None)
@attrs.frozen
class StageResult(Generic[T]):
    """An agent's answer to one prompt, as `ctx.task` and `stage.prompt` return it.

    Pass it as another stage's `previous` to show that stage the answer, or as its `context` to continue the
    conversation.

    Attributes:
        stage: The stage's name.
        stage_id: The stage's id, which tells it from others of that name.
        text: The agent's last message.
        value: The structured answer, as an instance of the `schema`. Without a schema it is `None`.
        usage: The tokens and the money that the answer took.
        model: The model that answered, which may be a fallback.
        output: The file that the answer was written to, if the prompt had an `output`.
        worktree: The worktree in which the stage worked, if that was one of the run's.
        diff: What the stage changed in that worktree.
    """

    stage: str
    stage_id: str = attrs.field(metadata=_DIFFERS_ON_REPLAY)
    text: str
    value: T
    usage: Usage
    model: str
    output: Path | None = None
    worktree: Path | None = None
    diff: str | None = None

    @property
    def name(self) -> str:
        """The stage's name, as a `Stage` gives it."""
        return self.stage

    @property
    def id(self) -> str:
        """The stage's id, as a `Stage` gives it."""
        return self.stage_id

    @property
    def result(self) -> T | str:
        """The answer alone: its `value`, or its `text` if it has none."""
        return self.text if self.value is None else self.value
