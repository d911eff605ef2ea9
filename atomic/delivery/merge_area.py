"""The git work of `ctx.git.merge`. Each method is the work of one step, and may be repeated after a kill.

A merge is made, resolved and checked in a worktree of its own, the *area*. The folder that is merged into only ever
moves forward to a finished commit, so it never holds half a merge. Between steps the area has nothing but files and
commits, which the journal records: a merge with conflicts is kept as a draft commit, with its markers in it.
"""

import os
import re
from pathlib import Path
from typing import Literal

import attrs
import trio

from atomic.actors.branch import current_step
from atomic.delivery.checkout import FALLBACK_IDENTITY, NOT_INTO_SUBMODULES, Checkout
from atomic.delivery.committing import stage_screened
from atomic.delivery.hooks import Hooks
from atomic.delivery.own_changes import OwnChanges
from atomic.delivery.results import CommitRefused
from atomic.delivery.screening import Screening, as_lines
from atomic.delivery.steps import DeliverySteps
from atomic.delivery.uncommitted import find_uncommitted
from atomic.values.errors import ShellFailed
from atomic.workspace.patches import listed
from atomic.workspace.worktrees import GitFailed, Worktree

_MARKERS = (rb"(?m)^<{7,} ", rb"(?m)^>{7,} ", rb"(?m)^\|{7,} ", rb"(?m)^={7}\r?$")
_MERGE = ("git", "-c", f"core.hooksPath={os.devnull}", "-c", "rerere.enabled=false", "merge", "--no-ff", "--no-commit")
_MOST_REPORT_CHARACTERS = 8000


@attrs.frozen
class Area:
    """The worktree in which merges are made, and the branch that they go into, which is "" for a detached head."""

    path: Path
    branch: str
    into: str


@attrs.frozen
class Draft:
    """A first try at merging the commit `tip` into the commit `base`."""

    outcome: Literal["clean", "conflicts", "nothing to merge", "rejected"]
    base: str = ""
    tip: str = ""
    commit: str = ""
    conflicts: list[str] = attrs.Factory(list)
    report: str = ""
    """What git said of the conflicts, or why the branch is rejected."""


@attrs.frozen
class Progress:
    """How a later step of one merge ended. It has a `commit` if it is done, and otherwise a `reason`."""

    outcome: Literal["done", "failed", "head moved"]
    commit: str = ""
    reason: str = ""


@attrs.frozen
class MergeWork:
    """Works in an area, and on the folder that is merged into."""

    _steps: DeliverySteps
    _area: Area
    _target: Path

    async def _checkout(self, folder: Path) -> Checkout:
        return await Checkout.around(self._steps.processes, folder)

    async def reset(self, commit: str, *, ignored_too: bool = False) -> Checkout:
        """Give the area exactly this commit, whatever an agent, a check or a kill has left there, and return it."""
        area = await self._checkout(self._area.path)
        if area.root != self._area.path:
            raise GitFailed(f"The worktree {self._area.path} is damaged. Delete it, and resume the run.")
        (area.repository.own / "index.lock").unlink(missing_ok=True)  # Only this step works here.
        await area("checkout", "--quiet", "--force", "-B", self._area.branch, commit, "--")
        await area("clean", "--quiet", "-ffdx" if ignored_too else "-ffd")
        return area

    async def clear(self) -> None:
        """Leave nothing in the area that the target lacks, so that it is removed when the run ends."""
        await self.reset(await (await self._checkout(self._target)).commit_id("HEAD"), ignored_too=True)

    async def draft(self, source: Worktree | str) -> Draft:
        """Merge a branch into the target's head, in the area, and commit the outcome even if it has conflicts."""
        target = await self._checkout(self._target)
        base = await target.commit_id("HEAD")
        if isinstance(source, Worktree) and source.path.exists():
            tree = await self._checkout(source.path)
            if forgotten := (await find_uncommitted(self._steps, tree, only_agents=True)).own.paths:
                advice = "Call ctx.git.commit there first."
                return Draft(
                    "rejected", report=f"Its worktree has uncommitted work: {listed(sorted(forgotten))}. {advice}"
                )
            name = await tree.commit_id("HEAD")
        else:
            name = branch_of(source)
        tip = await target.commit_id(name)
        if not tip:
            return Draft("rejected", report=f"{target.root} has no such branch.")
        if await target.contains(base, tip):
            return Draft("nothing to merge")

        area = await self.reset(base)
        # A merge driver can run code that an agent has edited, as a hook can.
        done = await self._steps.confinement.run(current_step().index, [*_MERGE, tip], area.root, env=FALLBACK_IDENTITY)
        if not await area.commit_id("MERGE_HEAD"):
            return Draft("rejected", report=f"Git cannot merge it: {done.stderr.strip()}")
        conflicts = await area.rows("diff", "--name-only", "--diff-filter=U", NOT_INTO_SUBMODULES)
        await area.stage_files(conflicts)
        commit = await _commit_index(area, base, tip)
        if not conflicts:
            return Draft("clean", base, tip, commit)
        report = "\n".join(line for line in done.stdout.splitlines() if line.startswith("CONFLICT"))
        return Draft("conflicts", base, tip, commit, conflicts, report[:_MOST_REPORT_CHARACTERS])

    async def take_resolution(self, draft: Draft) -> Progress:
        """Commit what the resolver has done, on top of whatever it committed by itself, and look for markers."""
        area = await self._checkout(self._area.path)
        head = await area.commit_id("HEAD")
        if not (await area.contains(head, draft.tip) and await area.contains(head, draft.base)):
            await self.reset(draft.commit)
            return Progress("failed", reason="The merge was undone and not resolved, so its conflicts are back.")
        await area("reset", "--quiet", draft.commit, "--")
        await area("reset", "--quiet", "--soft", draft.commit)
        screening = Screening(area, await area.entries(draft.commit))
        changed = await area.uncommitted()
        try:
            await stage_screened(area, screening, OwnChanges(changed - screening.by_products(changed)), draft.commit)
        except CommitRefused as refused:
            return Progress("failed", reason=f"These must not be committed:\n{as_lines(refused.files)}")
        commit = await _commit_index(area, draft.base, draft.tip)
        if marked := await _with_new_markers(area, draft, commit):
            return Progress("failed", reason=f"Conflict markers are left in {listed(marked)}.")
        return Progress("done", commit)

    async def commit(self, draft: Draft, checked: str, branch: str, *, squash: bool) -> Progress:
        """Make the merge's real commit, with the files of the commit `checked`, if git's hooks agree."""
        area = await self.reset(checked)
        if squash and not await area.edits(draft.base, checked):
            return Progress("done", draft.base)
        await area("reset", "--quiet", "--soft", draft.base)
        hooks = await Hooks.of(self._steps, area)
        message = await _squashed_message(area, draft) if squash else f"Merge branch '{branch}'"
        try:
            await hooks.run("pre-commit" if squash or draft.conflicts else "pre-merge-commit")
            message = await hooks.finish_message(message)
        except ShellFailed as failure:
            return Progress("failed", reason=str(failure))
        parents = [draft.base] if squash else [draft.base, draft.tip]
        commit = await area.new_commit(await area("write-tree"), parents, message)
        await self.reset(commit)
        return Progress("done", commit)

    async def land(self, base: str, commit: str, *, squash: bool) -> Progress:
        """Move the target forward from `base` to a finished merge. Git refuses if that would touch uncommitted work."""
        target = await self._checkout(self._target)
        async with self._steps.one_at_a_time(target.root):
            if await target.branch() != self._area.into:
                into = self._area.into or "a detached head"
                raise GitFailed(f"{target.root} is no longer on {into}. Switch back, and resume the run.")
            head = await target.commit_id("HEAD")
            if await target.contains(head, commit):
                return Progress("done", commit)
            if head != base:
                return Progress("head moved", reason="Other commits kept arriving while it was merged and checked.")
            with trio.CancelScope(shield=True):
                if current_step().attempt > 1:
                    await _stage_files_that_have_landed(target, base, commit)
                options = ("--ff-only", "--no-squash", "--no-autostash", "--no-overwrite-ignore")
                try:
                    await target("merge", "--quiet", *options, "--no-verify-signatures", commit)
                except GitFailed as refusal:
                    return Progress("failed", reason=str(refusal))
            hooks = await Hooks.of(self._steps, target)
            await hooks.run("post-merge", "1" if squash else "0", check=False)
        return Progress("done", commit)


def branch_of(source: Worktree | str) -> str:
    """Return the branch of something that is to be merged."""
    return source.branch if isinstance(source, Worktree) else source


async def _commit_index(area: Checkout, base: str, tip: str) -> str:
    """Commit the area's index as a draft of the merge, which also ends any merge that git has under way."""
    commit = await area.new_commit(await area("write-tree"), [base, tip], "Draft of a merge\n", final=False)
    await area("reset", "--quiet", commit)
    return commit


async def _with_new_markers(area: Checkout, draft: Draft, commit: str) -> list[str]:
    """Return the files with more lines like conflict markers than the two sides had. A manual may rightly have some."""
    suspects = {*draft.conflicts, *await area.edits(draft.commit, commit)}
    trees = [await area.entries(each) for each in (commit, draft.base, draft.tip)]
    marked = []
    for path in sorted(suspects):
        entries = [tree.get(path) for tree in trees]
        contents = await area.contents(entries)
        merged, ours, theirs = (contents.get(entry.id, b"") if entry else b"" for entry in entries)
        for marker in _MARKERS:
            if len(re.findall(marker, merged)) > len(re.findall(marker, ours + b"\n" + theirs)):
                marked.append(path)
                break
    return marked


async def _squashed_message(area: Checkout, draft: Draft) -> str:
    """Return the messages of a branch's commits as one, the oldest first."""
    commits = f"{draft.base}..{draft.tip}"
    messages = await area("log", "--reverse", "--no-merges", "--format=%B", commits, "--")
    return re.sub(r"(?m)^Atomic-(Run|Step): .*\n?", "", messages).strip() or "Merge a branch"


async def _stage_files_that_have_landed(target: Checkout, base: str, commit: str) -> None:
    """Stage the files that git had written when a power cut stopped it, or it would take them for the user's work."""
    edits = await target.edits(base, commit)
    landed = {}
    for path in edits.keys() & await target.uncommitted():
        after = edits[path].after
        file = target.root / path
        if after and file.is_file() and await target("hash-object", "--", path) == after.id:
            landed[path] = after
    await target.stage_entries(landed)
