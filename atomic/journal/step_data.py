"""The types of Atomic's own data in a step's events. Each is stored as the plain JSON that it looks like."""

from typing import NamedTuple, NotRequired, TypeAlias, TypedDict

from atomic.values.records import Json


class StepDetails(TypedDict, total=False):
    """What a step needs again after a resume, beside what it was asked. Each kind of step has only its own keys."""

    timeout: float | None
    """For a gate or a `ctx.timeout` block, its seconds."""
    timeouts: list[int]
    """For a gate, the `ctx.timeout` blocks around it."""
    question: dict[str, Json]
    """For a gate that asks a person, its `Question`. `selectors.question_of` decodes it."""
    diff: str
    """For the gate of a review, the id of the stored content that has its whole diff."""
    receive: bool
    """Marks the gate of a `ctx.receive`."""
    setup: bool
    """Marks the tool node that prepares a worktree, which the body does not ask for."""
    allow: list[str]
    """For a step that commits or publishes, the paths that pass its screening, and that of the run's later pushes."""
    until: float
    """For a timer, the time of day at which it ends. A wait for a pull request's event may have none."""
    forge: dict[str, Json]
    """For such a wait, its `Wait`, by which a worker watches while no process has the run."""
    built: dict[str, Json]
    """For a nested workflow, the encoded inputs that a default or a conversion gave it."""
    declared: str
    """For such a workflow, a hash of the types and the defaults of its inputs."""


class PromptRecipe(NamedTuple):
    """Hashes of what shapes a prompt's result, beside its text and its schema."""

    options: str
    reads: str
    """Of the contents of the files in its `reads`."""


Recipe: TypeAlias = str | PromptRecipe
"""What a fork compares, beside the request, before it reuses a step. A tool's is one hash of its code and values."""


class PromptResult(TypedDict):
    """The result of a prompt."""

    text: str
    value: Json
    """The structured result as the agent gave it."""
    model: str
    usage: dict[str, float]
    built: NotRequired[Json]
    """The encoded instance of the schema. A stand-in has none, and neither has a result of version 0.1.0."""
    output: NotRequired[str]
    worktree: NotRequired[str]
    diff: NotRequired[str]


class Quote(NamedTuple):
    """A range of bytes in one entry of a conversation, which holds a JSON string."""

    stream: int
    row: int
    start: int
    end: int
