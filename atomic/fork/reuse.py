"""The steps of a fork. One that is unchanged takes its result from the source run, and any other runs.

Each verdict is in the same commit as its step's start, so a fork that is killed goes on as it would have.
"""

import math
from collections.abc import Callable

from atomic.actors.branch import Branch
from atomic.actors.gate import Gate
from atomic.actors.journal_writer import RunLog, in_thread, read_state
from atomic.actors.parts import RunParts
from atomic.actors.prompt import PromptStep
from atomic.actors.step import KnownResult, Step, Supplied
from atomic.control.files.history import history_of
from atomic.fork.change_reuse import ChangeReuse, MustRun, WriteCopy
from atomic.fork.fingerprints import UNKNOWN, Fingerprints, is_of_release
from atomic.fork.last_step import LastStep
from atomic.fork.lineage import Lineage, began_under_release
from atomic.fork.ordering import SourceOrder
from atomic.fork.prompt_reuse import PromptReuse
from atomic.journal.events import Warned
from atomic.journal.fork_events import ReuseDecided, ReuseVerdict
from atomic.journal.replay import Key
from atomic.journal.state import Node, RunState
from atomic.system.processes import Processes
from atomic.values.errors import WorkflowRunStorageError
from atomic.values.records import Json

_REUSED = ReuseVerdict(None, alike="yes")
_OWN_WORKTREES = ReuseVerdict("a fork has worktrees of its own", alike="yes")
_UNFINISHED = ReuseVerdict("it had not finished")
_ASKED = {"tool": "its arguments", "gate": "its question"}
"""What a verdict calls the request of each kind of step, other than a prompt."""


async def read_lineage(log: RunLog, processes: Processes, source: RunState | None = None) -> Lineage:
    """Return a fork's relation to its source run, which is read unless it is given.

    A source that cannot be read counts as having no steps.
    """
    created = log.state.created
    try:
        source = source or await in_thread(read_state, log.store, str(created.forked_from))
    except WorkflowRunStorageError:
        source = RunState.begin(created)
    assert log.state.fork_plan
    history = await history_of(log.store, processes, source)
    return await in_thread(Lineage, log.state, source, log.state.fork_plan, history)


def _fingerprints_for(fork: RunState, source: RunState, deps: object) -> Fingerprints:
    """Return what computes a fork's fingerprints, so that they can be compared with those of its source."""
    if began_under_release(source):
        from atomic.fork.release import ReleaseFingerprints

        return ReleaseFingerprints(deps, lambda: fork.folders)
    return Fingerprints(deps, lambda: fork.folders)


class Reuse:
    """The `ResultSource` of a fork. A step's *twin* is the step of the source run that has the same key.

    A dry run gives it subclasses of `PromptReuse` and `ChangeReuse` that judge alike, and write nothing.
    """

    def __init__(
        self,
        parts: RunParts,
        lineage: Lineage,
        deps: object,
        prompt_reuse: type[PromptReuse] = PromptReuse,
        change_reuse: type[ChangeReuse] = ChangeReuse,
    ) -> None:
        recorder = self._recorder = parts.recorder
        self._lineage = lineage
        self._plan = lineage.plan
        trial = recorder.state.created.trial
        self._is_baseline = trial is not None and trial.is_baseline
        self._order = SourceOrder(parts)
        self.fingerprints = _fingerprints_for(recorder.state, lineage.source, deps)
        self._prompts = prompt_reuse(recorder, lineage, self.fingerprints)
        self._changes = change_reuse(parts, lineage)
        self._last = LastStep(parts, lineage, self._plan.last) if self._plan.last else None
        if self._last:
            parts.admission.on_step_ended = self._last.step_ended
        wanted = recorder.state.created.forked_from
        if wanted not in (None, lineage.source.run_id):
            warning = f"Run {wanted} is deleted or damaged, so nothing more is reused."
            recorder.record(Warned(recorder.clock(), "fork", warning))

    def supply_value(self, branch: Branch, key: Key, make: Callable[[], Json]) -> Callable[[], Json]:
        """Let `ctx.now` and `ctx.uuid` keep their twins' values, until something before them changes."""
        twin = self.unchanged_twin(branch, key)
        if twin is None or twin.outcome is None:
            return make
        value = twin.outcome.value
        return lambda: value

    def unchanged_twin(self, branch: Branch, key: Key) -> Node | None:
        """Return the twin of the step with this key, unless something that comes before it has changed."""
        if not self._plan.only_last and self._lineage.changed_before(branch.tail.steps, branch.frame.node):
            return None
        return self._lineage.twin_of(key)

    async def supply(self, step: Step, key: Key, asked: Json, hashed: str) -> Supplied:
        """Return the twin's result if the step can reuse it, and in any case the verdict to record with its start."""
        twin = self._lineage.twin_of(key)
        last = self._last
        is_last = last is not None and last.includes(step.branch, key)
        if last and not is_last:
            if twin and last.came_before(twin):
                last.give_up(f"the workflow now comes to {key[2]!r} without it")
            if self._plan.only_last:
                return await self._supply_as_recorded(step, key, twin, last)
        elif last and self._is_baseline:
            return await self._supply_as_recorded(step, key, twin, last)
        elif last and self._plan.only_last:
            return await self._prepare_to_run(step, twin, last)
        if twin is None:
            async with self._order.turn(math.inf):
                return self._with_verdict(ReuseVerdict("it is new"))
        if why := self._difference(step, twin, asked, hashed):
            self._changes.note_changed(twin)
        elif not (step.never_reused or is_last) and self._only_computed(twin) and self._order.may_go_ahead():
            return self._supply_early(twin)
        async with self._order.turn(twin.settled if twin.outcome and not why else math.inf):
            await self._changes.bring_edits_by_hand(twin)
            return self._with_verdict(ReuseVerdict(why)) if why else await self._supply_unchanged(step, twin)

    async def _prepare_to_run(self, step: Step, twin: Node | None, last: LastStep) -> Supplied:
        """Give the one step that a fork with `--only` runs the files that its twin had, or else end the fork."""
        async with self._order.turn(math.inf):
            if twin:
                await self._changes.bring_edits_by_hand(twin)
            if twin and isinstance(step, PromptStep):
                try:
                    await in_thread(self._prompts.bring_reads, step, twin)
                except MustRun as obstacle:
                    last.give_up(str(obstacle))
            return self._with_verdict(ReuseVerdict("the fork is to run it"))

    async def _supply_as_recorded(self, step: Step, key: Key, twin: Node | None, last: LastStep) -> Supplied:
        """Give a step of a fork with `--only` its twin's result, whatever has changed, or else end the fork."""
        if twin is None:
            last.give_up(f"{key[2]!r} is new, so it has no recorded result")
        outcome = self._lineage.paths.outcome_of(twin)
        if outcome is None:
            last.give_up(f"{key[2]!r} had not finished")
        async with self._order.turn(twin.settled):
            await self._changes.bring_edits_by_hand(twin)
            if twin.index in self._lineage.paths.openers and not outcome.error and not isinstance(step, PromptStep):
                return self._with_verdict(_OWN_WORKTREES)
            try:
                if isinstance(step, PromptStep):
                    return await self._take_over_prompt(step, twin)
                write_changes = await self._changes.take_over(twin)
            except MustRun as obstacle:
                last.give_up(f"{key[2]!r} would have to run again, because {obstacle}")
            return self._with_verdict(_REUSED, KnownResult(outcome.value, outcome.error, outcome.actor), write_changes)

    def _only_computed(self, twin: Node) -> bool:
        """Return whether a twin is a tool node that had nothing to do with files, as most of a long run's are."""
        if twin.start.kind != "tool" or twin.status != "completed" or twin.index in self._lineage.paths.openers:
            return False
        return not self._changes.concern(twin)

    def _supply_early(self, twin: Node) -> Supplied:
        """Reuse such a step without a wait, so that a long row of them shares a commit."""
        outcome = self._lineage.paths.outcome_of(twin)
        assert outcome

        def record_with_start(index: int) -> None:
            self._lineage.reused_early[index] = twin.index
            self._recorder.record(ReuseDecided(self._recorder.clock(), index, _REUSED))

        return Supplied(KnownResult(outcome.value), record_with_start, early=twin.start)

    def is_same_call(self, step: Step, twin: Node, asked: Json, hashed: str) -> bool:
        """Return whether a step asks what its twin did, with the same code and options."""
        same_request = twin.start.digest == hashed or self._lineage.paths.was_asked(twin, asked)
        return same_request and self._other_recipe(step, twin) is None

    def _difference(self, step: Step, twin: Node, asked: Json, hashed: str) -> str | None:
        """Return why a step does not count as the same as its twin, or `None` if it does."""
        lineage = self._lineage
        branch = step.branch
        if why := lineage.ruled_out(twin):
            return why
        if twin.start.digest != hashed:
            if not lineage.paths.was_asked(twin, asked):
                return f"{_ASKED.get(twin.start.kind, 'its prompt or schema')} changed"
            if isinstance(step, PromptStep) and self._prompts.is_continued(twin):
                return "its conversation names the files of another run"
        why = lineage.other_ancestors(branch.tail.steps, branch.frame.node, twin) or self._other_recipe(step, twin)
        if why is None and isinstance(step, PromptStep):
            return self._prompts.other_conversation(step, twin)
        return why

    def _other_recipe(self, step: Step, twin: Node) -> str | None:
        """Return how a step's code, options or captured values differ from its twin's, or `None`."""
        if isinstance(step, PromptStep):
            return self._prompts.other_recipe(step, twin)
        recorded = twin.start.recipe
        if not isinstance(step.recipe, str) or self.fingerprints.same(recorded, step.recipe):
            return None
        if is_of_release(recorded) and twin.index in self._lineage.paths.openers:
            return None  # That version hashed its own code for the step, which no later one has.
        if UNKNOWN in step.recipe or UNKNOWN in str(recorded):
            return "it uses a value that cannot be compared"
        return "its code, options or captured values changed"

    async def _supply_unchanged(self, step: Step, twin: Node) -> Supplied:
        """Decide on a step that asks what its twin did, after the same steps."""
        if isinstance(step, Gate):
            reply = self._plan.replies.get(twin.index)
            answer = None if reply is None else KnownResult(reply, actor=self._plan.actor)
            return self._with_verdict(ReuseVerdict("a question is always asked again", alike="if same"), answer)
        if step.never_reused:
            return self._with_verdict(ReuseVerdict(step.never_reused, alike="if same"))
        if isinstance(step, PromptStep):
            return await self._supply_prompt(step, twin)
        outcome = self._lineage.paths.outcome_of(twin)
        if outcome is None:
            return self._with_verdict(_UNFINISHED)
        if twin.index in self._lineage.paths.openers and not outcome.error:
            return self._with_verdict(_OWN_WORKTREES)
        if twin.start.kind not in ("tool", "timer"):
            return self._with_verdict(ReuseVerdict("a message is not delivered twice", alike="if same"))
        try:
            write_changes = await self._changes.take_over(twin)
        except MustRun as obstacle:
            return self._with_verdict(obstacle.verdict)
        return self._with_verdict(_REUSED, KnownResult(outcome.value, outcome.error), write_changes)

    async def _supply_prompt(self, step: PromptStep, twin: Node) -> Supplied:
        """Decide on an unchanged prompt. One that was cut off goes on from its conversation and its changes."""
        if twin.outcome is None and not self._prompts.can_go_on(step, twin):
            return self._with_verdict(_UNFINISHED)
        try:
            return await self._take_over_prompt(step, twin)
        except MustRun as obstacle:
            return self._with_verdict(obstacle.verdict if twin.outcome else _UNFINISHED)

    async def _take_over_prompt(self, step: PromptStep, twin: Node) -> Supplied:
        """Give a prompt its twin's folder, changes, conversation and result, if it has one. Raises `MustRun`."""
        prompts = self._prompts
        self._changes.check(twin)
        await prompts.prepare_folder(step, twin)
        write_changes = await self._changes.take_over(twin)
        outcome = self._lineage.paths.outcome_of(twin)
        if outcome and outcome.value:
            await prompts.restore_output(step, outcome.value)
        write_conversation = await prompts.copy_conversation(step, twin)
        if outcome is None:
            return self._with_verdict(_UNFINISHED, None, write_changes, write_conversation)
        return self._with_verdict(_REUSED, KnownResult(outcome.value, outcome.error), write_changes, write_conversation)

    def _with_verdict(
        self, verdict: ReuseVerdict, result: KnownResult | None = None, *copies: WriteCopy | None
    ) -> Supplied:
        """Return a step's result, if it has one, with the function that records its verdict as it starts."""

        def record_with_start(index: int) -> None:
            self._recorder.record(ReuseDecided(self._recorder.clock(), index, verdict))
            for write_copy in copies:
                if write_copy:
                    write_copy(index)

        return Supplied(result, record_with_start)
