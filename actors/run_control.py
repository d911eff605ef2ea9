"""How a live run carries out requests."""

import time
from typing import Any, assert_never

import trio

from atomic.actors.core import ActorGone
from atomic.actors.outcomes import answered, outcome, stopped, unchanged
from atomic.actors.requests import Answer, Halt, Outcome, Post, Resume, RunMessage, Steer, StepRef
from atomic.actors.steering import steering, unfinished_stage
from atomic.actors.step import Abort
from atomic.actors.steps import Steps
from atomic.actors.tool import is_abandoned, thread_returned
from atomic.journal.events import RunChanged
from atomic.journal.selectors import answer_to, find_step
from atomic.journal.state import Node
from atomic.values.budget import layered
from atomic.values.errors import WorkflowRunControlError, WorkflowStageNotFoundError

ABORT_DEADLINE = 1.0
"""Seconds that a request waits for a cancelled call, before it lists the call as abandoned."""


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
                await self._steer([unfinished_stage(self._state, step)], text, when, actor)
                return outcome(self._state, "steer", "ok", f"Stage {step!r} has the message.")
            case Post(letter):
                from atomic.actors.mailbox import post

                await post(self._steps, letter)
                return outcome(self._state, "send", "ok", "The run has the message.")
            case _:
                assert_never(message)

    async def _pause(self, request: Halt) -> Outcome:
        if self._steps.held:
            return unchanged(self._state, "pause")
        self._steps.hold(True)
        self._log.append(RunChanged(time.time(), "paused", "pause", request.actor))
        await self._hold_stages(list(self._steps.stages), True, request.actor)
        return stopped(self._state, "pause")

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
            return outcome(state, action, "noop", f"Run {state.run_id[:8]} is {status}.")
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
            return outcome(state, action, "ok", f"Run {state.run_id[:8]} is released.")
        return stopped(state, action, **await self._settle_calls([node for node in tools if not node.outcome]))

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
            return outcome(state, action, "paused", f"Stage {name!r} is paused.", **target)
        live = [index for index in self._steps.live if index < len(state.nodes)]
        calls = [state.nodes[i] for i in live if node.index in (i, state.nodes[i].start.within)]
        call = next((each for each in calls if each.start.kind != "gate" or each is node), None)
        if call is None or self._steps.has_result(call.index):
            return outcome(state, action, "noop", f"Step {name!r} is not running: it is {node.status}.", **target)
        self._steps.live[call.index][1].tell(Abort(request.actor))
        settled = await self._settle_calls([call])
        await self._log.flushed()
        if node.status == "completed":
            return outcome(state, action, "noop", f"Step {name!r} completed before it could be stopped.", **target)
        return outcome(state, action, "cancelled", f"Step {name!r} is cancelled.", **target, **settled)

    async def _resume(self, request: Resume) -> Outcome:
        steps, state = self._steps, self._state
        stages = [unfinished_stage(state, request.step)] if request.step else [state.nodes[i] for i in steps.stages]
        paused = [node for node in stages if node.status == "paused"]
        if not (steps.held or paused or request.budget):
            return unchanged(state, "resume")
        if request.message:
            await self._steer(paused, request.message, "next_turn", request.actor)
        if steps.stopping:
            raise ActorGone
        if steps.held or request.budget:
            budget, chosen = layered(request.budget, state.budget), layered(request.budget, state.chosen)
            self._log.append(RunChanged(time.time(), "running", "unpause", request.actor, budget, chosen))
            steps.hold(False)
        await self._hold_stages([node.index for node in stages], False, request.actor)
        steps.review()
        what = f"Stage {request.step!r}" if request.step else f"Run {state.run_id[:8]}"
        return outcome(state, "resume", "running", f"{what} is running.")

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
        return answered(self._state, gate)
