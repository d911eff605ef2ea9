"""The one way to read what a run did to files."""

from collections.abc import Collection, Mapping, Sequence

import attrs

from atomic.actors.journal_writer import in_thread
from atomic.journal.changes import FilesChanged
from atomic.journal.contents import read_contents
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
        return await net_change(self._processes, events, self.read)


async def history_of(store: Store, processes: Processes, state: RunState) -> History:
    """Return the changes to files that a run has committed to the journal."""

    async def read(ids: Collection[str]) -> Mapping[str, bytes]:
        return await in_thread(read_contents, store, ids)

    return History(tuple(state.files.changes), read, processes)
