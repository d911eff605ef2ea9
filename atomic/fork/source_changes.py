"""The changes to files that a fork's source made, as the fork needs them: by step, and in the fork's own folders."""

import bisect
import functools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec

from atomic.control.files.history import History
from atomic.fork.file_rules import ChangesByStep, Place, effects_of, is_same_change, must_be_applied
from atomic.fork.paths import PathsInFork
from atomic.journal.changes import CHECKOUT, FilesChanged, FilesRead
from atomic.journal.fork_events import ForkPlan
from atomic.journal.state import Node, RunState
from atomic.journal.step_data import PromptRecipe
from atomic.workspace.folders import folder_path


def output_of(state: RunState, step: Node) -> Path | None:
    """Return the file that holds a finished prompt's answer, if it has one. A fork can write it from the result."""
    result = step.outcome.value if step.outcome and isinstance(step.start.recipe, PromptRecipe) else None
    if not result or "output" not in result:
        return None
    return Path(state.folders_at(step.settled).carry(result["output"], state.folders))


def reads_of(state: RunState, history: History) -> list[tuple[FilesRead, int]]:
    """Return what a run's steps could have read, each with how many changes of its history came before."""
    from_release = len(history.events) - len(state.files.changes)
    return [(read, from_release + earlier) for reads in state.files.reads.values() for read, earlier in reads]


class SourceChanges:
    """Answers a fork's questions about its source's changes. A *position* is a change's place among all of them."""

    def __init__(self, fork: RunState, source: RunState, plan: ForkPlan, history: History, paths: PathsInFork) -> None:
        self._fork = fork
        self._source = source
        self._plan = plan
        self._paths = paths
        self._history = history
        self.read = history.read
        self.events = [self._in_fork(event) for event in history.events]
        """They name folders as the fork does."""
        self.by_step = ChangesByStep(self.events)
        self._own_by_step = ChangesByStep(fork.files.changes)
        self._made_again: set[Place] = set()
        self._own_seen = 0

    def _in_fork(self, event: FilesChanged) -> FilesChanged:
        return msgspec.structs.replace(event, folder=self._paths.name_in_fork(event.folder))

    def must_be_applied(self, position: int) -> bool:
        """Return whether a change belongs in a worktree of the fork's own, which starts without it."""
        return must_be_applied(self._plan, position, self.events[position])

    def is_worktree(self, folder: str) -> bool:
        """Return whether one of the fork's folders is a worktree, which starts with no ignored entries."""
        return folder != CHECKOUT or self._plan.restored_changes is not None

    def ignored_entries_of(self, twin: Node) -> list[Place]:
        """Return the ignored entries that a step made, apart from its output file."""
        made = [place for place, left in effects_of(self.by_step.of(twin.index)).items() if left == "made"]
        output = output_of(self._source, twin) if made else None
        if output is None:
            return made
        names = {self._paths.name_in_fork(name): name for name in self._source.folders.paths}
        return [(folder, path) for folder, path in made if folder_path(self._source, names[folder]) / path != output]

    def changed_later(self, positions: Sequence[int]) -> set[str]:
        """Return the paths of these changes to the checkout that it holds as a later step of the source left them."""
        held = [each for each in positions if not self.must_be_applied(each)]
        places = effects_of(self.events[each] for each in held)
        return {path for folder, path in places if self._last_changes[folder, path] > held[-1]}

    @functools.cached_property
    def _last_changes(self) -> dict[Place, int]:
        """The position of the last change to each path."""
        return {place: position for position, event in enumerate(self.events) for place in effects_of([event])}

    def was_repeated_by(self, node: Node, twin: Node) -> bool:
        """Return whether a step of the fork that ran again made the change that its twin had made, and no other."""
        positions = self.by_step.positions_of(twin.index)
        lacking = {(CHECKOUT, path) for path in self._plan.missing} if positions else set()
        lacking.update(effects_of(self.events[each] for each in positions if self.must_be_applied(each)))
        return is_same_change(self._own_by_step.of(node.index), self.by_step.of(twin.index), lacking)

    def made_again(self) -> set[Place]:
        """Return what the fork has changed by steps that ran again although they were unchanged."""
        for event in self._fork.files.changes[self._own_seen :]:
            verdicts = (self._fork.verdicts.get(step) for step in event.steps)
            if any(verdict and verdict.alike == "if same" for verdict in verdicts):
                self._made_again.update(effects_of([event]))
        self._own_seen = len(self._fork.files.changes)
        return self._made_again

    def edits_by_hand_before(self, twin: Node) -> Sequence[FilesChanged]:
        """Return what someone else did in the source's worktrees, if this step was the first to find it."""
        return self._edits_by_hand.get(twin.index, ())

    @functools.cached_property
    def _edits_by_hand(self) -> dict[int, list[FilesChanged]]:
        readers: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for read, earlier_changes in reads_of(self._source, self._history):
            readers[self._paths.name_in_fork(read.folder)].append((earlier_changes, read.step))
        for of_folder in readers.values():
            of_folder.sort()
        edits = defaultdict(list)
        for position, event in enumerate(self.events):
            if not event.steps and (event.change.files or event.change.heads) and self.must_be_applied(position):
                first = bisect.bisect_left(readers[event.folder], (position + 1, 0))
                if first < len(readers[event.folder]):
                    edits[readers[event.folder][first][1]].append(event)
        return edits
