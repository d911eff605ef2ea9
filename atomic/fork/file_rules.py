"""The rules by which a fork judges files. They are pure functions of the source's changes and of what is found now."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from atomic.journal.changes import CHECKOUT, FilesChanged, FileVersion
from atomic.journal.fork_events import ForkPlan
from atomic.values import limits
from atomic.workspace.checkpoints import content_of

HEAD = ".git"
"""Stands for a repository's head among the paths that a change touches. No file has this path."""

_MOST_NAMED = 3

Place = tuple[str, str]
"""The name of one of a run's folders, and a path in it."""


class ChangesByStep:
    """Finds a step's changes among those of a run. The sequence that it is given may grow."""

    def __init__(self, events: Sequence[FilesChanged]) -> None:
        self._events = events
        self._positions: dict[int, list[int]] = defaultdict(list)
        self._indexed = 0

    def positions_of(self, step: int) -> Sequence[int]:
        """Return where the step's changes are among the run's."""
        while self._indexed < len(self._events):
            for each in self._events[self._indexed].steps:
                self._positions[each].append(self._indexed)
            self._indexed += 1
        return self._positions.get(step, ())

    def of(self, step: int) -> list[FilesChanged]:
        """Return the changes in which the step had a part, in order."""
        return [self._events[position] for position in self.positions_of(step)]


def head_path(repository: str) -> str:
    """Return the path that stands for the head of the folder's own repository, which is "", or of a submodule."""
    return f"{repository}/{HEAD}" if repository else HEAD


def effects_of(events: Iterable[FilesChanged]) -> dict[Place, FileVersion | str | None]:
    """Return what these changes left at each path: a version, no file, an ignored entry, or a head that has moved.

    Edits that cancel out are left out. So is the id of a commit, which is another each time that it is made.
    """
    first: dict[Place, FileVersion | str | None] = {}
    last: dict[Place, FileVersion | str | None] = {}
    for event in events:
        for path, edit in event.change.files.items():
            first.setdefault((event.folder, path), edit.before)
            last[event.folder, path] = edit.after
        for path in event.change.vanished:
            last.pop((event.folder, path), None)
        last |= {(event.folder, path): "made" for path in event.change.appeared}
        last |= {(event.folder, head_path(repository)): "moved" for repository in event.change.heads}
    return {place: left for place, left in last.items() if place not in first or first[place] != left}


# A step runs again if its change is absent, or an ignored entry that it made is gone.


def steps_that_made(events: Iterable[FilesChanged], missing: Mapping[str, str]) -> dict[int, str]:
    """Return the steps that had a part in what the checkout lacks. `missing` and the result give the reasons."""
    steps: dict[int, str] = {}
    for event in events if missing else ():
        change = event.change
        touched = (*change.files, *change.appeared, *map(head_path, change.heads))
        reason = next((missing[path] for path in touched if path in missing), None)
        if reason and event.folder == CHECKOUT:
            for step in event.steps:
                steps.setdefault(step, reason)
    return steps


def must_be_applied(plan: ForkPlan, position: int, event: FilesChanged) -> bool:
    """Return whether a change of the source belongs in a worktree of the fork's own, which starts without it."""
    if event.folder != CHECKOUT:
        return True
    return plan.restored_changes is not None and position >= plan.restored_changes


def why_not_applicable(events: Sequence[FilesChanged]) -> str | None:
    """Return why no other worktree can get these changes, whatever it holds, or `None`."""
    for (_, path), left in effects_of(events).items():
        if isinstance(left, FileVersion) and left.size > limits.STORED_FILE_BYTES:
            return f"{path} is too large for the journal"
    moves = [event.change.heads[""] for event in events if "" in event.change.heads]
    if moves and moves[0].before.branch != moves[-1].after.branch:
        return "it switched to a branch, which two worktrees cannot share"
    return None


def is_same_change(ours: Iterable[FilesChanged], theirs: Iterable[FilesChanged], lacking: Collection[Place]) -> bool:
    """Return whether a step that ran again did what it had done before, and nothing else.

    It need not have repeated what was still there, so of `theirs` only the places in `lacking` are required.
    """
    now, before = effects_of(ours), effects_of(theirs)
    return now == {place: left for place, left in before.items() if place in now or place in lacking}


# A step may be stale if someone else has since changed a file that it could have read.


class OwnEdits:
    """Tells whether a run's own steps explain how a file of its checkout came to be as it is `now`.

    A change holds no versions of ignored files, or outside git. Those are compared with `at_end`, which has the files
    of the run's last checkpoint.
    """

    def __init__(
        self, events: Sequence[FilesChanged], now: Mapping[str, FileVersion], at_end: Mapping[str, FileVersion]
    ) -> None:
        self._earlier_contents: dict[str, set[str | None]] = defaultdict(set)
        """For each file, the contents from which the run's edits alone lead to the present one."""
        self._last_written: dict[str, int] = {}
        """For each entry without versions that is as the run left it, the position of its last change."""
        reached: dict[str, FileVersion | None] = {}
        broken: set[str] = set()
        for position, event in reversed(list(enumerate(events))):
            if event.folder != CHECKOUT or not event.steps:
                continue
            for path, edit in event.change.files.items():
                if event.shared or edit.after != reached.get(path, now.get(path)):
                    broken.add(path)
                if path not in broken:
                    reached[path] = edit.before
                    self._earlier_contents[path].add(content_of(edit.before))
            for path in (*event.change.appeared, *event.change.vanished):
                if now.get(path) == at_end.get(path):
                    self._last_written.setdefault(path, position)

    def explain(self, path: str, found: str | None, earlier_changes: int) -> bool:
        """Return whether only the run has changed a file since a step `found` this content, after so many changes."""
        return found in self._earlier_contents.get(path, ()) or self._last_written.get(path, -1) >= earlier_changes


class RowsOfEdits:
    """The contents that each file of the checkout went through, in each unbroken row of the run's own edits."""

    def __init__(self, events: Sequence[FilesChanged]) -> None:
        self._rows: dict[str, list[list[str | None]]] = {}
        for event in events:
            if event.folder != CHECKOUT or not event.steps:
                continue
            for path, edit in event.change.files.items():
                rows = self._rows.setdefault(path, [])
                if not rows or rows[-1][-1] != content_of(edit.before):
                    rows.append([content_of(edit.before)])
                rows[-1].append(content_of(edit.after))

    def connect(self, path: str, found: str | None, present: str | None) -> bool:
        """Return whether two contents of a file differ by no edit but the run's, as far as its versions are known."""
        return path not in self._rows or any(found in row and present in row for row in self._rows[path])


def name_some(paths: Collection[str]) -> str:
    """Return the first few of these paths, for a sentence."""
    named = ", ".join(sorted(paths)[:_MOST_NAMED])
    return f"{named} and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else named
