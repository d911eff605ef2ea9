"""The steps of one run. Each is replayed if the journal has its result, and otherwise admitted, run and recorded."""

import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

import trio

from atomic.actors.activity import Activity
from atomic.actors.branch import Branch, Tail, cleanup_shielded, current_branch, follows_error, new_cancellation
from atomic.actors.budgets import check_duration
from atomic.actors.calls import Calls, CallSite
from atomic.actors.core import Feed, Ref, Supervisor
from atomic.actors.journal_writer import RunLog
from atomic.actors.step import Step, Stopping, Understudy
from atomic.actors.turns import Ticket, Turns
from atomic.agent.services import Services
from atomic.fork.fingerprints import Fingerprints
from atomic.journal import events
from atomic.journal.codec import Codec
from atomic.journal.events import Event, Failure, RunChanged, StepKind
from atomic.journal.failures import error_of
from atomic.journal.replay import Key, Replay, digest, opening_turn, result_turn
from atomic.journal.state import Node
from atomic.values.records import Json, dump
from atomic.values.secrets import short_text

if TYPE_CHECKING:
    from atomic.actors.stage import StageMessage
    from atomic.agent.events import AgentEvent


class Steps(Activity):
    """It belongs to the run's actor, and is used by the tasks of the run's body."""

    def __init__(
        self,
        log: RunLog,
        supervisor: Supervisor,
        services: Services,
        feed: "Feed[tuple[int, AgentEvent]]",
        stop: Callable[[RunChanged], None],
    ) -> None:
        self.replay = Replay(log.state)
        turns = Turns(
            self.replay.order,
            supervisor.nursery,
            self._replayed,
            self.review,
            bool(log.state.nodes),
            self.replay.optional,
        )
        super().__init__(log, turns, stop)
        self.supervisor, self.services, self.feed = supervisor, services, feed
        self.stages: dict[int, Ref[StageMessage]] = {}
        self.models = log.state.models
        self.finished_stages: dict[str, int] = {}
        self.widgets: dict[str, Callable[..., object]] = {}
        self.understudy: Understudy | None = None
        self.fingerprints = Fingerprints()
        self.calls = Calls()

    # What the body calls.

    branch = staticmethod(current_branch)

    async def perform(self, branch: Branch, key: Key, asked: Json, make: Callable[[], Step], **start: Json) -> Node:
        """A step's node once it has its result, and that result's turn has come."""
        if self.stopping:
            await self.turns.wait(Ticket())
        if sys.exception() and new_cancellation(branch):
            with cleanup_shielded(branch):
                return await self.perform(branch, key, asked, make, **start)
        node, hashed = self._match(key, asked)
        claimed = node if node and node.index in self.replay.unclaimed else None
        if claimed:
            self.replay.unclaimed.remove(claimed.index)
        try:
            if branch.slot and key[1] in ("gate", "timer"):
                branch.slot.free()
            elif branch.slot:
                await branch.slot.hold(force=bool(node and node.outcome))
            if node is None or node.outcome is None:
                await self.admit(None if node else key)
        except BaseException:
            if claimed and self.turns.replaying:
                self.replay.unclaimed.add(claimed.index)
            elif claimed:
                self.mark(claimed.index, "cancelled")
            raise
        if node and node.outcome:
            index = node.index
        else:
            step = make()
            if self.understudy and node is None:
                step = await self._recast(self.understudy, step, key, hashed)
            if step.works and (self.state.budget or branch.frame.outer):
                await check_duration(self, branch.frame)
            index = node.index if node else self._start(branch, key, hashed, asked, step.details, step.recipe, **start)
            await self.work(step, index)
        await self.turns.take(result_turn(index))
        branch.tail = Tail((index,))
        return self.state.nodes[index]

    async def open(self, branch: Branch, key: Key, asked: Json, details: Json = None) -> Node:
        """Starts a block: a step that holds others."""
        if self.stopping:
            await self.turns.wait(Ticket())
        node, hashed = self._match(key, asked)
        if node is None:
            await self.admit(key)
        index = node.index if node else self._start(branch, key, hashed, asked, details, block=True)
        await self.turns.take(opening_turn(index))
        return self.state.nodes[index]

    async def close(self, node: Node, finished: events.StepFinished | None = None) -> None:
        """Gives a block its result, unless the journal has one, and waits for that result's turn."""
        if finished and not node.outcome:
            await self.admit(None)
            self.settle(finished)
        await self.turns.take(result_turn(node.index))

    async def note(self, branch: Branch, key: Key, make: Callable[[], Json]) -> Json:
        """A value that is made once, and that replay repeats."""
        if self.stopping:
            await self.turns.wait(Ticket())
        if key[1] == "note" and new_cancellation(branch):  # A decision follows a cancellation that has ended.
            with cleanup_shielded(branch):
                return await self.note(branch, key, make)
        node, _ = self._match(key, None)
        if node is None:
            await self.admit(key if key[1] == "note" else None)
            if self.understudy and key[1] == "note":
                make = self.understudy.noting(branch, key, make)
        index = node.index if node else self._start(branch, key, "", None)
        if node is None or node.outcome is None:
            self.settle(events.StepFinished(time.time(), index, make()))
        await self.turns.take(result_turn(index))
        return self.value_of(self.state.nodes[index], branch)

    async def aside(self, within: int, key: Key, asked: Json, step: Step) -> Node:
        """A gate that a live step opens for itself."""
        node, hashed = self._match(key, asked)
        if node and node.outcome:
            return node
        index = node.index if node else self._start(None, key, hashed, asked, step.details, within=within)
        try:
            with self._not_working(within):
                await self.work(step, index, aside=True)
            await self.flushed()
        finally:
            if index < len(self.state.nodes):
                self.replay.recorded[key] = self.state.nodes[index]
        return self.state.nodes[index]

    def value_of(self, node: Node, branch: Branch, codec: Codec | None = None) -> Json:
        """The step's encoded result. Raises its error."""
        assert node.outcome
        if node.outcome.error:
            raise error_of(node.outcome.error, codec or branch.frame.codec, node.index)
        return node.outcome.value

    def name_of(self, index: int) -> str:
        return self.state.nodes[index].start.name if index < len(self.state.nodes) else str(index)

    # Matching and admission.

    def _match(self, key: Key, asked: Json) -> tuple[Node | None, str]:
        if self.stopping:
            raise Stopping
        if self.calls.lost:
            self.fail_unstarted(self.calls.lost)
        hashed = "" if asked is None else digest(asked)
        if node := self.replay.recorded.get(key):
            if node.start.digest != hashed:
                self._refuse(self.replay.changed(node, _describe(asked)))
            self.replay.unasked.pop(node.index, None)
        return node, hashed

    def fail_unstarted(self, site: CallSite) -> NoReturn:
        """Fail the run for a call that was never awaited. The body cannot catch this."""
        self.stop(RunChanged(0, "failed", error=site.failure()))
        raise Stopping

    def _refuse(self, reason: str) -> NoReturn:
        self.stop(RunChanged(0, "failed", error=Failure("insufficient_state", reason)))
        raise Stopping

    async def admit(self, new: Key | None) -> None:
        """Nothing live happens until replay has ended, or while the run is paused."""
        while self.turns.replaying or self.held:
            self._unadmitted.append((ticket := Ticket(), new))
            await self.turns.wait(ticket)
            if self.stopping:
                break
        if self.stopping:
            raise Stopping
        if new and self.replay.unasked and (reason := self.replay.displaced(new)):
            self._refuse(reason)
        await trio.lowlevel.checkpoint_if_cancelled()

    def _replayed(self) -> None:
        for ticket, new in self._unadmitted:
            if ticket.task and new and (reason := self.replay.displaced(new)):
                self.stop(RunChanged(0, "failed", error=Failure("insufficient_state", reason)))
        for index in self.replay.given_up():
            self.mark(index, "cancelled")
        self._readmit()

    # Live work.

    async def _recast(self, understudy: Understudy, step: Step, key: Key, hashed: str) -> Step:
        with self.unwinding():
            try:
                step = await understudy.cast(step, key, hashed)
            except BaseException:
                self.turns.keep()
                raise
            await self.admit(None)
        return step

    def _start(
        self,
        branch: Branch | None,
        key: Key,
        hashed: str,
        asked: Json,
        details: Json = None,
        recipe: Json = None,
        **start: Json,
    ) -> int:
        path, kind, name, occurrence = key
        kind_: StepKind = kind  # type: ignore[assignment]
        event = events.StepStarted(time.time(), kind_, name, path, occurrence, hashed, _describe(asked), **start)
        event.details, event.recipe = details, recipe
        index, self._count = self._count, self._count + 1
        if branch:
            event.cleanup = branch.cleanup is not None
            event.after_error = follows_error(branch)
            event.within = branch.frame.node if event.within is None else event.within
            tail = branch.tail
            if tail.first is not None and len(tail.steps) > 1:
                event.sibling = tail.first
            elif kind not in ("note", "decision"):
                event.parents, tail.first = tail.steps, index
        self._wake()
        self.log.append(event, sync=False)
        return index

    async def work(self, step: Step, index: int, *, aside: bool = False) -> None:
        """Runs a step's actor, and queues its result."""
        step.index = index
        if step.on_start:
            step.on_start(index)
        ref = self.supervisor.adopt(step)
        self.live[index] = step, ref
        self._working.add(index)
        self.turns.leave()
        try:
            finished = await ref.live()
            if self.stopping:
                raise Stopping
            self.settle(finished, sync=step.syncs_result)
        except BaseException:
            if not aside:  # Its question stays open while its step is paused, and closes when that ends.
                self.mark(index, "cancelled")
                self.turns.keep()
            raise
        finally:
            del self.live[index]
            self._working.discard(index)
            self._parked.pop(index, None)
            self.review()

    async def commit_start(self, step: Step) -> Node:
        """A step's effect follows the commit of its start, so an owner that has been replaced starts nothing."""
        if step.index < len(self.state.nodes):
            node = self.state.nodes[step.index]
            await step.prepare(node)
            if self.has_result(step.index):
                return node
            if step.works or node.status != "waiting" or step.details not in (None, node.details):
                self._wake()
                self.log.append(events.StepRestarted(time.time(), step.index, step.details), sync=False)
        if step.syncs_start:
            self.log.sync()
        await self.flushed()
        if not step.works:
            self._working.discard(step.index)
            self._parked[step.index] = None
            self.review()
        return self.state.nodes[step.index]

    def committed(self, batch: list[Event]) -> None:
        started = len(self.state.nodes) - sum(type(event) is events.StepStarted for event in batch)
        for event in batch:
            if type(event) is events.StepFinished:
                self._settled.discard(event.step)
                if not self.state.is_aside(self.state.nodes[event.step]):
                    self.turns.arrive(result_turn(event.step))
            elif type(event) is events.StepStarted:
                if event.block:
                    self.turns.arrive(opening_turn(started))
                started += 1
        if not self.stopping:
            self.turns.advance()


def _describe(asked: Json) -> str:
    return "" if asked is None else short_text(dump(asked).decode())
