"""The commands that one agent has running."""

import itertools
import math
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal

import attrs
import trio

from atomic.agent.tools.command_output import CommandOutput
from atomic.agent.tools.workspace import Workspace
from atomic.system.groups import Group, read_until
from atomic.system.processes import Processes
from atomic.values import limits
from atomic.values.errors import InvalidInput
from atomic.values.secrets import hide_keys
from atomic.values.spelling import did_you_mean

Status = Literal["running", "exited", "cancelled", "timed_out", "failed"]

_MOST_REMEMBERED = 100
_FEEDING_PATIENCE = 10
_UNATTENDED = {"GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0", "PAGER": "cat", "GIT_PAGER": "cat", "TERM": "dumb"}


@attrs.define(eq=False)
class Task:
    """A command, with all that it started. It runs until the last of them has ended."""

    command: str
    output: CommandOutput
    background: bool
    timeout: float | None
    id: str = ""
    """Empty until it is in the background."""
    status: Status = "running"
    exit_code: int | None = None
    """That of the shell, and not of what it left running."""
    error: str | None = None
    """Why it could not run."""
    started: trio.Event = attrs.Factory(trio.Event)
    returned: trio.Event = attrs.Factory(trio.Event)
    """The shell has exited, though what it started may go on."""
    ended: trio.Event = attrs.Factory(trio.Event)
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    stdin: trio.abc.SendStream | None = None
    waiters: int = 0

    @property
    def outcome(self) -> str:
        return {
            "running": "is running",
            "exited": f"exited with status {self.exit_code}",
            "cancelled": "was cancelled",
            "timed_out": f"timed out after {self.timeout or 0:g} seconds, and was stopped",
            "failed": f"could not run: {self.error}",
        }[self.status]

    @property
    def summary(self) -> str:
        return f"{self.id} {self.outcome}: {hide_keys(self.command)[:200]}"

    async def stop(self) -> None:
        self.scope.cancel()
        with trio.CancelScope(shield=True):
            await self.ended.wait()


@attrs.define(eq=False)
class Tasks:
    _workspace: Workspace
    _processes: Processes
    _nursery: trio.Nursery
    _output_folder: Path
    _env: Mapping[str, str] = attrs.Factory(dict)
    on_end: Callable[[Task], object] | None = None
    """Called when a background command ends, unless it was cancelled or `wait` is about to report it."""
    _running: set[Task] = attrs.field(factory=set, init=False)
    _listed: dict[str, Task] = attrs.field(factory=dict, init=False)
    _numbers: "itertools.count[int]" = attrs.field(factory=lambda: itertools.count(1), init=False)

    def start(
        self,
        command: str,
        *,
        background: bool = True,
        timeout: float | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> Task:
        if background and len(self._running) >= limits.RUNNING_COMMANDS:
            raise InvalidInput(f"{limits.RUNNING_COMMANDS} commands are already running. Wait for one, or cancel it.")
        output = CommandOutput(self._output_folder, progress, self._workspace.sandbox.secret_values())
        task = Task(command, output, background, timeout)
        self._nursery.start_soon(self._supervise, task)
        self._running.add(task)
        if background:
            self._enlist(task)
        return task

    def list(self) -> Sequence[Task]:
        """The background commands, and those that left something running, oldest first."""
        return [*self._listed.values()]

    def get(self, id: str) -> Task:
        if id not in self._listed:
            hint = did_you_mean(id, self._listed) or " Tasks do not outlast a quit or a restart."
            raise InvalidInput(f"There is no task {id!r}.{hint}")
        return self._listed[id]

    async def wait(self, id: str, timeout: float | None = None) -> Task:
        """Returns when the task ends or the time is up. Cancelling leaves the task running."""
        task = self.get(id)
        task.waiters += 1
        try:
            with trio.move_on_after(math.inf if timeout is None else timeout):
                await task.ended.wait()
        finally:
            task.waiters -= 1
        return task

    async def feed(self, id: str, text: str, *, close: bool = False) -> Task:
        """Writes to the task's standard input."""
        task = self.get(id)
        await task.started.wait()
        if not task.stdin:
            raise InvalidInput(f"{id} takes no input.")
        try:
            with trio.fail_after(_FEEDING_PATIENCE):
                await task.stdin.send_all(text.encode(errors="replace"))
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            raise InvalidInput(f"{id} {task.outcome}, and its input is closed.") from None
        except (trio.TooSlowError, trio.BusyResourceError):
            raise InvalidInput(f"{id} is not reading its input, and may have got only a part of this.") from None
        if close:
            await task.stdin.aclose()
        return task

    async def cancel(self, id: str) -> Task:
        """Returns once its processes are gone."""
        task = self.get(id)
        await task.stop()
        return task

    async def halt(self) -> None:
        """Stops every command, and returns once their processes are gone, even if it is cancelled."""
        running = [*self._running]
        for task in running:
            task.scope.cancel()
        for task in running:
            await task.stop()

    def _enlist(self, task: Task) -> None:
        task.id = f"task-{next(self._numbers)}"
        self._listed[task.id] = task
        for old in [other for other in self._listed.values() if other.ended.is_set()][:-_MOST_REMEMBERED]:
            del self._listed[old.id]

    async def _supervise(self, task: Task) -> None:
        status: Status = "cancelled"
        try:
            try:
                with task.scope:
                    status = await self._run(task)
            finally:
                await self._disarm(task)
                await task.output.flush()
        except Exception as error:  # A command's failure is its result, and must not end the agent.
            status, task.error = "failed", str(error)
        finally:
            task.status = status
            self._running.remove(task)
            for event in (task.started, task.returned, task.ended):
                event.set()
        if self.on_end and task.background and status != "cancelled" and not task.waiters:
            self.on_end(task)

    async def _disarm(self, task: Task) -> None:
        sandbox = self._workspace.sandbox
        if note := await sandbox.disarm() + sandbox.hint(task.exit_code):
            await task.output.add(note.encode())

    async def _run(self, task: Task) -> Status:
        async with self._processes.open(
            await self._workspace.sandbox.confine(self._processes, task.command),
            cwd=self._workspace.cwd,
            env={**self._workspace.sandbox.environment(), **_UNATTENDED, **self._env},
            stdin=subprocess.PIPE if task.background else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            task.stdin = process.stdin
            task.started.set()
            group, sinks = Group(process), {process.stdout: task.output.add}
            with trio.move_on_after(task.timeout or math.inf) as deadline:
                task.exit_code = await read_until(process.wait, sinks)
                if not task.background:
                    deadline.deadline = math.inf
                    with trio.move_on_after(0.1) as settling:  # The sandbox's own process ends just after the shell.
                        await read_until(group.emptied, sinks)
                    if not settling.cancelled_caught:
                        return "exited"
                    task.output.progress = None
                    self._enlist(task)
                    await self._disarm(task)
                task.returned.set()
                await read_until(group.emptied, sinks)
            return "timed_out" if deadline.cancelled_caught else "exited"
