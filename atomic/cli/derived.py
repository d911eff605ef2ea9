"""Makes a command of an operation: its positional parameters are arguments, and the rest options."""

import contextlib
import getpass
import os
import re
import sys
import typing
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, Literal, TypeVar, Unpack

import click
import trio

from atomic.authoring.inputs import Parameter
from atomic.cli import output
from atomic.cli.text import render
from atomic.control.opening import RuntimeOptions, open_runtime
from atomic.control.runtime import Runtime
from atomic.control.table import Operation
from atomic.values.budget import Budget
from atomic.values.records import to_json
from atomic.values.type_hints import is_union

T = TypeVar("T")

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_seconds(text: str) -> float:
    """Return the seconds in a length of time such as `90`, `10m` or `1d`. Raises `ValueError` for any other text."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([smhd]?)", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is no length of time. Write 90, 90s, 10m, 2h or 1d.")
    return float(match[1]) * _UNITS[match[2]]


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
        if option.name == "json":
            output.reserve_stdout()


def shared_options() -> list[click.Parameter]:
    """Return the options that work both before a subcommand's name and after it."""
    shared: dict[str, Any] = {"callback": _remember, "expose_value": False, "is_eager": True}
    return [
        click.Option(["--json"], is_flag=True, help="Print one JSON value, and nothing else.", **shared),
        click.Option(["--journal"], metavar="PATH_OR_URL", help="The journal to use.", **shared),
        click.Option(
            ["-e", "--extension", "packages"],
            multiple=True,
            metavar="PACKAGE",
            help="Use a package this once.",
            **shared,
        ),
    ]


def extra_packages() -> Sequence[str]:
    """Return the packages that `--extension` named."""
    packages: Sequence[str] = click.get_current_context().meta.get("packages", ())
    return packages


def budget_options() -> list[click.Parameter]:
    """Return the options from which `arguments_of` makes a `budget`."""
    return [
        click.Option(["--max-cost"], type=float, metavar="DOLLARS", help="Cap the run's cost. 0 lifts a cap."),
        click.Option(["--max-tokens"], type=int, help="Cap its tokens: input, cache writes and output."),
        click.Option(["--max-duration"], type=parse_seconds, metavar="TIME", help="Cap its working time: 90, 10m, 2h."),
    ]


def _click_type(parameter: Parameter, kind: Any) -> Any:
    """Return what click needs to read a parameter's value from a word."""
    if typing.get_origin(kind) is Literal:
        return click.Choice(typing.get_args(kind))
    if kind in (int, float, str):
        return kind
    return str if kind is Any else parameter.read


def _click_parameters(parameter: Parameter, *, positional: bool) -> list[click.Parameter]:
    """Return the argument or the options that stand for one parameter of an operation."""
    kind = typing.get_args(parameter.kind)[0] if is_union(parameter.kind) else parameter.kind
    if kind is Budget:
        return budget_options()
    word = parameter.name.removesuffix("_id").removesuffix("_step").removeprefix("status_").replace("_", "-")
    click_type = _click_type(parameter, kind)
    if positional:
        metavar = word.upper() if parameter.required else f"[{word.upper()}]"
        return [click.Argument([parameter.name], required=parameter.required, type=click_type, metavar=metavar)]
    names = [f"--{word}", parameter.name]
    text = f"{parameter.description}."
    if kind is bool:
        return [click.Option(names, is_flag=True, help=text)]
    if kind == list[str]:
        return [click.Option(names, multiple=True, help=f"{text} It may be repeated.")]
    step = "STEP" if parameter.name.endswith("step") else None
    return [click.Option(names, type=click_type, required=parameter.required, metavar=step, help=text)]


def parameters_of(operation: Operation, *, without: tuple[str, ...] = ()) -> list[click.Parameter]:
    """Return the arguments and options of an operation's command, with the shared options last."""
    made = []
    for parameter in operation.parameters:
        if parameter.name not in without:
            made += _click_parameters(parameter, positional=parameter.name in operation.positional)
    return made + shared_options()


def arguments_of(values: dict[str, Any]) -> dict[str, Any]:
    """Return an operation's arguments, from the values that click has read."""
    given = {name: value for name, value in values.items() if value is not None}
    caps = {name: given.pop(f"max_{name}") for name in ("cost", "tokens", "duration") if f"max_{name}" in given}
    if caps:
        given["budget"] = Budget(**caps)
    if given.get("run_id") == "all" and "all" in given:
        given |= {"run_id": None, "all": True}
    return given


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"


@contextlib.asynccontextmanager
async def users_runtime(**options: Unpack[RuntimeOptions]) -> AsyncIterator[Runtime]:
    """Open a runtime that acts for the person at the command line, as the shared options describe it."""
    options = {
        "journal": click.get_current_context().meta.get("journal"),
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
