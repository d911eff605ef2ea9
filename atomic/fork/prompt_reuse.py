"""Reuses a prompt in a fork. Beside the result, that takes its conversation, its worktree and its output file.

A step's *twin* is the step of the source run that has the same key.
"""

import os
import shutil
from pathlib import Path

import msgspec

from atomic.actors.journal_writer import in_thread
from atomic.actors.prompt import PromptStep
from atomic.actors.recorder import RunRecorder
from atomic.agent.entries import delivered_prompt_id, with_prompt_renamed
from atomic.fork.change_reuse import MustRun, WriteCopy
from atomic.fork.fingerprints import UNKNOWN, Fingerprints, of_files
from atomic.fork.lineage import Lineage, key_of
from atomic.fork.paths import as_first_attempt
from atomic.journal.events import Spent, StageConfigured
from atomic.journal.state import Node
from atomic.journal.step_data import PromptRecipe, PromptResult
from atomic.values.errors import ShellFailed
from atomic.values.usage import NO_USAGE
from atomic.workspace.worktrees import GitFailed


class PromptReuse:
    """Judges whether a fork's prompts can reuse their twins, and copies what they need from the source."""

    def __init__(self, recorder: RunRecorder, lineage: Lineage, fingerprints: Fingerprints) -> None:
        self._recorder = recorder
        self._lineage = lineage
        self._fingerprints = fingerprints
        self._state = recorder.state
        self._log = recorder.log
        self._source = lineage.source
        self._later_entries: dict[int, list[bytes]] = {}
        """For a finished prompt of the source that was just copied, the rest of its conversation."""

    def other_recipe(self, step: PromptStep, twin: Node) -> str | None:
        """Return how a prompt's options or the files in its `reads` differ from its twin's, or `None`."""
        recorded = twin.start.recipe
        if not isinstance(recorded, PromptRecipe) or any(UNKNOWN in part for part in step.recipe):
            return "an option or a file that it reads cannot be compared"
        if not self._fingerprints.same(recorded.options, step.recipe.options):
            return "its options changed"
        return None if self.has_same_reads(step, recorded) else "a file that it reads changed"

    def has_same_reads(self, step: PromptStep, recorded: PromptRecipe) -> bool:
        """Return whether the files in a prompt's `reads` are as its twin found them."""
        return step.recipe.reads == recorded.reads

    def bring_reads(self, step: PromptStep, twin: Node) -> None:
        """Give a prompt that is to run the files in its `reads` that no change holds, since git ignores them.

        They come from the source's folder, if that still has them as the twin read them. It blocks, and raises
        `MustRun` if one cannot be had.
        """
        recorded = twin.start.recipe
        paths = [step.link.options.cwd / path for path in step.reads]
        missing = [path for path in paths if not path.exists()]
        if not missing or not isinstance(recorded, PromptRecipe) or self.has_same_reads(step, recorded):
            return
        originals = {path: Path(self._state.folders.carry(str(path), self._source.folders)) for path in paths}
        are_as_read = UNKNOWN not in recorded.reads and of_files(originals[path] for path in paths) == recorded.reads
        for path in missing:
            original = originals[path]
            is_plain_file = original.is_file() and original.resolve() == original  # A link may lead to a secret.
            if not (are_as_read and is_plain_file and self.is_in_own_worktree(path.resolve())):
                raise MustRun(f"it reads {path.name}, which is no longer to be had as it was")
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(original, path)

    def other_conversation(self, step: PromptStep, twin: Node) -> str | None:
        """Return why a prompt does not follow the same conversation as its twin, or `None`."""
        link = step.link
        lineage = self._lineage
        if link.context is not None and not lineage.is_unchanged(self._state.nodes[link.context]):
            return "the stage that it continues is not reused"
        if link.index is None:
            return None
        if link.options.agent or link.worktree:
            return "its conversation cannot be continued from a copy"
        ours = lineage.steps_in(link.index)
        theirs = self._previous(twin)
        if ours and theirs:
            was_copied = self._state.verdicts[ours[-1].index].why is None
            same = was_copied and lineage.twin_of(key_of(ours[-1])) is theirs and lineage.is_unchanged(ours[-1])
        else:
            same = not ours and not theirs
        return None if same else "its conversation changed"

    def _previous(self, twin: Node) -> Node | None:
        """Return the prompt that came before a twin in its stage, if any."""
        if twin.start.within is None:
            return None
        before = map(self._source.nodes.__getitem__, range(twin.index - 1, twin.start.within, -1))
        return next((node for node in before if _is_prompt_of_same_stage(node, twin)), None)

    def is_continued(self, twin: Node) -> bool:
        """Return whether an agent may go on with a twin's conversation: it was cut off, or its stage has more."""
        if twin.start.kind == "stage":
            return twin.outcome is None
        assert twin.start.within is not None
        alone = sum(_is_prompt_of_same_stage(node, twin) for node in self._source.nodes) == 1
        return not (alone and self._source.nodes[twin.start.within].status == twin.status == "completed")

    def can_go_on(self, step: PromptStep, twin: Node) -> bool:
        """Return whether a prompt can go on from the conversation of a twin that was cut off."""
        if step.link.options.agent or step.link.worktree:
            return False
        setup = self._source.stage_setups.get(twin.index if step.link.index is None else twin.start.within or 0)
        moved = setup is not None and setup.cwd != str(step.link.options.cwd)
        return not (moved and self._lineage.changes.by_step.of(twin.index))  # It would speak of another folder's files.

    async def prepare_folder(self, step: PromptStep, twin: Node) -> None:
        """Give a stage its own worktree, if it has one. Raises `MustRun` if the files forbid reusing the twin."""
        result: PromptResult | None = twin.outcome.value if twin.outcome else None
        if step.link.worktree:
            if result is None:
                raise MustRun("it failed in a worktree of its own")
            try:
                await self.open_worktree(step, twin)
            except (GitFailed, ShellFailed):
                raise MustRun("its worktree cannot be made again") from None
        elif result and step.output and not self.is_in_own_worktree(step.output_path):
            exists = os.path.lexists(step.output_path)
            if exists and not await in_thread(step.has_output, result):
                raise MustRun("its output file changed")

    def is_in_own_worktree(self, path: Path) -> bool:
        """Return whether a path is in a worktree of the fork's, which holds only what the fork has put there."""
        return any(str(folder) in self._state.files.worktrees for folder in path.parents)

    async def open_worktree(self, step: PromptStep, twin: Node) -> None:
        """Make the worktree of a stage that has `worktree=True`."""
        stage = next(self._source.enclosing(twin)) if twin.start.kind == "prompt" else twin
        await step.link.move_to_worktree(as_first_attempt(stage), step.branch)

    async def restore_output(self, step: PromptStep, result: PromptResult) -> None:
        """Write a reused prompt's output file, unless it is there. No change holds one that git ignores."""
        if step.output and not await in_thread(step.has_output, result):
            await in_thread(step.write_output, result)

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

    async def copy_conversation(self, step: PromptStep, twin: Node) -> WriteCopy:
        """Read the twin's conversation, and return the function that writes it in the commit of the step's start."""
        link = step.link
        stream = twin.index if link.index is None else twin.start.within
        entries = await self._uncopied_entries(step, twin, stream)
        old_id = self._source.node_id(twin)
        new_id = self._state.node_id(twin)
        own_entries = await in_thread(_copy_of_prompt, entries, old_id, new_id)

        def write_copy(index: int) -> None:
            clock = self._recorder.clock
            stage = index if link.index is None else link.index
            for entry in own_entries:
                self._log.append_entry(stage, entry)
            link.mark_copied(stage)
            if twin.outcome and len(entries) > len(own_entries):
                self._later_entries[twin.index] = entries[len(own_entries) :]
            setup = None if stream is None else self._source.stage_setups.get(stream)
            if setup and not link.worktree:
                self._recorder.record(
                    StageConfigured(clock(), stage, msgspec.structs.replace(setup, cwd=str(link.options.cwd)))
                )
            if twin.model:
                self._log.append(Spent(clock(), index, NO_USAGE, twin.model))

        return write_copy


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
