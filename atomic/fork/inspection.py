"""Looks at the files before a fork starts, to find which of its source's changes are absent, and who else was there."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

import attrs
import msgspec

from atomic.actors.journal_writer import in_thread
from atomic.agent.services import Services
from atomic.control.files.history import History
from atomic.fork import file_rules
from atomic.fork.lineage import began_under_release
from atomic.fork.source_changes import output_of, reads_of
from atomic.journal.changes import CHECKOUT, FilesChanged, FilesRead, Head, HeadMove
from atomic.journal.fork_events import EarlierBase
from atomic.journal.state import RunState
from atomic.workspace.checkpoint_store import load_checkpoint
from atomic.workspace.checkpoints import Checkpoint, changed_paths, content_of
from atomic.workspace.file_versions import content_id_at
from atomic.workspace.folders import folder_name, folder_path
from atomic.workspace.merging import absent
from atomic.workspace.rebuilding import git_in, is_ancestor
from atomic.workspace.restoring import committed_by, head_of
from atomic.workspace.worktrees import Git


@attrs.define
class Findings:
    """What the files say about the steps of a fork's source. Each step has its reason."""

    lost: dict[int, str] = attrs.Factory(dict)
    """The steps whose change the fork can neither find nor apply."""
    stale: dict[int, str] = attrs.Factory(dict)
    """The steps that could have read a file which someone else has changed since."""
    missing: dict[str, str] = attrs.Factory(dict)
    """What the checkout lacks, each with the reason that this gives a step."""
    bases: dict[str, EarlierBase] = attrs.Factory(dict)
    """The commits at which the fork's worktrees can start as the source's did."""


@attrs.frozen
class Inspection:
    """Compares what a source recorded with `root`, which is the top of the folder in which its fork will work.

    `is_own_source` tells the files of the workflow itself, which a fork exists to take edits of.
    """

    source: RunState
    history: History
    root: Path
    services: Services
    is_own_source: Callable[[str], bool]
    redone: Collection[int]
    """The steps that run in any case. What they took back of an earlier step's change counts as absent."""

    async def findings(self, now: Checkpoint | None) -> Findings:
        """Return what the files say. `now` is the checkout's state, if any step could have read in it."""
        found = Findings(missing=await self._missing())
        events = [self._without_output(event) for event in self.history.events] if found.missing else []
        found.lost = file_rules.steps_that_made(events, found.missing)
        if now:
            found.stale = await in_thread(self._stale_in_checkout, now, found.missing)
        await self._compare_bases(found)
        if began_under_release(self.source):
            from atomic.fork import release

            found.stale |= release.unrecorded_reads(self.source)
            found.lost |= release.unrecorded_writes(self.source)
        is_recording = self.services.settings.get("workflows.snapshots", bool, True)
        if ("snapshot", "") in self.source.warnings or not is_recording:
            working = (node for node in self.source.nodes if node.start.recipe is not None)
            found.stale = {node.index: "what it did to files was not recorded" for node in working}
        return found

    # The checkout.

    async def _missing(self) -> dict[str, str]:
        kept = {step for event in self.history.events for step in event.steps if step not in self.redone}
        change = await self.history.of_steps(kept).net(CHECKOUT)
        files = await absent(self.services.processes, self.root, change) if change.files else []
        missing = {path: f"its change to {path} is absent" for path in files}
        gone = await in_thread(lambda: [path for path in change.appeared if not os.path.lexists(self.root / path)])
        missing |= {path: f"{path} is gone" for path in gone if not self._is_handoff(path)}
        for repository, move in change.heads.items():
            git = git_in(Git(self.services.processes, self.root), repository)
            if git is None or await _lacks_move(git, move, lacks_files=bool(files)):
                missing[file_rules.head_path(repository)] = "its commit or its branch is not checked out"
        return missing

    def _is_handoff(self, path: str) -> bool:
        """Return whether a file is in the folder of a plan's run. The fork gets its own, from the journal."""
        plan = self.source.plan
        return bool(plan and plan.folder and (folder_path(self.source, CHECKOUT) / path).is_relative_to(plan.folder))

    def _without_output(self, event: FilesChanged) -> FilesChanged:
        """Return a change without its prompts' output files, which need no agent to write them again."""
        outputs = {output_of(self.source, self.source.nodes[step]) for step in event.steps} - {None}
        if not outputs:
            return event
        folder = folder_path(self.source, event.folder)
        files = {path: edit for path, edit in event.change.files.items() if folder / path not in outputs}
        appeared = tuple(path for path in event.change.appeared if folder / path not in outputs)
        change = msgspec.structs.replace(event.change, files=files, appeared=appeared)
        return msgspec.structs.replace(event, change=change)

    def _stale_in_checkout(self, now: Checkpoint, missing: Mapping[str, str]) -> dict[int, str]:
        source = self.source
        taken = source.files.checkpoints.get(CHECKOUT)
        last = load_checkpoint(taken.checkpoint or "") if taken and now.head is None else None
        own_edits = file_rules.OwnEdits(self.history.events, now.files, last.files if last else now.files)
        rows = file_rules.RowsOfEdits(self.history.events)

        @functools.cache
        def changed_since(checkpoint: str | None) -> dict[str, str | None] | None:
            then = load_checkpoint(checkpoint or "")
            if then is None:
                return None
            return {path: content_of(then.version_of(path)) for path in changed_paths(then, now)}

        def differing(read: FilesRead) -> dict[str, str | None] | None:
            """Return the content that a step found in each file that has another now, or `None` if that is unknown."""
            if read.named is not None:
                return {path: found for path, found in read.named.items() if content_id_at(self.root / path) != found}
            verdict = source.verdicts.get(read.step)
            if source.fork_plan and verdict and verdict.why is None:  # It was judged when that fork began.
                return changed_since(source.fork_plan.checkpoint)
            return changed_since(read.checkpoint)

        unknown = {}
        changed: dict[int, set[str]] = defaultdict(set)
        for read, earlier_changes in reads_of(source, self.history):
            found = differing(read) if read.folder == CHECKOUT else {}
            if found is None:
                unknown[read.step] = "this host has no record of the files that it found"
                continue
            for path in self._counting(found):
                if path in missing and rows.connect(path, found[path], content_of(now.version_of(path))):
                    continue  # It lacks only the run's own edits, which the fork makes again.
                if not own_edits.explain(path, found[path], earlier_changes):
                    changed[read.step].add(path)
        return unknown | {step: f"{file_rules.name_some(paths)} changed" for step, paths in changed.items()}

    def _counting(self, paths: Iterable[str]) -> list[str]:
        return [path for path in paths if not (self.is_own_source(path) or self._is_handoff(path))]

    # Worktrees. A fork's start at today's commit, so others' changes reach them only through that.

    async def _compare_bases(self, found: Findings) -> None:
        source = self.source
        changed: dict[str, list[str]] = {}
        edits = (each for event in self.history.events if event.steps for each in event.change.files.items())
        own = {(path, content_of(edit.after)) for path, edit in edits}
        for tree in source.files.worktrees.values():
            if tree.name == CHECKOUT or not (tree.base and tree.repo):
                continue
            made_from = folder_name(source, Path(tree.repo))
            if made_from in changed:
                changed[tree.name] = changed[made_from]
                continue
            git = Git(self.services.processes, self.root if made_from == CHECKOUT else Path(tree.repo))
            today = await git.commit(tree.ref or "HEAD") if git.folder.is_dir() else ""
            if today and await git.commit(tree.base):
                differing = await committed_by(git, HeadMove(Head(None, tree.base), Head(None, today)))
                changed[tree.name] = self._counting(path for path, blob in differing.items() if (path, blob) not in own)
                if not changed[tree.name]:
                    found.bases[tree.name] = EarlierBase(today, tree.base, tree.ref)
        for step, reads in source.files.reads.items():
            seen = {
                path
                for read, _ in reads
                for path in changed.get(read.folder, ())
                if read.named is None or path in read.named
            }
            if seen:
                found.stale[step] = f"{file_rules.name_some(seen)} changed"
        for event in self.history.events:
            if changed.get(event.folder) and "" in event.change.heads:
                found.lost |= dict.fromkeys(event.steps, "its commit was made on another base")


async def _lacks_move(git: Git, move: HeadMove, *, lacks_files: bool) -> bool:
    """Return whether a commit or a switch of branch has been taken back. A rebase or an amended commit is no loss."""
    if not (await git.commit("HEAD") and move.after.commit):
        return True
    if await head_of(git) == move.before:
        return True
    if await is_ancestor(git, move.after.commit, "HEAD"):
        return False
    return lacks_files or await is_ancestor(git, "HEAD", move.after.commit)
