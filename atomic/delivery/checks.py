"""Runs the command that says whether an agent's work is right, and words a failure for the agent."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

import attrs

from atomic.actors.branch import current_step
from atomic.authoring.results import ShellResult, StageResult
from atomic.authoring.tools import shell_failure
from atomic.delivery.results import CheckFailed
from atomic.delivery.steps import DeliverySteps
from atomic.sandbox.allow_list import Network
from atomic.sandbox.setting import Mode
from atomic.system.processes import shell_argv
from atomic.values import limits
from atomic.values.checking import check
from atomic.values.command_text import without_colours
from atomic.values.errors import InvalidInput
from atomic.values.plurals import counted
from atomic.values.secrets import hide_keys

_TIMED_OUT = 124
"""The exit status that `timeout` gives."""
_KEPT_CHARACTERS = 8000
"""How much of the end of each stream is recorded, and shown to the agent."""

_REPAIR = """\
{failure}

Find the cause, and fix it. Never get past the check by weakening it: do not delete, skip or loosen a test, or \
special-case its inputs. Then answer again as you were first asked to, for all of your work."""


@attrs.frozen
class Check:
    """A shell command that passes when work is right. It has the rights of the agent whose work it runs."""

    command: str
    sandbox: Mode | None = None
    network: Network | None = None
    secrets: Sequence[str] = ()
    timeout: float | None = None

    async def ask_until_passed(
        self, steps: DeliverySteps, ask: Callable[[str], Awaitable[StageResult[Any]]], text: str, cwd: Path, rounds: int
    ) -> StageResult[Any]:
        """Give an agent a prompt, and then each failure of the command, and return the answer after which it passed.

        That answer has the usage and the diffs of all the rounds. Raises `CheckFailed` after the last round.
        """
        answer = await ask(text)
        name = f"check {answer.stage}"
        folder = answer.worktree or cwd
        for _ in range(rounds - 1):
            ran = await self.run(steps, name, folder)
            if ran.exit_code == 0:
                return answer
            repair = await ask(repair_prompt(self.describe(ran)))
            diff = None if repair.diff is None else (answer.diff or "") + repair.diff
            answer = attrs.evolve(repair, usage=answer.usage + repair.usage, diff=diff)

        def give_up(ran: ShellResult) -> CheckFailed:
            message = f"Stage {answer.stage!r} did not pass its check in {counted(rounds, 'round')}."
            failure = shell_failure(name, self.command, ran)
            return CheckFailed(f"{message} {failure}", answer.text, ran.exit_code, ran.stdout, ran.stderr)

        await self.run(steps, name, folder, give_up)
        return answer

    async def run(
        self, steps: DeliverySteps, name: str, folder: Path, give_up: Callable[[ShellResult], Exception] | None = None
    ) -> ShellResult:
        """Run it as a step, and return its exit status and the end of its output. Running out of time is a failure.

        `give_up` makes an error of a failure. The step itself raises that, so that a resume runs the command again.
        """
        steps.tools.require_bash(name)

        async def work() -> ShellResult:
            result = await self._run_confined(steps, folder)
            if result.exit_code and give_up:
                raise give_up(result)
            return result

        options = (self.sandbox, self.network, self.secrets, self.timeout, give_up is None)
        return await steps.take(name, work, folder, asked=self.command, writes=True, options=options)

    async def _run_confined(self, steps: DeliverySteps, folder: Path) -> ShellResult:
        limit = limits.CHECK_SECONDS if self.timeout is None else self.timeout
        with steps.parts.lifecycle.deadline(limit):
            done = await steps.confinement.run(
                current_step().index,
                shell_argv(self.command),
                folder,
                mode=self.sandbox,
                network=self.network,
                secrets=self.secrets,
            )
            return ShellResult(done.exit_code, done.stdout[-_KEPT_CHARACTERS:], done.stderr[-_KEPT_CHARACTERS:])
        return ShellResult(_TIMED_OUT, "", f"It was stopped, because it had not finished after {limit:g} seconds.")

    def describe(self, failed: ShellResult) -> str:
        """Return what a failed run of the command printed, with a sentence before it."""
        streams = (hide_keys(without_colours(stream)).strip() for stream in (failed.stdout, failed.stderr))
        output = "\n".join(filter(None, streams))
        return f"`{self.command}` exits with status {failed.exit_code}. Its output ends:\n\n{output or '(no output)'}"


def check_command(given: object, name: str) -> str | None:
    """Return the option `name` if it is a command or `None`. Raises `InvalidInput` for one that would always pass."""
    command: str | None = check(given, str | None, name)
    if command is not None and not command.strip():
        raise InvalidInput(f"{name} is empty. Give a shell command, or None for no check.")
    return command


def repair_prompt(failure: str) -> str:
    """Return the prompt that gives a failure back to the agent."""
    return _REPAIR.format(failure=failure)
