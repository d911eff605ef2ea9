"""The table of operations.

An operation is a function in `operations/`, marked with `@operation` or `@subscription`. Its signature is the request,
its return type the reply, and its docstring the help. Every adapter is derived from that one declaration.
"""

import functools
import importlib
import inspect
import pkgutil
import typing
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import msgspec

from atomic.authoring.inputs import Parameter, parameters_of
from atomic.journal.codec import as_json
from atomic.values.budget import Budget, BudgetJson
from atomic.values.checking import json_schema
from atomic.values.errors import InvalidInput
from atomic.values.records import Json, camel, from_json, to_json
from atomic.values.spelling import did_you_mean
from atomic.values.type_hints import describe


class Operation(msgspec.Struct, frozen=True, dict=True, eq=False):
    """One row of the table. It reads a request from JSON, writes one as JSON, and describes both."""

    name: str
    function: Callable[..., Any]
    """The operation as a method: its first parameter is the runtime."""
    mutates: bool = False
    streams: bool = False
    internal: bool = False
    """Atomic's processes ask it of each other, and no adapter offers it."""

    @property
    def doc(self) -> str:
        """The help text."""
        return inspect.getdoc(self.function) or ""

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        return typing.get_type_hints(self.function, include_extras=True)

    @functools.cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """The fields of the request."""
        return parameters_of(self.function, self._hints, self.name)

    @property
    def positional(self) -> list[str]:
        """The parameters that a command takes as arguments. The rest are options."""
        declared = list(inspect.signature(self.function).parameters.values())[1:]
        return [each.name for each in declared if each.kind is each.POSITIONAL_OR_KEYWORD]

    def arguments(self, params: Json) -> dict[str, Any]:
        """Return the keyword arguments of a JSON request. `null` is the same as leaving a field out."""
        if not isinstance(params, Mapping):
            raise InvalidInput(f"{self.name} takes a JSON object.")
        known = {camel(parameter.name): parameter for parameter in self.parameters}
        given = {name: value for name, value in params.items() if value is not None}
        if unknown := given.keys() - known.keys():
            name = min(unknown)
            raise InvalidInput(f"{self.name} has no field {name!r}.{did_you_mean(name, known)}")
        for name, parameter in known.items():
            if parameter.required and name not in given:
                raise InvalidInput(f"{self.name} needs {name}: {parameter.description or describe(parameter.kind)}.")
        return {known[name].name: from_json(value, known[name].kind, name) for name, value in given.items()}

    def request(self, *args: Any, **kwargs: Any) -> dict[str, Json]:
        """Return the JSON request for a call in Python."""
        bound = inspect.signature(self.function).bind(None, *args, **kwargs).arguments
        given = list(bound.items())[1:]
        return {camel(name): to_json(value) if isinstance(value, Budget) else as_json(value) for name, value in given}

    def reply(self, data: Json) -> Any:
        """Return a JSON reply, or one item of a subscription, as its Python type."""
        kind = self._hints["return"]
        return from_json(data, typing.get_args(kind)[0] if self.streams else kind, "reply")

    def schema(self) -> dict[str, Json]:
        """Return the JSON Schema of each field of the request."""
        fields = {}
        for parameter in self.parameters:
            kind = parameter.kind
            members = typing.get_args(kind)
            if len(members) == 2 and type(None) in members:  # An optional field is simply left out.
                kind = members[0]
            described = {"description": parameter.description} if parameter.description else {}
            fields[camel(parameter.name)] = json_schema(BudgetJson if kind is Budget else kind) | described
        return fields

    def __call__(self, runtime: object, **arguments: Any) -> Any:
        """Call the runtime's method of this name, which also works on a runtime that is a client of another."""
        return getattr(runtime, self.function.__name__)(**arguments)


_PACKAGE = "atomic.control.operations"
_EVERYDAY_MODULES = ("inspection", "launching", "steering", "forking")


def _modules_of_operations() -> Iterator[str]:
    """Yield the name of each module in `operations/`, with those that most commands use first."""
    for name in _EVERYDAY_MODULES:
        yield f"{_PACKAGE}.{name}"
    for module in pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__):
        if module.name not in _EVERYDAY_MODULES:
            yield f"{_PACKAGE}.{module.name}"


class _Table(MutableMapping[str, Operation]):
    """The operations by name. Looking one up imports the modules of operations only until one of them declares it."""

    def __init__(self) -> None:
        self._declared: dict[str, Operation] = {}

    def __getitem__(self, name: str) -> Operation:
        if name not in self._declared:
            for module in _modules_of_operations():
                importlib.import_module(module)
                if name in self._declared:
                    break
        return self._declared[name]

    def __setitem__(self, name: str, operation: Operation) -> None:
        self._declared[name] = operation

    def __delitem__(self, name: str) -> None:
        del self._declared[name]

    def __iter__(self) -> Iterator[str]:
        """Go through all the names. Prompts list them, so the order must not depend on which was used first."""
        for module in _modules_of_operations():
            importlib.import_module(module)
        return iter(sorted(self._declared, key=lambda name: self._declared[name].function.__module__))

    def __len__(self) -> int:
        return sum(1 for _name in self)


OPERATIONS = _Table()


def find_operation(name: object) -> Operation:
    """Return the operation of this name. Raises `InvalidInput` if there is none."""
    if not isinstance(name, str) or name not in OPERATIONS:
        raise InvalidInput(f"There is no operation {name!r}.{did_you_mean(name, OPERATIONS)}")
    return OPERATIONS[name]
