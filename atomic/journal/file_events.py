"""What the journal records about a run's files: its worktrees, its checkpoints and its changes."""

from typing import Literal, TypeAlias

import msgspec

from atomic.journal.base_event import BaseEvent
from atomic.journal.changes import CHECKOUT, CheckpointTaken, FilesChanged, FilesRead, Head
from atomic.journal.released_files import ReleasedFileEvent, ReleasedFiles

FilesPolicy: TypeAlias = Literal["check", "restore", "restore with shared", "keep"]
"""What a resume does about the run's changes to files: require them, put them back, or go on without them."""


class WorktreeOpened(BaseEvent, tag="worktree_opened"):
    """The run has a git worktree. A later event with the same name replaces this one."""

    at: float
    path: str
    branch: str
    temporary: bool
    """Whether it is removed when the run ends."""
    name: str = CHECKOUT
    """The same on every host and in a fork. It is `CHECKOUT` if the run was started in this worktree."""
    repo: str | None = None
    """The folder, in a checkout, that it was made from, if that is known."""
    base: str | None = None
    """The commit that it had checked out when it was made, if that is known."""
    step: int | None = None
    """The step that opened it."""
    ref: str | None = None
    """What the workflow gave as its `base`."""
    copy: str = ""
    """If it has been made again from the journal, the random id of that copy."""
    removed: bool = False
    """Whether a step of the run has removed it, so that it is not missing."""

    @property
    def was_made_outside_steps(self) -> bool:
        """Whether no step made this copy, so that the run must see to its set-up before it works."""
        return bool(self.copy) or self.name == CHECKOUT


class LossAccepted(BaseEvent, tag="loss_accepted"):
    """Someone has let the run go on without some of what it had done in a folder, so it no longer needs that."""

    at: float
    folder: str
    files: tuple[str, ...] = ()
    head: Head | None = None
    """What was checked out, if the run's branch or commits were not."""


FileEvent: TypeAlias = WorktreeOpened | LossAccepted | FilesChanged | CheckpointTaken | FilesRead | ReleasedFileEvent


class FileState(msgspec.Struct):
    """The part of a run's state that its file events make."""

    worktrees: dict[str, WorktreeOpened] = msgspec.field(default_factory=dict)
    """By their paths."""
    changes: list[FilesChanged] = msgspec.field(default_factory=list)
    accepted_losses: tuple[tuple[int, LossAccepted], ...] = ()
    """Each with the number of `changes` that came before it."""
    checkpoints: dict[str, CheckpointTaken] = msgspec.field(default_factory=dict)
    """The latest one of each folder."""
    reads: dict[int, list[tuple[FilesRead, int]]] = msgspec.field(default_factory=dict)
    """For each step, what it could have read, each with the number of `changes` that came before."""
    released: ReleasedFiles | None = None
    """What version 0.1.0 recorded, if anything."""

    @property
    def may_be_needed(self) -> bool:
        """Whether the run has recorded anything that a resume must look for in its folder."""
        return bool(self.changes or self.worktrees or self.checkpoints or self.released)

    @property
    def cut_off(self) -> dict[str, CheckpointTaken]:
        """The latest checkpoint of each folder in which a writing call has begun and has not ended."""
        return {name: taken for name, taken in self.checkpoints.items() if taken.writing}

    def worktree_named(self, name: str) -> WorktreeOpened | None:
        """Return the run's worktree of this name, if it has one."""
        return next((tree for tree in self.worktrees.values() if tree.name == name), None)

    def apply(self, event: FileEvent) -> None:
        """Update the state with the next event."""
        match event:
            case WorktreeOpened():
                by_name = {tree.name: tree for tree in (*self.worktrees.values(), event)}
                self.worktrees = {tree.path: tree for tree in by_name.values()}
            case LossAccepted():
                self.accepted_losses += ((len(self.changes), event),)
            case FilesChanged():
                self.changes.append(event)
            case CheckpointTaken():
                self.checkpoints[event.folder] = event
            case FilesRead():
                self.reads.setdefault(event.step, []).append((event, len(self.changes)))
            case _:
                self.released = self.released or ReleasedFiles()
                self.released.apply(event)
