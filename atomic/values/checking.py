"""Strict checking of plain data against a declared type."""

import datetime
import enum
import reprlib
import types
import typing
from collections import abc
from pathlib import PurePath
from typing import Any, Literal

import attrs
import msgspec

_WORDS: dict[object, str] = {
    str: "text",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    datetime.date: "a date, as 2025-01-20",
    datetime.datetime: "a date and time, as 2025-01-20T14:30:00Z",
    datetime.time: "a time, as 14:30:00",
}
LISTS = (list, tuple, set, frozenset, abc.Sequence, abc.MutableSequence, abc.Set)
MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)


def is_union(kind: object) -> bool:
    return typing.get_origin(kind) in (typing.Union, types.UnionType)


def is_pydantic(kind: object) -> bool:
    return isinstance(kind, type) and hasattr(kind, "model_validate")


def is_pydantic_annotation(kind: object) -> bool:
    """Whether it is `Annotated` with pydantic's notes around pydantic's models, as a discriminated union is."""
    if typing.get_origin(kind) is not typing.Annotated:
        return False
    inner, *notes = typing.get_args(kind)
    return any(type(note).__module__.startswith("pydantic") for note in notes) and _holds_pydantic(inner)


def _holds_pydantic(kind: object) -> bool:
    return is_pydantic(kind) or any(map(_holds_pydantic, typing.get_args(kind)))


def is_record(kind: object) -> bool:
    return isinstance(kind, type) and (attrs.has(kind) or hasattr(kind, "__dataclass_fields__"))


def describe(kind: Any) -> str:
    """The type in a user's words, to follow "expected"."""
    origin, args = origin_of(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        return describe(args[0])
    if is_union(kind):
        return " or ".join(dict.fromkeys(map(describe, args)))
    if origin is Literal:
        return "one of " + ", ".join(map(repr, args))
    if is_a(kind, enum.Enum):
        return "one of " + ", ".join(repr(member.value) for member in kind)
    if origin in LISTS:
        return "a list"
    if origin in MAPPINGS or is_record(kind) or typing.is_typeddict(kind):
        return "an object"
    if kind in (None, types.NoneType):
        return "null"
    return "a path" if is_a(kind, PurePath) else _WORDS.get(kind) or f"a {getattr(kind, '__name__', kind)}"


def mismatch(value: object, kind: object) -> ValueError:
    return ValueError(f"expected {describe(kind)}, got {reprlib.repr(value)}")


def is_a(kind: object, bases: type | tuple[type, ...]) -> bool:
    return isinstance(kind, type) and not typing.get_origin(kind) and issubclass(kind, bases)


def origin_of(kind: object) -> Any:
    return typing.get_origin(kind) or kind


def needs_no_check(value: object, kind: object) -> bool:
    """The commonest case, which saves loading a converter."""
    return type(value) is kind and kind in (str, int, bool)


def check(value: object, kind: Any, what: str) -> Any:
    """`value` as an instance of a user's type. Takes JSON data, or values that already have the type."""
    if needs_no_check(value, kind):
        return value
    from atomic.values.converters import convert, users_converter

    return convert(users_converter(), value, kind, what)


def json_schema(kind: Any) -> dict[str, Any]:
    """The JSON Schema of a user's type."""
    from atomic.values.json_schemas import schema_of

    schema = schema_of(kind)
    if reference := schema.pop("$ref", None):  # Providers want the object itself at the top.
        name = reference.rpartition("/")[2]
        schema |= schema["$defs"][name]
        if f'"{reference}"'.encode() not in msgspec.json.encode(schema):
            del schema["$defs"][name]
        if not schema["$defs"]:
            del schema["$defs"]
    return schema
