"""The `bash` and `tasks` tools."""

from typing import Annotated, Literal

import msgspec

from atomic.agent.tools.file_text import refuse_copied_mark
from atomic.agent.tools.protocol import Call, Output, ToolError
from atomic.agent.tools.tasks import ShellTask, Tasks
from atomic.agent.tools.truncation import require_at_least
from atomic.values import limits
from atomic.values.errors import InvalidInput


class Shell(msgspec.Struct, frozen=True):
    """The tools that run commands. The model is sent each method's docstring."""

    commands: Tasks

    async def bash(
        self,
        call: Call,
        command: str,
        timeout: Annotated[float | None, "Seconds: 600, or none in the background."] = None,
        background: Annotated[bool, "Return a task id at once."] = False,
    ) -> Output:
        """Run a command in a new shell in the working folder, with no terminal or input. A sandbox may refuse writes
        elsewhere. To stop what a call left running, use tasks, not kill.
        """
        require_at_least(0, timeout=timeout)
        refuse_copied_mark(command, call.messages)
        if background:
            return await self._start_in_background(command, timeout)
        task = self.commands.start(
            command, background=False, timeout=timeout or limits.COMMAND_SECONDS, progress=call.progress
        )
        try:
            await task.returned.wait()
        except BaseException:
            await task.stop()
            raise
        return _result(task)

    async def _start_in_background(self, command: str, timeout: float | None) -> Output:
        try:
            task = self.commands.start(command, timeout=timeout)
        except InvalidInput as error:
            raise ToolError(str(error)) from None
        await task.started.wait()
        if task.error:
            raise ToolError(f"The command {task.outcome}")
        return Output.of(f"Started {task.id}. Follow it with the tasks tool.", details={"taskId": task.id})

    async def tasks(
        self,
        call: Call,
        action: Literal["list", "wait", "feed", "cancel"],
        id: str = "",
        timeout: Annotated[float, "Seconds to wait."] = 30,
        text: Annotated[str, "Input to feed, with its newline."] = "",
        close: Annotated[bool, "End the input."] = False,
    ) -> Output:
        """Manage background commands, and get their new output."""
        require_at_least(0, timeout=timeout)
        try:
            match action:
                case "list":
                    summaries = "\n".join(task.summary for task in self.commands.list())
                    return Output.of(summaries or "There are no tasks.")
                case "wait":
                    task = await self.commands.wait(id, timeout)
                case "feed":
                    refuse_copied_mark(text, call.messages)
                    task = await self.commands.feed(id, text, close=close)
                case "cancel":
                    task = await self.commands.cancel(id)
        except InvalidInput as error:
            raise ToolError(str(error)) from None
        text = _with_note(task.output.take(), f"{task.id} {task.outcome}.")
        if action == "wait" and timeout > 0 and task.status == "running":
            return Output.of(text, details={"waiting": True})  # Waiting again then does not count as a repeated call.
        return Output.of(text)


def _with_note(text: str, note: str) -> str:
    if not text:
        return f"[{note}]"
    return text.removesuffix("\n") + f"\n[{note}]"


def _result(task: ShellTask) -> Output:
    """Return the result of a foreground command whose shell has exited or been stopped."""
    text = task.output.take()
    details = {"exitCode": task.exit_code}
    if task.exit_code == 0:
        return Output.of(text or "[No output.]", details=details)
    if task.exit_code is None:
        outcome = task.outcome.rstrip(".")
    else:
        outcome = f"exited with status {task.exit_code}"
    return Output.of(_with_note(text, f"The command {outcome}."), is_error=True, details=details)
