"""What a run's texts name that another run has otherwise: the paths of its folders, and its id."""

import contextlib
from collections.abc import Callable

from atomic.actors.journal_writer import read_state
from atomic.journal.folders import Folders
from atomic.journal.state import RunState
from atomic.journal.store import Store
from atomic.values.errors import WorkflowRunStorageError


class Places:
    """Every path that a run's folders have had, and its id. Making one blocks.

    It includes those of the runs that it was forked from, which a reused conversation still names.
    """

    def __init__(self, store: Store, state: RunState) -> None:
        runs = [state]
        with contextlib.suppress(WorkflowRunStorageError):  # A source may have been deleted.
            while source := runs[-1].created.forked_from:
                runs.append(read_state(store, source))
        self._run_ids = [run.run_id for run in runs]
        self._names: dict[str, str] = {}
        """The name of the folder at each path."""
        for run in reversed(runs):
            for folders in (*(former for _, former in run.former_folders), run.folders):
                self._names |= {path: name for name, path in folders.paths.items()}
        self._paths = Folders({path: path for path in self._names})

    def without_paths(self, text: str, stand_in: Callable[[str], str]) -> str:
        """Return a text with something else in place of each folder's path. `stand_in` is given the folder's name."""
        carried: str = self._paths.carry(text, Folders({path: stand_in(name) for path, name in self._names.items()}))
        return carried

    def without_ids(self, text: str, stand_in: str) -> str:
        """Return a text with something else in place of the run's id, whole or as its first 8 characters."""
        for run_id in self._run_ids:
            text = text.replace(run_id, stand_in).replace(run_id[:8], stand_in)
        return text
