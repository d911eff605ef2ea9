"""Runs one agent's shell commands, and keeps track of those in the background."""

import contextlib
import itertools
import math
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal

import attrs
import trio

from atomic.agent.tools.command_output import CommandOutput
from atomic.agent.tools.consent import SandboxCheck
from atomic.sandbox.confinement import Sandbox
from atomic.system.groups import ProcessGroup, read_until
from atomic.system.processes import Processes
from atomic.values import limits
from atomic.values.errors import InvalidInput
from atomic.values.secrets import hide_keys
from atomic.values.spelling import did_you_mean

Status = Literal["running", "exited", "cancelled", "timed_out", "failed"]

_ENDED_TASKS_KEPT = 100
_FEED_SECONDS = 10
_SANDBOX_EXIT_SECONDS = 0.1
"""The sandbox's own process ends just after the shell. What outlasts this time was left running by the command."""
_NO_TERMINAL_ENV = {
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "TERM": "dumb",
}


@attrs.define(eq=False)
class ShellTask:
    """A command, with all that it started. It runs until the last of them has ended."""

    command: str
    output: CommandOutput
    background: bool
    timeout: float | None
    id: str = ""
    """It is empty until the task is in the background."""
    status: Status = "running"
    exit_code: int | None = None
    """The exit status of the shell, and not of what it left running."""
    error: str | None = None
    """Why it could not run."""
    started: trio.Event = attrs.Factory(trio.Event)
    returned: trio.Event = attrs.Factory(trio.Event)
    """Is set when the shell has exited, though what it started may go on."""
    ended: trio.Event = attrs.Factory(trio.Event)
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    stdin: trio.abc.SendStream | None = None
    waiters: int = 0
    """How many calls of `Tasks.wait` are waiting for it."""

    @property
    def outcome(self) -> str:
        """The status in words that follow the task's name, such as "is running"."""
        return {
            "running": "is running",
            "exited": f"exited with status {self.exit_code}",
            "cancelled": "was cancelled",
            "timed_out": f"timed out after {self.timeout or 0:g} seconds, and was stopped",
            "failed": f"could not run: {self.error}",
        }[self.status]

    @property
    def summary(self) -> str:
        """One line with the id, the outcome and the start of the command."""
        return f"{self.id} {self.outcome}: {hide_keys(self.command)[:200]}"

    async def stop(self) -> None:
        """Stop the command, and return once its processes are gone, even if the caller is cancelled."""
        self.scope.cancel()
        with trio.CancelScope(shield=True):
            await self.ended.wait()


@attrs.define(eq=False)
class Tasks:
    """The shell commands of one agent and its subagents. They end when the agent closes."""

    _cwd: Path
    _sandbox: Sandbox
    _sandbox_check: SandboxCheck
    _processes: Processes
    _nursery: trio.Nursery
    _output_folder: Path
    _env: Mapping[str, str]
    on_end: Callable[[ShellTask], object] | None = None
    """Called when a background command ends, unless it was cancelled or `wait` is about to report it."""
    in_background: Callable[[ShellTask], contextlib.AbstractAsyncContextManager[object]] = contextlib.nullcontext
    """Gives a block that lasts for as long as a command runs with no tool call waiting for it."""
    _running: set[ShellTask] = attrs.field(factory=set, init=False)
    _listed: dict[str, ShellTask] = attrs.field(factory=dict, init=False)
    _numbers: "itertools.count[int]" = attrs.field(factory=lambda: itertools.count(1), init=False)

    def start(
        self,
        command: str,
        *,
        background: bool = True,
        timeout: float | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> ShellTask:
        """Start a command in the sandbox, and return at once. A failure to run it becomes the task's status.

        It is stopped after `timeout` seconds. `progress` is given its output as it comes. Only a command in the
        `background` has an id and takes input. Raises `InvalidInput` if too many are running.
        """
        if background and len(self._running) >= limits.RUNNING_COMMANDS:
            raise InvalidInput(f"{limits.RUNNING_COMMANDS} commands are already running. Wait for one, or cancel it.")
        output = CommandOutput(self._output_folder, progress, self._sandbox.secret_values())
        task = ShellTask(command, output, background, timeout)
        self._nursery.start_soon(self._supervise, task)
        self._running.add(task)
        if background:
            self._add_to_list(task)
        return task

    def list(self) -> Sequence[ShellTask]:
        """Return the background commands, and those that left something running, oldest first."""
        return [*self._listed.values()]

    def get(self, id: str) -> ShellTask:
        """Return the task with this id. Raises `InvalidInput` if there is none."""
        if id not in self._listed:
            hint = did_you_mean(id, self._listed) or " Tasks do not outlast a quit or a restart."
            raise InvalidInput(f"There is no task {id!r}.{hint}")
        return self._listed[id]

    async def wait(self, id: str, timeout: float | None = None) -> ShellTask:
        """Return the task when it has ended, or after `timeout` seconds. Cancelling the wait leaves it running."""
        task = self.get(id)
        task.waiters += 1
        try:
            with trio.move_on_after(math.inf if timeout is None else timeout):
                await task.ended.wait()
        finally:
            task.waiters -= 1
        return task

    async def feed(self, id: str, text: str, *, close: bool = False) -> ShellTask:
        """Write to a task's standard input, end that input if `close` is set, and return the task.

        Raises `InvalidInput` if the task takes no input, has closed it or does not read it.
        """
        task = self.get(id)
        await task.started.wait()
        if not task.stdin:
            raise InvalidInput(f"{id} takes no input.")
        try:
            with trio.fail_after(_FEED_SECONDS):
                await task.stdin.send_all(text.encode(errors="replace"))
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            raise InvalidInput(f"{id} {task.outcome}, and its input is closed.") from None
        except (trio.TooSlowError, trio.BusyResourceError):
            raise InvalidInput(f"{id} is not reading its input, and may have got only a part of this.") from None
        if close:
            await task.stdin.aclose()
        return task

    async def cancel(self, id: str) -> ShellTask:
        """Stop a task, and return it once its processes are gone."""
        task = self.get(id)
        await task.stop()
        return task

    async def halt(self) -> None:
        """Stop every command, and return once their processes are gone, even if the caller is cancelled."""
        running = [*self._running]
        for task in running:
            task.scope.cancel()
        for task in running:
            await task.stop()

    def _add_to_list(self, task: ShellTask) -> None:
        task.id = f"task-{next(self._numbers)}"
        self._listed[task.id] = task
        ended = [other for other in self._listed.values() if other.ended.is_set()]
        for old in ended[:-_ENDED_TASKS_KEPT]:
            del self._listed[old.id]

    async def _supervise(self, task: ShellTask) -> None:
        """Run a task, and announce its end however that comes."""
        status: Status = "cancelled"
        try:
            try:
                with task.scope:
                    async with contextlib.AsyncExitStack() as while_running:
                        status = await self._run(task, while_running)
            finally:
                await self._check_sandbox(task)
                await task.output.flush()
        except Exception as error:  # A command's failure is its result, and must not end the agent.
            status = "failed"
            task.error = str(error)
        finally:
            task.status = status
            self._running.remove(task)
            for event in (task.started, task.returned, task.ended):
                event.set()
        if self.on_end and task.background and status != "cancelled" and not task.waiters:
            self.on_end(task)

    async def _check_sandbox(self, task: ShellTask) -> None:
        """Disable any git hooks that the command added, and add the sandbox's notes to its output."""
        note = await self._sandbox.disarm()
        note += self._sandbox.explain(task.output.text(), task.exit_code)
        if note:
            await task.output.add(note.encode())

    async def _run(self, task: ShellTask, while_running: contextlib.AsyncExitStack) -> Status:
        if task.background:
            await while_running.enter_async_context(self.in_background(task))
        await self._sandbox_check.require()
        async with self._processes.open(
            await self._sandbox.confine(self._processes, self._nursery, task.command),
            cwd=self._cwd,
            env={**self._sandbox.environment(), **_NO_TERMINAL_ENV, **self._env},
            stdin=subprocess.PIPE if task.background else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            task.stdin = process.stdin
            task.started.set()
            group = ProcessGroup(process)
            sinks = {process.stdout: task.output.add}
            with trio.move_on_after(task.timeout or math.inf) as deadline:
                task.exit_code = await read_until(process.wait, sinks)
                if not task.background:
                    deadline.deadline = math.inf
                    with trio.move_on_after(_SANDBOX_EXIT_SECONDS) as settling:
                        await read_until(group.emptied, sinks)
                    if not settling.cancelled_caught:
                        return "exited"
                    # The command left something running, which goes on as a background task.
                    task.output.progress = None
                    await while_running.enter_async_context(self.in_background(task))
                    self._add_to_list(task)
                    await self._check_sandbox(task)
                task.returned.set()
                await read_until(group.emptied, sinks)
            if deadline.cancelled_caught:
                return "timed_out"
            return "exited"
