"""What version 0.1.0 recorded about a run's files. Nothing writes these events but the conversion of its journals.

`atomic.workspace.released_changes` reads them as today's changes.
"""

from typing import Literal, TypeAlias

import msgspec

from atomic.journal.base_event import BaseEvent
from atomic.journal.changes import NewTag
from atomic.values.records import Json

Changes: TypeAlias = dict[str, tuple[str | None, str | None]]
"""For each path, the ids of its content before and after. `None` is no file."""


class Snapshot(msgspec.Struct, frozen=True):
    """A working tree at one moment, as git objects."""

    head: str
    tree: str


class PromptFiles(msgspec.Struct, frozen=True, omit_defaults=True):
    """The files before and after a prompt. One whose agent only read has none. Outside git, it has no snapshots."""

    root: str | None = None
    store: str | None = None
    """The repository's folder of objects, which outlasts a worktree."""
    before: Snapshot | None = None
    after: Snapshot | None = None
    changed: Changes | None = None
    """`None` where it is not known."""


class Refs(msgspec.Struct, frozen=True, omit_defaults=True):
    """The names that a run gave its commits: the branch that it switched to, and its tags."""

    branch: str | None = None
    tags: dict[str, NewTag] = msgspec.field(default_factory=dict)


class Parcel(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a run has done to a checkout, packed so that another clone can get it back."""

    head: str
    bundle: str | None = None
    """The new commits that no remote has. It is empty if they are not packed."""
    tree: str | None = None
    changed: Changes = msgspec.field(default_factory=dict)
    patch: str | None = None
    """From `head` to `tree`."""
    committed: Changes = msgspec.field(default_factory=dict)
    """What the new commits changed."""
    names: Refs | None = None

    @property
    def edits(self) -> Changes:
        """Its changes, committed or not."""
        edits = dict(self.committed)
        for path, (before, after) in self.changed.items():
            edits[path] = (edits[path][0] if path in edits else before, after)
        return edits


class MadeFile(msgspec.Struct, frozen=True):
    """A file as the run left it, and the first and the last step that may have written it."""

    stamp: str
    first: str
    last: str


class PromptFilesRecorded(BaseEvent, tag="prompt_files_recorded"):
    """A prompt's agent may change files. The event comes before it does, and again when the prompt ends."""

    at: float
    step: int
    files: PromptFiles


class ChangesKept(BaseEvent, tag="changes_kept"):
    """The run's changes as it stopped, or `None` if it had made none."""

    at: float
    parcel: Parcel | None = None


class ChangesSeen(BaseEvent, tag="changes_seen"):
    """Which files a working run has changed, without the changes. `None` withdraws it in favour of those kept."""

    at: float
    parcel: Parcel | None = None


class MadeFilesFound(BaseEvent, tag="made_files_found"):
    """The files that the run's steps have made or changed, in git or not, by their paths in its folder."""

    at: float
    files: dict[str, MadeFile] = msgspec.field(default_factory=dict)


Scan: TypeAlias = Literal["kept", "seen", "made"]
"""The scans whose findings are `ChangesKept`, `ChangesSeen` and `MadeFilesFound`."""


class ScanFinished(BaseEvent, tag="scan_finished"):
    """A scan covers what the steps did up to this position in the journal."""

    at: float
    scan: Scan
    through: int


class UnusedFileNote(BaseEvent, tag="unused_file_note"):
    """A note that nothing needs any more, as it was written. It keeps its place, since events are known by position."""

    at: float
    name: str
    value: Json = None


ReleasedFileEvent: TypeAlias = (
    PromptFilesRecorded | ChangesKept | ChangesSeen | MadeFilesFound | ScanFinished | UnusedFileNote
)


class ReleasedFiles(msgspec.Struct):
    """The part of a run's state that these events make."""

    of_prompts: dict[int, PromptFiles] = msgspec.field(default_factory=dict)
    kept: Parcel | None = None
    seen: Parcel | None = None
    made: dict[str, MadeFile] = msgspec.field(default_factory=dict)
    scanned_through: dict[Scan, int] = msgspec.field(default_factory=dict)

    def apply(self, event: ReleasedFileEvent) -> None:
        """Update the state with the next event."""
        match event:
            case PromptFilesRecorded():
                self.of_prompts[event.step] = event.files
            case ChangesKept():
                self.kept = event.parcel
            case ChangesSeen():
                self.seen = event.parcel
            case MadeFilesFound():
                self.made = event.files
            case ScanFinished():
                self.scanned_through[event.scan] = event.through
