"""Makes a reused step's changes to files the fork's own: it applies them in the fork's worktrees, and records them.

A step's *twin* is the step of the source run that has the same key.
"""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence

import msgspec

from atomic.actors.parts import RunParts
from atomic.fork.file_rules import HEAD, effects_of, why_not_applicable
from atomic.fork.lineage import Lineage
from atomic.journal.changes import CHECKOUT, FilesChanged, Head, HeadMove
from atomic.journal.contents import NewContent
from atomic.journal.file_events import LossAccepted
from atomic.journal.fork_events import ChangeReused, ReuseVerdict
from atomic.journal.state import Node
from atomic.values.errors import FilesConflict
from atomic.workspace.folders import folder_path
from atomic.workspace.rebuilding import rebuild
from atomic.workspace.restoring import find_loss, head_of
from atomic.workspace.worktrees import Git, GitFailed

WriteCopy = Callable[[int], None]
"""Writes a part of a twin's record into the fork's journal, given the step's index there."""


class MustRun(Exception):
    """An unchanged step must run again because of files. The message is the reason."""

    def __init__(self, why: str, *, may_spare: bool = True) -> None:
        super().__init__(why)
        self.verdict = ReuseVerdict(why, alike="if same" if may_spare else "no")


class ChangeReuse:
    """Judges whether the files allow a step to be reused, and then takes over its twin's changes."""

    def __init__(self, parts: RunParts, lineage: Lineage) -> None:
        self._parts = parts
        self._recorder = parts.recorder
        self._state = parts.recorder.state
        self._lineage = lineage
        self._changes = lineage.changes
        self._changed_steps: set[int] = set()

    def note_changed(self, twin: Node) -> None:
        """Note that the fork does this step differently, so that its change must not come along with another's."""
        self._changed_steps.add(twin.index)

    def concern(self, twin: Node) -> bool:
        """Return whether files have any bearing on the reuse of a step."""
        index = twin.index
        if index in self._lineage.source.files.reads or index in self._lineage.plan.repeated:
            return True
        return bool(self._changes.by_step.positions_of(index))

    def check(self, twin: Node) -> None:
        """Raise `MustRun` if the records show that a step must run again because of files."""
        if why := self._lineage.plan.repeated.get(twin.index):
            raise MustRun(why)
        positions = self._changes.by_step.positions_of(twin.index)
        if not positions:
            return
        for folder, path in self._changes.made_again() & effects_of(self._changes.by_step.of(twin.index)).keys():
            if os.path.basename(path) == HEAD:
                raise MustRun("the commit before it was made again")
            if folder == CHECKOUT:
                raise MustRun(f"{path} was written again")
        to_apply = self._to_apply(positions)
        if why := why_not_applicable(to_apply):
            raise MustRun(why)
        for event in to_apply:
            for other in self._changed_steps.intersection(event.steps):
                name = self._lineage.source.nodes[other].start.name
                raise MustRun(f"its change cannot be told from that of {name!r}, which is not reused", may_spare=False)

    async def take_over(self, twin: Node) -> WriteCopy | None:
        """Put a twin's changes into the fork's worktrees, and return what records them. Raises `MustRun`."""
        self.check(twin)
        positions = self._changes.by_step.positions_of(twin.index)
        reads = self._lineage.source.files.reads.get(twin.index, ())
        if not (positions or reads):
            return None
        # With `--only` the step cannot run again, and a cache that it left is no reason to give the fork up.
        for folder, path in () if self._lineage.plan.only_last else self._changes.ignored_entries_of(twin):
            if self._changes.is_worktree(folder) and not self.exists(folder, path):
                raise MustRun(f"its worktree lacks {path}")
        await self._apply(self._to_apply(positions))
        new = [position for position in positions if position not in self._state.reused_changes]
        own = dict(zip(new, await self.as_own([self._changes.events[position] for position in new]), strict=True))
        taken_back = await self._taken_back(list(own.values()), self._changes.changed_later(new))

        def write_copy(index: int) -> None:
            now = self._recorder.clock()
            for read, _ in reads:
                folder = self._lineage.paths.name_in_fork(read.folder)
                self._recorder.record(msgspec.structs.replace(read, at=now, step=index, folder=folder))
            for position in positions:
                if position in own:
                    self.record(msgspec.structs.replace(own[position], at=now, steps=(index,)))
                self._recorder.record(ChangeReused(now, index, position))
            if taken_back:
                self._recorder.record(msgspec.structs.replace(taken_back, at=now))

        return write_copy

    async def _taken_back(self, events: Sequence[FilesChanged], changed_later: set[str]) -> LossAccepted | None:
        """Return what later steps of the source took back of these changes, so that a resume does not miss it."""
        in_git = [event for event in events if event.folder == CHECKOUT and event.head]
        if not (in_git and changed_later):
            return None
        git = Git(self._parts.services.processes, folder_path(self._state, CHECKOUT))
        loss = await find_loss(git, in_git, self._changes.read, elsewhere=False)
        if not loss:
            return None
        files = tuple(changed_later.intersection(loss.files))
        return LossAccepted(0, CHECKOUT, files, loss.found if loss.commits and HEAD in changed_later else None)

    async def bring_edits_by_hand(self, twin: Node) -> None:
        """Repeat what someone did in the source's worktrees just before this step, as far as it still applies."""
        for event in self._changes.edits_by_hand_before(twin):
            with contextlib.suppress(MustRun):
                await self._apply([event])
                for own in await self.as_own([event]):
                    self.record(msgspec.structs.replace(own, at=self._recorder.clock()))

    def _to_apply(self, positions: Sequence[int]) -> list[FilesChanged]:
        """Return those of the source's changes that a worktree of the fork's has yet to get."""
        new = (position for position in positions if position not in self._state.reused_changes)
        return [self._changes.events[position] for position in new if self._changes.must_be_applied(position)]

    async def _apply(self, events: Sequence[FilesChanged]) -> None:
        for folder in dict.fromkeys(event.folder for event in events):
            if folder not in self._state.folders.paths:
                raise MustRun("it changed a worktree that the fork does not have")
            await self.apply_in(folder, [event for event in events if event.folder == folder])

    # What looks at files or changes them. A dry run replaces these.

    def exists(self, folder: str, path: str) -> bool:
        """Return whether one of the fork's folders has an entry. A worktree's set-up may have made it."""
        return folder in self._state.folders.paths and os.path.lexists(folder_path(self._state, folder) / path)

    async def apply_in(self, folder: str, events: Sequence[FilesChanged]) -> None:
        """Repeat changes in one of the fork's worktrees, whole or not at all. Raises `MustRun`."""
        try:
            await rebuild(self._parts.services.processes, folder_path(self._state, folder), events, self._changes.read)
        except FilesConflict as conflict:
            reason = " ".join(min(conflict.files.items())) if conflict.files else str(conflict)
            raise MustRun(f"its change cannot be applied: {reason}") from None
        except GitFailed:
            raise MustRun("its commits cannot be applied") from None

    async def as_own(self, events: Sequence[FilesChanged]) -> list[FilesChanged]:
        """Keep the contents of these changes for the fork too, and return them as made on the fork's branches."""
        log = self._recorder.log
        if lacking := await log.lacking(set(_contents_named(events))):  # Version 0.1.0 kept them in the repository.
            await log.keep([NewContent(*each) for each in (await self._changes.read(lacking)).items()])
        heads: dict[str, Head | None] = {}
        for folder in {event.folder for event in events if event.head}:
            with contextlib.suppress(GitFailed):  # The fork works outside git, where its source did not.
                heads[folder] = await head_of(Git(self._parts.services.processes, folder_path(self._state, folder)))
        return [_with_head(event, heads.get(event.folder)) for event in events]

    def record(self, event: FilesChanged) -> None:
        """Record a change of the source as the fork's own."""
        if self._changes.is_worktree(event.folder):
            self._parts.files.tracker.record_repeated(event)
        else:
            self._recorder.record(event)


def _with_head(event: FilesChanged, head: Head | None) -> FilesChanged:
    """Return a change as if it had been made where this head is checked out."""
    change = event.change
    if head and (move := change.heads.get("")):
        before, after = (Head(head.branch, each.commit) for each in (move.before, move.after))
        change = msgspec.structs.replace(change, heads={**change.heads, "": HeadMove(before, after, move.commits)})
    return msgspec.structs.replace(event, head=head, change=change)


def _contents_named(events: Sequence[FilesChanged]) -> Iterator[str]:
    for event in events:
        for edit in event.change.files.values():
            yield from (version.content for version in (edit.before, edit.after) if version)
        yield from (move.commits for move in event.change.heads.values() if move.commits)
