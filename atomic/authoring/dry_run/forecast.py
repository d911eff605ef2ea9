"""The steps of a fork's dry run. Each gets the verdict that a fork would give it, and nothing is written.

A step's *twin* is the step of the source run that has the same key.
"""

import os
from collections.abc import Callable
from pathlib import Path

import attrs

from atomic.actors.branch import Branch
from atomic.actors.parts import RunParts
from atomic.actors.prompt import PromptStep
from atomic.actors.recorder import RunRecorder
from atomic.actors.snapshots import files_of
from atomic.actors.step import KnownResult, Step, Supplied
from atomic.authoring.dry_run.rehearser import Rehearser
from atomic.fork.lineage import Lineage, key_of
from atomic.fork.prompt_reuse import PromptReuse, WriteCopy
from atomic.fork.reuse import Reuse
from atomic.journal.codec import plain
from atomic.journal.file_events import PromptFiles, Snapshot, WorktreeOpened
from atomic.journal.fork_events import ForkPlan
from atomic.journal.replay import Key
from atomic.journal.state import Node, RunState
from atomic.journal.step_data import PromptResult
from atomic.values.records import Json
from atomic.workspace.worktrees import Git


def _borrow_worktree(recorder: RunRecorder, source: RunState, result: Json) -> None:
    """Use the source's worktree, if a result names one, for the one that a fork would make. It is never removed."""
    path = result.get("path", result.get("worktree")) if isinstance(result, dict) else result
    if tree := source.files.worktrees.get(str(path)):
        recorder.record(WorktreeOpened(recorder.clock(), tree.path, tree.branch, temporary=False))


class _JudgingOnly(PromptReuse):
    """Judges whether a prompt could be reused, but copies no conversation and changes no file."""

    async def files_obstacle(self, step: PromptStep, twin: Node) -> str | None:
        files = files_of(self._source, twin)
        folder = step.link.options.cwd
        in_own_worktree = any(folder.is_relative_to(tree.path) for tree in self._state.files.worktrees.values())
        changes_are_known = not files or (files.after and files.changed is not None)
        if in_own_worktree and changes_are_known and not step.link.worktree:
            return None  # A fork would put the twin's changes into its worktree.
        return await super().files_obstacle(step, twin)

    async def _remake_worktree(
        self, step: PromptStep, twin: Node, after: Snapshot | None, result: PromptResult
    ) -> None:
        step.link.options = attrs.evolve(step.link.options, cwd=Path(result["worktree"]))
        _borrow_worktree(self._recorder, self._source, result)

    def _has_output(self, step: PromptStep, result: PromptResult) -> bool:
        return not os.path.lexists(step.output_path) or super()._has_output(step, result)

    async def _apply_changes(self, git: Git, files: PromptFiles) -> bool:
        return False

    async def _prepare_copy(self, step: PromptStep, twin: Node) -> WriteCopy:
        return lambda _index: None


class Forecaster(Rehearser):
    """The `ResultSource` of a fork's dry run."""

    def __init__(self, parts: RunParts, source: RunState, plan: ForkPlan) -> None:
        super().__init__(parts)
        self._recorder = parts.recorder
        self._source = source
        self._twins = {key_of(node): node for node in source.nodes if not node.superseded}
        self._reuse = Reuse(parts, Lineage(parts.recorder.state, source, plan), _JudgingOnly)

    def supply_value(self, branch: Branch, key: Key, make: Callable[[], Json]) -> Callable[[], Json]:
        """Give a recorded time or id as a fork would. Only one that the source lacks counts as a round of a loop."""
        if key not in self._twins:
            make = super().supply_value(branch, key, make)
        return self._reuse.supply_value(branch, key, make)

    def unchanged_twin(self, branch: Branch, key: Key) -> Node | None:
        """Return the twin of the step with this key, unless something that comes before it has changed."""
        return self._reuse.unchanged_twin(branch, key)

    async def supply(self, step: Step, key: Key, hashed: str) -> Supplied:
        """Return what a fork would reuse. A step that would run, and asks what its twin did, gets its result."""
        reused = await self._reuse.supply(step, key, hashed)
        if reused.result is not None:
            return reused
        twin = self._twins.get(key)
        asks_the_same = twin and (twin.start.digest, twin.start.recipe) == (hashed, step.recipe)
        if twin and asks_the_same and twin.outcome and not twin.outcome.error:
            if isinstance(step, PromptStep):
                self._stand_in(step, key)  # For its checks, and to show its prompt.
            result = KnownResult(twin.outcome.value)
            _borrow_worktree(self._recorder, self._source, plain(twin.outcome.value))
        else:
            result = self._stand_in(step, key)
        return Supplied(result, reused.record_with_start)
