"""What the journal records about a TOML plan beside its steps: its revisions, and what its agents hand in."""

from typing import TypeAlias, TypedDict, assert_never

import msgspec

from atomic.journal.base_event import BaseEvent


class HandIn(TypedDict, total=False):
    """What an agent hands in. It is also a step's value, and so is plain JSON."""

    content: str
    """A node's output file, in Base64."""
    problem: str
    """Why a node asks for a patch."""
    decision: str
    """The replanner's report."""
    definition: str
    """The plan's next revision. A replanner that blocks the plan gives none."""


class PatchRequest(TypedDict):
    """A node's request for the plan to be revised."""

    node: str
    output: str
    problem: str


class PlanBegun(BaseEvent, tag="plan_begun"):
    """The plan as it was when its run began, or when it took up an edit of its file."""

    at: float
    definition: str
    cwd: str
    launched_in: str
    handoffs: dict[str, str]
    """The files that the plan starts with, in Base64, by name."""


class PlanFolderChosen(BaseEvent, tag="plan_folder_chosen"):
    """The folder in which the plan's agents read and write their handoffs."""

    at: float
    path: str


class PlanStageBegun(BaseEvent, tag="plan_stage_begun"):
    """The stage with this name works on a node, or if it has no `output`, is a replanner."""

    at: float
    stage: str
    phase: str | None = None
    output: str | None = None
    revision: int | None = None


class HandedIn(BaseEvent, tag="handed_in"):
    """An agent has handed something in during one prompt of its stage. The last of a prompt counts."""

    at: float
    stage: str
    turn: int
    outcome: HandIn


class OutputSubmitted(BaseEvent, tag="output_submitted"):
    """A node is finished, and this stage made its output."""

    at: float
    output: str
    stage: str


class PatchOpened(BaseEvent, tag="patch_opened"):
    """A replanner has been asked to revise the plan. Patches are numbered from 1."""

    at: float
    number: int
    requests: list[PatchRequest]
    replanner: str


class PatchDecided(BaseEvent, tag="patch_decided"):
    """The replanner has revised the plan, or if there is no `definition`, blocked it."""

    at: float
    number: int
    decision: str
    definition: str | None = None


PlanEvent: TypeAlias = (
    PlanBegun | PlanFolderChosen | PlanStageBegun | HandedIn | OutputSubmitted | PatchOpened | PatchDecided
)


class PlanState(msgspec.Struct):
    """The part of a run's state that its plan's events make."""

    begun: PlanBegun
    folder: str | None = None
    stages: dict[str, PlanStageBegun] = msgspec.field(default_factory=dict)
    handed_in: dict[tuple[str, int], HandIn] = msgspec.field(default_factory=dict)
    """By the stage's name and the number of its prompt."""
    submitted: dict[str, str] = msgspec.field(default_factory=dict)
    """For each output, the stage that made it."""
    patches: dict[int, PatchOpened] = msgspec.field(default_factory=dict)
    decisions: dict[int, PatchDecided] = msgspec.field(default_factory=dict)

    @property
    def definitions(self) -> list[str]:
        """The text of each revision, oldest first."""
        revised = [each.definition for each in self.decisions.values() if each.definition is not None]
        return [self.begun.definition, *revised]

    def apply(self, event: PlanEvent) -> None:
        """Update the state with the next event."""
        match event:
            case PlanBegun():
                self.begun = event
            case PlanFolderChosen():
                self.folder = event.path
            case PlanStageBegun():
                self.stages[event.stage] = event
            case HandedIn():
                self.handed_in[event.stage, event.turn] = event.outcome
            case OutputSubmitted():
                self.submitted[event.output] = event.stage
            case PatchOpened():
                self.patches[event.number] = event
            case PatchDecided():
                self.decisions[event.number] = event
            case _:
                assert_never(event)
