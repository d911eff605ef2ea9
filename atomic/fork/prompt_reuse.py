"""Reuses a prompt in a fork. Beside the result, that takes its conversation and its changes to files.

A step's *twin* is the step of the source run that has the same key.
"""

import contextlib
import functools
from collections.abc import Callable

import msgspec

from atomic.actors.activity import Activity
from atomic.actors.journal_writer import in_thread
from atomic.actors.prompt import PromptStep
from atomic.actors.recorder import RunRecorder
from atomic.actors.snapshots import all_files, files_of, keep_snapshots, record_files, take_snapshot
from atomic.agent.entries import delivered_prompt_id, with_prompt_renamed
from atomic.agent.services import Services
from atomic.fork.fingerprints import UNKNOWN
from atomic.fork.lineage import Lineage, key_of
from atomic.journal.events import Spent, StageConfigured
from atomic.journal.file_events import PromptFiles, Snapshot
from atomic.journal.replay import digest
from atomic.journal.state import Node, RunState
from atomic.journal.step_data import PromptRecipe, PromptResult
from atomic.values.errors import ShellFailed
from atomic.values.records import Json
from atomic.values.usage import NO_USAGE
from atomic.workspace import snapshots
from atomic.workspace.repository import Repository
from atomic.workspace.worktrees import Git, GitFailed

WriteCopy = Callable[[int], None]
"""Writes a twin's conversation and snapshots into the fork's journal, given the step's index there."""


class PromptReuse:
    """Judges whether a fork's prompts can reuse their twins, and copies what they need from the source."""

    def __init__(self, recorder: RunRecorder, services: Services, activity: Activity, source: RunState) -> None:
        self._recorder = recorder
        self._services = services
        self._activity = activity
        self._state = recorder.state
        self._log = recorder.log
        self._source = source
        self._later_entries: dict[int, list[bytes]] = {}
        """For a finished prompt of the source that was just copied, the rest of its conversation."""

    def difference(self, step: PromptStep, twin: Node, lineage: Lineage) -> str | None:
        """Return how a prompt differs from its twin, apart from its text and the steps before it, or `None`."""
        link = step.link
        recorded = twin.start.recipe
        if UNKNOWN in step.recipe or not isinstance(recorded, PromptRecipe):
            return "an option or a file that it reads cannot be compared"
        if step.recipe.options != recorded.options:
            return "its options changed"
        if step.recipe.reads != recorded.reads:
            return "a file that it reads changed"
        if link.context is not None and not lineage.is_unchanged(self._state.nodes[link.context]):
            return "the stage that it continues is not reused"
        if link.index is None:
            return None
        if link.options.agent or link.worktree:
            return "its conversation cannot be continued from a copy"
        ours = lineage.steps_in(link.index)
        theirs = self._previous(twin)
        if ours and theirs:
            same = key_of(ours[-1]) == key_of(theirs) and lineage.is_unchanged(ours[-1])
        else:
            same = not ours and not theirs
        return None if same else "its conversation changed"

    def _previous(self, twin: Node) -> Node | None:
        """Return the prompt that came before a twin in its stage, if any."""
        if twin.start.within is None:
            return None
        before = map(self._source.nodes.__getitem__, range(twin.index - 1, twin.start.within, -1))
        return next((node for node in before if _is_prompt_of_same_stage(node, twin)), None)

    def differs_only_in_folder(self, step: PromptStep, twin: Node) -> bool:
        """Return whether a plan's prompt is its twin's, but for naming the folder that each run has of its own."""
        ours = _plan_folder(self._state)
        if not ours:
            return False
        return twin.start.digest == digest({"prompt": step.text.replace(ours, _plan_folder(self._source))})

    def was_only_prompt(self, twin: Node) -> bool:
        """Return whether a twin's stage ended with no other prompt, so that nothing continues its conversation."""
        stage = self._source.nodes[twin.index if twin.start.within is None else twin.start.within]
        alone = sum(_is_prompt_of_same_stage(node, twin) for node in self._source.nodes) == 1
        return alone and stage.status == twin.status == "completed"

    async def files_obstacle(self, step: PromptStep, twin: Node) -> str | None:
        """Return why the twin's changes to files cannot be relied on, or `None`. It applies them where it can."""
        assert twin.outcome
        result: PromptResult | None = twin.outcome.value
        cwd = step.link.options.cwd
        if step.link.worktree:
            return await self._obstacle_in_worktree(step, twin, result)
        files = files_of(self._source, twin)
        if files and (files.before != files.after or files.changed is None):
            repository = Repository.around(cwd.resolve())
            if not (repository and files.after and files.changed is not None):
                return "it may have changed files, and they were not recorded"
            git = Git(self._services.processes, repository.root)
            try:
                present = await self._is_present(git, twin, files) or await self._apply_changes(git, files)
            except GitFailed:
                present = False
            if not present:
                return "its changes to files are not present"
        if step.output and result and not await in_thread(self._has_output, step, result):
            return "its output file changed"
        return None

    async def _obstacle_in_worktree(self, step: PromptStep, twin: Node, result: PromptResult | None) -> str | None:
        """Give the fork a worktree as the twin left its own, for later steps to use. Return why not, if it fails."""
        if result is None or "worktree" not in result:
            return "it failed in a worktree of its own"
        files = files_of(self._source, twin)
        after = files.after if files else None
        git = Git(self._services.processes, step.link.options.cwd)
        if files and not (after and await snapshots.are_kept(git, after.head, after.tree)):
            return "it may have changed files, and they were not recorded"
        try:
            await self._remake_worktree(step, twin, after, result)
        except (GitFailed, ShellFailed):
            return "its worktree cannot be made again"
        return None

    async def _remake_worktree(
        self, step: PromptStep, twin: Node, after: Snapshot | None, result: PromptResult
    ) -> None:
        await step.link.move_to_worktree(twin, step.branch)
        if after:
            await snapshots.rewind(Git(self._services.processes, step.link.options.cwd), after.head, after.tree)
        if step.output:
            await in_thread(step.write_output, result)

    def _has_output(self, step: PromptStep, result: PromptResult) -> bool:
        return step.restore_output(result)

    @functools.cached_property
    def _history(self) -> dict[str, list[tuple[int, str | None]]]:
        """For each file, the contents that the source saw it have, each with its position in the journal."""
        history: dict[str, list[tuple[int, str | None]]] = {}
        for node, files in all_files(self._source):
            for path, (old, new) in (files.changed or {}).items():
                history.setdefault(path, []).extend([(node.opened, old), (node.settled, new)])
        for path, content in self._source.files.final_contents.items():
            history.setdefault(path, []).append((self._source.version, content))
        return history

    async def _is_present(self, git: Git, twin: Node, files: PromptFiles) -> bool:
        """Return whether each file that a twin changed is as it left it, or as the source's later steps did."""
        assert files.before and files.after and files.changed is not None
        if files.after.head != files.before.head and not await snapshots.is_ancestor(git, files.after.head):
            return False
        now = await snapshots.contents(git, files.changed)
        return all(
            any(at >= twin.settled and content == now.get(path) for at, content in self._history[path])
            and (now.get(path) != old or old == new)
            for path, (old, new) in files.changed.items()
        )

    async def _apply_changes(self, git: Git, files: PromptFiles) -> bool:
        """Put a twin's changes into a worktree of the fork's own, and return whether that was possible.

        The worktree must be as the twin found it. It may differ by what the source's other stages did, since some were
        at work at the same time.
        """
        before, after = files.before, files.after
        if not (before and after and str(git.folder) in self._state.files.worktrees):
            return False
        if not await self._has_files_to_itself():
            return False
        now = await take_snapshot(self._services, git.folder)
        tree = after.tree
        if now != before:
            others = await snapshots.changes(git, before.tree, now.tree)
            seen = all(any(new == had for _, had in self._history.get(path, ())) for path, (_, new) in others.items())
            if not (seen and now.head == before.head == after.head):
                return False
            tree = await snapshots.merge(git, before.tree, now.tree, after.tree)
        await snapshots.rewind(git, after.head, tree)
        return True

    async def _has_files_to_itself(self) -> bool:
        """Return whether no other step is at work. It first waits for tools that only repeat their twins."""
        await self._log.flushed()
        live = [node for node in self._state.nodes if self._activity.is_live(node.index)]
        verdicts = [(node, self._state.verdicts.get(node.index)) for node in live if node.start.kind == "tool"]
        repeats = [node for node, verdict in verdicts if verdict and verdict.alike != "no"]
        await self._log.watched.until(lambda _: self._recorder.stopping or all(node.outcome for node in repeats))
        return all(node.outcome for node in live)

    async def finished(self, step: PromptStep, twin: Node) -> tuple[Json, WriteCopy]:
        """Return a finished twin's result, with its paths moved to the fork's folder, and what writes its copy."""
        assert twin.outcome
        value = twin.outcome.value
        cwd = step.link.options.cwd
        if value:
            here = {"output": str(cwd / (step.output or "")), "worktree": str(cwd)}
            value = {name: here.get(name, item) for name, item in value.items()}
        return value, await self._prepare_copy(step, twin)

    async def unfinished(self, step: PromptStep, twin: Node) -> WriteCopy | None:
        """Return what copies the conversation of a twin that was cut off, or `None` if the prompt must start afresh."""
        if step.link.options.agent or step.link.worktree:
            return None
        moved = self._source.created.cwd != self._state.created.cwd or self._source.files.worktrees
        if moved and files_of(self._source, twin):
            return None  # The conversation speaks of changes that are in another folder.
        return await self._prepare_copy(step, twin)

    async def _uncopied_entries(self, step: PromptStep, twin: Node, stream: int | None) -> list[bytes]:
        """Return the entries of the twin's conversation that the fork's stage does not have yet."""
        read = self._log.store.read
        copied = 0
        if step.link.index is not None:
            previous = self._previous(twin)
            entries = self._later_entries.pop(previous.index, None) if previous else None
            if entries:
                return entries
            copied = len(await in_thread(read, self._state.run_id, step.link.index))
        return (await in_thread(read, self._source.run_id, stream))[copied:]

    async def _keep_files(self, step: PromptStep, twin: Node) -> PromptFiles | None:
        """Keep the twin's snapshots for the fork too, and return their record as it applies to the fork's folder."""
        files = files_of(self._source, twin)
        if not files:
            return None
        if files.before and not step.link.worktree:
            repository = Repository.around(step.link.options.cwd.resolve())
            if repository:
                files = msgspec.structs.replace(files, root=str(repository.root), store=str(repository.common))
        if files.store:
            with contextlib.suppress(GitFailed):  # Another clone has no such objects.
                await keep_snapshots(self._services, self._state.run_id, files.store, files.before, files.after)
        return files

    async def _prepare_copy(self, step: PromptStep, twin: Node) -> WriteCopy:
        """Read what the twin recorded, and return the function that writes it in the commit of the step's start."""
        link = step.link
        stream = twin.index if link.index is None else twin.start.within
        entries = await self._uncopied_entries(step, twin, stream)
        old_id = self._source.node_id(twin)
        new_id = self._state.node_id(twin)
        own_entries = await in_thread(_copy_of_prompt, entries, old_id, new_id)
        files = await self._keep_files(step, twin)

        def write_copy(index: int) -> None:
            clock = self._recorder.clock
            stage = index if link.index is None else link.index
            for entry in own_entries:
                self._log.append_entry(stage, entry)
            link.mark_copied(stage)
            if twin.outcome and len(entries) > len(own_entries):
                self._later_entries[twin.index] = entries[len(own_entries) :]
            if files:
                record_files(self._recorder, index, files)
            setup = None if stream is None else self._source.stage_setups.get(stream)
            if setup and not link.worktree:
                self._recorder.record(
                    StageConfigured(clock(), stage, msgspec.structs.replace(setup, cwd=str(link.options.cwd)))
                )
            if twin.model:
                self._log.append(Spent(clock(), index, NO_USAGE, twin.model))

        return write_copy


def _plan_folder(state: RunState) -> str:
    if state.plan and state.plan.folder:
        return state.plan.folder
    return ""


def _is_prompt_of_same_stage(node: Node, twin: Node) -> bool:
    return node.start.kind == "prompt" and node.start.within == twin.start.within and node.status != "cancelled"


def _copy_of_prompt(entries: list[bytes], old_id: str, new_id: str) -> list[bytes]:
    """Return a prompt's entries as the fork stores them, where the prompt has another id."""
    return [with_prompt_renamed(stored, old_id, new_id) for stored in _entries_of_prompt(entries, old_id)]


def _entries_of_prompt(entries: list[bytes], prompt_id: str) -> list[bytes]:
    """Return the entries up to the prompt that follows this one, or none if this one was never delivered."""
    begun = False
    for position, stored in enumerate(entries):
        delivered = delivered_prompt_id(stored)
        if delivered is not None:
            if begun:
                return entries[:position]
            begun = delivered == prompt_id
    return entries if begun else []
