"""The steps of a fork's dry run. Each gets the verdict that a fork would give it, and nothing is written."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import attrs

from atomic.actors.branch import Branch
from atomic.actors.prompt import PromptStep
from atomic.actors.snapshots import files_of
from atomic.actors.step import Settled, Step
from atomic.actors.steps import Steps
from atomic.authoring.dry_run.rehearser import Rehearser
from atomic.fork.inheritance import Carry, Inheritance
from atomic.fork.lineage import Lineage, key_of
from atomic.fork.reuse import Reuse
from atomic.journal.codec import plain
from atomic.journal.file_events import PromptFiles, Snapshot
from atomic.journal.fork_events import ForkPlan
from atomic.journal.replay import Key
from atomic.journal.state import Node, RunState
from atomic.values.records import Json
from atomic.workspace.worktrees import Git


def _borrow_worktree(steps: Steps, source: RunState, result: Json) -> None:
    """The source's stands for the one that the fork would make. It must not be removed when this run ends."""
    path = result.get("path", result.get("worktree")) if isinstance(result, dict) else result
    if tree := source.files.worktrees.get(str(path)):
        steps.record(attrs.evolve(tree, at=time.time(), temporary=False))


class _Unclaimed(Inheritance):
    """Judges what a stage would inherit, and takes none of it."""

    async def obstacle(self, step: PromptStep, twin: Node) -> str | None:
        files, folder = files_of(self._source, twin), step.link.options.cwd
        own = any(folder.is_relative_to(tree.path) for tree in self._steps.state.files.worktrees.values())
        if own and not step.link.worktree and (not files or (files.after and files.changed is not None)):
            return None  # A fork would put the twin's changes into its worktree.
        return await super().obstacle(step, twin)

    async def _remake_worktree(self, step: PromptStep, twin: Node, after: Snapshot | None, result: Json) -> None:
        step.link.options = attrs.evolve(step.link.options, cwd=Path(result["worktree"]))
        _borrow_worktree(self._steps, self._source, result)

    def _has_output(self, step: PromptStep, result: Json) -> bool:
        return not os.path.lexists(step.link.options.cwd / (step.output or "")) or super()._has_output(step, result)

    async def _bring(self, git: Git, files: PromptFiles) -> bool:
        return False

    async def _carry(self, step: PromptStep, twin: Node) -> Carry:
        return lambda _index: None


class Forecaster(Rehearser):
    def __init__(self, steps: Steps, source: RunState, plan: ForkPlan) -> None:
        super().__init__(steps)
        self._source = source
        self._twins = {key_of(node): node for node in source.nodes if not node.superseded}
        self._reuse = Reuse(steps, Lineage(steps.state, source, plan), _Unclaimed)

    def noting(self, branch: Branch, key: Key, make: Callable[[], Json]) -> Callable[[], Json]:
        return self._reuse.noting(branch, key, make if key in self._twins else super().noting(branch, key, make))

    def unchanged_twin(self, branch: Branch, key: Key) -> Node | None:
        return self._reuse.unchanged_twin(branch, key)

    async def cast(self, step: Step, key: Key, hashed: str) -> Step:
        """A step that would run, and asks what its twin did, is taken to give what its twin gave."""
        if isinstance(reused := await self._reuse.cast(step, key, hashed), Settled):
            return reused
        twin = self._twins.get(key)
        asks_the_same = twin and (twin.start.digest, twin.start.recipe) == (hashed, step.recipe)
        if twin and asks_the_same and twin.outcome and not twin.outcome.error:
            if isinstance(step, PromptStep):
                await super().cast(step, key, hashed)  # For its checks, and to show its prompt.
            stand_in: Step = Settled(step, twin.outcome.value)
            _borrow_worktree(self._steps, self._source, plain(twin.outcome.value))
        else:
            stand_in = await super().cast(step, key, hashed)
        stand_in.on_start = step.on_start
        return stand_in
