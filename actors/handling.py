"""How a run's actor carries out a decision: each event goes to the part, step or stage that it concerns.

Handing the events on takes no time. Whatever is slow, such as a commit or an agent's cleanup, holds up only the reply.
"""

import contextlib
import functools
from collections.abc import Sequence
from typing import cast

import attrs
import trio

from atomic.actors.core import ActorGone, Ask, Later, PendingReply
from atomic.actors.decisions import AskStage, AwaitStage, Decision, decide
from atomic.actors.journal_writer import RunLog
from atomic.actors.open_stages import Deliver, Recall
from atomic.actors.parts import RunParts
from atomic.actors.requests import (
    ActOnTask,
    AnswerGate,
    Halt,
    ListTasks,
    RequestOutcome,
    RunMessage,
    StepRef,
    SwitchModel,
)
from atomic.actors.situation import Situation
from atomic.actors.steering import Withdrawal
from atomic.actors.tool import is_abandoned, thread_returned
from atomic.journal.events import BudgetChanged, Event, Posted, RunChanged, Spent, Steered, StepFinished, StepMarked
from atomic.journal.state import Node
from atomic.values.errors import WorkflowRunControlError

CANCEL_DEADLINE = 1.0
"""Seconds that a request waits for a cancelled call, before it lists the call as abandoned."""


async def committed_reply(log: RunLog, reply: object) -> object:
    """Wait until the run's events are committed, and return a decision's reply with what only the journal can add."""
    await log.flushed()
    if isinstance(reply, RequestOutcome):
        return attrs.evolve(reply, workflow_status=log.state.status)
    if isinstance(reply, Withdrawal):
        return await reply.unread_texts(log.store, log.state.run_id)
    return reply


class RequestHandler:
    """Handles the requests to one live run. `released` is set once its host has let the run go."""

    def __init__(self, parts: RunParts, released: trio.Event) -> None:
        self._parts = parts
        self._log = parts.recorder.log
        self._state = parts.recorder.state
        self._released = released

    def handle(self, request: RunMessage) -> object:
        """Decide on a request and set it in motion. Return its reply, or a `Later` that waits for its effects."""
        decision = decide(self._situation(), request)
        if isinstance(decision.reply, AskStage):
            assert isinstance(request, ListTasks | ActOnTask | SwitchModel)
            return Later(functools.partial(self._ask_stage, decision.reply.index, request))
        if isinstance(decision.reply, AwaitStage):
            return Later(functools.partial(self._handle_again, decision.reply, request))
        if not decision.events and not isinstance(decision.reply, RequestOutcome | Withdrawal):
            return decision.reply
        stage_replies = []
        for event in decision.events:
            if stage_reply := self._hand_on(event):
                stage_replies.append(stage_reply)
        if isinstance(decision.reply, Withdrawal):
            stage_replies += self._recall(decision.reply)
        if self._parts.lifecycle.ending is not None:
            assert isinstance(request, Halt) and isinstance(decision.reply, RequestOutcome)
            return Later(functools.partial(self._reply_when_stopped, request, decision.reply, self._live_tools()))
        return Later(functools.partial(self._reply_when_done, request, decision, stage_replies))

    def _situation(self) -> Situation:
        parts = self._parts
        return Situation(
            state=self._state,
            now=parts.recorder.clock(),
            phase=parts.lifecycle.phase,
            waits_until=parts.lifecycle.waits_until,
            uncommitted=parts.recorder.uncommitted,
            live_steps=parts.live_steps.refs,
            open_stages=parts.open_stages.refs,
            paused_stages=parts.open_stages.paused,
            spent=parts.budgets.spent(None),
            widgets=parts.widgets,
        )

    # Setting a decision in motion.

    def _hand_on(self, event: Event) -> PendingReply[None] | None:
        """Give an event to whatever makes it true. A stage records its own, and then gives the reply returned here."""
        parts = self._parts
        match event:
            case RunChanged(action="pause"):
                parts.lifecycle.pause(event)
            case RunChanged(action="unpause"):
                parts.lifecycle.unpause(event)
                parts.admission.wake_held_back()
            case RunChanged():
                parts.lifecycle.stop(event)
            case StepMarked(status="paused"):
                return parts.open_stages.pause(event.step, event.actor)
            case StepMarked():
                return parts.open_stages.resume(event.step, event.actor)
            case StepFinished():
                parts.live_steps.finish(event)
            case Spent():
                parts.budgets.charge(event)
            case Steered():
                self._log.append(event)
                if stage := parts.open_stages.refs.get(event.step):
                    stage.tell(Deliver(event))
            case Posted():  # The stages get it when it is committed.
                parts.recorder.uncommitted.posts[event.key] = event
                self._log.append(event)
            case BudgetChanged():
                parts.recorder.uncommitted.budget = event
                self._log.append(event)
            case _:
                self._log.append(event)
        return None

    def _recall(self, withdrawal: Withdrawal) -> list[PendingReply[None]]:
        stage = self._parts.open_stages.refs.get(withdrawal.stage)
        if stage is None or not withdrawal.messages:
            return []
        return [stage.send(Recall(frozenset(each.id for each in withdrawal.messages)))]

    def _live_tools(self) -> list[Node]:
        nodes = self._state.nodes
        live = [nodes[index] for index in self._parts.live_steps.refs if index < len(nodes)]
        return [node for node in live if node.start.kind == "tool"]

    # Replies that come later.

    async def _ask_stage(self, index: int, request: ListTasks | ActOnTask | SwitchModel) -> object:
        """Return the stage's reply. If it has just ended, reply as for any stage that has no actor."""
        if stage := self._parts.open_stages.refs.get(index):
            with contextlib.suppress(ActorGone):
                return await stage.ask(cast(Ask[object], request))
        return decide(Situation(self._state, self._parts.recorder.clock()), request).reply

    async def _handle_again(self, awaited: AwaitStage, request: RunMessage) -> object:
        """Handle a request once its stage has an actor, or has ended. Raises `ActorGone` if the run stops first."""
        parts = self._parts

        async def wait_for_prompt(waiting: trio.CancelScope) -> None:
            await parts.live_steps.ended(awaited.prompt)
            waiting.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(wait_for_prompt, nursery.cancel_scope)
            await parts.open_stages.started(awaited.index)
            nursery.cancel_scope.cancel()
        if awaited.prompt not in parts.live_steps.refs:
            await self._log.flushed()  # The reply gives the status with which it ended.
        if parts.lifecycle.ending is not None:
            await self._released.wait()
            raise ActorGone
        reply = self.handle(request)
        parts.turns.advance()
        return reply

    async def _reply_when_stopped(self, request: Halt, outcome: RequestOutcome, tools: Sequence[Node]) -> object:
        await self._released.wait()
        if request.action in ("quit", "cancel"):
            outcome = await self._with_calls_listed(outcome, [tool for tool in tools if not tool.outcome])
        return await committed_reply(self._log, outcome)

    async def _reply_when_done(
        self, request: RunMessage, decision: Decision, stages: Sequence[PendingReply[None]]
    ) -> object:
        for stage_reply in stages:
            with contextlib.suppress(ActorGone):
                await stage_reply.wait()
        reply = decision.reply
        for result in decision.events:
            if not isinstance(result, StepFinished):
                continue
            if isinstance(request, Halt):
                assert isinstance(reply, RequestOutcome)
                reply = await self._outcome_of_cancelling(reply, self._state.nodes[result.step])
            elif not await self._was_taken(result) and isinstance(request, AnswerGate):
                raise WorkflowRunControlError("The question closed just before this answer.", self._state.run_id)
        return await committed_reply(self._log, reply)

    async def _was_taken(self, result: StepFinished) -> bool:
        """Return whether a gate ended with this result. Raises `ActorGone` if the run stopped first, for a retry."""
        await self._parts.live_steps.ended(result.step)
        await self._log.flushed()
        if self._state.nodes[result.step].outcome is result:
            return True
        if self._parts.lifecycle.ending is not None:
            await self._released.wait()
            raise ActorGone
        return False

    async def _outcome_of_cancelling(self, outcome: RequestOutcome, call: Node) -> RequestOutcome:
        listed = await self._with_calls_listed(outcome, [call])
        await self._log.flushed()
        if call.status == "completed":
            text = f"Step {call.start.name!r} completed before it could be stopped."
            return attrs.evolve(outcome, status="noop", message=text)
        return listed

    async def _with_calls_listed(self, outcome: RequestOutcome, calls: Sequence[Node]) -> RequestOutcome:
        """Wait briefly for cancelled calls, and return the outcome with those that ended and those that did not."""
        live_steps = self._parts.live_steps
        refs = {call.index: StepRef.of(self._state, call) for call in calls}
        with trio.move_on_after(CANCEL_DEADLINE):
            for index, ref in refs.items():
                if self._parts.lifecycle.ending is None:  # A run that stops has waited for its steps already.
                    await live_steps.ended(index)
                await thread_returned(ref.node_id)
        cancelled, abandoned = [], []
        for index, ref in refs.items():
            if index in live_steps.refs or is_abandoned(ref.node_id):
                abandoned.append(ref)
            else:
                cancelled.append(ref)
        return attrs.evolve(outcome, cancelled_tools=tuple(cancelled), abandoned_tools=tuple(abandoned))
