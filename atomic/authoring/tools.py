"""Takes the steps of `ctx.tool` and `ctx.shell`."""

import functools
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from atomic.actors.branch import current_branch, current_step
from atomic.actors.parts import RunParts
from atomic.actors.steps import Steps, value_of
from atomic.actors.tool import DEFAULT_POLICY, ToolNode, ToolPolicy
from atomic.authoring.options import FailureMode, PathLike, ShellOptions, ToolOptions, refuse_unknown, seconds, whole
from atomic.authoring.results import Outcome, ShellResult
from atomic.fork.fingerprints import Fingerprints
from atomic.journal.codec import LenientCodec
from atomic.journal.file_events import WorktreeOpened
from atomic.journal.state import RunState
from atomic.journal.step_data import StepDetails
from atomic.values.checking import check
from atomic.values.command_text import without_colours
from atomic.values.errors import InvalidInput, ShellFailed, StepCancelled
from atomic.values.records import Json, dump
from atomic.values.secrets import error_text, hide_keys

_SHOWN_LINES = 20
_SHOWN_BYTES = 1800
"""Of each stream of a failed command. Both then fit in the notice that a chat gets of a failed run."""


def _policy(options: ToolOptions) -> ToolPolicy:
    """Return the retries and limits that a tool's options ask for. Raises `InvalidInput` if one is wrong."""
    refuse_unknown(options, ToolOptions, "ctx.tool")
    timeout = options.get("timeout")
    return ToolPolicy(
        retries=whole(options.get("retries", 0), "retries", 0),
        backoff=seconds(options.get("backoff", DEFAULT_POLICY.backoff), "backoff"),
        timeout=None if timeout is None else seconds(timeout, "timeout"),
        on_interrupt=check(options.get("on_interrupt", "retry"), Literal["retry", "ask"], "on_interrupt"),
    )


def _network_of(name: str, options: ShellOptions) -> bool | list[str] | None:
    """Return a shell step's `network` option. Raises `InvalidInput` if it is wrong, or could not be kept to."""
    if options.get("network") is None:
        return None
    from atomic.sandbox.allow_list import check_network  # A workflow without commands never loads this.

    network: bool | list[str] = check(options["network"], bool | list[str], f"Step {name!r}: network")
    check_network(network, f"Step {name!r}: network")
    if options.get("sandbox") is False:
        raise InvalidInput(f"Step {name!r}: network needs the sandbox, so it cannot go with sandbox=False.")
    return network


def asked_of(function: Callable[..., Any], args: tuple[object, ...], codec: LenientCodec) -> Json:
    """Return a call's encoded arguments, with those that a `partial` holds, or `None` if it has none."""
    keywords: dict[str, object] = {}
    while isinstance(function, functools.partial):
        args = (*function.args, *args)
        keywords = function.keywords | keywords
        function = function.func
    if keywords:
        args = (*args, keywords)
    return [codec.encode(each) for each in args] or None


def place_of(state: RunState, folder: Path) -> str:
    """Return a name for a folder that is the same in a run and in its fork, which has its own project and worktrees."""
    path = str(folder)
    root = state.created.cwd
    if path != root:
        for tree in state.files.worktrees.values():
            if folder.is_relative_to(tree.path) and not Path(root).is_relative_to(tree.path):
                return "worktree" + path.removeprefix(tree.path)
    return path.removeprefix(root)


class Tools:
    """Takes the tool nodes and the shell steps of one run."""

    def __init__(self, parts: RunParts, steps: Steps, fingerprints: Fingerprints) -> None:
        self._steps = steps
        self._recorder = parts.recorder
        self._lifecycle = parts.lifecycle
        self._activity = parts.activity
        self._services = parts.services
        self._files = parts.files
        self._fingerprints = fingerprints

    async def call(
        self,
        name: str,
        asked: Json,
        function: Callable[..., Any],
        args: tuple[object, ...],
        failure_mode: FailureMode,
        options: ToolOptions,
        settings: object = None,
        captured: Mapping[str, object] | None = None,
        command: tuple[Path, str] | None = None,
        details: StepDetails | None = None,
    ) -> Any:
        """Take a tool node, and return its result, or an `Outcome` if `failure_mode` is `return`.

        Where the function is Atomic's own, a fork compares `settings` in place of its source and captured values.
        `captured` are then those among them that an edit of the workflow may not change, by name.
        Such a function changes none of the run's files, unless `command` gives the folder and the words that it runs.
        `details` are recorded with the step's start.
        """
        if type(name) is not str or not callable(function):
            raise InvalidInput(
                f"Write ctx.tool(name, function, *args), with the function not yet called. Got {name!r}."
            )
        if failure_mode != "raise":
            check(failure_mode, FailureMode, "failure_mode")
        policy = _policy(options) if options else DEFAULT_POLICY
        branch = current_branch("tool", name)

        def make() -> ToolNode:
            recipe = self._recipe(function, args, options, settings)
            step = ToolNode(
                branch,
                self._recorder,
                self._lifecycle,
                self._services,
                self._steps.ask_person,
                function=function,
                args=args,
                policy=policy,
                recipe=recipe,
                files=self._files if settings is None or command else None,
                command=command,
            )
            step.details = details
            return step

        named_trees = self._worktrees_named_in(asked) if self._recorder.state.files.worktrees else ()
        node = await self._steps.perform(branch, branch.key("tool", name), asked, make)
        for tree in named_trees:
            if not os.path.exists(tree.path):
                self._recorder.record(msgspec.structs.replace(tree, at=self._recorder.clock(), removed=True))
        if self._steps.trial:
            values = captured or {f"argument {number}": each for number, each in enumerate(args, 1)}
            recipe = functools.partial(self._recipe, function, args, options, settings)
            self._steps.trial.replayed(node, function, values, recipe)
        codec = branch.frame.codec
        if failure_mode == "raise":
            return codec.decode(value_of(node, codec))
        cached = self._steps.was_replayed(node)
        try:
            value = value_of(node, codec)
        except StepCancelled:
            raise
        except Exception as error:
            return Outcome(ok=False, value=None, error=error, attempts=node.attempts, cached=cached)
        return Outcome(ok=True, value=codec.decode(value), error=None, attempts=node.attempts, cached=cached)

    def _worktrees_named_in(self, asked: Json) -> list[WorktreeOpened]:
        """Return the existing worktrees whose paths a step is given. If one is gone after it, the run removed it."""
        request = dump(asked).decode()
        trees = self._recorder.state.files.worktrees
        return [tree for path, tree in trees.items() if path in request and os.path.exists(path)]

    def _recipe(
        self, function: Callable[..., Any], args: tuple[object, ...], options: ToolOptions, settings: object
    ) -> str:
        if settings is None:
            return self._fingerprints.of_call(function, args, options)
        return self._fingerprints.of_settings(settings, options)

    def require_bash(self, name: str) -> None:
        """Raise `InvalidInput` unless the run may take this step, which runs a command."""
        if not self._recorder.state.created.tool_limit.allows("bash"):
            raise InvalidInput(
                f"Step {name!r} runs a command, and the session that launched this run has no bash tool. "
                "Launch the workflow from a session that has it, or with: atomic run"
            )

    async def shell(
        self, name: str, command: str | Sequence[PathLike], cwd: Path, mode: FailureMode, options: ShellOptions
    ) -> Any:
        """Take a shell step, which is a tool node that runs the command."""
        refuse_unknown(options, ShellOptions, "ctx.shell")
        state = self._recorder.state
        services = self._services
        self.require_bash(name)
        words = command if isinstance(command, str) else [os.fspath(word) for word in command]
        folder = cwd / (options.get("cwd") or "")
        variables = check(options.get("env") or {}, dict[str, str], "env")
        text = options.get("input")
        sandbox = options.get("sandbox")
        network = _network_of(name, options)

        async def run() -> ShellResult:
            from atomic.actors.command_log import command_log  # A workflow without commands never loads these.
            from atomic.actors.confinement import RunConfinement
            from atomic.system.processes import shell_argv
            from atomic.workspace.worktree_environment import environment_in

            argv = shell_argv(words)
            if sandbox or network is not None:
                confinement = RunConfinement(self._recorder, self._activity, services)
                done = await confinement.run(
                    current_step().index, argv, folder, mode=sandbox or True, network=network, env=variables, input=text
                )
            else:
                env = environment_in(folder, os.environ) | variables
                async with command_log(self._recorder.state, current_step().index) as log:
                    done = await services.processes.run(argv, cwd=folder, env=env, input=text, listener=log)
            result = ShellResult(done.exit_code, hide_keys(done.stdout), hide_keys(done.stderr))
            if result.exit_code and options.get("check", True):
                raise shell_failure(name, words, result)
            return result

        policy: Any = {key: value for key, value in options.items() if key in ToolOptions.__annotations__}
        asked = LenientCodec().encode(words if text is None else {"command": words, "input": text})
        confined_by = sandbox if network is None else (sandbox, network)
        settings = (place_of(state, folder), variables, options.get("check", True), confined_by)
        captured = {"cwd": folder, **variables}
        return await self.call(name, asked, run, (), mode, policy, settings, captured, (folder, str(words)))


def shell_failure(name: str, words: str | list[str], result: ShellResult) -> ShellFailed:
    """Return the error of a step whose command failed, with the end of its output."""
    shown = words if isinstance(words, str) else shlex.join(words)
    lines = [f"Step {name!r} exited with status {result.exit_code}: {shown[:200]}"]
    for stream, output in (("stdout", result.stdout), ("stderr", result.stderr)):
        if output.strip():
            lines += [f"{stream}:", _end_of(output)]
    return ShellFailed("\n".join(lines), result.exit_code, result.stdout, result.stderr)


def _end_of(output: str) -> str:
    """Return the last lines of a failed command's stream, short enough that both streams fit in one error."""
    # Secrets are hidden before the text is cut, because half of one would no longer be recognised.
    text = error_text(without_colours(output).rstrip())
    end = "\n".join(text.split("\n")[-_SHOWN_LINES:])
    end = end.encode()[-_SHOWN_BYTES:].decode(errors="ignore")
    return end if end == text else f"[cut] {end}"
