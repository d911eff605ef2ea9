"""`ctx.tool` and `ctx.shell`."""

import functools
import os
import shlex
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import trio

from atomic.actors.steps import Steps
from atomic.actors.tool import PLAIN, ToolNode, ToolPolicy
from atomic.authoring.options import FailureMode, PathLike, ShellOptions, ToolOptions, refuse_unknown, seconds, whole
from atomic.authoring.results import Outcome, ShellResult
from atomic.fork.fingerprints import WRITES, may_write
from atomic.journal.codec import LenientCodec
from atomic.journal.events import StepFinished
from atomic.values.checking import check
from atomic.values.errors import InvalidInput, ShellFailed, StepCancelled
from atomic.values.records import Json
from atomic.values.secrets import error_text, hide_keys

_SHOWN_LINES = 20
_SHOWN_BYTES = 1800
"""Of each stream of a failed command. Both then fit in the notice that a chat gets of a failed run."""


class _Watched(ToolNode):
    """Its result waits briefly for a note of what it did to files."""

    see: Callable[[int], Awaitable[None]]

    async def run(self) -> StepFinished:
        finished = await super().run()
        try:
            await self.see(self.index)
        except trio.Cancelled:
            self.steps.settle(finished)  # Its work is done, and must not be done again.
            raise
        return finished


def _policy(options: ToolOptions) -> ToolPolicy:
    refuse_unknown(options, ToolOptions, "ctx.tool")
    timeout = options.get("timeout")
    return ToolPolicy(
        whole(options.get("retries", 0), "retries", 0),
        seconds(options.get("backoff", PLAIN.backoff), "backoff"),
        None if timeout is None else seconds(timeout, "timeout"),
        check(options.get("on_interrupt", "retry"), Literal["retry", "ask"], "on_interrupt"),
    )


def asked_of(function: Callable[..., Any], args: tuple[object, ...], codec: LenientCodec) -> Json:
    """The arguments, with those that a `partial` holds."""
    keywords: dict[str, object] = {}
    while isinstance(function, functools.partial):
        args, keywords = (*function.args, *args), function.keywords | keywords
        function = function.func
    return [codec.encode(each) for each in ((*args, keywords) if keywords else args)] or None


def place_of(steps: Steps, folder: Path) -> str:
    """A folder, named alike in a run and in its fork, which may have another project and has its own worktrees."""
    path, root = str(folder), steps.state.created.cwd
    for tree in steps.state.files.worktrees.values() if path != root else ():
        if folder.is_relative_to(tree.path) and not Path(root).is_relative_to(tree.path):
            return "worktree" + path.removeprefix(tree.path)
    return path.removeprefix(root)


async def call_tool(
    steps: Steps,
    name: str,
    asked: Json,
    function: Callable[..., Any],
    args: tuple[object, ...],
    failure_mode: FailureMode,
    options: ToolOptions,
    settings: object = None,
) -> Any:
    """`settings` stand for the function's source and captured values, where the function is Atomic's own."""
    if type(name) is not str or not callable(function):
        raise InvalidInput(f"Write ctx.tool(name, function, *args), with the function not yet called. Got {name!r}.")
    if failure_mode != "raise":
        check(failure_mode, FailureMode, "failure_mode")
    policy = _policy(options) if options else PLAIN
    branch = steps.branch("tool", name)

    def make() -> ToolNode:
        prints = steps.fingerprints
        recipe = prints.of_call(function, args, options) if settings is None else prints.of(settings, options)
        if may_write(recipe) and (see := steps.services.before_writing(steps, recipe)):
            watched = _Watched(steps, branch, function, args, policy, recipe)
            watched.see = see
            return watched
        return ToolNode(steps, branch, function, args, policy, recipe)

    node = await steps.perform(branch, branch.key("tool", name), asked, make)
    if failure_mode == "raise":
        return branch.frame.codec.decode(steps.value_of(node, branch))
    cached = node.settled <= steps.replay.version
    try:
        value = steps.value_of(node, branch)
    except StepCancelled:
        raise
    except Exception as error:
        return Outcome(False, None, error, node.attempts, cached)
    return Outcome(True, branch.frame.codec.decode(value), None, node.attempts, cached)


def _end_of(output: str) -> str:
    """Return the last lines of a failed command's stream, short enough that both streams fit in one error."""
    text = error_text(output.rstrip())  # First, because half of a secret would no longer be recognised.
    end = "\n".join(text.split("\n")[-_SHOWN_LINES:])
    end = end.encode()[-_SHOWN_BYTES:].decode(errors="ignore")
    return end if end == text else f"[cut] {end}"


async def call_shell(
    steps: Steps, name: str, command: str | Sequence[PathLike], cwd: Path, mode: FailureMode, options: ShellOptions
) -> Any:
    refuse_unknown(options, ShellOptions, "ctx.shell")
    if not steps.state.created.tool_limit.allows("bash"):
        raise InvalidInput(
            f"Step {name!r} runs a command, and the session that launched this run has no bash tool. "
            "Launch the workflow from a session that has it, or with: atomic run"
        )
    words = command if isinstance(command, str) else [os.fspath(word) for word in command]
    folder = cwd / (options.get("cwd") or "")
    extra, text = check(options.get("env") or {}, dict[str, str], "env"), options.get("input")

    async def run() -> ShellResult:
        from atomic.sandbox.confinement import Sandbox
        from atomic.system.processes import shell_argv

        services, argv = steps.services, shell_argv(words)
        if sandbox := options.get("sandbox"):
            confined = Sandbox(services.settings, folder, services.hidden, sandbox)
            done = await confined.run(services.processes, argv, env=extra, input=text)
        else:
            done = await services.processes.run(argv, cwd=folder, env=os.environ | extra, input=text)
        stdout, stderr = hide_keys(done.stdout), hide_keys(done.stderr)
        if done.exit_code and options.get("check", True):
            shown = words if isinstance(words, str) else shlex.join(words)
            lines = [f"Step {name!r} exited with status {done.exit_code}: {shown[:200]}"]
            for stream, output in (("stdout", stdout), ("stderr", stderr)):
                if output.strip():
                    lines += [f"{stream}:", _end_of(output)]
            raise ShellFailed("\n".join(lines), done.exit_code, stdout, stderr)
        return ShellResult(done.exit_code, stdout, stderr)

    policy: Any = {key: value for key, value in options.items() if key in ToolOptions.__annotations__}
    asked = LenientCodec().encode(words if text is None else {"command": words, "input": text})
    settings = WRITES, place_of(steps, folder), extra, options.get("check", True), options.get("sandbox")
    return await call_tool(steps, name, asked, run, (), mode, policy, settings)
