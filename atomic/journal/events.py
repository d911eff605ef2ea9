"""Everything that the journal records about a run. Times are seconds since the epoch."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, TypeAlias, TypedDict, get_args, get_origin

import attrs

from atomic.journal.statuses import RunStatus, StepStatus
from atomic.values.budget import Budget
from atomic.values.records import Json, dump, layout, load
from atomic.values.tool_limits import NO_LIMIT, ToolLimit
from atomic.values.usage import Usage

StepKind = Literal["tool", "stage", "prompt", "gate", "timer", "workflow", "timeout", "note", "decision"]


@attrs.define
class Failure:
    """An error as text that is safe to keep, and enough of the exception to raise it again."""

    code: str
    message: str
    traceback: str = ""
    exception: Json = None


@attrs.define
class RunCreated:
    tag: ClassVar = "run_created"
    at: float
    run_id: str
    name: str
    project: str
    cwd: str
    inputs: Json
    source: str | None = None
    """The file that defines the workflow."""
    variant: str | None = None
    """The agent that the definition is pinned to."""
    model: str | None = None
    agent: str | None = None
    label: str | None = None
    key: str | None = None
    origin: str | None = None
    """Who launched it: `user`, `agent` or `program`."""
    session: str | None = None
    """The chat that launched it."""
    forked_from: str | None = None
    tool_limit: ToolLimit = NO_LIMIT
    """The tools of the session that launched it. No stage of the run has more."""


@attrs.define
class RunChanged:
    tag: ClassVar = "run_changed"
    at: float
    status: RunStatus
    action: Literal["start", "resume", "pause", "quit", "release", "cancel", "exit"] | None = None
    """What was asked for, if anything. `start` and `resume` mark a process taking the run up."""
    actor: str | None = None
    budget: Budget | None = None
    """The caps from now on."""
    chosen: Budget | None = None
    """Those among them that the operator set, which outlast an edit of the workflow's own."""
    result: Json = None
    error: Failure | None = None
    reason: str | None = None
    until: float | None = None
    """When a block clears by itself."""
    moved_to: tuple[str, str] | None = None
    """The project and the folder that the run has from now on."""
    retry: tuple[int, ...] = ()
    """The steps whose errors ended the run, which resume tries again."""


@attrs.define
class RunNoted:
    """A fact about the whole run, such as its models or its summary. The latest value for a name holds."""

    tag: ClassVar = "run_noted"
    at: float
    name: str
    value: Json


@attrs.define
class Logged:
    tag: ClassVar = "logged"
    at: float
    key: str
    text: str


@attrs.define
class StepStarted:
    """Steps are numbered in the order of these events."""

    tag: ClassVar = "step_started"
    at: float
    kind: StepKind
    name: str
    branch: str = ""
    occurrence: int = 0
    digest: str = ""
    """A hash of what was asked."""
    asked: str = ""
    """A short form of it, for people."""
    parents: tuple[int, ...] = ()
    sibling: int | None = None
    """A step with the same parents. A wide join followed by a wide fan-out is then stored once."""
    within: int | None = None
    block: bool = False
    """Whether it holds other steps, so that the body goes on as soon as it has started."""
    cleanup: bool = False
    """Whether it began while its branch was being cancelled, as in a `finally` block."""
    details: Json = None
    recipe: Json = None
    """What a fork compares, beside the hash, before it reuses the step."""
    after_error: bool = False
    """Whether it began in a `finally` or `except` block that another step's error was passing through."""


@attrs.define
class StepRestarted:
    tag: ClassVar = "step_restarted"
    at: float
    step: int
    details: Json = None


@attrs.define
class StepFinished:
    """A result, which the body receives in the order of these events."""

    tag: ClassVar = "step_finished"
    at: float
    step: int
    value: Json = None
    error: Failure | None = None
    causes: tuple[int, ...] = ()
    """The steps inside it whose errors made it fail."""
    actor: str | None = None
    quote: tuple[int, int, int, int] | None = None
    """Where a conversation has the value's `text`, which is not stored again: stream, row, first byte, and end."""


@attrs.define
class StepMarked:
    """A change of status that is no result."""

    tag: ClassVar = "step_marked"
    at: float
    step: int
    status: StepStatus
    actor: str | None = None


@attrs.define
class Spent:
    tag: ClassVar = "spent"
    at: float
    step: int | None
    """`None` for a request that the run made outside its steps, such as its summary."""
    usage: Usage
    model: str | None = None


@attrs.define
class Steered:
    """A message for a stage's agent."""

    tag: ClassVar = "steered"
    at: float
    step: int
    id: str
    text: str
    when: Literal["next_turn", "after"] = "next_turn"
    sender: str | None = None


class Attachment(TypedDict):
    name: str
    content: str


@attrs.define
class Posted:
    """An Intercom message. In a run it is kept for every stage that its address matches, now or later."""

    tag: ClassVar = "posted"
    at: float
    id: str
    sender: str
    to: str
    message: str
    attachments: tuple[Attachment, ...] = ()
    reply_to: str | None = None
    until: float | None = None
    """For a question, when its sender stops waiting."""
    group: str | None = None
    """From a stage, the only group that hears it."""

    @property
    def key(self) -> str:
        """Senders choose their own ids."""
        return f"{self.sender} {self.id}"


@attrs.define
class Received:
    """A message has entered a stage's conversation, or the stage has answered it."""

    tag: ClassVar = "received"
    at: float
    step: int
    key: str
    answered: bool = False


Event: TypeAlias = (
    RunCreated
    | RunChanged
    | RunNoted
    | Logged
    | StepStarted
    | StepRestarted
    | StepFinished
    | StepMarked
    | Spent
    | Steered
    | Posted
    | Received
)
_KINDS = {kind.tag: kind for kind in get_args(Event)}


@functools.cache
def _nested(kind: type) -> list[tuple[str, Any]]:
    """The fields that hold a record or a tuple, with its class."""
    types = [(field.name, each) for field in attrs.fields(kind) for each in (field.type, *get_args(field.type))]
    return [(name, get_origin(each) or each) for name, each in types if attrs.has(each) or get_origin(each) is tuple]


def _stored(record: Any) -> dict[str, Json]:
    """Without the fields that have their default."""
    kind: type = type(record)
    data = {name: value for name, default, _, _, _ in layout(kind) if (value := getattr(record, name)) != default}
    for name, inner in _nested(kind):
        if inner is not tuple and name in data:
            data[name] = _stored(data[name])
    return data


def _event(data: dict[str, Json]) -> Event:
    kind = _KINDS[data.pop("type")]
    for name, inner in _nested(kind):
        if name in data:
            data[name] = tuple(data[name]) if inner is tuple else inner(**data[name])
    return kind(**data)  # type: ignore[no-any-return]


def encode_event(event: Event) -> bytes:
    data = _stored(event)
    data["type"] = event.tag
    if "quote" in data:
        data["value"] = data["value"] | {"text": ""}
    return dump(data)


def decode_events(rows: Sequence[bytes]) -> list[Event]:
    """In slices, because the parser keeps other threads waiting."""
    slices = (b"[%b]" % b",".join(rows[start : start + 2000]) for start in range(0, len(rows), 2000))
    return [_event(data) for each in slices for data in load(each)]
