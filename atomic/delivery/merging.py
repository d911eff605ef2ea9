"""The steps of `ctx.git.merge`. `merge_area.py` has their work."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import attrs

from atomic.actors.branch import current_step, node_of_current_step
from atomic.actors.worktrees import open_worktree
from atomic.authoring.stages import Stage
from atomic.authoring.worktree_setup import setup_command
from atomic.delivery.checkout import Checkout
from atomic.delivery.checks import Check, repair_prompt
from atomic.delivery.merge_area import Area, Draft, MergeWork, Progress, branch_of
from atomic.delivery.results import Merge
from atomic.delivery.steps import DeliverySteps
from atomic.values.errors import StageFailed
from atomic.values.records import Json
from atomic.workspace.patches import listed, quoted
from atomic.workspace.worktrees import Worktree

T = TypeVar("T")

MakeStage = Callable[[str, Path], Stage[Any]]
"""Returns a stage with this name that works in this folder, and otherwise has the workflow's defaults."""

_RESOLVER_ROUNDS = 3
_TRIES = 3
"""How often a branch is merged afresh, because the folder has gained other commits meanwhile."""

_RESOLVE = """\
Your folder holds a merge of two lines of work, with conflicts in these files:
{files}

{report}

The merge is committed as a draft, with its conflict markers in the files. `git log {base}..{tip}` shows what the \
incoming work is for, and `git log {tip}..{base}` what was here. Edit the files so that they keep what both sides \
intend, and have no markers. Where a file was deleted on one side or is binary, decide which version stays. Change \
nothing else that the merge does not need. Do not commit, reset or switch branches: the files are committed for you."""


@attrs.frozen
class MergeOptions:
    """The options of `ctx.git.merge`."""

    check: str | None
    resolve: bool
    squash: bool


async def merge_all(
    steps: DeliverySteps, make_stage: MakeStage, sources: Sequence[Worktree | str], target: Path, options: MergeOptions
) -> Merge:
    """Merge each source into the folder `target`, one at a time, and return what became of them."""
    outcome = Merge([], {})
    if not sources:
        return outcome

    async def open_area() -> Area:
        into = await (await Checkout.around(steps.processes, target)).branch()
        label = f"merge-{current_step().idempotency_key[-6:]}"
        parts = steps.parts
        tree = await open_worktree(
            parts.recorder, parts.services, node_of_current_step(), label, target, temporary=True
        )
        return Area(tree.path, tree.branch, into)

    area = await steps.take("merge worktree", open_area, target, asked=None)
    work = MergeWork(steps, area, target)
    for source in sources:
        reason = await _BranchMerge(steps, make_stage, work, area.path, target, source, options).run()
        if reason is None:
            outcome.merged.append(branch_of(source))
        else:
            outcome.rejected[branch_of(source)] = reason
    await steps.take("clear merge worktree", work.clear, area.path, asked=None, writes=True)
    return outcome


@attrs.frozen
class _BranchMerge:
    """The steps that merge one branch."""

    _steps: DeliverySteps
    _make_stage: MakeStage
    _work: MergeWork
    _area: Path
    _target: Path
    _source: Worktree | str
    _options: MergeOptions

    async def run(self) -> str | None:
        """Return why the branch is set aside, or `None` once it is merged."""
        for _ in range(_TRIES):
            progress = await self._try()
            if progress.outcome != "head moved":
                break
        return None if progress.outcome == "done" else progress.reason

    def _name(self, verb: str) -> str:
        """Return a step's name. A worktree goes by the name that the workflow gave it, which a fork has too."""
        source = self._source
        state = self._steps.parts.recorder.state
        opened = state.files.worktrees.get(str(source.path)) if isinstance(source, Worktree) else None
        if opened and opened.step is not None:
            return f"{verb} {state.nodes[opened.step].start.name}"
        return f"{verb} {branch_of(source)}"

    async def _take(self, verb: str, work: Callable[[], Awaitable[T]], asked: Json) -> T:
        return await self._steps.take(self._name(verb), work, self._area, asked=asked, writes=True)

    async def _try(self) -> Progress:
        source = self._source

        async def make_draft() -> Draft:
            return await self._work.draft(source)

        draft = await self._take("merge", make_draft, str(source.path) if isinstance(source, Worktree) else source)
        if draft.outcome == "nothing to merge":
            return Progress("done")
        if draft.outcome == "rejected":
            return Progress("failed", reason=draft.report)
        if draft.outcome == "clean":
            checked = await self._check(draft.commit)
        elif self._options.resolve:
            checked = await self._resolve(draft)
        else:
            return Progress("failed", reason=f"It conflicts in {listed(draft.conflicts)}.")
        if checked.outcome != "done":
            return checked
        return await self._commit_and_land(draft, checked.commit)

    async def _check(self, commit: str) -> Progress:
        """Set the merged files up, since the branch may have added a dependency, and check them."""
        if not self._options.check:
            return Progress("done", commit)
        given = self._steps.setup_commands.get(str(self._source.path)) if isinstance(self._source, Worktree) else None
        setup = setup_command(self._steps.parts.services.settings, self._target, given)
        for verb, command in (("set up", setup), ("check", self._options.check)):
            if command:
                check = Check(command)
                ran = await check.run(self._steps, self._name(verb), self._area)
                if ran.exit_code:
                    return Progress("failed", commit, check.describe(ran))
        return Progress("done", commit)

    async def _resolve(self, draft: Draft) -> Progress:
        """Have an agent resolve the conflicts, until no marker is left and the check passes."""

        async def take_resolution() -> Progress:
            return await self._work.take_resolution(draft)

        async def discard_what_the_check_left() -> None:
            await self._work.reset(progress.commit)

        files = "\n".join(f"- {quoted(path)}" for path in draft.conflicts)
        prompt = _RESOLVE.format(files=files, report=draft.report, base=draft.base[:12], tip=draft.tip[:12])
        async with self._make_stage(self._name("resolve"), self._area).opened() as resolver:
            for _ in range(_RESOLVER_ROUNDS):
                try:
                    await resolver.prompt(prompt)
                except StageFailed as failure:
                    return Progress("failed", reason=f"Its conflicts were not resolved. {failure}")
                progress = await self._take("read resolution of", take_resolution, draft.commit)
                if progress.outcome == "done":
                    progress = await self._check(progress.commit)
                if progress.outcome == "done":
                    break
                if progress.commit:
                    await self._take("tidy", discard_what_the_check_left, progress.commit)
                prompt = repair_prompt(progress.reason)
        return progress

    async def _commit_and_land(self, draft: Draft, checked: str) -> Progress:
        squash = self._options.squash

        async def commit() -> Progress:
            return await self._work.commit(draft, checked, branch_of(self._source), squash=squash)

        async def land() -> Progress:
            return await self._work.land(draft.base, made.commit, squash=squash)

        made = await self._take("commit", commit, {"files": checked, "squash": squash})
        if made.outcome != "done":
            return made
        return await self._steps.take(self._name("land"), land, self._target, asked=made.commit, writes=True)
