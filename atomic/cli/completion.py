"""Completion in the user's shell: of commands and options, and of workflows, their inputs, runs and stages."""

import contextlib
import io
import os
from collections.abc import Awaitable, Callable
from pathlib import Path

import click
from click.shell_completion import CompletionItem, get_completion_class

from atomic.cli import output
from atomic.cli.derived import with_runtime
from atomic.control.runtime import Runtime
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.terminal import one_line, printable

_SHELLS = ("bash", "zsh", "fish")

Finder = Callable[[Runtime, click.Context], Awaitable[dict[str, str]]]
"""Returns the words that an argument may be, with their descriptions, given the arguments before it."""


@click.command()
@click.argument("shell", type=click.Choice(_SHELLS), required=False)
@click.pass_context
def completion(ctx: click.Context, shell: str | None) -> None:
    """Print the script with which a shell completes commands, workflows, inputs, runs and stages.

    \b
    bash:  atomic completion bash > ~/.atomic-completion.bash, and source that in ~/.bashrc
    zsh:   atomic completion zsh > ~/.atomic-completion.zsh, and source that in ~/.zshrc, after compinit
    fish:  atomic completion fish > ~/.config/fish/completions/atomic.fish
    """
    completer = get_completion_class(shell or Path(os.environ.get("SHELL", "")).name)
    if completer is None:
        raise InvalidInput(f"Name your shell, which is one of {', '.join(_SHELLS)}: atomic completion bash")
    script = completer(ctx.find_root().command, {}, "atomic", "_ATOMIC_COMPLETE").source()
    output.result(script, {"script": script})


async def _workflows(runtime: Runtime, _ctx: click.Context) -> dict[str, str]:
    return {each.name: each.description for each in (await runtime.list_workflows()).workflows}


async def _inputs(runtime: Runtime, ctx: click.Context) -> dict[str, str]:
    """Return the inputs of a workflow that has a name. A file's are not known, since a Tab must not run its code."""
    for found in (await runtime.list_workflows()).workflows:
        if found.name == ctx.params.get("workflow"):
            return {f"--{each.name.replace('_', '-')}": each.description for each in found.inputs}
    return {}


async def _runs(runtime: Runtime, _ctx: click.Context) -> dict[str, str]:
    return {run.run_id[:8]: f"{run.name} {run.status}" for run in await runtime.list_runs()}


async def _stages(runtime: Runtime, ctx: click.Context) -> dict[str, str]:
    run_id = ctx.params.get("run_id") or ctx.params.get("run")
    if not isinstance(run_id, str):
        return {}
    return {node.name: node.status for node in await runtime.get_stages(run_id)}


async def _models(runtime: Runtime, _ctx: click.Context) -> dict[str, str]:
    return {model["fullId"]: "" for model in await runtime.list_models()}


_FINDERS: dict[str, Finder] = {
    "workflow": _workflows,
    "inputs": _inputs,
    "run": _runs,
    "run_id": _runs,
    "stage": _stages,
    "stage_id": _stages,
    "step": _stages,
    "from_step": _stages,
    "model": _models,
}
"""By the name of a command's parameter."""


def _find(finder: Finder, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
    """Return the finder's words that start with what is typed. An error or a print here would garble the prompt."""
    printed = io.StringIO()
    with ctx.scope(cleanup=False), contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        try:
            found = with_runtime(lambda runtime: finder(runtime, ctx))
        except AtomicError:
            return []
    return [
        CompletionItem(word, help=printable(one_line(description.partition("\n")[0], 70)))
        for word, description in found.items()
        if word.startswith(incomplete) and _is_plain(word)
    ]


def _is_plain(word: str) -> bool:
    """Tell whether a word needs no quotes. Bash inserts a completion as it is, and a model may have named a step."""
    return all(character.isalnum() or character in "-_./:@+" for character in word)


class _Found(click.ParamType):  # type: ignore[type-arg]
    """Text that is completed by a finder, or else as a file's name."""

    name = "text"

    def __init__(self, finder: Finder | None) -> None:
        self._finder = finder

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        found = _find(self._finder, ctx, incomplete) if self._finder else []
        if found or self._finder in (_runs, _stages, _models):
            return found
        return [CompletionItem(incomplete, type="file")]


def add_completions(command: click.Command) -> None:
    """Make a command's arguments complete. It is only for a process that completes, and never runs the command."""
    for parameter in command.params:
        if parameter.type in (click.STRING, click.UNPROCESSED):
            parameter.type = _Found(_FINDERS.get(str(parameter.name)))
    if any(parameter.name == "inputs" for parameter in command.params):
        complete_options = command.shell_complete

        def complete_flags(ctx: click.Context, incomplete: str) -> list[CompletionItem]:
            return [*_find(_inputs, ctx, incomplete), *complete_options(ctx, incomplete)]

        command.shell_complete = complete_flags  # type: ignore[method-assign]
