"""The replies of `usage`, `compare` and `record`."""

from typing import ClassVar, Literal

import attrs

from atomic.values.records import Json, milliseconds
from atomic.values.usage import Usage

Aspect = Literal["workflow", "code", "inputs", "model", "options", "prompt", "request", "status", "result", "files"]

ANY_TEXT = "<<any>>"
"""In a recorded prompt, this matches whatever stands in its place."""


@attrs.frozen
class UsageRow:
    """What was spent on one workflow, stage, model or day."""

    name: str
    runs: int
    """How many runs and chats spent something on it."""
    usage: Usage
    cached_share: float
    """The share of its input that was read from the prompt cache, from 0 to 1."""


@attrs.frozen
class Difference:
    """One thing that two runs or two steps do not have alike."""

    what: Aspect
    diff: str
    """Lines that begin with `-` for the first run, and with `+` for the second. Others are context."""


@attrs.frozen(kw_only=True)
class Side:
    """How a run or a step went in one of two runs."""

    id: str
    status: str
    usage: Usage
    elapsed: float = milliseconds("elapsedMs")
    reused: bool = False


@attrs.frozen
class ComparedStep:
    """A step of either run, beside the same step of the other. A side is `None` if that run has no such step."""

    name: str
    kind: str
    first: Side | None
    second: Side | None
    differences: tuple[Difference, ...] = ()

    @property
    def differs(self) -> bool:
        """Whether the runs differ here in more than cost and time."""
        return bool(self.differences) or self.first is None or self.second is None


@attrs.frozen
class Comparison:
    """Two runs, step by step."""

    first: Side
    second: Side
    differences: tuple[Difference, ...]
    """Those of the runs as wholes."""
    steps: tuple[ComparedStep, ...]
    parted_at: str | None
    """The name of the first step that differs in more than cost and time, if one does."""


@attrs.frozen
class RecordedCall:
    """A call of a tool that a model made."""

    tool: str
    arguments: Json
    """An object, or the text that the model wrote if that was no JSON."""


@attrs.frozen
class RecordedReply:
    """One reply of a model."""

    text: str = ""
    calls: tuple[RecordedCall, ...] = ()


@attrs.frozen
class RecordedPrompt:
    """A prompt, and the model's replies to it in order. Each but the last calls a tool."""

    stage: str
    prompt: tuple[str, ...]
    """Its lines, so that the file is easy to read and to edit."""
    replies: tuple[RecordedReply, ...]
    system: tuple[str, ...] = ()
    """The lines of the stage's `system` option."""
    error: str | None = None
    """Why the stage failed after these replies, if it did."""
    cut_off: bool = False
    """Whether a timeout or the workflow ended the stage after these replies."""


@attrs.frozen
class RunRecording:
    """What the world told one run, in the form that `atomic.testing.recording` plays again."""

    FORMAT: ClassVar = 1

    atomic_recording: int
    """The version of this format."""
    workflow: str
    inputs: dict[str, Json]
    prompts: tuple[RecordedPrompt, ...]
    answers: dict[str, list[Json]] = attrs.Factory(dict)
    """By a question's name, one for each time that it was asked. `None` lets it time out."""
    messages: dict[str, list[str]] = attrs.Factory(dict)
    """What each `ctx.receive` got, by its name."""
    notes: tuple[str, ...] = ()
    """What a test cannot repeat of this run."""
