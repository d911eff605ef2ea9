"""Writes and reads Atomic's own records as JSON. A record is an attrs class, and its keys are in camelCase.

A class with a `tag` class variable writes it as `type`, which tells the members of a union apart.
"""

import functools
import json
import re
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar, overload

import attrs
import msgspec

from atomic.values.budget import Budget, budget_to_json
from atomic.values.checking import needs_no_check

if TYPE_CHECKING:
    from atomic.values.converters import RecordConverter

Json: TypeAlias = Any
"""Data that JSON can hold. The alias marks a boundary; a record should take its place as soon as it can."""

T = TypeVar("T")

_SCALARS = frozenset({str, int, float, bool, type(None)})
_COLLECTIONS = (list, tuple, set, frozenset)


@functools.lru_cache(1024)
def camel(name: str) -> str:
    """Return a snake_case name in camelCase."""
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))


def milliseconds(key: str | None = None) -> Any:
    """Declare a field that holds seconds in Python, and whole milliseconds in JSON, where `key` may rename it."""
    return attrs.field(default=None, metadata={"json": {"key": key, "read": _to_seconds, "write": _to_milliseconds}})


def _to_seconds(milliseconds: float | None, _kind: object) -> float | None:
    return milliseconds / 1000 if milliseconds else milliseconds


def _to_milliseconds(seconds: float | None) -> float | None:
    return round(seconds * 1000) if seconds else seconds


class _Field(NamedTuple):
    """How one field is written and read. Its `json` metadata may give its `key`, `write` and `read`."""

    name: str
    key: str
    default: object
    write: Callable[[Any], Json] | None
    read: Callable[[Json, Any], object] | None


@functools.cache
def _fields_of(kind: type) -> list[_Field]:
    fields = []
    for field in attrs.fields(kind):
        options = field.metadata.get("json", {})
        key = options.get("key") or camel(field.name)
        default = field.default.factory() if hasattr(field.default, "factory") else field.default
        fields.append(_Field(field.name, key, default, options.get("write"), options.get("read")))
    return fields


def to_json(value: Any, *, compact: bool = False) -> Json:
    """Return a value, and the records in it, as JSON data. `compact` leaves out the fields that have their default.

    This does not use cattrs, as `from_json` does, because every run writes records and cattrs loads slowly.
    """
    kind: type = type(value)
    if kind is Budget:
        return budget_to_json(value)
    if kind not in _COLLECTIONS and hasattr(kind, "__attrs_attrs__"):  # A `hasattr` that fails is slow.
        return _record_to_json(value, kind, compact)
    # Most values are scalars, so the test for one is made here, to save a call for each.
    if isinstance(value, _COLLECTIONS):
        return [each if type(each) in _SCALARS else to_json(each, compact=compact) for each in value]
    if isinstance(value, Mapping):
        return {key: each if type(each) in _SCALARS else to_json(each, compact=compact) for key, each in value.items()}
    if isinstance(value, PurePath):
        return str(value)
    return value


@functools.cache
def _layout_of(kind: type) -> tuple[str | None, list[tuple[str, str, object, Callable[[Any], Json] | None]]]:
    """Return a class's tag, and what writing needs of each field. Plain tuples unpack faster than named ones."""
    fields = [(field.name, field.key, field.default, field.write) for field in _fields_of(kind)]
    return getattr(kind, "tag", None), fields


def _record_to_json(record: object, kind: type, compact: bool) -> dict[str, Json]:
    tag, fields = _layout_of(kind)
    data: dict[str, Json] = {"type": tag} if tag else {}
    for name, key, default, write in fields:
        value = getattr(record, name)
        if compact and value == default:
            continue
        if write:
            data[key] = write(value)
        elif type(value) in _SCALARS:
            data[key] = value
        else:
            data[key] = to_json(value, compact=compact)
    return data


@overload
def from_json(data: Json, kind: type[T], what: str = ...) -> T: ...
@overload
def from_json(data: Json, kind: object, what: str = ...) -> Any: ...
def from_json(data: Json, kind: object, what: str = "value") -> Any:
    """Return JSON data as an instance of a type. Unknown keys are ignored.

    Raises `InvalidInput`, naming `what` and the field, if the data does not fit.
    """
    if needs_no_check(data, kind):
        return data
    from atomic.values.converters import convert  # cattrs loads slowly.

    return convert(_converter(), data, kind, what, spell=_camel_path)


@functools.cache
def _converter() -> "RecordConverter":
    from atomic.values.converters import RecordConverter

    return RecordConverter(lambda kind: [(field.name, field.key, field.read) for field in _fields_of(kind)])


def _camel_path(path: str) -> str:
    """Return the path of a field, such as `.models[0].max_tokens`, with the keys that JSON has."""
    return re.sub(r"\.\w+", lambda name: camel(name[0]), path)


def dump(data: Json) -> bytes:
    """Return JSON data as bytes. A lone surrogate, which UTF-8 cannot hold, becomes a question mark."""
    try:
        return msgspec.json.encode(data)
    except UnicodeEncodeError:
        return json.dumps(data, ensure_ascii=False, default=msgspec.to_builtins).encode(errors="replace")


load = msgspec.json.decode
"""Returns the data in JSON text or bytes, or raises `ValueError`."""
