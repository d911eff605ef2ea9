"""What a run did to files, as the journal records it. Diff, undo, apply, resume and fork all read these values."""

from typing import Literal

import msgspec

from atomic.journal.base_event import BaseEvent

CHECKOUT = ""
"""The name of the folder that a run was started in. Each of its worktrees has a name of its own."""


class FileVersion(msgspec.Struct, frozen=True, array_like=True):
    """A file at one moment."""

    kind: Literal["file", "executable", "link"]
    content: str
    """The id of its exact bytes, or of a link's target. See `atomic.journal.contents.content_id`."""
    size: int


class FileEdit(msgspec.Struct, frozen=True, array_like=True):
    """A file before and after a change. `None` means that there was no such file."""

    before: FileVersion | None
    after: FileVersion | None


class Head(msgspec.Struct, frozen=True, array_like=True):
    """What a repository has checked out. It has no branch when detached, and no commit before its first."""

    branch: str | None
    commit: str | None


class HeadMove(msgspec.Struct, frozen=True, omit_defaults=True):
    """A commit, a reset or a switch of branch."""

    before: Head
    after: Head
    commits: str | None = None
    """The content id of a thin git pack with the commits of `after` that neither `before` nor a remote has."""


class NewTag(msgspec.Struct, frozen=True, omit_defaults=True):
    """A git tag that was made."""

    commit: str
    annotation: str | None = None
    """The whole tag object, as `git mktag` takes it, so that its signature still holds."""


class StagedFile(msgspec.Struct, frozen=True, array_like=True):
    """A file as git's index has it."""

    mode: str
    id: str


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
    """The difference between two checkpoints of a folder. Paths start at the top of its repository, and use `/`."""

    files: dict[str, FileEdit] = msgspec.field(default_factory=dict)
    """The files that git does not ignore, in submodules too."""
    heads: dict[str, HeadMove] = msgspec.field(default_factory=dict)
    """The repositories whose head moved: "" for the folder's own, and its path for a submodule."""
    appeared: tuple[str, ...] = ()
    """New entries whose contents are not kept: those that git ignores, and outside git all new or changed files.

    A folder's name ends with `/`.
    """
    vanished: tuple[str, ...] = ()
    """Such entries that are gone."""
    tags: dict[str, NewTag] = msgspec.field(default_factory=dict)
    """The new tags of the commits that the folder's own repository had checked out or gained, by name."""
    staged: dict[str, StagedFile | None] | None = None
    """In a worktree, all that is staged afterwards, with `None` for a deletion. It is `None` if that is as before."""
    ignored: tuple[str, ...] = ()
    """The entries that were there before, and that git has begun to ignore."""
    unignored: tuple[str, ...] = ()
    """The entries that are still there, and that git has ceased to ignore as a whole."""


class FilesChanged(BaseEvent, tag="files_changed"):
    """A folder changed while these steps were at work. It is committed with, or before, their results."""

    at: float
    steps: tuple[int, ...]
    """Tool nodes and prompts. It is empty for what someone else did in one of the run's worktrees."""
    folder: str
    """`CHECKOUT`, or the name of one of the run's worktrees."""
    head: Head | None
    """What the folder had checked out afterwards, or `None` outside git."""
    change: Change
    shared: bool = False
    """Whether some of it may be another's work, because another run was writing too or a kill cut the call off."""
    estimated: bool = False
    """Whether version 0.1.0 told it from clock times, so that its files may hold the user's earlier edits too."""


class CheckpointTaken(BaseEvent, tag="checkpoint_taken"):
    """The run's recorded changes to a folder go up to this checkpoint."""

    at: float
    folder: str
    checkpoint: str | None
    """Its id in the store of the host that took it, or `None` if the folder's state is unknown."""
    writing: tuple[int, ...] = ()
    """The steps that have a writing call at work from here on. If the run's process is gone, a kill cut them off."""


class FilesRead(BaseEvent, tag="files_read"):
    """What a step could have read in a folder. A fork learns from it whose changes may have made the step stale."""

    at: float
    step: int
    folder: str
    checkpoint: str | None = None
    """The id of the checkpoint that its first search or writing call there started from."""
    named: dict[str, str | None] | None = None
    """The content id of each file that it read by name, or `None` in place of them all if it could have read any."""
