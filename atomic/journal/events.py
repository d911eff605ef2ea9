"""Everything that the journal records about a run. Times are seconds since the epoch."""

from typing import ClassVar, Literal, TypeAlias, TypedDict

import attrs

from atomic.journal.chats import SessionInfo
from atomic.journal.file_events import FileEvent
from atomic.journal.fork_events import ForkPlanned, ReuseDecided
from atomic.journal.plan_events import PlanEvent
from atomic.journal.statuses import RunStatus, StepStatus
from atomic.journal.step_data import Quote, Recipe, StepDetails
from atomic.values.budget import Budget
from atomic.values.records import Json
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
    """The first event of every run: what it runs, with which inputs, where, and for whom."""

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
    given_digest: str | None = None
    """With a `key`: the hash of the inputs as the launch gave them, before checking filled in their defaults."""


@attrs.define
class RunChanged:
    """The run has a new status."""

    tag: ClassVar = "run_changed"
    at: float
    status: RunStatus
    action: Literal["start", "resume", "pause", "unpause", "quit", "release", "cancel", "exit"] | None = None
    """What was asked for, if anything. `start` and `resume` mark a process taking the run up, and `unpause` the
    end of a pause in the process that has it.
    """
    actor: str | None = None
    budget: Budget | None = None
    """The caps with which the run is queued, started or resumed."""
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
class BudgetChanged:
    """The operator has set caps on a run that a process has. The caps that `budget` leaves out stay as they were."""

    tag: ClassVar = "budget_changed"
    at: float
    budget: Budget
    actor: str | None = None


@attrs.define
class Warned:
    """Something that a person should know, and that does not stop the run. It replaces an earlier one of its topic."""

    tag: ClassVar = "warned"
    at: float
    kind: str
    """What it concerns, such as `budget` or `sandbox`."""
    text: str
    subject: str = ""
    """Tells warnings of one kind apart, such as those of two caps."""


@attrs.define
class ModelsListed:
    """The models that had a key when the run first read `ctx.models`."""

    tag: ClassVar = "models_listed"
    at: float
    models: tuple[str, ...]


@attrs.define
class SourceMoved:
    """The run has moved to another checkout, where this file defines its workflow."""

    tag: ClassVar = "source_moved"
    at: float
    path: str


@attrs.define
class Summarized:
    """A model's sentence on how far the run had got at the time `through`."""

    tag: ClassVar = "summarized"
    at: float
    text: str
    through: float


@attrs.define
class WrappedUp:
    """An agent has had its one request past this cap, and perhaps said where the work stands."""

    tag: ClassVar = "wrapped_up"
    at: float
    dimension: str
    cap: float
    summary: str | None = None


@attrs.define
class CrashesCounted:
    """How many times in a row the run's process has died while it had so many finished steps."""

    tag: ClassVar = "crashes_counted"
    at: float
    finished_steps: int
    crashes: int


@attrs.define
class ChatDescribed:
    """A chat's name, summary and usage, as its listing shows them."""

    tag: ClassVar = "chat_described"
    at: float
    info: SessionInfo


@attrs.frozen
class StageSetup:
    """What it takes to open a stage's conversation again, without its workflow."""

    cwd: str
    model: str | None = None
    fallback_models: tuple[str, ...] = ()
    agent: str | None = None
    system: str | None = None
    tools: tuple[str, ...] | None = None
    excluded_tools: tuple[str, ...] = ()
    custom_tools: tuple[str, ...] = ()
    """Their names."""
    sandbox: bool | Literal["required"] | None = None
    permissions: Json = None
    group: str | None = None
    secrets: tuple[str, ...] = ()


@attrs.define
class StageConfigured:
    """A stage's agent opens with these options."""

    tag: ClassVar = "stage_configured"
    at: float
    step: int
    setup: StageSetup


@attrs.define
class Logged:
    """A line from `ctx.log`. Its key lets replay see that it is already recorded."""

    tag: ClassVar = "logged"
    at: float
    key: str
    text: str


@attrs.define
class StepStarted:
    """A step begins. Steps are numbered in the order of these events."""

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
    details: StepDetails | None = None
    recipe: Recipe | None = None
    after_error: bool = False
    """Whether it began in a `finally` or `except` block that another step's error was passing through."""


@attrs.define
class StepRestarted:
    """Another attempt at a step begins, after a retry or a resume."""

    tag: ClassVar = "step_restarted"
    at: float
    step: int
    details: StepDetails | None = None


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
    quote: Quote | None = None
    """Where a conversation has the value's `text`, which is not stored again."""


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
    """A model request has cost this much."""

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
    """A named text that comes with an Intercom message."""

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
        """What identifies the message. Senders choose their own ids, so two may use the same."""
        return f"{self.sender} {self.id}"


@attrs.define
class Received:
    """A message has entered a stage's conversation, or the stage has answered it."""

    tag: ClassVar = "received"
    at: float
    step: int
    key: str
    answered: bool = False


@attrs.define
class SteerWithdrawn:
    """The sender has taken back a `Steered` message. That changes nothing if the agent has read it."""

    tag: ClassVar = "steer_withdrawn"
    at: float
    id: str
    actor: str


@attrs.define
class ReplyKept:
    """A stage's reply to a question whose asker has no mailbox on the stage's machine."""

    tag: ClassVar = "reply_kept"
    at: float
    question: str
    """The question's key."""
    reply: Posted


RunFact: TypeAlias = (
    Warned
    | Logged
    | BudgetChanged
    | ModelsListed
    | SourceMoved
    | Summarized
    | WrappedUp
    | CrashesCounted
    | ChatDescribed
    | StageConfigured
    | SteerWithdrawn
    | ReplyKept
    | ForkPlanned
    | ReuseDecided
    | FileEvent
    | PlanEvent
)
"""An event that changes the status of neither the run nor a step."""

Event: TypeAlias = (
    RunCreated
    | RunChanged
    | StepStarted
    | StepRestarted
    | StepFinished
    | StepMarked
    | Spent
    | Steered
    | Posted
    | Received
    | RunFact
)
