"""Everything that the journal records about a run. Times are seconds since the epoch."""

from typing import Literal, TypeAlias, TypedDict

import msgspec

from atomic.journal.base_event import BaseEvent
from atomic.journal.chats import SessionInfo
from atomic.journal.code_events import Code, CodeEvent
from atomic.journal.file_events import FileEvent
from atomic.journal.fork_events import ChangeReused, ForkPlanned, ReuseDecided
from atomic.journal.plan_events import PlanEvent
from atomic.journal.statuses import RunStatus, StepStatus
from atomic.journal.step_data import Quote, Recipe, StepDetails
from atomic.values.budget import Budget
from atomic.values.errors import InvalidInput
from atomic.values.records import Json
from atomic.values.tool_limits import NO_LIMIT, ToolLimit
from atomic.values.usage import Usage

StepKind = Literal["tool", "stage", "prompt", "gate", "timer", "workflow", "timeout", "note", "decision"]


class RecordedError(msgspec.Struct, omit_defaults=True):
    """An error as text that is safe to keep, and enough of the exception to raise it again."""

    code: str
    message: str
    traceback: str = ""
    exception: Json = None
    backend: str | None = None
    """With the code `auth_required`, the provider, external agent or MCP server that needs a login."""


class Triggered(msgspec.Struct, frozen=True, omit_defaults=True):
    """What started a run that no person did, and the terms on which that run works."""

    by: str
    """The trigger, as people read it."""
    group: str | None = None
    worktree: bool = False
    """Whether the run works in a worktree."""
    base: str | None = None
    """The branch of `origin` from which that starts, if not its default one."""
    network: bool | tuple[str, ...] | None = None
    """What its agents may reach where a stage does not say, if not only the package registries."""


class EvalTrial(msgspec.Struct, frozen=True, omit_defaults=True):
    """Marks a run as a trial of an eval. Only its eval continues it, and removes its worktrees."""

    files: str = ""
    """A hash of the tracked files with which it began. A backtest has none, since the past does not change."""
    is_baseline: bool = False
    """Whether it is a backtest in which the stage too takes its recorded result, so that this can be scored."""


class RunCreated(BaseEvent, tag="run_created"):
    """The first event of every run: what it runs, with which inputs, where, and for whom."""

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
    root: str | None = None
    """The project's folder, if `project` is a name that its settings give it."""
    code: Code | None = None
    """The workflow's own source, as it was when the run was made."""
    trigger: Triggered | None = None
    trial: EvalTrial | None = None
    stage_models: dict[str, str] = msgspec.field(default_factory=dict)
    """In a fork, the models that take the place of those which stages name, by a stage's name or a glob."""


class RunChanged(BaseEvent, tag="run_changed"):
    """The run has a new status."""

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
    error: RecordedError | None = None
    reason: str | None = None
    until: float | None = None
    """When a block clears by itself."""
    moved_to: tuple[str, str] | None = None
    """The project's path and the folder that the run has from now on. New moves are recorded as `RunMoved`."""
    retry: tuple[int, ...] = ()
    """The steps whose errors ended the run, which resume tries again."""


class BudgetChanged(BaseEvent, tag="budget_changed"):
    """The operator has set caps on a run that a process has. The caps that `budget` leaves out stay as they were."""

    at: float
    budget: Budget
    actor: str | None = None


class Warned(BaseEvent, tag="warned"):
    """Something that a person should know, and that does not stop the run. It replaces an earlier one of its topic."""

    at: float
    kind: str
    """What it concerns, such as `budget` or `sandbox`."""
    text: str
    subject: str = ""
    """Tells warnings of one kind apart, such as those of two caps."""


class ModelsListed(BaseEvent, tag="models_listed"):
    """The models that had a key when the run first read `ctx.models`."""

    at: float
    models: tuple[str, ...]


class RunMoved(BaseEvent, tag="run_moved"):
    """The run is in another checkout or folder from now on. The fields are those of `RunCreated`."""

    at: float
    project: str
    root: str
    cwd: str


class SourceMoved(BaseEvent, tag="source_moved"):
    """The run has moved to another checkout, where this file defines its workflow."""

    at: float
    path: str


class Summarized(BaseEvent, tag="summarized"):
    """A model's sentence on how far the run had got at the time `through`."""

    at: float
    text: str
    through: float


class WrappedUp(BaseEvent, tag="wrapped_up"):
    """An agent has had its one request past this cap, and perhaps said where the work stands."""

    at: float
    dimension: str
    cap: float
    summary: str | None = None


class CrashesCounted(BaseEvent, tag="crashes_counted"):
    """How many times in a row the run's process has died while it had so many finished steps."""

    at: float
    finished_steps: int
    crashes: int


class ChatDescribed(BaseEvent, tag="chat_described"):
    """A chat's name, summary and usage, as its listing shows them."""

    at: float
    info: SessionInfo
    model: str | None = None
    """The model that has spent what this adds to the chat's usage, if that is known."""


class StageSetup(msgspec.Struct, frozen=True, omit_defaults=True):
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
    network: bool | tuple[str, ...] | None = None
    system_prompt: str | None = None


class StageConfigured(BaseEvent, tag="stage_configured"):
    """A stage's agent opens with these options."""

    at: float
    step: int
    setup: StageSetup


class Logged(BaseEvent, tag="logged"):
    """A line from `ctx.log`. Its key lets replay see that it is already recorded."""

    at: float
    key: str
    text: str


class StepStarted(BaseEvent, tag="step_started"):
    """A step begins. Steps are numbered in the order of these events."""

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
    item_key: str | None = None
    """For people, the keys of the items that it works on, in the maps around it that were given a `key`."""


class StepRestarted(BaseEvent, tag="step_restarted"):
    """Another attempt at a step begins, after a retry or a resume."""

    at: float
    step: int
    details: StepDetails | None = None


class StepFinished(BaseEvent, tag="step_finished"):
    """A result, which the body receives in the order of these events."""

    at: float
    step: int
    value: Json = None
    error: RecordedError | None = None
    causes: tuple[int, ...] = ()
    """The steps inside it whose errors made it fail."""
    actor: str | None = None
    quote: Quote | None = None
    """Where a conversation has the value's `text`, which is not stored again."""


class StepMarked(BaseEvent, tag="step_marked"):
    """A change of status that is no result."""

    at: float
    step: int
    status: StepStatus
    actor: str | None = None


class Spent(BaseEvent, tag="spent"):
    """A model request has cost this much."""

    at: float
    step: int | None
    """`None` for a request that the run made outside its steps, such as its summary."""
    usage: Usage
    model: str | None = None


class Steered(BaseEvent, tag="steered"):
    """A message for a stage's agent."""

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


class Posted(BaseEvent, tag="posted"):
    """An Intercom message. In a run it is kept for every stage that its address matches, now or later."""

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

    def to_json(self) -> dict[str, Json]:
        """Return the message as processes send it to each other, and as a `ctx.receive` records it."""
        data: dict[str, Json] = msgspec.to_builtins(self)
        if "attachments" in data:
            data["attachments"] = list(data["attachments"])
        if "reply_to" in data:
            data["replyTo"] = data.pop("reply_to")
        return data

    @classmethod
    def from_json(cls, data: Json) -> "Posted":
        """Return the message that `to_json` wrote. Raises `InvalidInput` if the data is no message."""
        try:
            fields = msgspec.convert(data, dict[str, Json])
            return msgspec.convert(fields | {"reply_to": fields.get("replyTo")}, cls)
        except msgspec.ValidationError as error:
            raise InvalidInput(f"This is no Intercom message: {error}.") from None


class Received(BaseEvent, tag="received"):
    """A message has entered a stage's conversation, or the stage has answered it."""

    at: float
    step: int
    key: str
    answered: bool = False


class SteerWithdrawn(BaseEvent, tag="steer_withdrawn"):
    """The sender has taken back a `Steered` message. That changes nothing if the agent has read it."""

    at: float
    id: str
    actor: str


class ReplyKept(BaseEvent, tag="reply_kept"):
    """A stage's reply to a question whose asker has no mailbox on the stage's machine."""

    at: float
    question: str
    """The question's key."""
    reply: Posted


RunFact: TypeAlias = (
    Warned
    | Logged
    | BudgetChanged
    | ModelsListed
    | RunMoved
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
    | ChangeReused
    | CodeEvent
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
