"""A workflow's inputs: how they are declared, checked, and read from typed words."""

import inspect
import json
import operator
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from atomic.values.checking import check
from atomic.values.errors import InvalidDefinition, InvalidInput
from atomic.values.spelling import did_you_mean
from atomic.values.storable import check_expansion
from atomic.values.type_hints import describe, is_union

REQUIRED: Any = inspect.Parameter.empty


@attrs.frozen
class Parameter:
    name: str
    kind: Any
    default: Any = REQUIRED
    description: str = ""
    bounds: tuple[tuple[str, Any], ...] = ()
    """Pairs such as `("ge", 1)`."""

    @property
    def required(self) -> bool:
        return self.default is REQUIRED

    @property
    def item(self) -> "Parameter | None":
        """For a list, which may be given as one word for each item."""
        members = typing.get_args(self.kind) if is_union(self.kind) else (self.kind,)
        kinds = [each for each in members if each is not type(None)]
        if len(kinds) == 1 and describe(kinds[0]) == "a list":
            return Parameter(self.name, (*typing.get_args(kinds[0]), Any)[0])
        return None

    def accept(self, given: object) -> Any:
        check_expansion(given)
        value = check(given, self.kind, f"Input {self.name}")
        for name, bound in self.bounds if value is not None else ():
            if not getattr(operator, name)(value, bound):
                raise InvalidInput(f"Input {self.name} must be {_BOUNDS[name].format(bound)}, not {value}.")
        return value

    def read(self, text: str) -> object:
        """The value that typed text stands for. Text stays as it was typed wherever the type allows that."""
        if self.kind is not Any:
            members = typing.get_args(self.kind) if is_union(self.kind) else (self.kind,)
            if bool in members and text.lower() in _BOOLEANS:
                return _BOOLEANS[text.lower()]
            try:
                check(text, self.kind, self.name)
            except InvalidInput:
                pass
            else:
                return text
        try:
            return json.loads(text, parse_constant=str)
        except (ValueError, RecursionError):
            return text


class Bounds:
    """Limits a number, as in `Annotated[int, Bounds(ge=1)]`. Those of pydantic and msgspec work too."""

    def __init__(self, *, ge: Any = None, gt: Any = None, le: Any = None, lt: Any = None) -> None:
        self.ge, self.gt, self.le, self.lt = ge, gt, le, lt


def _bounds_in(notes: Sequence[object]) -> tuple[tuple[str, Any], ...]:
    notes = [inner for note in notes for inner in (note, *getattr(note, "metadata", ()))]
    return tuple(
        (name, bound) for note in notes for name in _BOUNDS if (bound := getattr(note, name, None)) is not None
    )


_BOUNDS = {"ge": "{} or more", "gt": "more than {}", "le": "{} or less", "lt": "less than {}"}
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}


def parameters_of(function: Callable[..., Any], hints: Mapping[str, Any], workflow: str) -> tuple[Parameter, ...]:
    """`Annotated[int, "How many"]` describes an input. One without a type takes its default's."""
    declared = list(inspect.signature(function).parameters.values())
    if not declared or any(each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in declared[1:]):
        raise InvalidDefinition(f"Workflow {workflow!r} must take the context, and then only named inputs.")
    parameters = []
    for each in declared[1:]:
        kind = hints.get(each.name, type(each.default) if isinstance(each.default, str | int | float) else Any)
        kind, *notes = typing.get_args(kind) if typing.get_origin(kind) is typing.Annotated else (kind,)
        description = next((note for note in notes if isinstance(note, str)), "")
        parameters.append(Parameter(each.name, kind, each.default, description, _bounds_in(notes)))
    return tuple(parameters)


def check_inputs(parameters: Sequence[Parameter], given: Mapping[str, object], workflow: str) -> dict[str, Any]:
    """Reports every mistake at once."""
    if not isinstance(given, Mapping):
        raise InvalidInput(f"The inputs of workflow {workflow!r} must map names to values.")
    names = [parameter.name for parameter in parameters]
    problems = [f"There is no input {name!r}.{did_you_mean(name, names)}" for name in given if name not in names]
    inputs = {}
    for parameter in parameters:
        try:
            if parameter.name in given:
                inputs[parameter.name] = parameter.accept(given[parameter.name])
            elif parameter.required:
                problems.append(f"Input {parameter.name} is required: {describe(parameter.kind)}.")
            else:
                inputs[parameter.name] = parameter.default
        except InvalidInput as error:
            problems.append(str(error))
    if problems:
        raise InvalidInput("\n".join([f"Workflow {workflow!r} cannot start.", *problems]))
    return inputs


def read_inputs(parameters: Sequence[Parameter], words: Sequence[str]) -> dict[str, object]:
    """Inputs from `name=value`, `--name=value`, `--name value` and `--flag` words, or one JSON object."""
    known = {parameter.name: parameter for parameter in parameters}
    given: dict[str, object] = {}
    rest = list(words)
    while rest:
        word = rest.pop(0)
        if word.lstrip().startswith("{"):
            try:
                found = json.loads(word)
            except (ValueError, RecursionError) as error:
                raise InvalidInput(f"The inputs are not valid JSON: {error}") from None
        else:
            name, equals, text = word.removeprefix("--").partition("=")
            name = name if name in known else name.replace("-", "_")
            parameter = known.get(name) or Parameter(name, Any)
            if not equals and not word.startswith("--"):
                raise InvalidInput(f"{word!r} is no input. Write name=value.")
            if not equals and (parameter.kind is bool or name not in known):
                text = "true"
            elif not equals and not rest:
                raise InvalidInput(f"Input {name} needs a value: {describe(parameter.kind)}.")
            elif not equals:
                text = rest.pop(0)
            found = {name: parameter.read(text)}
            if (item := parameter.item) and not text.lstrip().startswith("[") and found[name] is not None:
                earlier = given.pop(name) if isinstance(given.get(name), list) else []
                found = {name: [*typing.cast("list[object]", earlier), item.read(text)]}
        if twice := sorted(found.keys() & given.keys()):
            raise InvalidInput(f"Input {twice[0]} is given twice.")
        given |= found
    return given


def inputs_help(name: str, description: str, parameters: Sequence[Parameter]) -> str:
    """A workflow's inputs as the flags that `read_inputs` takes."""
    flags = {}
    for each in parameters:
        value = "" if each.kind is bool else f"={each.name.upper().replace('-', '_')}"
        usual = "required" if each.required else "optional" if each.default is None else f"default: {each.default!r}"
        flags[f"--{each.name.replace('_', '-')}{value}"] = (
            f"{each.description} [{describe(each.kind)}; {usual}]".strip()
        )
    width = max(map(len, flags), default=0)
    lines = [f"  {flag:<{width}}  {text}" for flag, text in flags.items()] or ["  None."]
    return "\n".join([f"{name}: {description}" if description else name, "", "Inputs:", *lines])
