"""Atomic's own records as JSON: attrs classes with camelCase keys.

A class with a `tag` class variable writes it as `type`, which tells the members of a union apart.
"""

import functools
import json
import re
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, overload

import attrs
import msgspec
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from atomic.values.budget import Budget, budget_from_json, budget_to_json
from atomic.values.checking import Hook, StrictConverter, convert

Json: TypeAlias = Any
"""Data that JSON can hold. The alias marks a boundary; a record should take its place as soon as it can."""

T = TypeVar("T")


@functools.lru_cache(1024)
def camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))


def milliseconds(name: str | None = None) -> Any:
    """A field that holds seconds in Python, and whole milliseconds in JSON."""
    json = {
        "struct_hook": lambda value, _: value and value / 1000,
        "unstruct_hook": lambda value: value and round(value * 1000),
    }
    return attrs.field(default=None, metadata={"json": json | ({"rename": name} if name else {})})


class RecordConverter(StrictConverter):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register_unstructure_hook_factory(attrs.has, self._writer)
        self.register_structure_hook(Budget, lambda data, _: budget_from_json(data))
        self.register_unstructure_hook(Budget, budget_to_json)

    @staticmethod
    def _renames(kind: Any) -> dict[str, Any]:
        """A field's `json` metadata holds any other arguments of cattrs' `override`."""
        return {
            field.name: override(**{"rename": camel(field.name), **field.metadata.get("json", {})})
            for field in attrs.fields(kind)
        }

    def fields_hook(self, kind: Any) -> Hook:
        return make_dict_structure_fn(kind, self, **self._renames(kind))

    def _writer(self, kind: Any) -> Callable[[Any], Json]:
        write = make_dict_unstructure_fn(kind, self, self.omit_if_default, **self._renames(kind))
        tag = getattr(kind, "tag", None)
        return (lambda record: {"type": tag, **write(record)}) if tag else write


@functools.cache
def converter(compact: bool = False) -> RecordConverter:
    return RecordConverter(omit_if_default=compact)


def to_json(record: object, *, compact: bool = False) -> Json:
    """`compact` leaves out fields that have their default, for storage."""
    return converter(compact).unstructure(record)


@overload
def from_json(data: Json, kind: type[T], what: str = ...) -> T: ...
@overload
def from_json(data: Json, kind: object, what: str = ...) -> Any: ...
def from_json(data: Json, kind: object, what: str = "value") -> Any:
    """Raises `InvalidInput`, naming `what` and the field, if the data does not fit. Unknown keys are ignored."""
    return convert(converter(), data, kind, what, lambda place: re.sub(r"\.\w+", lambda name: camel(name[0]), place))


def dump(data: Json) -> bytes:
    """JSON bytes. A lone surrogate, which UTF-8 cannot hold, becomes a question mark."""
    try:
        return msgspec.json.encode(data)
    except UnicodeEncodeError:
        return json.dumps(data, ensure_ascii=False).encode(errors="replace")


load = msgspec.json.decode
