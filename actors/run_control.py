"""How a run carries out requests: live, or while no process has it."""

import contextlib
import os
import time
from typing import Any, assert_never

import trio

from atomic.actors.core import ActorGone
from atomic.actors.requests import Answer, Halt, Outcome, Post, Resume, RunMessage, Steer, StepRef
from atomic.actors.step import Abort
from atomic.actors.steps import Steps
from atomic.actors.tool import is_abandoned, thread_returned
from atomic.actors.writer import RunLog, in_thread
from atomic.journal.events import RunChanged, RunNoted, Steered
from atomic.journal.selectors import answer_to, find_step, question_of
from atomic.journal.state import Node, RunState
from atomic.journal.statuses import TRANSITIONS, RunStatus
from atomic.values.budget import layered
from atomic.values.errors import WorkflowRunControlError, WorkflowStageNotFoundError

ABORT_DEADLINE = 1.0
"""Seconds that a request waits for a cancelled call, before it lists the call as abandoned."""


def _outcome(state: RunState, action: str, status: Any, message: str, **more: Any) -> Outcome:
    return Outcome(action, state.run_id, status, message, state.status, **more)


def _stopped(state: RunState, action: str, **more: Any) -> Outcome:
    run = state.run_id[:8]
    if state.status == "cancelled":
        return _outcome(state, action, "cancelled", f"Run {run} is cancelled.", **more)
    return _outcome(state, action, "paused", f"Run {run} is paused.", next_step=f"atomic resume {run}", **more)


def _unchanged(state: RunState, action: str) -> Outcome:
    return _outcome(state, action, "noop", f"Run {state.run_id[:8]} is already {state.status}.")


def _answered(state: RunState, gate: Node, next_step: str | None = None) -> Outcome:
    message = f"Answered {question_of(gate).message!r}."
    return _outcome(state, "answer", "ok", message, stage_id=state.node_id(gate), next_step=next_step)


def _unfinished_stage(state: RunState, selector: str) -> Node:
    node = find_step(state, selector, prefer_live=True)
    if node.start.kind != "stage" or node.status == "completed" or state.final:
        raise WorkflowStageNotFoundError(f"{selector!r} is a {node.status} {node.start.kind}, and no stage at work.")
    return node


def steering(node: Node, text: str, when: Any, actor: str | None) -> Steered:
    return Steered(time.time(), node.index, os.urandom(8).hex(), text, when, actor)


def standing(state: RunState, node: Node) -> list[Steered]:
    """A stage's messages, but for those that were withdrawn."""
    return [each for each in node.inbox if f"withdrawn {each.id}" not in state.notes]


def _skip_downtime(log: RunLog) -> None:
    """Before an event is added to a crashed run, whose work would otherwise seem to have lasted until that event."""
    if log.state.status == "running":
        log.append(RunChanged(log.state.updated_at, "pending", "release"))
        log.append(RunChanged(time.time(), "running"))


async def withdraw(log: RunLog, steps: Steps | None, selector: str, actor: str) -> list[str]:
    """Notes every message of this kind of actor as withdrawn, which changes nothing for one that has been read."""
    from atomic.actors.stage import Recall
    from atomic.agent.conversation import Conversation

    node, kind = _unfinished_stage(log.state, selector), actor.partition(":")[0]
    own = [each for each in standing(log.state, node) if (each.sender or "").partition(":")[0] == kind]
    if not own:
        return []
    if not steps:
        _skip_downtime(log)
    for each in own:
        log.append(RunNoted(time.time(), f"withdrawn {each.id}", actor))
    if steps and node.index in steps.stages:
        with contextlib.suppress(ActorGone):
            await steps.stages[node.index].ask(Recall(frozenset(each.id for each in own)))
    await log.flushed()
    read = Conversation(await in_thread(log.store.read, log.state.run_id, node.index)).branch.inputs
    return [each.text for each in own if each.id not in read]


def stages_to_resume(state: RunState) -> list[Node]:
    return [
        node for node in state.nodes if node.start.kind == "stage" and node.status not in ("completed", "cancelled")
    ]


async def handle_unhosted(log: RunLog, message: Halt | Answer | Steer | Post) -> Outcome:
    """The caller holds the run's lease for just this request."""
    state, now = log.state, time.time()
    if not isinstance(message, Halt):
        _skip_downtime(log)
    match message:
        case Answer(prompt, reply, actor):
            log.append(answer := answer_to(state, prompt, reply, actor))
            if state.status == "waiting":
                log.append(RunChanged(now, "pending"))
            await log.flushed()
            return _answered(state, state.nodes[answer.step], f"atomic resume {state.run_id[:8]}")
        case Steer(step, text, when, actor):
            log.append(steering(_unfinished_stage(state, step), text, when, actor))
            await log.flushed()
            return _outcome(state, "steer", "ok", f"Stage {step!r} will get the message when the run resumes.")
        case Post(letter):
            from atomic.actors.mailbox import post_unhosted

            await post_unhosted(log, letter)
            return _outcome(state, "send", "ok", "The run has the message.")
        case Halt(action, step=str(step)):
            node = find_step(state, step, prefer_live=True)
            return _outcome(state, action, "noop", f"Step {node.start.name!r} is not running: no process has its run.")
        case Halt(action, actor):
            status: RunStatus = "cancelled" if action == "cancel" else "paused"
            if state.final or state.status == status or status not in TRANSITIONS[state.status]:
                return _unchanged(state, action)
            if state.status == "running":  # It crashed, and has done no work since its last event.
                log.append(RunChanged(state.updated_at, "pending", "release"))
            log.append(RunChanged(now, status, "cancel" if action == "cancel" else "quit", actor))
            await log.flushed()
            return _stopped(state, action)
        case _:
            assert_never(message)


class RunControl:
    def __init__(self, steps: Steps, stopped: trio.Event) -> None:
        self._steps, self._log, self._state, self._stopped = steps, steps.log, steps.state, stopped

    async def handle(self, message: RunMessage) -> Outcome:
        match message:
            case Halt(step=str(step)):
                return await self._halt_step(message, find_step(self._state, step, prefer_live=True))
            case Halt("pause"):
                return await self._pause(message)
            case Halt():
                return await self._stop(message)
            case Resume():
                return await self._resume(message)
            case Answer():
                return await self._answer(message)
            case Steer(step, text, when, actor):
                await self._steer([_unfinished_stage(self._state, step)], text, when, actor)
                return _outcome(self._state, "steer", "ok", f"Stage {step!r} has the message.")
            case Post(letter):
                from atomic.actors.mailbox import post

                await post(self._steps, letter)
                return _outcome(self._state, "send", "ok", "The run has the message.")
            case _:
                assert_never(message)

    async def _pause(self, request: Halt) -> Outcome:
        if self._steps.held:
            return _unchanged(self._state, "pause")
        self._steps.hold(True)
        self._log.append(RunChanged(time.time(), "paused", "pause", request.actor))
        await self._hold_stages(list(self._steps.stages), True, request.actor)
        return _stopped(self._state, "pause")

    async def _hold_stages(self, indexes: list[int], held: bool, actor: str | None) -> None:
        async def hold(index: int) -> None:
            from atomic.actors.stage import Hold

            try:
                await self._steps.stages[index].ask(Hold(held, actor))
            except (ActorGone, KeyError):
                return

        async with trio.open_nursery() as nursery:
            for index in indexes:
                nursery.start_soon(hold, index)
        await self._log.flushed()

    async def _stop(self, request: Halt) -> Outcome:
        action, state, status = request.action, self._state, self._log.status
        paused = any(state.nodes[index].status == "paused" for index in self._steps.stages)
        # Only this process knows not to continue a paused stage.
        if action == "unload" and (status != "waiting" or paused):
            return _outcome(state, action, "noop", f"Run {state.run_id[:8]} is {status}.")
        tools = [state.nodes[index] for index in self._steps.live if index < len(state.nodes)]
        tools = [node for node in tools if node.start.kind == "tool"]
        if action == "quit" or action == "cancel":
            self._steps.stop(RunChanged(0, "paused" if action == "quit" else "cancelled", action, request.actor))
        else:
            until = state.last.until if status == "waiting" else None
            self._steps.stop(RunChanged(0, "pending" if status == "running" else status, "release", until=until))
        await self._stopped.wait()
        if self._log.failure:
            raise self._log.failure
        if action in ("release", "unload"):
            return _outcome(state, action, "ok", f"Run {state.run_id[:8]} is released.")
        return _stopped(state, action, **await self._settle_calls([node for node in tools if not node.outcome]))

    async def _settle_calls(self, tools: list[Node]) -> dict[str, tuple[StepRef, ...]]:
        calls = {node.index: StepRef.of(self._state, node) for node in tools}
        with trio.move_on_after(ABORT_DEADLINE):
            for index, call in calls.items():
                if index in self._steps.live and not self._steps.stopping:
                    await self._steps.live[index][1].ended()
                await thread_returned(call.node_id)
        running = {index for index, call in calls.items() if index in self._steps.live or is_abandoned(call.node_id)}
        return {
            "cancelled_tools": tuple(call for index, call in calls.items() if index not in running),
            "abandoned_tools": tuple(call for index, call in calls.items() if index in running),
        }

    async def _halt_step(self, request: Halt, node: Node) -> Outcome:
        state, action, name = self._state, request.action, node.start.name
        target = {"stage_id": state.node_id(node)}
        if node.start.kind == "workflow":
            raise WorkflowStageNotFoundError(f"{name!r} is a nested workflow. Name one of its steps.", state.run_id)
        if node.start.kind == "stage" and action != "cancel" and node.index in self._steps.stages:
            await self._hold_stages([node.index], True, request.actor)
            return _outcome(state, action, "paused", f"Stage {name!r} is paused.", **target)
        live = [index for index in self._steps.live if index < len(state.nodes)]
        calls = [state.nodes[i] for i in live if node.index in (i, state.nodes[i].start.within)]
        call = next((each for each in calls if each.start.kind != "gate" or each is node), None)
        if call is None or self._steps.has_result(call.index):
            return _outcome(state, action, "noop", f"Step {name!r} is not running: it is {node.status}.", **target)
        self._steps.live[call.index][1].tell(Abort(request.actor))
        settled = await self._settle_calls([call])
        await self._log.flushed()
        if node.status == "completed":
            return _outcome(state, action, "noop", f"Step {name!r} completed before it could be stopped.", **target)
        return _outcome(state, action, "cancelled", f"Step {name!r} is cancelled.", **target, **settled)

    async def _resume(self, request: Resume) -> Outcome:
        steps, state = self._steps, self._state
        stages = [_unfinished_stage(state, request.step)] if request.step else [state.nodes[i] for i in steps.stages]
        paused = [node for node in stages if node.status == "paused"]
        if not (steps.held or paused or request.budget):
            return _unchanged(state, "resume")
        if request.message:
            await self._steer(paused, request.message, "next_turn", request.actor)
        if steps.stopping:
            raise ActorGone
        if steps.held or request.budget:
            budget, chosen = layered(request.budget, state.budget), layered(request.budget, state.chosen)
            self._log.append(RunChanged(time.time(), "running", "resume", request.actor, budget, chosen))
            steps.hold(False)
        await self._hold_stages([node.index for node in stages], False, request.actor)
        steps.review()
        what = f"Stage {request.step!r}" if request.step else f"Run {state.run_id[:8]}"
        return _outcome(state, "resume", "running", f"{what} is running.")

    async def _steer(self, stages: list[Node], text: str, when: Any, actor: str | None) -> None:
        from atomic.actors.stage import Deliver

        for node in stages:
            self._log.append(event := steering(node, text, when, actor))
            if node.index in self._steps.stages:
                self._steps.stages[node.index].tell(Deliver(event))
        await self._log.flushed()

    async def _answer(self, request: Answer) -> Outcome:
        await self._log.flushed()
        if self._steps.stopping:
            raise ActorGone
        answer = answer_to(self._state, request.prompt, request.reply, request.actor)
        gate = self._state.nodes[answer.step]
        if gate.index in self._steps.live:
            _, ref = self._steps.live[gate.index]
            ref.tell(Abort(request.actor, answer))
            await ref.ended()
        else:  # Replay has not reached it yet, or the stage that asks is paused.
            self._steps.settle(answer)
        await self._log.flushed()
        if gate.outcome is not answer and self._steps.stopping:
            await self._stopped.wait()
            raise ActorGone
        if gate.outcome is not answer:
            raise WorkflowRunControlError("The question closed just before this answer.", self._state.run_id)
        return _answered(self._state, gate)
