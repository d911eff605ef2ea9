"""The one way to read what a run did to files."""

from collections.abc import Collection, Mapping, Sequence

import attrs

from atomic.actors.journal_writer import RunLog, in_thread
from atomic.journal.changes import FilesChanged
from atomic.journal.contents import NewContent, read_contents
from atomic.journal.state import RunState
from atomic.journal.store import Store
from atomic.system.processes import Processes
from atomic.workspace.net_changes import NetChange, net_change
from atomic.workspace.three_way import ReadContents


@attrs.frozen
class History:
    """A run's changes to files, in the journal's order, and the contents that they name."""

    events: Sequence[FilesChanged]
    read: ReadContents
    _processes: Processes

    def folders(self) -> list[str]:
        """Return the names of the folders that the run's steps changed, in the order of their first changes."""
        return list(dict.fromkeys(event.folder for event in self.events if event.steps))

    def of_steps(self, steps: Collection[int]) -> "History":
        """Return the part of this history in which any of these steps had a part."""
        wanted = set(steps)
        return attrs.evolve(self, events=[event for event in self.events if not wanted.isdisjoint(event.steps)])

    async def net(self, folder: str, *, others: bool = False) -> NetChange:
        """Return the net change that steps made to a folder. `others` adds what anyone else did, in a worktree."""
        events = [event for event in self.events if event.folder == folder and (event.steps or others)]
        change = await net_change(self._processes, events, self.read)
        return change.without_ignored() if change.ignored else change


async def history_of(store: Store, processes: Processes, state: RunState) -> History:
    """Return the changes to files that a run has committed to the journal."""

    async def read(ids: Collection[str]) -> dict[str, bytes]:
        return await in_thread(read_contents, store, ids)

    if not state.files.released:
        return History(tuple(state.files.changes), read, processes)

    from atomic.workspace.released_changes import released_changes

    released = await in_thread(released_changes, state)

    async def read_with_released(ids: Collection[str]) -> Mapping[str, bytes]:
        return await read(ids) | {name: released.contents[name] for name in ids if name in released.contents}

    events = (*released.events, *released.cut_off, *state.files.changes)
    return History(events, read_with_released, processes)


async def record_released_cut_off(log: RunLog) -> None:
    """Record what the prompts that stopped under version 0.1.0 have changed, before they go on and change more."""
    from atomic.workspace.released_changes import released_changes

    released = await in_thread(released_changes, log.state)
    for event in released.cut_off:
        ids = {
            version.content for edit in event.change.files.values() for version in (edit.before, edit.after) if version
        }
        await log.keep([NewContent(name, released.contents.get(name)) for name in ids])
        log.append(event)
    await log.flushed()
