"""What can be asked of a run, and what it replies. `Host.request` takes a request to its run, wherever that is."""

from collections.abc import Callable
from typing import Literal, TypeAlias, TypedDict

import attrs
import msgspec

from atomic.actors.core import Ask
from atomic.journal.events import Posted, Summarized
from atomic.journal.state import Node, RunState
from atomic.values.budget import Budget
from atomic.values.usage import Usage

OutcomeStatus = Literal["ok", "running", "paused", "cancelled", "partial", "noop"]


@attrs.frozen
class StepRef:
    """Names one step of a run."""

    run_id: str
    node_id: str
    name: str

    @classmethod
    def of(cls, state: RunState, node: Node) -> "StepRef":
        """Return the reference to a node of this run."""
        return cls(state.run_id, state.node_id(node), node.start.name)


@attrs.frozen
class FailedRun:
    """A run that a request for all runs could not stop."""

    run_id: str
    reason: str
    message: str


class TaskView(TypedDict):
    """Something that an agent has running in the background."""

    id: str
    kind: Literal["command", "subagent"]
    text: str
    running: bool
    outcome: str
    output: str


@attrs.frozen
class RequestOutcome:
    """What a request did. The status `noop` means that it found nothing to change."""

    action: str
    run_id: str
    status: OutcomeStatus
    message: str
    workflow_status: str | None = None
    """The run's status when the request returned."""
    stage_id: str | None = None
    cancelled_tools: tuple[StepRef, ...] = ()
    abandoned_tools: tuple[StepRef, ...] = ()
    """Calls that did not stop in time, and may still have an effect."""
    failed_runs: tuple[FailedRun, ...] = ()
    next_step: str | None = None
    """The command that continues the run."""


class Halt(Ask[RequestOutcome], msgspec.Struct, frozen=True):
    """Pause, quit or cancel the run, or one step of it.

    `release` stops the run here so that another process can take it up. `unload` does so only if the run is waiting.
    """

    action: Literal["pause", "quit", "cancel", "release", "unload"]
    actor: str | None = None
    step: str | None = None


class Resume(Ask[RequestOutcome], msgspec.Struct, frozen=True):
    """End the pause of the run or of one stage, with a message for the paused stages or new caps if they are given."""

    actor: str | None = None
    step: str | None = None
    message: str | None = None
    budget: Budget | None = None


class AnswerGate(Ask[RequestOutcome], msgspec.Struct, frozen=True):
    """Answer the open question with this name or id, or with `None` the only one."""

    prompt: str | None
    reply: object
    actor: str | None = None


class Steer(Ask[RequestOutcome], msgspec.Struct, frozen=True):
    """Give an unfinished stage's agent a message."""

    step: str
    text: str
    when: Literal["next_turn", "after"] = "next_turn"
    actor: str | None = None


class Withdraw(Ask[list[str]], msgspec.Struct, frozen=True):
    """Take back what this kind of actor has told a stage. The reply has the texts that its agent had not read."""

    step: str
    actor: str


class Post(Ask[RequestOutcome], msgspec.Struct, frozen=True):
    """Keep an Intercom message for the stages and the `ctx.receive` that its address matches."""

    message: Posted


class ListTasks(Ask[list[TaskView]], msgspec.Struct, frozen=True):
    """List a stage's background commands and subagents, or only the one with this id."""

    step: str
    task_id: str | None = None


class ActOnTask(Ask[str], msgspec.Struct, frozen=True):
    """Send a line to a stage's background task, or with no line cancel it. The reply says what was done."""

    step: str
    task_id: str
    line: str | None


class SwitchModel(Ask[str], msgspec.Struct, frozen=True):
    """Have a live or paused stage use another model from its next request on. The reply says what was done."""

    step: str
    model: str


class FindWidget(Ask[Callable[..., object] | None], msgspec.Struct, frozen=True):
    """Find the factory that the body gave to `ctx.ui.custom` under this name."""

    name: str


class ReadSpending(Ask[Usage], msgspec.Struct, frozen=True):
    """Read what the run has spent, including what is not yet committed."""


class RecordCost(Ask[None], msgspec.Struct, frozen=True):
    """Charge the run for a model request that was made outside its steps, and keep the summary that it paid for."""

    usage: Usage
    summary: Summarized | None = None
    model: str | None = None


RunMessage: TypeAlias = (
    Halt
    | Resume
    | AnswerGate
    | Steer
    | Withdraw
    | Post
    | ListTasks
    | ActOnTask
    | SwitchModel
    | FindWidget
    | ReadSpending
    | RecordCost
)
