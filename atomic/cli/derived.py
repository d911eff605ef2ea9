"""Makes a command of an operation: its positional parameters are arguments, and the rest options."""

import contextlib
import getpass
import os
import re
import sys
import typing
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Literal, TypeVar, Unpack

import click
import trio

from atomic.authoring.inputs import Parameter
from atomic.cli import output
from atomic.cli.text import render
from atomic.control.caller import Caller
from atomic.control.opening import RuntimeOptions, open_runtime
from atomic.control.runtime import Runtime
from atomic.control.table import Operation
from atomic.values.budget import Budget
from atomic.values.records import to_json
from atomic.values.type_hints import is_union

T = TypeVar("T")

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_seconds(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([smhd]?)", text.strip().lower())):
        raise ValueError(f"{text!r} is no length of time. Write 90, 90s, 10m, 2h or 1d.")
    return float(match[1]) * _UNITS[match[2]]


def _hide_password() -> None:
    """Anyone can read a process's arguments, so it starts again with the journal's URL in its environment."""
    words = sys.orig_argv
    for place, word in enumerate(words):
        url = word.removeprefix("--journal=")
        if (url != word or words[place - 1] == "--journal") and re.match(r"\w+://.*(:.*@|password=)", url):
            hidden = [sys.executable, *words[1:place], word.removesuffix(url), *words[place + 1 :]]
            os.execve(sys.executable, hidden, os.environ | {"ATOMIC_WORKFLOW_JOURNAL_PATH": url})


def _remember(ctx: click.Context, option: click.Parameter, value: Any) -> None:
    if value:
        _hide_password()
        ctx.meta[str(option.name)] = value
        if option.name == "json":
            output.reserve_stdout()


def shared_options() -> list[click.Parameter]:
    """They work before a subcommand's name and after it."""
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


def budget_options() -> list[click.Parameter]:
    return [
        click.Option(["--max-cost"], type=float, metavar="DOLLARS", help="Cap the run's cost. 0 lifts a cap."),
        click.Option(["--max-tokens"], type=int, help="Cap its tokens: input, cache writes and output."),
        click.Option(["--max-duration"], type=parse_seconds, metavar="TIME", help="Cap its working time: 90, 10m, 2h."),
    ]


def _parameters(parameter: Parameter, positional: bool) -> list[click.Parameter]:
    members = typing.get_args(parameter.kind) if is_union(parameter.kind) else (parameter.kind,)
    kind, word = members[0], parameter.name.removesuffix("_id").removeprefix("status_").replace("_", "-")
    if kind is Budget:
        return budget_options()
    choices = click.Choice(typing.get_args(kind)) if typing.get_origin(kind) is Literal else None
    parse = choices or (kind if kind in (int, float, str) else parameter.read if kind is not Any else str)
    if positional:
        metavar = word.upper() if parameter.required else f"[{word.upper()}]"
        return [click.Argument([parameter.name], required=parameter.required, type=parse, metavar=metavar)]
    shape: dict[str, Any] = {"is_flag": True} if kind is bool else {"type": parse, "required": parameter.required}
    return [click.Option([f"--{word}", parameter.name], help=f"{parameter.description}.", **shape)]


def parameters_of(operation: Operation, *, without: tuple[str, ...] = ()) -> list[click.Parameter]:
    chosen = (each for each in operation.parameters if each.name not in without)
    return [made for each in chosen for made in _parameters(each, each.name in operation.positional)] + shared_options()


def arguments_of(values: dict[str, Any]) -> dict[str, Any]:
    """An operation's arguments, from click's values."""
    given = {name: value for name, value in values.items() if value is not None}
    if caps := {name: given.pop(f"max_{name}") for name in ("cost", "tokens", "duration") if f"max_{name}" in given}:
        given["budget"] = Budget(**caps)
    if given.get("run_id") == "all" and "all" in given:
        given |= {"run_id": None, "all": True}
    return given


@contextlib.asynccontextmanager
async def users_runtime(**options: Unpack[RuntimeOptions]) -> AsyncIterator[Runtime]:
    """The runtime as the person at the command line has it."""
    meta = click.get_current_context().meta
    options = {
        "journal": meta.get("journal"),
        "packages": meta.get("packages", ()),
        "on_diagnostic": lambda source, message: output.tell(f"{source}: {message}"),
        **options,
    }
    async with open_runtime(recover=False, **options) as runtime:
        name = "unknown"
        with contextlib.suppress(KeyError, OSError):
            name = getpass.getuser()
        yield Runtime(runtime.host, Caller(f"user:{name}", whole_project=True))


def with_runtime(work: Callable[[Runtime], Awaitable[T]], **options: Unpack[RuntimeOptions]) -> T:
    async def main() -> T:
        async with users_runtime(**options) as runtime:
            return await work(runtime)

    return trio.run(main)


def reply(value: object) -> None:
    if output.wants_json():
        output.print_json(to_json(value))
    else:
        output.show(render(value))


def command_for(operation: Operation) -> click.Command:
    def callback(**values: Any) -> None:
        async def ask(runtime: Runtime) -> Any:
            call = operation(runtime, **arguments_of(values))
            if not operation.streams:
                return await call
            async with call as items:
                async for item in items:
                    output.print_json(to_json(item))

        if operation.streams:
            output.reserve_stdout()
            with_runtime(ask)
            return
        reply(result := with_runtime(ask))
        if getattr(result, "failed_runs", None):
            raise SystemExit(1)

    lines = " Prints one JSON value on each line." if operation.streams else ""
    return click.Command(operation.name, callback=callback, params=parameters_of(operation), help=operation.doc + lines)
