"""Atomic's own records as JSON: attrs classes with camelCase keys.

A class with a `tag` class variable writes it as `type`, which tells the members of a union apart.
"""

import functools
import json
import re
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple, TypeAlias, TypeVar, overload

import attrs
import msgspec

from atomic.values.budget import Budget, budget_to_json
from atomic.values.checking import needs_no_check

Json: TypeAlias = Any
"""Data that JSON can hold. The alias marks a boundary; a record should take its place as soon as it can."""

T = TypeVar("T")

_PLAIN = frozenset({str, int, float, bool, type(None)})


@functools.lru_cache(1024)
def camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))


def milliseconds(name: str | None = None) -> Any:
    """A field that holds seconds in Python, and whole milliseconds in JSON."""
    json = {"read": lambda value, _: value and value / 1000, "write": lambda value: value and round(value * 1000)}
    return attrs.field(default=None, metadata={"json": json | ({"key": name} if name else {})})


class Field(NamedTuple):
    """A field's `json` metadata may give its `key`, and functions that `write` and `read` it."""

    name: str
    default: object
    key: str
    write: Callable[[Any], Json] | None = None
    read: Callable[[Json, Any], object] | None = None


@functools.cache
def layout(kind: type) -> list[Field]:
    def describe(field: Any) -> Field:
        default = field.default.factory() if hasattr(field.default, "factory") else field.default
        return Field(field.name, default, **{"key": camel(field.name), **field.metadata.get("json", {})})

    return list(map(describe, attrs.fields(kind)))


def to_json(value: Any, *, compact: bool = False) -> Json:
    """`compact` leaves out fields that have their default, for storage."""
    kind: type = type(value)
    if kind is Budget:
        return budget_to_json(value)
    if hasattr(kind, "__attrs_attrs__"):
        data = {"type": tag} if (tag := getattr(kind, "tag", None)) else {}
        for name, default, key, write, _ in layout(kind):
            held = getattr(value, name)
            if compact and held == default:
                continue
            data[key] = write(held) if write else held if type(held) in _PLAIN else to_json(held, compact=compact)
        return data
    if isinstance(value, list | tuple | set | frozenset):
        return [each if type(each) in _PLAIN else to_json(each, compact=compact) for each in value]
    if isinstance(value, Mapping):
        return {key: each if type(each) in _PLAIN else to_json(each, compact=compact) for key, each in value.items()}
    return str(value) if isinstance(value, PurePath) else value


@overload
def from_json(data: Json, kind: type[T], what: str = ...) -> T: ...
@overload
def from_json(data: Json, kind: object, what: str = ...) -> Any: ...
def from_json(data: Json, kind: object, what: str = "value") -> Any:
    """Raises `InvalidInput`, naming `what` and the field, if the data does not fit. Unknown keys are ignored."""
    if needs_no_check(data, kind):
        return data
    from atomic.values.converters import convert, records_converter

    spell = functools.partial(re.sub, r"\.\w+", lambda name: camel(name[0]))
    return convert(records_converter(), data, kind, what, spell)


def dump(data: Json) -> bytes:
    """JSON bytes. A lone surrogate, which UTF-8 cannot hold, becomes a question mark."""
    try:
        return msgspec.json.encode(data)
    except UnicodeEncodeError:
        return json.dumps(data, ensure_ascii=False, default=msgspec.to_builtins).encode(errors="replace")


load = msgspec.json.decode
