"""Reads an operation's arguments from words, in the same way on the command line and after a chat's `/workflow`."""

import json
import os
import re
import shlex
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import click

from atomic.authoring.definition import Workflow
from atomic.authoring.inputs import Parameter, read_inputs
from atomic.control.table import OPERATIONS, Operation
from atomic.values import limits
from atomic.values.budget import Budget
from atomic.values.errors import InvalidInput
from atomic.values.terminal import one_line
from atomic.values.type_hints import is_union

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SHELL_WORD = re.compile(r"""(?:[^\s"'\\]|\\.|"(?:[^"\\]|\\.)*"|'[^']*')+(?!\S)""", re.DOTALL)
_BEFORE_JSON = re.compile(r"(?:[\w-]+=)?(?=[\[{])")


def split(text: str) -> list[str]:
    """Return the words of a command as a shell makes them, except that JSON needs no quotes around it."""
    words = []
    while text := text.lstrip():
        end = _end_of_json_word(text)
        if end:
            words.append(text[:end])
        else:
            word = _SHELL_WORD.match(text)
            if not word:
                raise InvalidInput(f"A quote is not closed in {one_line(text, 40)}")
            words += shlex.split(word[0])
            end = word.end()
        text = text[end:]
    return words


def _end_of_json_word(text: str) -> int | None:
    """Return where the JSON list or object that starts the text ends. It may come after `name=`."""
    prefix = _BEFORE_JSON.match(text)
    if not prefix:
        return None
    try:
        return json.JSONDecoder().raw_decode(text, prefix.end())[1]
    except (ValueError, RecursionError):
        return None


def parse_seconds(text: str) -> float:
    """Return the seconds in a length of time such as `90`, `10m` or `1d`. Raises `ValueError` for any other text."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([smhd]?)", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is no length of time. Write 90, 90s, 10m, 2h or 1d.")
    return float(match[1]) * _UNITS[match[2]]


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


def own_parameters(operation: Operation, *, without: tuple[str, ...] = ()) -> list[click.Parameter]:
    """Return the arguments and options that stand for an operation's parameters."""
    made = []
    for parameter in operation.parameters:
        if parameter.name not in without:
            made += _click_parameters(parameter, positional=parameter.name in operation.positional)
    return made


def arguments_of(values: dict[str, Any]) -> dict[str, Any]:
    """Return an operation's arguments, from the values that click has read."""
    given = {name: value for name, value in values.items() if value is not None}
    caps = {name: given.pop(f"max_{name}") for name in ("cost", "tokens", "duration") if f"max_{name}" in given}
    if caps:
        given["budget"] = Budget(**caps)
    if given.get("run_id") == "all" and "all" in given:
        given |= {"run_id": None, "all": True}
    return given


def from_file_option() -> click.Option:
    """Return the option whose values `read_input_files` takes."""
    text = "Read an input from a file, or with - from standard input. It may be repeated."
    return click.Option(["--from-file"], multiple=True, metavar="INPUT=FILE", help=text)


def read_input_files(given: Sequence[str], cwd: Path, *, has_standard_input: bool = True) -> list[str]:
    """Return an `input=text` word for each `input=file`, for `read_inputs`. Raises `InvalidInput`."""
    words = []
    for assignment in given:
        name, _, path = assignment.partition("=")
        if not name or not path or "\0" in path:
            raise InvalidInput(f"--from-file takes an input and a file, as in prompt=ticket.md, not {assignment!r}.")
        if path != "-":
            words.append(f"{name}={_text_in(cwd / os.path.expanduser(path), path)}")
        elif has_standard_input:
            words.append(f"{name}={_text_in(0, 'Standard input')}")
            has_standard_input = False
        else:
            raise InvalidInput(f"There is no standard input left for {name}. Name a file.")
    return words


def _text_in(file: Path | int, name: str) -> str:
    try:
        with open(file, encoding="utf-8-sig", closefd=isinstance(file, Path)) as opened:
            text = opened.read(limits.STANDARD_INPUT_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"{name} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise InvalidInput(f"{name} is not UTF-8 text. Save it as UTF-8, or give its path as the input.") from None
    if "\0" in text:
        raise InvalidInput(f"{name} is binary or UTF-16. Save it as UTF-8, or give its path as the input.")
    if len(text) > limits.STANDARD_INPUT_BYTES:
        raise InvalidInput(f"{name} is over {limits.STANDARD_INPUT_BYTES // 2**20} MiB. Give its path as the input.")
    if not text.strip():
        raise InvalidInput(f"{name} is empty.")
    return text


def parse_operation(operation: Operation, words: Sequence[str]) -> dict[str, Any]:
    """Return an operation's arguments, from words as its command takes them. Raises `InvalidInput` with the usage."""
    return _parse(operation.name, own_parameters(operation), words)


def parse_run(workflow: Workflow[Any], words: Sequence[str], cwd: Path) -> tuple[dict[str, Any], dict[str, object]]:
    """Read the words after `run`, which begin with the name by which `workflow` was found.

    Return the other arguments of `Runtime.run`, and the inputs. An option that has the name of one of the workflow's
    inputs is that input. Raises `InvalidInput`.
    """
    input_names = {each.name for each in workflow.inputs}
    parameters = [
        parameter
        for parameter in own_parameters(OPERATIONS["run"], without=("inputs",))
        if isinstance(parameter, click.Argument) or parameter.name not in input_names
    ]
    parameters.append(click.Argument(["inputs"], nargs=-1, type=click.UNPROCESSED))
    if "from_file" not in input_names:
        parameters.append(from_file_option())
    arguments = _parse("run", parameters, words, ignore_unknown_options=True)
    from_files = read_input_files(arguments.pop("from_file", ()), cwd, has_standard_input=False)
    inputs = read_inputs(workflow.inputs, [*arguments.pop("inputs"), *from_files])
    return arguments, inputs


def _parse(name: str, parameters: list[click.Parameter], words: Sequence[str], **settings: Any) -> dict[str, Any]:
    command = click.Command(name, context_settings=settings, params=parameters, add_help_option=False)
    try:
        return arguments_of(command.make_context(name, list(words)).params)
    except click.UsageError as error:
        usage = " ".join(command.collect_usage_pieces(click.Context(command)))
        raise InvalidInput(f"{error.format_message()}\nUsage: /workflow {name} {usage}") from None
