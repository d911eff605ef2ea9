"""Adds a run's changes to one folder up to its net change, which is what diff, undo, apply, resume and fork judge."""

from collections.abc import Collection, Iterable, Mapping

import attrs

from atomic.journal.changes import FileEdit, FilesChanged, HeadMove
from atomic.system.processes import Processes
from atomic.workspace.checkpoints import is_within
from atomic.workspace.three_way import Conflict, Contents, ReadContents, merge, reversed_edit


@attrs.frozen
class NetChange:
    """What several changes to one folder amount to. Edits that cancel out are no change."""

    files: Mapping[str, FileEdit]
    """Each file as the last change left it, and as it would have been then without these changes."""
    read: ReadContents
    """Reads the contents that `files` names. Some exist only here, because they were made by a merge."""
    shared: frozenset[str] = frozenset()
    """The files whose edit may be someone else's, because a shared change had a part in it."""
    mixed: frozenset[str] = frozenset()
    """The files whose edit holds someone else's too, because theirs came in between and cannot be told apart."""
    heads: Mapping[str, HeadMove] = attrs.field(factory=dict)
    """Where each repository's head was first and last. These moves carry no commits."""
    appeared: frozenset[str] = frozenset()
    """The entries without contents, such as ignored ones, that the changes made and did not remove again."""
    ignored: frozenset[str] = frozenset()
    """The entries that the changes had git ignore."""

    def without_ignored(self) -> "NetChange":
        """Return this change without the files that it made and then had git ignore, as if it had done that first."""
        made = (path for path, edit in self.files.items() if edit.before is None)
        return self.without(path for path in made if is_within(path, self.ignored))

    def reversed(self) -> "NetChange":
        """Return the change to files that takes this one back."""
        files = {path: reversed_edit(edit) for path, edit in self.files.items()}
        return NetChange(files, self.read, self.shared, self.mixed)

    def without(self, paths: Iterable[str]) -> "NetChange":
        """Return this change, leaving these files out."""
        left_out = frozenset(paths)
        files = {path: edit for path, edit in self.files.items() if path not in left_out}
        return attrs.evolve(self, files=files, shared=self.shared - left_out, mixed=self.mixed - left_out)


async def net_change(processes: Processes, events: Iterable[FilesChanged], read: ReadContents) -> NetChange:
    """Return the net change of these events, which must be of one folder and in the journal's order.

    Someone else may have edited a file between two of them. That edit is left out, by merging it into the version that
    the net change starts from. Only then is git run, or a content read.
    """
    contents = Contents(read)
    files: dict[str, FileEdit] = {}
    shared: set[str] = set()
    mixed: set[str] = set()
    heads: dict[str, HeadMove] = {}
    appeared: set[str] = set()
    ignored: set[str] = set()
    for event in events:
        for path, edit in event.change.files.items():
            start = edit.before
            if earlier := files.pop(path, None):
                try:
                    start = await merge(processes, contents, reversed_edit(earlier), edit.before)
                except Conflict:
                    start = earlier.before
                    mixed.add(path)
            if event.shared:
                shared.add(path)
            if event.estimated:
                mixed.add(path)
            if start == edit.after:
                shared.discard(path)
                mixed.discard(path)
            else:
                files[path] = FileEdit(start, edit.after)
        for repository, move in event.change.heads.items():
            heads[repository] = HeadMove(heads.get(repository, move).before, move.after)
        appeared.difference_update(event.change.vanished)
        appeared.update(event.change.appeared)
        ignored.difference_update(event.change.unignored)
        ignored.update(event.change.ignored)
    return NetChange(
        files=dict(sorted(files.items())),
        read=contents.read,
        shared=frozenset(shared),
        mixed=frozenset(mixed),
        heads={repository: move for repository, move in heads.items() if move.before != move.after},
        appeared=frozenset(appeared),
        ignored=frozenset(ignored),
    )


def combined(changes: Collection[NetChange]) -> NetChange | None:
    """Return the changes to several checkouts' files as one, or `None` if two have different edits to one file."""
    files: dict[str, FileEdit] = {}
    for change in changes:
        for path, edit in change.files.items():
            if files.setdefault(path, edit) != edit:
                return None

    async def read(ids: Collection[str]) -> Mapping[str, bytes]:
        found: dict[str, bytes] = {}
        for change in changes:
            found.update(await change.read(set(ids) - found.keys()))
        return found

    shared = frozenset(path for change in changes for path in change.shared)
    mixed = frozenset(path for change in changes for path in change.mixed)
    return NetChange(dict(sorted(files.items())), read, shared, mixed)
