"""What the journal records about a TOML plan beside its steps: its revisions, and what its agents hand in."""

from typing import ClassVar, TypeAlias, TypedDict, assert_never

import attrs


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


@attrs.define
class PlanBegun:
    """The plan as it was when its run began. The run never reads the file again."""

    tag: ClassVar = "plan_begun"
    at: float
    definition: str
    cwd: str
    launched_in: str
    handoffs: dict[str, str]
    """The files that the plan starts with, in Base64, by name."""


@attrs.define
class PlanFolderChosen:
    """The folder in which the plan's agents read and write their handoffs."""

    tag: ClassVar = "plan_folder_chosen"
    at: float
    path: str


@attrs.define
class PlanStageBegun:
    """The stage with this name works on a node, or if it has no `output`, is a replanner."""

    tag: ClassVar = "plan_stage_begun"
    at: float
    stage: str
    phase: str | None = None
    output: str | None = None
    revision: int | None = None


@attrs.define
class HandedIn:
    """An agent has handed something in during one prompt of its stage. The last of a prompt counts."""

    tag: ClassVar = "handed_in"
    at: float
    stage: str
    turn: int
    outcome: HandIn


@attrs.define
class OutputSubmitted:
    """A node is finished, and this stage made its output."""

    tag: ClassVar = "output_submitted"
    at: float
    output: str
    stage: str


@attrs.define
class PatchOpened:
    """A replanner has been asked to revise the plan. Patches are numbered from 1."""

    tag: ClassVar = "patch_opened"
    at: float
    number: int
    requests: list[PatchRequest]
    replanner: str


@attrs.define
class PatchDecided:
    """The replanner has revised the plan, or if there is no `definition`, blocked it."""

    tag: ClassVar = "patch_decided"
    at: float
    number: int
    decision: str
    definition: str | None = None


PlanEvent: TypeAlias = (
    PlanBegun | PlanFolderChosen | PlanStageBegun | HandedIn | OutputSubmitted | PatchOpened | PatchDecided
)


@attrs.define
class PlanState:
    """The part of a run's state that its plan's events make."""

    begun: PlanBegun
    folder: str | None = None
    stages: dict[str, PlanStageBegun] = attrs.Factory(dict)
    handed_in: dict[tuple[str, int], HandIn] = attrs.Factory(dict)
    """By the stage's name and the number of its prompt."""
    submitted: dict[str, str] = attrs.Factory(dict)
    """For each output, the stage that made it."""
    patches: dict[int, PatchOpened] = attrs.Factory(dict)
    decisions: dict[int, PatchDecided] = attrs.Factory(dict)

    @property
    def definitions(self) -> list[str]:
        """The text of each revision, oldest first."""
        revised = [each.definition for each in self.decisions.values() if each.definition is not None]
        return [self.begun.definition, *revised]

    def apply(self, event: PlanEvent) -> None:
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
