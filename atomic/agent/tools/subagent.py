"""The `subagent` tool, which hands tasks to agents with a fresh context. Their entries are stored in the parent's."""

import functools
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Annotated

import attrs
import msgspec
import trio

from atomic.agent.concurrency import together
from atomic.agent.entries import Delegated, SubagentStarted, SubagentTask, decode
from atomic.agent.events import AgentEvent, ToolStart
from atomic.agent.message_queue import MessageQueue
from atomic.agent.protocol import AgentOptions, AgentOwner, Answer, BudgetSpent, Incoming
from atomic.agent.recorder import ConversationRecorder
from atomic.agent.tools.function import function_tool
from atomic.agent.tools.protocol import Call, Output, Tool, ToolError
from atomic.models.protocol import Request, RequestPhase, Reservation
from atomic.values import limits
from atomic.values.errors import Blocked, InvalidInput
from atomic.values.questions import Question
from atomic.values.records import Json
from atomic.values.spelling import did_you_mean
from atomic.values.usage import Usage

AT_ONCE = 4
_ROLE = (
    "You are a subagent: another agent gave you this task, and sees only your final message. "
    "Put everything that it needs there."
)


# One task for a subagent. It has no docstring, which would be sent to the model in the tool's schema.
@attrs.frozen
class Assignment:
    task: str
    agent: str | None = None
    tools: list[str] | None = None


RunChild = Callable[[SubagentTask, Callable[[str], None]], Awaitable[Answer]]
"""Runs a subagent to its answer, given its task and a function that shows its progress."""


def subagent_options(parent: AgentOptions, task: SubagentTask) -> AgentOptions:
    """Return the options of the subagent that runs a task."""
    return AgentOptions(
        name=f"{parent.name}/{task.agent}",
        cwd=parent.cwd,
        model=task.model,
        system="\n\n".join(filter(None, (parent.system, _ROLE, task.system))),
        system_prompt=parent.system_prompt,
        thinking=task.effort,
        max_turns=min(filter(None, (parent.max_turns, task.max_turns)), default=None),
    )


class SubagentOwner(msgspec.Struct, frozen=True):
    """The `AgentOwner` of a subagent. It stores entries in the parent's conversation, and uses the parent's budget."""

    _parent_owner: AgentOwner
    _parent_recorder: ConversationRecorder
    _task: SubagentTask
    _progress: Callable[[str], None]

    async def record(self, entry: bytes, *, usage: Usage | None = None, model: str | None = None) -> None:
        await self._parent_recorder.record(Delegated(self._task.id, decode(entry)), usage=usage, model=model)

    def reserve(self, model: str, request: Request) -> Reservation:
        return self._parent_owner.reserve(model, request)

    async def admit(self, model: str, *, priced: bool) -> None:
        await self._parent_owner.admit(model, priced=priced)

    def track_request(self, phase: RequestPhase) -> AbstractContextManager[None]:
        return self._parent_owner.track_request(phase)

    def using_tool(self, name: str, arguments: Mapping[str, Json]) -> AbstractAsyncContextManager[None]:
        return self._parent_owner.using_tool(name, arguments)

    def show(self, event: AgentEvent) -> None:
        if isinstance(event, ToolStart):
            self._progress(f"{self._task.agent}: {event.tool_name}\n")

    async def ask(self, key: str, question: Question) -> Json:
        return await self._parent_owner.ask(f"{self._task.id}/{key}", question)


class Subagents:
    """The `subagent` tool of one agent, and the subagents that it has running in the background."""

    def __init__(
        self,
        *,
        recorder: ConversationRecorder,
        queue: MessageQueue,
        nursery: trio.Nursery,
        define: Callable[[SubagentTask], SubagentTask],
        inheritable: Callable[[], Mapping[str, Tool]],
        run_child: RunChild,
        diagnose: Callable[[str, str], None] | None,
    ) -> None:
        """`define` applies an agent's definition to a task, and `inheritable` gives the tools that a subagent may have.

        `diagnose` is told when a background task has been stopped, as by a spent budget, before it could report.
        """
        self._recorder = recorder
        self._queue = queue
        self._nursery = nursery
        self._define = define
        self._inheritable = inheritable
        self._run_child = run_child
        self._diagnose = diagnose
        self._slots = trio.Semaphore(AT_ONCE)
        self._running: dict[str, tuple[SubagentTask, trio.CancelScope]] = {}
        self._stop_error: BaseException | None = None
        """What stopped a background task before it could report, such as a spent budget."""
        self.tool = function_tool(self.subagent, concurrent=True)

    @property
    def running(self) -> list[SubagentTask]:
        """The tasks that are running in the background."""
        return [task for task, _ in self._running.values()]

    async def subagent(
        self,
        call: Call,
        task: str | None = None,
        agent: Annotated[str | None, "One of the listed agents, if any."] = None,
        tools: list[str] | None = None,
        tasks: Annotated[list[Assignment] | None, "Several, in parallel."] = None,
        background: Annotated[bool, "Results arrive later as messages."] = False,
    ) -> Output:
        """Hand a large search or separate work to an agent with your tools and folder. It sees only its task, and you
        only its final message. No two may edit one file.
        """
        given = list(tasks or ())
        if task:
            given.insert(0, Assignment(task))
        if not 1 <= len(given) <= limits.SUBAGENT_TASKS or not all(each.task.strip() for each in given):
            raise ToolError(f"Give a task, or a list of at most {limits.SUBAGENT_TASKS} tasks, none of them empty.")
        key = self._recorder.branch.call_key(call.id)
        planned = []
        for number, each in enumerate(given, 1):
            wanted_tools = tools if each.tools is None else each.tools
            planned.append(self._plan(f"{key}:{number}", each.task, each.agent or agent, wanted_tools))
        if background:
            return await self._start_in_background(planned)
        return await self._run_in_foreground(planned, call.progress)

    async def _run_in_foreground(self, planned: list[SubagentTask], progress: Callable[[str], None]) -> Output:
        reports: dict[str, Output] = {}

        async def run(each: SubagentTask) -> None:
            reports[each.id] = await self._run(each, progress)

        await together(functools.partial(run, each) for each in planned)
        if len(planned) == 1:
            return reports[planned[0].id]
        rows = (f"## Task {n} ({each.agent})\n{reports[each.id].text}" for n, each in enumerate(planned, 1))
        return Output.of("\n\n".join(rows), is_error=all(report.is_error for report in reports.values()))

    def _plan(self, task_id: str, text: str, agent: str | None, tools: list[str] | None) -> SubagentTask:
        """Return a task with the tools that its parent, its caller and its agent's definition all allow."""
        names = tuple(self._inheritable())
        if tools is not None:
            refused = [name for name in tools if name not in names]
            if refused:
                raise ToolError(f"A subagent cannot have {', '.join(refused)}. It may have: {', '.join(names)}.")
            names = tuple(name for name in names if name in tools)
        return self._define(SubagentTask(task_id, agent or "general", text, names))

    async def _run(self, task: SubagentTask, progress: Callable[[str], None] = lambda _text: None) -> Output:
        try:
            async with self._slots:
                answer = await self._run_child(task, progress)
        except (Blocked, BudgetSpent):
            raise
        except Exception as error:
            return Output.of(f"The subagent failed: {error}", is_error=True)
        return Output.of(answer.text or "The subagent finished, and said nothing.")

    async def _start_in_background(self, tasks: list[SubagentTask]) -> Output:
        known = {task.id for task in self._recorder.branch.background_tasks}
        new = [task for task in tasks if task.id not in known]
        if len(self._running) + len(new) > limits.SUBAGENT_TASKS:
            raise ToolError(f"At most {limits.SUBAGENT_TASKS} tasks can be in the background. Wait for some to report.")
        for task in new:
            await self._recorder.record(SubagentStarted(task))
        self._start_pending()
        listed = ", ".join(task.id for task in tasks)
        return Output.of(f"Started {listed}. Each result will arrive as a message. End your turn to wait for them.")

    def resume(self) -> None:
        """Continue the background tasks that a crash, a pause or a budget stopped before they had reported."""
        self._stop_error = None
        self._start_pending()

    def _start_pending(self) -> None:
        for task in self._recorder.branch.background_tasks:
            if task.id not in self._running and not self._queue.knows(f"subagent:{task.id}"):
                scope = trio.CancelScope()
                self._running[task.id] = (task, scope)
                self._nursery.start_soon(self._run_in_background, task, scope)

    async def _run_in_background(self, task: SubagentTask, scope: trio.CancelScope) -> None:
        try:
            with scope:
                output = await self._run(task)
                self._report(task, output.text)
        except trio.Cancelled:
            raise
        except BaseException as error:  # It is the parent's to raise, and must not end its stage from here.
            self._stop_error = error
            if self._diagnose:
                self._diagnose(task.agent, f"Subagent {task.id} waits for the next prompt. {error}")
        finally:
            del self._running[task.id]
            self._queue.wake()

    def _report(self, task: SubagentTask, text: str) -> None:
        self._queue.deliver(Incoming(f"subagent:{task.id}", text, sender=f"subagent {task.id} ({task.agent})"))

    def cancel(self, task_id: str) -> None:
        """Stop a background task for good, and tell the parent. Raises `InvalidInput` if it is not running."""
        if task_id not in self._running:
            raise InvalidInput(f"No subagent {task_id!r} is running.{did_you_mean(task_id, self._running)}")
        task, scope = self._running[task_id]
        self._report(task, "The user cancelled this task.")
        scope.cancel()

    async def wait(self) -> None:
        """Return when a message is queued or no task is left. Raises what stopped a task, such as a spent budget."""
        while self._running and not self._queue:
            await self._queue.changed.wait()
        if self._stop_error and not self._queue:
            raise self._stop_error

    async def halt(self) -> None:
        """Stop every background task, and return once they have ended. `resume` continues them."""
        for _, scope in self._running.values():
            scope.cancel()
        while self._running:
            await self._queue.changed.wait()
