"""What the journal records about a run's files: its worktrees, its stages' snapshots, and the changes that it keeps."""

from typing import Literal, TypeAlias, assert_never

import msgspec

from atomic.journal.base_event import BaseEvent
from atomic.journal.changes import CHECKOUT, CheckpointTaken, FilesChanged, FilesRead, Head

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


class Tag(msgspec.Struct, frozen=True, omit_defaults=True):
    """A git tag that a run made."""

    commit: str
    annotation: str | None = None
    """The whole tag object, so that its signature still holds."""


class Refs(msgspec.Struct, frozen=True, omit_defaults=True):
    """The names that a run gave its commits: the branch that it switched to, and its tags."""

    branch: str | None = None
    tags: dict[str, Tag] = msgspec.field(default_factory=dict)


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
        return combined(self.committed, self.changed)


def combined(*successive: Changes) -> Changes:
    """Return the net effect of changes that were made one after another."""
    whole: Changes = {}
    for changed in successive:
        for path, (before, after) in changed.items():
            first_content = whole[path][0] if path in whole else before
            whole[path] = (first_content, after)
    return whole


class Work(msgspec.Struct, frozen=True, omit_defaults=True):
    """What tells a run's changes from those of others: when its steps were at work, and the paths known to be its."""

    spans: tuple[tuple[float, float], ...] = ()
    paths: tuple[str, ...] = ()

    def covers(self, moment: float, slack: float) -> bool:
        """Return whether a step was running at this moment, or began within `slack` seconds after it."""
        return any(began - slack <= moment <= ended for began, ended in self.spans)


class MadeFile(msgspec.Struct, frozen=True):
    """A file as the run left it, and the first and the last step that may have written it."""

    stamp: str
    first: str
    last: str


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


class BaselineTaken(BaseEvent, tag="baseline_taken"):
    """The git tree of a worktree's files before a prompt's first attempt, against which its diff is made."""

    at: float
    step: int
    tree: str


class PromptFilesRecorded(BaseEvent, tag="prompt_files_recorded"):
    """A prompt's agent may change files. The event comes before it does, and again when the prompt ends."""

    at: float
    step: int
    files: PromptFiles


class FinalContentsRecorded(BaseEvent, tag="final_contents_recorded"):
    """The ids of the contents that the files which stages changed had when the run stopped."""

    at: float
    contents: dict[str, str | None]


class CheckoutMarked(BaseEvent, tag="checkout_marked"):
    """The run writes in the checkout that holds this mark. After a kill, a resume looks for it."""

    at: float
    mark: str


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


class ToolScanned(BaseEvent, tag="tool_scanned"):
    """What this tool node did to files is in the latest `ChangesSeen`."""

    at: float
    step: int


class WorkInherited(BaseEvent, tag="work_inherited"):
    """A fork shares its source's folder, and so keeps the source's changes as its own."""

    at: float
    work: Work


FileEvent: TypeAlias = (
    WorktreeOpened
    | LossAccepted
    | FilesChanged
    | CheckpointTaken
    | FilesRead
    | BaselineTaken
    | PromptFilesRecorded
    | FinalContentsRecorded
    | CheckoutMarked
    | ChangesKept
    | ChangesSeen
    | MadeFilesFound
    | ScanFinished
    | ToolScanned
    | WorkInherited
)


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
    baselines: dict[int, str] = msgspec.field(default_factory=dict)
    of_prompts: dict[int, PromptFiles] = msgspec.field(default_factory=dict)
    final_contents: dict[str, str | None] = msgspec.field(default_factory=dict)
    checkout_mark: str | None = None
    kept: Parcel | None = None
    seen: Parcel | None = None
    made: dict[str, MadeFile] = msgspec.field(default_factory=dict)
    scanned_through: dict[Scan, int] = msgspec.field(default_factory=dict)
    scanned_tools: dict[int, None] = msgspec.field(default_factory=dict)
    inherited: Work = Work()

    @property
    def may_be_needed(self) -> bool:
        """Whether the run has recorded anything that a resume must look for in its folder."""
        return bool(self.changes or self.worktrees or self.checkpoints or self.has_released_records)

    @property
    def has_released_records(self) -> bool:
        """Whether version 0.1.0 recorded anything of the run's files."""
        return bool(self.of_prompts or self.kept or self.seen or self.made)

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
            case BaselineTaken():
                self.baselines[event.step] = event.tree
            case PromptFilesRecorded():
                self.of_prompts[event.step] = event.files
            case FinalContentsRecorded():
                self.final_contents = event.contents
            case CheckoutMarked():
                self.checkout_mark = event.mark
            case ChangesKept():
                self.kept = event.parcel
            case ChangesSeen():
                self.seen = event.parcel
            case MadeFilesFound():
                self.made = event.files
            case ScanFinished():
                self.scanned_through[event.scan] = event.through
            case ToolScanned():
                self.scanned_tools[event.step] = None
            case WorkInherited():
                self.inherited = event.work
            case _:
                assert_never(event)
