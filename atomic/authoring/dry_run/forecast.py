"""The steps of a fork's dry run. Each gets the verdict that a fork would give it, and nothing is written.

A step's *twin* is the step of the source run that has the same key.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import attrs
import msgspec

from atomic.actors.branch import Branch
from atomic.actors.parts import RunParts
from atomic.actors.prompt import PromptStep
from atomic.actors.recorder import RunRecorder
from atomic.actors.step import KnownResult, Step, Supplied
from atomic.authoring.dry_run.rehearser import Rehearser
from atomic.control.files.history import History
from atomic.fork.change_reuse import ChangeReuse, WriteCopy
from atomic.fork.fingerprints import Fingerprints
from atomic.fork.lineage import Lineage
from atomic.fork.prompt_reuse import PromptReuse
from atomic.fork.reuse import Reuse
from atomic.journal.changes import CHECKOUT, FilesChanged
from atomic.journal.fork_events import ForkPlan
from atomic.journal.replay import Key
from atomic.journal.state import Node, RunState
from atomic.journal.step_data import PromptRecipe, PromptResult
from atomic.values.records import Json
from atomic.workspace.folders import folder_path


def _borrow_worktree(recorder: RunRecorder, lineage: Lineage, twin: Node, opener: int | None = None) -> Path | None:
    """Let the worktree that a twin opened, if any, stand for the one that a fork would make. It is never touched.

    `opener` is the step's index in the fork, where parallel steps may start in another order than in the source.
    """
    name = lineage.paths.openers.get(twin.index)
    for tree in lineage.source.files.worktrees.values():
        if tree.name == name:
            own_name = lineage.paths.name_in_fork(tree.name)
            recorder.record(
                msgspec.structs.replace(tree, at=recorder.clock(), name=own_name, temporary=False, step=opener)
            )
            return Path(tree.path)
    return None


class _JudgingPrompts(PromptReuse):
    """Judges whether a prompt could be reused, but copies no conversation and writes no file."""

    def has_same_reads(self, step: PromptStep, recorded: PromptRecipe) -> bool:
        """Take it that the files which a fork would have made by now are as the twin found them."""
        checkout = folder_path(self._state, CHECKOUT)
        made_again = [checkout / path for path in self._lineage.plan.missing]
        for path in (step.link.options.cwd / each for each in step.reads):
            overlaps = (path.is_relative_to(made) or made.is_relative_to(path) for made in made_again)
            if self.is_in_own_worktree(path) or any(overlaps):
                return True
        return super().has_same_reads(step, recorded)

    async def open_worktree(self, step: PromptStep, twin: Node) -> None:
        if path := _borrow_worktree(self._recorder, self._lineage, twin):
            step.link.options = attrs.evolve(step.link.options, cwd=path)
            await self._recorder.flushed()

    async def restore_output(self, step: PromptStep, result: PromptResult) -> None:
        pass

    async def copy_conversation(self, step: PromptStep, twin: Node) -> WriteCopy:
        return lambda _index: None


class _JudgingChanges(ChangeReuse):
    """Judges whether a step's changes could be reused, as if the fork's worktrees were new and took each of them."""

    def exists(self, folder: str, path: str) -> bool:
        return False

    async def apply_in(self, folder: str, events: Sequence[FilesChanged]) -> None:
        pass

    async def as_own(self, events: Sequence[FilesChanged]) -> list[FilesChanged]:
        return list(events)

    def record(self, event: FilesChanged) -> None:
        self._recorder.record(event)


class Forecaster(Rehearser):
    """The `ResultSource` of a fork's dry run."""

    def __init__(self, parts: RunParts, source: RunState, plan: ForkPlan, history: History, deps: object) -> None:
        super().__init__(parts)
        self._recorder = parts.recorder
        self._lineage = Lineage(parts.recorder.state, source, plan, history)
        self._reuse = Reuse(parts, self._lineage, deps, _JudgingPrompts, _JudgingChanges)
        self.fingerprints: Fingerprints | None = self._reuse.fingerprints

    def supply_value(self, branch: Branch, key: Key, make: Callable[[], Json]) -> Callable[[], Json]:
        """Give a recorded time or id as a fork would. Only one that the source lacks counts as a round of a loop."""
        if self._lineage.twin_of(key) is None:
            make = super().supply_value(branch, key, make)
        return self._reuse.supply_value(branch, key, make)

    def unchanged_twin(self, branch: Branch, key: Key) -> Node | None:
        """Return the twin of the step with this key, unless something that comes before it has changed."""
        return self._reuse.unchanged_twin(branch, key)

    async def supply(self, step: Step, key: Key, asked: Json, hashed: str) -> Supplied:
        """Return what a fork would reuse. A step that would run, and asks what its twin did, does as its twin did."""
        judged = await self._reuse.supply(step, key, asked, hashed)
        if judged.result is not None:
            return judged
        twin = self._lineage.twin_of(key)
        outcome = self._lineage.paths.outcome_of(twin) if twin else None
        if not (twin and outcome and not outcome.error and self._reuse.is_same_call(step, twin, asked, hashed)):
            return Supplied(self._stand_in(step, key), judged.record_with_start)
        if isinstance(step, PromptStep):
            self._stand_in(step, key)  # For its checks, and to show its prompt.

        def record_with_start(index: int) -> None:
            assert judged.record_with_start
            judged.record_with_start(index)
            _borrow_worktree(self._recorder, self._lineage, twin, index)
            for event in self._lineage.changes.by_step.of(twin.index):
                self._recorder.record(msgspec.structs.replace(event, at=self._recorder.clock(), steps=(index,)))

        return Supplied(KnownResult(outcome.value), record_with_start)
