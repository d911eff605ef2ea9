"""Makes a command of an operation: its positional parameters are arguments, and the rest options."""

import contextlib
import getpass
import os
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, TypeVar, Unpack

import click
import trio

from atomic.cli import output
from atomic.cli.replies import render
from atomic.control.command_words import arguments_of as arguments_of
from atomic.control.command_words import budget_options as budget_options
from atomic.control.command_words import own_parameters
from atomic.control.command_words import parse_seconds as parse_seconds
from atomic.control.opening import RuntimeOptions, open_runtime
from atomic.control.runtime import Runtime
from atomic.control.table import Operation
from atomic.values.records import to_json

T = TypeVar("T")


def _hide_password() -> None:
    """Start again with the journal's URL in the environment if it has a password, since anyone can read arguments."""
    words = sys.orig_argv
    for place, word in enumerate(words):
        url = word.removeprefix("--journal=")
        names_journal = url != word or words[place - 1] == "--journal"
        if names_journal and re.match(r"\w+://.*(:.*@|password=)", url):
            hidden = [sys.executable, *words[1:place], word.removesuffix(url), *words[place + 1 :]]
            os.execve(sys.executable, hidden, os.environ | {"ATOMIC_WORKFLOW_JOURNAL_PATH": url})


def _remember(ctx: click.Context, option: click.Parameter, value: Any) -> None:
    """Keep a shared option's value where every subcommand finds it."""
    if value:
        _hide_password()
        ctx.meta[str(option.name)] = value
        if option.name == "json" and not ctx.resilient_parsing:  # Completions go to the real standard output.
            output.reserve_stdout()


def _shared_option(names: list[str], **settings: Any) -> click.Option:
    return click.Option(names, callback=_remember, expose_value=False, is_eager=True, **settings)


def json_option() -> click.Option:
    """Return `--json`, which every command takes."""
    return _shared_option(["--json"], is_flag=True, help="Print one JSON value, and nothing else.")


def journal_option() -> click.Option:
    """Return `--journal`, whose value `chosen_journal` gives."""
    return _shared_option(["--journal"], metavar="PATH_OR_URL", help="The journal to use.")


def shared_options() -> list[click.Parameter]:
    """Return the options that work both before a subcommand's name and after it."""
    packages = _shared_option(
        ["-e", "--extension", "packages"], multiple=True, metavar="PACKAGE", help="Use a package this once."
    )
    return [json_option(), journal_option(), packages]


def chosen_journal() -> str | None:
    """Return the journal that `--journal` named, if it was given."""
    journal: str | None = click.get_current_context().meta.get("journal")
    return journal


def extra_packages() -> Sequence[str]:
    """Return the packages that `--extension` named."""
    packages: Sequence[str] = click.get_current_context().meta.get("packages", ())
    return packages


def parameters_of(operation: Operation, *, without: tuple[str, ...] = ()) -> list[click.Parameter]:
    """Return the arguments and options of an operation's command, with the shared options last."""
    return own_parameters(operation, without=without) + shared_options()


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"


@contextlib.asynccontextmanager
async def users_runtime(**options: Unpack[RuntimeOptions]) -> AsyncIterator[Runtime]:
    """Open a runtime that acts for the person at the command line, as the shared options describe it."""
    options = {
        "journal": chosen_journal(),
        "packages": extra_packages(),
        "on_diagnostic": lambda source, message: output.tell(f"{source}: {message}"),
        **options,
    }
    async with open_runtime(recover=False, **options) as runtime:
        yield runtime.acting_as(f"user:{_user_name()}").for_whole_project()


def with_runtime(work: Callable[[Runtime], Awaitable[T]], **options: Unpack[RuntimeOptions]) -> T:
    """Start Trio, do the work on the user's runtime, and return its result."""

    async def main() -> T:
        async with users_runtime(**options) as runtime:
            return await work(runtime)

    return trio.run(main)


def reply(value: object) -> None:
    """Print an operation's reply, as text or with `--json` as JSON."""
    if output.wants_json():
        output.print_json(to_json(value))
    else:
        output.show(render(value))


def command_for(operation: Operation) -> click.Command:
    """Return the command that calls an operation and prints its reply, or each item of a subscription."""

    def print_reply(**values: Any) -> None:
        result = with_runtime(lambda runtime: operation(runtime, **arguments_of(values)))
        reply(result)
        if getattr(result, "failed_runs", None):
            raise SystemExit(1)

    def print_items(**values: Any) -> None:
        async def subscribe(runtime: Runtime) -> None:
            async with operation(runtime, **arguments_of(values)) as items:
                async for item in items:
                    output.print_json(to_json(item))

        output.reserve_stdout()
        with_runtime(subscribe)

    params = parameters_of(operation)
    if operation.streams:
        text = f"{operation.doc} Prints one JSON value on each line."
        return click.Command(operation.name, callback=print_items, params=params, help=text)
    return click.Command(operation.name, callback=print_reply, params=params, help=operation.doc)
