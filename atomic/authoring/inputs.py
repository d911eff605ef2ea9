"""A workflow's inputs: how they are declared, checked, and read from typed words."""

import inspect
import json
import operator
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from atomic.values.checking import check
from atomic.values.errors import InvalidDefinition, InvalidInput
from atomic.values.spelling import did_you_mean
from atomic.values.storable import check_expansion
from atomic.values.type_hints import describe, is_union

REQUIRED: Any = inspect.Parameter.empty
"""The default of an input that has none."""

_BOUNDS = {"ge": "{} or more", "gt": "more than {}", "le": "{} or less", "lt": "less than {}"}
"""How an error words each bound, by the name of its comparison in `operator`."""
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}


def _union_members(kind: Any) -> tuple[Any, ...]:
    return typing.get_args(kind) if is_union(kind) else (kind,)


class Parameter(msgspec.Struct, frozen=True):
    """One input of a workflow, or one argument of an operation. `kind` is its type."""

    name: str
    kind: Any
    default: Any = REQUIRED
    description: str = ""
    bounds: tuple[tuple[str, Any], ...] = ()
    """Pairs such as `("ge", 1)`."""

    @property
    def required(self) -> bool:
        """Whether it has no default."""
        return self.default is REQUIRED

    @property
    def item(self) -> "Parameter | None":
        """If it is a list, which may be typed as one word for each item, the parameter that describes an item."""
        kinds = [each for each in _union_members(self.kind) if each is not type(None)]
        if len(kinds) != 1 or describe(kinds[0]) != "a list":
            return None
        arguments = typing.get_args(kinds[0])
        return Parameter(self.name, arguments[0] if arguments else Any)

    def accept(self, given: object) -> Any:
        """Return a value as this input's type. Raises `InvalidInput` if it does not fit or is out of bounds."""
        check_expansion(given)
        value = check(given, self.kind, f"Input {self.name}")
        if value is None:
            return None
        for name, bound in self.bounds:
            if not getattr(operator, name)(value, bound):
                raise InvalidInput(f"Input {self.name} must be {_BOUNDS[name].format(bound)}, not {value}.")
        return value

    def read(self, text: str) -> object:
        """Return the value that typed text stands for. It stays text if the type allows, and is otherwise JSON."""
        if self.kind is not Any:
            if bool in _union_members(self.kind) and text.lower() in _BOOLEANS:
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
    """Limits a workflow's numeric input, as in `rounds: Annotated[int, Bounds(ge=1, le=10)] = 3`.

    A launch with a value outside the bounds raises `InvalidInput`. The bounds of pydantic's `Field` and msgspec's
    `Meta` work in the same place.

    Args:
        ge: The value must be this or more.
        gt: It must be more than this.
        le: It must be this or less.
        lt: It must be less than this.
    """

    def __init__(self, *, ge: Any = None, gt: Any = None, le: Any = None, lt: Any = None) -> None:
        self.ge = ge
        self.gt = gt
        self.le = le
        self.lt = lt


def _bounds_in(notes: Sequence[object]) -> tuple[tuple[str, Any], ...]:
    """Return the bounds among the extra arguments of an `Annotated`."""
    bounds = []
    for note in notes:
        for holder in (note, *getattr(note, "metadata", ())):  # Pydantic's `Field` keeps its bounds in `metadata`.
            for name in _BOUNDS:
                bound = getattr(holder, name, None)
                if bound is not None:
                    bounds.append((name, bound))
    return tuple(bounds)


def parameters_of(function: Callable[..., Any], hints: Mapping[str, Any], workflow: str) -> tuple[Parameter, ...]:
    """Return the inputs that a function declares after its first parameter, given its resolved annotations.

    `Annotated[int, "How many"]` describes an input. One with no annotation has its default's type, if that is a
    string, a number or a boolean. Raises `InvalidDefinition` unless every input can be passed by name.
    """
    declared = list(inspect.signature(function).parameters.values())
    if not declared or any(each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in declared[1:]):
        raise InvalidDefinition(f"Workflow {workflow!r} must take the context, and then only named inputs.")
    parameters = []
    for each in declared[1:]:
        if each.name in hints:
            kind = hints[each.name]
        elif isinstance(each.default, str | int | float):
            kind = type(each.default)
        else:
            kind = Any
        notes: list[object] = []
        if typing.get_origin(kind) is typing.Annotated:
            kind, *notes = typing.get_args(kind)
        description = next((note for note in notes if isinstance(note, str)), "")
        parameters.append(Parameter(each.name, kind, each.default, description, _bounds_in(notes)))
    return tuple(parameters)


def check_inputs(parameters: Sequence[Parameter], given: Mapping[str, object], workflow: str) -> dict[str, Any]:
    """Return every input with its declared type or its default. Raises one `InvalidInput` for all the mistakes."""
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
    """Return the inputs that a command line gives. They are not yet checked against their types.

    A word may be `name=value`, `--name=value`, `--name` with its value in the next word, `--flag`, or a JSON object.
    A list may be given as JSON, or by repeating its name. Raises `InvalidInput` if a word cannot be read.
    """
    known = {parameter.name: parameter for parameter in parameters}
    given: dict[str, object] = {}
    rest = list(words)
    while rest:
        if rest[0].lstrip().startswith("{"):
            found = _read_object(rest.pop(0))
        else:
            parameter, text = _take_assignment(rest, known)
            value = parameter.read(text)
            item = parameter.item
            if item and value is not None and not text.lstrip().startswith("["):
                value = [item.read(text)]
                earlier = given.get(parameter.name)
                if isinstance(earlier, list):
                    value = earlier + value
                    del given[parameter.name]
            found = {parameter.name: value}
        repeated = found.keys() & given.keys()
        if repeated:
            raise InvalidInput(f"Input {min(repeated)} is given twice.")
        given |= found
    return given


def _read_object(word: str) -> dict[str, object]:
    try:
        inputs: dict[str, object] = json.loads(word)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"The inputs are not valid JSON: {error}") from None
    return inputs


def _take_assignment(words: list[str], known: Mapping[str, Parameter]) -> tuple[Parameter, str]:
    """Remove one input's words from the front of the list, and return its parameter and the text of its value."""
    word = words.pop(0)
    name, equals, text = word.removeprefix("--").partition("=")
    if name not in known:
        name = name.replace("-", "_")
    parameter = known.get(name) or Parameter(name, Any)  # `check_inputs` reports an unknown name.
    if equals:
        return parameter, text
    if not word.startswith("--"):
        raise InvalidInput(f"{word!r} is no input. Write name=value.")
    if parameter.kind is bool or name not in known:
        return parameter, "true"
    if not words:
        raise InvalidInput(f"Input {name} needs a value: {describe(parameter.kind)}.")
    return parameter, words.pop(0)


def inputs_help(name: str, description: str, parameters: Sequence[Parameter]) -> str:
    """Return a workflow's help text, which lists its inputs as the flags that `read_inputs` takes."""
    flags = {}
    for each in parameters:
        flag = "--" + each.name.replace("_", "-")
        if each.kind is not bool:
            flag += "=" + each.name.upper().replace("-", "_")
        if each.required:
            default = "required"
        elif each.default is None:
            default = "optional"
        else:
            default = f"default: {each.default!r}"
        flags[flag] = f"{each.description} [{describe(each.kind)}; {default}]".strip()
    width = max(map(len, flags), default=0)
    lines = [f"  {flag:<{width}}  {text}" for flag, text in flags.items()] or ["  None."]
    heading = f"{name}: {description}" if description else name
    return "\n".join([heading, "", "Inputs:", *lines])
