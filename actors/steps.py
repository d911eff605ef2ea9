"""How the body takes a step: it is replayed if the journal has its result, and else admitted, run and recorded."""

import itertools
import sys
from collections.abc import Awaitable, Callable

import trio

from atomic.actors.admission import describe_request
from atomic.actors.branch import Branch, Tail, cleanup_shielded, follows_error, new_cancellation
from atomic.actors.gate import Gate
from atomic.actors.parts import RunParts
from atomic.actors.step import ResultSource, Step, Supplied
from atomic.actors.turns import Ticket
from atomic.journal.code_events import BlockAmended
from atomic.journal.codec import Codec
from atomic.journal.events import StepFinished, StepKind, StepStarted
from atomic.journal.failures import error_of
from atomic.journal.relocation import relocated
from atomic.journal.replay import Key, opening_turn, result_turn
from atomic.journal.state import WAITS, Node
from atomic.journal.step_data import Recipe, StepDetails
from atomic.values.questions import Question
from atomic.values.records import Json, to_json

_NOTHING_SUPPLIED = Supplied()

PrepareFiles = Callable[["Steps", Branch, bool], Awaitable[None]]
"""Readies a run's folders for work, or stops the run. The flag says whether the run has waited."""


def value_of(node: Node, codec: Codec) -> Json:
    """Return a finished step's encoded result, or raise its error."""
    assert node.outcome
    if node.outcome.error:
        raise error_of(node.outcome.error, codec, node.index)
    return node.outcome.value


class Steps:
    """The ways in which the tasks of a run's body take steps. Each returns when it is the task's turn to go on."""

    def __init__(self, parts: RunParts, source: ResultSource | None, prepare_files: PrepareFiles) -> None:
        self._recorder = parts.recorder
        self._lifecycle = parts.lifecycle
        self._turns = parts.turns
        self._admission = parts.admission
        self._activity = parts.activity
        self._live_steps = parts.live_steps
        self._budgets = parts.budgets
        self._state = parts.recorder.state
        self._replay = parts.admission.replay
        self._source = source
        self._prepare_files = prepare_files
        self._preparing: trio.Lock | None = None
        needs_setup = any(tree.was_made_outside_steps for tree in self._state.files.worktrees.values())
        self._files_ready_after = -1 if needs_setup else 0
        """The number of waits after which the run's files were last found to be ready for its work."""
        self.trial = parts.admission.trial
        """Hears of each result that is replayed, if the replay is made only to see how the body differs."""

    def recorded(self, key: Key) -> Node | None:
        """Return the step that had this key when this process took the run up, if there was one."""
        return self._replay.recorded.get(key)

    def was_replayed(self, node: Node) -> bool:
        """Return whether a finished step had its result before this process took the run up."""
        return node.settled <= self._replay.version

    def had_waits(self, workflow: Node) -> bool:
        """Return whether a replayed nested workflow had a gate or a timer inside."""
        return workflow.index in self._replay.waited

    async def perform(
        self, branch: Branch, key: Key, asked: Json, make: Callable[[], Step], within: int | None = None
    ) -> Node:
        """Take a step, and return its node once it has a result.

        Args:
            branch: The calling task's branch.
            key: What identifies the step on every attempt.
            asked: What must be the same for a recorded result to be replayed.
            make: Builds the step's work. It is not called if the result is replayed.
            within: The block that holds the step, if that is not the branch's workflow.
        """
        if self._lifecycle.ending is not None:
            await self._refuse()
        if sys.exception() and new_cancellation(branch):
            with cleanup_shielded(branch):
                return await self.perform(branch, key, asked, make, within)
        node, hashed = self._admission.match(key, asked)
        claimed = node.index if node and node.index in self._replay.unclaimed else None
        if claimed is not None:
            del self._replay.unclaimed[claimed]
        try:
            if branch.slot and key[1] in WAITS:
                branch.slot.free()
            elif branch.slot:
                await branch.slot.hold(force=bool(node and node.outcome))
            if node is None or node.outcome is None:
                await self._admission.admit(None if node else key)
                if self._files_ready_after != self._lifecycle.waits and key[1] not in WAITS:
                    try:
                        await self._ready_files(branch)
                    except BaseException:
                        self._turns.keep()
                        raise
                    await self._admission.admit()
        except BaseException:
            if claimed is not None:
                self._give_up(claimed)
            raise

        if node and node.outcome:
            index = node.index
        else:
            step = make()
            supplied = _NOTHING_SUPPLIED
            if self._source and node is None:
                supplied = await self._ask_source(self._source, step, key, asked, hashed)
            known = supplied.result
            if step.works and known is None and (self._state.budget or branch.frame.outer):
                await self._budgets.check_duration(branch.frame)
            if node:
                index = node.index
            else:
                index = self._start(branch, key, hashed, asked, step.details, step.recipe, within=within)
            if supplied.record_with_start:
                supplied.record_with_start(index)
            if known is None:
                await self._live_steps.run(step, index)
            else:  # If a power cut loses this result, it is known again in the same way.
                result = StepFinished(self._recorder.clock(), index, known.value, known.error, actor=known.actor)
                self._recorder.finish(result, sync=False)
                if supplied.early:
                    return self._take_early(branch, supplied.early, result)

        await self._turns.take(result_turn(index))
        branch.tail = Tail((index,))
        if self._admission.on_step_ended:
            self.tell_of_result(self._state.nodes[index], branch.frame.codec)
        if self._state.former_folders:
            return relocated(self._state, self._state.nodes[index], self._state.folders)
        return self._state.nodes[index]

    def tell_of_result(self, node: Node, codec: Codec) -> None:
        """Do what `tell_of_end` does, for a step that has a recorded result."""
        if self._admission.on_step_ended:
            error = node.outcome.error if node.outcome else None
            self.tell_of_end(node, error_of(error, codec, node.index) if error else None)

    def tell_of_end(self, node: Node, error: Exception | None) -> None:
        """Tell a fork that the body is about to go on after a step. Raises `Stopping` if the fork is to stop there."""
        if self._admission.on_step_ended:
            self._admission.on_step_ended(node, error)

    def _take_early(self, branch: Branch, like: StepStarted, result: StepFinished) -> Node:
        """Give the body a result that is only queued, in a node that stands in for the one that the commit makes."""
        index = result.step
        self._turns.taken_early.add(result_turn(index))
        branch.tail = Tail((index,))
        position = self._state.version + 1
        return Node(index, like, (), "completed", position, position, 0.0, {}, position, result)

    async def open_block(self, branch: Branch, key: Key, asked: Json, details: StepDetails | None = None) -> Node:
        """Start a step that holds others, such as a nested workflow, and return its node."""
        if self._lifecycle.ending is not None:
            await self._refuse()
        node, hashed = self._admission.match(key, asked, block=True)
        if node:
            index = node.index
            if node.outcome is None and node.start.digest != hashed and not self._admission.was_asked(node, asked):
                self._recorder.record(
                    BlockAmended(self._recorder.clock(), index, hashed, describe_request(asked), details)
                )
        else:
            await self._admission.admit(key)
            index = self._start(branch, key, hashed, asked, details, block=True)
        await self._turns.take(opening_turn(index))
        return relocated(self._state, self._state.nodes[index], self._state.folders)

    async def close_block(self, node: Node, result: StepFinished | None) -> None:
        """Give a block this result, unless the journal has one for it."""
        if result and not node.outcome:
            await self._admission.admit()
            self._recorder.finish(result)
        await self._turns.take(result_turn(node.index))

    async def close_block_with(self, node: Node, step: Step) -> None:
        """Give a block the result of this work, unless the journal has one for it."""
        if not node.outcome:
            await self._admission.admit()
            await self._live_steps.run(step, node.index)
        await self._turns.take(result_turn(node.index))

    async def record_value(self, branch: Branch, key: Key, make: Callable[[], Json]) -> Json:
        """Return a value that is made once and that replay repeats: a time, an id, or a decision to cancel."""
        if self._lifecycle.ending is not None:
            await self._refuse()
        is_decision = key[1] == "decision"
        if not is_decision and new_cancellation(branch):  # A decision follows a cancellation that has ended.
            with cleanup_shielded(branch):
                return await self.record_value(branch, key, make)
        node, _ = self._admission.match(key, None)
        if node:
            index = node.index
        else:
            await self._admission.admit(None if is_decision else key)
            if self._source and not is_decision:
                make = self._source.supply_value(branch, key, make)
            index = self._start(branch, key, "", None)
        if node is None or node.outcome is None:
            self._recorder.finish(StepFinished(self._recorder.clock(), index, make()))
        await self._turns.take(result_turn(index))
        return value_of(self._state.nodes[index], branch.frame.codec)

    async def ask_person(self, step: int, branch: Branch, name: str, key: str, question: Question) -> Json:
        """Open an inner gate for a live step, and return its answer. The body never sees it, so it takes no turn."""
        gate_key = (f"{step} {key}", "gate", name, 0)
        asked = to_json(question)
        node, hashed = self._admission.match(gate_key, asked)
        if node and node.outcome:
            return value_of(node, branch.frame.codec)
        self._admission.replace_changed(gate_key)
        gate = Gate(branch, self._recorder, self._lifecycle, question)
        index = node.index if node else self._start(None, gate_key, hashed, asked, gate.details, within=step)
        try:
            with self._activity.suspended(step):
                await self._live_steps.run(gate, index, inner=True)
            await self._recorder.flushed()
        finally:
            if index < len(self._state.nodes):
                self._replay.recorded[gate_key] = self._state.nodes[index]
        if self._files_ready_after != self._lifecycle.waits:
            await self._ready_files(branch)
        return value_of(self._state.nodes[index], branch.frame.codec)

    async def perform_setup(self, step: Step, worktree: str, name: str, asked: Json) -> Node:
        """Run a worktree's set-up for the step that opens it, and return its node once it has a result.

        The body never sees this step, so it takes no turn and nothing comes after it. It is never replayed or reused:
        the worktree itself shows whether it is needed. A step that has no result is tried again, and otherwise
        a new one starts.
        """
        for occurrence in itertools.count():
            key = (f"setup {worktree}", "tool", name, occurrence)
            node = self._replay.recorded.get(key)
            if node is None or node.outcome is None:
                break
        index = node.index if node else self._start(step.branch, key, "", asked, {"setup": True}, step.recipe)
        try:
            await self._live_steps.run(step, index, inner=True)
        except BaseException:
            self._recorder.mark(index, "cancelled")
            raise
        finally:
            if index < len(self._state.nodes):
                self._replay.recorded[key] = self._state.nodes[index]
        await self._recorder.flushed()
        return self._state.nodes[index]

    async def _ready_files(self, branch: Branch) -> None:
        """Have the run's files prepared, since anyone may have changed them during a wait. Other branches wait too."""
        waits = self._lifecycle.waits
        if self._state.files.may_be_needed:
            self._preparing = self._preparing or trio.Lock()
            with self._activity.other_work():
                async with self._preparing:
                    if self._files_ready_after != waits:
                        await self._prepare_files(self, branch, waits > 0)
        self._files_ready_after = waits

    async def _refuse(self) -> None:
        """Raise `Stopping` after a short sleep, so that a body which catches it cannot starve the event loop."""
        await self._turns.wait(Ticket())

    def _give_up(self, index: int) -> None:
        """Let go of an unfinished step whose branch was cancelled before the step could start again."""
        if self._turns.replaying:
            self._replay.unclaimed[index] = None
        else:
            self._recorder.mark(index, "cancelled")

    async def _ask_source(self, source: ResultSource, step: Step, key: Key, asked: Json, hashed: str) -> Supplied:
        with self._activity.other_work():
            try:
                supplied = await source.supply(step, key, asked, hashed)
            except BaseException:
                self._turns.keep()
                raise
            await self._admission.admit()
        return supplied

    def _start(
        self,
        branch: Branch | None,
        key: Key,
        hashed: str,
        asked: Json,
        details: StepDetails | None = None,
        recipe: Recipe | None = None,
        *,
        within: int | None = None,
        block: bool = False,
    ) -> int:
        """Queue a new step's start, with its place in the graph, and return its index."""
        path, kind, name, occurrence = key
        step_kind: StepKind = kind  # type: ignore[assignment]
        event = StepStarted(self._recorder.clock(), step_kind, name, path, occurrence, hashed, describe_request(asked))
        event.within = within
        event.block = block
        event.details = details
        event.recipe = recipe
        if branch:
            event.cleanup = branch.cleanup is not None
            event.after_error = follows_error(branch)
            event.item_key = branch.item_key
            if within is None:
                event.within = branch.frame.node
            tail = branch.tail
            if tail.first is not None and len(tail.steps) > 1:
                event.sibling = tail.first
            elif kind not in ("note", "decision"):
                event.parents = tail.steps
                tail.first = self._recorder.step_count
        return self._recorder.start(event)
