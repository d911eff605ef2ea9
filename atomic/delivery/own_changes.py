"""Tells the run's uncommitted changes from everyone else's, also within one file."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

import attrs
import msgspec
import trio

from atomic.delivery.checkout import Checkout, Entry, EntryEdit
from atomic.journal.changes import Change, FileEdit, FilesChanged, FileVersion, HeadMove
from atomic.system.processes import Processes
from atomic.workspace.net_changes import NetChange, net_change
from atomic.workspace.three_way import Conflict, Contents, ReadContents, merge
from atomic.workspace.working_files import version_at

_KINDS: dict[str, Literal["file", "executable", "link"]] = {"100644": "file", "100755": "executable", "120000": "link"}
_MODES = {kind: mode for mode, kind in _KINDS.items()}


@attrs.define
class OwnChanges:
    """What to put on top of the head commit, so that it has the run's work."""

    whole: set[str] = attrs.Factory(set)
    """The files to commit as they are."""
    entries: dict[str, Entry | None] = attrs.Factory(dict)
    """Deleted files, and files that have someone else's edits too, each with only the run's."""
    doubts: dict[str, str] = attrs.Factory(dict)
    """Those of either kind that may hold someone else's work, with the reason."""

    @property
    def paths(self) -> set[str]:
        """All of the files."""
        return self.whole | self.entries.keys()

    def without(self, paths: Collection[str]) -> "OwnChanges":
        """Return these changes, leaving some files out."""
        return OwnChanges(
            self.whole.difference(paths),
            {path: entry for path, entry in self.entries.items() if path not in paths},
            {path: reason for path, reason in self.doubts.items() if path not in paths},
        )


def within(events: Sequence[FilesChanged], prefix: str) -> list[FilesChanged]:
    """Return a folder's changes as its submodule at `prefix` sees them. A `prefix` of "" is the folder itself."""
    if not prefix:
        return list(events)
    inside = f"{prefix}/"
    seen = []
    for event in events:
        files = {path[len(inside) :]: edit for path, edit in event.change.files.items() if path.startswith(inside)}
        heads = {
            path[len(inside) :]: move for path, move in event.change.heads.items() if f"{path}/".startswith(inside)
        }
        seen.append(msgspec.structs.replace(event, change=Change(files, heads)))
    return seen


async def merge_entries(
    processes: Processes, checkout: Checkout, edit: EntryEdit, present: Entry | None
) -> Entry | None:
    """Return what `present` becomes when `edit` is made to it. Raises `Conflict` if both cannot be kept."""
    if any(entry and entry.mode not in _KINDS for entry in (*edit, present)):
        raise Conflict("is or was a submodule")
    before, after, now = (entry and FileVersion(_KINDS[entry.mode], entry.id, 0) for entry in (*edit, present))
    contents = Contents(checkout.blobs)
    merged = await merge(processes, contents, FileEdit(before, after), now)
    if merged is None:
        return None
    data = (await contents.read([merged.content]))[merged.content]
    return Entry(_MODES[merged.kind], await checkout.store(data))


@attrs.frozen
class OwnChangeFinder:
    """Compares the changes that a run's steps made to a checkout with what its head commit has."""

    _processes: Processes
    _checkout: Checkout
    _events: Sequence[FilesChanged]
    _read: ReadContents
    _committed: Mapping[str, Entry]
    """The files of the head commit."""

    async def find(self, uncommitted: Collection[str]) -> OwnChanges:
        """Return the run's part of the changes to these files, which are all that differ from the head commit."""
        net = await net_change(self._processes, await self._not_yet_committed(uncommitted), self._read)
        root = self._checkout.root
        working = await trio.to_thread.run_sync(lambda: {path: version_at(root, path) for path in net.files})
        submodules = {path for event in self._events for path in event.change.heads if path in uncommitted}
        own = OwnChanges(whole=submodules)
        for path, edit in net.files.items():
            try:
                await self._add(own, net, path, is_as_left=working[path] == edit.after)
            except Conflict:
                own.whole.add(path)
                own.doubts[path] = "has someone else's edits, which cannot be separated from the run's"
        for path in own.paths & net.shared:
            own.doubts.setdefault(path, "changed while a step was cut off, or while another run was at work")
        return own

    async def _add(self, own: OwnChanges, net: NetChange, path: str, *, is_as_left: bool) -> None:
        """Add the run's edit of one file. Raises `Conflict` if it cannot be had without someone else's."""
        edit = net.files[path]
        if path in net.mixed:
            raise Conflict("has other edits in between")
        committed = self._committed.get(path)
        if self._is_committed(path, edit.before):
            before = committed
        else:
            before = await self._as_entry(path, edit.before, net.read)
        if before == committed and is_as_left and edit.after:
            own.whole.add(path)
        elif before == committed:
            own.entries[path] = await self._as_entry(path, edit.after, net.read)
        else:
            after = await self._as_entry(path, edit.after, net.read)
            merged = await merge_entries(self._processes, self._checkout, EntryEdit(before, after), committed)
            if merged != committed:
                own.entries[path] = merged

    def _is_committed(self, path: str, version: FileVersion | None) -> bool:
        """Return whether the head commit has exactly the bytes and the mode of this version."""
        return self._committed.get(path) == (version and Entry(_MODES[version.kind], version.content))

    async def _as_entry(self, path: str, version: FileVersion | None, read: ReadContents) -> Entry | None:
        """Store a version of a working file as `git add` would, which may convert its line endings."""
        if version is None:
            return None
        data = (await read([version.content])).get(version.content)
        if data is None:
            raise Conflict("is too large to merge")
        converted_as = None if version.kind == "link" else path
        return Entry(_MODES[version.kind], await self._checkout.store(data, converted_as))

    async def _not_yet_committed(self, uncommitted: Collection[str]) -> list[FilesChanged]:
        """Return the changes with only those edits that came after each file was last committed."""
        positions: dict[str, list[int]] = defaultdict(list)
        for position, event in enumerate(self._events):
            for path in event.change.files:
                if path in uncommitted:
                    positions[path].append(position)
        for path, last_commit in (await self._last_commits({path: at[0] for path, at in positions.items()})).items():
            positions[path] = [position for position in positions[path] if position >= last_commit]
        first = {path: await self._first_pending(path, found) for path, found in positions.items() if found}
        pending = []
        for position, event in enumerate(self._events):
            files = {
                path: edit for path, edit in event.change.files.items() if position >= first.get(path, position + 1)
            }
            pending.append(msgspec.structs.replace(event, change=Change(files)))
        return pending

    async def _last_commits(self, first_edits: Mapping[str, int]) -> dict[str, int]:
        """Return the position of the last change that committed each file, if one has since the file's first edit."""
        waiting = dict(first_edits)
        found = {}
        for position in reversed(range(len(self._events))):
            move = self._events[position].change.heads.get("")
            if move and any(first < position for first in waiting.values()):
                for path in waiting.keys() & await self._committed_by(move):
                    found[path] = position
                    del waiting[path]
        return found

    async def _committed_by(self, move: HeadMove) -> set[str]:
        """Return the files in the commits that a move of the head added, unless those have been taken back since."""
        checkout = self._checkout
        head, before, after = [
            await checkout.commit_id(name or "") for name in ("HEAD", move.before.commit, move.after.commit)
        ]
        if not (head and after and await checkout.contains(head, after)):
            return set()
        base = before and await checkout("merge-base", before, after, accept=1)
        return set(await checkout.edits(await checkout.tree_of(base), after))

    async def _first_pending(self, path: str, positions: list[int]) -> int:
        """Return the last of a file's edits to start from the committed version, or else the first of them."""
        starts = {position: self._events[position].change.files[path].before for position in reversed(positions)}
        for position, version in starts.items():
            if self._is_committed(path, version):
                return position
        for position, version in starts.items():  # Only now is git asked whether it would convert them.
            stored = version and await self._read([version.content])
            if stored and await self._as_entry(path, version, self._read) == self._committed.get(path):
                return position
        return positions[0]
