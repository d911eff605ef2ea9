"""What the journal records about a run's code: the source that it runs on, and what edits have done to its steps."""

import hashlib
from typing import TypeAlias, assert_never

import msgspec

from atomic.journal.base_event import BaseEvent
from atomic.journal.step_data import StepDetails


class SourceFile(msgspec.Struct, frozen=True, array_like=True):
    """One file of a workflow's own source."""

    module: str
    """The name under which it is imported. A plan's file has none."""
    path: str
    """From the project's root if it is in the project, and otherwise absolute."""
    content: str
    """The id of its bytes. See `atomic.journal.contents.content_id`."""


class Code(msgspec.Struct, frozen=True, omit_defaults=True):
    """One version of a workflow's own source."""

    files: tuple[SourceFile, ...]
    """The workflow's own file comes first."""
    stored: bool = True
    """Whether the journal has the files' contents. It has none for a workflow that they could not give again."""
    needs_trust: bool = False
    """Whether the workflow was found only because its project was trusted."""
    imported: bool = False
    """Whether it came from another journal, and nobody has yet agreed to run it here."""

    @property
    def hash(self) -> str:
        """A name for this version, which is the same wherever the files are."""
        own, *others = self.files
        parts = [own.content, *sorted(f"{file.module} {file.content}" for file in others)]
        return hashlib.blake2b(" ".join(parts).encode(errors="replace"), digest_size=8).hexdigest()


class CodeChosen(BaseEvent, tag="code_chosen"):
    """The run goes on with this code. `RunCreated` has the code that it started with."""

    at: float
    code: Code
    is_move: bool = False
    """Whether the run has moved to the workflow's current source, from an earlier or a stored version of it."""


class CodeKept(BaseEvent, tag="code_kept"):
    """The run goes on with the code that it last ran on, because today's would not do."""

    at: float
    text: str
    """Says why, and how to move the run."""


class StepReplaced(BaseEvent, tag="step_replaced"):
    """The body asks for something else in place of this step, which has no result. The next with its key is new."""

    at: float
    step: int


class BlockAmended(BaseEvent, tag="block_amended"):
    """An unfinished nested workflow is called with other inputs. The steps inside it are each matched as usual."""

    at: float
    step: int
    digest: str
    asked: str
    details: StepDetails | None = None


class ResultAccepted(BaseEvent, tag="result_accepted"):
    """A step's recorded result is to be replayed into code that it did not match."""

    at: float
    step: int
    actor: str | None = None
    digest: str | None = None
    """The hash of what that code asks, if that differs."""
    classes: dict[str, list[str]] = msgspec.field(default_factory=dict)
    """The fields that the result's classes have in that code, where they differ."""
    unasked: bool = False
    """Whether that code does not ask for the step where it was recorded."""


CodeEvent: TypeAlias = CodeChosen | CodeKept | StepReplaced | BlockAmended | ResultAccepted


class CodeState(msgspec.Struct):
    """The part of a run's state that says which code it runs on, and what edits have done to its steps."""

    current: Code | None
    """What it last ran on. A workflow that has no file has none, and neither has a run of version 0.1.0."""
    since: int = 0
    """How many changes to files the run had recorded when it came to that code."""
    chosen_at: float = 0.0
    """When it came to that code, if it did not start with it."""
    kept: bool = False
    """Whether it was last taken up on stored code."""
    accepted: dict[int, ResultAccepted] = msgspec.field(default_factory=dict)
    replaced: dict[tuple[str, str, str, int], int] = msgspec.field(default_factory=dict)
    """By their keys, the replaced steps whose successors have yet to start."""
    predecessors: dict[int, int] = msgspec.field(default_factory=dict)
    """For each step that took the place of another, that other."""

    def apply(self, event: CodeChosen | CodeKept | ResultAccepted, file_changes: int) -> None:
        """Update the state with the next event. `file_changes` is how many of those the run has so far."""
        match event:
            case CodeChosen():
                self.current = event.code
                self.since = file_changes
                self.chosen_at = event.at
                self.kept = False
            case CodeKept():
                self.kept = True
            case ResultAccepted():
                self.accepted[event.step] = event
            case _:
                assert_never(event)
