"""A tool node: one call of the author's function, with its retries and its timeout."""

import inspect
import threading
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import trio

from atomic.actors.branch import PLACE, Branch, CurrentStep
from atomic.actors.lifecycle import RunLifecycle
from atomic.actors.recorder import RunRecorder
from atomic.actors.run_files import RunFiles
from atomic.actors.step import AskPerson, Step
from atomic.actors.tool_writes import Act, sync_tools, watch_tools
from atomic.agent.services import Services
from atomic.journal.state import Node
from atomic.system.threads import UNLIMITED
from atomic.values import limits
from atomic.values.errors import NotReplayable, StepFailed, StepTimeout
from atomic.values.exits import carrying_exits
from atomic.values.questions import Question
from atomic.values.records import Json

if TYPE_CHECKING:
    from atomic.actors.file_tracker import WritingCall

_abandoned_threads: dict[str, threading.Lock] = {}
"""For each step id, a lock that its cancelled call holds until it returns. Such a call may outlive its run's actor."""

_beginning_to_write = threading.Lock()
"""Several threads of one tool may begin at once."""

_OUTCOME_UNKNOWN = ("cancelled", "not_repeated")
"""The error codes which leave it open whether the call had its effect."""


class ToolPolicy(msgspec.Struct, frozen=True):
    """What happens when a call fails, takes too long, or was cut off."""

    retries: int = 0
    backoff: float = 1.0
    timeout: float | None = None
    on_interrupt: Literal["retry", "ask"] = "retry"

    def seconds_before_retry(self, earlier_retries: int) -> float:
        """Return the backoff, doubled for each earlier retry up to the stated limit."""
        longest = max(self.backoff, limits.RETRY_WAIT_SECONDS)
        return float(min(self.backoff * 2 ** min(earlier_retries, 30), longest))


DEFAULT_POLICY = ToolPolicy()


def is_abandoned(step_id: str) -> bool:
    """Return whether a cancelled call of this step is still running in its thread."""
    running = _abandoned_threads.get(step_id)
    return running is not None and running.locked()


async def thread_returned(step_id: str) -> None:
    """Wait until no cancelled call of this step is running in a thread."""
    while is_abandoned(step_id):
        await trio.sleep(0.005)
    _abandoned_threads.pop(step_id, None)


class ToolNode(Step):
    """Calls `function(*args)`. A sync function runs in a thread of its own.

    `files` records what it does to files, from the moment that it is seen to write or to start a process. For a shell
    step, `command` gives the folder and the words beforehand. Without `files`, what it writes is not the run's work.
    """

    def __init__(
        self,
        branch: Branch,
        recorder: RunRecorder,
        lifecycle: RunLifecycle,
        services: Services,
        ask_person: AskPerson,
        *,
        function: Callable[..., Any],
        args: tuple[object, ...],
        policy: ToolPolicy,
        recipe: str,
        files: RunFiles | None = None,
        command: tuple[Path, str] | None = None,
    ) -> None:
        super().__init__(branch)
        self._recorder = recorder
        self._lifecycle = lifecycle
        self._services = services
        self._ask_person = ask_person
        self._args = args
        self._policy = policy
        self._files = files
        self._command = command
        self.function = function
        self.recipe = recipe
        self.syncs_start = policy.on_interrupt == "ask"  # Or a power cut could hide that the call began.

    async def prepare_restart(self, node: Node) -> None:
        await self._confirm_repeat(node, node)

    async def _confirm_repeat(self, node: Node, earlier: Node) -> None:
        """Ask before the step runs, if its policy says so and the `earlier` step, usually itself, was cut off."""
        may_have_had_effect = earlier.error is None or earlier.error.code in _OUTCOME_UNKNOWN
        if self._policy.on_interrupt != "ask" or not may_have_had_effect:
            return
        name = node.start.name
        question = Question("confirm", f"Step {name!r} was cut off, and may have had its effect. Run it again?")
        key = f"{node.attempts}.{node.resets}"
        if not await self._ask_person(node.index, self.branch, f"repeat {name}", key, question):
            raise StepFailed(f"Step {name!r} was cut off, and is not to run again.", "not_repeated")

    async def work(self, node: Node) -> Json:
        if self._policy is DEFAULT_POLICY and not _abandoned_threads:
            result = await self._call(node)
        else:
            state = self._recorder.state
            if node.attempts == 1 and node.index in state.code.predecessors:
                await self._confirm_repeat(node, state.nodes[state.code.predecessors[node.index]])
            result = await self._call_with_retries(node)
        return self.branch.frame.codec.encode(result)

    async def _call_with_retries(self, node: Node) -> object:
        for retry in range(self._policy.retries):
            try:
                return await self._attempt(node)
            except NotReplayable:
                raise
            except Exception:
                await self._end_writing()
                await trio.sleep(self._policy.seconds_before_retry(retry))
            await self._lifecycle.unpaused()
            self._recorder.restart(node.index, sync=self.syncs_start)
            await self._recorder.flushed()
        return await self._attempt(node)

    async def _attempt(self, node: Node) -> object:
        if _abandoned_threads:  # Two calls of one step never overlap.
            await thread_returned(self._recorder.state.node_id(node))
        timeout = self._policy.timeout
        if timeout is None:
            return await self._call(node)
        with self._lifecycle.deadline(timeout):
            result = await self._call(node)
            await trio.lowlevel.checkpoint_if_cancelled()
            return result
        raise StepTimeout(f"Step {node.start.name!r} did not finish within {timeout:g} seconds.")

    async def _call(self, node: Node) -> object:
        step = CurrentStep(self._recorder.state, node, self.branch)
        if self._command:
            await self._writing_call(step, reads=True).begin(*self._command)
        elif self._files:
            watch_tools()
            step.before_writing = self._before_writing
        token = PLACE.set(step)
        function = self.function
        try:
            # This is the usual case, and much quicker to recognise than by `iscoroutinefunction`.
            if type(function) is FunctionType and function.__code__.co_flags & inspect.CO_COROUTINE:
                return await function(*self._args)
            if inspect.iscoroutinefunction(function):
                result = function(*self._args)
            else:
                result = await self._call_in_thread(step)
            return await result if inspect.isawaitable(result) else result
        finally:
            step.cancelled = True
            PLACE.reset(token)

    def _before_writing(self, step: CurrentStep, act: Act) -> None:
        call = self._writing_call(step, reads=False)
        if not step.cancelled:  # Or the step may have ended before it had this call, which nothing would then end.
            call.notice(act)

    def _writing_call(self, step: CurrentStep, *, reads: bool) -> "WritingCall":
        assert self._files
        tracker = self._files.tracker
        with _beginning_to_write:
            self.writing = self.writing or tracker.new_call(step.index, reads=reads)
            return self.writing

    async def _end_writing(self) -> None:
        if self.writing:
            await self.writing.end()
            self.writing = None

    async def _call_in_thread(self, step: CurrentStep) -> object:
        running = threading.Lock()
        wanted = True
        ending_children = self._services.ending_children()

        def call() -> tuple[object]:  # Trio refuses a coroutine as a thread's result, but not one inside a tuple.
            with running, carrying_exits(), ending_children:
                try:
                    return (self.function(*self._args) if wanted else None,)
                finally:
                    if not wanted and _abandoned_threads.get(step.idempotency_key) is running:
                        _abandoned_threads.pop(step.idempotency_key, None)

        sync_tools[step] = None
        try:
            (result,) = await trio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=UNLIMITED)
            return result
        finally:
            del sync_tools[step]
            wanted = False  # A thread that has not begun by now must not begin.
            if running.locked():
                _abandoned_threads[step.idempotency_key] = running
