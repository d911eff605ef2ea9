"""What can be asked of a run, and what it replies."""

from typing import Literal, TypeAlias, TypedDict

import attrs

from atomic.actors.core import Ask
from atomic.journal.events import Posted
from atomic.journal.state import Node, RunState
from atomic.values.budget import Budget


@attrs.frozen
class StepRef:
    run_id: str
    node_id: str
    name: str

    @classmethod
    def of(cls, state: RunState, node: Node) -> "StepRef":
        return cls(state.run_id, state.node_id(node), node.start.name)


@attrs.frozen
class FailedRun:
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
class Outcome:
    """What a request did. `noop` means that it found nothing to change."""

    action: str
    run_id: str
    status: Literal["ok", "running", "paused", "cancelled", "partial", "noop"]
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


@attrs.frozen
class Halt(Ask[Outcome]):
    """`release` lets another process adopt the run. `unload` does so only if the run is waiting."""

    action: Literal["pause", "quit", "cancel", "release", "unload"]
    actor: str | None = None
    step: str | None = None


@attrs.frozen
class Resume(Ask[Outcome]):
    actor: str | None = None
    step: str | None = None
    message: str | None = None
    budget: Budget | None = None


@attrs.frozen
class Answer(Ask[Outcome]):
    prompt: str | None
    reply: object
    actor: str | None = None


@attrs.frozen
class Steer(Ask[Outcome]):
    step: str
    text: str
    when: Literal["next_turn", "after"] = "next_turn"
    actor: str | None = None


@attrs.frozen
class Post(Ask[Outcome]):
    letter: Posted


RunMessage: TypeAlias = Halt | Resume | Answer | Steer | Post
