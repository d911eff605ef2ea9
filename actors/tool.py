"""A tool node: one call of the author's function, with its retries and timeout."""

import inspect
import threading
import time
from collections.abc import Callable
from types import FunctionType
from typing import Any, Literal

import attrs
import trio

from atomic.actors.branch import PLACE, Branch, CurrentStep
from atomic.actors.gate import ask_aside
from atomic.actors.step import Step
from atomic.actors.steps import Steps
from atomic.journal.events import StepRestarted
from atomic.journal.state import Node
from atomic.values import limits
from atomic.values.errors import NotReplayable, StepFailed, StepTimeout
from atomic.values.exits import carrying_exits
from atomic.values.questions import Question
from atomic.values.records import Json

_threads: dict[str, threading.Lock] = {}
"""Calls that were abandoned in a thread, by step id. They outlive their run's actor, so the process keeps them."""

_OUTCOME_UNKNOWN = ("cancelled", "not_repeated")


@attrs.frozen
class ToolPolicy:
    retries: int = 0
    backoff: float = 1.0
    timeout: float | None = None
    on_interrupt: Literal["retry", "ask"] = "retry"


PLAIN = ToolPolicy()


def is_abandoned(step_id: str) -> bool:
    return step_id in _threads and _threads[step_id].locked()


async def thread_returned(step_id: str) -> None:
    while is_abandoned(step_id):
        await trio.sleep(0.005)
    _threads.pop(step_id, None)


class ToolNode(Step):
    def __init__(
        self,
        steps: Steps,
        branch: Branch,
        function: Callable[..., Any],
        args: tuple[object, ...],
        policy: ToolPolicy,
        recipe: str,
    ) -> None:
        super().__init__(steps, branch)
        self.function, self._args, self._policy = function, args, policy
        self.recipe = recipe
        self.syncs_start = policy.on_interrupt == "ask"  # Or a power cut could hide that the call began.

    async def prepare(self, node: Node) -> None:
        if self._policy.on_interrupt == "ask" and (node.error is None or node.error.code in _OUTCOME_UNKNOWN):
            name = node.start.name
            question = Question("confirm", f"Step {name!r} was cut off, and may have had its effect. Run it again?")
            if not await ask_aside(self, f"repeat {name}", f"{node.attempts}.{node.resets}", question):
                raise StepFailed(f"Step {name!r} was cut off, and is not to run again.", "not_repeated")

    async def work(self, node: Node) -> Json:
        policy = self._policy
        if policy is PLAIN and not _threads:
            return self.branch.frame.codec.encode(await self._call(node))
        for retry in range(policy.retries):
            try:
                result = await self._attempt(node)
            except NotReplayable:
                raise
            except Exception:
                await trio.sleep(
                    min(policy.backoff * 2 ** min(retry, 30), max(policy.backoff, limits.RETRY_WAIT_SECONDS))
                )
            else:
                break
            await self.steps.unpaused()
            self.steps.log.append(StepRestarted(time.time(), node.index), sync=self.syncs_start)
            await self.steps.flushed()
        else:
            result = await self._attempt(node)
        return self.branch.frame.codec.encode(result)

    async def _attempt(self, node: Node) -> object:
        if _threads:
            await thread_returned(self.steps.state.node_id(node))
        if (timeout := self._policy.timeout) is None:
            return await self._call(node)
        with self.steps.deadline(timeout):
            result = await self._call(node)
            await trio.lowlevel.checkpoint_if_cancelled()
            return result
        raise StepTimeout(f"Step {node.start.name!r} did not finish within {timeout:g} seconds.")

    async def _call(self, node: Node) -> object:
        token = PLACE.set(step := CurrentStep(self.steps.state, node))
        function = self.function
        try:
            if type(function) is FunctionType and function.__code__.co_flags & inspect.CO_COROUTINE:
                return await function(*self._args)
            result = function(*self._args) if inspect.iscoroutinefunction(function) else await self._in_thread(step)
            return await result if inspect.isawaitable(result) else result
        finally:
            step.cancelled = True
            PLACE.reset(token)

    async def _in_thread(self, step: CurrentStep) -> object:
        running, wanted = threading.Lock(), True

        def call() -> tuple[object]:  # The tuple lets a lambda return a coroutine.
            with running, carrying_exits():
                return (self.function(*self._args) if wanted else None,)

        try:
            return (await trio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)))[0]
        finally:
            wanted = False  # A thread that has not begun by now must not begin.
            if running.locked():
                _threads[step.idempotency_key] = running
