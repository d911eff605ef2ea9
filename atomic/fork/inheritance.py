"""What a fork's stage needs of its twin, beyond the result: the conversation, and its changes to files."""

import contextlib
import functools
from collections.abc import Callable

import attrs

from atomic.actors.activity import Activity
from atomic.actors.journal_writer import in_thread
from atomic.actors.prompt import PromptStep
from atomic.actors.recorder import Recorder
from atomic.actors.snapshots import all_files, files_of, keep_snapshots, record_files, take_snapshot
from atomic.agent.entries import delivered_prompt_id
from atomic.agent.services import Services
from atomic.fork.fingerprints import UNKNOWN
from atomic.fork.lineage import Lineage, key_of
from atomic.journal.events import Spent, StageConfigured
from atomic.journal.file_events import PromptFiles, Snapshot
from atomic.journal.replay import digest
from atomic.journal.state import Node, RunState
from atomic.journal.step_data import PromptRecipe, PromptResult
from atomic.values.records import Json
from atomic.values.usage import NO_USAGE
from atomic.workspace import snapshots
from atomic.workspace.repository import Repository
from atomic.workspace.worktrees import Git, GitFailed

Carry = Callable[[int], None]
"""Writes what is inherited into the fork's journal, given the step's number there."""


class Inheritance:
    """Judges whether a fork's prompts can take over from their twins, and brings over what they need."""

    def __init__(self, recorder: Recorder, services: Services, activity: Activity, source: RunState) -> None:
        self._recorder = recorder
        self._services = services
        self._activity = activity
        self._state = recorder.state
        self._log = recorder.log
        self._source = source
        self._rest: dict[int, list[bytes]] = {}
        """For a finished prompt of the source that was just carried over, the rest of its conversation."""

    def difference(self, step: PromptStep, twin: Node, lineage: Lineage) -> str | None:
        """How the step differs from its twin, in more than its prompt and its ancestors."""
        link, nodes = step.link, self._state.nodes
        recorded = twin.start.recipe
        if UNKNOWN in step.recipe or not isinstance(recorded, PromptRecipe):
            return "an option or a file that it reads cannot be compared"
        if step.recipe.options != recorded.options:
            return "its options changed"
        if step.recipe.reads != recorded.reads:
            return "a file that it reads changed"
        if link.context is not None and not lineage.is_unchanged(nodes[link.context]):
            return "the stage that it continues is not reused"
        if link.index is None:
            return None
        if link.options.agent or link.worktree:
            return "its conversation cannot be continued from a copy"
        earlier = lineage.steps_in(link.index)[-1:]
        had = [previous] if (previous := self._previous(twin)) else []
        same = [*map(key_of, earlier)] == [*map(key_of, had)] and all(map(lineage.is_unchanged, earlier))
        return None if same else "its conversation changed"

    def _previous(self, twin: Node) -> Node | None:
        """The prompt before it in its stage."""
        if twin.start.within is None:
            return None
        before = map(self._source.nodes.__getitem__, range(twin.index - 1, twin.start.within, -1))
        return next((node for node in before if _is_beside(node, twin)), None)

    def differs_only_in_folder(self, step: PromptStep, twin: Node) -> bool:
        """Each run of a plan has a folder of its own, which its prompts name."""
        ours, theirs = ((state.plan and state.plan.folder) or "" for state in (self._state, self._source))
        return bool(ours) and twin.start.digest == digest({"prompt": step.text.replace(ours, theirs)})

    def was_done_at_once(self, twin: Node) -> bool:
        """Whether its stage has ended with no other prompt, so that nothing will continue its conversation."""
        stage = self._source.nodes[twin.index if twin.start.within is None else twin.start.within]
        alone = sum(_is_beside(node, twin) for node in self._source.nodes) == 1
        return alone and stage.status == twin.status == "completed"

    async def obstacle(self, step: PromptStep, twin: Node) -> str | None:
        """Why what the twin did to files cannot be relied on."""
        assert twin.outcome
        result: PromptResult | None = twin.outcome.value
        cwd = step.link.options.cwd
        if step.link.worktree:
            return await self._obstacle_in_worktree(step, twin, result)
        if (files := files_of(self._source, twin)) and (files.before != files.after or files.changed is None):
            repository = Repository.around(cwd.resolve())
            if not (repository and files.after and files.changed is not None):
                return "it may have changed files, and they were not recorded"
            with contextlib.suppress(GitFailed):
                git = Git(self._services.processes, repository.root)
                if await self._is_present(git, twin, files) or await self._bring(git, files):
                    files = None
            if files:
                return "its changes to files are not present"
        if step.output and result and not await in_thread(self._has_output, step, result):
            return "its output file changed"
        return None

    async def _obstacle_in_worktree(self, step: PromptStep, twin: Node, result: PromptResult | None) -> str | None:
        """Later steps may work in the stage's worktree, so it has to be the fork's own, as the twin left it."""
        if result is None or "worktree" not in result:
            return "it failed in a worktree of its own"
        files = files_of(self._source, twin)
        after = files.after if files else None
        git = Git(self._services.processes, step.link.options.cwd)
        if files and not (after and await snapshots.are_kept(git, after.head, after.tree)):
            return "it may have changed files, and they were not recorded"
        try:
            await self._remake_worktree(step, twin, after, result)
        except GitFailed:
            return "its worktree cannot be made again"
        return None

    async def _remake_worktree(
        self, step: PromptStep, twin: Node, after: Snapshot | None, result: PromptResult
    ) -> None:
        await step.link.move_to_worktree(twin)
        if after:
            await snapshots.rewind(Git(self._services.processes, step.link.options.cwd), after.head, after.tree)
        if step.output:
            await in_thread(step.write_output, result)

    def _has_output(self, step: PromptStep, result: PromptResult) -> bool:
        return step.restore_output(result)

    @functools.cached_property
    def _history(self) -> dict[str, list[tuple[int, str | None]]]:
        """For each file, the contents that the source saw it have, and when."""
        history: dict[str, list[tuple[int, str | None]]] = {}
        for node, files in all_files(self._source):
            for path, (old, new) in (files.changed or {}).items():
                history.setdefault(path, []).extend([(node.opened, old), (node.settled, new)])
        for path, content in self._source.files.final_contents.items():
            history.setdefault(path, []).append((self._source.version, content))
        return history

    async def _is_present(self, git: Git, twin: Node, files: PromptFiles) -> bool:
        """Each file is as the stage left it, or as the source's later steps did."""
        assert files.before and files.after and files.changed is not None
        if files.after.head != files.before.head and not await snapshots.is_ancestor(git, files.after.head):
            return False
        now = await snapshots.contents(git, files.changed)
        return all(
            any(at >= twin.settled and content == now.get(path) for at, content in self._history[path])
            and (now.get(path) != old or old == new)
            for path, (old, new) in files.changed.items()
        )

    async def _bring(self, git: Git, files: PromptFiles) -> bool:
        """A worktree of the fork's own gets the twin's changes, if it is as the twin found it.

        It may be ahead or behind by what the source's other stages did, since those beside the twin were at work too.
        """
        before, after = files.before, files.after
        if not (
            before and after and str(git.folder) in self._state.files.worktrees and await self._has_files_to_itself()
        ):
            return False
        now, tree = await take_snapshot(self._services, git.folder), after.tree
        if now != before:
            others = await snapshots.changes(git, before.tree, now.tree)
            seen = all(any(new == had for _, had in self._history.get(path, ())) for path, (_, new) in others.items())
            if not (seen and now.head == before.head == after.head):
                return False
            tree = await snapshots.merge(git, before.tree, now.tree, after.tree)
        await snapshots.rewind(git, after.head, tree)
        return True

    async def _has_files_to_itself(self) -> bool:
        """Waits for the tools that only repeat their twins, as in making a sibling's worktree."""
        await self._log.flushed()
        live = [node for node in self._state.nodes if self._activity.is_live(node.index)]
        verdicts = [(node, self._state.verdicts.get(node.index)) for node in live if node.start.kind == "tool"]
        repeats = [node for node, verdict in verdicts if verdict and verdict.alike != "no"]
        await self._log.watched.until(lambda _: self._recorder.stopping or all(node.outcome for node in repeats))
        return all(node.outcome for node in live)

    async def finished(self, step: PromptStep, twin: Node) -> tuple[Json, Carry]:
        """The twin's result, with its paths moved to the fork's folder."""
        assert twin.outcome
        value, cwd = twin.outcome.value, step.link.options.cwd
        if value:
            here = {"output": str(cwd / (step.output or "")), "worktree": str(cwd)}
            value = {name: here.get(name, item) for name, item in value.items()}
        return value, await self._carry(step, twin)

    async def unfinished(self, step: PromptStep, twin: Node) -> Carry | None:
        """A stage that was cut off goes on in its conversation, unless that speaks of changes that are elsewhere."""
        link, files = step.link, files_of(self._source, twin)
        moved = self._source.created.cwd != self._state.created.cwd or self._source.files.worktrees
        return None if link.options.agent or link.worktree or (files and moved) else await self._carry(step, twin)

    async def _carry(self, step: PromptStep, twin: Node) -> Carry:
        source, link = self._source, step.link
        stream = twin.index if link.index is None else twin.start.within
        previous = None if link.index is None else self._previous(twin)
        if not (entries := previous and self._rest.pop(previous.index, None)):
            had = [] if link.index is None else await in_thread(self._log.store.read, self._state.run_id, link.index)
            entries = (await in_thread(self._log.store.read, source.run_id, stream))[len(had) :]
        old_id, new_id = source.node_id(twin).encode(), self._state.node_id(twin).encode()
        own = await in_thread(_exchange, entries, old_id)
        if files := files_of(source, twin):
            if files.before and not link.worktree and (repository := Repository.around(link.options.cwd.resolve())):
                files = attrs.evolve(files, root=str(repository.root), store=str(repository.common))
            with contextlib.suppress(GitFailed):  # Another clone has no such objects.
                if files.store:
                    await keep_snapshots(self._services, self._state.run_id, files.store, files.before, files.after)

        def carry(index: int) -> None:
            stage = index if link.index is None else link.index
            for entry in own:
                self._log.append_entry(stage, entry.replace(old_id, new_id))
            link.mark_copied(stage)
            if twin.outcome and (rest := entries[len(own) :]):
                self._rest[twin.index] = rest
            if files:
                record_files(self._recorder, index, files)
            if stream is not None and (setup := source.stage_setups.get(stream)) and not link.worktree:
                self._recorder.record(
                    StageConfigured(self._recorder.clock(), stage, attrs.evolve(setup, cwd=str(link.options.cwd)))
                )
            if twin.model:
                self._log.append(Spent(self._recorder.clock(), index, NO_USAGE, twin.model))

        return carry


def _is_beside(node: Node, twin: Node) -> bool:
    """Whether it is a prompt of the same stage."""
    return node.start.kind == "prompt" and node.start.within == twin.start.within and node.status != "cancelled"


def _exchange(entries: list[bytes], prompt_id: bytes) -> list[bytes]:
    """The entries up to the prompt that follows this one."""
    begun = False
    for position, stored in enumerate(entries):
        delivered = delivered_prompt_id(stored)
        if delivered is not None:
            if begun:
                return entries[:position]
            begun = delivered == prompt_id.decode()
    return entries if begun else []
