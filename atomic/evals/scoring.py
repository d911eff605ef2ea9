"""Scores a trial by a command or a function. A small run of its own records the score, and may ask a model."""

import hashlib
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
import trio

from atomic.actors.journal_writer import in_thread
from atomic.agent.services import Services
from atomic.authoring.context import Context
from atomic.authoring.definition import Workflow
from atomic.authoring.discovery.loading import Loader
from atomic.control.views import RunView
from atomic.evals.trials import Case
from atomic.journal.codec import as_json
from atomic.sandbox.confinement import Sandbox
from atomic.system.processes import shell_argv
from atomic.values import limits
from atomic.values.errors import InvalidInput
from atomic.values.spelling import did_you_mean

_PARAMETERS = ("result", "expected", "inputs", "case", "cwd", "run", "ctx")
"""What a score function can ask for, by the names of its parameters."""
_KEPT_CHARACTERS = 2000


@attrs.frozen
class ScoreFunction:
    """The user's function of `--score`."""

    file: Path
    function: Callable[..., Any]
    parameters: tuple[str, ...]
    version: str
    """A hash of its file."""

    @classmethod
    def load(cls, target: str, cwd: Path) -> "ScoreFunction":
        """Import `file.py:function`. Raises `InvalidInput` if it is not there, or asks for something unknown."""
        path, _, name = target.rpartition(":")
        if not (path and name.isidentifier()):
            raise InvalidInput(f"--score takes file.py:function, and not {target!r}.")
        file = (cwd / Path(path).expanduser()).resolve()
        if not file.is_file():
            raise InvalidInput(f"--score names {file}, which is no file.")
        names = vars(Loader().load(file))
        if not callable(names.get(name)):
            functions = [each for each, value in names.items() if inspect.isfunction(value)]
            raise InvalidInput(f"{path} has no function {name!r}.{did_you_mean(name, functions)}")
        parameters = []
        for each in inspect.signature(names[name]).parameters.values():
            if each.name in _PARAMETERS:
                parameters.append(each.name)
            elif each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
                known = ", ".join(_PARAMETERS)
                raise InvalidInput(f"{target} has the parameter {each.name!r}. A score function takes any of: {known}.")
        if "ctx" in parameters and not inspect.iscoroutinefunction(names[name]):
            raise InvalidInput(f"{target} takes ctx, so it must be an `async def` function.")
        return cls(file, names[name], tuple(parameters), hashlib.sha256(file.read_bytes()).hexdigest()[:16])

    async def why_failed(self, offered: dict[str, object]) -> str | None:
        """Call the function, and return why the trial fails, or `None` if it passes."""
        arguments = {name: offered[name] for name in self.parameters}
        try:
            if inspect.iscoroutinefunction(self.function):
                passed = await self.function(**arguments)
            else:
                passed = await trio.to_thread.run_sync(lambda: self.function(**arguments), abandon_on_cancel=True)
        except AssertionError as error:
            return str(error)[:_KEPT_CHARACTERS] or "An assertion of the score function failed."
        if passed not in (True, False):
            raise InvalidInput(f"A score function must return True or False, and this one returned {passed!r}.")
        return None if passed else "The score function returned False."


@attrs.frozen
class Scorer:
    """An eval's `--check` and `--score`, of which it has at least one."""

    _services: Services
    check: str | None
    function: ScoreFunction | None

    @property
    def version(self) -> str:
        """What changes when the score function's file is edited."""
        return self.function.version if self.function else ""

    @property
    def reads_expected(self) -> bool:
        """Whether the function judges the result against `expected`, which is then not compared as well."""
        return self.function is not None and "expected" in self.function.parameters

    def sandbox_in(self, folder: Path) -> Sandbox:
        """Return the sandbox of the check. It blocks, and raises `Blocked` if this machine has none."""
        sandbox = Sandbox(self._services.settings, folder, self._services.hidden)
        sandbox.require()
        return sandbox

    def workflow_for(self, run: RunView, case: Case, failure: str | None) -> Workflow[str | None]:
        """Return a workflow that, in a trial's folder, gives the reason why the trial fails, or `None` if it passes.

        `failure` is that of the check. The check is no step, or all that it builds would be recorded as a change.
        """

        async def score(ctx: Context, version: str) -> str | None:
            async def judge() -> str | None:
                assert self.function
                offered = {"result": run.result, "expected": case.expected, "inputs": run.inputs, "case": case.name}
                return await self.function.why_failed(offered | {"cwd": ctx.cwd, "run": run, "ctx": ctx})

            if failure is not None or self.function is None:
                return failure
            if "ctx" in self.function.parameters:  # It takes steps of its own.
                return await judge()
            return await ctx.tool("score", judge)

        return Workflow(name="eval-score", description="Scores a trial of an eval.", function=score)

    async def why_check_failed(self, run: RunView, case: Case, folder: Path) -> str | None:
        """Run the check in a trial's folder, and return why it failed, or `None` if it passed or there is none."""
        if self.check is None:
            return None
        sandbox = await in_thread(self.sandbox_in, folder)
        trial = {"case": case.name, "inputs": run.inputs, "expected": case.expected, "result": as_json(run.result)}
        with trio.move_on_after(limits.CHECK_SECONDS):
            done = await sandbox.run(
                self._services.processes,
                shell_argv(self.check),
                env={"ATOMIC_CASE": case.name},
                input=json.dumps(trial, ensure_ascii=False) + "\n",
            )
            if done.exit_code == 0:
                return None
            output = "\n".join(stream.strip() for stream in (done.stdout, done.stderr) if stream.strip())
            return f"The check exited with status {done.exit_code}.\n{output[-_KEPT_CHARACTERS:]}".strip()
        return f"The check had not finished after {limits.CHECK_SECONDS:g} seconds."
